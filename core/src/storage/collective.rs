//! Writing with collective MPI-IO, as a [`ByteSink`].

use std::fs::File;
use std::sync::{Arc, Mutex};

use super::{ByteSink, Disk};
use crate::comm::CollectiveFile;
use crate::error::Result;
use crate::system::lock;

/// The number of bytes that are read back and compared at a time after a collective write.
const COMPARED: usize = 4 << 20;

/// A file that the ranks write in step. Every rank makes the same number of writes, on the thread that may
/// call MPI.
pub(crate) struct CollectiveSink {
    state: Mutex<Turns>,
    /// The same file, as this rank has opened it by itself.
    own: Arc<File>,
}

struct Turns {
    file: Box<dyn CollectiveFile>,
    /// The number of collective writes that this rank still has to take part in.
    calls_left: u64,
}

impl Turns {
    fn take_part(&mut self, address: u64, bytes: &[u8]) {
        self.calls_left -= 1;
        if let Err(error) = self.file.write_at(address, bytes) {
            log::warn!("{error}; what is missing is written without it");
        }
    }
}

impl CollectiveSink {
    pub fn new(file: Box<dyn CollectiveFile>, own: Arc<File>) -> Self {
        Self { state: Mutex::new(Turns { file, calls_left: 0 }), own }
    }

    /// Collective. Runs `write`, which may write to this sink up to `calls` times. A rank that has finished
    /// early or has failed then takes part in the remaining writes with no bytes.
    pub fn in_step(&self, calls: u64, write: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.state).calls_left = calls;
        let outcome = write();
        let mut state = lock(&self.state);
        while state.calls_left > 0 {
            state.take_part(0, &[]);
        }
        outcome
    }

    /// Collective. Closes the file.
    pub fn close(self) -> Result<()> {
        self.state.into_inner().unwrap_or_else(std::sync::PoisonError::into_inner).file.close()
    }
}

impl ByteSink for CollectiveSink {
    /// Also reads the bytes back, and writes any part that differs again. Open MPI's collective write reports
    /// success even if it has failed or fallen short, and no MPI library says which rank had which error.
    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        lock(&self.state).take_part(address, bytes);
        let disk = Disk { file: &self.own, sync: false };
        let mut found = vec![0; bytes.len().min(COMPARED)];
        for (piece, address) in bytes.chunks(COMPARED).zip((address..).step_by(COMPARED)) {
            let found = &mut found[..piece.len()];
            disk.read_into(address, found)?;
            if found != piece {
                disk.write(address, piece)?;
            }
        }
        Ok(())
    }
}
