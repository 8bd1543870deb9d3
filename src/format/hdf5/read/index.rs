//! A dataset's chunk index, of any kind.

use std::ffi::{CStr, c_int, c_uint, c_void};

use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::{h5d, h5e, h5p};

use super::driver;
use super::object::{Hdf5Result, MAX_RANK, Object, h5};
use crate::format::hdf5::objects::{EXTENSIBLE_ARRAY, H5Dget_chunk_index_type, correct_origin};
use crate::format::reading::{Entry, Found};
use crate::layout::{Cells, Selection};

const B_TREES: [c_int; 2] = [0, 5];
const DONT_FILTER_PARTIAL_CHUNKS: c_uint = 2;
/// The rough number of entries that can be listed in the time that one is looked up.
const LISTED_PER_LOOKUP: u64 = 8;
/// The most lookups to make without trying a listing first. More would take seconds, so more are made only
/// where more chunks are known to be stored.
const MOST_LOOKUPS: u64 = 1 << 20;

pub(crate) struct Index<'d> {
    dataset: &'d Object,
    kind: c_int,
    /// The dataset's current shape.
    pub(super) shape: Vec<u64>,
    limits: Vec<u64>,
    pub(super) chunk: Vec<u64>,
    filters_edges: bool,
}

/// Returns whether the HDF5 call that has just failed did so because a chunk is not stored.
fn is_unwritten() -> bool {
    extern "C" fn innermost(_: c_uint, error: *const h5e::H5E_error2_t, answer: *mut c_void) -> c_int {
        const UNWRITTEN: [&CStr; 2] = [c"chunk address isn't defined", c"storage is not initialized"];
        // SAFETY: HDF5 passes an error with a C string or null, and `answer` is the flag below.
        unsafe {
            *answer.cast::<bool>() =
                !(*error).desc.is_null() && UNWRITTEN.contains(&CStr::from_ptr((*error).desc))
        };
        1
    }
    let mut answer = false;
    // SAFETY: the caller holds the lock, and the flag outlives the walk.
    unsafe {
        h5e::H5Ewalk2(h5e::H5E_DEFAULT, h5e::H5E_WALK_UPWARD, Some(innermost), (&raw mut answer).cast())
    };
    answer
}

impl<'d> Index<'d> {
    pub fn new(dataset: &'d Object) -> Hdf5Result<Self> {
        let (properties, (shape, limits)) = (dataset.properties()?, dataset.extent()?.unwrap_or_default());
        let (chunk, mut kind, mut options) = (properties.chunk()?, 0, 0);
        if chunk.len() != shape.len() || chunk.contains(&0) {
            return Err(format!("chunks of {chunk:?} do not suit shape {shape:?}"));
        }
        h5!(H5Dget_chunk_index_type(dataset.0, &mut kind))?;
        h5!(h5p::H5Pget_chunk_opts(properties.0, &mut options))?;
        Ok(Self {
            dataset,
            kind,
            shape,
            limits,
            chunk,
            filters_edges: options & DONT_FILTER_PARTIAL_CHUNKS == 0,
        })
    }

    pub fn is_inside(&self, origin: &[u64]) -> bool {
        origin.iter().zip(&self.shape).all(|(start, length)| start < length)
    }

    fn minding_edges(&self, origin: &[u64], entry: Entry) -> Entry {
        let is_edge =
            || (0..origin.len()).any(|axis| self.shape[axis].saturating_sub(origin[axis]) < self.chunk[axis]);
        if !self.filters_edges && is_edge() { Entry { mask: u32::MAX, ..entry } } else { entry }
    }

    /// Finds the stored chunks of `grid` that any of `wanted` has elements in.
    pub(super) fn locate(&self, grid: &Cells, wanted: &[&Selection]) -> Hdf5Result<Vec<Found>> {
        let mut found = Vec::new();
        let touched = Selection::touched_by(wanted, &grid.chunk);
        let mut allowance = touched.saturating_mul(LISTED_PER_LOOKUP);
        // Listing an index that is an array, and not a B-tree, goes through all its entries, stored or not.
        let may_be_short =
            B_TREES.contains(&self.kind) || Cells::new(&self.shape, &self.chunk).count() <= allowance;
        if touched > MOST_LOOKUPS || may_be_short && Selection::favour_listing(wanted, &grid.chunk) {
            let is_whole = self.each(&mut |cell, entry| {
                cell.iter_mut().zip(&grid.chunk).for_each(|(at, chunk)| *at /= chunk);
                if grid.contains(cell) && wanted.iter().any(|selection| selection.touches(cell, &grid.chunk))
                {
                    found.push(Found { number: grid.number(cell), file: 0, entry });
                }
                allowance -= 1;
                allowance > 0
            });
            match is_whole {
                Ok(true) => return Ok(found),
                Err(cause) if touched > MOST_LOOKUPS => return Err(cause),
                // Damage elsewhere in the index need not keep the wanted chunks from being read.
                _ => found.clear(),
            }
        }
        for number in Selection::numbers_of(wanted, grid) {
            let origin = grid.origin(&grid.cell(number));
            let entry =
                self.look_up(&origin).map_err(|cause| format!("for the chunk at {origin:?}: {cause}"))?;
            found.extend(entry.map(|entry| Found { number, file: 0, entry }));
        }
        Ok(found)
    }

    fn look_up(&self, origin: &[u64]) -> Hdf5Result<Option<Entry>> {
        let (mut mask, mut size) = (0, usize::MAX);
        let (status, address) = driver::address_read_by(|nowhere| {
            hdf5::sync::sync(|| {
                // SAFETY: the origin has the dataset's rank, and our driver leaves this buffer alone.
                let status = unsafe {
                    h5d::H5Dread_chunk2(
                        self.dataset.0,
                        H5P_DEFAULT,
                        origin.as_ptr(),
                        &mut mask,
                        nowhere,
                        &mut size,
                    )
                };
                if status < 0 && is_unwritten() { Ok(false) } else { hdf5::h5check(status).map(|_| true) }
            })
        });
        let is_stored = status.map_err(|error| crate::format::hdf5::objects::cause_of(&error))?;
        // HDF5 makes no read for a chunk whose size is 0, so such a chunk has no address.
        let entry = Entry { address: address.unwrap_or(0), size: size as u64, mask };
        Ok(is_stored.then(|| self.minding_edges(origin, entry)))
    }

    /// Calls `visit` with the origin and the entry of each chunk, in one pass, for as long as `visit`
    /// returns true. Returns whether the pass was complete. `visit` must not panic, since it is called from
    /// C.
    pub fn each(&self, visit: &mut dyn FnMut(&mut [u64], Entry) -> bool) -> Hdf5Result<bool> {
        type Visitor<'v> = (&'v Index<'v>, &'v mut dyn FnMut(&mut [u64], Entry) -> bool);
        extern "C" fn call(
            origin: *const u64,
            mask: c_uint,
            address: u64,
            size: u64,
            to: *mut c_void,
        ) -> c_int {
            // SAFETY: `to` is the pair below.
            let (index, visit) = unsafe { &mut *to.cast::<Visitor<'_>>() };
            let copy = &mut [0; MAX_RANK][..index.chunk.len()];
            // SAFETY: HDF5 passes a coordinate for each axis of a chunk.
            copy.copy_from_slice(unsafe { std::slice::from_raw_parts(origin, copy.len()) });
            if index.kind == EXTENSIBLE_ARRAY {
                correct_origin(copy, &index.chunk, &index.limits);
            }
            let entry = index.minding_edges(copy, Entry { address, size, mask });
            (!visit(copy, entry)).into()
        }
        // HDF5 returns the same status whether or not the iteration was stopped.
        let mut is_whole = true;
        let mut noting = |origin: &mut [u64], entry| {
            is_whole = is_whole && visit(origin, entry);
            is_whole
        };
        let mut visitor: Visitor<'_> = (self, &mut noting);
        h5!(h5d::H5Dchunk_iter(self.dataset.0, H5P_DEFAULT, Some(call), (&raw mut visitor).cast()))?;
        Ok(is_whole)
    }
}
