//! The loop that loads and writes, for jobs and conversions alike.
//!
//! In each *round*, every rank loads some of its boxes straight into the memory that its encoder works in,
//! and then all ranks write together. The file's background thread stores a round while the next one is
//! loaded.

use std::time::{Duration, Instant};

use super::input::{Loader, Wanted};
use super::ranks::JobRanks;
use gpuwrite_core::codec::Budget;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::write::file::{Dataset, File};

/// How far a job has come. It is the same on every rank.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The dataset being written.
    pub dataset: &'a str,
    /// The uncompressed bytes of all datasets that have been written so far.
    pub done: u64,
    /// The uncompressed bytes that the whole job writes.
    pub total: u64,
}

/// A box that this rank is to load and write.
pub(super) struct Assignment {
    pub wanted: Wanted,
    pub handle: Dataset,
    /// The most bytes that a round may have once this box has joined it.
    pub round_bytes: u64,
}

pub(super) struct CopyLoop<'j> {
    ranks: &'j JobRanks,
    loader: Loader<'j>,
    on_progress: &'j mut dyn FnMut(Progress<'_>),
    done: u64,
    /// The uncompressed bytes that all ranks will write in all runs of the loop.
    pub total: u64,
    /// The time that this rank has spent in loading.
    pub loading: Duration,
}

impl<'j> CopyLoop<'j> {
    pub fn new(
        ranks: &'j JobRanks,
        loader: Loader<'j>,
        on_progress: &'j mut dyn FnMut(Progress<'_>),
    ) -> Self {
        Self { ranks, loader, on_progress, done: 0, total: 0, loading: Duration::ZERO }
    }

    /// Collective. Writes all ranks' `assignments`, with the values that their sources have at `step`. After
    /// SIGTERM, `on_sigterm` gets the name of the dataset in hand before each round, and may end the loop.
    pub fn run(
        &mut self,
        file: &mut File,
        assignments: impl Iterator<Item = Assignment>,
        step: u64,
        on_sigterm: impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        let datasets = self.loader.datasets;
        let most_boxes = Budget::most_chunks(self.ranks.size);
        let mut assignments = assignments.peekable();
        loop {
            let started = Instant::now();
            let mut bytes = 0;
            let mut boxes = Vec::new();
            let mut handles = Vec::new();
            while let Some(assignment) = assignments.next_if(|next| {
                bytes == 0
                    || bytes + next.wanted.bytes(datasets) <= next.round_bytes && boxes.len() < most_boxes
            }) {
                bytes += assignment.wanted.bytes(datasets);
                boxes.push(assignment.wanted);
                handles.push(assignment.handle);
            }
            let slots = self.loader.load(&boxes, step);
            self.loading += started.elapsed();

            // The ranks learn whether all have loaded, how many bytes, and the last dataset that any has
            // reached.
            let mine =
                slots.as_ref().map(|_| (bytes, boxes.last().map(|last| last.dataset))).map_err(Error::clone);
            let (bytes, last): (u64, Option<usize>) = self.ranks.with_comm(|comm| {
                comm.reduce_on_root("loading", mine, |ranks| {
                    Ok((ranks.iter().map(|rank| rank.0).sum(), ranks.iter().filter_map(|rank| rank.1).max()))
                })
            })?;
            let Some(last) = last else { return Ok(()) };
            let dataset = &datasets[last].name;
            if self.ranks.is_terminated() {
                on_sigterm(dataset)?;
            }
            let slots = slots?;
            file.write_batch(&Vec::from_iter(
                handles.into_iter().zip(slots.iter().map(|slot| slot.block())),
            ))?;
            self.done += bytes;
            (self.on_progress)(Progress { dataset, done: self.done, total: self.total });
        }
    }
}
