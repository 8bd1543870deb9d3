//! The blocks that a rank hands to a write.

use std::ffi::c_void;
use std::marker::PhantomData;

use tinyvec::TinyVec;

use super::streams::Streams;
use super::view::View;
use crate::cuda::{Gpu, Memory};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::layout::{Grid, MAX_DIMS, Order, Region, Strides, checked_shape};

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
    #[inline]
    pub unsafe fn from_pointer(first: *const c_void, offset: &[u64], shape: &[u64]) -> Self {
        Self::at(first as u64, None, offset, shape)
    }

    #[inline]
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
    #[inline]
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
    #[inline]
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self { stream, ..self }
    }

    /// Checks the block against its dataset, and adds its stream to `streams`.
    #[doc(hidden)]
    #[inline]
    pub fn resolve<'d>(
        &self,
        dataset: impl Into<BlockRules<'d>>,
        gpu: Option<&Gpu>,
        streams: &mut Streams,
    ) -> Result<(Region, View<'a>)> {
        let dataset = dataset.into();
        if let Some(dtype) = self.dtype.filter(|&dtype| dtype != dataset.dtype) {
            return Err(Error::invalid(format!(
                "the block holds {dtype}, but the dataset {}",
                dataset.dtype
            )));
        }
        let region = self.region(&dataset)?;
        let element_bytes = dataset.dtype.size();
        if region.is_empty() {
            return Ok((region, View::packed(&[], region.shape, element_bytes)));
        }
        let strides = self.byte_strides(element_bytes)?;
        let mut memory = match self.length {
            Some(_) => Memory::Host,
            None if self.address == 0 => {
                return Err(Error::invalid("the block has elements, but its pointer is null"));
            }
            None => streams.locate(self.address, gpu)?,
        };
        if self.length.is_none() {
            streams.note(self.stream, memory);
        }
        if let Some(gpu) = gpu
            && gpu.reads_host_memory
            && memory == Memory::Host
            && region.volume() * element_bytes as u64 >= SMALLEST_READ_IN_PLACE
        {
            memory = Memory::Device;
            streams.reading_host_array = Some(gpu.stream.clone());
        }
        // SAFETY: a slice holds every element, as `byte_strides` checked. A pointer's caller vouches for it.
        Ok((region, unsafe { View::new(self.address, region.shape, strides, element_bytes, memory) }))
    }

    #[inline]
    fn region(&self, dataset: &BlockRules<'_>) -> Result<Region> {
        if !dataset.has_rows {
            return Region::inside(&dataset.grid.shape, &self.offset, &self.shape);
        }
        let rows = dataset.grid.with_length(self.shape.first().copied().unwrap_or(0)).shape;
        if self.shape[..] != rows[..] || self.offset[..] != [0; MAX_DIMS][..rows.len()] {
            return Err(Error::invalid(format!(
                "a block of particles needs shape {rows:?} and offsets of 0, not shape {:?} at offset {:?}",
                self.shape, self.offset
            )));
        }
        checked_shape(&rows, dataset.dtype.size()).map(Region::whole)
    }

    #[inline]
    fn byte_strides(&self, element_bytes: usize) -> Result<Strides> {
        let packed;
        let strides = match &self.strides {
            Some(given) => &given[..],
            None => {
                packed = Order::C.strides(&self.shape, 1);
                &packed
            }
        };
        let unsuitable =
            || Error::invalid(format!("strides {strides:?} do not suit a block of shape {:?}", self.shape));
        // An axis of length 1 has no neighbours, so its stride means nothing.
        let axes = || {
            strides
                .iter()
                .zip(&self.shape)
                .map(|(&stride, &length)| (if length > 1 { stride } else { 0 }, length - 1))
        };
        let last: i128 = axes().map(|(stride, steps)| i128::from(stride).abs() * i128::from(steps)).sum();
        let reach = (last.min(1 << 61) + 1) * element_bytes as i128;
        if strides.len() != self.shape.len() || reach > 1 << 60 {
            return Err(unsuitable());
        }
        match self.length {
            Some(_) if axes().any(|(stride, _)| stride < 0) => Err(unsuitable()),
            Some(length) if reach > length as i128 || (self.strides.is_none() && reach != length as i128) => {
                Err(Error::invalid(format!(
                    "a block of shape {:?} takes {reach} bytes, but its slice has {length}",
                    self.shape
                )))
            }
            _ => Ok(axes().map(|(stride, _)| stride * element_bytes as i64).collect()),
        }
    }
}
