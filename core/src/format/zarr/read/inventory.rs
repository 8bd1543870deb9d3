//! Finds the shards that an array written by gpuwrite should have, but lacks.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::files::WantedFiles;
use crate::error::Result;
use crate::format::reading::unreadable;
use crate::format::zarr::inventory::{PAGE_LENGTH, Page};
use crate::format::zarr::store::NumberedFile;
use crate::format::zarr::{inside, inventory};
use crate::system::lock;

/// Beyond this many pages, listing the directory is likely to be quicker than asking for each.
const MOST_ASKED_FOR: u64 = 64;

/// The pages of an array's [inventory] that have been read.
#[derive(Default)]
pub(super) struct Inventory(Mutex<HashMap<u64, Arc<Page>>>);

impl Inventory {
    fn page(&self, wanted: &WantedFiles<'_>, number: u64) -> Result<Arc<Page>> {
        if let Some(known) = lock(&self.0).get(&number) {
            return Ok(known.clone());
        }
        let page = Arc::new(Page::read_in(wanted.store, wanted.path, number)?);
        lock(&self.0).insert(number, page.clone());
        Ok(page)
    }

    /// Returns a fault for each wanted shard that the inventory lists, but that `present` lacks. `present` is
    /// sorted by number.
    pub fn faults(&self, wanted: &WantedFiles<'_>, present: &[NumberedFile]) -> Result<Vec<String>> {
        let grid = wanted.grid;
        let mut faults = Vec::new();
        if present.len() as u64 == grid.chunk_count()
            || matches!(wanted.selections, [only] if present.len() as u64 == only.touched(&grid.chunk))
        {
            return Ok(faults);
        }
        let is_absent = |coords: &&[u64]| {
            wanted.includes(coords)
                && present.binary_search_by_key(&grid.number(coords), |file| file.0).is_err()
        };
        let key = |coords: &[u64]| wanted.keys.key(coords.iter().copied());
        for number in pages_of(wanted)? {
            let listed = self.page(wanted, number)?;
            let mut absent = Vec::from_iter(listed.shards().filter(is_absent));
            if absent.is_empty() {
                continue;
            }
            // A job may have committed meanwhile. A writer adds a shard before listing it, and takes a
            // shard off the list before removing it.
            absent.retain(|coords| !wanted.store.contains(&inside(wanted.path, &key(coords))));
            lock(&self.0).remove(&number);
            let now = self.page(wanted, number)?;
            let still_listed = BTreeSet::from_iter(now.shards());
            let lost = absent.into_iter().filter(|coords| still_listed.contains(coords));
            faults.extend(lost.map(|coords| inventory::missing(&key(coords), number)));
        }
        Ok(faults)
    }
}

/// Returns the pages that can list a wanted shard.
fn pages_of(wanted: &WantedFiles<'_>) -> Result<BTreeSet<u64>> {
    let Some(&rows) = wanted.grid.chunk.first() else { return Ok(BTreeSet::from([0])) };
    let runs = wanted.selections.iter().map(|selection| selection.0[0]).filter(|run| run.count > 0);
    let ranges = Vec::from_iter(runs.map(|run| {
        let last = run.start + (run.count - 1) * run.step;
        run.start / rows / PAGE_LENGTH..=last / rows / PAGE_LENGTH
    }));
    if ranges.iter().all(|range| range.end() - range.start() < MOST_ASKED_FOR) {
        return Ok(ranges.into_iter().flatten().collect());
    }
    let mut pages = BTreeSet::new();
    for name in wanted.store.list(wanted.path).map_err(unreadable)? {
        let page = inventory::page_named(&name.map_err(unreadable)?);
        pages.extend(page.filter(|page| ranges.iter().any(|range| range.contains(page))));
    }
    Ok(pages)
}
