//! Catches the signals that ask a job to stop, and blocks the signal for the file size limit during writes.

use std::ffi::c_int;
use std::mem::{MaybeUninit, zeroed};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

use serde::{Deserialize, Serialize};

use super::lock;

/// The urgency with which a job has been asked to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stop {
    #[default]
    No,
    /// SIGUSR1: the time limit is near.
    Soon,
    /// SIGTERM: SIGKILL is about to follow.
    Now,
}

const STOP_SIGNALS: [c_int; 2] = [libc::SIGUSR1, libc::SIGTERM];

static CAUGHT: AtomicU8 = AtomicU8::new(0);
/// The number of live catchers, and the signal actions that the first one replaced.
static CATCHERS: Mutex<(usize, Vec<libc::sigaction>)> = Mutex::new((0, Vec::new()));

extern "C" fn note(signal: c_int) {
    CAUGHT.fetch_max(if signal == libc::SIGTERM { 2 } else { 1 }, Ordering::Relaxed);
}

/// A guard that catches the stop signals. While one exists, the signals are only noted. Afterwards they do
/// what they did before.
pub struct Catcher(());

impl Catcher {
    pub fn install() -> Self {
        let mut catchers = lock(&CATCHERS);
        if catchers.0 == 0 {
            CAUGHT.store(0, Ordering::Relaxed);
            // SAFETY: all zeros is a valid action, and the handler only stores to an atomic.
            let replace = |signal| unsafe {
                let (mut ours, mut theirs): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
                ours.sa_sigaction = note as extern "C" fn(c_int) as usize;
                ours.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal, &ours, &mut theirs);
                theirs
            };
            catchers.1 = STOP_SIGNALS.map(replace).to_vec();
        }
        catchers.0 += 1;
        Self(())
    }

    pub fn caught(&self) -> Stop {
        [Stop::No, Stop::Soon, Stop::Now][usize::from(CAUGHT.load(Ordering::Relaxed))]
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        let mut catchers = lock(&CATCHERS);
        catchers.0 -= 1;
        if catchers.0 == 0 {
            for (signal, action) in STOP_SIGNALS.into_iter().zip(&catchers.1) {
                // SAFETY: this is the action that the signal had.
                unsafe { libc::sigaction(signal, action, std::ptr::null_mut()) };
            }
        }
    }
}

/// A guard that blocks SIGXFSZ on this thread, so that a write past the file size limit fails instead of
/// ending the process.
pub(crate) struct HeldBack {
    signal: libc::sigset_t,
    before: libc::sigset_t,
}

impl HeldBack {
    pub fn file_size_signal() -> Self {
        let (mut signal, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: `sigemptyset` initialises `signal`, and `pthread_sigmask`, given valid arguments,
        // initialises `before`.
        unsafe {
            libc::sigemptyset(signal.as_mut_ptr());
            libc::sigaddset(signal.as_mut_ptr(), libc::SIGXFSZ);
            libc::pthread_sigmask(libc::SIG_BLOCK, signal.as_ptr(), before.as_mut_ptr());
            Self { signal: signal.assume_init(), before: before.assume_init() }
        }
    }
}

impl Drop for HeldBack {
    fn drop(&mut self) {
        // SAFETY: both sets are valid. A time of zero takes a pending signal without waiting for one.
        unsafe {
            libc::sigtimedwait(&self.signal, std::ptr::null_mut(), &zeroed());
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut());
        }
    }
}

/// Makes the process ignore `signal` from now on. Only a program may call this, never a library.
#[doc(hidden)]
pub fn ignore_signal(signal: i32) {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}
