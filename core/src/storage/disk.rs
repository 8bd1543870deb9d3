//! Reads, writes and syncs of a file at given addresses, which report failures as gpuwrite's errors.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::{Extent, fresh};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Disk<'f> {
    pub file: &'f File,
    /// Whether `barrier` does anything.
    pub sync: bool,
}

impl Disk<'_> {
    /// Fills `buffer` from `address`. Whatever lies past the end of the file reads as zeros.
    pub fn read_into(self, mut address: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.file.read_at(buffer, address) {
                Ok(0) => break,
                Ok(count) => (address, buffer) = (address + count as u64, &mut buffer[count..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::io("read the file", error)),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    pub fn read(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    /// Reads a chunk, all of which must be in the file.
    pub fn read_chunk(self, chunk: Extent) -> Result<Vec<u8>> {
        let mut bytes = vec![0; chunk.size as usize];
        let read = fresh::read_exact_at(self.file, &mut bytes, chunk.address);
        read.map(|()| bytes).map_err(|error| Error::io("read a chunk back", error))
    }

    pub fn copy(self, chunk: Extent, to: u64) -> Result<()> {
        self.write(to, &self.read_chunk(chunk)?)
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, address).map_err(|error| Error::io("write", error))
    }

    /// Syncs the file if `sync` is set, so that no later write reaches the disk before an earlier one.
    pub fn barrier(self) -> Result<()> {
        let synced = if self.sync { self.file.sync_data() } else { Ok(()) };
        synced.map_err(|error| Error::io("sync the file", error))
    }

    pub fn length(self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|error| Error::io("find the file's size", error))?.len())
    }

    /// Truncates the file to `end`, and returns the number of bytes removed.
    pub fn cut_to(self, end: u64) -> Result<u64> {
        let excess = self.length()?.saturating_sub(end);
        if excess > 0 {
            self.file.set_len(end).map_err(|error| Error::io("remove what was never committed", error))?;
        }
        Ok(excess)
    }

    /// Makes the file system allocate the range, if it can, so that a full disk is reported now.
    pub fn preallocate(self, address: u64, bytes: u64) -> Result<()> {
        match rustix::fs::fallocate(self.file, FallocateFlags::empty(), address, bytes) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Ok(()),
            Err(Errno::INTR) => self.preallocate(address, bytes),
            Err(error) => Err(Error::io("reserve space", io::Error::from(error))),
        }
    }
}
