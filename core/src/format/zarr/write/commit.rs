//! Moves an epoch's files into the store, in an order that never misleads a reader. A write-ahead journal
//! lets the next job finish an interrupted commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::output::OutputStore;
use super::rollback::Rollback;
use crate::error::{Error, Result};
use crate::format::zarr::checksum::{checked, with_checksum};
use crate::format::zarr::{METADATA, if_there};
use crate::storage::fresh;
use crate::storage::fresh::Caching;
use crate::storage::posix::{close, sync_directory};

/// The stages in which a commit moves files. The order is reversed when steps are dropped. The root's
/// metadata holds a copy of every other node's, and most readers rely on that copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MoveOrder {
    Chunks,
    Shapes,
    /// An emptied shard is removed only once the inventory, which moves with the shapes, no longer lists it.
    Removals,
    OffsetsAndCounts,
    Time,
    Root,
}

pub(super) enum Content {
    Bytes(Vec<u8>),
    /// A shard that a rank has staged under the name `serial`. Its size is known once all ranks have written.
    Shard {
        serial: u64,
        size: Option<u64>,
    },
}

/// The files of a commit by stage, each with its path in the store.
pub(super) type Files = BTreeMap<MoveOrder, Vec<(String, Content)>>;

/// One rename from the staging directory into the store. This is a stored format, as is `MoveJournal`.
#[derive(Serialize, Deserialize)]
struct Move {
    /// The name of the staged file. An empty staged file means that the file at `to` is to be removed.
    staged: String,
    to: String,
    /// The staged file's size, or `None` if the journal is from an earlier job.
    #[serde(skip)]
    size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct MoveJournal {
    /// The checksums of the root's metadata before and after the commit. They tell whether the journal still
    /// belongs to the store.
    roots: [u32; 2],
    stages: Vec<Vec<Move>>,
}

fn root_checksum(output: &OutputStore) -> Result<u32> {
    let root = if_there(fresh::read(&output.root().join(METADATA)));
    Ok(crc32c::crc32c(&root.map_err(|error| Error::io("read the store", error))?.unwrap_or_default()))
}

pub(super) fn sync_file(path: &Path) -> Result<()> {
    let file = File::options().write(true).open(path);
    file.and_then(|file| file.sync_data()).map_err(|error| Error::io("sync the file", error))
}

/// Runs `sync` on each of `paths`, on several threads. A file system serves concurrent syncs with one flush.
pub(super) fn sync_together(paths: &[PathBuf], sync: fn(&Path) -> Result<()>) -> Result<()> {
    const THREADS: usize = 32;
    const FEWEST: usize = 8;
    let each = |paths: &[PathBuf]| paths.iter().try_for_each(|path| sync(path));
    let mut shares = paths.chunks(paths.len().div_ceil(THREADS).max(FEWEST));
    let own = shares.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let start = |share| (share, std::thread::Builder::new().spawn_scoped(scope, move || each(share)));
        let others = Vec::from_iter(shares.map(start));
        each(own)?;
        others.into_iter().try_for_each(|(share, thread)| match thread {
            Ok(thread) => thread.join().map_err(|_| Error::internal("a thread that syncs has panicked"))?,
            Err(_) => each(share),
        })
    })
}

/// Commits `files` as epoch `number`. Returns the number of bytes by which the store has grown. A commit that
/// fails is rolled back.
pub(super) fn commit(
    output: &OutputStore,
    number: u64,
    files: Files,
    backwards: bool,
    sync: bool,
) -> Result<i64> {
    let mut journal = MoveJournal { roots: [root_checksum(output)?; 2], stages: Vec::new() };
    let mut written = Vec::new();
    for (stage, files) in files {
        let mut moves = Vec::with_capacity(files.len());
        for (to, content) in files {
            let (staged, size) = match content {
                Content::Shard { serial, size } => (serial.to_string(), size),
                Content::Bytes(bytes) => {
                    let staged = format!("{number}-{}", written.len());
                    close(output.stage(&staged, &bytes)?)?;
                    if stage == MoveOrder::Root {
                        journal.roots[1] = crc32c::crc32c(&bytes);
                    }
                    written.push(output.staging.join(&staged));
                    (staged, Some(bytes.len() as u64))
                }
            };
            moves.push(Move { staged, to, size });
        }
        journal.stages.insert(if backwards { 0 } else { journal.stages.len() }, moves);
    }
    if sync {
        sync_together(&written, sync_file)?;
    }
    if !output.is_seen {
        return apply(output, &journal, &mut Rollback::disabled(), sync);
    }
    write_journal(output, &journal, sync).inspect_err(|_| drop(fs::remove_file(output.journal())))?;
    let mut rollback = Rollback::new(&output.staging, number);
    match apply(output, &journal, &mut rollback, sync) {
        Ok(growth) => {
            rollback.forget();
            Ok(growth)
        }
        Err(error) => {
            match roll_back(output, rollback, sync) {
                Ok(()) => Err(error),
                Err(_) => Err(error
                    .noting("the commit cannot be undone either, so the next append or recover finishes it")),
            }
        }
    }
}

/// Rolls back a failed commit. The journal stays until everything is undone, so a kill during the rollback
/// leaves a commit that can be finished.
fn roll_back(output: &OutputStore, rollback: Rollback, sync: bool) -> Result<()> {
    let failed = |error| Error::io("undo a commit", error);
    let changed = rollback.run().map_err(failed)?;
    if sync {
        sync_together(&Vec::from_iter(changed), sync_directory)?;
    }
    fs::remove_file(output.journal()).map_err(failed)?;
    if sync { sync_directory(&output.staging) } else { Ok(()) }
}

fn write_journal(output: &OutputStore, journal: &MoveJournal, sync: bool) -> Result<()> {
    let bytes = with_checksum(postcard::to_stdvec(journal).map_err(Error::internal)?);
    if sync {
        sync_directory(&output.staging)?;
    }
    let written =
        File::create_new(output.journal()).and_then(|mut file| io::Write::write_all(&mut file, &bytes));
    written.map_err(|error| Error::io("write", error))?;
    if sync { sync_file(&output.journal()).and_then(|()| sync_directory(&output.staging)) } else { Ok(()) }
}

fn apply(output: &OutputStore, journal: &MoveJournal, rollback: &mut Rollback, sync: bool) -> Result<i64> {
    let root = output.root();
    let caching = output.caching;
    let mut growth = 0;
    for moves in &journal.stages {
        let mut directories = BTreeSet::new();
        for Move { staged, to, size } in moves {
            let (from, path) = (output.staging.join(staged), root.join(to));
            let mut make = || {
                // An earlier job may have made this move already.
                let size = size.map_or_else(|| if_there(caching.size(&from)), |size| Ok(Some(size)))?;
                let Some(size) = size else { return Ok(()) };
                let directory = path.parent().unwrap_or(&root);
                if directories.insert(directory.to_owned()) {
                    directories.extend(create_directories(&root, directory, rollback)?);
                }
                caching.revalidate_name(&path);
                let old_size = if_there(path.metadata())?.map(|old| old.len());
                growth += size as i64 - old_size.unwrap_or(0) as i64;
                rollback.note_move(&from, &path, old_size.is_some(), size == 0);
                match size {
                    0 => if_there(fs::remove_file(&path)).and_then(|_| fs::remove_file(&from)),
                    _ => fs::rename(&from, &path),
                }
            };
            make().map_err(|error: io::Error| Error::io(&format!("commit {to}"), error))?;
        }
        if sync {
            sync_together(&Vec::from_iter(directories), sync_directory)?;
        }
    }
    if_there(fs::remove_file(output.journal())).map_err(|error| Error::io("end a commit", error))?;
    Ok(growth)
}

/// Creates `directory` and its missing parents below the store's `root`. Returns the directories that have
/// gained an entry.
fn create_directories(root: &Path, directory: &Path, rollback: &mut Rollback) -> io::Result<Vec<PathBuf>> {
    let Some(parent) = directory.parent().filter(|_| !fresh::exists(directory) && directory != root) else {
        Caching::at(directory).revalidate_directory(directory);
        return Ok(Vec::new());
    };
    let mut changed = create_directories(root, parent, rollback)?;
    fs::create_dir(directory)?;
    rollback.note_directory(directory);
    changed.push(parent.to_owned());
    Ok(changed)
}

/// Finishes an interrupted commit from its journal. Returns whether there was such a commit.
pub(super) fn finish_last(output: &OutputStore, sync: bool) -> Result<bool> {
    let bytes =
        if_there(fresh::read(&output.journal())).map_err(|error| Error::io("read the journal", error))?;
    // Nothing is moved before the journal is complete, so an incomplete journal can be ignored.
    let journal =
        bytes.as_deref().and_then(checked).and_then(|bytes| postcard::from_bytes::<MoveJournal>(bytes).ok());
    match journal {
        Some(journal) if journal.roots.contains(&root_checksum(output)?) => {
            apply(output, &journal, &mut Rollback::disabled(), sync).map(|_| true)
        }
        _ => Ok(false),
    }
}
