//! Writing with `pwrite`, or from the GPU with cuFile, as a [`ByteSink`].

use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use super::{ByteSink, DevicePiece, Disk, hints};
use crate::cuda::{DeviceBuffer, DirectFile};
use crate::error::{Error, Result};
use crate::system::calls;

/// A file that this rank writes independently of the other ranks.
pub(crate) struct PosixSink {
    pub file: Arc<File>,
    /// Whether the file will be synced, in which case write-back starts at once.
    pub will_sync: bool,
}

impl PosixSink {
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
        hints::will_write(&self.file, address, bytes);
    }

    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        Disk { file: &self.file, sync: false }.write(address, bytes)?;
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
