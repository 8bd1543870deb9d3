//! Finds where a dataset's stored chunks start, which `H5Dchunk_iter` gets wrong for one kind of index.

use std::ffi::c_int;

use hdf5_sys::h5i::hid_t;

use super::h5;
use crate::error::Result;
use crate::storage::Extent;

pub(crate) const EXTENSIBLE_ARRAY: c_int = 4;

unsafe extern "C" {
    // hdf5-sys lacks this function.
    pub(crate) fn H5Dget_chunk_index_type(dataset: hid_t, kind: *mut c_int) -> c_int;
}

/// Corrects an `origin` that `H5Dchunk_iter` has reported for an extensible array. That index counts chunks
/// with the unlimited axis slowest, but `H5Dchunk_iter` turns the count into coordinates as if the axes were
/// in their usual order.
pub(crate) fn correct_origin(origin: &mut [u64], chunk: &[u64], limits: &[u64]) {
    let Some(unlimited) = limits.iter().position(|&limit| limit == u64::MAX).filter(|&axis| axis > 0) else {
        return;
    };
    let cells = |axis: usize| limits[axis].div_ceil(chunk[axis]).max(1);
    let mut number = (unlimited + 1..origin.len())
        .fold(origin[unlimited] / chunk[unlimited], |number, axis| {
            number.wrapping_mul(cells(axis)).wrapping_add(origin[axis] / chunk[axis])
        });
    for axis in (0..origin.len()).rev().filter(|&axis| axis != unlimited) {
        origin[axis] = (number % cells(axis)).saturating_mul(chunk[axis]);
        number /= cells(axis);
    }
    origin[unlimited] = number.saturating_mul(chunk[unlimited]);
}

/// Calls `visit` with each stored chunk's first element and its extent in the file.
pub(crate) fn visit_chunks(dataset: &hdf5::Dataset, mut visit: impl FnMut(&[u64], Extent)) -> Result<()> {
    let mut kind = 0;
    h5!(H5Dget_chunk_index_type(dataset.id(), &mut kind))?;
    let chunk = Vec::from_iter(dataset.chunk().into_iter().flatten().map(|length| length as u64));
    let limits = dataset.space()?.maxdims().into_iter().map(|limit| limit.map_or(u64::MAX, |n| n as u64));
    let (limits, mut origin) = (Vec::from_iter(limits), Vec::new());
    Ok(dataset.chunks_visit(|found| {
        found.offset.clone_into(&mut origin);
        if kind == EXTENSIBLE_ARRAY {
            correct_origin(&mut origin, &chunk, &limits);
        }
        visit(&origin, Extent { address: found.addr, size: found.size as u32 });
        0
    })?)
}
