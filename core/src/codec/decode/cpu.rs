//! The CPU's decoder. Each chunk is decoded by one thread, and the destinations are on the host.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rayon::prelude::*;

use super::decoder::Decoder;
use super::{Checked, Failure, Fill, Task, resize};
use crate::codec::Budget;
use crate::storage::Stored;
use crate::system::lock;

/// The most copies of a chunk in memory: its stored form, and up to two more while its filters are undone.
const COPIES: u64 = 3;
/// The least work for a thread. Less than this is done before another thread would wake.
const SMALL_BYTES: u64 = 128 << 10;
const FILL_BYTES: u64 = 1 << 20;

pub(crate) struct CpuDecoder {
    threads: Arc<rayon::ThreadPool>,
    budget: Budget,
    /// Buffers that are kept for reuse, so that a series of reads allocates nothing.
    idle: Mutex<Vec<Scratch>>,
}

#[derive(Default)]
struct Scratch {
    stored: Vec<u8>,
    decoder: Decoder,
}

impl CpuDecoder {
    pub fn new(threads: Arc<rayon::ThreadPool>, budget: Budget) -> Self {
        Self { threads, budget, idle: Mutex::default() }
    }

    /// Returns the most bytes that a task's chunk may have.
    pub fn largest(&self) -> u64 {
        self.budget.0 / COPIES
    }

    /// Does the fills, and then the tasks. Any number of threads may call this at once.
    pub fn run(&self, fills: &[Fill<'_>], tasks: &[Task<'_>]) -> Result<(), Failure> {
        let mut parts = Vec::new();
        for fill in fills {
            let most = FILL_BYTES / fill.cut.element_bytes() as u64;
            parts.extend(fill.cut.split(most).map(|cut| Fill { cut, ..*fill }));
        }
        let apply = |fill: &Fill<'_>| fill.cut.fill(&fill.pattern);
        match parts.iter().map(|fill| fill.cut.bytes()).sum::<u64>() {
            ..=FILL_BYTES => parts.iter().for_each(apply),
            _ => self.threads.install(|| parts.par_iter().for_each(apply)),
        }

        let largest = tasks.iter().map(|task| task.bytes.max(task.stored.size())).max().unwrap_or(0);
        let total: u64 = tasks.iter().map(|task| task.bytes + 4096).sum();
        let workers = (self.largest() / largest.max(1)).min(total / SMALL_BYTES) as usize;
        let workers = workers.min(tasks.len()).min(self.threads.current_num_threads());
        let next = AtomicUsize::new(0);
        let work = |_| self.work(tasks, &next);
        let failure = match workers {
            0 | 1 => work(0),
            _ => self.threads.install(|| (0..workers).into_par_iter().filter_map(work).min()),
        };
        failure.map_or(Ok(()), |(task, fault)| Err(Failure::Chunk { task, fault }))
    }

    /// Takes tasks in order until one fails, so that the first to fail is the same in every run.
    fn work(&self, tasks: &[Task<'_>], next: &AtomicUsize) -> Option<(usize, String)> {
        let mut scratch = lock(&self.idle).pop().unwrap_or_default();
        let failure = loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(task) = tasks.get(index) else { break None };
            if let Err(fault) = scratch.decode(task) {
                next.store(tasks.len(), Ordering::Relaxed);
                break Some((index, fault));
            }
        };
        // The idle buffers together keep at most a sixteenth of the budget.
        let threads = self.threads.current_num_threads();
        let mut idle = lock(&self.idle);
        let bytes = scratch.stored.capacity() + scratch.decoder.capacity();
        if idle.len() < threads && (bytes * threads) as u64 <= self.budget.0 / 16 {
            idle.push(scratch);
        }
        failure
    }
}

impl Scratch {
    fn decode(&mut self, task: &Task<'_>) -> Checked {
        let pipeline = task.pipeline;
        let is_plain = pipeline.swap == 0 && pipeline.applied(task.mask).next().is_none();
        if let [cut] = task.cuts
            && is_plain
            && [cut.bytes(), task.stored.size()] == [task.bytes; 2]
            && let Some(outcome) = cut.with_contiguous(|to| task.stored.read(to))
        {
            return outcome;
        }
        let stored = match task.stored {
            Stored::Memory(bytes) => bytes,
            in_file => {
                resize(&mut self.stored, in_file.size())?;
                in_file.read(&mut self.stored)?;
                &self.stored
            }
        };
        let elements = self.decoder.decode(pipeline, task.mask, stored, task.bytes)?;
        task.cuts.iter().for_each(|cut| cut.scatter(&elements));
        Ok(())
    }
}
