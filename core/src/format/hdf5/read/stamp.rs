//! Notices that an open file has changed, also where another host has changed it.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::Result;
use crate::format::hdf5::commit::{CommitState, commit_state};
use crate::format::reading::unreadable;
use crate::storage::fresh;
use crate::storage::fresh::Caching;

/// The longest tick of the clock with which Linux stamps files, twice over.
const KERNEL_TICK: Duration = Duration::from_millis(20);
/// The longest tick on a file system that keeps only whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// The most by which the clock that has stamped a shared file is taken to lag behind this host's.
const MOST_SKEW: Duration = Duration::from_secs(600);

/// A value that tells one state of a file from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    length: u64,
    modified: (i64, i64),
    /// The state of the last commit. A commit need not change the length, and may fall within one tick of
    /// the server's clock.
    commit: Option<CommitState>,
    caching: Caching,
}

impl Stamp {
    /// Drops this host's cached size and pages of the file, and describes what the server has now.
    pub fn take(file: &File) -> Result<Self> {
        let caching = Caching::of(file);
        caching.revalidate_contents(file);
        let found = file.metadata().map_err(unreadable)?;
        let modified = (found.mtime(), found.mtime_nsec());
        let stamp = Self { length: found.len(), modified, commit: commit_state(file), caching };
        if !stamp.is_at_rest() {
            caching.forbid_readahead(file);
        }
        Ok(stamp)
    }

    /// Works like `take`, but keeps the cached pages if the server says that nothing has changed.
    pub fn renew(self, file: &File) -> Result<Self> {
        let now = || if self.caching.can_be_stale() { fresh::metadata_of(file) } else { file.metadata() };
        match self.is_at_rest() && self.matches(&now().map_err(unreadable)?) {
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

    /// Returns whether any later change, by any program, must give the file another stamp. That is so once the
    /// clock has ticked since the file's last change. The stamp was first taken `known_for` ago.
    pub fn is_settled(&self, known_for: Duration) -> bool {
        let (seconds, nanoseconds) = self.modified;
        let tick = if nanoseconds == 0 { COARSE_TICK } else { KERNEL_TICK };
        // Lustre, whose clients stamp files by their own clocks, keeps only whole seconds.
        let is_local = !self.caching.can_be_stale() && nanoseconds != 0;
        let modified = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        let age =
            || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(modified);
        known_for > tick || age() > if is_local { tick } else { MOST_SKEW }
    }

    fn matches(&self, found: &Metadata) -> bool {
        self.length == found.len() && self.modified == (found.mtime(), found.mtime_nsec())
    }

    /// Returns whether the file ends with its last commit, so that the next commit must lengthen the file.
    fn is_at_rest(&self) -> bool {
        self.commit.is_none_or(|commit| !commit.is_pending && commit.end == self.length)
    }
}
