//! A rank's finished shards, which it syncs and moves once the program asks for their commit.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::arrays::Route;
use super::directories::Directories;
use super::together::{sync_file, together};
use crate::error::{Error, Result};
use crate::storage::fresh;
use crate::storage::lock::Lock;
use crate::storage::posix::sync_directory;

#[derive(Default)]
pub(super) struct Outbox {
    /// Each shard's serial and route, and the path to which this rank moves it, unless rank 0 does.
    shards: Vec<(u64, Route, Option<PathBuf>)>,
    /// The directories that this host has looked up, and that stay where they are while shards go there.
    directories: HashSet<PathBuf>,
}

impl Outbox {
    pub fn add(&mut self, serial: u64, route: Route, destination: Option<PathBuf>) {
        self.shards.push((serial, route, destination));
    }

    /// Moves the shards that need no commit to protect them. If `sync` is set, all shards are then on the disk.
    pub fn send(&mut self, at: &Directories, job_lock: &Lock, sync: bool) -> Result<()> {
        let shards = std::mem::take(&mut self.shards);
        if sync {
            together(&shards, |shard| sync_file(&at.staged(shard.0)))?;
        }
        if shards.iter().any(|shard| shard.1 == Route::BeyondShape) {
            job_lock.check_before_writing()?;
            at.check_in_place()?;
        }
        let mut changed = BTreeSet::new();
        for (serial, route, destination) in &shards {
            let Some((path, directory)) = destination.as_ref().and_then(|path| Some((path, path.parent()?)))
            else {
                continue;
            };
            if changed.insert(directory) && self.directories.insert(directory.to_owned()) {
                prepare(directory, *route)
                    .map_err(|error| Error::io("create an array's directory", error))?;
            }
            fs::rename(at.staged(*serial), path).map_err(|error| {
                let doing = format!("commit {}", path.strip_prefix(&at.target).unwrap_or(path).display());
                match error.kind() {
                    io::ErrorKind::NotFound => Error::io(&doing, MOVED),
                    _ => Error::io(&doing, error),
                }
            })?;
        }
        if sync { together(changed, sync_directory) } else { Ok(()) }
    }
}

const MOVED: &str =
    "the shard or its array has been moved or deleted; leave the store alone until it is closed";

/// Makes `directory` usable on this host. Whichever rank comes first creates the directory of a new array.
fn prepare(directory: &Path, route: Route) -> io::Result<()> {
    if route == Route::WithNewArray
        && let Err(error) = fs::create_dir(directory)
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    fresh::look_up(directory);
    Ok(())
}
