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
/// more, so it pays only with this many ranks.
const FEWEST_MAPPING_RANKS: usize = 4;
const HUGE_PAGE: u64 = calls::HUGE_PAGE as u64;

/// A file that this rank writes independently of the other ranks.
pub(crate) struct PosixSink {
    pub file: Arc<File>,
    /// Whether the file will be synced, in which case write-back starts at once.
    will_sync: bool,
    /// The number of ranks that write to the file.
    writers: usize,
    /// The huge pages that are still to be written through a mapping. Their disk blocks are allocated, and hold
    /// nothing of another rank's or of an earlier commit.
    to_map: Mutex<Range<u64>>,
}

impl PosixSink {
    /// `writers` is the number of ranks that write to the file. The file must be open for reading too, if that is
    /// more than one.
    pub fn new(file: Arc<File>, will_sync: bool, writers: usize) -> Self {
        Self { file, will_sync, writers, to_map: Mutex::default() }
    }

    /// Returns the part of a write's `range` that goes through a mapping, as offsets from the range's start.
    fn take_mapped_part(&self, range: Range<u64>) -> Range<usize> {
        let mut to_map = lock(&self.to_map);
        let part = range.start.max(to_map.start)..range.end.min(to_map.end);
        if part.is_empty() {
            return 0..0;
        }
        to_map.start = part.end;
        (part.start - range.start) as usize..(part.end - range.start) as usize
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
        // If the file is synced, the disk sets the pace, and it starts sooner with `pwrite`.
        let is_mapped = is_allocated && !self.will_sync && self.writers >= FEWEST_MAPPING_RANKS;
        *lock(&self.to_map) = if is_mapped {
            address.next_multiple_of(HUGE_PAGE)..(address + bytes) / HUGE_PAGE * HUGE_PAGE
        } else {
            0..0
        };
    }

    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let disk = Disk { file: &self.file, sync: false };
        let mut part = self.take_mapped_part(address..address + bytes.len() as u64);
        // If a mapping fails, `pwrite` either succeeds or says why it cannot.
        if !part.is_empty()
            && mapped::write(&self.file, address + part.start as u64, &bytes[part.clone()]).is_err()
        {
            part = 0..0;
        }
        disk.write(address, &bytes[..part.start])?;
        disk.write(address + part.end as u64, &bytes[part.end..])?;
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
