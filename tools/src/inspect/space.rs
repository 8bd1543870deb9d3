//! What a file's bytes are spent on.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use gpuwrite_core::format::reading::listing::{ListedDataset, Listing};

/// The uses of a file's bytes. The three sizes add up to the file's size, and whatever is not known is
/// `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SpaceUse {
    /// The bytes of the stored values of all datasets.
    stored_bytes: u64,
    metadata_bytes: Option<u64>,
    /// The bytes that nothing points to, such as rewritten chunks, dropped steps and uncommitted data.
    dead_bytes: Option<u64>,
    /// The uncompressed size of the stored values, over the size of the whole file.
    ratio: Option<f64>,
}

/// Returns the compression ratio, or `None` if `bytes` is unknown or nothing is stored.
pub(super) fn ratio(bytes: Option<u64>, stored_bytes: u64) -> Option<f64> {
    bytes.filter(|_| stored_bytes > 0).map(|bytes| bytes as f64 / stored_bytes as f64)
}

impl SpaceUse {
    pub fn new(listing: &Listing) -> Self {
        let stored = || listing.datasets.iter().filter(|dataset| dataset.stored_bytes > 0);
        let stored_bytes = stored().map(|dataset| dataset.stored_bytes).fold(0, u64::saturating_add);
        let add_covered = |sum: u64, dataset: &ListedDataset| {
            Some(sum.saturating_add(dataset.bytes_of(&[dataset.covered_elements])?))
        };
        let covered_bytes = stored().try_fold(0, add_covered);
        let rest = listing.bytes.saturating_sub(stored_bytes);
        let metadata_bytes = listing.metadata_bytes.map(|bytes| bytes.min(rest));
        Self {
            stored_bytes,
            metadata_bytes,
            dead_bytes: metadata_bytes.map(|bytes| rest - bytes),
            ratio: ratio(covered_bytes.filter(|_| stored_bytes > 0), listing.bytes),
        }
    }
}

impl fmt::Display for SpaceUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of values", ByteSize(self.stored_bytes))?;
        match self.metadata_bytes.zip(self.dead_bytes) {
            Some((metadata, dead)) => {
                write!(f, ", {} of metadata, {} dead", ByteSize(metadata), ByteSize(dead))?
            }
            None => write!(f, "; the rest is metadata, values of variable length or dead")?,
        }
        match self.ratio {
            Some(ratio) => write!(f, "; ratio {ratio:.2} for the whole file"),
            None => Ok(()),
        }
    }
}
