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
use crate::layout::Region;

/// The chunks of one rank's batch, in the order of their bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkList {
    /// Boxes of cells, each taken in C order.
    pub cells: Vec<Region>,
    /// Of each chunk; 0 for one that holds only the fill value.
    pub sizes: Vec<u32>,
}

impl ChunkList {
    pub fn bytes(&self) -> u64 {
        self.sizes.iter().copied().map(u64::from).sum()
    }
}

/// Where a chunk's bytes are in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub address: u64,
    pub size: u32,
}
