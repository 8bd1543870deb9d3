//! The memory that a rank hands to a read, and the checks on it.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

use super::target::ReadTarget;
use crate::cuda;
use crate::cuda::{Gpu, Memory};
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::layout::{Run, Selection, offset_of};

/// Host or GPU memory for a box of a dataset's elements.
///
/// `offset` is the position of the box's first element in the dataset. The elements are put in C order
/// without gaps unless [`strides`](Self::strides) or [`ghosts`](Self::ghosts) say otherwise, and no other
/// memory is changed. A destination is checked by the read, so that a fault on one rank is an error on all.
/// After any other error the destination's elements may hold anything.
#[derive(Debug)]
pub struct Destination<'a> {
    address: u64,
    /// The length of the slice in bytes. It is None for a pointer, about whose memory nothing is known.
    length: Option<usize>,
    dtype: Option<DType>,
    offset: Vec<u64>,
    shape: Vec<u64>,
    every: Option<Vec<u64>>,
    step: Option<u64>,
    strides: Option<Vec<i64>>,
    ghosts: Option<[Vec<u64>; 2]>,
    stream: usize,
    /// The borrow of the memory. A read writes through a shared reference to the destination, so `unshared`
    /// keeps two threads from having such a reference.
    data: PhantomData<&'a mut [u8]>,
    unshared: PhantomData<std::cell::Cell<()>>,
}

/// The part of a dataset within which a destination's offset counts.
pub(crate) enum Window {
    Whole,
    /// One index of the first axis, for which the destination has no axis.
    Step(u64),
    /// A range of the first axis.
    Rows(Range<u64>),
}

impl<'a> Destination<'a> {
    /// Makes a destination from a host slice, whose elements must have the dataset's type.
    pub fn new<T: Element>(data: &'a mut [T], offset: &[u64], shape: &[u64]) -> Self {
        Self::from_bytes(bytemuck::cast_slice_mut(data), offset, shape).dtype(T::DTYPE)
    }

    /// Makes a destination from bytes on the host, for types such as `float16` that Rust lacks.
    pub fn from_bytes(data: &'a mut [u8], offset: &[u64], shape: &[u64]) -> Self {
        Self::at(data.as_mut_ptr() as u64, Some(data.len()), offset, shape)
    }

    /// Makes a destination from a pointer to elements of the dataset's type. They may be in device, managed
    /// or host memory; gpuwrite finds out which.
    ///
    /// # Safety
    /// Every element that the shape and strides reach from `first` must be writable. Nothing else may
    /// use it from when the destination's stream reaches the read until the read returns.
    pub unsafe fn from_pointer(first: *mut c_void, offset: &[u64], shape: &[u64]) -> Self {
        Self::at(first as u64, None, offset, shape)
    }

    fn at(address: u64, length: Option<usize>, offset: &[u64], shape: &[u64]) -> Self {
        Self {
            address,
            length,
            dtype: None,
            offset: offset.to_vec(),
            shape: shape.to_vec(),
            every: None,
            step: None,
            strides: None,
            ghosts: None,
            stream: 0,
            data: PhantomData,
            unshared: PhantomData,
        }
    }

    /// Sets the distance between the dataset's elements that are read, along each axis. The shape counts
    /// only those elements, so NumPy's `[10:20:2]` has offset 10, shape 5 and `every` 2.
    #[must_use]
    pub fn every(self, every: &[u64]) -> Self {
        Self { every: Some(every.to_vec()), ..self }
    }

    /// Reads from this step, counted from 0. The offset and the shape then have no axis for the steps, and
    /// rows of particles are counted from the step's first row.
    #[must_use]
    pub fn step(self, step: u64) -> Self {
        Self { step: Some(step), ..self }
    }

    /// Sets the distance in memory between neighbours along each axis, in elements. For a pointer a stride
    /// may be negative. No two elements may share an address.
    #[must_use]
    pub fn strides(self, strides: &[i64]) -> Self {
        Self { strides: Some(strides.to_vec()), ..self }
    }

    /// Sets the number of ghost cells before and after the box along each axis. The memory starts with the
    /// first ghost cell, and the read leaves the ghost cells as they are.
    #[must_use]
    pub fn ghosts(self, before: &[u64], after: &[u64]) -> Self {
        Self { ghosts: Some([before.to_vec(), after.to_vec()]), ..self }
    }

    /// Sets the type of the elements, for the read to check. [`new`](Self::new) has set it already.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: self.dtype.or(Some(dtype)), ..self }
    }

    /// Sets the `cudaStream_t` on which the memory is still in use. The read waits for the work queued
    /// there before it changes any element. Without this setting, the read waits for the default stream.
    ///
    /// # Safety
    /// The stream must be live during the read, and belong to gpuwrite's CUDA context.
    #[must_use]
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self { stream: stream as usize, ..self }
    }

    /// Checks the destination against a dataset of `dtype` and `shape`, in which `window` finds a step.
    /// Returns None if the destination has no elements.
    pub(crate) fn resolve(
        &self,
        dtype: DType,
        shape: &[u64],
        window: impl FnOnce(u64) -> Result<Window>,
        gpu: Option<&Gpu>,
    ) -> Result<Option<ReadTarget<'_>>> {
        if let Some(ours) = self.dtype.filter(|&ours| ours != dtype) {
            return Err(Error::invalid(format!("the destination holds {ours}, but the dataset {dtype}")));
        }
        let selection = self.selection(shape, self.step.map_or(Ok(Window::Whole), window)?)?;
        if self.shape.contains(&0) {
            return Ok(None);
        }
        let (first, mut strides) = self.byte_strides(dtype.size())?;
        if selection.0.len() > strides.len() {
            strides.insert(0, 0);
        }
        let memory = match self.length {
            Some(_) => Memory::Host,
            None if self.address == 0 => {
                return Err(Error::invalid("the destination has elements, but its pointer is null"));
            }
            None => cuda::locate(self.address, gpu)?,
        };
        let stream = self.length.is_none().then_some(self.stream as *mut c_void);
        Ok(Some(ReadTarget {
            selection,
            address: self.address.wrapping_add_signed(first),
            strides,
            element_bytes: dtype.size(),
            memory,
            stream,
            destination: PhantomData,
        }))
    }

    fn selection(&self, dataset: &[u64], window: Window) -> Result<Selection> {
        let inside =
            |within: &[u64]| Selection::inside(within, &self.offset, &self.shape, self.every.as_deref());
        match window {
            Window::Whole => inside(dataset),
            Window::Step(start) => {
                let mut selection = inside(&dataset[1..])?;
                selection.0.insert(0, Run { start, step: 1, count: 1 });
                Ok(selection)
            }
            Window::Rows(rows) => {
                let mut selection = inside(&[&[rows.end - rows.start], &dataset[1..]].concat())?;
                selection.0[0].start += rows.start;
                Ok(selection)
            }
        }
    }

    /// Returns the offset of the first element that is not a ghost cell, and the strides, both in bytes.
    fn byte_strides(&self, element_bytes: usize) -> Result<(i64, Vec<i64>)> {
        let ndim = self.shape.len();
        let none = [vec![0; ndim], vec![0; ndim]];
        let [before, after] = self.ghosts.as_ref().unwrap_or(&none);
        let unsuitable = || {
            let strides =
                self.strides.as_ref().map(|strides| format!(", strides {strides:?}")).unwrap_or_default();
            let ghosts = self
                .ghosts
                .as_ref()
                .map(|_| format!(", ghosts {before:?} and {after:?}"))
                .unwrap_or_default();
            Error::invalid(format!(
                "a destination of shape {:?}{strides}{ghosts} does not give each element a place of its own in the memory",
                self.shape
            ))
        };
        if [before.len(), after.len(), self.strides.as_ref().map_or(ndim, Vec::len)] != [ndim; 3] {
            return Err(unsuitable());
        }
        let padded = |axis: usize| {
            [before, &self.shape, after].iter().map(|part| i128::from(part[axis])).sum::<i128>()
        };
        let packed = |axis: usize| (axis + 1..ndim).map(padded).fold(1, i128::saturating_mul);
        // An axis of length 1 has no neighbours, so its stride means nothing.
        let stride = |axis: usize| match &self.strides {
            _ if padded(axis) == 1 => 0,
            Some(strides) => strides[axis].into(),
            None => packed(axis),
        };
        let last = (0..ndim).map(|axis| stride(axis).abs().saturating_mul(padded(axis) - 1));
        let reach = last.fold(1, i128::saturating_add).saturating_mul(element_bytes as i128);
        let is_reversed = (0..ndim).any(|axis| stride(axis) < 0);
        if reach > 1 << 60 || is_reversed && self.length.is_some() {
            return Err(unsuitable());
        }
        let strides: Vec<i64> = (0..ndim).map(|axis| stride(axis) as i64 * element_bytes as i64).collect();
        if may_overlap(&self.shape, &strides, element_bytes) {
            return Err(unsuitable());
        }
        match self.length.map(|length| length as i128) {
            Some(length) if reach > length || (self.strides.is_none() && reach != length) => {
                Err(Error::invalid(format!(
                    "a destination of shape {:?} takes {reach} bytes, but its slice has {length}",
                    self.shape
                )))
            }
            _ => Ok((offset_of(before, &strides), strides)),
        }
    }
}

/// Returns whether two elements may overlap. They cannot if each axis's stride spans all that the axes with
/// smaller strides reach.
fn may_overlap(shape: &[u64], strides: &[i64], element_bytes: usize) -> bool {
    let mut axes: Vec<(u64, u64)> =
        strides.iter().map(|stride| stride.unsigned_abs()).zip(shape.iter().copied()).collect();
    axes.retain(|axis| axis.1 > 1);
    axes.sort_unstable();
    let next =
        |reach: u64, &(stride, length): &(u64, u64)| (stride >= reach).then(|| reach + stride * (length - 1));
    axes.iter().try_fold(element_bytes as u64, next).is_none()
}
