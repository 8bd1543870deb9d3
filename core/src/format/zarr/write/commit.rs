//! Moves an epoch's files into the store, in an order that never misleads a reader. A write-ahead journal
//! lets the next job finish an interrupted commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};

use super::output::OutputStore;
use super::rollback::Rollback;
use super::root_checksum::RootChecksum;
use super::together::{sync_file, together};
use crate::error::{Error, Result};
use crate::format::zarr::checksum::{checked, with_checksum};
use crate::format::zarr::{METADATA, if_there};
use crate::storage::fresh;
use crate::storage::fresh::Caching;
use crate::storage::posix::{close, sync_directory};

/// The stages in which a commit moves files. The root's metadata follows as a stage of its own, since it holds
/// a copy of every other node's, and most readers rely on that copy. The order is reversed when steps are dropped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MoveOrder {
    /// The directories of new arrays, with the shards that their owners have put there.
    NewArrays,
    Chunks,
    Shapes,
    /// An emptied shard is removed only once the inventory, which moves with the shapes, no longer lists it.
    Removals,
    OffsetsAndCounts,
    Time,
}

pub(super) enum Content {
    Bytes(Vec<u8>),
    /// A shard, or a new array's directory, that the ranks have staged under this `name`. Its size is known
    /// once all ranks have written.
    Staged {
        name: String,
        size: Option<u64>,
    },
    /// A shard that its owner puts in the staged directory of this name.
    InNewArray(String),
    /// A shard that its owner puts in the store, beyond the array's shape.
    InPlace,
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
    /// Whether the move counts towards the store's growth. The owners count their shards themselves.
    #[serde(skip)]
    is_counted: bool,
}

#[derive(Serialize, Deserialize)]
struct MoveJournal {
    /// The checksums of the root's metadata before and after the commit. They tell whether the journal still
    /// belongs to the store.
    roots: [u32; 2],
    stages: Vec<Vec<Move>>,
}

/// Returns the size of a staged file. A directory counts as 1, since it stands for no removal.
pub(super) fn staged_size(caching: Caching, path: &Path) -> io::Result<u64> {
    caching.size(path).map(|size| if size == 0 && path.is_dir() { 1 } else { size })
}

fn sync_directories(directories: BTreeSet<PathBuf>) -> Result<()> {
    together(&directories, |directory| sync_directory(directory))
}

/// Commits `files` as epoch `number`, with the root's new text if that has changed. Returns the number of bytes by
/// which the store has grown, apart from its shards. A commit that fails is rolled back.
pub(super) fn commit(
    output: &OutputStore,
    number: u64,
    files: Files,
    root: Option<&[u8]>,
    checksum: &mut RootChecksum,
    backwards: bool,
    sync: bool,
) -> Result<i64> {
    let mut journal = MoveJournal { roots: [checksum.of_stored(output)?; 2], stages: Vec::new() };
    let mut written = Vec::new();
    let mut stage = |to: String, bytes: &[u8]| -> Result<(Move, File)> {
        let staged = format!("{number}-{}", written.len());
        let file = output.stage(&staged, bytes)?;
        written.push(output.staging.join(&staged));
        Ok((Move { staged, to, size: Some(bytes.len() as u64), is_counted: true }, file))
    };
    for files in files.into_values() {
        let mut moves = Vec::with_capacity(files.len());
        for (to, content) in files {
            match content {
                Content::Staged { name, size } => {
                    moves.push(Move { staged: name, to, size, is_counted: false })
                }
                Content::InNewArray(_) | Content::InPlace => {}
                Content::Bytes(bytes) => {
                    let (one, file) = stage(to, &bytes)?;
                    close(file)?;
                    moves.push(one);
                }
            }
        }
        journal.stages.push(moves);
    }
    if let Some(text) = root {
        let (one, file) = stage(METADATA.into(), text)?;
        journal.roots[1] = checksum.of_staged(&file, text);
        close(file)?;
        journal.stages.push(vec![one]);
    }
    if backwards {
        journal.stages.reverse();
    }
    if sync {
        together(&written, |path| sync_file(path))?;
    }
    if !output.is_seen {
        return apply(output, &journal, &Rollback::disabled(), sync);
    }
    write_journal(output, &journal, sync).inspect_err(|_| drop(fs::remove_file(output.journal())))?;
    let rollback = Rollback::enabled();
    match apply(output, &journal, &rollback, sync) {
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
        sync_directories(changed)?;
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

fn apply(output: &OutputStore, journal: &MoveJournal, rollback: &Rollback, sync: bool) -> Result<i64> {
    let root = output.root();
    let caching = output.caching;
    let growth = AtomicI64::new(0);
    let failed = |to: &str, error: io::Error| Error::io(&format!("commit {to}"), error);
    for moves in &journal.stages {
        let mut directories = BTreeSet::new();
        let mut due = Vec::with_capacity(moves.len());
        for one in moves {
            let (from, path) = (output.staging.join(&one.staged), root.join(&one.to));
            let mut prepare = || {
                // An earlier job may have made this move already.
                let size =
                    one.size.map_or_else(|| if_there(staged_size(caching, &from)), |size| Ok(Some(size)))?;
                let directory = path.parent().unwrap_or(&root);
                if size.is_some() && directories.insert(directory.to_owned()) {
                    directories.extend(create_directories(&root, directory, rollback)?);
                }
                Ok(size)
            };
            if let Some(size) = prepare().map_err(|error| failed(&one.to, error))? {
                due.push((one, from, path, size));
            }
        }
        together(due, |(one, from, path, size)| {
            let make = || {
                caching.revalidate_name(&path);
                let old_size = if_there(path.metadata())?.map(|old| old.len());
                if one.is_counted {
                    growth.fetch_add(size as i64 - old_size.unwrap_or(0) as i64, Ordering::Relaxed);
                }
                rollback.note_move(&from, &path, old_size.is_some(), size == 0);
                match size {
                    0 => if_there(fs::remove_file(&path)).and_then(|_| fs::remove_file(&from)),
                    _ => fs::rename(&from, &path),
                }
            };
            make().map_err(|error| failed(&one.to, error))
        })?;
        if sync {
            sync_directories(directories)?;
        }
    }
    if_there(fs::remove_file(output.journal())).map_err(|error| Error::io("end a commit", error))?;
    Ok(growth.into_inner())
}

/// Creates `directory` and its missing parents below the store's `root`. Returns the directories that have
/// gained an entry.
fn create_directories(root: &Path, directory: &Path, rollback: &Rollback) -> io::Result<Vec<PathBuf>> {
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
        Some(journal) if journal.roots.contains(&RootChecksum::default().of_stored(output)?) => {
            apply(output, &journal, &Rollback::disabled(), sync).map(|_| true)
        }
        _ => Ok(false),
    }
}
