//! The write-ahead journal, which keeps a commit's in-place changes in the file until all have been made.
//!
//! The last bytes of the address space point to the journal. So the journal is valid from the moment that the
//! superblock gives the new end. It stops being valid once another program has added to the file, or has
//! changed one of the same object headers.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{checksum, header, is_intact, number_at, set_checksum};
use crate::error::{Error, Result};
use crate::storage::{Disk, Extent};

/// The signature of the pointer to the journal. It is followed by the journal's address, length and checksum,
/// and then by the checksum of the pointer itself.
const MARK: &[u8; 8] = b"GPUWJNL1";
pub(super) const POINTER_BYTES: u64 = 32;
/// The text that takes the pointer's place between commits.
const CLEARED: &[u8; POINTER_BYTES as usize] = b"gpuwrite: no commit is under way";

/// An entry in the journal. This is a stored format: variants may be added at the end, and nothing else may
/// change.
#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Write {
        to: u64,
        bytes: Vec<u8>,
    },
    Copy {
        from: Extent,
        to: u64,
    },
    /// The checksum that a part of an object header had before the commit. This entry changes nothing.
    Found {
        block: Extent,
        checksum: [u8; 4],
    },
}

/// A commit's changes, in stages with a barrier after each. Applying the journal twice does no harm.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal(pub Vec<Vec<Change>>);

impl Journal {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(Error::internal)
    }

    /// Returns the address and the bytes of each block that the journal writes, in the order of the writes.
    pub fn writes(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.0.iter().flatten().filter_map(|change| match change {
            Change::Write { to, bytes } => Some((*to, &bytes[..])),
            _ => None,
        })
    }

    /// Returns the extent and checksum of each part of an object header that the journal writes.
    fn headers(&self) -> impl Iterator<Item = (Extent, [u8; 4])> {
        let headers = self.writes().filter(|(_, bytes)| header::is_header(bytes));
        headers.filter_map(|(address, bytes)| {
            Some((Extent { address, size: bytes.len() as u32 }, *bytes.last_chunk()?))
        })
    }

    /// Records the present checksums of the headers that the journal will change, which `is_overtaken` needs.
    pub fn note_headers(&mut self, disk: Disk<'_>) -> Result<()> {
        let found = |(block, mut checksum): (Extent, [u8; 4])| {
            disk.read_into(block.address + u64::from(block.size) - 4, &mut checksum)?;
            Ok(Change::Found { block, checksum })
        };
        let found = self.headers().map(found).collect::<Result<Vec<_>>>()?;
        if let Some(stage) = self.0.last_mut() {
            stage.extend(found);
        }
        Ok(())
    }

    /// Returns whether another program has changed a header since the journal was written. Applying the
    /// journal would undo that change.
    fn is_overtaken(&self, disk: Disk<'_>) -> Result<bool> {
        let ours: HashSet<_> = self.headers().map(|(block, checksum)| (block.address, checksum)).collect();
        for change in self.0.iter().flatten() {
            let Change::Found { block, checksum } = change else { continue };
            let now = disk.read(block.address, block.size as usize)?;
            let is_known = |sum: &[u8; 4]| sum == checksum || ours.contains(&(block.address, *sum));
            if is_intact(&now) && !now.last_chunk().is_some_and(is_known) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn apply(&self, disk: Disk<'_>) -> Result<()> {
        for stage in &self.0 {
            for change in stage {
                match change {
                    Change::Write { to, bytes } => disk.write(*to, bytes)?,
                    Change::Copy { from, to } => disk.copy(*from, *to)?,
                    Change::Found { .. } => {}
                }
            }
            disk.barrier()?;
        }
        Ok(())
    }
}

/// Returns a pointer, with the signature `mark`, to a `record` that is at `address`.
pub(super) fn pointer_to(mark: &[u8; 8], record: &[u8], address: u64) -> Vec<u8> {
    let length = record.len() as u64;
    let mut pointer =
        [&mark[..], &address.to_le_bytes(), &length.to_le_bytes(), &checksum(record), &[0; 4]].concat();
    set_checksum(&mut pointer);
    pointer
}

/// Returns the address and the bytes of a record, if a pointer with the signature `mark` lies just before `end`
/// and the record has not been overwritten.
pub(super) fn follow(disk: Disk<'_>, mark: &[u8; 8], end: u64) -> Result<Option<(u64, Vec<u8>)>> {
    let pointer = disk.read(end.saturating_sub(POINTER_BYTES), POINTER_BYTES as usize)?;
    let (address, length) = (number_at(&pointer, 8), number_at(&pointer, 16));
    if !pointer.starts_with(mark) || !is_intact(&pointer) || address.saturating_add(length) > end {
        return Ok(None);
    }
    let record = disk.read(address, length as usize)?;
    Ok((!record.is_empty() && checksum(&record) == pointer[24..28]).then_some((address, record)))
}

/// Writes the journal's `record` at `address`, and the pointer to the record just before `end`.
pub(super) fn store(disk: Disk<'_>, record: &[u8], address: u64, end: u64) -> Result<()> {
    disk.write(address, record)?;
    disk.write(end - POINTER_BYTES, &pointer_to(MARK, record, address))
}

pub(super) fn clear(disk: Disk<'_>, end: u64) -> Result<()> {
    disk.write(end - POINTER_BYTES, CLEARED)
}

/// Returns whether the last commit was finished, and no other program has added to the file since.
pub(super) fn is_cleared(disk: Disk<'_>, end: u64) -> Result<bool> {
    Ok(disk.read(end.saturating_sub(POINTER_BYTES), CLEARED.len())? == CLEARED)
}

/// Returns whether the commit that gave the file this `end` is still being made, or was cut short.
pub(super) fn is_pending(disk: Disk<'_>, end: u64) -> Result<bool> {
    Ok(disk.read(end.saturating_sub(POINTER_BYTES), MARK.len())? == MARK)
}

/// Returns the journal of a commit that was cut short, if there is one and it is still valid.
pub(super) fn load(disk: Disk<'_>, end: u64) -> Result<Option<Journal>> {
    // The next commit overwrites the record only after this commit is complete.
    let Some((_, record)) = follow(disk, MARK, end)? else { return Ok(None) };
    let journal: Journal = postcard::from_bytes(&record).map_err(|_| {
        Error::input("the file's journal is from a later gpuwrite; recover it with that version")
    })?;
    Ok((!journal.is_overtaken(disk)?).then_some(journal))
}
