//! Dataspaces and their selections.

use std::ops::Range;
use std::ptr::{null, null_mut};

use gpuwrite_core::layout::{Dims, MAX_DIMS, Region};
use gpuwrite_core::{Error, Result};

use super::library::{Hid, Id, Library};
use crate::selection::{Selection, Slab};

/// `H5S_ALL`.
pub const ALL: Hid = 0;
/// `H5S_BLOCK`, which stands for memory that holds just the selected elements.
pub const BLOCK: Hid = 1;
/// `H5S_PLIST`, which says that the transfer properties have the file's selection.
pub const IN_PROPERTIES: Hid = 2;

const MOST_AXES: usize = 32;

impl Library {
    /// Returns a dataspace's extent, the slowest axis first.
    pub fn extent(&self, space: Hid) -> Result<Vec<u64>> {
        let mut lengths = [0; MOST_AXES];
        // SAFETY: the array has space for the most axes that HDF5 allows.
        let ndim =
            unsafe { (self.functions.H5Sget_simple_extent_dims)(space, lengths.as_mut_ptr(), null_mut()) };
        Ok(lengths[..self.checked(ndim)? as usize].to_vec())
    }

    pub fn selected_count(&self, space: Hid) -> Result<u64> {
        // SAFETY: the call takes no pointers.
        self.checked(unsafe { (self.functions.H5Sget_select_npoints)(space) }).map(|count| count as u64)
    }

    /// Returns the first and the last position along each axis of a selection that is not empty, with its offset.
    fn bounds(&self, space: Hid) -> Result<[[u64; MOST_AXES]; 2]> {
        let [mut first, mut last] = [[0; MOST_AXES]; 2];
        // SAFETY: each array has space for the most axes that HDF5 allows.
        unsafe {
            if self.checked((self.functions.H5Sselect_valid)(space))? == 0 {
                return Err(Error::invalid("its selection lies outside its dataspace"));
            }
            self.checked((self.functions.H5Sget_select_bounds)(
                space,
                first.as_mut_ptr(),
                last.as_mut_ptr(),
            ))?;
        }
        Ok([first, last])
    }

    /// Returns the smallest box that holds a selection that is not empty. Fails unless it lies within `extent`.
    pub fn hull(&self, space: Hid, extent: &[u64]) -> Result<Region> {
        let [first, last] = self.bounds(space)?;
        let hull = Region::from_bounds(extent.len(), |axis| (first[axis], last[axis] + 1));
        Region::inside(extent, &hull.start, &hull.shape)
    }

    /// Returns a range of the extent's elements, in C order, that holds all selected ones.
    pub fn span(&self, space: Hid) -> Result<Range<u64>> {
        let (extent, count) = (self.extent(space)?, self.selected_count(space)?);
        if count == 0 || extent.is_empty() {
            return Ok(0..count);
        }
        let index = |position: [u64; MOST_AXES]| {
            extent.iter().zip(position).fold(0, |sum, (length, at)| sum * length + at)
        };
        let [first, last] = self.bounds(space)?.map(index);
        Ok(first..last + 1)
    }

    /// Reads a selection, unless it has points, too many axes, or more blocks than `most_blocks`.
    pub fn selection(&self, space: Hid, most_blocks: u64) -> Result<Selection> {
        const POINTS: i32 = 1;
        const HYPERSLABS: i32 = 2;
        let (functions, extent) = (&self.functions, self.extent(space)?);
        let too_many = |_| Error::invalid(format!("it has over {MAX_DIMS} axes"));
        let extent = Dims::try_from(&extent[..]).map_err(too_many)?;
        if self.selected_count(space)? == 0 {
            return Ok(Selection::Blocks { extent, blocks: Vec::new() });
        }
        // SAFETY: the call takes no pointers.
        match self.checked(unsafe { (functions.H5Sget_select_type)(space) })? {
            POINTS => return Err(Error::invalid("it selects points")),
            HYPERSLABS => {}
            _ => return Ok(Selection::whole(extent)),
        }
        // Only the bounds include the selection's offset.
        let [first, _] = self.bounds(space)?;
        // SAFETY: each array has space for the most axes, and the list has two corners for each block.
        unsafe {
            if self.checked((functions.H5Sis_regular_hyperslab)(space))? > 0 {
                let mut arrays = [[0; MOST_AXES]; 4];
                let [start, stride, count, block] = arrays.each_mut().map(|array| array.as_mut_ptr());
                self.checked((functions.H5Sget_regular_hyperslab)(space, start, stride, count, block))?;
                let [_, stride, count, block] = arrays;
                let slab = |axis: usize| Slab::new(first[axis], stride[axis], count[axis], block[axis]);
                return Ok(Selection::Regular { extent, slabs: (0..extent.len()).map(slab).collect() });
            }
            let count = self.checked((functions.H5Sget_select_hyper_nblocks)(space))? as u64;
            Selection::check_blocks(count, most_blocks)?;
            let ndim = extent.len();
            let mut corners = vec![0; 2 * ndim * count as usize];
            self.checked((functions.H5Sget_select_hyper_blocklist)(space, 0, count, corners.as_mut_ptr()))?;
            let least = |axis: usize| corners.chunks(2 * ndim).map(|block| block[axis]).min().unwrap_or(0);
            let least: Dims = (0..ndim).map(least).collect();
            let moved = |at: u64, axis: usize| at - least[axis] + first[axis];
            let block = |block: &[u64]| {
                Region::from_bounds(ndim, |axis| {
                    (moved(block[axis], axis), moved(block[ndim + axis], axis) + 1)
                })
            };
            Ok(Selection::Blocks { extent, blocks: corners.chunks(2 * ndim).map(block).collect() })
        }
    }

    /// Returns a dataspace of this extent, in which `part` is selected.
    pub fn space_with(&self, extent: &[u64], part: &Region) -> Result<Id<'_>> {
        const SET: i32 = 0;
        assert_eq!(extent.len(), part.ndim());
        // SAFETY: each array has the dataspace's axes, and null stands for the default.
        unsafe {
            let space =
                self.owned((self.functions.H5Screate_simple)(extent.len() as i32, extent.as_ptr(), null()))?;
            let (start, shape) = (part.start.as_ptr(), part.shape.as_ptr());
            self.checked((self.functions.H5Sselect_hyperslab)(space.id, SET, start, null(), shape, null()))?;
            Ok(space)
        }
    }

    /// Returns a copy of a dataspace in which nothing is selected.
    pub fn emptied(&self, space: Hid) -> Result<Id<'_>> {
        // SAFETY: the calls take no pointers.
        unsafe {
            let copy = self.owned((self.functions.H5Scopy)(space))?;
            self.checked((self.functions.H5Sselect_none)(copy.id)).map(|_| copy)
        }
    }

    pub fn space_of_dataset(&self, dataset: Hid) -> Result<Id<'_>> {
        // SAFETY: the call takes no pointers.
        self.owned(unsafe { (self.functions.H5Dget_space)(dataset) })
    }

    pub fn space_of_attribute(&self, attribute: Hid) -> Result<Id<'_>> {
        // SAFETY: the call takes no pointers.
        self.owned(unsafe { (self.functions.H5Aget_space)(attribute) })
    }
}
