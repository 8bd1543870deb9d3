//! Random reads of a dataset, compared with its values in a plain list.

use fastrand::Rng;
use gpuwrite::read::DatasetInfo;
use gpuwrite::{Destination, Reader, Result};

use crate::backend::{Array, Backend};
use crate::reading::assert_same;

const UNTOUCHED: u8 = 0xa5;

/// A box of a dataset, and an array that holds the box with some space around it.
pub struct Slice {
    offset: Vec<u64>,
    shape: Vec<u64>,
    every: Vec<u64>,
    strides: Vec<i64>,
    /// The place of the first element, in elements.
    first: i64,
    element_bytes: usize,
    bytes: usize,
    array: Array,
}

impl Slice {
    /// Returns a random box with any steps. In memory, its axes may be in any order, have gaps, and run
    /// backwards.
    pub fn random(random: &mut Rng, backend: Backend, within: &[u64], element_bytes: usize) -> Self {
        let (is_whole, is_packed) = (random.u8(..4) == 0, random.u8(..3) == 0);
        let mut axis = |&length: &u64| {
            if is_whole || length == 0 {
                return (0, (length, 1));
            }
            let (start, every) = (random.u64(..length), [1, 1, 1, 2, 7][random.usize(..5)]);
            (start, (random.u64(1..=(length - start).div_ceil(every)), every))
        };
        let (offset, (shape, every)): (Vec<u64>, (Vec<u64>, Vec<u64>)) = within.iter().map(&mut axis).unzip();
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if !is_packed {
            random.shuffle(&mut order);
        }
        let (mut strides, mut first, mut elements) = (vec![0; shape.len()], 0, 1);
        for axis in order {
            let is_backwards = !is_packed && random.u8(..4) == 0;
            strides[axis] = if is_backwards { -elements } else { elements };
            first += if is_backwards { elements * (shape[axis].max(1) as i64 - 1) } else { 0 };
            elements *= shape[axis].max(1) as i64 + if is_packed { 0 } else { random.i64(0..2) };
        }
        let bytes = elements as usize * element_bytes;
        let array = backend.array(&vec![UNTOUCHED; bytes]);
        Self { offset, shape, every, strides, first, element_bytes, bytes, array }
    }

    pub fn destination(&mut self) -> Destination<'_> {
        let first = self.array.at_mut(self.first as usize * self.element_bytes);
        // SAFETY: the array has every element that the strides reach, and is borrowed.
        unsafe { Destination::from_pointer(first, &self.offset, &self.shape) }
            .every(&self.every)
            .strides(&self.strides)
    }

    /// `values` are those of an array of shape `within`, in C order.
    #[track_caller]
    pub fn check(&self, within: &[u64], values: &[u8], case: &str) {
        let (mut expected, size) = (vec![UNTOUCHED; self.bytes], self.element_bytes);
        for mut index in 0..self.shape.iter().product::<u64>() {
            let (mut from, mut to, mut stride) = (0, self.first, 1);
            for axis in (0..within.len()).rev() {
                let at = index % self.shape[axis];
                from += (self.offset[axis] + at * self.every[axis]) * stride;
                to += at as i64 * self.strides[axis];
                (index, stride) = (index / self.shape[axis], stride * within[axis]);
            }
            expected[to as usize * size..][..size].copy_from_slice(&values[from as usize * size..][..size]);
        }
        let Self { offset, shape, every, strides, .. } = self;
        assert_same(
            &self.array.bytes(self.bytes),
            &expected,
            &format!("{case}: {:?}", (offset, shape, every, strides)),
        );
    }
}

/// Reads `count` random boxes in one call, and checks them.
#[track_caller]
pub fn check_slices(
    random: &mut Rng,
    backend: Backend,
    reader: &Reader,
    dataset: &DatasetInfo,
    values: &[u8],
    count: usize,
) {
    let (shape, size) = (dataset.shape(), dataset.dtype().unwrap().size());
    let mut slices: Vec<Slice> = (0..count).map(|_| Slice::random(random, backend, shape, size)).collect();
    let reads: Vec<_> = slices.iter_mut().map(|slice| (dataset, slice.destination())).collect();
    reader.read_independent(&reads).unwrap();
    slices.iter().for_each(|slice| slice.check(shape, values, &format!("{reader:?}, {dataset:?}")));
}

/// Reads every element into the back end's own memory, and returns the bytes.
pub fn read_whole(backend: Backend, reader: &Reader, dataset: &DatasetInfo) -> Result<Vec<u8>> {
    let shape = dataset.shape();
    let bytes = shape.iter().product::<u64>() as usize * dataset.dtype().map_or(1, |dtype| dtype.size());
    let mut array = backend.array(&vec![UNTOUCHED; bytes]);
    // SAFETY: the array is as large as the dataset.
    let destination = unsafe { Destination::from_pointer(array.at_mut(0), &vec![0; shape.len()], shape) };
    reader.read_independent(&[(dataset, destination)]).map(|()| array.bytes(bytes))
}
