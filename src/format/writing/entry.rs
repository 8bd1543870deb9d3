//! The record that rank 0 keeps of each dataset while it hands out addresses.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::codec::{Budget, Statistics, Summary};
use crate::error::Result;
use crate::format::hdf5::statistics::Note;
use crate::format::hdf5::write::index::Index;
use crate::layout::{Dims, Region};
use crate::model::definition::{Definition, Kind};
use crate::storage::Extent;

pub(crate) struct Entry {
    pub definition: Definition,
    /// The extents of the chunks that can still be written again, by chunk number. HDF5 could be asked
    /// instead, but only once the metadata thread has caught up, and HDF5 finds a chunk's address by walking
    /// the whole index.
    pub stored: HashMap<u64, Extent>,
    /// The tally of the chunks that this job has stored and that have left `stored`. Its `error` covers all
    /// chunks, including those in `stored`.
    pub finished: Tally,
    /// The rows of the last write, in a dataset of particles.
    pub rows: std::ops::Range<u64>,
    /// The shape of a Zarr shard, counted in chunks.
    pub shard: Dims,
}

/// The number, total size and rounding error of some stored chunks.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub chunks: u64,
    pub bytes: u64,
    /// The largest change that rounding has made to a value.
    pub error: f64,
}

impl Tally {
    pub(crate) fn with(self, extent: &Extent) -> Self {
        Self { chunks: self.chunks + 1, bytes: self.bytes + u64::from(extent.size), ..self }
    }
}

/// The tallies of the chunks that have been stored and of those that have been removed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Change {
    pub added: Tally,
    pub removed: Tally,
}

impl Change {
    pub(crate) fn and(self, other: Self) -> Self {
        let sum = |a: Tally, b: Tally| Tally {
            chunks: a.chunks + b.chunks,
            bytes: a.bytes + b.bytes,
            error: a.error.max(b.error),
        };
        Self { added: sum(self.added, other.added), removed: sum(self.removed, other.removed) }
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

impl Entry {
    pub fn new(definition: Definition, rows: u64) -> Self {
        Self {
            definition,
            stored: HashMap::new(),
            finished: Tally::default(),
            rows: rows..rows,
            shard: Dims::new(),
        }
    }

    /// Builds the entry of a dataset that the file has already.
    pub fn load(index: &mut Index, wanted: &Definition, budget: Budget) -> Result<Self> {
        let dataset = index.reopen(&wanted.name)?;
        let definition = wanted.continuing(&dataset.describe(wanted.dtype)?, budget)?;
        let rows = if definition.kind == Kind::Particles { dataset.length() } else { 0 };
        let mut entry = Self::new(definition, rows);
        let grid = entry.definition.grid;
        if entry.definition.is_chunked() && entry.definition.kind != Kind::Steps {
            dataset.visit_chunks(|origin, extent| {
                if origin[0] + grid.chunk[0] > rows {
                    entry.stored.insert(grid.number_at(origin), extent);
                }
            })?;
        }
        Ok(entry)
    }

    /// Forgets the chunks that no later step can touch.
    pub fn end_step(&mut self) {
        let grid = &self.definition.grid;
        let first_kept = match self.definition.kind {
            Kind::Fixed => return,
            Kind::Steps => u64::MAX,
            Kind::Particles => self.rows.end / grid.chunk[0] * grid.counts[1..].iter().product::<u64>(),
        };
        for (_, extent) in self.stored.extract_if(|&number, _| number < first_kept) {
            self.finished = self.finished.with(&extent);
        }
    }

    /// Returns the tally of the chunks that this job has stored or found.
    pub fn tally(&self) -> Tally {
        self.stored.values().fold(self.finished, Tally::with)
    }

    /// Records the summaries of the chunks whose coordinates are in `cells`. Returns a closure that makes the
    /// notes for the log of statistics, given the step. The work for each chunk is left to the closure,
    /// because all ranks wait for this function.
    pub fn summarise(
        &mut self,
        cells: &[Region],
        summaries: &[Summary],
    ) -> impl FnOnce(u64) -> Vec<Note> + use<> {
        self.finished.error =
            summaries.iter().map(|summary| summary.error).fold(self.finished.error, f64::max);
        let Definition { name, kind, grid, format, .. } = self.definition.clone();
        let grid = if kind == Kind::Particles { grid.with_length(self.rows.end) } else { grid };
        let (cells, summaries, first_new_row) = (cells.to_vec(), summaries.to_vec(), self.rows.start);
        move |step| {
            let (mut chunks, mut new_rows) = (Vec::with_capacity(summaries.len()), Statistics::default());
            for (cell, summary) in cells.iter().flat_map(|cells| cells.points()).zip(summaries) {
                let region = grid.chunk_region(&cell);
                let statistics = summary.statistics.filled_to(region.volume(), format.has_fill_value);
                chunks.push((grid.number(&cell), statistics));
                if kind == Kind::Particles && region.start[0] >= first_new_row {
                    new_rows = new_rows.and(statistics);
                }
            }
            match kind {
                Kind::Fixed if !format.statistics => vec![Note::Unknown { name }],
                _ if !format.statistics => Vec::new(),
                Kind::Particles => vec![
                    Note::Rows { name: name.clone(), step, statistics: new_rows },
                    Note::Chunks { name, step: None, chunks },
                ],
                _ => vec![Note::Chunks { name, step: (kind == Kind::Steps).then_some(step), chunks }],
            }
        }
    }
}
