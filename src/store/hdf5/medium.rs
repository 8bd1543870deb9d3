//! The open file beneath our HDF5 driver, and its address space, which HDF5 shares with the ranks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::store::{Extent, output};
use crate::worker::{Outcome, lock};

/// Passed to `H5Dwrite_chunk` in place of the bytes that a rank writes itself.
pub(super) static ALREADY_WRITTEN: u8 = 0;

pub(in crate::store) struct Medium {
    file: File,
    /// The first address that has not been given out.
    free: Mutex<u64>,
    placing: Mutex<Placing>,
    moves: Mutex<Vec<(Extent, u64)>>,
    /// HDF5 cannot close a file cleanly after a failed write, so it is never told of one.
    outcome: Outcome,
}

#[derive(Default)]
struct Placing {
    offered: Option<Extent>,
    used: Option<u64>,
}

impl Medium {
    pub fn new(file: File) -> Self {
        Self {
            file,
            free: Mutex::new(0),
            placing: Mutex::default(),
            moves: Mutex::default(),
            outcome: Outcome::default(),
        }
    }

    /// Fails if any read or write has.
    pub fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    fn record(&self, action: &str, result: io::Result<()>) {
        self.outcome.record(result.map_err(|error| Error::io(action, error)));
    }

    /// Never waits for HDF5, so indexing cannot hold up the ranks.
    pub fn reserve(&self, bytes: u64, alignment: u64) -> u64 {
        let mut free = lock(&self.free);
        let address = free.next_multiple_of(alignment);
        *free = address + bytes;
        address
    }

    /// Has the file system set space aside, where it can, so that a full disk shows now.
    pub fn preallocate(&self, address: u64, bytes: u64) -> Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), address, bytes) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL) => Ok(()),
            Err(Errno::INTR) => self.preallocate(address, bytes),
            Err(error) => Err(Error::io("reserve space", io::Error::from(error))),
        }
    }

    /// Writes a chunk of rank 0's own making.
    pub fn append(&self, bytes: &[u8]) -> Result<Extent> {
        let extent = Extent { address: self.reserve(bytes.len() as u64, 1), size: bytes.len() as u32 };
        self.write(extent.address, bytes);
        self.check().map(|()| extent)
    }

    /// Runs `call` with `extent` as the answer to HDF5's next request for raw data of its size.
    /// Also returns the address at which HDF5 then wrote [`ALREADY_WRITTEN`].
    pub(super) fn offering<T>(&self, extent: Extent, call: impl FnOnce() -> T) -> (T, Option<u64>) {
        lock(&self.placing).offered = Some(extent);
        (call(), std::mem::take(&mut *lock(&self.placing)).used)
    }

    pub(super) fn allocate(&self, is_raw_data: bool, bytes: u64) -> u64 {
        let offered =
            lock(&self.placing).offered.take_if(|extent| is_raw_data && u64::from(extent.size) == bytes);
        offered.map_or_else(|| self.reserve(bytes, 1), |extent| extent.address)
    }

    pub(super) fn note_chunk_address(&self, address: u64) {
        lock(&self.placing).used = Some(address);
    }

    /// The end of the address space, as HDF5 is told it: one byte late. HDF5 grows a block that
    /// reaches the end by moving the end, which could take space that a rank has just been given.
    pub(super) fn end_for_hdf5(&self) -> u64 {
        let free = *lock(&self.free);
        if free == 0 { 0 } else { free + 1 }
    }

    pub(super) fn set_end(&self, address: u64) {
        *lock(&self.free) = address;
    }

    pub(super) fn length(&self) -> u64 {
        let length = self.file.metadata().map(|metadata| metadata.len());
        length.unwrap_or_else(|error| {
            self.record("find the file's size", Err(error));
            0
        })
    }

    /// Makes the file as long as its address space, which readers demand.
    pub(super) fn extend(&self) {
        // No space is given out meanwhile, so this cannot cut off what a rank has written.
        let free = lock(&self.free);
        self.record("extend the file", self.file.set_len(*free + 1));
    }

    /// What lies past the end of the file reads as zeros.
    pub(super) fn read(&self, mut address: u64, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            match self.file.read_at(buffer, address) {
                Ok(0) => return buffer.fill(0),
                Ok(count) => (address, buffer) = (address + count as u64, &mut buffer[count..]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return self.record("read the file's metadata", Err(error)),
            }
        }
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) {
        self.record("write", self.file.write_all_at(bytes, address));
    }

    /// Notes that the bytes at `from`, once written, belong at `to`.
    pub(super) fn move_later(&self, from: Extent, to: u64) {
        lock(&self.moves).push((from, to));
    }

    pub(super) fn apply_moves(&self) -> Result<()> {
        for (from, to) in std::mem::take(&mut *lock(&self.moves)) {
            let mut bytes = vec![0; from.size as usize];
            self.file
                .read_exact_at(&mut bytes, from.address)
                .map_err(|error| Error::io("read a chunk back", error))?;
            self.write(to, &bytes);
        }
        self.check()
    }

    /// Returns the file's size.
    pub(super) fn close(medium: Arc<Self>) -> Result<u64> {
        let medium =
            Arc::into_inner(medium).ok_or_else(|| Error::internal("HDF5 still has the file open"))?;
        let length = medium.length();
        output::close(medium.file).and(medium.outcome.check()).map(|()| length)
    }
}
