//! Where a chunk's stored bytes are.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fresh;
use crate::codec::decode::Checked;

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

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stored<'a> {
    File { file: &'a StoredFile, address: u64, size: u64 },
    Memory(&'a [u8]),
}

impl Stored<'_> {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Reads all the stored bytes into `to`, which has their size.
    pub fn read(&self, to: &mut [u8]) -> Checked {
        self.read_at(to, 0)
    }

    pub(crate) fn read_at(&self, to: &mut [u8], offset: u64) -> Checked {
        match self {
            Self::Memory(bytes) => to.copy_from_slice(&bytes[offset as usize..][..to.len()]),
            Self::File { file, address, .. } => {
                let read = file.with_open(|file| file.read_exact_at(to, address.saturating_add(offset)));
                read.map_err(|error| match error.kind() {
                    ErrorKind::UnexpectedEof => "it reaches beyond the end of the file".to_owned(),
                    _ => format!("it cannot be read: {error}"),
                })?;
            }
        }
        Ok(())
    }
}
