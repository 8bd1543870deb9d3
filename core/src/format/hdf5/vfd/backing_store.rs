//! The backing store: the open file beneath our VFD. It writes new blocks straight to the file, and holds
//! back every change to a block that a commit may point to.

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Mutex;

use super::heap::Collection;
use crate::error::{Error, Result};
use crate::format::hdf5::commit::space::Space;
use crate::format::hdf5::commit::{
    BTrees, Blocks, CopyOnWrite, Prepared, SLOT_BYTES, Superblock, Transaction, TransactionWriter, WriteOrder,
};
use crate::format::writing::Epoch;
use crate::storage::{Disk, Extent, fresh};
use crate::system::lock;
use crate::system::worker::FirstFailure;

pub(crate) struct BackingStore {
    file: File,
    pub space: Space,
    /// The size of the private blocks that follow the superblock of a new file.
    private_bytes: u64,
    state: Mutex<HeldWrites>,
    /// The first read or write that has failed. HDF5 cannot close a file cleanly after a failed write, so
    /// HDF5 is never told of a failure.
    outcome: FirstFailure,
}

#[derive(Default)]
struct HeldWrites {
    /// The answer to HDF5's next request for raw data of this size.
    offered: Option<Extent>,
    superblock: Option<Superblock>,
    /// The address below which writes are held back until their commit.
    settled: u64,
    /// The file's size as of its last commit.
    size: u64,
    stage: WriteOrder,
    open: Transaction,
    sealed: VecDeque<(Epoch, Transaction)>,
    /// The epoch whose commit has been prepared, with its journal if it needs one.
    prepared: Option<(Epoch, Option<Prepared>)>,
    /// The blocks of that journal, if HDF5 can read before it is applied.
    unapplied: Blocks,
    copy_on_write: CopyOnWrite,
    btrees: BTrees,
    committer: TransactionWriter,
}

impl BackingStore {
    /// Wraps `file`. `superblock` is that of an existing HDF5 file, or `None` for a new one.
    pub fn new(file: File, superblock: Option<Superblock>) -> Self {
        let size = superblock.map_or(0, |found| found.end());
        let state = HeldWrites { superblock, settled: size, size, ..HeldWrites::default() };
        let state = Mutex::new(state);
        Self {
            file,
            space: Space::default(),
            private_bytes: SLOT_BYTES,
            state,
            outcome: FirstFailure::default(),
        }
    }

    /// Makes a new file keep this many `bytes` free after the slot of the statistics.
    pub fn reserving(self, bytes: u64) -> Self {
        Self { private_bytes: SLOT_BYTES + bytes, ..self }
    }

    /// Fails if any read or write has failed.
    pub fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    /// Returns the first failed read or write, if any, in place of `outcome`. HDF5 gets zeros from a read
    /// that fails, so that failure is the real cause of whatever HDF5 then reports.
    pub fn blame<T>(&self, outcome: Result<T>) -> Result<T> {
        self.check().and(outcome)
    }

    pub fn disk(&self, sync: bool) -> Disk<'_> {
        Disk { file: &self.file, sync }
    }

    /// Runs `call` with `extent` as the answer to HDF5's next request for raw data of its size.
    pub(crate) fn offering<T>(&self, extent: Extent, call: impl FnOnce() -> T) -> T {
        lock(&self.state).offered = Some(extent);
        let outcome = call();
        lock(&self.state).offered = None;
        outcome
    }

    pub(super) fn allocate(&self, is_raw_data: bool, bytes: u64) -> u64 {
        let offered =
            lock(&self.state).offered.take_if(|extent| is_raw_data && u64::from(extent.size) == bytes);
        let address = offered.map_or_else(|| self.space.reserve_block(bytes), |extent| extent.address);
        // The block at address 0 is the superblock, and the slot that points to the statistics follows it.
        if address == 0 {
            self.space.reserve(self.private_bytes, 1);
        }
        address
    }

    /// Returns the end of the address space as HDF5 is told it, which is one byte past the real end. HDF5
    /// grows a block that reaches the end by moving the end, which could take space that a rank has just been
    /// given.
    pub(super) fn end_for_hdf5(&self) -> u64 {
        let end = self.space.end();
        if end == 0 { 0 } else { end + 1 }
    }

    /// Returns the file's length. HDF5 asks for it only while opening the file.
    pub(super) fn length(&self) -> u64 {
        lock(&self.state).settled
    }

    pub(super) fn read(&self, is_raw_data: bool, address: u64, buffer: &mut [u8]) {
        self.read_unchecked(is_raw_data, address, buffer);
        if is_raw_data && let Some(heap) = Collection::starting_with(address, buffer, size_of::<u64>()) {
            let read_rest = |at, rest: &mut [u8]| {
                self.read_unchecked(true, at, rest);
                Ok(())
            };
            if let Err(fault) = heap.load(buffer, self.space.end(), read_rest) {
                self.outcome
                    .record(Err(Error::input(format!("{fault}; restore the file, or write a new one"))));
                // Zeroing the buffer removes the heap's signature, so HDF5 gives up at once.
                buffer.fill(0);
            }
        }
    }

    fn read_unchecked(&self, is_raw_data: bool, address: u64, buffer: &mut [u8]) {
        self.outcome.record(self.disk(false).read_into(address, buffer));
        let mut state = lock(&self.state);
        state.unapplied.overlay(address, buffer);
        state.btrees.overlay(address, buffer);
        let held = state.sealed.iter().map(|sealed| &sealed.1).chain([&state.open]);
        held.for_each(|changes| changes.blocks.overlay(address, buffer));
        if !is_raw_data {
            state.copy_on_write.observe(address, buffer);
            state.btrees.observe(address, buffer);
        }
    }

    pub fn write(&self, is_raw_data: bool, address: u64, bytes: &[u8]) {
        let mut state = lock(&self.state);
        if address == 0 {
            state.superblock = Superblock::parse(bytes);
            return;
        }
        let stage =
            if is_raw_data { WriteOrder::Index } else { state.stage.max(WriteOrder::Shapes).of(bytes) };
        if !is_raw_data {
            state.copy_on_write.observe(address, bytes);
            state.btrees.observe(address, bytes);
        }
        if address < state.settled || !is_raw_data && BTrees::points_to_nodes(bytes) {
            state.open.blocks.insert(address, stage, bytes);
        }
        if address >= state.settled {
            self.outcome.record(self.disk(false).write(address, bytes));
        }
    }

    /// Refreshes this host's cached view of the file. Call this before reading chunks that ranks on other
    /// hosts have written and synced.
    pub fn refresh(&self) {
        fresh::refresh(&self.file);
    }

    /// Removes what lies past the last commit. No rank may be writing.
    pub fn trim(&self) -> Result<()> {
        self.hold_back_all();
        self.refresh();
        self.disk(false).cut_to(lock(&self.state).size).map(drop)
    }

    /// Copies a chunk to new file space, which nothing points to. Returns the extent of the copy.
    pub(crate) fn duplicate(&self, chunk: Extent) -> Result<Extent> {
        let address = self.space.reserve(chunk.size.into(), 1);
        self.disk(false).copy(chunk, address)?;
        Ok(Extent { address, ..chunk })
    }

    /// Holds back everything that HDF5 writes from now on, for example while it closes the file. No commit
    /// will point to those writes, and a write past the file size limit would end the caller's process.
    pub fn hold_back_all(&self) {
        lock(&self.state).settled = u64::MAX;
    }

    /// Notes that the bytes at `from`, once written, belong at `to`.
    pub(crate) fn move_later(&self, from: Extent, to: u64) {
        lock(&self.state).open.moves.insert(to, from);
    }

    /// Returns the table of slots that the file's last commit has left, if there is one.
    pub fn load_slot_table(&self) -> Result<Option<Vec<u8>>> {
        let state = &mut *lock(&self.state);
        state.committer.load_slot_table(self.disk(false), state.size)
    }

    /// Has the commit of the open transaction replace the file's table of slots.
    pub fn set_slot_table(&self, table: Vec<u8>) {
        lock(&self.state).open.slot_table = Some(table);
    }

    /// Has the shapes that HDF5 writes from now on committed in `stage`.
    pub fn begin_stage(&self, stage: WriteOrder) {
        lock(&self.state).stage = stage;
    }

    /// Ends a stage. HDF5 must just have been flushed, so that it has no more to write to the new blocks.
    pub fn end_stage(&self) {
        let mut state = lock(&self.state);
        state.stage = WriteOrder::Shapes;
        state.settled = self.space.end();
    }

    /// Ends the open transaction, and queues it for commit as `epoch`. HDF5 must just have been flushed.
    pub fn seal(&self, epoch: Epoch, shrinks: bool) {
        let mut state = lock(&self.state);
        let changes = Transaction { shrinks, ..std::mem::take(&mut state.open) };
        state.sealed.push_back((epoch, changes));
    }

    /// Does the first half of [`commit`](Self::commit), which changes nothing that a reader sees.
    pub fn prepare(&self, last: u64, sync: bool, is_seen: bool) -> Result<()> {
        let state = &mut *lock(&self.state);
        self.store_journal(state, last, sync, is_seen)?;
        if let Some((_, Some(journal))) = &state.prepared {
            state.unapplied = journal.blocks();
        }
        Ok(())
    }

    /// Commits the sealed epochs up to number `last` as one transaction, or the epochs that have been prepared.
    /// Returns the last of those epochs and the file's size, or `None` if there are no such epochs.
    pub fn commit(&self, last: u64, sync: bool, is_seen: bool) -> Result<Option<(Epoch, u64)>> {
        let state = &mut *lock(&self.state);
        if state.prepared.is_none() {
            self.store_journal(state, last, sync, is_seen)?;
        }
        let Some((epoch, journal)) = state.prepared.take() else { return Ok(None) };
        journal.map_or(Ok(()), |journal| journal.apply(self.disk(sync)))?;
        state.unapplied = Blocks::default();
        Ok(Some((epoch, state.size)))
    }

    fn store_journal(&self, state: &mut HeldWrites, last: u64, sync: bool, is_seen: bool) -> Result<()> {
        self.check()?;
        let due = state.sealed.iter().take_while(|sealed| sealed.0.number <= last).count();
        let merged = state.sealed.drain(..due).reduce(|(_, mut changes), (epoch, later)| {
            changes.absorb(later);
            (epoch, changes)
        });
        let Some((epoch, mut changes)) = merged else { return Ok(()) };
        if !changes.moves.is_empty() {
            self.refresh();
        }
        let superblock =
            state.superblock.ok_or_else(|| Error::internal("HDF5 made a superblock of another kind"))?;
        let disk = self.disk(sync);
        let mut journal = None;
        state.size = match is_seen {
            true if changes.is_empty() => state.size,
            true => {
                state.btrees.prepare(disk, &self.space, &mut changes.blocks)?;
                let prepared =
                    state.committer.prepare(disk, &self.space, superblock, changes, &mut state.copy_on_write);
                journal.insert(prepared?).end
            }
            false => state.committer.commit_unseen(disk, &self.space, superblock, changes)?,
        };
        state.prepared = Some((epoch, journal));
        Ok(())
    }
}
