//! The checksum of the root's `zarr.json`, which ties a commit's journal to its store.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use super::output::OutputStore;
use crate::error::{Error, Result};
use crate::format::zarr::{METADATA, if_there};
use crate::storage::fresh;

/// A file's inode number, size and time of change. A rename keeps all of them.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: &Metadata) -> Stamp {
    (file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}

/// Remembers the root that this job has staged last, so that the next commit need not read it back.
#[derive(Default)]
pub(super) struct RootChecksum(Option<(Stamp, u32)>);

impl RootChecksum {
    /// Returns the checksum of the root that is in the store now. Another program may have changed that root.
    pub fn of_stored(&self, output: &OutputStore) -> Result<u32> {
        let path = output.root().join(METADATA);
        if let Some((staged, checksum)) = self.0
            && fresh::metadata(&path).is_ok_and(|stored| stamp(&stored) == staged)
        {
            return Ok(checksum);
        }
        let root = if_there(fresh::read(&path)).map_err(|error| Error::io("read the store", error))?;
        Ok(crc32c::crc32c(&root.unwrap_or_default()))
    }

    /// Returns and remembers the checksum of a new root, whose `text` has been written to `file`.
    pub fn of_staged(&mut self, file: &File, text: &[u8]) -> u32 {
        let checksum = crc32c::crc32c(text);
        self.0 = file.metadata().ok().map(|file| (stamp(&file), checksum));
        checksum
    }
}
