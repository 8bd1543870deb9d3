//! The things that cross back into C: statuses, messages and the log. Panics never cross.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::sync::{Mutex, PoisonError};

use gpuwrite::{ErrorKind, Result};
use log::{LevelFilter, Log, Metadata, Record};

use crate::header::*;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Runs the body of a function that returns a status.
pub fn guarded(body: impl FnOnce() -> Result<()>) -> gpuwrite_status {
    let Err(error) = gpuwrite::shielded(body) else { return GPUWRITE_OK };
    // At the end of a thread or of the process there may be nowhere to keep the message.
    let _ = MESSAGE.try_with(|message| message.replace(c_string(&error.to_string())));
    match error.kind() {
        ErrorKind::Invalid => GPUWRITE_ERROR_INVALID,
        ErrorKind::Input => GPUWRITE_ERROR_INPUT,
        ErrorKind::Exists => GPUWRITE_ERROR_EXISTS,
        ErrorKind::Io => GPUWRITE_ERROR_IO,
        ErrorKind::Device => GPUWRITE_ERROR_DEVICE,
        ErrorKind::Communication => GPUWRITE_ERROR_COMMUNICATION,
        ErrorKind::Busy => GPUWRITE_ERROR_BUSY,
        _ => GPUWRITE_ERROR_INTERNAL,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuwrite_message() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuwrite_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The caller's log function, and the user pointer that is passed back to that function.
struct Callback(Mutex<(gpuwrite_log_function, usize)>);

static CALLBACK: Callback = Callback(Mutex::new((None, 0)));

impl Log for Callback {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        let message = c_string(&record.args().to_string());
        if let (Some(function), user) = *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: the caller gave this function for this purpose, and the lock keeps it to one thread.
            unsafe { function(record.level() as gpuwrite_log_level, message.as_ptr(), user as *mut c_void) }
        }
    }

    fn flush(&self) {}
}

#[unsafe(no_mangle)]
pub extern "C" fn gpuwrite_set_log(
    function: gpuwrite_log_function,
    level: gpuwrite_log_level,
    user: *mut c_void,
) {
    *CALLBACK.0.lock().unwrap_or_else(PoisonError::into_inner) = (function, user as usize);
    let _ = log::set_logger(&CALLBACK);
    // The header numbers the levels as the `log` crate does.
    log::set_max_level(
        LevelFilter::iter().nth(level as usize).unwrap_or(LevelFilter::Debug).min(LevelFilter::Debug),
    );
}
