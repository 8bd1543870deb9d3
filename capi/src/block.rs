//! Converts the header's description of a block to the library's [`BlockRef`] or [`Destination`].

use std::ffi::c_void;

use gpuwrite::{BlockRef, DType, Destination, MAX_DIMS, Result};

use crate::arguments::{self, dimensions, invalid, lengths, unsigned};
use crate::header::*;

pub type Strides = [i64; MAX_DIMS];

/// A block's place in its dataset and in memory.
struct Layout<'n> {
    offset: &'n [u64],
    shape: &'n [u64],
    strides: &'n [i64],
    /// The address of the first element that is not a ghost cell.
    first: *const c_void,
    /// The type that the block claims to have, if it claims one.
    dtype: Option<DType>,
}

/// Returns numbers that must not be negative.
#[inline]
fn checked<'n>(values: &'n [i64], name: &str) -> Result<&'n [u64]> {
    values.iter().try_for_each(|&value| unsigned(value, name).map(drop))?;
    Ok(bytemuck::cast_slice(values))
}

impl gpuwrite_block {
    pub fn offset_and_shape(&self) -> Result<(Vec<u64>, Vec<u64>)> {
        let ndim = dimensions(self.ndim)?;
        Ok((lengths(&self.offset[..ndim], "offset")?, lengths(&self.shape[..ndim], "shape")?))
    }

    /// Sets `strides` to the block's, and returns the distance in bytes from its first ghost cell to its first own
    /// element.
    #[inline]
    fn find_strides(&self, strides: &mut [i64], dtype: DType) -> Option<i64> {
        let is_packed = self.strides[..strides.len()].iter().all(|&stride| stride == 0);
        let (mut packed, mut first) = (1i64, 0i64);
        for (axis, stride) in strides.iter_mut().enumerate().rev() {
            *stride = if is_packed { packed } else { self.strides[axis] };
            if is_packed {
                let ghosts = self.ghosts_before[axis].checked_add(self.ghosts_after[axis])?;
                packed = packed.checked_mul(self.shape[axis].checked_add(ghosts)?)?;
            }
            first = first.checked_add(self.ghosts_before[axis].checked_mul(*stride)?)?;
        }
        first.checked_mul(dtype.size() as i64)
    }

    /// Checks the block. `space` takes its strides, so that a write of many thousands of blocks allocates nothing.
    #[inline]
    fn layout<'n>(&'n self, data: *const c_void, dtype: DType, space: &'n mut Strides) -> Result<Layout<'n>> {
        let ndim = dimensions(self.ndim)?;
        let offset = checked(&self.offset[..ndim], "offset")?;
        let shape = checked(&self.shape[..ndim], "shape")?;
        checked(&self.ghosts_before[..ndim], "ghosts_before")?;
        checked(&self.ghosts_after[..ndim], "ghosts_after")?;
        let strides = &mut space[..ndim];
        let skip = self
            .find_strides(strides, dtype)
            .ok_or_else(|| invalid("the block and its ghost cells are larger than any memory"))?;
        // Null stays null, for the library to refuse unless the block is empty.
        let first = if data.is_null() { data } else { data.wrapping_byte_offset(skip as isize) };
        let dtype = (self.dtype != 0).then(|| arguments::dtype(self.dtype)).transpose()?;
        Ok(Layout { offset, shape, strides, first, dtype })
    }

    /// # Safety
    /// The contract of [`BlockRef::new`] applies.
    #[inline]
    pub unsafe fn for_writing<'n>(
        &'n self,
        data: *const c_void,
        dtype: DType,
        stream: *mut c_void,
        space: &'n mut Strides,
    ) -> Result<BlockRef<'n, 'static>> {
        let Layout { offset, shape, strides, first, dtype } = self.layout(data, dtype, space)?;
        // SAFETY: passed on from the caller.
        Ok(unsafe { BlockRef::new(first, [offset, shape], strides, dtype, stream) })
    }

    /// # Safety
    /// The contracts of [`Destination::from_pointer`] and [`Destination::stream`] apply.
    pub unsafe fn for_reading(
        &self,
        data: *mut c_void,
        dtype: DType,
        stream: *mut c_void,
    ) -> Result<Destination<'static>> {
        let mut space = Strides::default();
        let Layout { offset, shape, strides, first, dtype } = self.layout(data, dtype, &mut space)?;
        // SAFETY: passed on from the caller.
        let block = unsafe { Destination::from_pointer(first.cast_mut(), offset, shape).stream(stream) };
        let block = block.strides(strides);
        Ok(match dtype {
            Some(dtype) => block.dtype(dtype),
            None => block,
        })
    }
}
