//! The seam between gpuwrite and its storage: ranges of bytes, each in a named file.
//!
//! The pipelines and the codecs move chunks only through [`ByteSource`] and [`ByteSink`], so they do not
//! depend on how a file is reached.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use crate::cuda::DeviceBuffer;
use crate::error::Result;

/// A range of a device buffer, and the address in a file that the range is read from or written to.
pub struct DevicePiece {
    pub in_buffer: Range<u64>,
    pub address: u64,
}

/// A file from which any range of bytes can be read, by several threads at once.
pub trait ByteSource: std::fmt::Debug + Send + Sync {
    /// Fills `to` from `address`. A file that is too short gives [`ErrorKind::UnexpectedEof`].
    fn read_at(&self, address: u64, to: &mut [u8]) -> io::Result<()>;

    /// Reads `pieces` straight into `buffer`, which no work on the GPU should be using. Returns false if that
    /// is not possible, and the caller then has to read through the host.
    fn read_to_device(&self, buffer: &DeviceBuffer, pieces: &[DevicePiece], is_parallel: bool) -> bool;
}

impl<T: ByteSource + ?Sized> ByteSource for Arc<T> {
    fn read_at(&self, address: u64, to: &mut [u8]) -> io::Result<()> {
        T::read_at(self, address, to)
    }

    fn read_to_device(&self, buffer: &DeviceBuffer, pieces: &[DevicePiece], is_parallel: bool) -> bool {
        T::read_to_device(self, buffer, pieces, is_parallel)
    }
}

/// A file to which ranges of bytes are written, at addresses that the caller has allocated.
pub trait ByteSink: Send + Sync {
    /// Announces that `bytes` bytes are about to be written from `address` on, where nothing has been written.
    fn will_write(&self, _address: u64, _bytes: u64) {}

    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Writes `pieces` straight from `buffer`, which no work on the GPU should be changing. Returns false if
    /// that is not possible, and the caller then has to write through the host.
    fn write_from_device(&self, _buffer: &DeviceBuffer, _pieces: &[DevicePiece]) -> bool {
        false
    }
}

/// A run of bytes that can be read: a range of a file, or bytes that are in memory already.
#[derive(Clone, Copy, Debug)]
pub enum Stored<'a> {
    File { file: &'a dyn ByteSource, address: u64, size: u64 },
    Memory(&'a [u8]),
}

impl Stored<'_> {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Returns the `size` bytes that start `offset` bytes into this run.
    pub fn part(self, offset: u64, size: u64) -> Self {
        match self {
            Self::File { file, address, .. } => {
                Self::File { file, address: address.saturating_add(offset), size }
            }
            Self::Memory(bytes) => Self::Memory(&bytes[offset as usize..][..size as usize]),
        }
    }

    /// Reads all the bytes into `to`, which has their size. The error says what is wrong with the run.
    pub fn read(&self, to: &mut [u8]) -> Result<(), String> {
        self.read_at(to, 0)
    }

    /// Fills `to` with the bytes that start `offset` bytes into this run.
    pub fn read_at(&self, to: &mut [u8], offset: u64) -> Result<(), String> {
        match self.part(offset, to.len() as u64) {
            Self::Memory(bytes) => to.copy_from_slice(bytes),
            Self::File { file, address, .. } => {
                file.read_at(address, to).map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => "it reaches beyond the end of the file".to_owned(),
                    _ => format!("it cannot be read: {error}"),
                })?;
            }
        }
        Ok(())
    }
}
