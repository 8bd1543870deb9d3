//! Rank 0's thread for a file's metadata. It indexes and commits, so that neither holds up the ranks.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Epoch;
use super::committer::Committer;
use super::due::DueEpochs;
use super::metadata::Metadata;
use crate::error::{Error, Result};
use crate::report::Seconds;
use crate::system::lock;
use crate::system::profile::ProfileRange;
use crate::system::signals::HeldBack;
use crate::system::worker::{FirstFailure, Worker};
use h5::ForkDelay;

/// The longest time for which commits are put off in favour of later ones.
const LONGEST_UNCOMMITTED: Duration = Duration::from_millis(250);

/// A handle to the thread. The thread ends and the file closes with the last handle.
#[derive(Clone)]
pub struct MetadataThread {
    // Fields are dropped in order: the thread ends before the file closes.
    thread: Arc<Worker>,
    shared: Arc<ThreadState>,
    outcome: FirstFailure,
}

struct ThreadState {
    /// The file's metadata, which is taken out of the `Option` only to be dropped.
    metadata: Mutex<Option<Committer>>,
    due: Mutex<DueEpochs>,
    /// The last epoch whose commit has been prepared, in a file of a set.
    prepared: AtomicU64,
    /// The last epoch that is committed, and the file's size then.
    committed: Mutex<(Epoch, u64)>,
    last_commit: Mutex<Instant>,
    seconds: Mutex<Seconds>,
    /// The last epoch whose commit does not give a new file its name.
    last_private: AtomicU64,
    /// The earliest time at which the output may be checked again.
    next_check: Mutex<Instant>,
}

impl ThreadState {
    fn run<T>(&self, job: impl FnOnce(&mut Committer) -> Result<T>) -> Result<T> {
        let _delay = ForkDelay::begin();
        let mut committer = lock(&self.metadata);
        let committer = committer.as_mut().ok_or_else(|| Error::internal("the file is closed"))?;
        let outcome = job(committer);
        committer.metadata.check_storage().and(outcome)
    }
}

/// Closing the file calls HDF5, which a fork must not interrupt.
impl Drop for ThreadState {
    fn drop(&mut self) {
        let _delay = ForkDelay::begin();
        *lock(&self.metadata) = None;
    }
}

impl MetadataThread {
    /// Starts the thread for a file that has this number of `steps` and this `size`.
    pub fn start(metadata: Committer, steps: u64, size: u64) -> Result<Self> {
        let shared = Arc::new(ThreadState {
            metadata: Mutex::new(Some(metadata)),
            due: Mutex::default(),
            committed: Mutex::new((Epoch { number: 0, steps }, size)),
            last_commit: Mutex::new(Instant::now()),
            seconds: Mutex::default(),
            prepared: AtomicU64::new(0),
            last_private: AtomicU64::new(0),
            next_check: Mutex::new(Instant::now()),
        });
        Ok(Self {
            thread: Arc::new(Worker::start("gpuwrite-index")?),
            shared,
            outcome: FirstFailure::default(),
        })
    }

    /// Fails if any queued work has failed.
    pub fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    /// Queues `job`. If it fails, [`check`](Self::check) reports that.
    pub fn later(&self, job: impl FnOnce(&mut Committer) -> Result<()> + Send + 'static) {
        let shared = self.shared.clone();
        self.thread.submit(&self.outcome, move || {
            let started = Instant::now();
            let _stage = ProfileRange::begin("index");
            let outcome = shared.run(job);
            lock(&shared.seconds).index += started.elapsed().as_secs_f64();
            outcome
        });
    }

    /// Runs `job` on the calling thread, after all queued work has ended.
    pub fn now<T>(&self, job: impl FnOnce(&mut Committer) -> Result<T>) -> Result<T> {
        self.wait();
        self.check()?;
        let _limit = HeldBack::file_size_signal();
        self.shared.run(job)
    }

    pub fn wait(&self) {
        self.thread.wait();
    }

    /// Notes that the program has asked for epoch `number` to be committed.
    pub fn want(&self, number: u64) {
        lock(&self.shared.due).want(number);
    }

    /// See [`DueEpochs::pass_over`].
    pub fn pass_over(&self, epochs: Range<u64>) -> bool {
        lock(&self.shared.due).pass_over(epochs)
    }

    /// Starts to commit the sealed epochs up to `number`, whose bytes all ranks have written. If that epoch has
    /// been passed over, the commit ends with an earlier one. On return, the commit is queued, even if another
    /// thread has asked for it too.
    pub fn commit(&self, number: u64) {
        let mut due = lock(&self.shared.due);
        if due.written >= number {
            return;
        }
        due.written = number;
        let shared = self.shared.clone();
        self.thread.submit(&self.outcome, move || {
            let started = Instant::now();
            let _stage = ProfileRange::begin("commit");
            let mut epochs = lock(&shared.due);
            // If commits fall behind, a later one in the queue takes in these epochs too.
            if epochs.written > number && lock(&shared.last_commit).elapsed() < LONGEST_UNCOMMITTED {
                return Ok(());
            }
            let due = epochs.start_commit(number);
            drop(epochs);
            let may_publish = due > shared.last_private.load(Ordering::Relaxed);
            if let Some(committed) = shared.run(|committer| committer.commit(due, may_publish))? {
                *lock(&shared.committed) = committed;
                *lock(&shared.last_commit) = Instant::now();
            }
            lock(&shared.seconds).commit += started.elapsed().as_secs_f64();
            Ok(())
        });
    }

    /// Starts on [`Metadata::prepare`]. The next commit must be of the same epoch.
    pub fn prepare(&self, number: u64) {
        let shared = self.shared.clone();
        self.thread.submit(&self.outcome, move || {
            let started = Instant::now();
            let _stage = ProfileRange::begin("commit");
            shared.run(|Committer { metadata, .. }| {
                metadata.check_output().and_then(|()| metadata.prepare(number))
            })?;
            shared.prepared.store(number, Ordering::Release);
            lock(&shared.seconds).commit += started.elapsed().as_secs_f64();
            Ok(())
        });
    }

    /// Returns the last epoch that [`prepare`](Self::prepare) has been done for.
    pub fn prepared(&self) -> u64 {
        self.shared.prepared.load(Ordering::Acquire)
    }

    /// Makes later work wait for the work that `other` has queued so far, and fail if that does.
    pub fn follow(&self, other: &Self) {
        let (marker, outcome) = (other.thread.marker(), other.outcome.clone());
        self.thread.submit(&self.outcome, move || {
            marker.wait();
            outcome.check()
        });
    }

    /// Keeps the commit of epoch `number` from giving a new file its name.
    pub fn keep_private(&self, number: u64) {
        self.shared.last_private.store(number, Ordering::Relaxed);
    }

    /// Runs `look` on the calling thread, unless the metadata thread is busy with the file.
    fn if_idle(&self, look: impl FnOnce(&dyn Metadata)) {
        if let Ok(committer) = self.shared.metadata.try_lock()
            && let Some(committer) = &*committer
        {
            look(&*committer.metadata);
        }
    }

    /// Records a failure if the output has been moved or deleted. Another job may have the output by now, so
    /// this job should stop writing without waiting for its next commit to notice. The checks are spaced out
    /// so that they take at most a small share of the time.
    pub fn check_output(&self) {
        const PAUSE_PER_CHECK: u32 = 50;
        let started = Instant::now();
        let mut next_check = lock(&self.shared.next_check);
        if started >= *next_check {
            self.if_idle(|metadata| self.outcome.record(metadata.check_output()));
            *next_check = Instant::now() + (started.elapsed() * PAUSE_PER_CHECK).min(Duration::from_secs(1));
        }
    }

    /// See [`Metadata::beat`].
    pub fn beat(&self) {
        self.if_idle(|metadata| metadata.beat());
    }

    /// See [`Metadata::remove_uncommitted`]. After a failure this does nothing, because the next job may need
    /// those bytes to finish a commit.
    pub fn remove_uncommitted(&self) {
        if self.check().is_ok() {
            let _ = self.shared.run(|committer| committer.metadata.remove_uncommitted());
        }
    }

    /// The last epoch that is committed, and the file's size then.
    pub fn committed(&self) -> (Epoch, u64) {
        *lock(&self.shared.committed)
    }

    pub fn seconds(&self) -> Seconds {
        *lock(&self.shared.seconds)
    }
}
