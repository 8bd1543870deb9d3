//! A dataset's chunk index: listing it, looking up one chunk, and adding a chunk whose bytes HDF5 never sees.

use std::ffi::{c_int, c_uint, c_void};

use crate::call::{Result, callback, run};
use crate::dataset::Dataset;
use crate::dataspace::{Extent, MAX_RANK, UNLIMITED, padded};
use crate::driver::address_of_transfer;
use crate::ffi::{self, DEFAULT};

/// HDF5's messages for a chunk that is not stored.
const UNWRITTEN: [&str; 2] = ["chunk address isn't defined", "storage is not initialized"];

/// An entry of a chunk index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// The chunk's offset from the start of the file.
    pub address: u64,
    /// The chunk's stored size.
    pub size: u64,
    /// A bit for each filter that was skipped for this chunk.
    pub mask: u32,
}

/// The chunk index of a dataset, of any kind.
pub struct ChunkIndex<'d> {
    dataset: &'d Dataset,
    kind: ffi::H5D_chunk_index_t,
    extent: Extent,
    chunk: Vec<u64>,
    /// Whether the chunks that reach beyond the dataset's shape are filtered like the others.
    filters_edges: bool,
}

impl Dataset {
    /// Returns the chunk index. Fails if the dataset has no chunks.
    pub fn chunk_index(&self) -> Result<ChunkIndex<'_>> {
        let properties = self.properties()?;
        let extent = self.extent()?.unwrap_or_default();
        let chunk = properties.chunk()?.ok_or("not a chunked storage layout")?;
        if chunk.len() != extent.shape.len() || chunk.contains(&0) {
            return Err(format!("chunks of {chunk:?} do not suit shape {:?}", extent.shape).into());
        }
        let mut kind = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Dget_chunk_index_type(self.id(), &mut kind) })?;
        let mut options = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Pget_chunk_opts(properties.id(), &mut options) })?;
        let filters_edges = options & ffi::H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS == 0;
        Ok(ChunkIndex { dataset: self, kind, extent, chunk, filters_edges })
    }

    /// Stores the chunk that starts at the element `origin`. Its `bytes` have passed the filters that `mask`
    /// does not skip.
    pub fn write_chunk(&self, origin: &[u64], bytes: &[u8], mask: u32) -> Result<()> {
        let origin = padded(origin)?;
        // SAFETY: the origin has an entry for each axis, and HDF5 is told the size of the buffer.
        run(|| unsafe {
            ffi::H5Dwrite_chunk(self.id(), DEFAULT, mask, origin.as_ptr(), bytes.len(), bytes.as_ptr().cast())
        })
    }

    /// Has HDF5 allocate and index a chunk of `size` bytes that starts at the element `origin`, but writes
    /// none of the chunk's bytes. Returns the chunk's address.
    pub fn allocate_chunk(&self, origin: &[u64], size: usize) -> Result<u64> {
        let origin = padded(origin)?;
        // SAFETY: the origin has an entry for each axis, and HDF5 passes the buffer straight to the driver.
        let address = address_of_transfer(self, |nowhere| unsafe {
            ffi::H5Dwrite_chunk(self.id(), DEFAULT, 0, origin.as_ptr(), size, nowhere)
        })?;
        address.ok_or_else(|| "HDF5 did not pass a chunk to the driver".into())
    }
}

impl ChunkIndex<'_> {
    /// Returns the dataset's shape.
    pub fn shape(&self) -> &[u64] {
        &self.extent.shape
    }

    /// Returns the shape of a chunk.
    pub fn chunk_shape(&self) -> &[u64] {
        &self.chunk
    }

    /// Returns whether the index is a B-tree. Any other index is an array, and listing an array goes through
    /// all its entries, stored or not.
    pub fn is_btree(&self) -> bool {
        [ffi::H5D_CHUNK_IDX_BTREE, ffi::H5D_CHUNK_IDX_BT2].contains(&self.kind)
    }

    /// Returns whether the element `origin` is within the dataset's shape.
    pub fn is_inside(&self, origin: &[u64]) -> bool {
        origin.iter().zip(self.shape()).all(|(start, length)| start < length)
    }

    /// Marks all filters as skipped if the dataset stores the chunk at `origin` unfiltered, as an edge chunk.
    fn minding_edges(&self, origin: &[u64], chunk: Chunk) -> Chunk {
        let is_edge = || {
            let mut axes = self.shape().iter().zip(origin).zip(&self.chunk);
            axes.any(|((length, &start), &chunk)| length.saturating_sub(start) < chunk)
        };
        if !self.filters_edges && is_edge() { Chunk { mask: u32::MAX, ..chunk } } else { chunk }
    }

    /// Returns the chunk that starts at the element `origin`, if that chunk is stored. The search is one
    /// descent of the index, whereas `H5Dget_chunk_info_by_coord` goes through the whole index.
    pub fn look_up(&self, origin: &[u64]) -> Result<Option<Chunk>> {
        let start = padded(origin)?;
        let mut mask = 0;
        let mut size = usize::MAX;
        // SAFETY: the origin has an entry for each axis, `mask` and `size` are live, and HDF5 passes the buffer
        // straight to the driver.
        let address = address_of_transfer(self.dataset, |nowhere| unsafe {
            ffi::H5Dread_chunk2(self.dataset.id(), DEFAULT, start.as_ptr(), &mut mask, nowhere, &mut size)
        });
        match address {
            Ok(address) => {
                // HDF5 makes no read for a chunk whose size is 0, so such a chunk has no address.
                let chunk = Chunk { address: address.unwrap_or(0), size: size as u64, mask };
                Ok(Some(self.minding_edges(origin, chunk)))
            }
            Err(error) if UNWRITTEN.contains(&error.message()) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Calls `visit` with the first element and the entry of each stored chunk, in one pass, for as long as
    /// `visit` returns true. Returns whether the pass was complete. `visit` cannot call HDF5.
    pub fn visit(&self, mut visit: impl FnMut(&mut [u64], Chunk) -> bool) -> Result<bool> {
        type Step<'s> = &'s mut dyn FnMut(*const u64, Chunk) -> bool;
        unsafe extern "C" fn next(
            origin: *const u64,
            mask: c_uint,
            address: u64,
            size: u64,
            step: *mut c_void,
        ) -> c_int {
            // SAFETY: HDF5 passes the `step` below.
            let step = unsafe { &mut *step.cast::<Step<'_>>() };
            (!step(origin, Chunk { address, size, mask })).into()
        }
        // HDF5 returns the same status whether or not the pass was stopped.
        let mut is_whole = Ok(true);
        let mut step: Step<'_> = &mut |reported, chunk| {
            if is_whole == Ok(true) {
                let origin = &mut [0; MAX_RANK][..self.chunk.len()];
                // SAFETY: HDF5 passes a coordinate for each axis of a chunk.
                origin.copy_from_slice(unsafe { std::slice::from_raw_parts(reported, self.chunk.len()) });
                is_whole = callback(|| {
                    if self.kind == ffi::H5D_CHUNK_IDX_EARRAY {
                        correct_origin(origin, &self.chunk, &self.extent.limits);
                    }
                    let chunk = self.minding_edges(origin, chunk);
                    visit(origin, chunk)
                });
            }
            is_whole == Ok(true)
        };
        // SAFETY: `step` is what `next` expects.
        run(|| unsafe {
            ffi::H5Dchunk_iter(self.dataset.id(), DEFAULT, Some(next), (&raw mut step).cast())
        })?;
        is_whole
    }

    /// Returns the stored bytes and the [mask](Chunk::mask) of the chunk that starts at the element `origin`,
    /// if that chunk is stored.
    pub fn read_chunk(&self, origin: &[u64]) -> Result<Option<(Vec<u8>, u32)>> {
        let Some(chunk) = self.look_up(origin)? else { return Ok(None) };
        let start = padded(origin)?;
        let mut bytes = vec![0u8; chunk.size as usize];
        let mut size = bytes.len();
        // SAFETY: the origin has an entry for each axis, and HDF5 is told the size of the buffer.
        run(|| unsafe {
            let buffer = bytes.as_mut_ptr().cast();
            ffi::H5Dread_chunk2(self.dataset.id(), DEFAULT, start.as_ptr(), &mut 0, buffer, &mut size)
        })?;
        if size != bytes.len() {
            return Err("a chunk has changed while it was read".into());
        }
        Ok(Some((bytes, chunk.mask)))
    }

    /// Returns the first element of each stored chunk.
    pub fn origins(&self) -> Result<Vec<Vec<u64>>> {
        let mut origins = Vec::new();
        self.visit(|origin, _| {
            origins.push(origin.to_vec());
            true
        })?;
        Ok(origins)
    }
}

/// Corrects an `origin` that `H5Dchunk_iter` has reported for an extensible array. That index counts chunks
/// with the unlimited axis slowest, but `H5Dchunk_iter` turns the count into coordinates as if the axes were
/// in their usual order.
fn correct_origin(origin: &mut [u64], chunk: &[u64], limits: &[u64]) {
    let Some(unlimited) = limits.iter().position(|&limit| limit == UNLIMITED).filter(|&axis| axis > 0) else {
        return;
    };
    let chunks_along = |axis: usize| limits[axis].div_ceil(chunk[axis]).max(1);
    let mut number = origin[unlimited] / chunk[unlimited];
    for axis in unlimited + 1..origin.len() {
        number = number.wrapping_mul(chunks_along(axis)).wrapping_add(origin[axis] / chunk[axis]);
    }
    for axis in (0..origin.len()).rev().filter(|&axis| axis != unlimited) {
        origin[axis] = (number % chunks_along(axis)).saturating_mul(chunk[axis]);
        number /= chunks_along(axis);
    }
    origin[unlimited] = number.saturating_mul(chunk[unlimited]);
}
