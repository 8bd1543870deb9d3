//! Tells a local file system what is coming, which makes large writes faster. A hint that fails changes
//! nothing: the write or the sync that follows reports any fault.

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::fs::{FallocateFlags, fallocate, fstatfs};

/// On a parallel file system each hint would be a round trip to a server, and a lock.
const EXT4_AND_XFS: [i64; 2] = [0xef53, 0x5846_5342];
const LARGE: u64 = 256 << 10;

fn is_worth_it(file: &File, bytes: u64) -> bool {
    #[allow(clippy::useless_conversion, reason = "its type differs between machines")]
    let is_local = || fstatfs(file).is_ok_and(|found| EXT4_AND_XFS.contains(&i64::from(found.f_type)));
    bytes >= LARGE && is_local()
}

/// These bytes are about to be written, so their blocks can be allocated at once.
pub(super) fn will_write(file: &File, address: u64, bytes: u64) {
    if is_worth_it(file, bytes) {
        let _ = fallocate(file, FallocateFlags::empty(), address, bytes);
    }
}

/// These bytes are written and will be synced, so the disk can start on them while others are written.
pub(super) fn will_sync(file: &File, address: u64, bytes: u64) {
    if is_worth_it(file, bytes) {
        // SAFETY: it takes an open descriptor, and touches no memory.
        unsafe {
            libc::sync_file_range(file.as_raw_fd(), address as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE)
        };
    }
}
