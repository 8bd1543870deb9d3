//! The loop that loads and writes, for jobs and conversions alike.
//!
//! In each *round*, every rank loads some of its boxes straight into the memory that its encoder works in,
//! and then all ranks write together. The file's background thread stores a round while the next one is
//! loaded.
//!
//! A relative bound needs the range of a whole dataset before any of it is written. If one round has all of
//! the dataset, the range is found in that round. Any other such dataset is loaded twice.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::input::{JobDataset, Loader, Wanted};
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
#[derive(Clone, Copy)]
pub(super) struct Assignment {
    pub wanted: Wanted,
    pub handle: Dataset,
    /// The most bytes that a round may have once this box has joined it.
    pub round_bytes: u64,
}

/// Groups a rank's assignments into rounds.
fn rounds(
    assignments: impl Iterator<Item = Assignment>,
    datasets: &[JobDataset],
    ranks: usize,
) -> impl Iterator<Item = Vec<Assignment>> {
    let most_boxes = Budget::most_chunks(ranks);
    let mut assignments = assignments.peekable();
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut round = Vec::new();
        while let Some(assignment) = assignments.next_if(|next| {
            bytes == 0 || bytes + next.wanted.bytes(datasets) <= next.round_bytes && round.len() < most_boxes
        }) {
            bytes += assignment.wanted.bytes(datasets);
            round.push(assignment);
        }
        (!round.is_empty()).then_some(round)
    })
}

/// What the loop does with the boxes that it loads.
#[derive(Clone, Copy)]
struct Work<'w> {
    /// The indices of the datasets whose ranges the boxes widen.
    measured: &'w BTreeSet<usize>,
    writes: bool,
}

pub(super) struct CopyLoop<'j> {
    ranks: &'j JobRanks,
    /// The indices of the datasets that have a relative bound.
    relative: BTreeSet<usize>,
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
        let relative =
            (0..loader.datasets.len()).filter(|&index| loader.datasets[index].has_relative_bound());
        Self {
            ranks,
            relative: relative.collect(),
            loader,
            on_progress,
            done: 0,
            total: 0,
            loading: Duration::ZERO,
        }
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
        if self.relative.is_empty() {
            let work = Work { measured: &BTreeSet::new(), writes: true };
            return self.load_for(work, file, assignments, step, &on_sigterm);
        }
        let assignments = Vec::from_iter(assignments);
        let [in_one_round, spread] = self.sort_relative(&assignments)?;
        if !spread.is_empty() {
            let twice = assignments.iter().copied().filter(|each| spread.contains(&each.wanted.dataset));
            self.load_for(Work { measured: &spread, writes: false }, file, twice, step, &on_sigterm)?;
        }
        let work = Work { measured: &in_one_round, writes: true };
        self.load_for(work, file, assignments.into_iter(), step, &on_sigterm)
    }

    /// Collective. Returns the datasets with a relative bound that all ranks load in the same single round,
    /// and then those that take several.
    fn sort_relative(&self, assignments: &[Assignment]) -> Result<[BTreeSet<usize>; 2]> {
        let mut mine = BTreeSet::new();
        let all = rounds(assignments.iter().copied(), self.loader.datasets, self.ranks.size);
        for (number, round) in all.enumerate() {
            let datasets = round.iter().map(|each| each.wanted.dataset);
            mine.extend(datasets.filter(|dataset| self.relative.contains(dataset)).map(|at| (at, number)));
        }
        self.ranks.with_comm(|comm| {
            comm.reduce_on_root("planning the rounds", Ok(mine), |ranks| {
                let mut numbers = BTreeMap::<usize, BTreeSet<usize>>::new();
                for (dataset, number) in ranks.into_iter().flatten() {
                    numbers.entry(dataset).or_default().insert(number);
                }
                Ok(numbers.keys().partition(|&dataset| numbers[dataset].len() == 1).into())
            })
        })
    }

    /// Collective. Loads all ranks' `assignments` round by round, and does `work` with each round.
    fn load_for(
        &mut self,
        work: Work<'_>,
        file: &mut File,
        assignments: impl Iterator<Item = Assignment>,
        step: u64,
        on_sigterm: &impl Fn(&str) -> Result<()>,
    ) -> Result<()> {
        let datasets = self.loader.datasets;
        let is_measured = |wanted: &Wanted| work.measured.contains(&wanted.dataset);
        let mut rounds = rounds(assignments, datasets, self.ranks.size);
        loop {
            let started = Instant::now();
            let round = rounds.next().unwrap_or_default();
            let boxes = Vec::from_iter(round.iter().map(|assignment| assignment.wanted));
            let slots = self.loader.load(&boxes, step);
            self.loading += started.elapsed();

            // The ranks learn whether all have loaded, how many bytes, the last dataset that any has reached,
            // and whether any has a box to measure.
            let bytes: u64 = boxes.iter().map(|wanted| wanted.bytes(datasets)).sum();
            let mine = (bytes, boxes.last().map(|last| last.dataset), boxes.iter().any(is_measured));
            let mine = slots.as_ref().map(|_| mine).map_err(Error::clone);
            let (bytes, last, measures): (u64, Option<usize>, bool) = self.ranks.with_comm(|comm| {
                comm.reduce_on_root("loading", mine, |ranks| {
                    let join =
                        |a: (u64, Option<usize>, bool), b: (u64, _, _)| (a.0 + b.0, a.1.max(b.1), a.2 || b.2);
                    Ok(ranks.into_iter().fold((0, None, false), join))
                })
            })?;
            let Some(last) = last else { return Ok(()) };
            let dataset = &datasets[last].name;
            if self.ranks.is_terminated() {
                on_sigterm(dataset)?;
            }
            let slots = slots?;
            let loaded = || round.iter().zip(&slots);
            if measures {
                let measured = loaded().filter(|(assignment, _)| is_measured(&assignment.wanted));
                file.widen_range(&Vec::from_iter(measured.map(|(each, slot)| (each.handle, slot.block()))))?;
            }
            if work.writes {
                file.write_batch(&Vec::from_iter(loaded().map(|(each, slot)| (each.handle, slot.block()))))?;
                self.done += bytes;
                (self.on_progress)(Progress { dataset, done: self.done, total: self.total });
            }
        }
    }
}
