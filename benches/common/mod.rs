//! The helpers that the benchmarks share.

use std::error::Error;
use std::io::Read;
use std::path::{Path, PathBuf};

use gpuwrite::{Context, ContextOptions, DType, Device, FileOptions, Mode, SingleProcess};
use rayon::prelude::*;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub const MIB: usize = 1 << 20;

pub struct Array {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Array {
    /// Loads a little-endian `.npy` file in C order, and repeats it along its first axis to `total` bytes.
    pub fn tiled(path: &Path, total: usize) -> Result<Self> {
        let mut file = std::fs::File::open(path)?;
        let header = npyz::NpyHeader::from_reader(&mut file)?;
        let mut once = Vec::new();
        file.read_to_end(&mut once)?;
        let dtype = header.dtype().descr().trim_matches(['\'', '<', '|']).parse()?;
        let mut shape = header.shape().to_vec();
        shape[0] = total as u64 / (once.len() as u64 / shape[0]);
        let mut bytes = once.repeat(total.div_ceil(once.len()));
        bytes.truncate(total);
        Ok(Self { dtype, shape, bytes })
    }
}

/// Returns the program's arguments, without the `--bench` that `cargo bench` adds.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| argument != "--bench").collect()
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn unsynced() -> FileOptions {
    let mut options = FileOptions::default();
    (options.mode, options.sync) = (Mode::Overwrite, false);
    options
}

pub fn context(memory: u64) -> Result<Context> {
    let mut options = ContextOptions::default();
    (options.device, options.memory) = (Device::Cuda, memory);
    Ok(Context::new(SingleProcess, &options)?)
}

/// Returns the sorted paths of the `.npy` files in `folder`.
fn arrays_in(folder: &str) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "npy"));
    paths.sort();
    Ok(paths)
}

/// Prints a row for each `.npy` file in `folder`, and their geometric mean.
pub fn table<const N: usize>(
    folder: &str,
    columns: [&str; N],
    mut measure: impl FnMut(&Path) -> Result<[f64; N]>,
) -> Result<()> {
    let paths = arrays_in(folder)?;
    let print = |name: &str, row: [f64; N]| {
        let cells = row.map(|value| format!("{value:.*}", if value < 50.0 { 2 } else { 0 }));
        println!("| {name} | {} |", cells.join(" | "));
    };
    println!("| Array | {} |\n|{}", columns.join(" | "), " --- |".repeat(N + 1));
    let mut logarithms = [0.0; N];
    for path in &paths {
        let row = measure(path)?;
        print(&path.file_stem().unwrap_or_default().to_string_lossy(), row);
        logarithms.iter_mut().zip(row).for_each(|(sum, value)| *sum += value.ln());
    }
    print("geometric mean", logarithms.map(|sum| (sum / paths.len() as f64).exp()));
    Ok(())
}

/// Shuffles the array in chunks of `chunk` bytes, so that each chunk becomes its byte planes.
#[allow(dead_code, reason = "only those that call nvCOMP need it")]
pub fn shuffled(array: &Array, chunk: usize) -> Vec<u8> {
    let (size, mut planes) = (array.dtype.size(), vec![0; array.bytes.len()]);
    planes.par_chunks_mut(chunk).zip(array.bytes.par_chunks(chunk)).for_each(|(planes, elements)| {
        for (byte, plane) in planes.chunks_mut(chunk / size).enumerate() {
            plane.iter_mut().zip(elements[byte..].iter().step_by(size)).for_each(|(to, from)| *to = *from);
        }
    });
    planes
}
