//! A commit's changes in place, kept in the file until they have all been made.
//!
//! The last bytes of the address space point to the journal. So it counts from the moment that the
//! superblock gives the new end, and no longer once another program has added to the file.

use serde::{Deserialize, Serialize};

use super::{Disk, checksum, is_intact, number_at, set_checksum};
use crate::error::{Error, Result};
use crate::store::Extent;

/// This, the journal's address and length, its checksum, and the checksum of all that.
const MARK: &[u8; 8] = b"GPUWJNL1";
pub(super) const POINTER_BYTES: u64 = 32;

/// This is a stored format: variants may be added at the end, and nothing else may change.
#[derive(Serialize, Deserialize)]
pub(super) enum Change {
    Write { to: u64, bytes: Vec<u8> },
    Copy { from: Extent, to: u64 },
}

/// Stages of changes. Making them twice does no harm.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal(pub Vec<Vec<Change>>);

impl Journal {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(Error::internal)
    }

    pub fn apply(&self, disk: Disk<'_>) -> Result<()> {
        for stage in &self.0 {
            for change in stage {
                match change {
                    Change::Write { to, bytes } => disk.write(*to, bytes)?,
                    Change::Copy { from, to } => {
                        disk.write(*to, &disk.read(from.address, from.size as usize)?)?
                    }
                }
            }
            disk.barrier()?;
        }
        Ok(())
    }
}

/// Writes `record` at `address`, and the pointer to it before `end`.
pub(super) fn store(disk: Disk<'_>, record: &[u8], address: u64, end: u64) -> Result<()> {
    let length = record.len() as u64;
    let mut pointer =
        [&MARK[..], &address.to_le_bytes(), &length.to_le_bytes(), &checksum(record), &[0; 4]].concat();
    set_checksum(&mut pointer);
    disk.write(address, record)?;
    disk.write(end - POINTER_BYTES, &pointer)
}

pub(super) fn clear(disk: Disk<'_>, end: u64) -> Result<()> {
    disk.write(end - POINTER_BYTES, &[0; POINTER_BYTES as usize])
}

/// The journal of a commit that was cut short, if there is one.
pub(super) fn load(disk: Disk<'_>, end: u64) -> Result<Option<Journal>> {
    let pointer = disk.read(end.saturating_sub(POINTER_BYTES), POINTER_BYTES as usize)?;
    let (address, length) = (number_at(&pointer, 8), number_at(&pointer, 16));
    if !pointer.starts_with(MARK) || !is_intact(&pointer) || address.saturating_add(length) > end {
        return Ok(None);
    }
    let record = disk.read(address, length as usize)?;
    // The next commit reuses the space, which it does only when this one is complete.
    if record.is_empty() || checksum(&record) != pointer[24..28] {
        return Ok(None);
    }
    postcard::from_bytes(&record).map(Some).map_err(|_| {
        Error::input("the file's journal is from a later gpuwrite; recover it with that version")
    })
}
