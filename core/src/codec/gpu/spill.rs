//! The pinned host memory in which compressed bytes wait for storage when the device's budget is full.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::cuda::{Context, PinnedPages};
use crate::system::lock;
use crate::system::memory::{Claim, HostBudget};
use crate::system::worker::{FirstFailure, Worker};

/// The unit in which host memory is taken. A segment is unused when only the store refers to it.
struct Segment {
    pages: PinnedPages,
    _claim: Claim,
}

/// A range of a segment that belongs to one payload.
pub(super) struct HostPiece {
    segment: Arc<Segment>,
    start: usize,
    length: usize,
}

impl HostPiece {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies in the segment, and no other piece has any of it.
        unsafe { std::slice::from_raw_parts_mut(self.segment.pages.start().add(self.start), self.length) }
    }
}

struct Segments {
    context: Arc<Context>,
    budget: Arc<HostBudget>,
    bytes_each: usize,
    all: Mutex<Vec<Arc<Segment>>>,
    /// The number of segments that a series of writes like the latest would use.
    wanted: AtomicU64,
}

impl Segments {
    /// Adds a segment, unless the budget or the host has no memory for it.
    fn grow(&self) -> Option<Arc<Segment>> {
        let claim = self.budget.claim(self.bytes_each as u64)?;
        let pages = PinnedPages::new(&self.context, self.bytes_each).ok()?;
        let segment = Arc::new(Segment { pages, _claim: claim });
        lock(&self.all).push(segment.clone());
        Some(segment)
    }

    fn lacks_some(&self) -> bool {
        (lock(&self.all).len() as u64) < self.wanted.load(Ordering::Relaxed)
    }
}

/// Hands out pieces of host memory. The segments are kept for later writes, since pinning memory takes about as
/// long as writing it to a file.
pub(super) struct SpillStore {
    segments: Arc<Segments>,
    /// The latest segment, and the number of its bytes that are taken.
    latest: (Weak<Segment>, usize),
    /// The bytes that went to storage while a write waited for new segments. The next write will not wait, and
    /// so will need that much more memory.
    shortfall: u64,
    /// The thread that makes up for the shortfall.
    pinner: Option<Worker>,
}

impl SpillStore {
    pub fn new(context: Arc<Context>, budget: Arc<HostBudget>, piece_bytes: usize) -> Self {
        const PIECES_IN_SEGMENT: usize = 4;
        let bytes_each = PIECES_IN_SEGMENT * piece_bytes;
        let segments =
            Segments { context, budget, bytes_each, all: Mutex::default(), wanted: AtomicU64::new(0) };
        Self { segments: Arc::new(segments), latest: (Weak::new(), 0), shortfall: 0, pinner: None }
    }

    /// Returns a piece of this `length`, if the budget allows. `stored` counts the bytes that go to storage.
    pub fn take(&mut self, length: usize, stored: &AtomicU64) -> Option<HostPiece> {
        let fits = self.latest.1 + length <= self.segments.bytes_each;
        let (segment, start) = match self.latest.0.upgrade().filter(|_| fits) {
            Some(segment) => (segment, self.latest.1),
            None => (self.next_segment(stored)?, 0),
        };
        self.latest = (Arc::downgrade(&segment), (start + length).next_multiple_of(256));
        Some(HostPiece { segment, start, length })
    }

    fn next_segment(&mut self, stored: &AtomicU64) -> Option<Arc<Segment>> {
        let is_unused = |segment: &&Arc<Segment>| Arc::strong_count(segment) == 1;
        let all = lock(&self.segments.all);
        let in_use = all.len() - all.iter().filter(is_unused).count();
        let unused = all.iter().find(is_unused).cloned();
        drop(all);
        // The count is read without ordering, and the piece that was dropped last has been read by another thread.
        std::sync::atomic::fence(Ordering::Acquire);
        if in_use == 0 {
            self.shortfall = 0;
        }
        let segment = unused.or_else(|| {
            let before = stored.load(Ordering::Relaxed);
            self.segments.grow().inspect(|_| self.shortfall += stored.load(Ordering::Relaxed) - before)
        })?;
        let wanted = in_use as u64 + 1 + self.shortfall / self.segments.bytes_each as u64;
        self.segments.wanted.fetch_max(wanted, Ordering::Relaxed);
        if self.segments.lacks_some() {
            self.pin_in_background();
        }
        Some(segment)
    }

    fn pin_in_background(&mut self) {
        self.pinner = self.pinner.take().or_else(|| Worker::start("gpuwrite-pin").ok());
        let (Some(pinner), segments) = (&self.pinner, self.segments.clone()) else { return };
        pinner.submit(&FirstFailure::default(), move || {
            while segments.lacks_some() && segments.grow().is_some() {}
            Ok(())
        });
    }
}

impl Drop for SpillStore {
    fn drop(&mut self) {
        self.segments.wanted.store(0, Ordering::Relaxed);
    }
}
