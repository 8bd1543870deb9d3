//! Notices that an open file has changed, also where another host has changed it.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use crate::error::Result;
use crate::format::hdf5::commit::{CommitState, commit_state};
use crate::format::reading::unreadable;
use crate::storage::fresh;
use crate::storage::fresh::Caching;

/// A value that tells one state of a file from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    length: u64,
    modified: (i64, i64),
    /// The state of the last commit. A commit need not change the length, and may fall within one tick of
    /// the server's clock.
    commit: Option<CommitState>,
}

impl Stamp {
    /// Drops this host's cached size and pages of the file, and describes what the server has now.
    pub fn take(file: &File) -> Result<Self> {
        fresh::refresh(file);
        let found = file.metadata().map_err(unreadable)?;
        let modified = (found.mtime(), found.mtime_nsec());
        let stamp = Self { length: found.len(), modified, commit: commit_state(file) };
        if !stamp.is_at_rest() {
            Caching::of(file).forbid_readahead(file);
        }
        Ok(stamp)
    }

    /// Works like `take`, but keeps the cached pages if the server says that nothing has changed.
    pub fn renew(self, file: &File) -> Result<Self> {
        match self.is_at_rest() && self.matches(&fresh::metadata_of(file).map_err(unreadable)?) {
            true => Ok(self),
            false => Self::take(file),
        }
    }

    /// Works like `renew`, but asks the server only if this host already knows of a change.
    pub fn renew_if_noticed(self, file: &File) -> Result<Self> {
        match self.matches(&file.metadata().map_err(unreadable)?) {
            true => Ok(self),
            false => Self::take(file),
        }
    }

    fn matches(&self, found: &Metadata) -> bool {
        self.length == found.len() && self.modified == (found.mtime(), found.mtime_nsec())
    }

    /// Returns whether the file ends with its last commit, so that the next commit must lengthen the file.
    fn is_at_rest(&self) -> bool {
        self.commit.is_none_or(|commit| !commit.is_pending && commit.end == self.length)
    }
}
