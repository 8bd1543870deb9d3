//! A lock on the output itself. It keeps out a job that reaches the output under another name, after a move
//! or through a hard link, and that therefore looks for a different lock file.
//!
//! The lock on the output may reach only one host. So a file with a second hard link also gets a heartbeat,
//! in its time stamps.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{FlockOperation, Timespec, Timestamps, UTIME_NOW, flock};
use rustix::io::Errno;

use super::fresh;
use super::lock::{busy, other_record_lock, set_record_lock};
use crate::error::{Error, ErrorKind, Result};

/// The byte that gpuwrite locks. No file is that long, and no other program locks this byte alone.
const OUR_BYTE: Range<i64> = 1 << 62..(1 << 62) + 1;

/// How long a new job watches for a heartbeat. A job that is alive beats several times in this period.
const LISTENING: Duration = Duration::from_millis(2500);

/// An open handle that holds the lock on the output. While the handle is open, no other file can get the
/// output's inode number.
pub(crate) struct OutputGuard {
    file: File,
    pub inode: u64,
}

impl OutputGuard {
    fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = fresh::open(path)?;
            Ok(Self { inode: file.metadata()?.ino(), file })
        };
        open().map_err(|error: std::io::Error| Error::io("open the file", error))
    }

    pub fn of_directory(path: &Path) -> Result<Self> {
        let guard = Self::open(path)?;
        match flock(&guard.file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => Err(busy()),
            _ => Ok(guard),
        }
    }

    /// Guards the HDF5 `file` that is open at `path`. The file also gets the shared lock that HDF5 takes for
    /// reading, which lets HDF5's readers in and keeps its writers out.
    pub fn of_file(path: &Path, file: &File) -> Result<Self> {
        if flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) {
            return Err(Error::new(
                ErrorKind::Busy,
                "another program has the file open for writing; close it there",
            ));
        }
        let guard = Self::open(path)?;
        let is_locked = matches!(set_record_lock(&guard.file, libc::F_RDLCK, OUR_BYTE), Ok(true));
        // NFS and Lustre turn `flock` into a record lock of the whole file, which would hide `OUR_BYTE` from
        // the next job. On those file systems, the lock on `OUR_BYTE` is enough to keep HDF5's writers out.
        if is_locked && other_record_lock(&guard.file, 0..1).is_some() {
            let _ = flock(file, FlockOperation::Unlock);
        }
        let is_held = other_record_lock(&guard.file, OUR_BYTE) == Some(OUR_BYTE.start);
        // libfuse goes on reporting the record lock of a process that was killed.
        if is_held && super::lease::keeps_locks(path) { Err(busy()) } else { Ok(guard) }
    }

    /// Updates the file's time stamps as a heartbeat, if it has several hard links. Call this twice a second.
    pub fn beat(&self) {
        if fresh::link_count(&self.file).is_ok_and(|names| names > 1) {
            let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
            let _ =
                rustix::fs::futimens(&self.file, &Timestamps { last_access: now, last_modification: now });
        }
    }

    /// Fails if a job is writing the file under another name.
    pub fn listen(&self) -> Result<()> {
        let stamp = || {
            let found = fresh::metadata_of(&self.file).ok().filter(|found| found.nlink() > 1)?;
            Some((found.mtime(), found.mtime_nsec()))
        };
        let Some(before) = stamp() else { return Ok(()) };
        std::thread::sleep(LISTENING);
        if stamp().is_some_and(|after| after != before) { Err(busy()) } else { Ok(()) }
    }
}

/// Releases the locks explicitly. Closing is not enough, because a forked process may share the descriptor.
impl Drop for OutputGuard {
    fn drop(&mut self) {
        let _ = flock(&self.file, FlockOperation::Unlock);
        let _ = set_record_lock(&self.file, libc::F_UNLCK, OUR_BYTE);
    }
}
