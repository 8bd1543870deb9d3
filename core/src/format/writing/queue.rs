//! The queue of a rank's work on one file, which runs on the context's background thread.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::codec::Payload;
use crate::error::{Error, Result};
use crate::report::Seconds;
use crate::storage::lock::Lock;
use crate::storage::{ByteSink, Io};
use crate::system::lock;
use crate::system::profile::ProfileRange;
use crate::system::worker::{FirstFailure, Marker, Worker};

/// The range of a file to which the next bytes of a payload go.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub address: u64,
    pub bytes: u64,
    /// Whether nothing has been written to the range before.
    pub is_new: bool,
}

/// The state that a queue's jobs share. It holds the output's lock for as long as anything can still be
/// written.
pub(crate) struct WriteProgress {
    pub lock: Arc<Lock>,
    pub seconds: Mutex<Seconds>,
    written: AtomicU64,
}

impl WriteProgress {
    /// Records that this rank's bytes are safe up to epoch `number`.
    pub fn set_written(&self, number: u64) {
        self.written.store(number, Ordering::Release);
    }

    /// Returns the number of the last epoch whose bytes from this rank are safe.
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    /// See [`Payload::write_from_device`].
    pub fn write_directly(
        &self,
        payload: &dyn Payload,
        file: &dyn ByteSink,
        pieces: &[(Range<u64>, u64)],
    ) -> bool {
        let started = Instant::now();
        let _stage = ProfileRange::begin("write from the GPU");
        let is_written = payload.write_from_device(file, pieces);
        lock(&self.seconds).write += started.elapsed().as_secs_f64();
        is_written
    }

    /// Writes a payload's bytes to the `runs` of `file`, through host memory.
    pub fn write(&self, payload: &dyn Payload, file: &dyn ByteSink, runs: &[Run]) -> Result<()> {
        let mut runs = runs.iter();
        let mut rest = 0..0;
        self.drain(payload, |mut bytes| {
            while !bytes.is_empty() {
                if rest.is_empty() {
                    let run =
                        runs.next().ok_or_else(|| Error::internal("a batch is longer than its space"))?;
                    rest = run.address..run.address + run.bytes;
                    if run.is_new {
                        file.will_write(run.address, run.bytes);
                    }
                }
                let (now, later) = bytes.split_at(bytes.len().min((rest.end - rest.start) as usize));
                file.write_at(rest.start, now)?;
                rest.start += now.len() as u64;
                bytes = later;
            }
            Ok(())
        })
    }

    /// Passes a payload's bytes to `write`, and times both the transfer and the writing.
    pub fn drain(&self, payload: &dyn Payload, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut writing = Duration::ZERO;
        let _stage = ProfileRange::begin("transfer and write");
        let transfer = payload.drain(&mut |bytes| {
            let started = Instant::now();
            write(bytes).map(|()| writing += started.elapsed())
        })?;
        let mut seconds = lock(&self.seconds);
        seconds.transfer += transfer.as_secs_f64();
        seconds.write += writing.as_secs_f64();
        Ok(())
    }
}

/// One rank's background jobs for one file. The first failure is kept, and every later `check` returns it.
pub struct Queue {
    pub(crate) progress: Arc<WriteProgress>,
    background: Arc<Worker>,
    /// The marker after this file's last job. Jobs of other files may follow it on the same thread.
    last_job: Option<Marker>,
    paces: VecDeque<(Marker, u64)>,
    pub(crate) outcome: FirstFailure,
}

impl Queue {
    pub(crate) fn new(job_lock: Arc<Lock>, background: Arc<Worker>) -> Self {
        let progress =
            Arc::new(WriteProgress { lock: job_lock, seconds: Mutex::default(), written: AtomicU64::new(0) });
        Self {
            progress,
            background,
            last_job: None,
            paces: VecDeque::new(),
            outcome: FirstFailure::default(),
        }
    }

    pub(crate) fn submit(&mut self, job: impl FnOnce(&WriteProgress) -> Result<()> + Send + 'static) {
        let progress = self.progress.clone();
        self.background.submit(&self.outcome, move || {
            progress.lock.check_before_writing().and_then(|()| job(&progress))
        });
        self.last_job = Some(self.background.marker());
    }

    /// Queues the writing of a payload to the `runs` of `file`.
    pub fn write(&mut self, mut payload: Box<dyn Payload>, file: Arc<dyn ByteSink>, runs: Vec<Run>, io: Io) {
        payload.hand_to_background();
        self.submit(move |progress| {
            let mut end = 0;
            let piece = |run: &Run| {
                end += run.bytes;
                (end - run.bytes..end, run.address)
            };
            if io == Io::CuFile
                && progress.write_directly(&*payload, &*file, &Vec::from_iter(runs.iter().map(piece)))
            {
                return Ok(());
            }
            progress.write(&*payload, &*file, &runs)
        });
    }

    /// Limits the memory that queued jobs hold outside any pool. The jobs submitted since the last call hold
    /// `bytes`. This call waits until the jobs before those hold no more than `most`.
    pub fn keep_pace(&mut self, bytes: u64, most: u64) {
        const MOST_MARKERS: usize = 256;
        while self.paces.len() >= MOST_MARKERS || self.paces.iter().map(|pace| pace.1).sum::<u64>() > most {
            if let Some((marker, _)) = self.paces.pop_front() {
                marker.wait();
            }
        }
        self.paces.push_back((self.background.marker(), bytes));
    }

    /// Waits until this file's jobs have ended.
    pub(crate) fn wait(&mut self) {
        if let Some(marker) = self.last_job.take() {
            marker.wait();
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    pub(crate) fn seconds(&self) -> Seconds {
        *lock(&self.progress.seconds)
    }
}

/// Cancels the jobs that are still queued. Afterwards no job holds the lock, or can create a file.
impl Drop for Queue {
    fn drop(&mut self) {
        self.outcome.record(Err(Error::internal("the file is closed")));
        self.wait();
    }
}
