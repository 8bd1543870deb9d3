//! Strided boxes of elements in host or device memory, and copies between them on the host.

use std::marker::PhantomData;

use super::{Dims, MAX_DIMS, Order, Region, Strides, volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Host,
    Device,
}

/// A strided box of elements. Each constructor ensures that every element can be read for as long as `'a`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View<'a> {
    address: u64,
    shape: Dims,
    strides: Strides,
    element_bytes: usize,
    memory: Memory,
    source: PhantomData<&'a [u8]>,
}

/// One axis of a copy, with its strides in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CopyAxis {
    pub length: u64,
    pub from: i64,
    pub to: i64,
}

pub(crate) type CopyAxes = tinyvec::ArrayVec<[CopyAxis; MAX_DIMS + 1]>;

/// Returns the distance in bytes from an array's first element to the element at `position`.
pub(crate) fn offset_of(position: &[u64], strides: &[i64]) -> i64 {
    position.iter().zip(strides).map(|(&at, stride)| at as i64 * stride).sum()
}

impl<'a> View<'a> {
    /// # Safety
    /// Every element must be readable in `memory`, and not written, for as long as `'a`.
    pub unsafe fn new(
        address: u64,
        shape: Dims,
        strides: Strides,
        element_bytes: usize,
        memory: Memory,
    ) -> Self {
        Self { address, shape, strides, element_bytes, memory, source: PhantomData }
    }

    /// Makes a view of an array in C order at the start of `bytes`.
    pub fn packed(bytes: &'a [u8], shape: Dims, element_bytes: usize) -> Self {
        assert!(volume(&shape) * element_bytes as u64 <= bytes.len() as u64);
        let strides = Order::C.strides(&shape, element_bytes);
        // SAFETY: the slice holds every element, as just checked.
        unsafe { Self::new(bytes.as_ptr() as u64, shape, strides, element_bytes, Memory::Host) }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn shape(&self) -> Dims {
        self.shape
    }

    pub fn strides(&self) -> Strides {
        self.strides
    }

    pub fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// Returns the size of the view's elements, without any gaps between them.
    pub fn bytes(&self) -> usize {
        volume(&self.shape) as usize * self.element_bytes
    }

    pub fn part(&self, region: &Region) -> Self {
        assert!((0..self.shape.len()).all(|axis| region.end(axis) <= self.shape[axis]));
        let address = self.address.wrapping_add_signed(offset_of(&region.start, &self.strides));
        Self { address, shape: region.shape, ..*self }
    }

    /// Returns the fewest axes that describe a copy to an array with strides `to`, the fastest first. The
    /// first axis is a run of bytes that is contiguous on both sides.
    pub fn copy_axes(&self, to: &[i64]) -> CopyAxes {
        let mut axes = CopyAxes::new();
        let mut inner = CopyAxis { length: self.element_bytes as u64, from: 1, to: 1 };
        for axis in Order::C.axes(self.shape.len()).filter(|&axis| self.shape[axis] != 1) {
            let outer = CopyAxis { length: self.shape[axis], from: self.strides[axis], to: to[axis] };
            let length = inner.length as i64;
            if (outer.from, outer.to) == (inner.from * length, inner.to * length) {
                inner.length *= outer.length;
            } else {
                axes.push(std::mem::replace(&mut inner, outer));
            }
        }
        axes.push(inner);
        axes
    }

    /// Copies this view, which must be in host memory, to position `at` of `array`, which has `shape` in C
    /// order.
    pub fn copy_into(&self, array: &mut [u8], shape: &[u64], at: &[u64]) {
        assert_eq!(self.memory, Memory::Host);
        let strides = Order::C.strides(shape, self.element_bytes);
        let axes = self.copy_axes(&strides);
        let to = &mut array[offset_of(at, &strides) as usize..];
        // SAFETY: the axes reach this view's elements and nothing else.
        unsafe { copy_runs(self.address as *const u8, to, axes[0].length as usize, &axes[1..]) }
    }

    /// Appends the elements of this view, which must be in host memory, to `bytes` in C order.
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.resize(start + self.bytes(), 0);
        self.copy_into(&mut bytes[start..], &self.shape, &[]);
    }
}

/// # Safety
/// `run` bytes must be readable at every position that `axes` reach from `from`.
unsafe fn copy_runs(from: *const u8, to: &mut [u8], run: usize, axes: &[CopyAxis]) {
    // SAFETY: passed on from the caller.
    unsafe {
        // A run whose length is a constant compiles to one move, whereas any other run calls memcpy.
        match (axes, run) {
            ([], _) => copy_row(from, to, run, &CopyAxis { length: 1, from: 0, to: 0 }),
            ([row], 1) => copy_row(from, to, 1, row),
            ([row], 2) => copy_row(from, to, 2, row),
            ([row], 4) => copy_row(from, to, 4, row),
            ([row], 8) => copy_row(from, to, 8, row),
            ([row], _) => copy_row(from, to, run, row),
            ([inner @ .., outer], _) => {
                for i in 0..outer.length as i64 {
                    let from = from.wrapping_offset((i * outer.from) as isize);
                    copy_runs(from, &mut to[(i * outer.to) as usize..], run, inner);
                }
            }
        }
    }
}

/// # Safety
/// `run` bytes must be readable at every position that `row` reaches from `from`.
#[inline(always)]
unsafe fn copy_row(from: *const u8, to: &mut [u8], run: usize, row: &CopyAxis) {
    for i in 0..row.length as i64 {
        // SAFETY: this is one of the caller's positions.
        let source =
            unsafe { std::slice::from_raw_parts(from.wrapping_offset((i * row.from) as isize), run) };
        to[(i * row.to) as usize..][..run].copy_from_slice(source);
    }
}
