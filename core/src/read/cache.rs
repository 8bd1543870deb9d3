//! The chunk cache, which keeps the chunks that small reads have decoded. A process has one, so that its size
//! does not grow with the number of open files.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use h5::ForkDelay;

use crate::codec::Budget;
use crate::codec::decode::DecodedChunk;
use crate::format::reading::{ChunkFile, ChunkLocation};
use crate::system::lock;

/// The memory that an entry takes apart from its chunk's bytes.
const ENTRY_BYTES: u64 = 256;

/// Returns the most bytes that the cache may hold after a read with this budget.
pub(super) fn capacity(budget: Budget) -> u64 {
    budget.0 / 16
}

/// What a read has found at one place in a dataset's grid of chunks.
#[derive(Clone)]
pub(super) enum Content {
    /// No chunk is stored.
    Absent,
    /// The chunk has no filters, so the system's page cache has its elements already.
    Unfiltered(Arc<dyn ChunkFile>, ChunkLocation),
    Decoded(Arc<DecodedChunk>),
}

/// The condition under which an entry is still true.
#[derive(Clone)]
pub(super) enum Proof {
    /// The file still has this [generation](crate::format::reading::Source::generation).
    Generation(u64),
    /// The file still has this filter mask and these bytes for the chunk.
    Stored(u32, Arc<Vec<u8>>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub content: Content,
    pub proof: Proof,
}

impl Entry {
    fn bytes(&self) -> u64 {
        let decoded = if let Content::Decoded(chunk) = &self.content { chunk.capacity() } else { 0 };
        let stored = if let Proof::Stored(_, bytes) = &self.proof { bytes.capacity() } else { 0 };
        ENTRY_BYTES + (decoded + stored) as u64
    }
}

/// The number of a dataset's [`CachedChunks`], and the number of a chunk.
type Key = (u64, u64);

struct Cache {
    /// The entries, each with the time of its last use.
    entries: BTreeMap<Key, (Entry, u64)>,
    bytes: u64,
    clock: u64,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache::new());

/// Runs `work` on the cache. Forks wait meanwhile, so that a child never finds the cache locked.
fn with_cache<T>(work: impl FnOnce(&mut Cache) -> T) -> T {
    let _delay = ForkDelay::begin();
    work(&mut lock(&CACHE))
}

impl Cache {
    const fn new() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, clock: 0 }
    }

    fn get(&mut self, key: Key) -> Option<Entry> {
        let (entry, used) = self.entries.get_mut(&key)?;
        self.clock += 1;
        *used = self.clock;
        Some(entry.clone())
    }

    fn remove(&mut self, key: Key) {
        if let Some((entry, _)) = self.entries.remove(&key) {
            self.bytes -= entry.bytes();
        }
    }

    fn insert(&mut self, key: Key, entry: Entry, capacity: u64) {
        self.remove(key);
        self.bytes += entry.bytes();
        self.clock += 1;
        self.entries.insert(key, (entry, self.clock));
        if self.bytes <= capacity {
            return;
        }
        // A sixteenth is freed at once, so that many insertions share the cost of the sort.
        let mut by_age = Vec::from_iter(self.entries.iter().map(|(&key, &(_, used))| (used, key)));
        by_age.sort_unstable();
        for (_, key) in by_age {
            if self.bytes <= capacity - capacity / 16 {
                break;
            }
            self.remove(key);
        }
    }
}

/// One open dataset's part of the cache. Its entries leave the cache when it is dropped.
pub(super) struct CachedChunks {
    number: u64,
    is_used: AtomicBool,
}

impl CachedChunks {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { number: NEXT.fetch_add(1, Ordering::Relaxed), is_used: AtomicBool::new(false) }
    }

    pub fn get(&self, chunk: u64) -> Option<Entry> {
        with_cache(|cache| cache.get((self.number, chunk)))
    }

    /// Adds or replaces an entry. The least recently used entries of any dataset make room for it.
    pub fn insert(&self, chunk: u64, entry: Entry, budget: Budget) {
        self.is_used.store(true, Ordering::Relaxed);
        with_cache(|cache| cache.insert((self.number, chunk), entry, capacity(budget)));
    }
}

impl Drop for CachedChunks {
    fn drop(&mut self) {
        if !*self.is_used.get_mut() {
            return;
        }
        with_cache(|cache| {
            let own = cache.entries.range((self.number, 0)..=(self.number, u64::MAX));
            for key in Vec::from_iter(own.map(|(&key, _)| key)) {
                cache.remove(key);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_entries_leave_a_full_cache() {
        let entry = |bytes: u64| Entry {
            content: Content::Absent,
            proof: Proof::Stored(0, Arc::new(vec![0; (bytes - ENTRY_BYTES) as usize])),
        };
        let mut cache = Cache::new();
        for chunk in 0..100 {
            cache.insert((0, chunk), entry(1000), 16_000);
            assert!(cache.get((0, 0)).is_some() && cache.get((0, chunk)).is_some());
            assert!(cache.bytes <= 16_000 && cache.bytes == 1000 * cache.entries.len() as u64);
        }
        assert!(cache.get((0, 86)).is_some() && cache.get((0, 84)).is_none());
        cache.insert((1, 0), entry(20_000), 16_000);
        assert_eq!((cache.bytes, cache.entries.len()), (0, 0));
    }
}
