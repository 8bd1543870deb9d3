//! Converts the header's description of a block to the library's [`Block`] or [`Destination`].

use std::ffi::c_void;

use gpuwrite::{Block, DType, Destination, MAX_DIMS, Result};

use crate::arguments::{self, dimensions, invalid, lengths, unsigned};
use crate::header::*;

/// A block's place in its dataset and in memory. A write may have many thousands of blocks, so this type
/// allocates nothing.
struct Layout {
    ndim: usize,
    offset: [u64; MAX_DIMS],
    shape: [u64; MAX_DIMS],
    strides: [i64; MAX_DIMS],
    /// The address of the first element that is not a ghost cell.
    first: *const c_void,
}

#[inline]
fn checked(values: &[i64], name: &str) -> Result<[u64; MAX_DIMS]> {
    let mut lengths = [0; MAX_DIMS];
    for (length, &value) in lengths.iter_mut().zip(values) {
        *length = unsigned(value, name)?;
    }
    Ok(lengths)
}

impl gpuwrite_block {
    pub fn offset_and_shape(&self) -> Result<(Vec<u64>, Vec<u64>)> {
        let ndim = dimensions(self.ndim)?;
        Ok((lengths(&self.offset[..ndim], "offset")?, lengths(&self.shape[..ndim], "shape")?))
    }

    /// Returns the block's strides, and the distance in bytes from its first ghost cell to its first own element.
    #[inline]
    fn strides_and_skip(&self, ndim: usize, dtype: DType) -> Option<([i64; MAX_DIMS], i64)> {
        let mut strides = self.strides;
        let is_packed = strides[..ndim].iter().all(|&stride| stride == 0);
        let (mut packed, mut first) = (1i64, 0i64);
        for (axis, stride) in strides[..ndim].iter_mut().enumerate().rev() {
            if is_packed {
                *stride = packed;
                let ghosts = self.ghosts_before[axis].checked_add(self.ghosts_after[axis])?;
                packed = packed.checked_mul(self.shape[axis].checked_add(ghosts)?)?;
            }
            first = first.checked_add(self.ghosts_before[axis].checked_mul(*stride)?)?;
        }
        Some((strides, first.checked_mul(dtype.size() as i64)?))
    }

    #[inline]
    fn layout(&self, data: *const c_void, dtype: DType) -> Result<Layout> {
        let ndim = dimensions(self.ndim)?;
        let offset = checked(&self.offset[..ndim], "offset")?;
        let shape = checked(&self.shape[..ndim], "shape")?;
        checked(&self.ghosts_before[..ndim], "ghosts_before")?;
        checked(&self.ghosts_after[..ndim], "ghosts_after")?;
        let (strides, skip) = self
            .strides_and_skip(ndim, dtype)
            .ok_or_else(|| invalid("the block and its ghost cells are larger than any memory"))?;
        // Null stays null, for the library to refuse unless the block is empty.
        let first = if data.is_null() { data } else { data.wrapping_byte_offset(skip as isize) };
        Ok(Layout { ndim, offset, shape, strides, first })
    }

    /// # Safety
    /// The contracts of [`Block::from_pointer`] and [`Block::stream`] apply.
    #[inline]
    pub unsafe fn for_writing(
        &self,
        data: *const c_void,
        dtype: DType,
        stream: *mut c_void,
    ) -> Result<Block<'static>> {
        let Layout { ndim, offset, shape, strides, first } = self.layout(data, dtype)?;
        // SAFETY: passed on from the caller.
        let block = unsafe { Block::from_pointer(first, &offset[..ndim], &shape[..ndim]).stream(stream) }
            .strides(&strides[..ndim]);
        Ok(if self.dtype == 0 { block } else { block.dtype(arguments::dtype(self.dtype)?) })
    }

    /// # Safety
    /// The contracts of [`Destination::from_pointer`] and [`Destination::stream`] apply.
    pub unsafe fn for_reading(
        &self,
        data: *mut c_void,
        dtype: DType,
        stream: *mut c_void,
    ) -> Result<Destination<'static>> {
        let Layout { ndim, offset, shape, strides, first } = self.layout(data, dtype)?;
        // SAFETY: passed on from the caller.
        let block = unsafe {
            Destination::from_pointer(first.cast_mut(), &offset[..ndim], &shape[..ndim]).stream(stream)
        };
        let block = block.strides(&strides[..ndim]);
        Ok(if self.dtype == 0 { block } else { block.dtype(arguments::dtype(self.dtype)?) })
    }
}
