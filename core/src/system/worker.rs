//! Background threads: one that runs jobs in order, and one that does the same work at intervals.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use super::lock;
use super::signals::HeldBack;
use crate::error::{Error, Result};

type QueuedJob = Box<dyn FnOnce() + Send>;

/// The first error among some jobs. Its clones share the error.
#[derive(Clone, Default)]
pub struct FirstFailure(Arc<OnceLock<Error>>);

impl FirstFailure {
    pub fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }

    pub fn record(&self, result: Result<()>) {
        if let Err(error) = result {
            self.0.get_or_init(|| error);
        }
    }
}

/// A place in a worker's queue.
pub struct Marker(Receiver<()>);

impl Marker {
    /// Returns when the jobs before the marker have ended.
    pub fn wait(self) {
        let _ = self.0.recv();
    }
}

pub struct Worker {
    jobs: Option<Sender<QueuedJob>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(name: &str) -> Result<Self> {
        let (jobs, queue) = channel::<QueuedJob>();
        let thread = spawn(name, move || queue.into_iter().for_each(|job| job()))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Queues a job. It is skipped if `outcome` has an error by its turn.
    pub fn submit(&self, outcome: &FirstFailure, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let outcome = outcome.clone();
        self.send(Box::new(move || {
            if outcome.check().is_ok() {
                let result = catch_unwind(AssertUnwindSafe(job));
                outcome.record(result.unwrap_or_else(|_| Err(Error::internal("a job panicked"))));
            }
        }));
    }

    /// Returns when every job queued so far has ended.
    pub fn wait(&self) {
        self.marker().wait();
    }

    pub fn marker(&self) -> Marker {
        let (alive, ended) = channel::<()>();
        self.send(Box::new(move || drop(alive)));
        Marker(ended)
    }

    fn send(&self, job: QueuedJob) {
        // No job lets a panic out, so the thread receives until `drop`.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(job));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

type Tick = Box<dyn FnMut() + Send>;

/// A background thread that does the same work at intervals, until it is dropped.
pub(crate) struct Ticker {
    /// The work. It is locked while it runs, and taken out when the ticker is dropped.
    tick: Arc<Mutex<Option<Tick>>>,
    /// Dropping this sender wakes the thread, which then ends.
    _running: Sender<()>,
}

impl Ticker {
    pub fn start(name: &str, interval: Duration, tick: impl FnMut() + Send + 'static) -> Result<Self> {
        let (running, stopped) = channel();
        let ticker = Self { tick: Arc::new(Mutex::new(Some(Box::new(tick)))), _running: running };
        let tick = ticker.tick.clone();
        spawn(name, move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if let Some(tick) = lock(&tick).as_mut() {
                    tick();
                }
            }
        })?;
        Ok(ticker)
    }
}

/// Dropping waits for work that is under way, but not for the thread to end, which would slow every close.
impl Drop for Ticker {
    fn drop(&mut self) {
        *lock(&self.tick) = None;
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        let _limit = HeldBack::file_size_signal();
        work();
    });
    thread.map_err(|error| Error::io("start a thread", error))
}
