//! One job at a time. A lock on the output itself would keep h5py out, so it is on a file beside it.
//!
//! Every rank holds it, shared, and a new job must first get it alone. The system drops a dead
//! process's lock, so the next job can start as soon as no rank of the last can still write.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};

pub(super) struct Lock {
    file: File,
    path: PathBuf,
}

/// Whether `kind` of lock could be had. These locks belong to the open file, not to the process,
/// and change from exclusive to shared without a gap.
fn set(file: &File, kind: i32) -> io::Result<bool> {
    // SAFETY: all zeros is a valid `flock`, and means the whole file.
    let request = libc::flock { l_type: kind as i16, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the descriptor is open, and this command takes a pointer to a `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &request) } == 0 {
        return Ok(true);
    }
    match io::Error::last_os_error() {
        held if matches!(held.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        other => Err(other),
    }
}

/// Whether `path` still leads to `file`.
fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
    identity(file.metadata()).is_some_and(|ours| identity(fs::metadata(path)) == Some(ours))
}

impl Lock {
    /// For rank 0. None where the file system has no locks.
    pub fn take(path: PathBuf) -> Result<Option<Self>> {
        let was_there = path.exists();
        match Self::try_take(&path) {
            Ok(Some(file)) => Ok(Some(Self { file, path })),
            Ok(None) => Err(Error::new(
                ErrorKind::Busy,
                "another job is writing this file; wait until all its ranks have ended, or choose another path",
            )),
            Err(error) => {
                log::warn!(
                    "cannot lock {}: {error}; see that no other job writes the same file",
                    path.display()
                );
                // A job on a node that has locks may be holding one that was there.
                if !was_there {
                    let _ = fs::remove_file(&path);
                }
                Ok(None)
            }
        }
    }

    fn try_take(path: &Path) -> io::Result<Option<File>> {
        loop {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            // One that is left behind must not keep other users out.
            let _ = file.set_permissions(Permissions::from_mode(0o666));
            if !set(&file, libc::F_WRLCK)? {
                return Ok(None);
            }
            // The job before may have removed it meanwhile.
            if is_at(&file, path) {
                return set(&file, libc::F_RDLCK).map(|_| Some(file));
            }
        }
    }

    /// For the other ranks, while rank 0 holds it.
    pub fn join(path: PathBuf) -> Option<Self> {
        let file = File::options().read(true).write(true).open(&path).ok()?;
        set(&file, libc::F_RDLCK).ok().map(|_| Self { file, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// The last holder removes the file.
impl Drop for Lock {
    fn drop(&mut self) {
        let is_last = set(&self.file, libc::F_UNLCK).and_then(|_| set(&self.file, libc::F_WRLCK));
        if matches!(is_last, Ok(true)) && is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
