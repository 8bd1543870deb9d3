//! The store's path, and the staging directory beside it in which files wait for their commit. A new store
//! also waits in the staging directory until its first commit.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::error::{Error, Result};
use crate::format::zarr::{METADATA, if_there};
use crate::storage::fresh::Caching;
use crate::storage::guard::OutputGuard;
use crate::storage::lock::Lock;
use crate::storage::posix::sync_directory;
use crate::storage::target::{Paths, beside, exists, follow_links};
use crate::storage::{Mode, fresh, inheritance, target};

/// Names in the staging directory: the new store, the store that it replaces, and the write-ahead journal
/// that lists the moves of a commit.
const NEW: &str = "new";
const OLD: &str = "old";
const JOURNAL: &str = "journal";

pub(super) struct OutputStore {
    target: PathBuf,
    pub staging: PathBuf,
    /// Whether readers can find the store.
    pub is_seen: bool,
    may_replace: bool,
    /// Whether the store is new, and another store had its name when the job started.
    pub replaces: bool,
    pub caching: Caching,
    /// The guard on the store that this job writes, or `None` until that store exists.
    guard: Option<OutputGuard>,
    pub lock: Arc<Lock>,
}

fn unusable(error: io::Error) -> Error {
    Error::io("use this path", error)
}

/// Returns whether a directory with contents is at `target`. An empty directory counts as free, and a plain
/// file is an error.
fn is_taken(target: &Path) -> Result<bool> {
    fresh::look_up_name(target);
    match if_there(fs::read_dir(target)) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory && target.exists() => {
            Err(Error::invalid("this is a file, but a Zarr store is a directory; choose another path"))
        }
        found => Ok(found.map_err(unusable)?.is_some_and(|mut entries| entries.next().is_some())),
    }
}

/// Returns where the store will be: `path`, or the target of the link at `path`. Fails if `mode` forbids
/// writing there.
pub(crate) fn check_target(path: &Path, mode: Mode) -> Result<PathBuf> {
    let target = follow_links(&path.components().collect::<PathBuf>())?.components().collect::<PathBuf>();
    if !is_taken(&target)? {
        return match target.parent().is_some_and(Path::is_dir) {
            true => Ok(target),
            false => Err(Error::io("create the store", "its directory does not exist; create that first")),
        };
    }
    // Overwriting removes everything in the directory, so only a Zarr store is accepted.
    if ![METADATA, ".zgroup", ".zarray"].iter().any(|name| fresh::exists(&target.join(name))) {
        return Err(Error::invalid(
            "this directory is not empty, and is not a Zarr store; choose another path",
        ));
    }
    if mode == Mode::Create {
        return Err(exists());
    }
    target::check_writable(&target, &fresh::metadata(&target).map_err(unusable)?).map(|()| target)
}

/// Removes the directory at `path` with all its contents, or the file or link at `path`. Returns the total
/// size of the removed files.
fn remove_all(path: &Path, caching: Caching) -> io::Result<u64> {
    caching.revalidate_name(path);
    let found = path.symlink_metadata()?;
    if !found.is_dir() {
        return fs::remove_file(path).map(|()| found.len());
    }
    let mut bytes = 0;
    for entry in fs::read_dir(path)? {
        bytes += if_there(remove_all(&entry?.path(), caching))?.unwrap_or(0);
    }
    fs::remove_dir(path).map(|()| bytes)
}

/// Returns whether a job has died between the two renames that replace a store.
fn is_half_replaced(staging: &Path, target: &Path) -> bool {
    fresh::exists(staging)
        && fresh::exists(&staging.join(OLD))
        && fresh::exists(&staging.join(NEW))
        && !fresh::exists(target)
}

impl OutputStore {
    /// Locks the store's path for this job. Files that a dead job has left stay until `clear` is called.
    pub fn claim(path: &Path, mode: Mode) -> Result<Self> {
        let (target, lock) = target::lock(path, mode, check_target)?;
        let staging = beside(&target, "partial");
        if is_half_replaced(&staging, &target) {
            fs::rename(staging.join(OLD), &target)
                .map_err(|error| Error::io("put the old store back", error))?;
        }
        check_target(path, mode)?;
        let old = is_taken(&target)?.then(|| OutputGuard::of_directory(&target)).transpose()?;
        let is_seen = mode == Mode::Append && old.is_some();
        Ok(Self {
            caching: Caching::at(target.parent().unwrap_or(&target)),
            target,
            staging,
            is_seen,
            may_replace: mode == Mode::Overwrite,
            replaces: old.is_some() && !is_seen,
            guard: old.filter(|_| is_seen),
            lock,
        })
    }

    /// Creates an empty staging directory for this job. Returns the number of bytes that an earlier job had
    /// left there.
    pub fn clear(&mut self) -> Result<u64> {
        let left = if_there(remove_all(&self.staging, self.caching));
        let left = left.map_err(|error| Error::io("remove what was never committed", error))?;
        // The staging directories imitate the store's, so that files bound for a private store are not
        // readable by everyone while they wait.
        let create = |directory: &Path| -> Result<()> {
            fs::create_dir(directory).map_err(|error| Error::io("create the store", error))?;
            inheritance::imitate_folder(&self.target, directory);
            Ok(())
        };
        create(&self.staging)?;
        if !self.is_seen {
            create(&self.root())?;
            self.guard = Some(OutputGuard::of_directory(&self.root())?);
        }
        Ok(left.unwrap_or(0))
    }

    /// Returns the store's current path, which is in the staging directory until a new store is published.
    pub fn root(&self) -> PathBuf {
        if self.is_seen { self.target.clone() } else { self.staging.join(NEW) }
    }

    pub fn journal(&self) -> PathBuf {
        self.staging.join(JOURNAL)
    }

    pub fn paths(&self) -> Paths {
        Paths {
            at_first: self.root().into(),
            target: self.target.clone().into(),
            staging: self.staging.clone().into(),
        }
    }

    /// Fails unless the store and its lock still belong to this job, and are still where the job put them.
    pub fn check(&self) -> Result<()> {
        self.guard.as_ref().map_or(Ok(()), |guard| target::check_in_place(&self.root(), guard.inode))?;
        self.lock.check()
    }

    /// Moves a new store to its final path. Does nothing if the store is there already.
    pub fn publish(&mut self, sync: bool) -> Result<()> {
        if self.is_seen {
            return Ok(());
        }
        let (new, old) = (self.root(), self.staging.join(OLD));
        let renamed = if !is_taken(&self.target)? {
            fs::rename(&new, &self.target)
        } else if !self.may_replace {
            return Err(exists());
        } else {
            // Lustre and NFS cannot exchange two names, so they need two renames. If the job dies between the
            // two, the next job's `claim` puts the old store back.
            renameat_with(CWD, &new, CWD, &self.target, RenameFlags::EXCHANGE).or_else(|_| {
                fs::rename(&self.target, &old)?;
                fs::rename(&new, &self.target).inspect_err(|_| drop(fs::rename(&old, &self.target)))
            })
        };
        renamed.map_err(|error| Error::io("give the store its name", error))?;
        self.is_seen = true;
        self.target.parent().filter(|_| sync).map_or(Ok(()), sync_directory)?;
        for replaced in [new, old] {
            let _ = remove_all(&replaced, self.caching);
        }
        Ok(())
    }

    /// Writes a file in the staging directory, to be moved into the store later. Does not sync the file.
    pub fn stage(&self, name: &str, bytes: &[u8]) -> Result<File> {
        let mut file =
            File::create_new(self.staging.join(name)).map_err(|error| Error::io("create a file", error))?;
        io::Write::write_all(&mut file, bytes).map_err(|error| Error::io("write", error)).map(|()| file)
    }
}

/// Removes the staging directory, unless the next job needs it to finish a commit or another job has taken
/// over the lock.
impl Drop for OutputStore {
    fn drop(&mut self) {
        let is_needed = fresh::exists(&self.journal()) || is_half_replaced(&self.staging, &self.target);
        if !is_needed && !self.lock.is_taken_over() {
            let _ = remove_all(&self.staging, self.caching);
        }
    }
}
