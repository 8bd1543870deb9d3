//! Makes sure that all ranks read the same inputs.
//!
//! A path may lead to a different file on each host: to a local disk, or to the host's cache of a shared file
//! system. Copies are fine if they are equal, as when an input has been staged to every node.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use gpuwrite_core::comm::Communicator;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::storage::fresh;

const DOING: &str = "comparing the inputs";

/// The identity of the file that a rank finds under a path. It has no device number, since hosts number their
/// devices differently.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct FileIdentity {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

/// Returns the stamp of a file or directory, and makes the host forget what it has cached of that path. A
/// failure gives `None` here, and is reported later, when the input is opened.
fn stamp(path: &Path) -> Option<FileIdentity> {
    let found = fresh::open(path).and_then(|file| fresh::metadata_of(&file)).ok()?;
    let stamp = FileIdentity {
        inode: found.ino(),
        bytes: found.len(),
        modified: (found.mtime(), found.mtime_nsec()),
    };
    (found.is_file() || found.is_dir()).then_some(stamp)
}

/// Adds a file's bytes to a checksum, or all the names and bytes in a directory.
fn add_contents(mut sum: u32, path: &Path, ancestors: &mut Vec<u64>) -> io::Result<u32> {
    let mut file = fresh::open(path)?;
    let found = file.metadata()?;
    if found.is_file() {
        let mut buffer = vec![0; 1 << 20];
        while let count @ 1.. = file.read(&mut buffer)? {
            sum = crc32c::crc32c_append(sum, &buffer[..count]);
        }
        return Ok(crc32c::crc32c_append(sum, &found.len().to_le_bytes()));
    }
    // A link may lead back to a directory that contains it.
    if found.is_dir() && !ancestors.contains(&found.ino()) {
        let names = path.read_dir()?.map(|entry| Ok(entry?.file_name()));
        ancestors.push(found.ino());
        for name in names.collect::<io::Result<BTreeSet<OsString>>>()? {
            sum = add_contents(
                crc32c::crc32c_append(sum, name.as_encoded_bytes()),
                &path.join(name),
                ancestors,
            )?;
        }
        ancestors.pop();
    }
    Ok(sum)
}

/// Picks, on rank 0, one rank to read each different copy of an input. Picks none if all ranks have the same
/// file.
fn readers_of_copies(
    path: &Path,
    before: Option<FileIdentity>,
    ranks: &[Option<FileIdentity>],
) -> Vec<usize> {
    let Some(stamps) = ranks.iter().copied().collect::<Option<Vec<FileIdentity>>>() else {
        return Vec::new();
    };
    let mut seen = HashSet::new();
    let readers: Vec<usize> = (0..stamps.len()).filter(|&rank| seen.insert(stamps[rank])).collect();
    // Ranks see different sizes and times of a file to which a job is appending.
    let is_growing = || stamps.iter().all(|found| found.inode == stamps[0].inode) && stamp(path) != before;
    if readers.len() == 1 || is_growing() { Vec::new() } else { readers }
}

/// Checks that all ranks find the same contents under each of `inputs`. Collective: all ranks pass the same
/// paths.
pub(crate) fn check(comm: &Communicator, inputs: &[&Path]) -> Result<()> {
    let stamps = || Vec::from_iter(inputs.iter().map(|path| stamp(path)));
    // Rank 0 looks before and after all other ranks, so that it notices a file that is growing.
    let before = if comm.rank() == 0 { stamps() } else { Vec::new() };
    if comm.size() == 1 {
        return Ok(());
    }
    comm.all_succeed(DOING, Ok(()))?;
    let readers: Vec<Vec<usize>> = comm.reduce_on_root(DOING, Ok(stamps()), |ranks| {
        let readers = |(index, path): (usize, &&Path)| {
            readers_of_copies(path, before[index], &Vec::from_iter(ranks.iter().map(|rank| rank[index])))
        };
        Ok(inputs.iter().enumerate().map(readers).collect())
    })?;
    for (path, readers) in inputs.iter().zip(readers).filter(|(_, readers)| !readers.is_empty()) {
        compare_copies(comm, path, &readers).map_err(|error| error.in_file(path))?;
    }
    Ok(())
}

fn compare_copies(comm: &Communicator, path: &Path, readers: &[usize]) -> Result<()> {
    if comm.rank() == 0 {
        log::info!("the ranks have {} copies of {}, which are being compared", readers.len(), path.display());
    }
    let mine = readers.contains(&comm.rank()).then(|| add_contents(0, path, &mut Vec::new())).transpose();
    let mine = mine.map_err(|error| Error::input(format!("cannot read the input: {error}")));
    comm.reduce_on_root(DOING, mine, |sums| match readers.iter().find(|&&rank| sums[rank] != sums[0]) {
        Some(rank) => Err(Error::input(format!(
            "ranks 0 and {rank} find different contents under this path; put the input on a file system that \
             all ranks share, or copy it to every host again"
        ))),
        None => Ok(()),
    })
}
