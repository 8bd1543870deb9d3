//! The table in which a file keeps the slots of its rewritten chunks, so that a later job reuses them too.
//!
//! A slot belongs to its chunk for ever, so a table that is out of date can only miss slots. Another program may
//! have moved a chunk and given its old bytes to something else, so an entry counts only while the index has
//! the very extent that the entry records.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::format::writing::slots::SavedSlots;
use crate::storage::Extent;

/// The table is written again when this many times its changes reach its length, so the cost of a change does not
/// grow with the table.
const ENTRIES_PER_CHANGE: usize = 8;

#[derive(Default)]
pub(super) struct SlotTable {
    /// The indexed extent and the slots of each chunk, by dataset name and chunk number. This is a stored format.
    datasets: BTreeMap<String, BTreeMap<u64, (Extent, SavedSlots)>>,
    /// The number of changes since the table was last written.
    changes: usize,
}

impl SlotTable {
    /// Reads a table. One that cannot be understood is taken as empty, which costs only file space.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self { datasets: postcard::from_bytes(bytes).unwrap_or_default(), changes: 0 }
    }

    /// Returns the slots of a chunk that the index has at `indexed`.
    pub fn get(&self, dataset: &str, number: u64, indexed: Extent) -> Option<SavedSlots> {
        let (extent, slots) = self.datasets.get(dataset)?.get(&number)?;
        (*extent == indexed).then(|| slots.clone())
    }

    pub fn set(&mut self, dataset: &str, number: u64, indexed: Extent, slots: SavedSlots) {
        self.changes += 1;
        match self.datasets.get_mut(dataset) {
            Some(chunks) => _ = chunks.insert(number, (indexed, slots)),
            None => _ = self.datasets.insert(dataset.to_owned(), [(number, (indexed, slots))].into()),
        }
    }

    /// Returns the table's bytes if it is time to write them. In the job's last epoch, any change is enough.
    pub fn take_bytes(&mut self, is_last: bool) -> Result<Option<Vec<u8>>> {
        let entries = || self.datasets.values().map(BTreeMap::len).sum();
        if self.changes == 0 || !is_last && self.changes * ENTRIES_PER_CHANGE < entries() {
            return Ok(None);
        }
        self.changes = 0;
        postcard::to_stdvec(&self.datasets).map(Some).map_err(Error::internal)
    }
}
