//! Views that the GPU's encoder copies first: host arrays, and transposed or misaligned ones.

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, File, FileOptions, SingleProcess};
use gpuwrite_core::layout::Region;

use crate::backend::{Array, Backend};
use crate::reading::{self, assert_same};

on_every_backend!(views_in_any_order_of_axes_keep_their_values, many_boxes_may_lie_in_any_memory);

/// Returns strides, in elements, that put the axes in a random order, with gaps and reversals. Also returns the
/// index of the first element, and the number of elements in the array.
fn random_strides(random: &mut Rng, shape: &[u64]) -> (Vec<i64>, usize, usize) {
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    random.shuffle(&mut axes);
    let (mut strides, mut first, mut reach) = (vec![0; shape.len()], 0, 1);
    for axis in axes {
        let is_reversed = random.u8(..5) == 0;
        strides[axis] = if is_reversed { -reach } else { reach };
        first += if is_reversed { reach * (shape[axis] as i64 - 1) } else { 0 };
        reach *= shape[axis] as i64 + random.i64(0..3);
    }
    (strides, first as usize, reach as usize)
}

fn views_in_any_order_of_axes_keep_their_values(backend: Backend) {
    use DType::*;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("views.h5");
    let mut file =
        File::create(&backend.context(SingleProcess, 16 << 20), &path, &FileOptions::default()).unwrap();
    let mut random = Rng::with_seed(18);
    let mut expected = Vec::new();
    for case in 0..42 {
        let dtype = [UInt8, Int16, Float32, Float64, Complex128][case % 5];
        // The last two cases go through several pinned buffers.
        let (shape, is_on_host): (Vec<u64>, _) = match case {
            ..40 => (
                (0..random.usize(2..4)).map(|axis| random.u64(1..[70, 45, 10][axis])).collect(),
                case % 4 == 0,
            ),
            _ => (vec![1100, 1001], true),
        };
        let size = dtype.size();
        let (strides, first, elements) = random_strides(&mut random, &shape);
        let start = first * size + usize::from(case % 3 == 0);
        let mut bytes = vec![0; elements * size + 1];
        random.fill(&mut bytes);
        let array = if is_on_host { Array::Host(bytes.clone()) } else { backend.array(&bytes) };
        let chunks: Vec<u64> = shape
            .iter()
            .map(|&length| random.u64(length.div_ceil(3)..=length.div_ceil(2) + 1).min(length))
            .collect();
        let spec = DatasetSpec::new(&format!("v{case}"), &shape, dtype).chunks(&chunks).codec(Codec::None);
        let dataset = file.create_dataset(&spec).unwrap();
        // SAFETY: the array holds every element that the strides reach.
        let block = unsafe { Block::from_pointer(array.at(start), &vec![0; shape.len()], &shape) };
        file.write(dataset, &[block.strides(&strides)]).unwrap();

        let mut values = Vec::new();
        for point in Region::whole(shape.iter().copied().collect()).points() {
            let index: i64 = point.iter().zip(&strides).map(|(&at, stride)| at as i64 * stride).sum();
            values.extend_from_slice(
                &bytes[start.wrapping_add_signed(index as isize * size as isize)..][..size],
            );
        }
        expected.push(values);
    }
    file.close().unwrap();
    for (case, values) in expected.iter().enumerate() {
        assert_same(&reading::values(&path, &format!("v{case}")), values, &format!("case {case}"));
    }
}

/// A write remembers which ranges of addresses are on the device.
fn many_boxes_may_lie_in_any_memory(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("boxes.h5");
    let mut file =
        File::create(&backend.context(SingleProcess, 16 << 20), &path, &FileOptions::default()).unwrap();
    let bytes: Vec<u8> = (0..60 * 50).map(|index| (index % 251) as u8).collect();
    let arrays = [backend.array(&bytes), Array::Host(bytes.clone()), backend.array(&bytes)];
    let dataset =
        file.create_dataset(&DatasetSpec::new("x", &[60, 50], DType::UInt8).chunks(&[7, 50])).unwrap();
    let mut random = Rng::with_seed(3);
    // SAFETY: each array holds every row.
    let row = |row: u64| unsafe {
        Block::from_pointer(arrays[random.usize(..3)].at(50 * row as usize), &[row, 0], &[1, 50])
    };
    file.write(dataset, &(0..60).map(row).collect::<Vec<_>>()).unwrap();
    file.close().unwrap();
    assert_same(&reading::values(&path, "x"), &bytes, "boxes");
}
