//! A file's address space, which HDF5 shares with the ranks. Each address is given out here only once.

use std::sync::{Mutex, MutexGuard};

use super::PAGE;
use crate::system::lock;

/// The allocator of a file's addresses. It has a mutex of its own, so indexing never holds up the ranks.
#[derive(Default)]
pub(crate) struct Space {
    end: Mutex<u64>,
}

impl Space {
    /// Returns the first address that has not been given out.
    pub fn end(&self) -> u64 {
        *lock(&self.end)
    }

    /// Returns that address for the caller to advance. Nothing else is allocated meanwhile.
    pub fn lock_end(&self) -> MutexGuard<'_, u64> {
        lock(&self.end)
    }

    pub fn set_end(&self, address: u64) {
        *lock(&self.end) = address;
    }

    pub fn reserve(&self, bytes: u64, alignment: u64) -> u64 {
        let mut end = lock(&self.end);
        let address = end.next_multiple_of(alignment);
        *end = address + bytes;
        address
    }

    /// Reserves space for a block that will be changed in place. A block that fits in a page does not cross a
    /// page boundary.
    pub fn reserve_block(&self, bytes: u64) -> u64 {
        let mut end = lock(&self.end);
        let straddles = bytes <= PAGE && *end % PAGE + bytes > PAGE;
        let address = if straddles { end.next_multiple_of(PAGE) } else { *end };
        *end = address + bytes;
        address
    }
}
