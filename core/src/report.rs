//! What was written, and how long it took.

use serde::{Deserialize, Serialize};

use crate::codec::{Codec, Rounding};
use crate::dtype::DType;
use crate::model::definition::Kind;

/// A summary of what a job has put in a file that is now closed. The report is the same on every rank.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The number of steps in the file, including those of earlier jobs.
    pub steps: u64,
    /// The sum of the datasets' `bytes_in`.
    pub bytes_in: u64,
    /// The size of the file, less its size before this job.
    pub bytes_out: u64,
    /// The datasets that the job defined, in the order of their definition.
    pub datasets: Vec<DatasetReport>,
    /// The time in each stage.
    pub seconds: Seconds,
}

/// One dataset of a [`Report`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DatasetReport {
    /// The dataset's path, without a leading slash.
    pub name: String,
    /// Whether the dataset is fixed, has steps or holds particles.
    pub kind: Kind,
    /// The dataset's shape, including the axis of steps if it has one.
    pub shape: Vec<u64>,
    /// The type of the elements.
    pub dtype: DType,
    /// The chunk shape. Scalars and empty arrays have none.
    pub chunks: Option<Vec<u64>>,
    /// The dataset's compression.
    pub codec: Codec,
    /// Whether the dataset's chunks are predicted.
    pub predictor: bool,
    /// The dataset's uncompressed size, without the steps of earlier jobs.
    pub bytes_in: u64,
    /// The size of the stored chunks of the data that `bytes_in` counts.
    pub bytes_out: u64,
    /// The number of chunks that are stored. The other chunks hold only the fill value.
    pub chunks_stored: u64,
    /// The dataset's rounding, if it has one that changes values of its type.
    pub rounding: Option<Rounding>,
    /// The most that rounding has changed any value, or 0 if all values are exact.
    pub max_error: f64,
}

/// Each stage's time on the rank that spent longest in it. The stages overlap.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Seconds {
    /// The time from the caller's array to finished chunks, including any wait for a free buffer.
    pub compress: f64,
    /// The part of `compress` in which kernels ran.
    pub kernels: f64,
    /// The time spent copying compressed bytes to the buffer that they are written from.
    pub transfer: f64,
    /// The time spent writing compressed bytes to the file.
    pub write: f64,
    /// The time spent waiting for written bytes to reach the disk.
    pub sync: f64,
    /// The time that rank 0 spent indexing chunks.
    pub index: f64,
    /// The time that rank 0 spent committing.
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

/// Formats a number with its noun, as in "1 rank" or "2 ranks".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
