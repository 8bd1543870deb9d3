//! Commits that need no further call from the program.
//!
//! Rank 0 commits an epoch once it knows that every rank has synced its bytes. Ranks say so over MPI at
//! the start of each call, but a background thread may not use MPI. So a rank that has had no call for a
//! while leaves a *receipt* in its slot of the lock file, and a thread on rank 0 collects those.
//!
//! A receipt has the epoch's number, and a checksum that depends on a secret of the job. A read that
//! is stale or torn therefore gives an earlier receipt or none, which can only delay a commit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::comm::{Communicator, Node};
use crate::error::Result;
use crate::format::writing::MetadataThread;
use crate::format::writing::queue::{Queue, WriteProgress};
use crate::storage::lock::Lock;
use crate::storage::{fresh, lease};
use crate::system::lock;
use crate::system::worker::{FirstFailure, Ticker};

const TICK: Duration = Duration::from_millis(500);
/// When a file is dropped with no collective close, rank 0 waits this long for the others' receipts.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// How far a rank has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Receipt {
    /// The last epoch whose bytes from this rank are safe.
    written: u64,
    /// Whether the rank has failed, so that it will come no further.
    has_failed: bool,
}

/// The ranks' slots in the lock file.
struct Slots {
    lock: Arc<Lock>,
    secret: u64,
    /// Hosts cache whole pages, so ranks on different hosts have a page each.
    stride: u64,
}

impl Slots {
    const BYTES: usize = 24;

    fn address(&self, rank: usize) -> u64 {
        lease::BYTES.next_multiple_of(self.stride) + rank as u64 * self.stride
    }

    fn encode(&self, rank: usize, receipt: Receipt) -> [u64; 3] {
        let mut checksum = DefaultHasher::new();
        (self.secret, rank, receipt).hash(&mut checksum);
        [receipt.written, receipt.has_failed.into(), checksum.finish()]
    }

    fn write(&self, rank: usize, receipt: Receipt) -> bool {
        let numbers = self.encode(rank, receipt);
        lease::publish(self.lock.file(), bytemuck::bytes_of(&numbers), self.address(rank)).is_ok()
    }

    fn read(&self, rank: usize) -> Option<Receipt> {
        let mut bytes = [0; Self::BYTES];
        self.lock.file().read_exact_at(&mut bytes, self.address(rank)).ok()?;
        let numbers: [u64; 3] = bytemuck::cast(bytes);
        let receipt = Receipt { written: numbers[0], has_failed: numbers[1] != 0 };
        (numbers == self.encode(rank, receipt)).then_some(receipt)
    }
}

struct ReceiptState {
    slots: Slots,
    rank: usize,
    progress: Arc<WriteProgress>,
    outcome: FirstFailure,
    /// The last epoch that the program has asked to commit.
    wanted: AtomicU64,
    /// What rank 0 has been told, by rank. Any other rank has one entry, with what it has told rank 0 itself.
    /// So entry 0 is always this rank's own.
    known: Mutex<Vec<Receipt>>,
    /// The thread that commits. Only rank 0 has one.
    metadata: Option<MetadataThread>,
}

impl ReceiptState {
    fn own(&self) -> Receipt {
        // A failure is recorded after the last epoch that it leaves whole, so it is read first.
        let has_failed = self.outcome.check().is_err();
        Receipt { written: self.progress.written(), has_failed }
    }

    fn learn(&self, entry: usize, receipt: Receipt) {
        let known = &mut lock(&self.known)[entry];
        *known = receipt.max(*known);
    }

    fn least_known(&self) -> Receipt {
        lock(&self.known).iter().copied().min().unwrap_or_default()
    }

    /// Acts on what this rank had written at the tick `before`, unless a call has done so since. A program
    /// that makes calls often thus causes no I/O here.
    fn tick(&self, before: Receipt) {
        let own = self.own();
        let Some(metadata) = &self.metadata else {
            if before > self.least_known() && self.slots.write(self.rank, own) {
                self.learn(0, own);
            }
            return;
        };
        metadata.beat();
        self.learn(0, own);
        if before.written > self.least_known().written {
            self.collect(before.written, own.written);
        }
        metadata.commit(self.least_known().written);
    }

    /// Reads the receipts of the ranks that are not known to have reached `goal`. It stops at a rank that
    /// holds up every commit, or has not reached `overdue`.
    fn collect(&self, overdue: u64, goal: u64) {
        fresh::refresh(self.slots.lock.file());
        let least = self.least_known().written;
        let known = lock(&self.known).clone();
        for (rank, known) in known.into_iter().enumerate().filter(|(_, known)| known.written < goal) {
            let receipt = self.slots.read(rank).unwrap_or_default().max(known);
            self.learn(rank, receipt);
            if receipt.written <= least && receipt.written < overdue && !receipt.has_failed {
                return;
            }
        }
    }
}

/// Keeps one rank's part in a file's commits going between calls.
pub(super) struct AutoCommit {
    shared: Arc<ReceiptState>,
    ticker: Option<Ticker>,
}

impl AutoCommit {
    pub fn start(
        comm: &Communicator,
        node: Node,
        secret: u64,
        queue: &Queue,
        metadata: Option<MetadataThread>,
    ) -> Result<Self> {
        let entries = if metadata.is_some() { comm.size() } else { 1 };
        let stride = node.alignment.max(Slots::BYTES as u64);
        let shared = Arc::new(ReceiptState {
            slots: Slots { lock: queue.progress.lock.clone(), secret, stride },
            rank: comm.rank(),
            progress: queue.progress.clone(),
            outcome: queue.outcome.clone(),
            wanted: AtomicU64::new(0),
            known: Mutex::new(vec![Receipt::default(); entries]),
            metadata,
        });
        let (ticking, mut before) = (shared.clone(), Receipt::default());
        let tick = move || ticking.tick(std::mem::replace(&mut before, ticking.own()));
        Ok(Self { shared, ticker: Some(Ticker::start("gpuwrite-commit", TICK, tick)?) })
    }

    /// Notes that the program has asked for the epochs up to `number` to be committed.
    pub fn want(&self, number: u64) {
        self.shared.wanted.store(number, Ordering::Relaxed);
    }

    pub fn wanted(&self) -> u64 {
        self.shared.wanted.load(Ordering::Relaxed)
    }

    /// Notes that rank 0 has heard from this rank, over MPI, that it has `written` so far.
    pub fn note_told(&self, written: u64) {
        self.shared.learn(0, Receipt { written, has_failed: false });
    }

    /// For rank 0: notes what each rank has said over MPI, and returns the last epoch that all have written.
    pub fn note_heard(&self, ranks: impl Iterator<Item = u64>) -> u64 {
        for (known, written) in lock(&self.shared.known).iter_mut().zip(ranks) {
            known.written = known.written.max(written);
        }
        self.shared.least_known().written
    }

    /// Stops the background commits for a collective close, which commits by itself.
    pub fn stop(mut self) {
        self.ticker = None;
    }
}

/// The ranks are not closing the file together, but what the program has asked to commit is still committed.
impl Drop for AutoCommit {
    fn drop(&mut self) {
        if self.ticker.take().is_none() || std::thread::panicking() {
            return;
        }
        let shared = &*self.shared;
        let wanted = shared.wanted.load(Ordering::Relaxed);
        let is_settled = |receipt: Receipt| receipt.written >= wanted || receipt.has_failed;
        while !is_settled(shared.own()) {
            std::thread::sleep(POLL);
        }
        let started = Instant::now();
        shared.tick(shared.own());
        while shared.rank == 0 && !is_settled(shared.least_known()) && started.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
            shared.tick(shared.own());
        }
    }
}
