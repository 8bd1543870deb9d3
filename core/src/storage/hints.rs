//! Tells a local file system what is coming, which makes large writes faster. A hint that fails changes
//! nothing: the write or the sync that follows reports any fault.

use std::fs::File;

use rustix::fs::{FallocateFlags, fallocate, fstatfs};

use crate::system::calls::start_write_back;

/// The magic numbers of the file systems that get hints. On a parallel file system, each hint would cost a
/// round trip to a server, and a lock.
const EXT4_AND_XFS: [i64; 2] = [0xef53, 0x5846_5342];
const LARGE: u64 = 256 << 10;

fn is_worth_it(file: &File, bytes: u64) -> bool {
    #[allow(clippy::useless_conversion, reason = "its type differs between machines")]
    let is_local = || fstatfs(file).is_ok_and(|found| EXT4_AND_XFS.contains(&i64::from(found.f_type)));
    bytes >= LARGE && is_local()
}

/// Allocates the disk blocks of a range that is about to be written, all at once. Returns whether it has.
pub(super) fn will_write(file: &File, address: u64, bytes: u64) -> bool {
    is_worth_it(file, bytes) && fallocate(file, FallocateFlags::empty(), address, bytes).is_ok()
}

/// Starts the write-back of a range that will be synced, so that the disk works while later bytes are
/// written.
pub(super) fn will_sync(file: &File, address: u64, bytes: u64) {
    if is_worth_it(file, bytes) {
        start_write_back(file, address, bytes);
    }
}
