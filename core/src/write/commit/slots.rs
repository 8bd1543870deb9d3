//! The ranks' slots in the lock file, through which their background threads pass each other *receipts*.
//!
//! A receipt has a number that only rises, and a checksum that depends on a secret of the job. A read that is
//! stale or torn therefore gives an earlier receipt or none.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::comm::Node;
use crate::storage::lock::Lock;
use crate::storage::{fresh, lease};

/// How far a rank has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Receipt {
    pub number: u64,
    /// Whether the rank will come no further.
    pub has_failed: bool,
}

/// One slot of each rank.
#[derive(Clone)]
pub(super) struct Slots {
    lock: Arc<Lock>,
    secret: u64,
    /// The address of rank 0's slot.
    start: u64,
    /// Hosts cache whole pages, so ranks on different hosts have a page each.
    stride: u64,
}

impl Slots {
    const BYTES: usize = 24;

    /// Returns the first and the second slots of the ranks.
    pub fn new(lock: Arc<Lock>, secret: u64, node: Node) -> [Self; 2] {
        let stride = node.alignment.max(2 * Self::BYTES as u64);
        let first = Self { lock, secret, start: lease::BYTES.next_multiple_of(stride), stride };
        [first.clone(), Self { start: first.start + Self::BYTES as u64, ..first }]
    }

    fn address(&self, rank: usize) -> u64 {
        self.start + rank as u64 * self.stride
    }

    fn encode(&self, rank: usize, receipt: Receipt) -> [u64; 3] {
        let mut checksum = DefaultHasher::new();
        (self.secret, self.address(rank), receipt).hash(&mut checksum);
        [receipt.number, receipt.has_failed.into(), checksum.finish()]
    }

    pub fn write(&self, rank: usize, receipt: Receipt) -> bool {
        let numbers = self.encode(rank, receipt);
        lease::publish(self.lock.file(), bytemuck::bytes_of(&numbers), self.address(rank)).is_ok()
    }

    /// Makes the next reads find what other hosts have written.
    pub fn refresh(&self) {
        fresh::refresh(self.lock.file());
    }

    pub fn read(&self, rank: usize) -> Option<Receipt> {
        let mut bytes = [0; Self::BYTES];
        self.lock.file().read_exact_at(&mut bytes, self.address(rank)).ok()?;
        let numbers: [u64; 3] = bytemuck::cast(bytes);
        let receipt = Receipt { number: numbers[0], has_failed: numbers[1] != 0 };
        (numbers == self.encode(rank, receipt)).then_some(receipt)
    }
}
