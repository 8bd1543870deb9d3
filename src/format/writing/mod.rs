//! Writes encoded chunks to an HDF5 file or a Zarr store ([`zarr`]), and commits them. It knows no GPUs.
//!
//! In HDF5, chunks are placed first and indexed afterwards. Every rank writes its own bytes, at addresses
//! that rank 0 hands out ([`payload`]). Meanwhile rank 0 alone runs HDF5, and tells HDF5 where each chunk
//! already is ([`Catalog`]). An *epoch* is a state of the file that rank 0 has sealed. It is committed once
//! every rank has reported that its bytes for that epoch are in the file ([`Store`]).
//!
//! - Every rank's part is in `shared`, `writer`, `queue`, `payload`, `sub_chunks` and `receipts`.
//! - Rank 0's bookkeeping is in `catalog`, `entry`, `names`, `placing`, `space`, `rounding` and `resume`.
//! - Rank 0's work on metadata is in `metadata_thread` and `metadata`, and for HDF5 in `index`, `hdf5`,
//!   `commit` and `statistics`.
//! - `target` and `output` manage the output's path, and `lock`, `lease` and `guard` keep other jobs out.
//! - `fresh`, `same_file`, `stripes`, `inheritance` and `hints` deal with the ways of file systems.

pub(crate) mod chunk_writer;
pub(crate) mod entry;
pub(crate) mod metadata;
pub(crate) mod metadata_thread;
pub(crate) mod queue;

use serde::{Deserialize, Serialize};

pub(crate) use self::chunk_writer::{Batch, Partial};
pub(crate) use self::entry::Tally;
use crate::codec::Summary;
use crate::layout::{Dims, Region};
pub use crate::storage::{FileOptions, Io, Mode};

/// The chunks of one rank's batch, in the order of their bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkList {
    /// Each dataset's index, with boxes of cells. A cell is a chunk's coordinates in the grid of chunks, and
    /// each box is traversed in C order.
    pub cells: Vec<(usize, Vec<Region>)>,
    /// The stored size of each chunk in bytes, or 0 for a chunk that holds only the fill value.
    pub sizes: Vec<u32>,
    /// The summary of each chunk, or an empty list if no summaries were made.
    pub summaries: Vec<Summary>,
}

impl ChunkList {
    /// Returns each chunk's dataset index and chunk coordinates.
    pub fn chunks(&self) -> impl Iterator<Item = (usize, Dims)> {
        let boxes =
            self.cells.iter().flat_map(|(dataset, boxes)| boxes.iter().map(|cells| (*dataset, *cells)));
        boxes.flat_map(|(dataset, cells)| cells.points().map(move |cell| (dataset, cell)))
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().copied().map(u64::from).sum()
    }
}

/// A state of the file that can be committed. A job numbers its epochs from 1.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub number: u64,
    pub steps: u64,
}

/// The number of steps in a file, and the time of the last step.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Steps {
    pub count: u64,
    pub last_time: Option<f64>,
}
