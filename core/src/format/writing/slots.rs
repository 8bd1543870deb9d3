//! The reuse of file space by a chunk that is written again and again.
//!
//! A *slot* is a range of the file that belongs to one chunk for ever. One slot has the chunk's current version.
//! The others are *spares*, and a new version goes into a spare once no commit can point to what the spare holds.
//!
//! A reader with an old index must never get other values than that index stood for. So a slot is never given
//! to another chunk, and no two compressed versions start at the same address: such a reader finds the old
//! version intact, or bytes that do not decode. An uncompressed chunk has no checksum, and needs none here,
//! because readers only ever see its first address, to which each commit copies the current version.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::storage::Extent;

/// The distance between the starts of two successive versions in a slot. It is more than the zeros at the start
/// of any codec's stream, which Fletcher-32 would not miss.
pub(crate) const SHIFT: u64 = 16;

/// A range of the file that belongs to one chunk. Tables of slots store this type, so its fields cannot change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    range: Range<u64>,
    /// The address of the latest version in the slot.
    latest: u64,
}

impl Slot {
    /// Returns a slot whose first version is at its start.
    pub fn new(range: Range<u64>) -> Self {
        Self { latest: range.start, range }
    }

    /// Returns the address of a next version of `size` bytes, if that fits in the slot's whole pages.
    fn fit(&self, size: u32, rules: &Rules<'_>) -> Option<u64> {
        let shift = if rules.is_compressed { SHIFT } else { 0 };
        let address = (self.latest + shift).max(self.range.start.next_multiple_of(rules.page));
        ((address + u64::from(size)).next_multiple_of(rules.page) <= self.range.end).then_some(address)
    }
}

/// The writer of a version of a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Author {
    /// The first epoch that has the version, or 0 if an earlier job wrote it.
    pub epoch: u64,
    /// The rank whose queue writes the version, if a queue does. Only writes in one queue keep their order.
    pub rank: Option<u32>,
}

impl Author {
    fn shares_queue(self, other: Self) -> bool {
        self.rank.is_some() && self.rank == other.rank
    }
}

/// The facts that decide whether a new version may go into a spare.
pub struct Rules<'r> {
    pub author: Author,
    /// The last epoch whose commit is complete and, if the job syncs, on the disk.
    pub committed: u64,
    /// The size of the pages that no two hosts may share, or 1 on a single host.
    pub page: u64,
    pub is_compressed: bool,
    /// A function that tries to ensure that none of some epochs is ever committed by itself.
    pub pass_over: &'r dyn Fn(Range<u64>) -> bool,
}

struct Spare {
    slot: Slot,
    author: Author,
    /// The first epoch that has a later version than the one in the slot.
    replaced: u64,
}

impl Spare {
    /// Returns whether every write to the slot has ended, and no commit needs its content.
    fn is_free(&self, rules: &Rules<'_>) -> bool {
        // An uncompressed version is needed only until a commit has copied it.
        rules.committed >= if rules.is_compressed { self.replaced } else { self.author.epoch }
    }

    /// Returns whether the slot's content will never be committed, and will be written before the new version.
    fn give_up(&self, rules: &Rules<'_>) -> bool {
        let epochs = self.author.epoch..self.replaced;
        self.author.shares_queue(rules.author) && (epochs.is_empty() || (rules.pass_over)(epochs))
    }
}

/// What a later job needs in order to go on using a chunk's slots. Tables of slots store this type, so its fields
/// cannot change.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedSlots {
    slots: Vec<Slot>,
    growths: u8,
}

/// A stored chunk, with its slots.
pub struct ChunkSlots {
    /// The slot of the current version. Its range is empty if readers see it as an uncompressed chunk.
    slot: Slot,
    size: u32,
    author: Author,
    spares: Vec<Spare>,
    /// The number of times that the chunk has needed a new slot.
    growths: u8,
}

impl ChunkSlots {
    /// Returns a chunk whose only version is at `extent`.
    pub fn new(extent: Extent, author: Author, is_compressed: bool) -> Self {
        let capacity = if is_compressed { extent.size.into() } else { 0 };
        let slot = Slot::new(extent.address..extent.address + capacity);
        Self { slot, size: extent.size, author, spares: Vec::new(), growths: 0 }
    }

    /// Returns the extent of the current version.
    pub fn extent(&self) -> Extent {
        Extent { address: self.slot.latest, size: self.size }
    }

    pub fn save(&self) -> SavedSlots {
        let slots = self.spares.iter().map(|spare| &spare.slot).chain([&self.slot]);
        SavedSlots {
            slots: slots.filter(|slot| !slot.range.is_empty()).cloned().collect(),
            growths: self.growths,
        }
    }

    /// Takes over the slots that an earlier job saved when the index had the same entry for the chunk as now.
    pub fn restore(&mut self, saved: SavedSlots) {
        self.growths = saved.growths;
        for slot in saved.slots {
            if slot.latest == self.slot.latest {
                self.slot = slot;
            } else {
                self.spares.push(Spare { slot, author: Author::default(), replaced: 0 });
            }
        }
    }

    /// Finds space for a new version of `size` bytes, and returns whether that space has been used before. If no
    /// spare will do, `allocate` gives a new slot. It is told how many new slots the chunk has needed before.
    pub fn rewrite(&mut self, size: u32, rules: &Rules<'_>, allocate: impl FnOnce(u8) -> Slot) -> bool {
        let author = std::mem::replace(&mut self.author, rules.author);
        self.size = size;
        if !rules.is_compressed && author.epoch == rules.author.epoch && author.shares_queue(rules.author) {
            return true;
        }
        if !self.slot.range.is_empty() {
            self.spares.push(Spare { slot: self.slot.clone(), author, replaced: rules.author.epoch });
        }
        let newest = |is_usable: fn(&Spare, &Rules<'_>) -> bool| {
            self.spares.iter().enumerate().rev().find_map(|(index, spare)| {
                spare
                    .slot
                    .fit(size, rules)
                    .filter(|_| is_usable(spare, rules))
                    .map(|address| (index, address))
            })
        };
        if let Some((index, latest)) = newest(Spare::is_free).or_else(|| newest(Spare::give_up)) {
            self.slot = Slot { latest, ..self.spares.remove(index).slot };
            return true;
        }
        self.spares.retain(|spare| spare.slot.fit(size, rules).is_some());
        self.slot = allocate(self.growths);
        self.growths = self.growths.saturating_add(1);
        false
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashSet;

    use super::*;

    /// A version that has been placed, with the first epoch that has a later one.
    struct Version {
        pages: Range<u64>,
        author: Author,
        replaced: u64,
    }

    #[test]
    fn no_version_overwrites_one_that_a_commit_or_another_rank_may_still_need() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut reuses = 0;
        for trial in 0..200 {
            let page = [1, 64][trial % 2];
            let first = Extent { address: 1000, size: 500 };
            let mut chunk = ChunkSlots::new(first, Author::default(), true);
            let mut versions = vec![Version { pages: 1000..1500, author: Author::default(), replaced: 0 }];
            let mut starts = HashSet::from([first.address]);
            let passed_over = RefCell::new(HashSet::new());
            let (mut end, mut epoch, mut committed) = (2048, 1, 0);
            for _ in 0..100 {
                epoch += random.u64(0..2);
                let due = random.u64(committed..epoch);
                if random.u8(..4) == 0 && !passed_over.borrow().contains(&due) {
                    committed = due;
                }
                let pass_over = |epochs: Range<u64>| {
                    let is_allowed = epochs.start > committed + 1 && epochs.end < epoch;
                    passed_over.borrow_mut().extend(epochs.filter(|_| is_allowed));
                    is_allowed
                };
                let author = Author { epoch, rank: [None, Some(0), Some(0), Some(1)][random.usize(..4)] };
                let rules = Rules { author, committed, page, is_compressed: true, pass_over: &pass_over };
                let size = random.u32(300..600);
                let allocate = |_| {
                    end += 1024;
                    Slot::new(end - 1024..end)
                };
                reuses += u32::from(chunk.rewrite(size, &rules, allocate));

                let address = chunk.extent().address;
                let pages = address / page * page..(address + u64::from(size)).next_multiple_of(page);
                assert!(starts.insert(address));
                assert!(pages.start >= 2048 || 1000 <= pages.start && pages.end <= 1500);
                versions.last_mut().unwrap().replaced = epoch;
                for old in versions.iter().filter(|old| old.replaced > committed) {
                    if old.pages.start < pages.end && pages.start < old.pages.end {
                        assert!(old.author.shares_queue(author));
                        assert!(
                            (old.author.epoch..old.replaced).all(|at| passed_over.borrow().contains(&at))
                        );
                    }
                }
                versions.push(Version { pages, author, replaced: 0 });
            }
        }
        assert!(reuses > 15_000, "{reuses}");
    }
}
