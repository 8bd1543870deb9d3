//! Checked calls into HDF5, their errors, and the owner of an identifier.
//!
//! HDF5 is not thread-safe, so every raw call is made within [`check`], which holds the library's lock. HDF5
//! itself refuses an identifier that is closed or of the wrong kind. That leaves a call's pointers for its
//! `SAFETY` comment to account for.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::ffi::{self, herr_t, hid_t};

/// The result of a call into HDF5.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of a failure, in HDF5's own words if HDF5 has reported it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// Returns the cause.
    pub fn message(&self) -> &str {
        &self.0
    }

    /// Puts `place` and a colon before the cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }

    /// Takes the innermost message of HDF5's error stack, which is the one that says what happened. The
    /// caller must have held the lock since the call that failed.
    fn from_stack() -> Self {
        unsafe extern "C" fn note(_: c_uint, frame: *const ffi::H5E_error2_t, cause: *mut c_void) -> herr_t {
            // SAFETY: HDF5 passes a frame, whose message is a C string or null, and the `cause` below.
            let (message, cause) = unsafe { (bytes_at((*frame).desc), &mut *cause.cast::<String>()) };
            let message = String::from_utf8_lossy(message);
            // When a filter is missing, the search for its plugin fails too, but the message about the filter
            // is the useful one.
            if cause.is_empty() || message.contains("not registered") {
                *cause = message.into_owned();
            }
            0
        }
        let mut cause = String::new();
        // SAFETY: the caller holds the lock, and `cause` outlives the walk.
        unsafe { ffi::H5Ewalk2(ffi::DEFAULT, ffi::H5E_WALK_UPWARD, Some(note), (&raw mut cause).cast()) };
        if cause.is_empty() { "unknown library error".into() } else { Self(cause) }
    }
}

impl From<String> for Error {
    fn from(cause: String) -> Self {
        Self(cause)
    }
}

impl From<&str> for Error {
    fn from(cause: &str) -> Self {
        Self(cause.to_owned())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

thread_local! {
    /// Whether HDF5 has called back into safe code, which must not change what HDF5 is working on.
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Makes one raw `call` under the library's lock. A negative result is a failure.
pub(crate) fn check<T: Default + PartialOrd>(call: impl FnOnce() -> T) -> Result<T> {
    if IS_IN_CALLBACK.get() {
        return Err("a callback may not call HDF5".into());
    }
    hdf5::sync::sync(|| {
        let status = call();
        if status < T::default() { Err(Error::from_stack()) } else { Ok(status) }
    })
}

/// Works like [`check`], for a call that returns only whether it has failed.
pub(crate) fn run(call: impl FnOnce() -> herr_t) -> Result<()> {
    check(call).map(drop)
}

/// Runs safe code for a C callback. A panic becomes an error, since it must not unwind through HDF5.
pub(crate) fn callback<T>(work: impl FnOnce() -> T) -> Result<T> {
    IS_IN_CALLBACK.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_IN_CALLBACK.set(false);
    outcome.map_err(|_| "a callback has panicked".into())
}

/// One reference to an identifier of any kind. Dropping the last reference closes what is identified.
pub(crate) struct Handle(hid_t);

impl Handle {
    /// Makes a raw `call` that returns a new identifier, and takes ownership of that identifier.
    pub fn new(call: impl FnOnce() -> hid_t) -> Result<Self> {
        check(call).map(Self)
    }

    pub fn id(&self) -> hid_t {
        self.0
    }

    /// Returns a second reference to the same identifier.
    pub fn share(&self) -> Result<Self> {
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Iinc_ref(self.0) }).map(|()| Self(self.0))
    }

    /// Works like dropping the handle, but reports a failure.
    pub fn close(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self).release()
    }

    fn release(&self) -> Result<()> {
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Idec_ref(self.0) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = self.release();
    }
}

pub(crate) fn c_string(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref()).map_err(|error| Error(error.to_string()))
}

/// Returns the bytes of a C string, or no bytes for a null pointer.
///
/// # Safety
/// `text` must be null, or a C string that stays unchanged for `'a`.
pub(crate) unsafe fn bytes_at<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller promises this.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Returns the bytes of `buffer` that come before its first zero.
pub(crate) fn until_nul(buffer: &[u8]) -> &[u8] {
    buffer.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Returns the output of a raw `call` that fills a buffer and returns the length of its whole output. `call`
/// is first given a null pointer and a size of 0, and then a buffer and that buffer's size.
pub(crate) fn sized_output(call: impl Fn(*mut c_char, usize) -> isize) -> Result<Vec<u8>> {
    let length = check(|| call(std::ptr::null_mut(), 0))? as usize;
    // A text needs one more byte for its terminator.
    let mut bytes = vec![0u8; length + 1];
    if length > 0 {
        check(|| call(bytes.as_mut_ptr().cast(), bytes.len()))?;
    }
    bytes.truncate(length);
    Ok(bytes)
}
