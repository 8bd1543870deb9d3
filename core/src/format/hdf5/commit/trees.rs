//! Parses the three kinds of HDF5 metadata that a commit changes in place: object headers, and the extensible
//! and fixed arrays that index chunks. Each is a tree of blocks with a small root.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html>

use super::number_at;

const DATASPACE: u8 = 1;
const LINK: u8 = 6;
const CONTINUATION: u8 = 16;
const CHECKSUM: usize = 4;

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

pub(super) fn is_header(block: &[u8]) -> bool {
    messages_of(block).is_some()
}

/// Returns where the messages lie in a part of an object header. gpuwrite tracks the creation order of
/// attributes in every object, and that setting decides the size of a message's own header.
fn messages_of(block: &[u8]) -> Option<std::ops::Range<usize>> {
    match block {
        [b'O', b'H', b'D', b'R', 2, flags, ..] if flags & 4 != 0 => {
            let at = 6 + usize::from(flags >> 5 & 1) * 16 + usize::from(flags >> 4 & 1) * 4;
            let size = block.get(at..at + (1 << (flags & 3)))?;
            let start = at + size.len();
            Some(start..start.checked_add(size.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))?)
        }
        [b'O', b'C', b'H', b'K', ..] => Some(4..block.len().checked_sub(CHECKSUM)?),
        _ => None,
    }
}

/// Returns the type of each message in a part of an object header, and the offset of the message's body.
fn messages(block: &[u8]) -> impl Iterator<Item = (u8, usize)> {
    let range = messages_of(block).unwrap_or_default();
    let block = &block[..range.end.min(block.len())];
    let mut at = range.start;
    std::iter::from_fn(move || {
        let &[kind, low, high, _, _, _, ..] = block.get(at..)? else { return None };
        let body = at + 6;
        at = body + usize::from(u16::from_le_bytes([low, high]));
        Some((kind, body))
    })
}

/// Returns whether `block` is the part of an object header that has the dataspace message.
pub(super) fn gives_shape(block: &[u8]) -> bool {
    messages(block).any(|message| message.0 == DATASPACE)
}

/// Returns whether `block` is a part of a group's header that has links.
pub(super) fn has_links(block: &[u8]) -> bool {
    messages(block).any(|message| message.0 == LINK)
}

/// Returns the length of the root block at the start of `bytes`, or None if there is none. HDF5 reads an
/// object header before it knows the length, so the two lengths can differ.
pub(super) fn root_length(bytes: &[u8]) -> Option<u64> {
    match bytes.get(..4)? {
        b"OHDR" => messages_of(bytes).map(|messages| (messages.end + CHECKSUM) as u64),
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
        _ => (messages(block).filter(|message| message.0 == CONTINUATION))
            .filter_map(|(_, body)| child(body, number_at(block.get(body..body + 16)?, 8), false))
            .collect(),
    }
}
