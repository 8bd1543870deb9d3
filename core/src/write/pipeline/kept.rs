//! Buffers the pieces of chunks that are written a part at a time, so that each chunk is encoded once.
//!
//! A chunk's pieces are all kept by one rank, which owns the chunk in later writes. The chunk is encoded as soon as
//! it is complete. The others are encoded when the epoch ends, or when a rank's budget for pieces is full.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Write;
use super::assembling::Assembly;
use super::rounds::Rounds;
use crate::buffer::Kept;
use crate::codec::Rounding;
use crate::error::Result;
use crate::layout::{Census, Coverage, Dims, Grid};

pub(super) struct KeptPiece {
    /// The piece's position in its chunk.
    pub at: Dims,
    /// The copies that one write has made, and the piece's index among them.
    pub copy: (Arc<Kept>, usize),
    /// The rounding that the piece's write would have applied.
    pub rounding: Option<Rounding>,
}

/// What a rank holds of one chunk.
#[derive(Default)]
pub(super) struct KeptChunk {
    /// The elements that lie beneath the pieces, as the file has them, if they are known.
    pub before: Option<Vec<u8>>,
    /// The pieces, of which a later one wins where they overlap.
    pub pieces: Vec<KeptPiece>,
    /// The elements that have been given, in the dataset's coordinates.
    pub coverage: Coverage,
    /// Whether the file has all of this. The last chunk of particles is kept even so, because the next step then need
    /// not wait for the chunk to reach the file and read it back.
    pub is_stored: bool,
}

/// The chunks of one dataset that a rank keeps pieces of, by their numbers.
#[derive(Default)]
pub(crate) struct KeptChunks(pub(super) BTreeMap<u64, KeptChunk>);

impl KeptChunks {
    /// Returns the rising numbers of the kept chunks that the blocks of a `census` may reach.
    pub(super) fn numbers_near(&self, grid: &Grid, census: &Census) -> Vec<u64> {
        let Some(hull) = census.hull.as_ref().filter(|_| !self.0.is_empty()) else { return Vec::new() };
        let near = grid.touched(hull);
        if near.volume() < self.0.len() as u64 {
            near.points()
                .map(|coords| grid.number(&coords))
                .filter(|number| self.0.contains_key(number))
                .collect()
        } else {
            self.0.keys().copied().filter(|&number| near.contains(&grid.coords(number))).collect()
        }
    }

    /// Drops the pieces of chunks that a write replaces.
    pub(super) fn drop_replaced(&mut self, numbers: &[u64]) {
        for number in numbers {
            self.0.remove(number);
        }
    }
}

impl Write<'_> {
    /// Copies the new pieces of chunks that are not complete, and adds them to those that are kept.
    pub(super) fn keep(&mut self, assemblies: Vec<Assembly<'_>>) -> Result<()> {
        // The pieces of particles outlast the epoch, and must not hold on to the copies of others.
        let (particles, others): (Vec<_>, Vec<_>) =
            assemblies.into_iter().partition(|assembly| self.targets[assembly.dataset].has_rows());
        for assemblies in [particles, others].into_iter().filter(|assemblies| !assemblies.is_empty()) {
            let views = assemblies.iter().flat_map(|assembly| &assembly.pieces).map(|piece| piece.1);
            let copies = Arc::new(self.engine.keeper.keep(&Vec::from_iter(views))?);
            let mut index = 0;
            for Assembly { dataset, number, mut kept, pieces, roundings, .. } in assemblies {
                for ((at, _), rounding) in pieces.into_iter().zip(roundings) {
                    kept.pieces.push(KeptPiece { at, copy: (copies.clone(), index), rounding });
                    index += 1;
                }
                kept.is_stored = false;
                self.targets[dataset].kept.0.insert(number, kept);
            }
        }
        Ok(())
    }

    /// Collective. Encodes and places all chunks of which pieces are kept. If `keeps_tails` is set, the last chunks
    /// of particles are still kept afterwards.
    pub(super) fn write_kept(&mut self, keeps_tails: bool) -> Result<()> {
        // The placed chunks are those that can be read back.
        self.pipeline.settle(self.engine)?;
        let mut datasets = Vec::from_iter(std::mem::take(&mut self.pipeline.unfinished));
        if datasets.is_empty() {
            return Ok(());
        }
        datasets.sort_by_key(|&dataset| self.targets[dataset].batch_key());
        let mut assemblies = Vec::new();
        for &dataset in &datasets {
            let target = &mut self.targets[dataset];
            let grid = target.present_grid();
            for (number, kept) in std::mem::take(&mut target.kept.0) {
                if kept.is_stored {
                    target.kept.0.insert(number, kept);
                } else {
                    assemblies.push(Assembly::of_kept(dataset, &grid, number, kept));
                }
            }
        }
        if !keeps_tails {
            self.targets.iter_mut().for_each(|target| target.kept.0.clear());
        }
        let mut rounds = Rounds::new(None);
        self.encode_assemblies(&mut rounds, assemblies, true, keeps_tails)?;
        self.pipeline.place(self.engine, rounds.outcome())?;
        for dataset in datasets {
            let rows = &mut self.targets[dataset].rows;
            rows.stored = rows.count;
        }
        self.pipeline.settle(self.engine)
    }

    /// Collective. Places all that has been written, so that an epoch can end.
    pub fn complete(mut self) -> Result<()> {
        self.write_kept(true)?;
        self.pipeline.file()?.join_sub_chunks(&*self.engine.comm)
    }
}
