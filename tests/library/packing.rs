//! Strided views that are packed into a dense array, and perhaps narrowed to float32.

use fastrand::Rng;
use gpuwrite_core::codec::{PackPiece, PackedArray, Processor};
use gpuwrite_core::cuda::DeviceMemory;
use gpuwrite_core::layout::{Order, Region, offset_of};
use hdf5_sys::h5t;

use crate::backend::Backend;
use crate::reading::assert_same;

on_every_backend!(
    views_of_any_strides_and_alignment_are_packed,
    a_ghosted_array_beyond_the_budget_is_packed,
    narrowing_gives_the_bits_that_hdf5_gives,
    a_piece_that_leaves_the_array_is_refused,
);

fn bytes_of(processor: &Processor, array: &PackedArray, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let address = array.address();
    let on_device = DeviceMemory::at(address);
    assert_eq!(on_device.is_some(), processor.gpu().is_some());
    // SAFETY: the array has that many bytes.
    unsafe {
        match on_device {
            Some(memory) => memory.download(address, &mut bytes).unwrap(),
            None => bytes.as_mut_ptr().copy_from(address as *const u8, length),
        }
    }
    bytes
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn views_of_any_strides_and_alignment_are_packed(backend: Backend) {
    let processor = backend.processor();
    let bytes = noise(1 << 20);
    let array = backend.array(&bytes);
    // Each view has a first element, a shape and strides, in elements.
    let views: [(usize, &[u64], &[i64]); 7] = [
        (5, &[], &[]),
        (0, &[3000], &[1]),
        (16, &[5, 1, 48], &[64, 7, 1]),
        (9, &[4, 0], &[9, 1]),
        (3, &[37, 41], &[1, 40]),
        (9000, &[6, 9, 11], &[-900, 0, -2]),
        (1, &[2, 3, 2, 2, 3, 2, 2, 3], &[3000, 900, 400, 150, 40, 17, 7, 2]),
    ];
    for size in [1, 2, 4, 8, 16] {
        for skew in [0, 1] {
            let mut pieces = Vec::new();
            let mut expected = Vec::new();
            for (first, shape, strides) in views {
                let first = first * size + skew;
                let strides: Vec<i64> = strides.iter().map(|stride| stride * size as i64).collect();
                // SAFETY: the array is larger than any of the views.
                let from = unsafe { array.view(first, shape, &strides, size) };
                pieces.push(PackPiece {
                    from,
                    offset: (expected.len() / size) as u64,
                    strides: Order::C.strides(shape, 1),
                });
                for point in Region::whole(from.shape()).points() {
                    expected.extend(&bytes[(first as i64 + offset_of(&point, &strides)) as usize..][..size]);
                }
            }
            let packed = processor.pack((expected.len() / size) as u64, &pieces, false).unwrap();
            assert_same(
                &bytes_of(&processor, &packed, expected.len()),
                &expected,
                &format!("{size} + {skew}"),
            );
        }
    }
}

fn a_ghosted_array_beyond_the_budget_is_packed(backend: Backend) {
    let processor = backend.processor();
    let bytes = noise(42 * 42 * 202 * 16);
    let array = backend.array(&bytes);
    let strides = Order::C.strides(&[42, 42, 202], 16);
    // The two halves of each row come from two pieces, and the planes are taken in reverse order.
    let pieces = [0, 100].map(|start: u64| {
        let first = offset_of(&[40, 1, 1 + start], &strides) as usize;
        // SAFETY: the view is half of the array's interior.
        let from = unsafe { array.view(first, &[40, 40, 100], &[-strides[0], strides[1], strides[2]], 16) };
        PackPiece { from, offset: start, strides: Order::C.strides(&[40, 40, 200], 1) }
    });
    let row = |index: u64| {
        &bytes[offset_of(&[40 - index / 40, 1 + index % 40, 1], &strides) as usize..][..200 * 16]
    };
    let expected = (0..40 * 40).map(row).collect::<Vec<_>>().concat();
    processor.gpu().inspect(|gpu| gpu.set_budget(1 << 20));
    let packed = processor.pack(40 * 40 * 200, &pieces, false).unwrap();
    assert!(processor.gpu().is_none_or(|gpu| gpu.held() == 0));
    assert_same(&bytes_of(&processor, &packed, expected.len()), &expected, "the interior");
}

fn narrowing_gives_the_bits_that_hdf5_gives(backend: Backend) {
    let processor = backend.processor();
    let least = f64::from(f32::from_bits(1));
    let edges = [
        0.0,
        least / 2.0,
        least,
        1.5 * least,
        f32::MIN_POSITIVE.into(),
        1.0 + 2f64.powi(-24),
        f32::MAX.into(),
    ];
    let mut numbers: Vec<u64> = Vec::new();
    for edge in edges.into_iter().chain([f64::INFINITY, f64::NAN]).map(f64::to_bits) {
        numbers.extend(
            [edge.saturating_sub(1), edge, edge + 1].into_iter().flat_map(|bits| [bits, bits | 1 << 63]),
        );
    }
    let mut random = Rng::with_seed(2);
    for exponent in (860..1160).chain([2047; 20]) {
        numbers.extend([0, 1 << 63].map(|sign| sign | exponent << 52 | random.u64(..1 << 52)));
    }
    let count = numbers.len();
    let mut converted = numbers.clone();
    // SAFETY: the buffer holds `count` doubles, and the lock makes this the only thread in HDF5.
    let status = hdf5::sync::sync(|| unsafe {
        let buffer = converted.as_mut_ptr().cast();
        h5t::H5Tconvert(
            *h5t::H5T_NATIVE_DOUBLE,
            *h5t::H5T_NATIVE_FLOAT,
            count,
            buffer,
            std::ptr::null_mut(),
            0,
        )
    });
    assert_eq!(status, 0);
    for (skew, spacing) in [(0, 8), (0, 24), (3, 8), (0, 12)] {
        let mut bytes = vec![0; skew];
        for number in &numbers {
            bytes.extend(number.to_le_bytes().into_iter().chain([0; 16]).take(spacing));
        }
        let array = backend.array(&bytes);
        // SAFETY: the array has the numbers at these places.
        let from = unsafe { array.view(skew, &[count as u64], &[spacing as i64], 8) };
        let piece = PackPiece { from, offset: 0, strides: [1].into_iter().collect() };
        let packed = processor.pack(count as u64, &[piece], true).unwrap();
        let expected = &bytemuck::cast_slice(&converted)[..4 * count];
        assert_same(&bytes_of(&processor, &packed, 4 * count), expected, &format!("{skew} + {spacing}"));
    }
}

fn a_piece_that_leaves_the_array_is_refused(backend: Backend) {
    let processor = backend.processor();
    let array = backend.array(&[0; 40]);
    // SAFETY: the array has ten such elements.
    let from = unsafe { array.view(0, &[10], &[4], 4) };
    let pack = |offset, stride, narrows| {
        processor
            .pack(10, &[PackPiece { from, offset, strides: [stride].into_iter().collect() }], narrows)
            .is_ok()
    };
    assert!(pack(0, 1, false) && pack(9, -1, false));
    assert!(!pack(1, 1, false) && !pack(8, -1, false) && !pack(0, 2, false) && !pack(0, 1, true));
}
