//! Buffers the pieces of chunks that are written a part at a time, so that each chunk is encoded once.
//!
//! A chunk's pieces are all kept by one rank, which owns the chunk in later writes. The chunk is encoded as soon as
//! it is complete. The others are encoded when the epoch ends, or when a rank's budget for pieces is full.

use std::sync::Arc;

use super::Write;
use super::assembling::Assembly;
use super::kept::KeptPiece;
use super::rounds::Rounds;
use crate::buffer::ChunkPiece;
use crate::error::Result;

impl Write<'_> {
    /// Copies the new pieces of chunks that are not complete, and adds them to those that are kept.
    pub(super) fn keep(&mut self, assemblies: Vec<Assembly<'_>>) -> Result<()> {
        // The pieces of particles outlast the epoch, and must not hold on to the copies of others.
        let (particles, others): (Vec<_>, Vec<_>) =
            assemblies.into_iter().partition(|assembly| self.targets[assembly.dataset].has_rows());
        for assemblies in [particles, others].into_iter().filter(|assemblies| !assemblies.is_empty()) {
            let views = assemblies.iter().flat_map(|assembly| &assembly.pieces).map(ChunkPiece::view);
            let copies = Arc::new(self.engine.keeper.keep(&Vec::from_iter(views))?);
            let mut index = 0;
            for Assembly { dataset, number, mut kept, pieces, roundings, .. } in assemblies {
                for (ChunkPiece { first, .. }, rounding) in pieces.into_iter().zip(roundings) {
                    kept.pieces.push(KeptPiece { first, copy: (copies.clone(), index), rounding });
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
