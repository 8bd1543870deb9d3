//! Counts stored chunks, for the report of a job.

use serde::{Deserialize, Serialize};

use crate::storage::Extent;

/// The number, total size and rounding error of some stored chunks.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub chunks: u64,
    pub bytes: u64,
    /// The largest change that rounding has made to a value.
    pub error: f64,
}

impl Tally {
    pub(crate) fn with(self, extent: &Extent) -> Self {
        Self { chunks: self.chunks + 1, bytes: self.bytes + u64::from(extent.size), ..self }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            chunks: self.chunks + other.chunks,
            bytes: self.bytes + other.bytes,
            error: self.error.max(other.error),
        }
    }
}

/// The tallies of the chunks that have been stored and of those that have been removed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct TallyChange {
    pub added: Tally,
    pub removed: Tally,
}

impl TallyChange {
    pub(crate) fn and(self, other: Self) -> Self {
        Self { added: self.added.and(other.added), removed: self.removed.and(other.removed) }
    }

    /// Returns the added chunks less the removed ones. The result stops at 0, because chunks of particles
    /// that an earlier job stored can be removed without having been counted.
    pub(crate) fn net(self) -> Tally {
        let Self { added, removed } = self;
        Tally {
            chunks: added.chunks.saturating_sub(removed.chunks),
            bytes: added.bytes.saturating_sub(removed.bytes),
            ..added
        }
    }
}
