//! Shields a program that calls in through a C interface from gpuwrite, and gpuwrite from that program.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use crate::error::{Error, Result};

/// Runs `body` with the usual floating-point settings, and catches any panic.
fn in_default_environment<T>(body: impl FnOnce() -> T) -> std::thread::Result<T> {
    unsafe extern "C" {
        fn gw_in_default_environment(work: unsafe extern "C" fn(*mut c_void), state: *mut c_void);
    }
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: this is the pointer to `work` below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let (mut body, mut outcome) = (Some(body), None);
    let mut work: &mut dyn FnMut() =
        &mut || outcome = body.take().map(|body| catch_unwind(AssertUnwindSafe(body)));
    // SAFETY: the C function passes this pointer to `call` once, before it returns, and no panic leaves
    // `work`.
    unsafe { gw_in_default_environment(call, std::ptr::from_mut(&mut work).cast()) };
    outcome.unwrap_or_else(|| Err(Box::new("a call was not made")))
}

/// Runs `body` with the usual floating-point settings, and turns a panic into an error. Only a shared library
/// with a C interface may call this, since it silences panics: such a library has its own copy of Rust's runtime.
pub fn shielded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| std::panic::set_hook(Box::new(|panic| log::error!("{panic}"))));
    in_default_environment(body).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("panic")))
    })
}
