//! Makes `fork` wait until no thread is using HDF5.
//!
//! A child inherits every lock, but only the thread that forked. If another thread held HDF5's global lock at
//! that moment, the child would wait for it for ever. Taking that lock around the fork is not enough, because
//! its release may hand it to a waiting thread that the child does not have.

use std::cell::{Cell, RefCell};
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Threads that delay forks hold this lock shared, and a forking thread holds it alone. Its release only wakes
/// the threads that wait, so it is free in the child.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static IS_DELAYING: Cell<bool> = const { Cell::new(false) };
    static HELD_FOR_FORK: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// While this guard lives, a `fork` on any other thread waits. So a child never inherits a lock that was taken
/// under the guard, and can go on reading the files that its parent has open.
///
/// New guards wait for a pending fork. The holder of a guard must therefore wait neither for the program's
/// threads nor for a thread that has yet to take a guard. One thread may hold several.
#[must_use]
pub struct ForkDelay(Option<RwLockReadGuard<'static, ()>>);

impl ForkDelay {
    /// Waits for any fork that has begun, and then holds back later ones.
    pub fn begin() -> Self {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| {
            // SAFETY: the handlers take no arguments, and the C library forgets them if this code is unloaded.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) };
        });
        if IS_DELAYING.replace(true) {
            return Self(None);
        }
        Self(Some(GATE.read().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl Drop for ForkDelay {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_DELAYING.set(false);
        }
    }
}

extern "C" fn before_fork() {
    // A driver may start a program from within a guard, and would then wait for itself.
    if !IS_DELAYING.get() {
        let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
        // The slot is gone only if the thread is ending.
        let _ = HELD_FOR_FORK.try_with(|held| held.replace(Some(gate)));
    }
}

extern "C" fn after_fork() {
    let _ = HELD_FOR_FORK.try_with(RefCell::take);
}
