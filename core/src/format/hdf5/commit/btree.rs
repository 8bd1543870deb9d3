//! Commits the version 2 B-trees that index sparse datasets, without changing any node in place.
//!
//! Records move between a B-tree's nodes, so a reader that saw old and new nodes together could miss a chunk.
//! Changes are therefore copy-on-write: each changed node and its ancestors are written elsewhere, and one
//! small write then points the tree's header at the new root. HDF5 goes on using the original addresses, and
//! its reads of them are served from memory.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html>

use std::collections::{BTreeSet, HashMap, HashSet};

use super::space::Space;
use super::{Blocks, WriteOrder, number_at, set_checksum};
use crate::error::{Error, Result};
use crate::storage::Disk;

const HEADER_BYTES: usize = 38;
/// The offset in the header of the root's address, which is followed by the root's number of records.
const ROOT: usize = 16;
/// The size of a node's signature, version and type.
const PREFIX: usize = 6;
const CHECKSUM: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum TreePart {
    Header,
    Branch,
    Leaf,
}

/// Returns which part of a chunk index `block` is, if any. The B-trees of types 10 and 11 index chunks.
fn part(block: &[u8]) -> Option<TreePart> {
    match block {
        [b'B', b'T', b'H', b'D', 0, 10 | 11, ..] if block.len() == HEADER_BYTES => Some(TreePart::Header),
        [b'B', b'T', b'I', b'N', 0, 10 | 11, ..] => Some(TreePart::Branch),
        [b'B', b'T', b'L', b'F', 0, 10 | 11, ..] => Some(TreePart::Leaf),
        _ => None,
    }
}

fn small_number(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

/// The sizes of a tree's parts, in bytes.
struct Sizes {
    node: usize,
    record: usize,
    /// The size of the field that counts a child's own records.
    count: usize,
    /// The size of all that a node stores about each child, for each depth from 1.
    pointers: Vec<usize>,
}

impl Sizes {
    fn of(header: &[u8]) -> Option<Self> {
        let (node, record) = (small_number(&header[6..10]), small_number(&header[10..12]));
        let width = |most: usize| most.checked_ilog2().map(|bits| bits as usize / 8 + 1);
        let capacity = node.checked_sub(PREFIX + CHECKSUM)?;
        let mut most_below = capacity.checked_div(record)?;
        let count = width(most_below)?;
        let mut pointers = Vec::new();
        for depth in 0..small_number(&header[12..14]) {
            let pointer = 8 + count + if depth > 0 { width(most_below)? } else { 0 };
            let most = capacity.checked_sub(pointer)? / (record + pointer);
            most_below = (most + 1).checked_mul(most_below)?.checked_add(most)?;
            pointers.push(pointer);
        }
        Some(Self { node, record, count, pointers })
    }
}

fn damaged() -> Error {
    Error::input("a chunk index is damaged; restore the file, or write a new one")
}

#[derive(Default)]
pub(crate) struct BTrees {
    headers: BTreeSet<u64>,
    /// The addresses of all known headers and nodes.
    parts: HashSet<u64>,
    /// The blocks as HDF5 last wrote them, where the file holds something else.
    own: Blocks,
    /// The address at which readers find each node that has moved, by the address that HDF5 uses.
    moved: HashMap<u64, u64>,
}

/// The state of one commit's walk through a tree.
struct TreeUpdate<'w> {
    disk: Disk<'w>,
    space: &'w Space,
    sizes: Sizes,
    /// The addresses of the parts that HDF5 has written, and that no walk has reached yet.
    changed: &'w mut BTreeSet<u64>,
    /// Whether to look below nodes that have not changed.
    is_thorough: bool,
}

impl BTrees {
    /// Returns whether a commit must see `block` even if it is new, because it may point to nodes that have
    /// moved.
    pub fn points_to_nodes(block: &[u8]) -> bool {
        matches!(part(block), Some(TreePart::Header | TreePart::Branch))
    }

    /// Patches `buffer`, which was read at `address`, so that it holds what HDF5 wrote there.
    pub fn overlay(&self, address: u64, buffer: &mut [u8]) {
        self.own.overlay(address, buffer);
    }

    /// Records the address of a block that HDF5 reads or writes, if the block is part of a B-tree of chunks.
    pub fn observe(&mut self, address: u64, block: &[u8]) {
        let Some(part) = part(block) else { return };
        self.parts.insert(address);
        if part == TreePart::Header {
            self.headers.insert(address);
        }
    }

    /// Writes the B-tree nodes among `blocks` to new addresses, and replaces them in `blocks` with headers
    /// that point to the copies.
    pub fn prepare(&mut self, disk: Disk<'_>, space: &Space, blocks: &mut Blocks) -> Result<()> {
        let mut changed = BTreeSet::new();
        for (address, stage, bytes) in blocks.iter().filter(|block| self.parts.contains(&block.0)) {
            self.own.insert(address, stage, bytes);
            changed.insert(address);
        }
        changed.iter().for_each(|&address| blocks.remove(address));
        // Adding or removing a chunk changes every node above it. Rewriting a chunk does not, so only the
        // thorough second pass finds such a change.
        for is_thorough in [false, true] {
            let headers = self.headers.iter().filter(|header| is_thorough || changed.contains(header));
            for address in headers.copied().collect::<Vec<_>>() {
                if changed.is_empty() {
                    return Ok(());
                }
                changed.remove(&address);
                let mut header = self.read(disk, address, HEADER_BYTES)?;
                let sizes = Sizes::of(&header).ok_or_else(damaged)?;
                let depth = sizes.pointers.len();
                let records = small_number(&header[ROOT + 8..][..2]);
                let mut walk = TreeUpdate { disk, space, sizes, changed: &mut changed, is_thorough };
                self.repoint(&mut walk, &mut header[ROOT..], depth, records)?;
                set_checksum(&mut header);
                if header != disk.read(address, HEADER_BYTES)? {
                    // HDF5 must never read the header that points to the moved nodes, so its own version is
                    // kept.
                    self.own.insert(address, WriteOrder::Index, &self.read(disk, address, HEADER_BYTES)?);
                    blocks.insert(address, WriteOrder::Index, &header);
                }
            }
        }
        Ok(())
    }

    fn read(&self, disk: Disk<'_>, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = disk.read(address, length)?;
        self.own.overlay(address, &mut bytes);
        Ok(bytes)
    }

    /// Brings the node that `pointer` points to up to date, and replaces HDF5's address at the start of
    /// `pointer` with the address that readers use. `records` is the node's number of records.
    fn repoint(
        &mut self,
        walk: &mut TreeUpdate<'_>,
        pointer: &mut [u8],
        depth: usize,
        records: usize,
    ) -> Result<()> {
        let address = number_at(pointer, 0);
        let mut place = self.moved.get(&address).copied().unwrap_or(address);
        if walk.changed.remove(&address) || walk.is_thorough && depth > 0 {
            let mut node = self.read(walk.disk, address, walk.sizes.node)?;
            if let Some(below) = depth.checked_sub(1) {
                let start = PREFIX + records * walk.sizes.record;
                let size = walk.sizes.pointers[below];
                let end = start + (records + 1) * size;
                let used = node.get_mut(..end + CHECKSUM).filter(|used| super::is_intact(used));
                let used = used.ok_or_else(damaged)?;
                for child in used[start..end].chunks_exact_mut(size) {
                    let records = small_number(&child[8..][..walk.sizes.count]);
                    self.repoint(walk, child, below, records)?;
                }
                set_checksum(used);
            }
            if node != walk.disk.read(place, node.len())? {
                place = walk.space.reserve(node.len() as u64, 1);
                walk.disk.write(place, &node)?;
                self.moved.insert(address, place);
            }
        }
        pointer[..8].copy_from_slice(&place.to_le_bytes());
        Ok(())
    }
}
