//! HDF5's superblock, version 3, which gpuwrite writes to the file itself.

use super::{is_intact, number_at, set_checksum};
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Disk;

/// The first bytes of a superblock: the signature, version 3, and a size of 8 bytes for addresses and
/// lengths.
const START: &[u8] = b"\x89HDF\r\n\x1a\n\x03\x08\x08";
const FLAGS: usize = 11;
const BASE: usize = 12;
const END: usize = 28;

#[derive(Clone, Copy)]
pub(crate) struct Superblock([u8; Self::BYTES]);

impl Superblock {
    const BYTES: usize = 48;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let is_usual = bytes.starts_with(START) && is_intact(bytes);
        bytes.try_into().ok().filter(|_| is_usual && number_at(bytes, BASE) == 0).map(Self)
    }

    pub(super) fn read(disk: Disk<'_>) -> Result<Self> {
        match Self::parse(&disk.read(0, Self::BYTES)?) {
            Some(found) if found.0[FLAGS] == 0 => Ok(found),
            Some(_) => Err(Error::new(
                ErrorKind::Busy,
                "another program has the file open for writing; close it there, or if that program died, run h5clear -s",
            )),
            None if disk.length()? == 0 => {
                Err(Error::input("the file is empty; restore it, or remove it to start a new one"))
            }
            None => Err(Error::input(
                "this file was not written by gpuwrite, or its start is damaged; choose another path",
            )),
        }
    }

    /// Returns the end of the file's address space. The file must be at least this long.
    pub fn end(&self) -> u64 {
        number_at(&self.0, END)
    }

    /// Returns the superblock's bytes with a new `end`. The flag that says the file is being written is
    /// cleared, because readers refuse such a file.
    pub(super) fn ending_at(self, end: u64) -> [u8; Self::BYTES] {
        let mut bytes = self.0;
        bytes[FLAGS] = 0;
        bytes[END..END + 8].copy_from_slice(&end.to_le_bytes());
        set_checksum(&mut bytes);
        bytes
    }
}
