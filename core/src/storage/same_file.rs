//! Proves that all ranks have opened the same file, and not separate copies under the same path.

use std::fmt::Display;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use super::fresh::Caching;
use super::{Disk, fresh};
use crate::comm::{Communicator, Node};
use crate::error::{Error, Result};
use crate::system::signals::HeldBack;

const DOING: &str = "opening the file";

pub(crate) fn not_shared(cause: impl Display) -> Error {
    Error::io(
        "open the file that rank 0 has opened",
        format!("{cause}; it must be on a file system that all ranks share"),
    )
}

fn require_all(is_same: impl IntoIterator<Item = bool>) -> Result<()> {
    match is_same.into_iter().position(|is_same| !is_same) {
        Some(rank) => Err(not_shared("this rank finds another file under that path").on_rank(rank)),
        None => Ok(()),
    }
}

/// Collective. Returns this rank's `file` if it is the same file as rank 0's. No rank may be writing to it.
///
/// On one host, the device and inode numbers identify a file. Between hosts they do not, so rank 0 appends a
/// random number to the file, all ranks read the number, and rank 0 removes it again.
pub(crate) fn prove(comm: &Communicator, node: Node, file: Result<File>) -> Result<File> {
    let metadata =
        file.as_ref().map_err(Error::clone).and_then(|file| fresh::metadata_of(file).map_err(not_shared));
    let mine = metadata.map(|found| ((found.dev(), found.ino()), found.len()));
    let challenge: Option<(u64, [u8; 8])> = comm.reduce_on_root(DOING, mine, |ranks| {
        let (identity, end) = ranks[0];
        if !node.spans_machines() {
            return require_all(ranks.iter().map(|rank| rank.0 == identity)).map(|()| None);
        }
        let file = file.as_ref().map_err(Error::clone)?;
        let disk = Disk { file, sync: Caching::of(file).can_be_stale() };
        let number = crate::system::unique_number().to_le_bytes();
        let _limit = HeldBack::file_size_signal();
        disk.write(end, &number).and_then(|()| disk.barrier()).map(|()| Some((end, number)))
    })?;
    let file = file?;
    if let Some((end, number)) = challenge {
        let disk = Disk { file: &file, sync: false };
        fresh::refresh(&file);
        let is_same = disk.read(end, number.len()).map(|found| found == number);
        comm.reduce_on_root(DOING, is_same, |ranks| disk.cut_to(end).and(require_all(ranks)))?;
        fresh::refresh(&file);
    }
    Ok(file)
}
