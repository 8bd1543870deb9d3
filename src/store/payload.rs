//! A rank's own writes to the file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::commit::Disk;
use super::lock::Lock;
use super::{Extent, FileOptions, Io, output};
use crate::codec::Payload;
use crate::error::{Error, Result};
use crate::group::{CollectiveFile, Group};
use crate::profile::Stage;
use crate::report::Seconds;
use crate::signals::HeldBack;
use crate::worker::{Marker, Outcome, Worker, lock};

/// When checkpoints queue up, one sync serves many, but none waits longer than this for it.
const LONGEST_UNSYNCED: Duration = Duration::from_secs(1);

/// The bytes that are read back at once after a collective write.
const COMPARED: usize = 4 << 20;

/// What the background thread needs. The lock lasts for as long as anything can still be written.
struct Shared {
    file: File,
    _lock: Option<Lock>,
    seconds: Mutex<Seconds>,
    /// The numbers of the last checkpoint that is queued, and of the last whose bytes are safe.
    queued: AtomicU64,
    written: AtomicU64,
    last_sync: Mutex<Instant>,
}

/// Bytes with their place in the file.
struct Placed {
    payload: Box<dyn Payload>,
    address: u64,
}

impl Placed {
    fn write(&self, shared: &Shared, mut write_at: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let (mut address, mut writing, _stage) =
            (self.address, Duration::ZERO, Stage::begin("transfer and write"));
        let transfer = self.payload.drain(&mut |bytes| {
            let started = Instant::now();
            write_at(address, bytes)?;
            address += bytes.len() as u64;
            writing += started.elapsed();
            Ok(())
        })?;
        let mut seconds = lock(&shared.seconds);
        seconds.transfer += transfer.as_secs_f64();
        seconds.write += writing.as_secs_f64();
        Ok(())
    }
}

impl Shared {
    /// Writes whatever of `bytes` the file lacks. Open MPI's collective write reports success even
    /// where it has failed or fallen short, and no MPI says which rank has met what.
    fn make_sure_of(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (disk, mut found) = (Disk { file: &self.file, sync: false }, vec![0; bytes.len().min(COMPARED)]);
        for (piece, address) in bytes.chunks(COMPARED).zip((address..).step_by(COMPARED)) {
            let found = &mut found[..piece.len()];
            disk.read_into(address, found)?;
            if found != piece {
                disk.write(address, piece)?;
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let (started, _stage) = (Instant::now(), Stage::begin("sync"));
        self.file.sync_data().map_err(|error| Error::io("sync the file", error))?;
        lock(&self.seconds).sync += started.elapsed().as_secs_f64();
        *lock(&self.last_sync) = Instant::now();
        Ok(())
    }
}

/// A failure to write is kept, and every later `check` returns it.
pub(crate) struct PayloadWriter {
    shared: Arc<Shared>,
    background: Arc<Worker>,
    /// After this file's last job. Those of other files may follow.
    last_job: Option<Marker>,
    collective: Option<Box<dyn CollectiveFile>>,
    /// For the next collective write, with the number of calls that the busiest rank needs.
    waiting: (Vec<Placed>, u64),
    sync: bool,
    outcome: Outcome,
}

impl PayloadWriter {
    /// Collective.
    pub(super) fn open(
        group: &dyn Group,
        path: &Path,
        job_lock: Option<Lock>,
        options: &FileOptions,
        background: Arc<Worker>,
    ) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path).map_err(|error| {
            Error::io(
                "open the file that rank 0 has opened",
                format!("{error}; it must be on a file system that all ranks share"),
            )
        });
        let shared = Shared {
            file: group.agree("opening the file", file)?,
            _lock: job_lock,
            seconds: Mutex::default(),
            queued: AtomicU64::new(0),
            written: AtomicU64::new(0),
            last_sync: Mutex::new(Instant::now()),
        };
        let collective = match options.io {
            Io::Pwrite => None,
            Io::MpiIo => Some(group.agree("opening the file", group.open_collective(path))?),
        };
        Ok(Self {
            shared: Arc::new(shared),
            background,
            last_job: None,
            collective,
            waiting: (Vec::new(), 0),
            sync: options.sync,
            outcome: Outcome::default(),
        })
    }

    fn in_background(&mut self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        self.background.submit(&self.outcome, job);
        self.last_job = Some(self.background.marker());
    }

    pub fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    /// Takes bytes to write, each at its address. All ranks call this together, with the same
    /// `calls`: the most pieces that any rank's payloads drain in.
    pub fn submit(&mut self, payloads: Vec<(Box<dyn Payload>, u64)>, calls: u64) {
        let all = payloads.into_iter().map(|(payload, address)| Placed { payload, address });
        if self.collective.is_some() {
            self.write_waiting();
            self.waiting = (all.collect(), calls);
            return;
        }
        for mut placed in all {
            placed.payload.hand_to_background();
            let shared = self.shared.clone();
            self.in_background(move || {
                placed.write(&shared, |address, bytes| {
                    shared.file.write_all_at(bytes, address).map_err(|error| Error::io("write", error))
                })
            });
        }
    }

    /// Does the collective write that `submit` has put off, so that the next batch could start.
    /// All ranks call this together.
    pub fn write_waiting(&mut self) {
        let (Some(file), (all, mut calls)) = (&mut self.collective, std::mem::take(&mut self.waiting)) else {
            return;
        };
        let _limit = HeldBack::file_size_signal();
        let mut take_part = |address, bytes: &[u8]| {
            if let Err(error) = file.write_at(address, bytes) {
                log::warn!("{error}; what is missing is written without it");
            }
        };
        self.outcome.record(all.iter().try_for_each(|placed| {
            placed.write(&self.shared, |address, bytes| {
                calls -= 1;
                take_part(address, bytes);
                self.shared.make_sure_of(address, bytes)
            })
        }));
        // A rank that has finished, or failed, still takes part.
        (0..calls).for_each(|_| take_part(0, &[]));
    }

    /// From now on every checkpoint syncs, so that rank 0 can read what other machines wrote.
    pub fn insist_on_sync(&mut self) {
        self.sync = true;
    }

    /// Notes in the background when all that has been submitted is safe. All ranks call this together.
    pub(super) fn mark(&mut self, number: u64, is_last: bool) {
        self.write_waiting();
        if is_last {
            self.close_collective();
        }
        let (shared, sync) = (self.shared.clone(), self.sync);
        shared.queued.store(number, Ordering::Relaxed);
        self.in_background(move || {
            let is_overtaken = shared.queued.load(Ordering::Relaxed) > number;
            if sync && is_overtaken && lock(&shared.last_sync).elapsed() < LONGEST_UNSYNCED {
                return Ok(());
            }
            if sync {
                shared.sync()?;
            }
            if is_last {
                output::check_close(&shared.file)?;
            }
            shared.written.store(number, Ordering::Release);
            Ok(())
        });
    }

    /// The number of the last checkpoint whose bytes from this rank are safe.
    pub(super) fn written(&self) -> u64 {
        self.shared.written.load(Ordering::Acquire)
    }

    /// Returns when this rank's bytes are in the file, or have failed. All ranks call this together.
    pub(super) fn wait(&mut self) {
        self.write_waiting();
        self.last_job.take().into_iter().for_each(Marker::wait);
    }

    /// Returns when other ranks can read this one's bytes. All ranks call this together.
    pub fn publish(&mut self, to_other_machines: bool) -> Result<()> {
        self.wait();
        if to_other_machines {
            self.outcome.record(self.shared.sync());
        }
        self.check()
    }

    /// Reads a chunk that some rank has published.
    pub fn read(&self, extent: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![0; extent.size as usize];
        (self.shared.file.read_exact_at(&mut bytes, extent.address))
            .map_err(|error| Error::io("read a chunk back", error))?;
        Ok(bytes)
    }

    /// All ranks call this together.
    pub(super) fn close_collective(&mut self) {
        self.waiting = Default::default();
        self.outcome.record(self.collective.take().map_or(Ok(()), CollectiveFile::close));
    }

    pub(super) fn seconds(&self) -> Seconds {
        *lock(&self.shared.seconds)
    }
}

/// What is still queued for a file that is given up is not written.
impl Drop for PayloadWriter {
    fn drop(&mut self) {
        self.outcome.record(Err(Error::internal("the file is closed")));
    }
}
