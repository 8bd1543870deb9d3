//! What the benchmarks share.

use std::error::Error;
use std::io::Read;
use std::path::Path;

use gpuwrite::{DType, FileOptions, Mode};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub const MIB: usize = 1 << 20;

pub struct Array {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub bytes: Vec<u8>,
}

impl Array {
    /// A little-endian `.npy` file in C order, repeated along its first axis to `total` bytes.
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

/// Without the one that `cargo bench` adds.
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
