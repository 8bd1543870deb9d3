//! Converts the header's description of a block to what the library takes.

use std::borrow::Cow;
use std::ffi::c_void;
use std::marker::PhantomData;

use gpuwrite::{DType, Destination, MAX_DIMS, Result};

use crate::arguments::{self, dimensions, invalid, lengths, null, unsigned};
use crate::header::*;

pub type Strides = [i64; MAX_DIMS];

/// A caller's array of blocks, whose structs may be of an earlier or a later version.
pub struct BlockArray<'a> {
    first: *const gpuwrite_block,
    count: usize,
    size: usize,
    blocks: PhantomData<&'a gpuwrite_block>,
}

impl<'a> BlockArray<'a> {
    /// # Safety
    /// For as long as `'a`, `first` must be null, or lead to `count` structs that all have the first one's size.
    pub unsafe fn new(first: *const gpuwrite_block, count: i64) -> Result<Self> {
        let count = arguments::count(count, "count")?;
        let size = match count {
            0 => 0,
            _ if first.is_null() => return Err(null("blocks")),
            // SAFETY: passed on from the caller.
            _ => unsafe { arguments::size_of_theirs(first) }?,
        };
        Ok(Self { first, count, size, blocks: PhantomData })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns a block where it lies, if there is one with this index and it is of our own version.
    #[inline]
    pub fn borrow(&self, index: usize) -> Option<&'a gpuwrite_block> {
        let is_ours =
            index < self.count && self.size == size_of::<gpuwrite_block>() && self.first.is_aligned();
        // SAFETY: the array has this struct, which is aligned and as large as ours.
        is_ours.then(|| unsafe { &*self.first.add(index) }).filter(|block| block.size == self.size)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Result<Cow<'a, gpuwrite_block>> {
        assert!(index < self.count);
        match self.borrow(index) {
            Some(block) => Ok(Cow::Borrowed(block)),
            // SAFETY: the array has this struct.
            None => unsafe { arguments::read(self.first.byte_add(index * self.size)) }.map(Cow::Owned),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<Cow<'a, gpuwrite_block>>> {
        (0..self.count).map(|index| self.get(index))
    }
}

/// A block's place in its dataset and in its array.
#[derive(Clone, Copy)]
pub struct Layout<'n> {
    pub offset: &'n [u64],
    pub shape: &'n [u64],
    pub strides: &'n [i64],
    /// The type that the block claims to have, if it claims one.
    pub dtype: Option<DType>,
    /// The distance in bytes from the first ghost cell to the first own element.
    skip: i64,
}

impl Layout<'_> {
    /// Returns the address of the first element that is not a ghost cell. Null stays null, for the library to refuse
    /// unless the block is empty.
    #[inline]
    pub fn first(&self, data: *const c_void) -> *const c_void {
        if data.is_null() { data } else { data.wrapping_byte_offset(self.skip as isize) }
    }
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
    pub fn layout<'n>(&'n self, dtype: DType, space: &'n mut Strides) -> Result<Layout<'n>> {
        let ndim = dimensions(self.ndim)?;
        let offset = checked(&self.offset[..ndim], "offset")?;
        let shape = checked(&self.shape[..ndim], "shape")?;
        checked(&self.ghosts_before[..ndim], "ghosts_before")?;
        checked(&self.ghosts_after[..ndim], "ghosts_after")?;
        let strides = &mut space[..ndim];
        let skip = self
            .find_strides(strides, dtype)
            .ok_or_else(|| invalid("the block and its ghost cells are larger than any memory"))?;
        let dtype = (self.dtype != 0).then(|| arguments::dtype(self.dtype)).transpose()?;
        Ok(Layout { offset, shape, strides, dtype, skip })
    }

    /// Returns the block's offset, if that is valid and is all that differs from a `checked` block.
    #[inline]
    pub fn offset_if_like(&self, checked: &Self) -> Option<&[u64]> {
        let ndim = usize::try_from(self.ndim).ok()?;
        let mut differences = i64::from((self.ndim ^ checked.ndim) | (self.dtype ^ checked.dtype));
        for (axis, offset) in self.offset.get(..ndim)?.iter().enumerate() {
            differences |= (self.shape[axis] ^ checked.shape[axis])
                | (self.ghosts_before[axis] ^ checked.ghosts_before[axis])
                | (self.ghosts_after[axis] ^ checked.ghosts_after[axis])
                | (self.strides[axis] ^ checked.strides[axis])
                | offset.min(&0);
        }
        (differences == 0).then(|| bytemuck::cast_slice(&self.offset[..ndim]))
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
        let layout @ Layout { offset, shape, strides, dtype, .. } = self.layout(dtype, &mut space)?;
        // SAFETY: passed on from the caller.
        let block =
            unsafe { Destination::from_pointer(layout.first(data).cast_mut(), offset, shape).stream(stream) };
        let block = block.strides(strides);
        Ok(match dtype {
            Some(dtype) => block.dtype(dtype),
            None => block,
        })
    }
}
