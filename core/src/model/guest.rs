//! A chunked dataset in a file that a program has opened with its own HDF5, in which gpuwrite is a guest.

use std::path::PathBuf;

use crate::codec::ChunkFormat;
use crate::codec::decode::FilterPipeline;
use crate::error::Result;
use crate::layout::{Dims, Grid};

pub struct GuestDataset {
    /// The name under which several ranks have opened the file, or None if one process has.
    pub shared_file: Option<PathBuf>,
    /// The dataset's present extent, and its chunks.
    pub grid: Grid,
    pub format: ChunkFormat,
    /// The dataset's filters, which are those that `format` encodes for.
    pub pipeline: FilterPipeline,
}

/// The way to a guest dataset's stored chunks, through the program's HDF5.
pub trait HostChunks {
    /// Replaces `bytes` with the chunk that starts at the element `origin`, and returns its filter mask. A chunk
    /// that is not stored comes as its elements, with all filters masked.
    fn fetch(&mut self, origin: &Dims, bytes: &mut Vec<u8>) -> Result<u32>;
}
