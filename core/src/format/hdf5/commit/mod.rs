//! Commits changes to an HDF5 file. Before a commit, nothing that a reader can reach is changed. During a
//! commit, the file is consistent after every single write. docs/format.md gives the order and the reasons.
//!
//! - `blocks` holds back HDF5's writes, and `journal` is the write-ahead journal that a commit makes of them.
//! - `copy_on_write` keeps readers off the trees of blocks that `trees` parses, while those are rewritten.
//!   `header` parses the messages of object headers.
//! - `btree` commits the B-trees of sparse datasets without changing a node in place.
//! - `superblock` reads and makes HDF5's superblock, and `space` allocates the file's addresses.

mod blocks;
mod btree;
mod copy_on_write;
pub(crate) mod header;
mod journal;
pub(crate) mod space;
mod superblock;
mod trees;

use std::collections::BTreeMap;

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

/// The signature of the pointer to the table of slots. That pointer lies just before the journal's.
const SLOT_TABLE_MARK: &[u8; 8] = b"GPUWSLT1";

/// The in-place changes that take a file from one consistent state to the next. Whatever is new in the next
/// state has been written already, at addresses that nothing points to yet.
#[derive(Default)]
pub(super) struct Transaction {
    pub blocks: Blocks,
    /// The latest versions of uncompressed chunks that were written again, by their old addresses. HDF5 keeps
    /// such an address, so the commit copies the new bytes there.
    pub moves: BTreeMap<u64, Extent>,
    /// A new table of the slots of rewritten chunks.
    pub slot_table: Option<Vec<u8>>,
    /// Whether the transaction drops steps, which must be hidden from readers before their index changes.
    pub shrinks: bool,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.moves.is_empty() && self.slot_table.is_none()
    }

    /// Merges the transaction that follows into this one.
    pub fn absorb(&mut self, later: Self) {
        self.blocks.absorb(later.blocks);
        self.moves.extend(later.moves);
        self.slot_table = later.slot_table.or(self.slot_table.take());
        self.shrinks |= later.shrinks;
    }

    fn into_journal(self, copied_trees: &[CopiedTree]) -> Journal {
        let write = |(to, bytes)| Change::Write { to, bytes };
        let mut stages = <[Vec<Change>; 4]>::default();
        stages[0].extend(self.moves.into_iter().map(|(to, from)| Change::Copy { from, to }));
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
    /// The pointer to the table of slots, if the file has a table. The table's file space is as long as the
    /// next power of two.
    slot_table: Option<Vec<u8>>,
}

/// Returns the address and the bytes of the table of slots in a file whose address space has this `end`.
fn find_slot_table(disk: Disk<'_>, end: u64) -> Result<Option<(u64, Vec<u8>)>> {
    journal::follow(disk, SLOT_TABLE_MARK, end.saturating_sub(journal::POINTER_BYTES))
}

/// Returns the size of a file's table of slots, or 0 if none can be found.
pub(super) fn slot_table_bytes(file: &std::fs::File) -> u64 {
    let disk = Disk { file, sync: false };
    let table = Superblock::read(disk).and_then(|superblock| find_slot_table(disk, superblock.end()));
    table.ok().flatten().map_or(0, |(_, table)| table.len() as u64)
}

impl TransactionWriter {
    /// Returns the table of slots of a file whose address space has this `end`. Later commits pass it on.
    pub fn load_slot_table(&mut self, disk: Disk<'_>, end: u64) -> Result<Option<Vec<u8>>> {
        let Some((address, table)) = find_slot_table(disk, end)? else { return Ok(None) };
        self.slot_table = Some(journal::pointer_to(SLOT_TABLE_MARK, &table, address));
        Ok(Some(table))
    }

    /// Writes any new table of slots, ends the address space with the pointers, and returns its end. The table
    /// takes the place of the old one, whose loss in a kill costs only file space.
    fn end_space(&mut self, disk: Disk<'_>, space: &Space, slot_table: Option<Vec<u8>>) -> Result<u64> {
        if let Some(table) = slot_table {
            let capacity = (table.len() as u64).next_power_of_two();
            let address = match &self.slot_table {
                Some(old) if number_at(old, 16).next_power_of_two() >= capacity => number_at(old, 8),
                _ => space.reserve(capacity, 1),
            };
            disk.write(address, &table)?;
            self.slot_table = Some(journal::pointer_to(SLOT_TABLE_MARK, &table, address));
        }
        let pointer = self.slot_table.as_deref().unwrap_or_default();
        let bytes = pointer.len() as u64 + journal::POINTER_BYTES;
        let address = space.reserve_block(bytes);
        disk.write(address, pointer).map(|()| address + bytes)
    }

    /// Commits to a file that no reader can see yet, so that the order of writes does not matter. Returns the
    /// file's size.
    pub fn commit_unseen(
        &mut self,
        disk: Disk<'_>,
        space: &Space,
        superblock: Superblock,
        mut changes: Transaction,
    ) -> Result<u64> {
        let slot_table = changes.slot_table.take();
        changes.into_journal(&[]).apply(Disk { sync: false, ..disk })?;
        let end = self.end_space(disk, space, slot_table)?;
        journal::clear(disk, end)?;
        disk.write(0, &superblock.ending_at(end))?;
        disk.barrier().map(|()| end)
    }

    /// Stores the write-ahead journal of `changes`, which readers do not see before it is applied. All the ranks'
    /// bytes that `changes` point to must be in the file.
    pub fn prepare(
        &mut self,
        disk: Disk<'_>,
        space: &Space,
        superblock: Superblock,
        mut changes: Transaction,
        copy_on_write: &mut CopyOnWrite,
    ) -> Result<Prepared> {
        let copied_trees = copy_on_write.prepare(disk, space, &mut changes.blocks)?;
        let slot_table = changes.slot_table.take();
        let has_moves = !changes.moves.is_empty();
        let mut journal = changes.into_journal(&copied_trees);
        journal.note_headers(disk)?;
        let record = journal.to_bytes()?;
        let length = record.len() as u64;
        if length > self.journal_capacity {
            self.journal_capacity = length.max(2 * self.journal_capacity);
            self.journal_address = space.reserve(self.journal_capacity, 1);
        }
        let end = self.end_space(disk, space, slot_table)?;
        journal::store(disk, &record, self.journal_address, end)?;
        disk.barrier()?;
        disk.write(0, &superblock.ending_at(end))?;
        disk.barrier().map(|()| Prepared { journal, end, has_moves })
    }
}

/// A commit whose journal is in the file.
pub(super) struct Prepared {
    journal: Journal,
    /// The file's size.
    pub end: u64,
    has_moves: bool,
}

impl Prepared {
    /// Returns the blocks as applying the journal will leave them.
    pub fn blocks(&self) -> Blocks {
        let mut blocks = Blocks::default();
        self.journal.writes().for_each(|(address, bytes)| blocks.insert(address, WriteOrder::Index, bytes));
        blocks
    }

    pub fn apply(self, disk: Disk<'_>) -> Result<()> {
        self.journal.apply(disk)?;
        journal::clear(disk, self.end)?;
        if self.has_moves {
            // The space that the chunks were copied from is now reused, so a power cut must not bring the
            // journal back.
            disk.barrier()?;
        }
        Ok(())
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

/// Returns the block that a file's last commit writes at `address`, if that commit is unfinished and writes one.
pub(super) fn pending_block(disk: Disk<'_>, address: u64) -> Result<Option<Vec<u8>>> {
    let Some(journal) = journal::load(disk, Superblock::read(disk)?.end())? else { return Ok(None) };
    Ok(journal.writes().find(|write| write.0 == address).map(|write| write.1.to_vec()))
}

/// Discards the journal of a file's last commit, of which nothing may have been applied.
pub(super) fn give_up_last(disk: Disk<'_>) -> Result<()> {
    journal::clear(disk, Superblock::read(disk)?.end())?;
    disk.barrier()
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
