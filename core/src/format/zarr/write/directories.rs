//! The places in which a rank finds a store and its staged files.

use std::fs::File;
use std::path::PathBuf;

pub(super) struct Directories {
    /// The store's root directory. It is held open, since a new store is renamed at its first commit.
    pub root: File,
    /// The store's path from its first commit on.
    pub target: PathBuf,
    pub staging: PathBuf,
    /// A number that no earlier job has used in the names of staged files.
    pub job: u64,
}

impl Directories {
    pub fn staged(&self, serial: u64) -> PathBuf {
        self.staging.join(serial.to_string())
    }

    /// Returns the name of the directory, in the staging directory, in which a new array's shards gather.
    pub fn new_array_name(&self, dataset: usize) -> String {
        format!("array-{}-{dataset}", self.job)
    }
}
