//! Parses object headers of the kind that gpuwrite makes. A header is a list of messages, in one or more parts.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html#sec_fmt3_dataobject>

use std::ops::Range;

use super::{is_intact, number_at};

// These are the types of messages.
pub(crate) const DATASPACE: u8 = 1;
const LINK: u8 = 6;
pub(crate) const LAYOUT: u8 = 8;
pub(crate) const ATTRIBUTE: u8 = 12;
pub(crate) const COMMENT: u8 = 13;
const CONTINUATION: u8 = 16;
pub(crate) const ATTRIBUTE_INFO: u8 = 21;

pub(super) const CHECKSUM: usize = 4;

/// The size of the first read of a header, which gets all of most headers' first parts.
const FIRST_READ_BYTES: u64 = 512;
/// The most bytes that [`read`] takes, which also stops it in a circle of parts.
const MOST_BYTES: u64 = 1 << 20;

pub(crate) struct Message<'b> {
    pub kind: u8,
    /// Whether the body only refers to a message that is stored elsewhere.
    pub is_shared: bool,
    /// The offset of the body in its part of the header.
    offset: usize,
    /// As much of the body as the part has.
    pub body: &'b [u8],
}

pub(super) fn is_header(block: &[u8]) -> bool {
    messages_of(block).is_some()
}

/// Returns where the messages lie in a part of an object header. gpuwrite tracks the creation order of
/// attributes in every object, and that setting decides the size of a message's own header.
fn messages_of(block: &[u8]) -> Option<Range<usize>> {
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

/// Returns the length of a header's first part, if `bytes` start with one.
pub(super) fn first_part_length(bytes: &[u8]) -> Option<u64> {
    let messages = messages_of(bytes).filter(|_| bytes.starts_with(b"OHDR"))?;
    Some(messages.end.checked_add(CHECKSUM)? as u64)
}

/// Returns the messages in a part of an object header.
pub(crate) fn messages(block: &[u8]) -> impl Iterator<Item = Message<'_>> {
    let range = messages_of(block).unwrap_or_default();
    let block = &block[..range.end.min(block.len())];
    let mut at = range.start;
    std::iter::from_fn(move || {
        let &[kind, low, high, flags, _, _, ..] = block.get(at..)? else { return None };
        let offset = at + 6;
        at = offset + usize::from(u16::from_le_bytes([low, high]));
        Some(Message { kind, is_shared: flags & 2 != 0, offset, body: &block[offset..at.min(block.len())] })
    })
}

/// Returns whether `block` is the part of an object header that has the dataspace message.
pub(super) fn gives_shape(block: &[u8]) -> bool {
    messages(block).any(|message| message.kind == DATASPACE)
}

/// Returns whether `block` is a part of a group's header that has links.
pub(super) fn has_links(block: &[u8]) -> bool {
    messages(block).any(|message| message.kind == LINK)
}

/// Returns, for each further part that `block` points to, the offset in `block` of that part's address, and that
/// part's length.
pub(super) fn continuations(block: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let pointers = messages(block).filter(|message| message.kind == CONTINUATION);
    pointers.filter_map(|message| Some((message.offset, number_at(message.body.get(..16)?, 8))))
}

/// Reads all parts of the header at `address`, in a file whose address space has this `end`. `fetch` returns the bytes
/// at an address. Returns `None` if that fails, or if the header is of another kind, very large or damaged.
pub(crate) fn read(
    mut fetch: impl FnMut(u64, usize) -> Option<Vec<u8>>,
    address: u64,
    end: u64,
) -> Option<Vec<Vec<u8>>> {
    let mut allowance = MOST_BYTES;
    let mut read_part = |address: u64, length: u64| {
        allowance = allowance.checked_sub(length).filter(|_| address.saturating_add(length) <= end)?;
        fetch(address, length as usize)
    };
    let mut first = read_part(address, FIRST_READ_BYTES.min(end.checked_sub(address)?))?;
    match first_part_length(&first)? {
        length if length <= first.len() as u64 => first.truncate(length as usize),
        length => first = read_part(address, length)?,
    }
    let mut parts = Vec::new();
    let mut pending = vec![first];
    while let Some(part) = pending.pop() {
        if !is_intact(&part) || !is_header(&part) {
            return None;
        }
        for (slot, length) in continuations(&part) {
            pending.push(read_part(number_at(&part, slot), length)?);
        }
        parts.push(part);
    }
    Some(parts)
}
