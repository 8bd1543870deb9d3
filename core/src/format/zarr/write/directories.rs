//! The places in which a rank finds a store and its staged files.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::error::{Error, Result};
use crate::storage::fresh::Caching;
use crate::storage::{fresh, target};

pub(super) struct Directories {
    /// The store's root directory. It is held open, since a new store is renamed at its first commit.
    pub root: File,
    /// The store's path from its first commit on.
    pub target: PathBuf,
    pub staging: PathBuf,
    /// A number that no earlier job has used in the names of staged files.
    pub job: u64,
    /// The store's inode number on this host, and the open directory that keeps the number valid.
    pub published: OnceLock<Result<(u64, File)>>,
}

impl Directories {
    /// Records which directory the store is, now that it has its name. FUSE may lose track of an open directory
    /// that another host renames, so there the store is opened again.
    pub fn note_published(&self) {
        self.published.get_or_init(|| {
            let is_lost = Caching::at(&self.staging) == Caching::ByName;
            let root = if is_lost { fresh::open(&self.target) } else { self.root.try_clone() };
            let found = root.and_then(|root| Ok((root.metadata()?.ino(), root)));
            found.map_err(|error| Error::io("find the output, which may have been moved or deleted", error))
        });
    }

    /// Fails unless the store's path still leads to this job's store.
    pub fn check_in_place(&self) -> Result<()> {
        let published = self.published.get().ok_or_else(|| Error::internal("the store has no name yet"))?;
        target::check_in_place(&self.target, published.as_ref().map_err(Error::clone)?.0)
    }

    pub fn staged(&self, serial: u64) -> PathBuf {
        self.staging.join(serial.to_string())
    }

    /// Returns the name of the directory, in the staging directory, in which a new array's shards gather.
    pub fn new_array_name(&self, dataset: usize) -> String {
        format!("array-{}-{dataset}", self.job)
    }
}
