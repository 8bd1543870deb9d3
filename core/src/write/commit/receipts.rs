//! Commits that need no further call from the program.
//!
//! Rank 0 commits an epoch once it knows that every rank has synced its bytes. Ranks say so over MPI at
//! the start of each call, but a background thread may not use MPI. So a rank that has had no call for a
//! while leaves a *receipt* in its slot of the lock file, and a thread on rank 0 collects those.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::relay::Relay;
use super::slots::{Receipt, Slots};
use crate::comm::{Communicator, Node};
use crate::error::Result;
use crate::format::writing::queue::WriteProgress;
use crate::format::writing::{ChunkWriter, MetadataThread};
use crate::system::lock;
use crate::system::worker::{FirstFailure, Ticker};

const TICK: Duration = Duration::from_millis(500);
/// When a file is dropped with no collective close, a rank waits this long for the others' receipts.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// The number in these receipts is the last epoch whose bytes from the rank are safe.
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
    /// What takes the commits further, if the output is a set.
    relay: Option<Relay>,
}

impl ReceiptState {
    fn own(&self) -> Receipt {
        // A failure is recorded after the last epoch that it leaves whole, so it is read first.
        let has_failed = self.outcome.check().is_err();
        Receipt { number: self.progress.written(), has_failed }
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
            self.relay.iter().for_each(|relay| relay.tick(own.number));
            return;
        };
        metadata.beat();
        self.learn(0, own);
        if before.number > self.least_known().number {
            self.collect(before.number, own.number);
        }
        match &self.relay {
            Some(relay) => relay.tick(self.least_known().number),
            None => metadata.commit(self.least_known().number),
        }
    }

    /// Reads the receipts of the ranks that are not known to have reached `goal`. It stops at a rank that
    /// holds up every commit, or has not reached `overdue`.
    fn collect(&self, overdue: u64, goal: u64) {
        self.slots.refresh();
        let least = self.least_known().number;
        let known = lock(&self.known).clone();
        for (rank, known) in known.into_iter().enumerate().filter(|(_, known)| known.number < goal) {
            let receipt = self.slots.read(rank).unwrap_or_default().max(known);
            self.learn(rank, receipt);
            if receipt.number <= least && receipt.number < overdue && !receipt.has_failed {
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
        writer: &mut dyn ChunkWriter,
        metadata: Option<MetadataThread>,
    ) -> Result<Self> {
        let entries = if metadata.is_some() { comm.size() } else { 1 };
        let joint = writer.parts().map(|parts| parts.joint_commit());
        let queue = writer.queue();
        let [slots, second_slots] = Slots::new(queue.progress.lock.clone(), secret, node);
        let shared = Arc::new(ReceiptState {
            slots,
            rank: comm.rank(),
            progress: queue.progress.clone(),
            outcome: queue.outcome.clone(),
            wanted: AtomicU64::new(0),
            known: Mutex::new(vec![Receipt::default(); entries]),
            metadata,
            relay: joint.map(|joint| Relay::new(joint, second_slots, comm.rank())),
        });
        let (ticking, mut before) = (shared.clone(), Receipt::default());
        let tick = move || ticking.tick(std::mem::replace(&mut before, ticking.own()));
        Ok(Self { shared, ticker: Some(Ticker::start("gpuwrite-commit", TICK, tick)?) })
    }

    /// Returns this rank's part in the joint commits, if the output is a set.
    pub fn relay(&self) -> Option<&Relay> {
        self.shared.relay.as_ref()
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
        self.shared.learn(0, Receipt { number: written, has_failed: false });
    }

    /// For rank 0: notes what each rank has said over MPI, and returns the last epoch that all have written.
    pub fn note_heard(&self, ranks: impl Iterator<Item = u64>) -> u64 {
        for (known, written) in lock(&self.shared.known).iter_mut().zip(ranks) {
            known.number = known.number.max(written);
        }
        self.shared.least_known().number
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
        let is_settled = |receipt: Receipt| receipt.number >= wanted || receipt.has_failed;
        while !is_settled(shared.own()) {
            std::thread::sleep(POLL);
        }
        let started = Instant::now();
        shared.tick(shared.own());
        let is_done = || {
            let least = if shared.rank == 0 { shared.least_known() } else { shared.own() };
            is_settled(least) && shared.relay.as_ref().is_none_or(|relay| relay.is_settled(least.number))
        };
        while !is_done() && started.elapsed() < PATIENCE {
            std::thread::sleep(POLL);
            shared.tick(shared.own());
        }
        shared.relay.iter().for_each(Relay::leave);
    }
}
