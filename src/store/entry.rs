//! What rank 0 keeps of a dataset while it hands out addresses.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Extent;
use super::index::Index;
use super::statistics::Note;
use crate::codec::{Budget, Statistics, Summary};
use crate::definition::{Definition, Kind};
use crate::error::Result;
use crate::layout::{Dims, Region};

pub(super) struct Entry {
    pub definition: Definition,
    /// The chunks that can still be written again, by number. HDF5 could be asked instead, but only
    /// once its thread has caught up, and it finds a chunk's address by walking the whole index.
    pub stored: HashMap<u64, Extent>,
    /// Of the other chunks that this job has stored, but with the error of all.
    pub finished: Tally,
    /// Of particles: those of the last write.
    pub rows: std::ops::Range<u64>,
    /// In Zarr, counted in chunks.
    pub shard: Dims,
}

/// Of some stored chunks.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub chunks: u64,
    pub bytes: u64,
    /// The most that rounding has changed a value.
    pub error: f64,
}

impl Tally {
    pub(super) fn with(self, extent: &Extent) -> Self {
        Self { chunks: self.chunks + 1, bytes: self.bytes + u64::from(extent.size), ..self }
    }
}

/// Chunks that have been stored, and others that have gone.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Change {
    pub added: Tally,
    pub removed: Tally,
}

impl Change {
    pub(super) fn and(self, other: Self) -> Self {
        let sum = |a: Tally, b: Tally| Tally {
            chunks: a.chunks + b.chunks,
            bytes: a.bytes + b.bytes,
            error: a.error.max(b.error),
        };
        Self { added: sum(self.added, other.added), removed: sum(self.removed, other.removed) }
    }

    /// What an earlier job has stored of particles can go without having been counted.
    pub(super) fn net(self) -> Tally {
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

    /// Takes over what the file has of a dataset.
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

    /// Of the chunks that this job has stored or found.
    pub fn tally(&self) -> Tally {
        self.stored.values().fold(self.finished, Tally::with)
    }

    /// Takes in the summaries of `cells`. Returns what makes the log's notes, given the step. The work for each
    /// chunk is left to that, since all ranks wait for this.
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
