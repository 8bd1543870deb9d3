//! The record that rank 0 keeps of each dataset's stored chunks.

use serde::{Deserialize, Serialize};

use super::stored::StoredChunks;
use super::tally::Tally;
use crate::layout::{Assignment, Dims};
use crate::model::definition::{Definition, Kind, Role};

/// The files that hold a dataset's chunks.
#[derive(Clone, Serialize, Deserialize)]
pub enum Home {
    /// The chunks are in the output itself.
    MainFile,
    /// The chunks are in the parts of a set, where the dataset has this role. The assignment is made at the first
    /// write.
    Parts(Role, Option<Assignment>),
}

pub struct DatasetRecord {
    pub definition: Definition,
    /// The chunks that can still be written again, in a format where rank 0 hands out addresses.
    pub stored: StoredChunks,
    /// The tally of the chunks that this job has stored and that have left `stored`. Its `error` covers all
    /// chunks, including those in `stored`.
    pub finished: Tally,
    /// The rows of the last write, in a dataset of particles.
    pub rows: std::ops::Range<u64>,
    /// The shape of a shard, counted in chunks.
    pub shard: Dims,
}

impl DatasetRecord {
    pub fn new(definition: Definition, rows: u64) -> Self {
        Self {
            stored: StoredChunks::new(definition.format.codec.compresses()),
            definition,
            finished: Tally::default(),
            rows: rows..rows,
            shard: Dims::new(),
        }
    }

    /// Forgets the chunks that no later step can touch.
    pub fn end_step(&mut self) {
        let grid = &self.definition.grid;
        let first_kept = match self.definition.kind {
            Kind::Fixed => return,
            Kind::Steps => u64::MAX,
            Kind::Particles => self.rows.end / grid.chunk[0] * grid.counts[1..].iter().product::<u64>(),
        };
        self.finished = self.finished.and(self.stored.forget_before(first_kept));
    }

    /// Returns the tally of the chunks that this job has stored or found.
    pub fn tally(&self) -> Tally {
        self.finished.and(self.stored.tally())
    }

    /// Takes note of the largest change that rounding has made in some chunks.
    pub fn note_error(&mut self, error: f64) {
        self.finished.error = self.finished.error.max(error);
    }
}
