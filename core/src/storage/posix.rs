//! Writing with `pwrite`, through a mapping, or from the GPU with cuFile, as a [`ByteSink`].

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::{ByteSink, DevicePiece, Disk, hints};
use crate::cuda::{DeviceBuffer, DirectFile};
use crate::error::{Error, Result};
use crate::system::{calls, lock, mapped};

/// A local file system lets one `pwrite` at a time into a file. A mapping lets all ranks in at once, but costs each
/// more, so it pays only with this many ranks, and for ranges of this size.
const FEWEST_MAPPING_RANKS: usize = 4;
const SMALLEST_MAPPED: u64 = 2 << 20;

/// A file that this rank writes independently of the other ranks.
pub(crate) struct PosixSink {
    pub file: Arc<File>,
    /// Whether the file will be synced, in which case write-back starts at once.
    will_sync: bool,
    /// The number of ranks that write to the file.
    writers: usize,
    /// The range that is still to be written through a mapping. Its disk blocks are allocated, and hold no data.
    to_map: Mutex<Range<u64>>,
}

impl PosixSink {
    /// `writers` is the number of ranks that write to the file. The file must be open for reading too, if that is
    /// more than one.
    pub fn new(file: Arc<File>, will_sync: bool, writers: usize) -> Self {
        Self { file, will_sync, writers, to_map: Mutex::default() }
    }

    /// Writes `bytes` through a mapping, if they are the next of a range that suits one. Returns whether it has.
    fn write_mapped(&self, address: u64, bytes: &[u8]) -> bool {
        let range = std::mem::take(&mut *lock(&self.to_map));
        let end = address + bytes.len() as u64;
        let is_next = address == range.start && end <= range.end && !bytes.is_empty();
        let is_written = is_next && mapped::write(&self.file, address, bytes).is_ok();
        if is_written {
            *lock(&self.to_map) = end..range.end;
        }
        is_written
    }

    /// Writes `slices` one after another from `address` on. No other thread may be using the file's position.
    pub fn write_vectored(&self, address: u64, slices: &mut [IoSlice<'_>]) -> Result<()> {
        let bytes = slices.iter().map(|slice| slice.len() as u64).sum();
        write_all_vectored(&self.file, address, slices).map_err(|error| Error::io("write", error))?;
        self.start_write_back(address, bytes);
        Ok(())
    }

    fn start_write_back(&self, address: u64, bytes: u64) {
        if self.will_sync {
            hints::will_sync(&self.file, address, bytes);
        }
    }

    /// Closes the file and reports any error, unless something else still holds the file open.
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.file).map_or(Ok(()), close)
    }
}

fn write_all_vectored(mut file: &File, address: u64, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    file.seek(SeekFrom::Start(address))?;
    while !slices.is_empty() {
        match file.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl ByteSink for PosixSink {
    fn will_write(&self, address: u64, bytes: u64) {
        let is_allocated = hints::will_write(&self.file, address, bytes);
        if is_allocated && self.writers >= FEWEST_MAPPING_RANKS && bytes >= SMALLEST_MAPPED {
            *lock(&self.to_map) = address..address + bytes;
        }
    }

    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // If a mapping fails, `pwrite` either succeeds or says why it cannot.
        if !self.write_mapped(address, bytes) {
            Disk { file: &self.file, sync: false }.write(address, bytes)?;
        }
        self.start_write_back(address, bytes.len() as u64);
        Ok(())
    }

    fn write_from_device(&self, buffer: &DeviceBuffer, pieces: &[DevicePiece]) -> bool {
        let Some(file) = DirectFile::new(buffer.context(), &self.file) else { return false };
        pieces.iter().all(|piece| file.write_from(piece.address, buffer, piece.in_buffer.clone()))
    }
}

pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    match File::open(path).map_or(Ok(()), |directory| directory.sync_all()) {
        // Some file systems cannot sync a directory.
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP)) => {
            Err(Error::io("sync the file's directory", error))
        }
        _ => Ok(()),
    }
}

/// Closes `file` and reports any error, because NFS and Lustre may report a full disk only on close.
pub(crate) fn close(file: File) -> Result<()> {
    calls::close(file).map_err(|error| Error::io("close the file", error))
}

/// Closes a duplicate of `file`'s descriptor, to get the errors of [`close`] while `file` stays open.
pub(crate) fn check_close(file: &File) -> Result<()> {
    close(file.try_clone().map_err(|error| Error::io("close the file", error))?)
}
