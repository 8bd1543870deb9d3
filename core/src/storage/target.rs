//! The output's path, in either format: where its links lead, the working files beside it, and what may be
//! replaced.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, CWD};
use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::{Mode, fresh};
use crate::error::{Error, ErrorKind, Result};

/// The paths at which the ranks find an output that rank 0 has opened.
#[derive(Serialize, Deserialize)]
pub struct Paths {
    /// The output's path when it is opened. A new output moves from there to `target` at its first commit.
    pub at_first: OsString,
    pub target: OsString,
    /// The path beside the output at which bytes wait until they go into the output.
    pub staging: OsString,
}

pub(crate) fn exists() -> Error {
    Error::new(
        ErrorKind::Exists,
        "the file exists; set mode = \"overwrite\" to replace it or \"append\" to continue it, or choose another path",
    )
}

/// Returns the absolute path that `path` leads to now, after its symbolic links. Nothing need exist there.
pub(crate) fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut target = std::path::absolute(path).map_err(|error| Error::io("use this path", error))?;
    fresh::look_up(&target);
    for _ in 0..40 {
        let Ok(link) = fs::read_link(&target) else { break };
        target = target.parent().unwrap_or(&target).join(link);
    }
    Ok(target)
}

/// Takes the lock of the output at `path`, and returns the output's resolved path with the lock. The caller
/// checks `mode` afterwards, so that the error for an output that is still being written reports the other
/// job, and not merely that the output exists.
pub(crate) fn lock(
    path: &Path,
    mode: Mode,
    check_target: fn(&Path, Mode) -> Result<PathBuf>,
) -> Result<(PathBuf, Arc<Lock>)> {
    let target = check_target(path, Mode::Append).or_else(|_| check_target(path, mode))?;
    let lock = Lock::take(beside(&target, "lock"))?;
    Ok((target, Arc::new(lock)))
}

/// Refuses an output that is write-protected, even though its directory's permissions, or being root, might
/// allow replacing it.
pub(crate) fn check_writable(target: &Path, found: &fs::Metadata) -> Result<()> {
    let access = match found.permissions().readonly() {
        true => Err(rustix::io::Errno::ACCESS),
        false => rustix::fs::accessat(CWD, target, Access::WRITE_OK, AtFlags::EACCESS),
    };
    access.map_err(|error| {
        let cause = io::Error::from(error);
        Error::io(
            "change the file",
            format!("{cause}; it is write-protected, so allow writing or choose another path"),
        )
    })
}

/// Gives `new` the owner and the group of `old`, as far as this user may. Fails if the old permissions would
/// then apply to another group.
pub(crate) fn keep_owner(old: &fs::Metadata, new: &File) -> Result<()> {
    let is_alike = |new: fs::Metadata| (new.uid(), new.gid()) == (old.uid(), old.gid());
    if new.metadata().is_ok_and(is_alike) {
        return Ok(());
    }
    let chown = |user| std::os::unix::fs::fchown(new, user, Some(old.gid()));
    let group_matters = (old.mode() >> 3) & 0o7 != old.mode() & 0o7;
    match chown(Some(old.uid())).or_else(|_| chown(None)) {
        Err(error) if group_matters => Err(Error::io(
            &format!("keep the file's group, {}", old.gid()),
            format!("{error}; remove the file first, or choose another path"),
        )),
        _ => Ok(()),
    }
}

/// Fails unless `path` still leads to `inode`. A commit to an output that has been moved, deleted or replaced
/// would otherwise succeed into nothing.
pub(crate) fn check_in_place(path: &Path, inode: u64) -> Result<()> {
    match fresh::inode(path) {
        Ok(found) if found == inode => Ok(()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("find the output", error)),
        _ => Err(Error::io(
            "go on writing",
            "the output has been moved, deleted or replaced; leave it in place until it is closed",
        )),
    }
}

/// Returns the path of a working file beside `target`. The name is short enough for any file system, and has
/// no colon, which MPI-IO takes for the end of a prefix.
pub(crate) fn beside(target: &Path, suffix: &str) -> PathBuf {
    let bytes = target.file_name().unwrap_or_default().as_encoded_bytes();
    let mut name = String::from_utf8_lossy(bytes).replace(':', "_");
    if name.len() > 200 || name.as_bytes() != bytes {
        name = format!("{}-{:08x}", name.chars().take(48).collect::<String>(), libdeflater::crc32(bytes));
    }
    target.with_file_name(format!("{name}.gpuwrite-{suffix}"))
}

/// Returns the path at which a job that writes `path` keeps its unfinished output. A job starts by removing
/// whatever is there.
pub fn unfinished(path: &Path) -> Result<PathBuf> {
    Ok(beside(&follow_links(&path.components().collect::<PathBuf>())?, "partial"))
}

/// Removes a file that an earlier job may have left, on whichever host.
pub(crate) fn remove_leftover(path: &Path) -> io::Result<()> {
    fresh::look_up_name(path);
    fs::remove_file(path)
}
