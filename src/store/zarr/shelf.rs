//! The shards that a rank owns, on its background thread.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::if_there;
use super::shard::{self, Contents, Stored};
use crate::codec::ChunkFormat;
use crate::error::{Error, Result};
use crate::store::Extent;
use crate::store::entry::Change;
use crate::store::output::close;

/// Where a finished shard is: staged under `serial`, or else at `path` in the store. It only ever
/// moves from the first to the second, so looking in that order finds it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Whereabouts {
    pub serial: Option<u64>,
    pub path: Option<String>,
}

pub(super) struct Directories {
    /// Open, since a new store is renamed at its first commit.
    pub root: File,
    pub staging: PathBuf,
}

impl Directories {
    pub fn staged(&self, serial: u64) -> PathBuf {
        self.staging.join(serial.to_string())
    }

    pub fn open(&self, Whereabouts { serial, path }: &Whereabouts) -> Result<Option<File>> {
        let open = || {
            if let Some(serial) = serial
                && let Some(staged) = if_there(File::open(self.staged(*serial)))?
            {
                return Ok(Some(staged));
            }
            let Some(path) = path else { return Ok(None) };
            let found = rustix::fs::openat(&self.root, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
            if_there(found.map(File::from).map_err(Into::into))
        };
        open().map_err(|error: std::io::Error| Error::io("open a shard", error))
    }
}

/// A shard that takes chunks. They follow each other in its file as they come.
pub(super) struct Open {
    pub dataset: usize,
    pub format: ChunkFormat,
    pub slots: u64,
    /// The version that has the chunks which this one is not given.
    pub earlier: Whereabouts,
    pub end: u64,
    /// By slot. None for one that holds only the fill value.
    pub chunks: BTreeMap<u64, Option<Stored>>,
}

#[derive(Default)]
pub(super) struct Shelf {
    /// By serial.
    pub open: BTreeMap<u64, Open>,
    /// By dataset.
    pub changes: HashMap<usize, Change>,
    /// The serials of those that are finished and not synced.
    pub unsynced: Vec<u64>,
}

impl Shelf {
    pub fn shard(&mut self, serial: u64) -> Result<&mut Open> {
        self.open.get_mut(&serial).ok_or_else(|| Error::internal("a shard is not open"))
    }

    /// Where each of these chunks is stored now, if it is. Each is a serial and a slot.
    pub fn locate(
        &mut self,
        at: &Directories,
        chunks: &[(u64, u64)],
    ) -> Result<Vec<Option<(Whereabouts, Extent)>>> {
        let (mut found, mut earlier) = (Vec::with_capacity(chunks.len()), HashMap::<u64, Contents>::new());
        for &(serial, slot) in chunks {
            let open = self.shard(serial)?;
            found.push(if let Some(own) = open.chunks.get(&slot) {
                own.map(|own| (Whereabouts { serial: Some(serial), path: None }, own.extent))
            } else {
                let contents = match earlier.entry(serial) {
                    std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                    std::collections::hash_map::Entry::Vacant(unknown) => {
                        let contents = at.open(&open.earlier)?.map(|file| shard::contents(&file, open.slots));
                        unknown.insert(contents.transpose()?.unwrap_or_default())
                    }
                };
                contents.get(&slot).map(|chunk| (open.earlier.clone(), chunk.extent))
            });
        }
        Ok(found)
    }

    /// Makes a whole shard of each that is open. One with no chunks is left with no bytes.
    pub fn finish(&mut self, at: &Directories) -> Result<()> {
        for (serial, open) in std::mem::take(&mut self.open) {
            let change = self.changes.entry(open.dataset).or_default();
            finish(at, serial, open, change)?;
            self.unsynced.push(serial);
        }
        Ok(())
    }
}

fn finish(at: &Directories, serial: u64, open: Open, change: &mut Change) -> Result<()> {
    let (path, failed) = (at.staged(serial), |error| Error::io("write", error));
    let create =
        || File::options().read(true).write(true).create(true).truncate(false).open(&path).map_err(failed);
    let mut file = create()?;
    let mut contents: Contents =
        open.chunks.iter().filter_map(|(&slot, &chunk)| Some((slot, chunk?))).collect();
    change.added = contents.values().fold(change.added, |tally, chunk| tally.with(&chunk.extent));

    // Chunks that were written again have left their old bytes.
    let used: u64 = contents.values().map(|chunk| u64::from(chunk.extent.size)).sum();
    if open.end - used > used / 32 {
        fs::remove_file(&path).map_err(failed)?;
        let old = std::mem::replace(&mut file, create()?);
        shard::carry_over(&old, &file, &mut contents)?;
    }
    if let Some(earlier) = at.open(&open.earlier)? {
        let (replaced, mut kept): (Contents, Contents) = shard::contents(&earlier, open.slots)?
            .into_iter()
            .partition(|(slot, _)| open.chunks.contains_key(slot));
        change.removed = replaced.values().fold(change.removed, |tally, chunk| tally.with(&chunk.extent));
        shard::carry_over(&earlier, &file, &mut kept)?;
        contents.extend(kept);
    }
    if !contents.is_empty() {
        let ending = shard::ending(&contents, open.slots)?;
        file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(&ending)).map_err(failed)?;
    }
    close(file)
}
