//! What `shim.c` hands over with each call.

use std::ffi::{c_int, c_longlong, c_void};

/// The struct `Thread` of `shim.c`.
#[repr(C)]
struct Thread {
    stream: *mut c_void,
    has_stream: c_int,
    placeholder: *const c_void,
    offset: c_longlong,
}

/// The start of the struct `Site` of `shim.c`, which lives for ever.
#[repr(C)]
pub struct Site {
    next: *const c_void,
    pub library: *mut c_void,
    _work: *const c_void,
    thread: extern "C" fn() -> *mut Thread,
    find_file: extern "C" fn(*const c_void, &mut isize) -> c_int,
}

impl Site {
    /// Returns the function that the call would have reached without gpuwrite.
    ///
    /// # Safety
    /// `F` must be that function's type.
    pub unsafe fn next<F: Copy>(&self) -> F {
        // SAFETY: passed on from the caller.
        unsafe { std::mem::transmute_copy(&self.next) }
    }

    /// Returns the CUDA stream that the program has named for this thread.
    pub fn stream(&self) -> Option<*mut c_void> {
        // SAFETY: the shim returns this thread's own struct.
        let thread = unsafe { (self.thread)().read() };
        (thread.has_stream != 0).then_some(thread.stream)
    }

    /// Returns the communicator with which `file` was opened, if it is an open `MPI_File`.
    pub fn communicator_of(&self, file: *const c_void) -> Option<isize> {
        let mut comm = 0;
        ((self.find_file)(file, &mut comm) != 0).then_some(comm)
    }

    /// Runs `work`, during which a write of `placeholder` through MPI-IO is skipped. Returns that write's offset
    /// in the file, if there was one.
    pub fn skipping<T>(&self, placeholder: &[u8], work: impl FnOnce() -> T) -> (T, Option<u64>) {
        let thread = (self.thread)();
        // SAFETY: the struct is this thread's own, and no reference to it is held while `work` runs.
        unsafe {
            ((*thread).placeholder, (*thread).offset) = (placeholder.as_ptr().cast(), -1);
            let outcome = work();
            (*thread).placeholder = std::ptr::null();
            (outcome, u64::try_from((*thread).offset).ok())
        }
    }
}
