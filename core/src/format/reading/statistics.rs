//! The statistics that gpuwrite has recorded of a dataset, in any file format.

use std::collections::BTreeMap;

use crate::codec::Statistics;

/// The recorded statistics of one dataset. They do not cover chunks that were never written.
#[derive(Default)]
pub struct RecordedStatistics {
    /// Each step's statistics, for a dataset with steps or particles. Steps after the file's last committed
    /// step may be among them.
    pub steps: BTreeMap<u64, Statistics>,
    /// The statistics of each step's chunks by chunk number, if the caller asked for them.
    pub step_chunks: BTreeMap<u64, BTreeMap<u64, Statistics>>,
    /// The statistics by chunk number, for a fixed dataset or a dataset of particles.
    pub chunks: BTreeMap<u64, Statistics>,
    /// Whether a chunk that is not in `chunks` may have been written.
    pub has_gaps: bool,
}

impl RecordedStatistics {
    /// Adds the statistics of other chunks of the same dataset.
    pub fn add_share(&mut self, share: Self) {
        for (step, statistics) in share.steps {
            let so_far = self.steps.entry(step).or_default();
            *so_far = so_far.and(statistics);
        }
        for (step, chunks) in share.step_chunks {
            self.step_chunks.entry(step).or_default().extend(chunks);
        }
        self.chunks.extend(share.chunks);
        self.has_gaps |= share.has_gaps;
    }

    /// Adds a step, given the statistics of all of its stored chunks.
    pub fn add_step(&mut self, step: u64, chunks: BTreeMap<u64, Statistics>, keep_chunks: bool) {
        self.steps.insert(step, chunks.values().copied().fold(Statistics::default(), Statistics::and));
        if keep_chunks {
            self.step_chunks.insert(step, chunks);
        }
    }

    /// Returns the statistics of the chunk with this number, in a grid that includes any axis of steps. Each
    /// step has `per_step` chunks.
    pub fn of_chunk(&self, number: u64, per_step: u64) -> Option<Statistics> {
        let in_step = || self.step_chunks.get(&number.checked_div(per_step)?)?.get(&(number % per_step));
        in_step().or_else(|| self.chunks.get(&number)).copied()
    }
}
