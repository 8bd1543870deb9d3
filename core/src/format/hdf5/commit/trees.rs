//! Finds the blocks of the three kinds of HDF5 metadata that a commit changes in place: object headers, and the
//! extensible and fixed arrays that index chunks. Each is a tree of blocks with a small root.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html>

use super::header::{self, CHECKSUM};
use super::number_at;

// HDF5 creates every chunk index with the next three parameters.
const SMALLEST_DATA_BLOCK: u64 = 16;
const PAGE_ENTRIES: u64 = 1024;
const SECONDARY_LEVELS: std::ops::Range<u32> = 4..29;
/// The number of bytes before the contents of an extensible array's secondary block or data block.
const PREFIX: u64 = 18;

/// The number of entries above which a fixed array is too large to copy. All its entries are in one block.
const MOST_FIXED_ENTRIES: u64 = 1 << 20;

pub(super) struct Child {
    /// The offset in the parent block at which the child's address is stored.
    pub slot: usize,
    pub address: u64,
    pub length: u64,
    pub is_leaf: bool,
}

/// Returns the length of the root block at the start of `bytes`, or None if there is none. HDF5 reads an
/// object header before it knows the length, so the two lengths can differ.
pub(super) fn root_length(bytes: &[u8]) -> Option<u64> {
    match bytes.get(..4)? {
        b"OHDR" => header::first_part_length(bytes),
        b"EAIB" | b"FAHD" => Some(bytes.len() as u64),
        _ => None,
    }
}

/// Returns the address at which an extensible array's header stores the size of an entry, if `block` is one
/// of the array's secondary blocks.
pub(super) fn place_of_entry_size(block: &[u8]) -> Option<u64> {
    block.starts_with(b"EASB").then(|| number_at(block, 6) + 6)
}

/// Returns the number of data blocks in a secondary block at `level`, and the entries and pages of each. Each
/// level has twice the entries of the one before, alternately by doubling the number of blocks and by
/// doubling their length.
fn data_blocks(level: u32) -> (u64, u64, u64) {
    let entries = SMALLEST_DATA_BLOCK << level.div_ceil(2);
    (1 << (level / 2), entries, pages(entries))
}

/// Returns the number of pages in a data block with this many `entries`, or 0 if it is not paged. Each page
/// has a checksum, and a bit in some block that says whether the page has been written.
fn pages(entries: u64) -> u64 {
    if entries > PAGE_ENTRIES { entries.div_ceil(PAGE_ENTRIES) } else { 0 }
}

/// Returns the blocks that `block` points to, except an extensible array's first few, which are small.
/// `entry_size` affects only the lengths of a secondary block's children.
pub(super) fn children(block: &[u8], entry_size: u64) -> Vec<Child> {
    let child = |slot: usize, length, is_leaf| {
        let address = number_at(block.get(slot..slot + 8)?, 0);
        (address != u64::MAX).then_some(Child { slot, address, length, is_leaf })
    };
    let from_end = |place: u64| block.len().checked_sub(CHECKSUM + 8 * place as usize);
    let checksums = |pages: u64| (pages + 1) * CHECKSUM as u64;
    match block.get(..4) {
        Some(b"EAIB") => (SECONDARY_LEVELS.rev().zip(1..))
            .filter_map(|(level, place)| {
                let (count, _, pages) = data_blocks(level);
                child(from_end(place)?, PREFIX + count * (8 + pages.div_ceil(8)) + checksums(0), false)
            })
            .collect(),
        Some(b"EASB") if block.len() >= 22 => {
            let first_entry = u64::from(number_at(block, 14) as u32);
            let (count, entries, pages) = data_blocks((first_entry / SMALLEST_DATA_BLOCK + 1).ilog2());
            let length = PREFIX + entries * entry_size + checksums(pages);
            (1..=count).filter_map(|place| child(from_end(place)?, length, true)).collect()
        }
        Some(b"FAHD") if block.len() == 28 && number_at(block, 8) <= MOST_FIXED_ENTRIES => {
            let entries = number_at(block, 8);
            let pages = pages(entries);
            let contents = entries * u64::from(block[6]);
            Vec::from_iter(child(16, 14 + pages.div_ceil(8) + contents + checksums(pages), true))
        }
        _ => header::continuations(block).filter_map(|(slot, length)| child(slot, length, false)).collect(),
    }
}
