//! Times the GPU encoder and the whole write on real arrays. docs/performance.md has the results.
//!
//!     cargo bench --bench write -- FOLDER_OF_NPY_FILES SCRATCH_FOLDER [MIB]
//!
//! Each array is repeated to MIB (1024) on the device. Every figure is a median, and none includes
//! starting CUDA. What is written is read back by HDF5's own filters and compared.

use std::error::Error;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use cudarc::driver::{CudaContext, DevicePtr};
use gpuwrite::{
    Block, Context, ContextOptions, DType, DatasetSpec, Device, File, FileOptions, Mode, Report,
    SingleProcess,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MIB: usize = 1 << 20;
const REPEATS: usize = 3;

struct Array {
    name: String,
    dtype: DType,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

fn load(path: &Path) -> Result<Array> {
    let mut file = std::fs::File::open(path)?;
    let header = npyz::NpyHeader::from_reader(&mut file)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let dtype = header.dtype().descr().trim_matches(['\'', '<', '|']).parse()?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
    Ok(Array { name, dtype, shape: header.shape().to_vec(), bytes })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// An array on the device, and where to write it.
struct Bench<'a> {
    address: u64,
    dtype: DType,
    path: &'a Path,
}

impl Bench<'_> {
    /// The report, and the seconds from creating the file to closing it.
    fn write(&self, context: &Context, shape: &[u64], chunks: Option<&[u64]>) -> Result<(Report, f64)> {
        let mut options = FileOptions::default();
        options.mode = Mode::Overwrite;
        let spec = DatasetSpec::new("array", shape, self.dtype);
        let spec = chunks.map_or(spec.clone(), |chunks| spec.chunks(chunks));
        // SAFETY: the device array outlives `self`, and holds every shape that is asked for.
        let block = unsafe { Block::from_pointer(self.address as *const _, &vec![0; shape.len()], shape) };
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

    /// Compares some stretches of the flat dataset that was written last.
    fn check(&self, expected: &[u8]) -> Result<()> {
        let dataset = hdf5::File::open(self.path)?.dataset("array")?;
        for start in [0, expected.len() / 2, expected.len() - MIB] {
            let range = start / self.dtype.size()..(start + MIB) / self.dtype.size();
            let (space, part) =
                (dataset.space()?.select(range.clone())?, hdf5::Dataspace::try_new(range.len())?);
            let (datatype, mut found) = (dataset.dtype()?, vec![0u8; MIB]);
            // SAFETY: the buffer holds the selection, and no other thread is using HDF5.
            unsafe {
                hdf5_sys::h5d::H5Dread(
                    dataset.id(),
                    datatype.id(),
                    part.id(),
                    space.id(),
                    0,
                    found.as_mut_ptr().cast(),
                )
            };
            if found != expected[start..][..MIB] {
                return Err(format!("the file differs from the array near byte {start}").into());
            }
        }
        Ok(())
    }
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

fn context(memory: u64) -> Result<Context> {
    let mut options = ContextOptions::default();
    (options.device, options.memory) = (Device::Cuda, memory);
    Ok(Context::new(SingleProcess, &options)?)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [data, scratch, size @ ..] = &arguments[..] else {
        return Err("give a folder of .npy files and a scratch folder".into());
    };
    let total = size.first().map_or(Ok(1024), |mib| mib.parse::<usize>())? * MIB;
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(data)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "npy"));
    paths.sort();
    let scratch = tempfile::tempdir_in(scratch)?;
    let path = scratch.path().join("bench.h5");

    // The encoder is timed with room to take the array as one batch, the whole write as it comes.
    let (roomy, usual) = (context(8 * total as u64)?, context(ContextOptions::default().memory)?);
    let stream = CudaContext::new(0)?.default_stream();
    println!("{}; rates are GB/s of uncompressed data", roomy.device());
    println!(
        "| Array | Flat: kernels | Flat: call | Own shape: kernels | Own shape: call | Ratio | To closed file | Plain pwrite | Share of ratio x pwrite |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- | --- |");
    let mut rows = Vec::new();
    for array in paths.iter().map(|path| load(path)) {
        let Array { name, dtype, mut shape, bytes } = array?;
        let mut tiled = bytes.repeat(total.div_ceil(bytes.len()));
        tiled.truncate(total);
        shape[0] = total as u64 / (bytes.len() as u64 / shape[0]);
        let device = stream.clone_htod(&tiled)?;
        let bench = Bench { address: device.device_ptr(&stream).0, dtype, path: &path };
        let rate = |runs: &[(Report, f64)], seconds: fn(&(Report, f64)) -> f64| {
            runs[0].0.bytes_in as f64 / median(runs.iter().map(seconds).collect()) / 1e9
        };

        let flat =
            bench.repeat(&roomy, &[(total / dtype.size()) as u64], Some(&[(MIB / dtype.size()) as u64]))?;
        bench.check(&tiled)?;
        let own = bench.repeat(&roomy, &shape, None)?;
        let whole = bench.repeat(&usual, &shape, None)?;
        let ratio = whole[0].0.bytes_in as f64 / whole[0].0.bytes_out as f64;
        let plain = total as f64
            / median((0..REPEATS).map(|_| plain_write(&path, &tiled)).collect::<Result<_>>()?)
            / 1e9;
        let to_file = rate(&whole, |run| run.1);
        let [flat, own] = [flat, own].map(|runs| {
            [rate(&runs, |run| run.0.seconds.kernels), rate(&runs, |run| run.0.seconds.compress)]
        });
        let row = [flat[0], flat[1], own[0], own[1], ratio, to_file, plain, to_file / ratio / plain];
        print_row(&name, row);
        rows.push(row);
    }
    let mean =
        |column: usize| (rows.iter().map(|row| row[column].ln()).sum::<f64>() / rows.len() as f64).exp();
    print_row("geometric mean", std::array::from_fn(mean));
    Ok(())
}

fn print_row(name: &str, row: [f64; 8]) {
    let cells = row.map(|value| format!("{value:.*}", if value < 50.0 { 2 } else { 0 }));
    println!("| {name} | {} |", cells.join(" | "));
}
