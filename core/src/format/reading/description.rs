//! The description of a stored dataset, in any file format.

use crate::codec::decode::FilterPipeline;
use crate::codec::{Codec, Rounding};
use crate::dtype::{DType, repeated};
use crate::error::{Error, Result};
use crate::layout::WideGrid;
use crate::model::definition::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorageLayout {
    Compact,
    Contiguous,
    External,
    Virtual,
    Chunked,
}

#[derive(Clone, Debug)]
pub struct ElementType {
    pub name: String,
    /// The type that an element is read as, if it is a number.
    pub dtype: Option<DType>,
    /// The size of an element, or None if elements have no fixed size.
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Description {
    pub name: String,
    pub role: Role,
    pub shape: Vec<u64>,
    /// Whether the dataset has HDF5's null dataspace. `shape` is then `[0]`.
    pub is_null: bool,
    pub unlimited: Vec<bool>,
    pub element: ElementType,
    pub layout: StorageLayout,
    /// The chunk shape, in which no length is 0. A dataset without chunks is treated as one chunk.
    pub chunk: Vec<u64>,
    /// The shape of a shard, which is a box of chunks that share a file in Zarr.
    pub shards: Option<Vec<u64>>,
    /// The axes of a decoded chunk, the fastest first.
    pub order: Vec<usize>,
    pub pipeline: FilterPipeline,
    /// The compression, if it is one that gpuwrite writes.
    pub codec: Option<Codec>,
    /// Whether only HDF5 itself can read the values.
    pub needs_library: bool,
    /// The fill value, if one has been set: one little-endian number, or in Zarr a string that is not
    /// empty.
    pub fill: Option<Vec<u8>>,
    pub rounding: Option<Rounding>,
    pub is_bare_dimension: bool,
}

impl Description {
    /// Returns the size of a box of the dataset's elements, if the elements have a fixed size.
    pub fn bytes_of(&self, shape: &[u64]) -> Option<u64> {
        self.element
            .bytes
            .map(|bytes| shape.iter().fold(bytes, |bytes, &length| bytes.saturating_mul(length)))
    }

    /// Returns the grid of chunks. Fails if chunk numbers, or offsets within a chunk, are so large that
    /// arithmetic on them could overflow.
    pub fn grid(&self) -> Result<WideGrid> {
        let grid = WideGrid::new(&self.shape, &self.chunk);
        let element_bytes = self.element.bytes.unwrap_or(1).max(1);
        let fits = |lengths: &[u64], first: u64| {
            let product =
                lengths.iter().try_fold(first, |product, &length| product.checked_mul(length.max(1)));
            product.is_some_and(|product| product <= 1 << 60)
        };
        match fits(&grid.counts, 1)
            && fits(&self.chunk, element_bytes)
            && self.shape.iter().all(|&n| n <= 1 << 60)
        {
            true => Ok(grid),
            false => Err(Error::input(format!(
                "shape {:?} in chunks of {:?} is over the limit of 2^60 chunks of 1 EiB",
                self.shape, self.chunk
            ))),
        }
    }

    /// Returns the fill value, repeated to fill 16 bytes.
    pub fn pattern(&self) -> [u8; 16] {
        repeated(self.fill.as_deref())
    }

    /// Makes the error for a damaged chunk. `fault` says what is wrong with the chunk that starts at
    /// `origin`.
    pub fn damaged(&self, origin: &[u64], fault: &str) -> Error {
        let error = match self.layout {
            StorageLayout::Chunked => Error::input(format!("cannot read the chunk at {origin:?}: {fault}")),
            _ => Error::input(format!(
                "cannot read the one run of values, which is damaged or truncated: {fault}"
            )),
        };
        error.in_dataset(&self.name)
    }
}
