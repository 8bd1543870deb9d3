//! Times the GPU encoder and the whole write on real arrays. docs/performance.md has the results.
//!
//!     cargo bench --bench write -- FOLDER_OF_NPY_FILES SCRATCH_FOLDER [MIB]
//!
//! Each array is repeated to MIB (1024) on the device. Every figure is a median, nothing is synced,
//! statistics are off, and starting CUDA is left out. What is written is read back by HDF5's own filters and compared.

mod common;

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use common::{Array, MIB, Result, context, median};
use cudarc::driver::{CudaContext, DevicePtr};
use gpuwrite::{Block, Context, ContextOptions, DType, DatasetSpec, File, Report};

const REPEATS: usize = 3;

/// The two fast axes of the 3-D slab. It has one ghost cell on every side, so its rows start at
/// every alignment.
const SIDE: usize = 512;

/// An array on the device, and where to write it.
struct Bench<'a> {
    address: u64,
    strides: Option<[i64; 3]>,
    dtype: DType,
    path: &'a Path,
}

impl Bench<'_> {
    /// The report, and the seconds from creating the file to closing it.
    fn write(&self, context: &Context, shape: &[u64], chunks: Option<&[u64]>) -> Result<(Report, f64)> {
        let spec = DatasetSpec::new("array", shape, self.dtype);
        let spec = chunks.map_or(spec.clone(), |chunks| spec.chunks(chunks));
        // SAFETY: the device array outlives `self`, and holds every shape that is asked for.
        let block = unsafe { Block::from_pointer(self.address as *const _, &vec![0; shape.len()], shape) };
        let block = self.strides.map_or(block.clone(), |strides| block.strides(&strides));
        let mut options = common::unsynced();
        options.statistics = false;
        let _ = std::fs::remove_file(self.path);

        let started = Instant::now();
        let mut file = File::create(context, self.path, &options)?;
        let dataset = file.create_dataset(&spec)?;
        file.write(dataset, &[block])?;
        Ok((file.close()?, started.elapsed().as_secs_f64()))
    }

    /// The reports and times of the writes after a first, which allocates the buffers.
    fn repeat(&self, context: &Context, shape: &[u64], chunks: Option<&[u64]>) -> Result<Vec<(Report, f64)>> {
        self.write(context, shape, chunks)?;
        (0..REPEATS).map(|_| self.write(context, shape, chunks)).collect()
    }

    /// Compares the start, the middle and the end of the dataset that was written last.
    fn check(&self, expected: &[u8]) -> Result<()> {
        let dataset = hdf5::File::open(self.path)?.dataset("array")?;
        let (shape, datatype) = (dataset.shape(), dataset.dtype()?);
        let row = shape[1..].iter().product::<usize>() * self.dtype.size();
        let rows = MIB.div_ceil(row);
        for first in [0, shape[0] / 2, shape[0] - rows] {
            let others = shape[1..].iter().map(|_| (..).into());
            let slices: Vec<hdf5::SliceOrIndex> =
                [(first..first + rows).into()].into_iter().chain(others).collect();
            let space = dataset.space()?.select(hdf5::Hyperslab::from(slices))?;
            let (part, mut found) =
                (hdf5::Dataspace::try_new(space.selection_size())?, vec![0u8; rows * row]);
            let buffer = found.as_mut_ptr().cast();
            // SAFETY: the buffer holds the selection, and no other thread is using HDF5.
            unsafe { hdf5_sys::h5d::H5Dread(dataset.id(), datatype.id(), part.id(), space.id(), 0, buffer) };
            if found != expected[first * row..][..rows * row] {
                return Err(format!("the file differs from the array near row {first}").into());
            }
        }
        Ok(())
    }
}

/// The same elements as the interior of a slab with ghost cells.
fn with_ghosts(array: &Array) -> Vec<u8> {
    let (size, pitch) = (array.dtype.size(), SIDE + 2);
    let mut padded = vec![0xaa; (array.bytes.len() / size / SIDE / SIDE + 2) * pitch * pitch * size];
    for (index, row) in array.bytes.chunks(SIDE * size).enumerate() {
        let first = ((index / SIDE + 1) * pitch + index % SIDE + 1) * pitch + 1;
        padded[first * size..][..row.len()].copy_from_slice(row);
    }
    padded
}

/// Seconds to create a file, `pwrite` host memory to it 8 MiB at a time, and close it.
fn plain_write(path: &Path, bytes: &[u8]) -> Result<f64> {
    let _ = std::fs::remove_file(path);
    let started = Instant::now();
    let file = std::fs::File::create(path)?;
    for (index, part) in bytes.chunks(8 * MIB).enumerate() {
        file.write_all_at(part, (index * 8 * MIB) as u64)?;
    }
    drop(file);
    Ok(started.elapsed().as_secs_f64())
}

fn rate(runs: &[(Report, f64)], seconds: fn(&(Report, f64)) -> f64) -> f64 {
    runs[0].0.bytes_in as f64 / median(runs.iter().map(seconds)) / 1e9
}

const COLUMNS: [&str; 9] = [
    "Flat: kernels",
    "Flat: call",
    "Own shape: kernels",
    "Own shape: call",
    "Ghost cells: kernels",
    "Ratio",
    "To closed file",
    "Plain pwrite",
    "Share of ratio x pwrite",
];

/// The encoder is timed with room to take the array as one batch, the whole write as it comes.
fn measure(array: &Array, roomy: &Context, usual: &Context, path: &Path) -> Result<[f64; COLUMNS.len()]> {
    let (stream, size, total) =
        (CudaContext::new(0)?.default_stream(), array.dtype.size(), array.bytes.len());
    let device = stream.clone_htod(&array.bytes)?;
    let bench = Bench { address: device.device_ptr(&stream).0, strides: None, dtype: array.dtype, path };
    let flat = bench.repeat(roomy, &[(total / size) as u64], Some(&[(MIB / size) as u64]))?;
    bench.check(&array.bytes)?;
    let own = bench.repeat(roomy, &array.shape, None)?;
    let whole = bench.repeat(usual, &array.shape, None)?;
    bench.check(&array.bytes)?;

    let (device, pitch) = (stream.clone_htod(&with_ghosts(array))?, SIDE + 2);
    let address = device.device_ptr(&stream).0 + ((pitch * pitch + pitch + 1) * size) as u64;
    let bench = Bench { address, strides: Some([pitch * pitch, pitch, 1].map(|n| n as i64)), ..bench };
    let ghosts = bench.repeat(roomy, &[total / size / SIDE / SIDE, SIDE, SIDE].map(|n| n as u64), None)?;
    bench.check(&array.bytes)?;

    let ratio = whole[0].0.bytes_in as f64 / whole[0].0.bytes_out as f64;
    let plain: Vec<f64> = (0..REPEATS).map(|_| plain_write(path, &array.bytes)).collect::<Result<_>>()?;
    let (plain, to_file) = (total as f64 / median(plain) / 1e9, rate(&whole, |run| run.1));
    let [flat, own, ghosts] = [flat, own, ghosts]
        .map(|runs| [rate(&runs, |run| run.0.seconds.kernels), rate(&runs, |run| run.0.seconds.compress)]);
    Ok([flat[0], flat[1], own[0], own[1], ghosts[0], ratio, to_file, plain, to_file / ratio / plain])
}

fn main() -> Result<()> {
    let [data, scratch, size @ ..] = &common::arguments()[..] else {
        return Err("give a folder of .npy files and a scratch folder".into());
    };
    let total = size.first().map_or(Ok(1024), |mib| mib.parse::<usize>())? * MIB;
    let scratch = tempfile::tempdir_in(scratch)?;
    let (roomy, usual) = (context(8 * total as u64)?, context(ContextOptions::default().memory)?);
    println!("{}; rates are GB/s of uncompressed data", roomy.device());
    let path = scratch.path().join("bench.h5");
    common::table(data, COLUMNS, |input| measure(&Array::tiled(input, total)?, &roomy, &usual, &path))
}
