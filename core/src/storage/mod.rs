//! Byte ranges in and out of files, and the ways of shared file systems. This module knows no file format.
//!
//! - `ranges` has the seam, [`ByteSource`] and [`ByteSink`]. `local_file`, `posix` and `collective` implement
//!   it with `pread` and `pwrite`, with cuFile and with MPI-IO. `disk` reads and writes a format's metadata.
//! - `target` finds an output's path, and `lock`, `lease` and `guard` keep other jobs out.
//! - `fresh` gets past a host's caches, and `same_file` proves that all ranks have the same file.
//! - `stripes`, `inheritance` and `hints` give a new file its Lustre layout, its group and ACL, and its
//!   disk blocks.

mod collective;
mod disk;
pub mod fresh;
pub(crate) mod guard;
mod hints;
pub(crate) mod inheritance;
pub(crate) mod lease;
mod local_file;
pub(crate) mod lock;
mod options;
pub(crate) mod posix;
mod ranges;
pub(crate) mod same_file;
pub mod stripes;
pub mod target;

use serde::{Deserialize, Serialize};

pub(crate) use self::collective::CollectiveSink;
pub(crate) use self::disk::Disk;
pub use self::local_file::REPLACED;
pub(crate) use self::local_file::{Signs, StoredFile};
pub use self::options::{FileOptions, Files, Io, Mode};
pub(crate) use self::posix::PosixSink;
pub use self::ranges::Stored;
pub(crate) use self::ranges::{ByteSink, ByteSource, DevicePiece};

/// The address and size of a chunk's bytes in the file. Journals store this type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub address: u64,
    pub size: u32,
}
