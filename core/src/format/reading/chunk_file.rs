//! The files in which chunks lie, and how one rank tells another of such a file.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::unreadable;
use crate::error::{Error, Result};
use crate::storage::{ByteSource, StoredFile};

/// A file that holds chunks.
pub trait ChunkFile: ByteSource {
    /// Returns the file's size. A file that can grow has at least this size.
    fn size(&self) -> u64;

    /// Returns what another rank needs in order to open this same file.
    fn reference(&self) -> io::Result<FileReference>;
}

impl ChunkFile for StoredFile {
    fn size(&self) -> u64 {
        self.length()
    }

    fn reference(&self) -> io::Result<FileReference> {
        self.to_sendable().map(FileReference::Local)
    }
}

/// A [`ChunkFile`] in a form that can be sent to another rank. Each kind of storage has a variant.
#[derive(Clone, Serialize, Deserialize)]
pub enum FileReference {
    Local(StoredFile),
}

impl FileReference {
    pub fn path(&self) -> &Path {
        let Self::Local(file) = self;
        file.path()
    }

    /// Opens the file on this rank. Any other file of that name is refused, since it would be read by a chunk
    /// index that is not its own.
    pub fn open(&self) -> Result<Box<dyn ChunkFile>> {
        let Self::Local(file) = self;
        match file.receive().map_err(unreadable)? {
            Some(file) => Ok(Box::new(file)),
            None => Err(Error::input(
                "this rank finds another file than rank 0, so it was just replaced or is not shared; \
                 verify it again, on a file system that all ranks share",
            )),
        }
    }
}
