//! The files of an array's chunks or shards: their names, and which of them exist.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::Value;

use crate::layout::{Cells, Selection};
use crate::storage::fresh;
use crate::storage::fresh::Caching;

/// The rough number of names that can be listed in the time that one file is looked up.
const LISTED_PER_LOOKUP: u64 = 8;

/// Turns a "not found" error into None.
pub(super) fn if_there<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Maps `work` over `items`, in parallel if there are enough of them, since a network file system is slow
/// to answer each request.
pub(super) fn each<T: Sync, U: Send>(
    threads: &rayon::ThreadPool,
    items: &[T],
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    match items.len() {
        ..32 => items.iter().map(work).collect(),
        _ => threads.install(|| items.par_iter().with_min_len(8).map(&work).collect()),
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    /// Whether each key starts with `c`.
    has_prefix: bool,
    separator: char,
}

/// A file that exists, with the number of its chunk or shard in the grid.
pub(super) type Present = (u64, PathBuf, Metadata);

impl Keys {
    pub fn new(encoding: &str, separator: &Value) -> Result<Self, String> {
        let has_prefix = match encoding {
            "default" => true,
            "v2" => false,
            _ => return Err(format!("gpuwrite lacks the chunk key encoding \"{encoding}\"")),
        };
        match separator.as_str() {
            None if separator.is_null() => {
                Ok(Self { has_prefix, separator: if has_prefix { '/' } else { '.' } })
            }
            Some(".") => Ok(Self { has_prefix, separator: '.' }),
            Some("/") => Ok(Self { has_prefix, separator: '/' }),
            _ => Err(format!("{separator} is not a separator")),
        }
    }

    pub fn key(self, cell: &[u64]) -> String {
        let parts =
            self.has_prefix.then(|| "c".to_owned()).into_iter().chain(cell.iter().map(u64::to_string));
        parts.reduce(|key, part| format!("{key}{}{part}", self.separator)).unwrap_or("0".into())
    }

    /// Finds the files of the chunks or shards of `grid` that any of `wanted` has elements in, sorted by
    /// number.
    pub fn find(
        self,
        directory: &Path,
        grid: &Cells,
        wanted: &[&Selection],
        threads: &rayon::ThreadPool,
    ) -> io::Result<Vec<Present>> {
        let mut allowance = Selection::touched_by(wanted, &grid.chunk).saturating_mul(LISTED_PER_LOOKUP);
        let mut numbers = Vec::new();
        let caching = Caching::at(directory);
        caching.revalidate_directory(directory);
        let start =
            if self.has_prefix && self.separator == '/' { directory.join("c") } else { directory.to_owned() };
        let mut list = Listing { keys: self, grid, wanted, allowance: &mut allowance, numbers: &mut numbers };
        if !grid.counts.is_empty()
            && Selection::favour_listing(wanted, &grid.chunk)
            && list.add(&start, &[])?
        {
            numbers.sort_unstable();
        } else {
            numbers = Selection::numbers_of(wanted, grid);
        }
        let look_up = |&number: &u64| {
            let path = directory.join(self.key(&grid.cell(number)));
            match self.separator {
                '/' if caching.can_be_stale() && !path.exists() => fresh::look_up(&path),
                _ => caching.revalidate_name(&path),
            }
            match if_there(path.metadata())? {
                Some(found) if found.is_file() => Ok(Some((number, path, found))),
                // A link to a file that is gone is not a chunk that was never written.
                None if !path.is_symlink() => Ok(None),
                _ => Err(io::Error::other(format!("{} is not a regular file", path.display()))),
            }
        };
        each(threads, &numbers, look_up).into_iter().filter_map(Result::transpose).collect()
    }
}

struct Listing<'l> {
    keys: Keys,
    grid: &'l Cells,
    wanted: &'l [&'l Selection],
    /// The number of directory entries that may still be read.
    allowance: &'l mut u64,
    numbers: &'l mut Vec<u64>,
}

impl Listing<'_> {
    /// Adds the wanted files in `directory`, which holds those whose coordinates start with `above`.
    /// Returns whether the allowance was enough.
    fn add(&mut self, directory: &Path, above: &[u64]) -> io::Result<bool> {
        let (Keys { has_prefix, separator }, rank) = (self.keys, self.grid.counts.len());
        for entry in if_there(fs::read_dir(directory))?.into_iter().flatten() {
            let Some(left) = self.allowance.checked_sub(1) else { return Ok(false) };
            *self.allowance = left;
            let name = entry?.file_name();
            let key = name.to_str().and_then(|name| {
                if has_prefix && separator == '.' { name.strip_prefix("c.") } else { Some(name) }
            });
            let coordinate = |part: &str| part.parse::<u64>().ok().filter(|at| at.to_string() == part);
            let cell = key.and_then(|key| {
                above.iter().copied().map(Some).chain(key.split(separator).map(coordinate)).collect()
            });
            let is_wanted = |cell: &Vec<u64>| {
                self.grid.contains(cell)
                    && self.wanted.iter().any(|selection| selection.touches(cell, &self.grid.chunk))
            };
            match cell.filter(is_wanted) {
                Some(cell) if cell.len() == rank => self.numbers.push(self.grid.number(&cell)),
                Some(cell) if separator == '/' && !self.add(&directory.join(&name), &cell)? => {
                    return Ok(false);
                }
                _ => {}
            }
        }
        Ok(true)
    }
}
