//! Moving a checkpoint's files into the store, in an order that no reader can be misled by.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::framing::{checked, with_checksum};
use super::output::Output;
use super::{METADATA, if_there};
use crate::error::{Error, Result};
use crate::store::output::{close, sync_directory};

/// Files are moved stage by stage, and backwards when steps are dropped. The root's metadata has a
/// copy of all the rest, which is what most readers go by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Chunks,
    Shapes,
    Ledgers,
    Time,
    Root,
}

pub(super) enum Content {
    Bytes(Vec<u8>),
    /// The file in which a rank has staged it.
    Shard(u64),
}

/// Each with its path in the store.
pub(super) type Files = BTreeMap<Stage, Vec<(String, Content)>>;

/// This is a stored format, as is `Journal`.
#[derive(Serialize, Deserialize)]
struct Move {
    /// A file of no bytes means that the store's is to go.
    staged: String,
    to: String,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The checksums of the root's metadata before and after. They tell whether it is still that store.
    roots: [u32; 2],
    stages: Vec<Vec<Move>>,
}

fn root_checksum(output: &Output) -> Result<u32> {
    let root = if_there(fs::read(output.root().join(METADATA)));
    Ok(crc32c::crc32c(&root.map_err(|error| Error::io("read the store", error))?.unwrap_or_default()))
}

pub(super) fn sync_file(path: &Path) -> Result<()> {
    let file = File::options().write(true).open(path);
    file.and_then(|file| file.sync_data()).map_err(|error| Error::io("sync the file", error))
}

/// Runs `sync` on each of `paths`. A file system serves those that wait at once with one flush.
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

/// Commits `files`, the `number`th time. Returns how much the store has grown.
pub(super) fn commit(output: &Output, number: u64, files: Files, backwards: bool, sync: bool) -> Result<i64> {
    let mut journal = Journal { roots: [root_checksum(output)?; 2], stages: Vec::new() };
    let mut written = Vec::new();
    for (stage, files) in files {
        let mut moves = Vec::with_capacity(files.len());
        for (to, content) in files {
            let staged = match content {
                Content::Shard(serial) => serial.to_string(),
                Content::Bytes(bytes) => {
                    let staged = format!("{number}-{}", written.len());
                    close(output.stage(&staged, &bytes)?)?;
                    if stage == Stage::Root {
                        journal.roots[1] = crc32c::crc32c(&bytes);
                    }
                    written.push(output.staging.join(&staged));
                    staged
                }
            };
            moves.push(Move { staged, to });
        }
        journal.stages.insert(if backwards { 0 } else { journal.stages.len() }, moves);
    }
    if sync {
        sync_together(&written, sync_file)?;
    }
    if output.is_seen {
        write_journal(output, &journal, sync).inspect_err(|_| drop(fs::remove_file(output.journal())))?;
    }
    apply(output, &journal, false, sync)
}

fn write_journal(output: &Output, journal: &Journal, sync: bool) -> Result<()> {
    let bytes = with_checksum(postcard::to_stdvec(journal).map_err(Error::internal)?);
    if sync {
        sync_directory(&output.staging)?;
    }
    fs::write(output.journal(), bytes).map_err(|error| Error::io("write", error))?;
    if sync { sync_file(&output.journal()).and_then(|()| sync_directory(&output.staging)) } else { Ok(()) }
}

/// With `again`, some of the moves may have been made.
fn apply(output: &Output, journal: &Journal, again: bool, sync: bool) -> Result<i64> {
    let (root, mut growth) = (output.root(), 0);
    for moves in &journal.stages {
        let mut directories = BTreeSet::new();
        for Move { staged, to } in moves {
            let (from, path) = (output.staging.join(staged), root.join(to));
            let mut make = || {
                let size = match fs::metadata(&from) {
                    Err(error) if again && error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
                    found => found?.len(),
                };
                let directory = path.parent().unwrap_or(&root);
                if directories.insert(directory.to_owned()) && !directory.exists() {
                    fs::create_dir_all(directory)?;
                    directories.extend(
                        directory.ancestors().take_while(|up| up.starts_with(&root)).map(Path::to_owned),
                    );
                }
                growth += size as i64 - if_there(fs::metadata(&path))?.map_or(0, |old| old.len() as i64);
                match size {
                    0 => if_there(fs::remove_file(&path)).and_then(|_| fs::remove_file(&from)),
                    _ => fs::rename(&from, &path),
                }
            };
            make().map_err(|error| Error::io(&format!("commit {to}"), error))?;
        }
        if sync {
            sync_together(&Vec::from_iter(directories), sync_directory)?;
        }
    }
    if_there(fs::remove_file(output.journal())).map_err(|error| Error::io("end a commit", error))?;
    Ok(growth)
}

/// Finishes a commit that was cut short. Returns whether there was one.
pub(super) fn finish_last(output: &Output, sync: bool) -> Result<bool> {
    let bytes = if_there(fs::read(output.journal())).map_err(|error| Error::io("read the journal", error))?;
    // Nothing is moved before the journal is whole.
    let journal =
        bytes.as_deref().and_then(checked).and_then(|bytes| postcard::from_bytes::<Journal>(bytes).ok());
    match journal {
        Some(journal) if journal.roots.contains(&root_checksum(output)?) => {
            apply(output, &journal, true, sync).map(|_| true)
        }
        _ => Ok(false),
    }
}
