//! Times rounding, statistics and batches of small arrays. docs/performance.md has the results.
//!
//!     cargo bench --bench numbers -- FOLDER_OF_NPY_FILES SCRATCH_FOLDER
//!
//! Each array is repeated to 1 GiB on the device, in chunks of 1 MiB. Rates are those of the kernels,
//! as medians, unless they say otherwise. `benches/peers.py` has zlib's sizes and h5py's time.

#[allow(dead_code, reason = "the shape is for another benchmark")]
mod common;

use std::path::Path;
use std::time::Instant;

use common::{Array, MIB, Result, median};
use cudarc::driver::{CudaContext, DevicePtr};
use gpuwrite::{Block, Context, DType, DatasetSpec, File, Report, Rounding};

const TOTAL: usize = 1024 * MIB;

struct Bench<'a> {
    context: &'a Context,
    address: u64,
    dtype: DType,
    path: &'a Path,
}

impl Bench<'_> {
    /// Writes `count` arrays of `bytes` in one batch. Returns the report, and the seconds in the
    /// write and from creating the file to closing it.
    fn write(
        &self,
        count: usize,
        bytes: usize,
        rounding: Option<Rounding>,
        statistics: bool,
    ) -> Result<(Report, [f64; 2])> {
        let (shape, chunk) = ([(bytes / self.dtype.size()) as u64], [(MIB / self.dtype.size()) as u64]);
        let mut options = common::unsynced();
        options.statistics = statistics;
        let _ = std::fs::remove_file(self.path);
        let opened = Instant::now();
        let mut file = File::create(self.context, self.path, &options)?;
        let mut item = |index: usize| {
            let spec =
                DatasetSpec::new(&format!("a{index}"), &shape, self.dtype).chunks(&chunk).rounding(rounding);
            let first = (self.address + (index * bytes) as u64) as *const _;
            // SAFETY: the device array holds them all, and outlives `self`.
            Ok((file.create_dataset(&spec)?, unsafe { Block::from_pointer(first, &[0], &shape) }))
        };
        let batch: Vec<_> = (0..count).map(&mut item).collect::<Result<_>>()?;
        let started = Instant::now();
        file.write_batch(&batch)?;
        let writing = started.elapsed().as_secs_f64();
        Ok((file.close()?, [writing, opened.elapsed().as_secs_f64()]))
    }

    /// GB/s of the kernels, the ratio, and the two times.
    fn measure(
        &self,
        count: usize,
        bytes: usize,
        rounding: Option<Rounding>,
        statistics: bool,
    ) -> Result<[f64; 4]> {
        let runs: Vec<_> =
            (0..3).map(|_| self.write(count, bytes, rounding, statistics)).collect::<Result<_>>()?;
        let [writing, whole] = [0, 1].map(|which| median(runs.iter().map(|run| run.1[which])));
        let (bytes, kernels) =
            (runs[0].0.bytes_in as f64, median(runs.iter().map(|run| run.0.seconds.kernels)));
        let stored: u64 = runs[0].0.datasets.iter().map(|dataset| dataset.bytes_out).sum();
        Ok([bytes / kernels / 1e9, bytes / stored as f64, writing, whole])
    }
}

const COLUMNS: [&str; 9] = [
    "Lossless",
    "With statistics",
    "keep_bits = 10",
    "Both",
    "Ratio at 10 bits",
    "One array of 625 MiB",
    "10,000 of 64 KiB",
    "Their write call, ms",
    "To closed file, ms",
];

fn main() -> Result<()> {
    let [data, scratch] = &common::arguments()[..] else {
        return Err("give a folder of .npy files and a scratch folder".into());
    };
    let (scratch, context) = (tempfile::tempdir_in(scratch)?, common::context(8 * TOTAL as u64)?);
    let (stream, path) = (CudaContext::new(0)?.default_stream(), scratch.path().join("bench.h5"));
    println!("{}; rates are GB/s of uncompressed data", context.device());
    common::table(data, COLUMNS, |input| {
        let array = Array::tiled(input, TOTAL)?;
        let device = stream.clone_htod(&array.bytes)?;
        let bench = Bench {
            context: &context,
            address: device.device_ptr(&stream).0,
            dtype: array.dtype,
            path: &path,
        };
        let rounding = array.dtype.to_string().starts_with("float").then_some(Rounding::KeepBits(10));
        let [exact, summarised] = [false, true].map(|statistics| bench.measure(1, TOTAL, None, statistics));
        let [rounded, both] = [false, true].map(|statistics| bench.measure(1, TOTAL, rounding, statistics));
        let (one, many) =
            (bench.measure(1, 10_000 << 16, None, true)?, bench.measure(10_000, 1 << 16, None, true)?);
        let rounded = rounded?;
        Ok([
            exact?[0],
            summarised?[0],
            rounded[0],
            both?[0],
            rounded[1],
            one[0],
            many[0],
            many[2] * 1e3,
            many[3] * 1e3,
        ])
    })
}
