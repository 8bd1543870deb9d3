//! Bytes to an HDF5 file. Knows no GPUs.
//!
//! Chunks are placed first and indexed afterwards. Every rank writes its own bytes, at addresses
//! that rank 0 hands out ([`PayloadWriter`]). Meanwhile rank 0 alone runs HDF5, and tells it where
//! each chunk already is ([`Catalog`]).

mod catalog;
pub(crate) mod hdf5;
mod output;
mod payload;

use serde::{Deserialize, Serialize};

pub(crate) use self::catalog::Catalog;
pub use self::output::Mode;
pub(crate) use self::output::check_target;
pub use self::payload::Io;
pub(crate) use self::payload::PayloadWriter;

/// Where a chunk's bytes are in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub address: u64,
    pub size: u32,
}
