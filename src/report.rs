//! What was written, and how long it took.

use serde::{Deserialize, Serialize};

use crate::codec::Codec;
use crate::definition::Definition;
use crate::dtype::DType;

/// What a closed file holds. It is the same on every rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The size of all datasets, uncompressed.
    pub bytes_in: u64,
    /// The size of the file.
    pub bytes_out: u64,
    /// In the order of their creation.
    pub datasets: Vec<DatasetReport>,
    /// The time in each stage.
    pub seconds: Seconds,
}

/// One dataset of a [`Report`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DatasetReport {
    /// Its path, without a leading slash.
    pub name: String,
    /// Its shape.
    pub shape: Vec<u64>,
    /// The type of its elements.
    pub dtype: DType,
    /// Its chunk shape. Scalars and empty arrays have none.
    pub chunks: Option<Vec<u64>>,
    /// Its compression.
    pub codec: Codec,
    /// Its size, uncompressed.
    pub bytes_in: u64,
    /// The size of its stored chunks.
    pub bytes_out: u64,
    /// How many chunks are stored. The others hold only the fill value.
    pub chunks_stored: u64,
}

impl DatasetReport {
    pub(crate) fn new(definition: &Definition, (chunks_stored, bytes_out): (u64, u64)) -> Self {
        Self {
            name: definition.name.clone(),
            shape: definition.grid.shape.to_vec(),
            dtype: definition.dtype,
            chunks: definition.is_chunked().then(|| definition.grid.chunk.to_vec()),
            codec: definition.format.codec,
            bytes_in: definition.bytes(),
            bytes_out,
            chunks_stored,
        }
    }
}

/// Each stage's time on the rank that spent longest in it. The stages overlap.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seconds {
    /// From the caller's array to finished chunks, with any wait for a free buffer.
    pub compress: f64,
    /// The part of `compress` in which kernels ran.
    pub kernels: f64,
    /// Bringing compressed bytes to the buffer that they are written from.
    pub transfer: f64,
    /// Writing them to the file.
    pub write: f64,
    /// Indexing chunks, on rank 0.
    pub index: f64,
}

impl Seconds {
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            compress: self.compress.max(other.compress),
            kernels: self.kernels.max(other.kernels),
            transfer: self.transfer.max(other.transfer),
            write: self.write.max(other.write),
            index: self.index.max(other.index),
        }
    }
}
