//! The private block that each file of a set has after the slot of the statistics.

use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format::hdf5::commit::{is_intact, pending_block, set_checksum};
use crate::storage::Disk;

const MARK: &[u8; 8] = b"GPUWSET1";

/// What a file knows of its set. This is a stored format, so nothing may change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SetRecord {
    /// A random number that tells the set from all others.
    pub id: u64,
    /// The name of the folder of parts, which lies beside the main file.
    pub folder: String,
    pub parts: u32,
    /// The file's number among the parts, or None in the main file.
    pub part: Option<u32>,
    /// The number of the file's last commit, which rises from job to job.
    pub commit: u64,
    /// The number of steps that had ended at that commit.
    pub steps: u64,
    /// In the main file, the number of the last commit that has changed values of an older fixed dataset.
    pub rewritten: u64,
}

impl SetRecord {
    pub const ADDRESS: u64 = 80;
    /// The size of the block, which has space for the longest name of a folder.
    pub const BYTES: u64 = 320;
    /// The most parts that a set can have.
    pub const MOST_PARTS: u32 = u16::MAX as u32;

    pub fn to_block(&self) -> Vec<u8> {
        let mut block = [&MARK[..], &postcard::to_stdvec(self).unwrap_or_default()].concat();
        block.resize(Self::BYTES as usize, 0);
        set_checksum(&mut block);
        block
    }

    fn parse(block: &[u8]) -> Option<Self> {
        let record: Self =
            postcard::from_bytes(block.strip_prefix(MARK).filter(|_| is_intact(block))?).ok()?;
        ((1..=Self::MOST_PARTS).contains(&record.parts) && !record.folder.contains('/')).then_some(record)
    }

    /// Returns the record of `file`, or None if the file does not belong to a set.
    pub fn read(file: &File) -> Result<Option<Self>> {
        // A concurrent commit can make the block look damaged in one read, but not in several reads in a row.
        for _ in 0..3 {
            let block = Disk { file, sync: false }.read(Self::ADDRESS, Self::BYTES as usize)?;
            match Self::parse(&block) {
                None if block.starts_with(MARK) => {}
                found => return Ok(found),
            }
        }
        Err(Error::input("the record of its set of files is damaged; restore the file"))
    }

    /// Returns the record that an interrupted commit would give `file`, if there is such a commit.
    pub fn pending(file: &File) -> Result<Option<Self>> {
        Ok(pending_block(Disk { file, sync: false }, Self::ADDRESS)?.and_then(|block| Self::parse(&block)))
    }

    /// Returns the record of `file`. Fails unless that file is part number `part` of this main file's set.
    pub fn identify(&self, file: &File, part: u32) -> Result<Self> {
        let found = Self::read(file)?.filter(|found| found.id == self.id && found.part == Some(part));
        found.ok_or_else(|| Error::input("another file has taken its place; put the right one back"))
    }

    /// Fails if the record of a `part` lacks a commit that this main file has.
    pub fn check_not_behind(&self, part: &Self) -> Result<()> {
        match part.commit < self.commit {
            true => Err(Error::input("it is older than the main file; copy all files of the set again")),
            false => Ok(()),
        }
    }
}
