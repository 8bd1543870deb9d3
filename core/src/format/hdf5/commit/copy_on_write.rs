//! Copy-on-write, which keeps readers off a tree of blocks while the tree is rewritten.
//!
//! A kill can tear a block that is longer than a page, as the blocks of a large chunk index are. It can also
//! fall between two parts of an object header that only make sense together. So the blocks that change are
//! first written elsewhere, with their ancestors. One small write then points the tree's root at these
//! copies, the original blocks are changed in place, and another write points the root back.
//!
//! Groups always use copy-on-write. The roots are pointed at their copies before any other change, the oldest
//! tree first, so a dimension appears no later than a dataset that uses it in a group below.

use std::collections::{BTreeMap, HashMap};

use super::space::Space;
use super::{Blocks, PAGE, WriteOrder, header, set_checksum, trees};
use crate::error::Result;
use crate::storage::Disk;

/// The two forms of a tree's root: `diverted` points to the copies, and `restored` to the original addresses.
/// Both lead to the state after the commit.
pub(super) struct CopiedTree {
    pub stage: WriteOrder,
    pub root: u64,
    pub diverted: Vec<u8>,
    pub restored: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct CopyOnWrite {
    /// The length of each root block, by its address.
    roots: HashMap<u64, u64>,
    parents: BTreeMap<u64, u64>,
    /// The address of each block's copy, by the block's address and length. A slow reader may still follow a
    /// pointer to a copy, so a copy's space is never reused for another block.
    copies: HashMap<(u64, u64), u64>,
}

/// What a commit changes in one tree.
#[derive(Default)]
struct Changed {
    parts_of_header: Vec<u64>,
    stage: WriteOrder,
    may_tear: bool,
    is_group: bool,
}

impl CopyOnWrite {
    /// Records the root and the links to children, if any, in a block that HDF5 reads or writes.
    pub fn observe(&mut self, address: u64, block: &[u8]) {
        if let Some(length) = trees::root_length(block) {
            self.roots.insert(address, length);
        }
        self.parents.extend(trees::children(block, 0).iter().map(|child| (child.address, address)));
    }

    fn root_of(&self, address: u64) -> Option<u64> {
        let ancestors = std::iter::successors(Some(address), |block| self.parents.get(block).copied());
        ancestors.take(self.parents.len() + 1).find(|block| self.roots.contains_key(block))
    }

    fn changed_trees(&self, blocks: &Blocks) -> BTreeMap<u64, Changed> {
        let mut changed = BTreeMap::<u64, Changed>::new();
        for (address, stage, bytes) in blocks.iter() {
            let is_header = header::is_header(bytes);
            let may_tear = address % PAGE + bytes.len() as u64 > PAGE;
            // HDF5 writes each page of a data block separately, so the block is guessed to be the nearest one
            // that starts at or before this address. A wrong guess costs only a needless copy.
            let block = match is_header {
                true => Some(address),
                false => {
                    self.parents.range(..=address).next_back().map(|found| *found.0).filter(|_| may_tear)
                }
            };
            let Some(root) = block.and_then(|block| self.root_of(block)) else { continue };
            let tree = changed.entry(root).or_default();
            if is_header {
                tree.parts_of_header.push(address);
            }
            tree.is_group |= header::has_links(bytes);
            tree.may_tear |= may_tear;
            tree.stage = tree.stage.max(stage);
        }
        changed
    }

    /// Writes the copies for the trees that `blocks` would put at risk, and takes their roots out of
    /// `blocks`.
    pub(super) fn prepare(
        &mut self,
        disk: Disk<'_>,
        space: &Space,
        blocks: &mut Blocks,
    ) -> Result<Vec<CopiedTree>> {
        let mut copied_trees = Vec::new();
        for (root, tree) in self.changed_trees(blocks) {
            if !tree.may_tear && !tree.is_group && tree.parts_of_header.len() < 2 {
                continue;
            }
            let restored = after(disk, blocks, root, self.roots[&root])?;
            let mut diverted = restored.clone();
            self.divert(disk, space, blocks, &mut diverted)?;
            tree.parts_of_header.iter().for_each(|&part| blocks.postpone(part, tree.stage));
            blocks.remove(root);
            copied_trees.push(CopiedTree { stage: tree.stage, root, diverted, restored });
        }
        Ok(copied_trees)
    }

    /// Points `parent` at copies of those children that change, or that have a descendant that changes.
    /// Returns whether there are any such children.
    fn divert(&mut self, disk: Disk<'_>, space: &Space, blocks: &Blocks, parent: &mut [u8]) -> Result<bool> {
        let entry_size = trees::place_of_entry_size(parent).map(|place| disk.read(place, 1)).transpose()?;
        let mut is_diverted = false;
        for child in trees::children(parent, entry_size.map_or(0, |size| size[0].into())) {
            let changes = blocks.touch(child.address, child.length as usize);
            if child.is_leaf && !changes {
                continue;
            }
            let mut bytes = after(disk, blocks, child.address, child.length)?;
            if self.divert(disk, space, blocks, &mut bytes)? || changes {
                let copy = self.copies.entry((child.address, child.length));
                let copy = *copy.or_insert_with(|| space.reserve(child.length, 1));
                disk.write(copy, &bytes)?;
                parent[child.slot..][..8].copy_from_slice(&copy.to_le_bytes());
                is_diverted = true;
            }
        }
        if is_diverted {
            set_checksum(parent);
        }
        Ok(is_diverted)
    }
}

/// Returns a block as the commit will leave it.
fn after(disk: Disk<'_>, blocks: &Blocks, address: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = disk.read(address, length as usize)?;
    blocks.overlay(address, &mut bytes);
    Ok(bytes)
}
