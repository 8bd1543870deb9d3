//! The store's name, and the directory beside it in which files wait for their commit. A new store
//! waits there too, until its first.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{METADATA, if_there};
use crate::error::{Error, Result};
use crate::store::Mode;
use crate::store::lock::Lock;
use crate::store::output::{beside, exists, follow_links, sync_directory};

/// In the staging directory: a new store, the one that it replaces, and the moves of a commit.
const NEW: &str = "new";
const OLD: &str = "old";
const JOURNAL: &str = "journal";

pub(super) struct Output {
    target: PathBuf,
    pub staging: PathBuf,
    /// Whether readers can find the store.
    pub is_seen: bool,
    replaces: bool,
    lock: Option<Lock>,
}

fn unusable(error: io::Error) -> Error {
    Error::io("use this path", error)
}

/// An empty directory is as good as none.
fn is_taken(target: &Path) -> Result<bool> {
    match if_there(fs::read_dir(target)) {
        Err(error) if error.kind() == io::ErrorKind::NotADirectory && target.exists() => {
            Err(Error::invalid("this is a file, but a Zarr store is a directory; choose another path"))
        }
        found => Ok(found.map_err(unusable)?.is_some_and(|mut entries| entries.next().is_some())),
    }
}

/// Where the store will be: `path`, or what it links to. Fails if `mode` forbids writing there.
pub(crate) fn check_target(path: &Path, mode: Mode) -> Result<PathBuf> {
    let target = follow_links(&path.components().collect::<PathBuf>())?.components().collect::<PathBuf>();
    if !is_taken(&target)? {
        return match target.parent().is_some_and(Path::is_dir) {
            true => Ok(target),
            false => Err(Error::io("create the store", "its directory does not exist; create that first")),
        };
    }
    // Overwriting removes all that is in it.
    if ![METADATA, ".zgroup", ".zarray"].iter().any(|name| target.join(name).exists()) {
        return Err(Error::invalid(
            "this directory is not empty, and is not a Zarr store; choose another path",
        ));
    }
    if mode == Mode::Create { Err(exists()) } else { Ok(target) }
}

/// Removes all that is in a directory. Returns the bytes of its files.
fn empty(directory: &Path) -> io::Result<u64> {
    let mut bytes = 0;
    for entry in fs::read_dir(directory)? {
        let (entry, found) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
        bytes += if found.is_dir() { empty(&entry)? } else { found.len() };
        if found.is_dir() { fs::remove_dir(entry) } else { fs::remove_file(entry) }?;
    }
    Ok(bytes)
}

/// Whether a job has died between the two renames that replace a store.
fn is_half_replaced(staging: &Path, target: &Path) -> bool {
    staging.join(OLD).exists() && staging.join(NEW).exists() && !target.exists()
}

/// A staging directory whose name starts as `staging`'s, in which a commit was cut short.
fn with_journal(staging: &Path) -> Option<PathBuf> {
    let start = staging.as_os_str().as_encoded_bytes();
    let mut beside = fs::read_dir(staging.parent()?).ok()?.flatten().map(|entry| entry.path());
    beside.find(|path| path.as_os_str().as_encoded_bytes().starts_with(start) && path.join(JOURNAL).exists())
}

impl Output {
    /// Takes the name for this job. What a dead one has left stays until `clear`.
    pub fn claim(path: &Path, mode: Mode) -> Result<Self> {
        let target = check_target(path, if mode == Mode::Create { Mode::Overwrite } else { mode })?;
        let lock = Lock::take(beside(&target, "lock"))?;
        let mut staging = beside(&target, "partial");
        if is_half_replaced(&staging, &target) {
            fs::rename(staging.join(OLD), &target)
                .map_err(|error| Error::io("put the old store back", error))?;
        }
        check_target(path, mode)?;
        let is_seen = mode == Mode::Append && is_taken(&target)?;
        if lock.is_none() && !is_seen {
            // Nothing keeps two jobs apart, so each has its own until one has published its store.
            staging = beside(&target, &format!("partial-{:08x}", fastrand::u32(..)));
        } else if lock.is_none() {
            staging = with_journal(&staging).unwrap_or(staging);
        }
        Ok(Self { target, staging, is_seen, replaces: mode == Mode::Overwrite, lock })
    }

    /// Gets ready for this job's files. Returns the bytes that an earlier job had left.
    pub fn clear(&self) -> Result<u64> {
        // What a link of this name leads to is not ours.
        let left = match self.staging.is_symlink() {
            true => fs::remove_file(&self.staging).map(|()| None),
            false => if_there(empty(&self.staging)),
        };
        let left = left.map_err(|error| Error::io("remove what was never committed", error))?;
        let needed = if self.is_seen { self.staging.clone() } else { self.root() };
        fs::create_dir_all(needed).map_err(|error| Error::io("create the store", error))?;
        if let Ok(old) = fs::metadata(&self.target) {
            // What goes into a private store must not be readable by all meanwhile.
            let mode = std::os::unix::fs::PermissionsExt::mode(&old.permissions()) | 0o700;
            let permissions = || std::os::unix::fs::PermissionsExt::from_mode(mode);
            let _ = fs::set_permissions(&self.staging, permissions());
            let _ = fs::set_permissions(self.staging.join(NEW), permissions());
        }
        Ok(left.unwrap_or(0))
    }

    /// Where the store is now.
    pub fn root(&self) -> PathBuf {
        if self.is_seen { self.target.clone() } else { self.staging.join(NEW) }
    }

    pub fn journal(&self) -> PathBuf {
        self.staging.join(JOURNAL)
    }

    pub fn lock_path(&self) -> Option<&Path> {
        self.lock.as_ref().map(Lock::path)
    }

    /// Gives the store its name, unless it has it.
    pub fn publish(&mut self, sync: bool) -> Result<()> {
        if self.is_seen {
            return Ok(());
        }
        let (new, old) = (self.root(), self.staging.join(OLD));
        let renamed = if !is_taken(&self.target)? {
            fs::rename(&new, &self.target)
        } else if !self.replaces {
            return Err(exists());
        } else {
            // Lustre and NFS cannot exchange two names. Between the renames, `claim` puts the old one back.
            renameat_with(CWD, &new, CWD, &self.target, RenameFlags::EXCHANGE).or_else(|_| {
                fs::rename(&self.target, &old)?;
                fs::rename(&new, &self.target).inspect_err(|_| drop(fs::rename(&old, &self.target)))
            })
        };
        renamed.map_err(|error| Error::io("give the store its name", error))?;
        self.is_seen = true;
        self.target.parent().filter(|_| sync).map_or(Ok(()), sync_directory)?;
        [new, old].iter().for_each(|replaced| drop(fs::remove_dir_all(replaced)));
        Ok(())
    }

    /// Writes a file that is to be moved into the store, and does not sync it.
    pub fn stage(&self, name: &str, bytes: &[u8]) -> Result<File> {
        let mut file =
            File::create(self.staging.join(name)).map_err(|error| Error::io("create a file", error))?;
        io::Write::write_all(&mut file, bytes).map_err(|error| Error::io("write", error)).map(|()| file)
    }
}

/// What the next job needs to finish a commit stays.
impl Drop for Output {
    fn drop(&mut self) {
        if !self.journal().exists() && !is_half_replaced(&self.staging, &self.target) {
            let _ = fs::remove_dir_all(&self.staging);
        }
    }
}
