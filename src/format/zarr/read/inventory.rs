//! Finds the shards that an array written by gpuwrite should have, but lacks.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::keys::Keys;
use crate::error::Result;
use crate::format::reading::unreadable;
use crate::format::zarr::inventory;
use crate::format::zarr::inventory::{PAGE_LENGTH, Page};
use crate::layout::{Cells, Selection};
use crate::storage::fresh;
use crate::system::worker::lock;

/// Beyond this many pages, listing the directory is likely to be quicker than asking for each.
const MOST_ASKED_FOR: u64 = 64;

/// The pages of an array's [inventory] that have been read.
#[derive(Default)]
pub(super) struct Inventory(Mutex<HashMap<u64, Arc<Page>>>);

impl Inventory {
    fn page(&self, directory: &Path, number: u64) -> Result<Arc<Page>> {
        if let Some(known) = lock(&self.0).get(&number) {
            return Ok(known.clone());
        }
        let page = Arc::new(Page::read(directory, number)?);
        lock(&self.0).insert(number, page.clone());
        Ok(page)
    }

    /// Returns a fault for each shard of `grid` that `wanted` has elements in, and that the inventory lists
    /// but `present` lacks. `present` has the numbers of the shards that were found, in rising order.
    pub fn faults(
        &self,
        (directory, keys): (&Path, Keys),
        grid: &Cells,
        wanted: &[&Selection],
        present: &[u64],
    ) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        if present.len() as u64 == grid.count()
            || wanted.len() == 1 && present.len() as u64 == wanted[0].touched(&grid.chunk)
        {
            return Ok(faults);
        }
        let is_absent = |cell: &&[u64]| {
            grid.contains(cell)
                && wanted.iter().any(|selection| selection.touches(cell, &grid.chunk))
                && present.binary_search(&grid.number(cell)).is_err()
        };
        for number in pages_of(directory, grid, wanted)? {
            if !self.page(directory, number)?.cells().any(|cell| is_absent(&cell)) {
                continue;
            }
            // A job may have committed meanwhile. A writer adds a shard before listing it, and takes a
            // shard off the list before removing it.
            let is_gone = |cell: &&[u64]| fresh::metadata(&directory.join(keys.key(cell))).is_err();
            let listed = self.page(directory, number)?;
            let gone = Vec::from_iter(listed.cells().filter(is_absent).filter(is_gone));
            lock(&self.0).remove(&number);
            let now = self.page(directory, number)?;
            let still_listed = BTreeSet::from_iter(now.cells());
            let lost = gone.into_iter().filter(|cell| still_listed.contains(cell));
            faults.extend(lost.map(|cell| inventory::missing(&keys.key(cell), number)));
        }
        Ok(faults)
    }
}

/// Returns the pages that can list a shard which `wanted` has elements in.
fn pages_of(directory: &Path, grid: &Cells, wanted: &[&Selection]) -> Result<BTreeSet<u64>> {
    let Some(&rows) = grid.chunk.first() else { return Ok(BTreeSet::from([0])) };
    let runs = wanted.iter().map(|selection| selection.0[0]).filter(|run| run.count > 0);
    let ranges = Vec::from_iter(runs.map(|run| {
        let last = run.start + (run.count - 1) * run.step;
        run.start / rows / PAGE_LENGTH..=last / rows / PAGE_LENGTH
    }));
    if ranges.iter().all(|range| range.end() - range.start() < MOST_ASKED_FOR) {
        return Ok(ranges.into_iter().flatten().collect());
    }
    let mut pages = BTreeSet::new();
    for entry in fs::read_dir(directory).map_err(unreadable)? {
        let page = entry.map_err(unreadable)?.file_name().to_str().and_then(inventory::page_named);
        pages.extend(page.filter(|page| ranges.iter().any(|range| range.contains(page))));
    }
    Ok(pages)
}
