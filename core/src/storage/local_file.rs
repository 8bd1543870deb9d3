//! Reading with `pread`, or into the GPU with cuFile, as a [`ByteSource`].

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::fresh::Caching;
use super::{ByteSource, DevicePiece, fresh};
use crate::cuda::{DeviceBuffer, DirectFile};

pub const REPLACED: &str = "its file has just been replaced; read it again";

/// A file with chunks in it, in a file system.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredFile {
    path: OsString,
    handle: Handle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Handle {
    /// A file that never changes, and is opened for each use. Such files are left closed because a store may
    /// have more than a process can hold open.
    Closed(Signs),
    /// A file that another rank holds open.
    OpenElsewhere(Signs),
    /// A file that may grow, and so is held open. This variant must stay last, since serde numbers the
    /// variants after a skipped one differently when it writes and when it reads.
    #[serde(skip)]
    Open(Arc<File>),
}

/// What tells a file from a later file of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signs {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Signs {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl StoredFile {
    pub fn open(path: PathBuf, file: Arc<File>) -> Self {
        Self { path: path.into(), handle: Handle::Open(file) }
    }

    /// Returns a file that is opened for each use, and must then still be the file that was `seen`.
    pub fn closed(path: PathBuf, seen: &Metadata) -> Self {
        Self { path: path.into(), handle: Handle::Closed(Signs::of(seen)) }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Returns the file's length. If that cannot be found, the result is the largest possible length, and a
    /// read will report the failure.
    pub fn length(&self) -> u64 {
        match &self.handle {
            Handle::Open(file) => file.metadata().map_or(u64::MAX, |found| found.len()),
            Handle::Closed(seen) | Handle::OpenElsewhere(seen) => seen.length,
        }
    }

    /// Returns a copy that can be sent to another rank, which then calls [`Self::receive`].
    pub fn to_sendable(&self) -> io::Result<Self> {
        let Handle::Open(file) = &self.handle else { return Ok(self.clone()) };
        Ok(Self { path: self.path.clone(), handle: Handle::OpenElsewhere(Signs::of(&file.metadata()?)) })
    }

    /// Gets past this host's caches of a file that another rank has sent. Returns `None` if that rank holds the
    /// file open, and its name leads to another file here.
    pub fn receive(&self) -> io::Result<Option<Self>> {
        let Handle::OpenElsewhere(seen) = self.handle else {
            if Caching::at(self.path()).can_be_stale() {
                // A failure here shows again when the file is read.
                drop(fresh::open(self.path()));
            }
            return Ok(Some(self.clone()));
        };
        let file = fresh::open(self.path())?;
        let found = Signs::of(&file.metadata()?);
        // Some FUSE file systems number their files differently on each host.
        let is_same = found.inode == seen.inode || Signs { inode: seen.inode, ..found } == seen;
        Ok(is_same.then(|| Self::open(self.path().to_owned(), Arc::new(file))))
    }

    pub fn with_open<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match &self.handle {
            Handle::Open(file) => work(file),
            Handle::Closed(seen) | Handle::OpenElsewhere(seen) => {
                let if_same = |file: File| match Signs::of(&file.metadata()?) == *seen {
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
}
