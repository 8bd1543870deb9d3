//! What was written, and how long it took.

use serde::{Deserialize, Serialize};

use crate::codec::{Codec, Rounding};
use crate::definition::Kind;
use crate::dtype::DType;

/// What a job has put in a file that is now closed. It is the same on every rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The file's steps, with those of earlier jobs.
    pub steps: u64,
    /// The sum of the datasets' `bytes_in`.
    pub bytes_in: u64,
    /// The size of the file, less what it had before.
    pub bytes_out: u64,
    /// Those that the job defined, in that order.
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
    /// How it goes with the steps.
    pub kind: Kind,
    /// Its shape, with the axis of steps if it has one.
    pub shape: Vec<u64>,
    /// The type of its elements.
    pub dtype: DType,
    /// Its chunk shape. Scalars and empty arrays have none.
    pub chunks: Option<Vec<u64>>,
    /// Its compression.
    pub codec: Codec,
    /// Its size, uncompressed, without the steps of earlier jobs.
    pub bytes_in: u64,
    /// The size of the stored chunks among that.
    pub bytes_out: u64,
    /// How many chunks are stored. The others hold only the fill value.
    pub chunks_stored: u64,
    /// Its rounding, if it has any that changes values of its type.
    pub rounding: Option<Rounding>,
    /// The most that this has changed any value: 0 if all are exact.
    pub max_error: f64,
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
    /// Waiting for them to reach the disk.
    pub sync: f64,
    /// Indexing chunks, on rank 0.
    pub index: f64,
    /// Committing, on rank 0.
    pub commit: f64,
}

impl Seconds {
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            compress: self.compress.max(other.compress),
            kernels: self.kernels.max(other.kernels),
            transfer: self.transfer.max(other.transfer),
            write: self.write.max(other.write),
            sync: self.sync.max(other.sync),
            index: self.index.max(other.index),
            commit: self.commit.max(other.commit),
        }
    }
}

/// "1 rank", or "2 ranks".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
