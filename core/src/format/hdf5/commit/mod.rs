//! Commits changes to an HDF5 file. Before a commit, nothing that a reader can reach is changed. During a
//! commit, the file is consistent after every single write. docs/format.md gives the order and the reasons.
//!
//! - `blocks` holds back HDF5's writes, and `journal` is the write-ahead journal that a commit makes of them.
//! - `copy_on_write` keeps readers off the trees of blocks that `trees` parses, while those are rewritten.
//! - `btree` commits the B-trees of sparse datasets without changing a node in place.
//! - `superblock` reads and makes HDF5's superblock, and `space` allocates the file's addresses.

mod blocks;
mod btree;
mod copy_on_write;
mod journal;
pub(crate) mod space;
mod superblock;
mod trees;

pub(super) use self::blocks::{Blocks, WriteOrder};
pub(super) use self::btree::BTrees;
use self::copy_on_write::CopiedTree;
pub(super) use self::copy_on_write::CopyOnWrite;
use self::journal::{Change, Journal};
use self::space::Space;
pub(super) use self::superblock::Superblock;
use crate::error::{Error, Result};
use crate::storage::{Disk, Extent};

/// The size of a page. A kill can cut a write short, but only where the write crosses a page boundary.
pub(super) const PAGE: u64 = 4096;

/// The size of the slot after the superblock, which points to the log of statistics.
pub(super) const SLOT_BYTES: u64 = 32;

/// The in-place changes that take a file from one consistent state to the next. Whatever is new in the next
/// state has been written already, at addresses that nothing points to yet.
#[derive(Default)]
pub(super) struct Transaction {
    pub blocks: Blocks,
    /// Uncompressed chunks that were written again, each with its old address. HDF5 keeps that address, so
    /// the commit copies the new bytes there.
    pub moves: Vec<(Extent, u64)>,
    /// Whether the transaction drops steps, which must be hidden from readers before their index changes.
    pub shrinks: bool,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.moves.is_empty()
    }

    /// Merges the transaction that follows into this one.
    pub fn absorb(&mut self, later: Self) {
        self.blocks.absorb(later.blocks);
        self.moves.extend(later.moves);
        self.shrinks |= later.shrinks;
    }

    fn into_journal(self, copied_trees: &[CopiedTree]) -> Journal {
        let write = |(to, bytes)| Change::Write { to, bytes };
        let mut stages = <[Vec<Change>; 4]>::default();
        stages[0].extend(self.moves.into_iter().map(|(from, to)| Change::Copy { from, to }));
        for (number, (stage, blocks)) in stages.iter_mut().zip(self.blocks.into_stages()).enumerate() {
            let trees = || copied_trees.iter().filter(|tree| tree.stage as usize == number);
            // A block is allocated before the blocks that it points to, so writing by falling address writes
            // those first. The exception is a global heap of strings, which any later attribute may use.
            let (heaps, others): (Vec<_>, Vec<_>) =
                blocks.into_iter().rev().partition(|block| block.1.starts_with(b"GCOL"));
            stage.extend(heaps.into_iter().map(write));
            stage.extend(trees().map(|tree| write((tree.root, tree.diverted.clone()))));
            stage.extend(others.into_iter().map(write));
            stage.extend(trees().map(|tree| write((tree.root, tree.restored.clone()))));
        }
        if self.shrinks {
            stages.reverse();
        }
        Journal(stages.into_iter().filter(|stage| !stage.is_empty()).collect())
    }
}

/// Returns HDF5's checksum for metadata.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    h5::checksum(bytes).to_le_bytes()
}

/// Returns whether a block ends in the checksum of its other bytes.
pub(super) fn is_intact(block: &[u8]) -> bool {
    block.split_last_chunk().is_some_and(|(rest, sum)| !rest.is_empty() && *sum == checksum(rest))
}

pub(super) fn set_checksum(block: &mut [u8]) {
    if let Some((rest, sum)) = block.split_last_chunk_mut() {
        *sum = checksum(rest);
    }
}

pub(super) fn number_at(bytes: &[u8], at: usize) -> u64 {
    bytemuck::pod_read_unaligned(&bytes[at..at + 8])
}

#[derive(Default)]
pub(super) struct TransactionWriter {
    /// The address of the file space that every commit's journal is written to.
    journal_address: u64,
    /// The size of that file space.
    journal_capacity: u64,
}

impl TransactionWriter {
    /// Commits to a file that no reader can see yet, so that the order of writes does not matter. Returns the
    /// file's size.
    pub fn commit_unseen(
        disk: Disk<'_>,
        space: &Space,
        superblock: Superblock,
        changes: Transaction,
    ) -> Result<u64> {
        changes.into_journal(&[]).apply(Disk { sync: false, ..disk })?;
        let end = space.reserve_block(journal::POINTER_BYTES) + journal::POINTER_BYTES;
        journal::clear(disk, end)?;
        disk.write(0, &superblock.ending_at(end))?;
        disk.barrier().map(|()| end)
    }

    /// Commits `changes` through the write-ahead journal, and returns the file's size. All the ranks' bytes
    /// that `changes` point to must be in the file.
    pub fn commit(
        &mut self,
        disk: Disk<'_>,
        space: &Space,
        superblock: Superblock,
        mut changes: Transaction,
        copy_on_write: &mut CopyOnWrite,
    ) -> Result<u64> {
        let copied_trees = copy_on_write.prepare(disk, space, &mut changes.blocks)?;
        let mut journal = changes.into_journal(&copied_trees);
        journal.note_headers(disk)?;
        let record = journal.to_bytes()?;
        let length = record.len() as u64;
        if length > self.journal_capacity {
            self.journal_capacity = length.max(2 * self.journal_capacity);
            self.journal_address = space.reserve(self.journal_capacity, 1);
        }
        let end = space.reserve_block(journal::POINTER_BYTES) + journal::POINTER_BYTES;
        journal::store(disk, &record, self.journal_address, end)?;
        disk.barrier()?;
        disk.write(0, &superblock.ending_at(end))?;
        disk.barrier()?;
        journal.apply(disk)?;
        journal::clear(disk, end).map(|()| end)
    }
}

/// The progress of a file's commits. Unlike the file's time stamps, it changes with every commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CommitState {
    /// The end of the address space, which each commit advances.
    pub end: u64,
    /// Whether the commit that set `end` is still being made, or was cut short.
    pub is_pending: bool,
}

/// Returns the state of a file's commits, or None if it has no superblock of the kind that gpuwrite writes.
pub(crate) fn commit_state(file: &std::fs::File) -> Option<CommitState> {
    let disk = Disk { file, sync: false };
    let end = Superblock::read(disk).ok()?.end();
    Some(CommitState { end, is_pending: journal::is_pending(disk, end).ok()? })
}

/// The state in which a file's last commit was found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastCommit {
    Whole,
    /// The commit had been cut short, and is now complete.
    Finished,
    /// Another program has changed the file. If the commit was cut short, part of it remains.
    Unknown,
}

/// Finishes a file's last commit if that was cut short.
pub(super) fn finish_last(disk: Disk<'_>) -> Result<(Superblock, LastCommit)> {
    let superblock = Superblock::read(disk)?;
    let end = superblock.end();
    let length = disk.length()?;
    if length < end {
        return Err(Error::input(format!(
            "the file is cut short: it has {length} of {end} bytes; restore it, or copy it again"
        )));
    }
    let Some(journal) = journal::load(disk, end)? else {
        let is_whole = journal::is_cleared(disk, end)?;
        return Ok((superblock, if is_whole { LastCommit::Whole } else { LastCommit::Unknown }));
    };
    journal.apply(disk)?;
    journal::clear(disk, end)?;
    disk.barrier().map(|()| (superblock, LastCommit::Finished))
}
