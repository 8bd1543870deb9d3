//! The checksum of the root's `zarr.json`, which ties a commit's journal to its store.

use std::fs::File;

use super::output::OutputStore;
use crate::error::{Error, Result};
use crate::format::zarr::{METADATA, if_there};
use crate::storage::{Signs, fresh};

/// Remembers the root that this job has staged last, so that the next commit need not read it back. A rename
/// keeps a file's signs.
#[derive(Default)]
pub(super) struct RootChecksum(Option<(Signs, u32)>);

impl RootChecksum {
    /// Returns the checksum of the root that is in the store now. Another program may have changed that root.
    pub fn of_stored(&self, output: &OutputStore) -> Result<u32> {
        let path = output.root().join(METADATA);
        if let Some((staged, checksum)) = self.0
            && fresh::metadata(&path).is_ok_and(|stored| Signs::of(&stored) == staged)
        {
            return Ok(checksum);
        }
        let root = if_there(fresh::read(&path)).map_err(|error| Error::io("read the store", error))?;
        Ok(crc32c::crc32c(&root.unwrap_or_default()))
    }

    /// Returns and remembers the checksum of a new root, whose `text` has been written to `file`.
    pub fn of_staged(&mut self, file: &File, text: &[u8]) -> u32 {
        let checksum = crc32c::crc32c(text);
        self.0 = file.metadata().ok().map(|file| (Signs::of(&file), checksum));
        checksum
    }
}
