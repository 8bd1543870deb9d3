//! Byte ranges in and out of files, and the ways of shared file systems.

pub(crate) mod disk;
pub(crate) mod fresh;
pub(crate) mod guard;
pub(crate) mod hints;
pub(crate) mod inheritance;
pub(crate) mod lease;
pub(crate) mod lock;
pub(crate) mod same_file;
pub(crate) mod stored;
pub(crate) mod stripes;
pub(crate) mod target;

use serde::{Deserialize, Serialize};

pub(crate) use self::disk::Disk;
pub(crate) use self::stored::{REPLACED, Stored, StoredFile};

/// The address and size of a chunk's bytes in the file. Journals store this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub address: u64,
    pub size: u32,
}
