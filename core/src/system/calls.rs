//! System calls that neither the standard library nor rustix offers in the form that gpuwrite needs.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};

pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub(super) fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Closes `file` and reports any error, which dropping it would ignore.
pub(crate) fn close(file: File) -> io::Result<()> {
    // SAFETY: this function owns the descriptor, which is not used again.
    check(unsafe { libc::close(file.into_raw_fd()) })
}

/// Starts the write-back of a range, and does not wait for it.
pub(crate) fn start_write_back(file: &File, address: u64, bytes: u64) {
    // SAFETY: the call takes an open descriptor, and touches no memory.
    unsafe { libc::sync_file_range(file.as_raw_fd(), address as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE) };
}

pub(crate) fn effective_group() -> u32 {
    // SAFETY: this call has no arguments, and cannot fail.
    unsafe { libc::getegid() }
}

/// What [`record_lock`] does with an open file description's lock.
#[derive(Clone, Copy)]
pub(crate) enum LockCommand {
    Set,
    Test,
}

/// Sets or tests a record lock of this `kind` on `bytes`, where an empty range reaches to any end of the
/// file. Returns the kernel's answer.
pub(crate) fn record_lock(
    file: &File,
    command: LockCommand,
    kind: i32,
    bytes: Range<i64>,
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = kind as i16;
    request.l_start = bytes.start;
    request.l_len = bytes.end - bytes.start;
    let command = match command {
        LockCommand::Set => libc::F_OFD_SETLK,
        LockCommand::Test => libc::F_OFD_GETLK,
    };
    // SAFETY: the descriptor is open, and both commands take a pointer to a `flock`.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut request) }).map(|()| request)
}

/// Returns the number of shared objects that this process has loaded so far, even if it has unloaded them.
pub(crate) fn libraries_ever_loaded() -> u64 {
    unsafe extern "C" fn read_first(info: *mut libc::dl_phdr_info, _: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer to the caller's count.
        unsafe { count.cast::<u64>().write((*info).dlpi_adds) };
        1
    }
    let mut count = 0u64;
    // SAFETY: the callback writes only the count, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(read_first), (&raw mut count).cast()) };
    count
}

/// Asks for huge pages for fresh memory, which then takes far fewer page faults to fill.
pub(crate) fn prefer_huge_pages<T>(memory: &mut [T]) {
    let range = memory.as_mut_ptr_range();
    let start = (range.start as usize).next_multiple_of(HUGE_PAGE);
    let end = range.end as usize / HUGE_PAGE * HUGE_PAGE;
    if start < end {
        // SAFETY: the pages lie within the slice, and this advice does not change their content.
        unsafe { libc::madvise(start as *mut c_void, end - start, libc::MADV_HUGEPAGE) };
    }
}
