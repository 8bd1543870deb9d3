//! What every call shares: releasing the GIL, exceptions, the log, and surviving a fork.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuwrite::{Error, ErrorKind};
use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::exceptions::{PyBlockingIOError, PyFileExistsError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// Runs `work` without the GIL. Locks are taken only in here, so no thread waits for a lock while it holds
/// the GIL.
pub fn call<T: Send>(py: Python<'_>, work: impl FnOnce() -> gpuwrite::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| catch_unwind(AssertUnwindSafe(work)));
    // An exception from a log handler is not raised, because only this rank would see it.
    pass_on_log(py).unwrap_or_else(|error| error.write_unraisable(py, None));
    outcome
        .map_err(|_| PyRuntimeError::new_err("the call panicked; this is a fault in gpuwrite"))?
        .map_err(exception)
}

/// Returns the error that carries a `pickled` exception to the other ranks.
pub fn refusal(pickled: Vec<u8>) -> Error {
    invalid("Python has raised an exception").with_payload(Some(pickled))
}

/// Returns the exception that another rank has given to [`refusal`], if `error` carries one.
fn unpickled(error: &Error) -> Option<PyErr> {
    let pickled = error.payload()?;
    Python::attach(|py| {
        let raised = py.import("pickle").ok()?.call_method1("loads", (pickled,)).ok()?;
        if error.kind() == ErrorKind::Communication {
            let note = "Some ranks have left the file, so what was not committed is given up.";
            raised.call_method1("add_note", (note,)).ok()?;
        }
        Some(PyErr::from_value(raised))
    })
}

pub fn exception(error: Error) -> PyErr {
    if let Some(raised) = unpickled(&error) {
        return raised;
    }
    let message = error.to_string();
    match error.kind() {
        _ if error.is_disagreement() => PyValueError::new_err(message),
        ErrorKind::Invalid => PyValueError::new_err(message),
        // Given an error number, Python picks the subclass, such as `PermissionError`.
        ErrorKind::Input | ErrorKind::Io => match error_number(&message) {
            Some(number) => PyOSError::new_err((number, message)),
            None => PyOSError::new_err(message),
        },
        ErrorKind::Exists => PyFileExistsError::new_err(message),
        ErrorKind::Busy => PyBlockingIOError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Extracts `errno` from a message. An error may have come from another rank, so only the text of the
/// `std::io::Error` is left.
fn error_number(message: &str) -> Option<i32> {
    message.rsplit_once("(os error ")?.1.split_once(')')?.0.parse().ok()
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A logger that keeps messages until a call returns. A background thread must not wait for the GIL, since
/// the GIL's holder may be waiting for that thread to end.
struct Messages {
    /// The process whose messages these are.
    process: AtomicU32,
    waiting: Mutex<Vec<(Level, String)>>,
    /// Whether a message may be waiting. Most calls find none, and then need no lock and no system call.
    has_news: AtomicBool,
}

static MESSAGES: Messages = Messages {
    process: AtomicU32::new(0),
    waiting: Mutex::new(Vec::new()),
    has_news: AtomicBool::new(false),
};

impl Messages {
    /// Locks the waiting messages. Returns None in a forked child that finds the lock held, perhaps by a
    /// thread that only its parent has.
    fn lock(&self) -> Option<MutexGuard<'_, Vec<(Level, String)>>> {
        let process = std::process::id();
        if self.process.load(Ordering::Acquire) == process {
            return Some(lock(&self.waiting));
        }
        let mut waiting = self.waiting.try_lock().ok()?;
        // The parent passes on its own messages.
        if self.process.swap(process, Ordering::AcqRel) != process {
            waiting.clear();
        }
        Some(waiting)
    }
}

impl Log for Messages {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("gpuwrite")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata())
            && let Some(mut waiting) = self.lock()
        {
            waiting.push((record.level(), record.args().to_string()));
            self.has_news.store(true, Ordering::Release);
        }
    }

    fn flush(&self) {}
}

pub fn start_log() {
    if log::set_logger(&MESSAGES).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

fn pass_on_log(py: Python<'_>) -> PyResult<()> {
    if !MESSAGES.has_news.swap(false, Ordering::AcqRel) {
        return Ok(());
    }
    let messages = MESSAGES.lock().map(|mut waiting| std::mem::take(&mut *waiting));
    for (level, text) in messages.unwrap_or_default() {
        let logger = py.import("logging")?.call_method1("getLogger", ("gpuwrite",))?;
        logger.call_method1("log", (50 - 10 * level as usize, "%s", text))?;
    }
    Ok(())
}

/// A value that a forked process neither uses nor drops. Otherwise the child would wait for threads that it
/// does not have, and remove its parent's files.
pub struct Unforked<T> {
    value: ManuallyDrop<T>,
    process: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), process: std::process::id() }
    }

    pub fn get(&self) -> gpuwrite::Result<&T> {
        let is_ours = self.process == std::process::id();
        is_ours
            .then(|| self.value.deref())
            .ok_or_else(|| invalid("a forked process cannot write its parent's file"))
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            // SAFETY: this is the last use of the value.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
