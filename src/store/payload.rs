//! A rank's own writes to the file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Extent, output};
use crate::codec::Payload;
use crate::error::{Error, Result};
use crate::group::{CollectiveFile, Group};
use crate::worker::{Outcome, Worker, lock};

/// How ranks write their chunks. The file is the same either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Io {
    /// Each by itself with `pwrite`, on a background thread.
    #[default]
    Pwrite,
    /// Together, with collective MPI-IO, before the call that writes returns.
    MpiIo,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTimes {
    pub transfer: Duration,
    pub write: Duration,
}

/// Bytes with their place in the file.
struct Placed {
    payload: Box<dyn Payload>,
    address: u64,
}

impl Placed {
    fn write(
        &self,
        times: &Mutex<WriteTimes>,
        mut write_at: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut address, mut writing) = (self.address, Duration::ZERO);
        let transfer = self.payload.drain(&mut |bytes| {
            let started = Instant::now();
            write_at(address, bytes)?;
            address += bytes.len() as u64;
            writing += started.elapsed();
            Ok(())
        })?;
        let mut times = lock(times);
        times.transfer += transfer;
        times.write += writing;
        Ok(())
    }
}

/// A failure to write is kept, and every later `check` returns it.
pub(crate) struct PayloadWriter {
    file: Arc<File>,
    background: Arc<Worker>,
    collective: Option<Box<dyn CollectiveFile>>,
    /// For the next collective write, with the number of calls that the busiest rank needs.
    waiting: Option<(Placed, u64)>,
    outcome: Outcome,
    times: Arc<Mutex<WriteTimes>>,
}

impl PayloadWriter {
    /// Collective.
    pub fn open(group: &dyn Group, path: &Path, io: Io, background: Arc<Worker>) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path).map_err(|error| {
            Error::io(
                "open the file that rank 0 made",
                format!("{error}; it must be on a file system that all ranks share"),
            )
        });
        let file = Arc::new(group.agree("opening the file", file)?);
        let collective = match io {
            Io::Pwrite => None,
            Io::MpiIo => Some(group.agree("opening the file", group.open_collective(path))?),
        };
        Ok(Self {
            file,
            background,
            collective,
            waiting: None,
            outcome: Outcome::default(),
            times: Arc::default(),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    /// Takes bytes to write at `address`. All ranks call this together, with the same `calls`: the
    /// most pieces that any rank's payload drains in.
    pub fn submit(&mut self, payload: Box<dyn Payload>, address: u64, calls: u64) {
        let mut placed = Placed { payload, address };
        if self.collective.is_some() {
            self.write_waiting();
            self.waiting = Some((placed, calls));
            return;
        }
        placed.payload.hand_to_background();
        let (file, times) = (self.file.clone(), self.times.clone());
        self.background.submit(&self.outcome, move || {
            placed.write(&times, |address, bytes| {
                file.write_all_at(bytes, address).map_err(|error| Error::io("write", error))
            })
        });
    }

    /// Does the collective write that `submit` has put off, so that the next batch could start.
    pub fn write_waiting(&mut self) {
        let (Some(file), Some((placed, mut calls))) = (&mut self.collective, self.waiting.take()) else {
            return;
        };
        self.outcome.record(placed.write(&self.times, |address, bytes| {
            calls -= 1;
            file.write_at(address, bytes)
        }));
        // A rank that has finished, or failed, still takes part.
        for _ in 0..calls {
            self.outcome.record(file.write_at(placed.address, &[]));
        }
    }

    /// Returns when this rank's bytes are in the file. All ranks call this together.
    pub fn flush(&mut self) -> Result<()> {
        self.write_waiting();
        self.background.wait();
        self.check()
    }

    /// Sends this rank's flushed bytes on from its machine's cache, so that others can read them.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|error| Error::io("write", error))
    }

    /// Reads a chunk that some rank has flushed.
    pub fn read(&self, extent: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![0; extent.size as usize];
        self.file
            .read_exact_at(&mut bytes, extent.address)
            .map_err(|error| Error::io("read a chunk back", error))?;
        Ok(bytes)
    }

    /// Collective.
    pub fn close(mut self) -> Result<WriteTimes> {
        let flushed = self.flush();
        let closed = self.collective.take().map_or(Ok(()), CollectiveFile::close);
        flushed.and(closed).and(Arc::into_inner(self.file).map_or(Ok(()), output::close))?;
        Ok(*lock(&self.times))
    }
}
