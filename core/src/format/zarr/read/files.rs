//! Finds the files of an array's chunks or shards, by listing them or by asking for each.

use std::io;

use crate::format::zarr::keys::KeyEncoding;
use crate::format::zarr::store::{KeyValueStore, NumberedFile};
use crate::format::zarr::{if_there, inside};
use crate::layout::{Selection, WideGrid};

/// The rough number of names that can be listed in the time that one file is looked up.
const LISTED_PER_LOOKUP: u64 = 8;

/// The files of one array that a read needs.
pub(super) struct WantedFiles<'w> {
    pub store: &'w dyn KeyValueStore,
    /// The array's path.
    pub path: &'w str,
    pub keys: KeyEncoding,
    /// The grid of files, which are shards if the array has shards, and otherwise chunks.
    pub grid: &'w WideGrid,
    pub selections: &'w [&'w Selection],
}

impl WantedFiles<'_> {
    /// Returns whether any selection has elements in the file at `coords`. If `coords` has only the first few
    /// coordinates, any file that starts with them counts.
    pub fn includes(&self, coords: &[u64]) -> bool {
        self.grid.contains(coords)
            && self.selections.iter().any(|selection| selection.touches(coords, &self.grid.chunk))
    }

    /// Returns the wanted files that exist, sorted by number.
    pub fn find(&self, threads: &rayon::ThreadPool) -> io::Result<Vec<NumberedFile>> {
        let Self { store, path, keys, grid, selections } = *self;
        let mut allowance = Selection::touched_by(selections, &grid.chunk).saturating_mul(LISTED_PER_LOOKUP);
        let mut numbers = Vec::new();
        if !grid.counts.is_empty()
            && Selection::favour_listing(selections, &grid.chunk)
            && self.list("", &mut allowance, &mut numbers)?
        {
            numbers.sort_unstable();
        } else {
            numbers = Selection::numbers_of(selections, grid);
        }
        store.find(path, &numbers, &|number| keys.key(grid.coords(number)), threads)
    }

    /// Adds to `numbers` the wanted files whose keys start with the directory `prefix`. `allowance` is the
    /// number of names that may still be read. Returns whether the allowance was enough.
    fn list(&self, prefix: &str, allowance: &mut u64, numbers: &mut Vec<u64>) -> io::Result<bool> {
        let Some(names) = if_there(self.store.list(&inside(self.path, prefix)))? else { return Ok(true) };
        for name in names {
            let Some(left) = allowance.checked_sub(1) else { return Ok(false) };
            *allowance = left;
            let key = inside(prefix, &name?);
            let Some(coords) = self.keys.coords(&key).filter(|coords| self.includes(coords)) else {
                continue;
            };
            if coords.len() == self.grid.counts.len() {
                numbers.push(self.grid.number(&coords));
            } else if self.keys.is_nested() && !self.list(&key, allowance, numbers)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
