//! The two-phase commit of an output whose parts are kept by several ranks.
//!
//! Once all ranks have written an epoch, rank 0 orders every file to *prepare* its commit, which stores a journal
//! and changes nothing that readers see. When all have done that, it orders the parts to *apply* their journals.
//! Part 0 and then the main file, which both belong to rank 0, come last, because they show the commit to readers.
//!
//! Orders and answers are *phases*, which only rise: phase `2n - 1` prepares epoch `n`, and phase `2n` applies it.
//! This module does not communicate. Its caller carries the phases between the ranks, by MPI or by receipts.

use std::sync::Mutex;

use super::MetadataThread;
use crate::error::Result;
use crate::system::lock;

/// The phase that a rank without a part reports, so that no commit waits for it.
const NO_PART: u64 = i64::MAX as u64;

/// One rank's share in the commits of a set of files.
pub struct JointCommit {
    /// The parts that this rank leads, apart from part 0.
    parts: Vec<MetadataThread>,
    /// Part 0 and the main file, which only rank 0 has.
    last: Option<[MetadataThread; 2]>,
    /// The ranks other than rank 0 that lead a part.
    pub other_leaders: Vec<usize>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The last phase that this rank has been ordered to reach.
    order: u64,
    /// The last epoch that part 0 and the main file have been told to apply.
    shown: u64,
}

impl JointCommit {
    /// `main` is the main file on rank 0, where `parts` must start with part 0.
    pub fn new(
        mut parts: Vec<MetadataThread>,
        main: Option<MetadataThread>,
        other_leaders: Vec<usize>,
    ) -> Self {
        let last = main.map(|main| [parts.remove(0), main]);
        Self { parts, last, other_leaders, progress: Mutex::default() }
    }

    pub fn leads_a_part(&self) -> bool {
        self.files().next().is_some()
    }

    /// Returns the phase in which the parts apply epoch `number`.
    pub fn applying(number: u64) -> u64 {
        2 * number
    }

    fn files(&self) -> impl Iterator<Item = &MetadataThread> {
        self.parts.iter().chain(self.last.iter().flatten())
    }

    /// Returns the last phase that this rank has been ordered to reach.
    pub fn order(&self) -> u64 {
        lock(&self.progress).order
    }

    /// Returns the last phase that this rank has reached.
    pub fn reached(&self) -> u64 {
        let of_part = |part: &MetadataThread| {
            Self::applying(part.prepared()).saturating_sub(1).max(Self::applying(part.committed().0.number))
        };
        // No other file waits for part 0 or the main file to apply a commit.
        let last = self.last.iter().flatten().map(|file| Self::applying(file.prepared()));
        self.parts.iter().map(of_part).chain(last).min().unwrap_or(NO_PART)
    }

    /// Starts on the phase that rank 0 has ordered, unless that has been done.
    pub fn obey(&self, order: u64) {
        self.start(&mut lock(&self.progress), order);
    }

    fn start(&self, progress: &mut Progress, order: u64) {
        if order <= progress.order {
            return;
        }
        progress.order = order;
        match order % 2 {
            1 => self.files().for_each(|file| file.prepare(order.div_ceil(2))),
            _ => self.parts.iter().for_each(|part| part.commit(order / 2)),
        }
    }

    /// For rank 0: gives the next order, if there is one. All ranks have `written` the epochs up to that number,
    /// and have `reached` that phase.
    pub fn advance(&self, written: u64, reached: u64) {
        let Some([first, main]) = &self.last else { return };
        let progress = &mut *lock(&self.progress);
        if reached >= progress.order {
            self.start(progress, progress.order.next_multiple_of(2));
        }
        if reached < progress.order {
            return;
        }
        let applied = progress.order / 2;
        if std::mem::replace(&mut progress.shown, applied) < applied {
            first.commit(applied);
            main.follow(first);
            main.commit(applied);
        }
        if written > applied {
            self.start(progress, Self::applying(written) - 1);
        }
    }

    /// Waits until this rank's files have done all that they were told.
    pub fn wait(&self) {
        self.files().for_each(MetadataThread::wait);
    }

    /// Fails if the work on any of this rank's files has failed.
    pub fn check(&self) -> Result<()> {
        self.files().try_for_each(MetadataThread::check)
    }

    /// Removes from this rank's parts what was never committed. No rank may be writing any more.
    pub fn remove_uncommitted(&self) {
        self.parts
            .iter()
            .chain(self.last.iter().map(|[first, _]| first))
            .for_each(MetadataThread::remove_uncommitted);
    }
}
