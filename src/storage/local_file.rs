//! Reading with `pread`, or into the GPU with cuFile, as a [`ByteSource`].

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{ByteSource, DevicePiece, fresh};
use crate::cuda::{DeviceBuffer, DirectFile};

pub(crate) const REPLACED: &str = "its file has just been replaced; read it again";

/// A file with chunks in it. A `StoredFile` that is closed can be sent to another rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredFile {
    path: OsString,
    handle: Handle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Handle {
    /// A closed file's inode, size and modification time, which tell it from a later file of the same name.
    /// Files are left closed because a store may have more than a process can hold open.
    Seen([u64; 4]),
    #[serde(skip)]
    Open(Arc<File>),
}

fn signs(file: &Metadata) -> [u64; 4] {
    [file.ino(), file.len(), file.mtime() as u64, file.mtime_nsec() as u64]
}

impl StoredFile {
    pub fn open(path: PathBuf, file: Arc<File>) -> Self {
        Self { path: path.into(), handle: Handle::Open(file) }
    }

    /// Returns a file that is opened for each use, and must then still be the file that was `seen`.
    pub fn closed(path: PathBuf, seen: &Metadata) -> Self {
        Self { path: path.into(), handle: Handle::Seen(signs(seen)) }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn with_open<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match &self.handle {
            Handle::Open(file) => work(file),
            Handle::Seen(seen) => {
                let if_same = |file: File| match signs(&file.metadata()?) == *seen {
                    true => Ok(file),
                    false => Err(io::Error::other(REPLACED)),
                };
                // Another rank may have seen the file, while this host still remembers an older name or size.
                let cached = File::open(&self.path).and_then(if_same);
                work(&cached.or_else(|_| fresh::open(self.path()).and_then(if_same))?)
            }
        }
    }
}

impl ByteSource for StoredFile {
    fn read_at(&self, address: u64, to: &mut [u8]) -> io::Result<()> {
        self.with_open(|file| file.read_exact_at(to, address))
    }

    fn read_to_device(&self, buffer: &DeviceBuffer, pieces: &[DevicePiece], is_parallel: bool) -> bool {
        let read_all = |file: &File| {
            let Some(file) = DirectFile::new(buffer.context(), file) else { return Ok(false) };
            let read = |piece: &DevicePiece| file.read_into(piece.address, buffer, piece.in_buffer.clone());
            Ok(if is_parallel { pieces.par_iter().all(read) } else { pieces.iter().all(read) })
        };
        self.with_open(read_all).unwrap_or(false)
    }

    fn local(&self) -> &StoredFile {
        self
    }
}
