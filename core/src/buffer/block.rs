//! The blocks that a rank hands to a write.

use std::ffi::c_void;
use std::marker::PhantomData;

use tinyvec::TinyVec;

use super::streams::Streams;
use super::view::View;
use super::views::Views;
use crate::cuda::{Gpu, Memory};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::layout::{Grid, MAX_DIMS, Order, Region, Regions, checked_shape, volume};

/// The size of the smallest host array that kernels read in place. A smaller one is uploaded even where
/// kernels could read it, so that the write need not wait for the kernels.
const SMALLEST_READ_IN_PLACE: u64 = 64 << 10;

/// A box of a dataset's elements that this rank holds, in host or GPU memory.
///
/// `offset` is the position of the block's first element in the dataset. The elements lie in C order
/// without gaps unless [`strides`](Self::strides) says otherwise. A write never changes them. A block is
/// checked by the write, so that a fault on one rank is an error on all.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    address: u64,
    /// The length of the slice in bytes. It is None for a pointer, about whose memory nothing is known.
    length: Option<usize>,
    dtype: Option<DType>,
    offset: PerAxis<u64>,
    shape: PerAxis<u64>,
    strides: Option<PerAxis<i64>>,
    stream: *mut c_void,
    data: PhantomData<&'a [u8]>,
}

/// A [`Block`] that borrows its numbers. A binding passes these, since making thousands of blocks would hold the
/// solver up.
#[doc(hidden)]
pub struct BlockRef<'n, 'a> {
    address: u64,
    length: Option<usize>,
    dtype: Option<DType>,
    offset: &'n [u64],
    shape: &'n [u64],
    strides: Option<&'n [i64]>,
    stream: *mut c_void,
    followers: Option<Followers<'n>>,
    data: PhantomData<&'a [u8]>,
}

/// A function that returns the first element and the offset of the next block, for as long as the blocks differ
/// in nothing else.
type Followers<'n> = &'n mut dyn FnMut() -> Option<(*const c_void, &'n [u64])>;

/// A caller's number for each axis. The list allocates only if it has more axes than a dataset can.
type PerAxis<T> = TinyVec<[T; MAX_DIMS]>;

/// The requirements that a dataset has of its blocks.
pub struct BlockRules<'d> {
    pub dtype: DType,
    pub grid: &'d Grid,
    /// Whether a block is any number of whole rows, as for particles, and not a box of the grid.
    pub has_rows: bool,
}

impl<'a> Block<'a> {
    /// Makes a block from a host slice, whose elements must have the dataset's type.
    pub fn new<T: Element>(data: &'a [T], offset: &[u64], shape: &[u64]) -> Self {
        Self { dtype: Some(T::DTYPE), ..Self::from_bytes(bytemuck::cast_slice(data), offset, shape) }
    }

    /// Makes a block from bytes on the host, for types such as `float16` that Rust lacks.
    pub fn from_bytes(data: &'a [u8], offset: &[u64], shape: &[u64]) -> Self {
        Self::at(data.as_ptr() as u64, Some(data.len()), offset, shape)
    }

    /// Makes a block from a pointer to elements of the dataset's type. They may be in device, managed or
    /// host memory; gpuwrite finds out which.
    ///
    /// # Safety
    /// Every element that the shape and strides reach from `first` must be readable, and must not
    /// change, from when the block's stream reaches the write until the write has read it: see
    /// [`File::write`](crate::File::write) and [`File::write_async`](crate::File::write_async).
    pub unsafe fn from_pointer(first: *const c_void, offset: &[u64], shape: &[u64]) -> Self {
        Self::at(first as u64, None, offset, shape)
    }

    fn at(address: u64, length: Option<usize>, offset: &[u64], shape: &[u64]) -> Self {
        let (offset, shape) = (offset.into(), shape.into());
        Self {
            address,
            length,
            dtype: None,
            offset,
            shape,
            strides: None,
            stream: std::ptr::null_mut(),
            data: PhantomData,
        }
    }

    /// Sets the distance between neighbours along each axis, in elements. A stride may be zero, and for a
    /// pointer negative. Strides describe Fortran order, ghost cells and other views without a copy.
    #[must_use]
    pub fn strides(self, strides: &[i64]) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// Sets the type of the elements, for the write to check. [`new`](Self::new) has set it already.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: self.dtype.or(Some(dtype)), ..self }
    }

    /// Sets the `cudaStream_t` on which the elements are being computed. The write waits for the work
    /// queued there. Without this setting, the write waits for the default stream.
    ///
    /// # Safety
    /// The stream must be live when the block is written, and belong to gpuwrite's CUDA context.
    #[must_use]
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self { stream, ..self }
    }

    pub(crate) fn borrowed(&self) -> BlockRef<'_, 'a> {
        let Self { address, length, dtype, ref offset, ref shape, ref strides, stream, data } = *self;
        BlockRef {
            address,
            length,
            dtype,
            offset,
            shape,
            strides: strides.as_deref(),
            stream,
            followers: None,
            data,
        }
    }

    /// Checks the block against its dataset, and adds its stream to `streams`.
    #[doc(hidden)]
    pub fn resolve<'d>(
        &self,
        dataset: impl Into<BlockRules<'d>>,
        gpu: Option<&Gpu>,
        streams: &mut Streams,
    ) -> Result<(Region, View<'a>)> {
        let (mut regions, mut views) = Default::default();
        self.borrowed().resolve(&dataset.into(), gpu, streams, &mut regions, &mut views)?;
        Ok((regions.get(0), views.get(0)))
    }
}

impl<'n, 'a> BlockRef<'n, 'a> {
    /// # Safety
    /// The contracts of [`Block::from_pointer`] and [`Block::stream`] apply.
    #[inline]
    pub unsafe fn new(
        first: *const c_void,
        [offset, shape]: [&'n [u64]; 2],
        strides: &'n [i64],
        dtype: Option<DType>,
        stream: *mut c_void,
    ) -> Self {
        let strides = Some(strides);
        Self {
            address: first as u64,
            length: None,
            dtype,
            offset,
            shape,
            strides,
            stream,
            followers: None,
            data: PhantomData,
        }
    }

    /// Adds the blocks that follow this one, whose common layout is then checked only once.
    ///
    /// # Safety
    /// The contract of [`new`](Self::new) applies to each of them.
    #[must_use]
    #[inline]
    pub unsafe fn followed_by(self, followers: Followers<'n>) -> Self {
        Self { followers: Some(followers), ..self }
    }

    /// Checks the block and its followers against their dataset. Adds their stream to `streams`, their places to
    /// `regions` and their elements to `views`.
    #[inline]
    pub(crate) fn resolve(
        mut self,
        dataset: &BlockRules<'_>,
        gpu: Option<&Gpu>,
        streams: &mut Streams,
        regions: &mut Regions,
        views: &mut Views<'a>,
    ) -> Result<()> {
        if let Some(dtype) = self.dtype.filter(|&dtype| dtype != dataset.dtype) {
            return Err(Error::invalid(format!(
                "the block holds {dtype}, but the dataset {}",
                dataset.dtype
            )));
        }
        self.check_place(dataset)?;
        let element_bytes = dataset.dtype.size();
        let bytes = volume(self.shape) * element_bytes as u64;
        let strides = &mut [0; MAX_DIMS][..self.shape.len()];
        if bytes > 0 {
            self.find_byte_strides(element_bytes, strides)?;
        }
        let mut last_memory = None;
        loop {
            let (address, memory) = match bytes {
                0 => (align_of::<u128>() as u64, Memory::Host),
                _ => (self.address, self.locate(bytes, gpu, streams)?),
            };
            // SAFETY: a slice holds every element, as `find_byte_strides` checked. A pointer's caller vouches for it.
            unsafe {
                match last_memory.replace(memory) == Some(memory) {
                    true => views.push_like_last(address),
                    false => views.push(address, self.shape, strides, element_bytes, memory),
                }
            }
            regions.push_box(self.offset, self.shape);
            let Some((first, offset)) = self.followers.as_mut().and_then(|next| next()) else {
                return Ok(());
            };
            self.address = first as u64;
            self.offset = offset;
            self.check_place(dataset)?;
        }
    }

    /// Returns the memory in which the block's `bytes` are read.
    #[inline(always)]
    fn locate(&self, bytes: u64, gpu: Option<&Gpu>, streams: &mut Streams) -> Result<Memory> {
        let mut memory = Memory::Host;
        if self.length.is_none() {
            if self.address == 0 {
                return Err(Error::invalid("the block has elements, but its pointer is null"));
            }
            memory = streams.locate(self.address, gpu)?;
            streams.note(self.stream, memory);
        }
        if let Some(gpu) = gpu
            && gpu.reads_host_memory
            && memory == Memory::Host
            && bytes >= SMALLEST_READ_IN_PLACE
        {
            memory = Memory::Device;
            streams.reading_host_array = Some(gpu.stream.clone());
        }
        Ok(memory)
    }

    #[inline(always)]
    fn check_place(&self, dataset: &BlockRules<'_>) -> Result<()> {
        if !dataset.has_rows {
            return Region::check_inside(&dataset.grid.shape, self.offset, self.shape);
        }
        self.check_rows(dataset)
    }

    fn check_rows(&self, dataset: &BlockRules<'_>) -> Result<()> {
        let rows = dataset.grid.with_length(self.shape.first().copied().unwrap_or(0)).shape;
        if self.shape[..] != rows[..] || self.offset[..] != [0; MAX_DIMS][..rows.len()] {
            return Err(Error::invalid(format!(
                "a block of particles needs shape {rows:?} and offsets of 0, not shape {:?} at offset {:?}",
                self.shape, self.offset
            )));
        }
        checked_shape(&rows, dataset.dtype.size()).map(drop)
    }

    /// Checks the strides of a block that is not empty, and sets `in_bytes` to them.
    #[inline]
    fn find_byte_strides(&self, element_bytes: usize, in_bytes: &mut [i64]) -> Result<()> {
        let packed;
        let strides = match self.strides {
            Some(given) => given,
            None => {
                packed = Order::C.strides(self.shape, 1);
                &packed
            }
        };
        let unsuitable =
            || Error::invalid(format!("strides {strides:?} do not suit a block of shape {:?}", self.shape));
        let mut elements_reached = 1u64;
        for ((in_bytes, &stride), &length) in in_bytes.iter_mut().zip(strides).zip(self.shape) {
            elements_reached =
                elements_reached.saturating_add(stride.unsigned_abs().saturating_mul(length - 1));
            // An axis of length 1 has no neighbours, so its stride means nothing.
            *in_bytes = if length > 1 { stride.saturating_mul(element_bytes as i64) } else { 0 };
        }
        let reach = elements_reached.saturating_mul(element_bytes as u64);
        if strides.len() != self.shape.len() || reach > 1 << 60 {
            return Err(unsuitable());
        }
        match self.length.map(|length| length as u64) {
            Some(_) if in_bytes.iter().any(|&stride| stride < 0) => Err(unsuitable()),
            Some(length) if reach > length || (self.strides.is_none() && reach != length) => {
                Err(Error::invalid(format!(
                    "a block of shape {:?} takes {reach} bytes, but its slice has {length}",
                    self.shape
                )))
            }
            _ => Ok(()),
        }
    }
}
