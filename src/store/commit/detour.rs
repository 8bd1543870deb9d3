//! Keeps readers off a large block of a chunk index while it is rewritten.
//!
//! The index of a dataset with steps is an extensible array. Past some thousands of chunks its data
//! blocks are longer than a page, so a kill could leave one half written, with a wrong checksum and
//! committed chunks in it. The block's parent, a secondary block, is small enough to be written at
//! once. So it is pointed at a copy first, and pointed back by the commit's own changes.

use std::collections::{BTreeMap, HashMap};

use super::{Blocks, Disk, PAGE, Stage, is_intact, number_at, set_checksum};
use crate::error::Result;
use crate::store::space::Space;

/// HDF5 makes every chunk index with these: the entries of the smallest data block, the entries of
/// one separately written page of a large one, and the bytes before its first page.
const SMALLEST: u64 = 16;
const PAGE_ENTRIES: u64 = 1024;
const BEFORE_PAGES: u64 = 22;

#[derive(Clone, Copy)]
struct Parent {
    address: u64,
    length: usize,
    /// Where in it the data block's address is.
    slot: usize,
    /// Of the data block; 0 if it is written as a whole.
    pages: u64,
}

#[derive(Default)]
pub(in crate::store) struct Detours {
    /// By the address of a data block.
    parents: BTreeMap<u64, Parent>,
    /// Likewise. A reader may follow a detour late, so a copy never holds any other block.
    copies: HashMap<u64, u64>,
}

impl Detours {
    /// Learns from a block that HDF5 reads or writes.
    pub fn observe(&mut self, address: u64, block: &[u8]) {
        if !block.starts_with(b"EASB") || block.len() < 22 || block.len() as u64 > PAGE || !is_intact(block) {
            return;
        }
        // Each secondary block has twice the entries of the one before: in turn by having twice the
        // data blocks, and by having them twice as long.
        let first_entry = u64::from(number_at(block, 14) as u32);
        let level = (first_entry / SMALLEST + 1).ilog2();
        let pages = (SMALLEST << level.div_ceil(2)) / PAGE_ENTRIES;
        let slots = (1..=1usize << (level / 2)).filter_map(|i| block.len().checked_sub(4 + 8 * i));
        for slot in slots.filter(|&slot| number_at(block, slot) != u64::MAX) {
            let parent =
                Parent { address, length: block.len(), slot, pages: if pages > 1 { pages } else { 0 } };
            self.parents.insert(number_at(block, slot), parent);
        }
    }

    /// The data block that this write is part of: its address, its length and its parent.
    fn data_block(&self, address: u64, length: u64) -> Option<(u64, u64, Parent)> {
        let (&start, &parent) = self.parents.range(..=address).next_back()?;
        let (is_part, whole) = match (parent.pages, (address - start).checked_sub(BEFORE_PAGES)) {
            (0, _) => (address == start, length),
            (pages, into) => {
                let is_page = into.is_some_and(|into| into % length == 0 && into / length < pages);
                (is_page, BEFORE_PAGES + pages * length)
            }
        };
        is_part.then_some((start, whole, parent))
    }

    /// Copies the data blocks that `blocks` would put at risk, and adds what points back to them.
    /// Returns the writes that point to the copies.
    pub(super) fn prepare(
        &mut self,
        disk: Disk<'_>,
        space: &Space,
        blocks: &mut Blocks,
    ) -> Result<BTreeMap<u64, Vec<u8>>> {
        let at_risk: Vec<_> = (blocks.spans())
            .filter(|(address, length)| address % PAGE + length > PAGE)
            .filter_map(|(address, length)| self.data_block(address, length))
            .collect();
        let mut diversions = BTreeMap::<u64, Vec<u8>>::new();
        let earlier = std::mem::take(&mut self.copies);
        for (start, length, parent) in at_risk {
            let stored = disk.read(parent.address, parent.length)?;
            if self.copies.contains_key(&start) || number_at(&stored, parent.slot) != start {
                continue;
            }
            let copy = earlier.get(&start).copied().unwrap_or_else(|| space.reserve(length, 1));
            self.copies.insert(start, copy);
            disk.write(copy, &disk.read(start, length as usize)?)?;
            if !blocks.contains(parent.address) {
                blocks.insert(parent.address, Stage::Index, &stored);
            }
            let diverted = diversions.entry(parent.address).or_insert(stored);
            diverted[parent.slot..][..8].copy_from_slice(&copy.to_le_bytes());
            set_checksum(diverted);
        }
        Ok(diversions)
    }
}
