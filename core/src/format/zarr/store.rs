//! The seam between Zarr's reader and the place where a store is kept, and its implementation for a
//! directory.
//!
//! A *key* is the path of a file relative to the store's root, and a *prefix* is that of a directory. The
//! root's prefix is empty.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rayon::prelude::*;

use super::if_there;
use crate::format::reading::{ChunkFile, Identity};
use crate::storage::fresh::Caching;
use crate::storage::{StoredFile, fresh};

/// The names under a prefix, which are fetched only as far as they are used.
pub(super) type Entries = Box<dyn Iterator<Item = io::Result<String>>>;

/// The file of a chunk or a shard, with the number of that chunk or shard in its grid.
pub(super) type NumberedFile = (u64, Arc<dyn ChunkFile>);

/// Finds and lists the files of a store, as they are now, whichever host has changed them.
pub(super) trait KeyValueStore: Send + Sync {
    /// Returns how messages name the file at `key`.
    fn location(&self, key: &str) -> String;

    /// Makes the other methods see the present state of all directories on the way to `prefix`. By
    /// themselves, those methods only look up the last name of a path anew.
    fn refresh(&self, prefix: &str);

    /// Returns what tells the directory at `prefix` from any other, or `None` if there is no directory.
    fn identity(&self, prefix: &str) -> io::Result<Option<Identity>>;

    fn contains(&self, key: &str) -> bool;

    /// Reads the whole of a small file, or returns `None` if there is no file.
    fn read(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// Lists the files and directories that are directly under `prefix`.
    fn list(&self, prefix: &str) -> io::Result<Entries>;

    /// Returns those of the numbered files that exist. `key_of` gives each file's key below `prefix`.
    fn find(
        &self,
        prefix: &str,
        numbers: &[u64],
        key_of: &(dyn Fn(u64) -> String + Sync),
        threads: &rayon::ThreadPool,
    ) -> io::Result<Vec<NumberedFile>>;

    /// Calls `visit` with the last name and the size of every file in the store.
    fn for_each_file(&self, visit: &mut dyn FnMut(&[u8], u64)) -> io::Result<()>;
}

/// Maps `work` over `items`, in parallel if there are enough of them, since a network file system is slow
/// to answer each request.
pub(super) fn map_requests<T: Sync, U: Send>(
    threads: &rayon::ThreadPool,
    items: &[T],
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    match items.len() {
        ..32 => items.iter().map(work).collect(),
        _ => threads.install(|| items.par_iter().with_min_len(8).map(&work).collect()),
    }
}

/// A store in a directory of a file system.
pub(super) struct Directory(pub PathBuf);

impl Directory {
    fn path(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.0.clone() } else { self.0.join(key) }
    }
}

/// The number of a removed inode is soon given out again, so the time of birth counts too where it is known.
fn identity_of(found: &Metadata) -> Identity {
    let birth = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    (found.dev(), birth.unwrap_or_default().as_nanos() << u64::BITS | u128::from(found.ino()))
}

/// Returns the metadata of what is at `path`, after looking its last name up anew.
fn look_up(path: &Path) -> io::Result<Option<Metadata>> {
    fresh::look_up_name(path);
    if_there(path.metadata())
}

impl KeyValueStore for Directory {
    fn location(&self, key: &str) -> String {
        self.path(key).display().to_string()
    }

    fn refresh(&self, prefix: &str) {
        fresh::look_up(&self.path(prefix));
    }

    fn identity(&self, prefix: &str) -> io::Result<Option<Identity>> {
        match look_up(&self.path(prefix)) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            found => Ok(found?.filter(Metadata::is_dir).as_ref().map(identity_of)),
        }
    }

    fn contains(&self, key: &str) -> bool {
        fresh::metadata(&self.path(key)).is_ok()
    }

    fn read(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(key);
        match look_up(&path)? {
            // Opening a pipe would wait for its writer.
            Some(found) if found.is_file() => fs::read(path).map(Some),
            _ => Ok(None),
        }
    }

    fn list(&self, prefix: &str) -> io::Result<Entries> {
        let directory = self.path(prefix);
        Caching::at(&directory).revalidate_directory(&directory);
        let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().into_string().ok()));
        Ok(Box::new(names.filter_map(Result::transpose)))
    }

    fn find(
        &self,
        prefix: &str,
        numbers: &[u64],
        key_of: &(dyn Fn(u64) -> String + Sync),
        threads: &rayon::ThreadPool,
    ) -> io::Result<Vec<NumberedFile>> {
        let directory = self.path(prefix);
        let caching = Caching::at(&directory);
        caching.revalidate_directory(&directory);
        let find_one = |&number: &u64| -> io::Result<Option<NumberedFile>> {
            let key = key_of(number);
            let path = directory.join(&key);
            match caching.can_be_stale() && key.contains('/') && !path.exists() {
                true => fresh::look_up(&path),
                false => caching.revalidate_name(&path),
            }
            match if_there(path.metadata())? {
                Some(found) if found.is_file() => {
                    Ok(Some((number, Arc::new(StoredFile::closed(path, &found)))))
                }
                // A link to a file that is gone is not a chunk that was never written.
                None if !path.is_symlink() => Ok(None),
                _ => Err(io::Error::other(format!("{} is not a regular file", path.display()))),
            }
        };
        map_requests(threads, numbers, find_one).into_iter().filter_map(Result::transpose).collect()
    }

    fn for_each_file(&self, visit: &mut dyn FnMut(&[u8], u64)) -> io::Result<()> {
        let mut pending = vec![self.0.clone()];
        let mut seen = HashSet::new();
        while let Some(path) = pending.pop() {
            // A running job may remove a file meanwhile, and a link may lead nowhere.
            let Ok(found) = path.metadata() else { continue };
            if !found.is_dir() {
                visit(path.file_name().unwrap_or_default().as_encoded_bytes(), found.len());
            } else if seen.insert(identity_of(&found))
                && let Ok(entries) = path.read_dir()
            {
                for entry in entries {
                    pending.push(entry?.path());
                }
            }
        }
        Ok(())
    }
}
