//! The edge to the operating system: threads, signals, free memory, and the raw calls of libc and Lustre.

pub(crate) mod calls;
pub(crate) mod lustre;
pub(crate) mod mapped;
pub mod memory;
pub(crate) mod pool;
pub mod profile;
pub mod shield;
pub mod signals;
pub(crate) mod worker;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

/// Returns a random number that no other job draws, and that is not 0. It is seeded by the system and by the
/// time, so forked processes draw different numbers too.
pub(crate) fn unique_number() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now())).max(1)
}

/// Locks a mutex whether or not a thread panicked with it: that panic is reported as an error.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
