//! Safe calls of the CPU's codec in `plugin/`.

use std::ffi::{CStr, c_char};

use crate::codec::{Checked, ChunkFormat};
use crate::cuda::abi::{self, GwCandidates, GwChunkDescription, GwPredictedHeader};
use crate::dtype::Class;
use crate::error::{Error, Result};

/// Returns whether such chunks can be predicted. Complex numbers are only shuffled.
pub(super) fn can_predict(format: &ChunkFormat) -> bool {
    format.dtype.class() != Class::Complex
}

/// Returns a description that points into `format`.
fn describe(format: &ChunkFormat) -> GwChunkDescription {
    let fill = u128::from_le_bytes(format.fill) & (u128::MAX >> (128 - 8 * format.element_bytes));
    GwChunkDescription {
        shape: format.shape.as_ptr(),
        ndim: format.shape.len() as u32,
        element_bytes: format.element_bytes as u32,
        element_class: match format.dtype.class() {
            Class::Unsigned | Class::Signed => abi::GW_CLASS_INTEGER,
            Class::Float => abi::GW_CLASS_FLOAT,
            Class::Complex => abi::GW_CLASS_OTHER,
        },
        has_fill: format.has_fill_value.into(),
        fill: fill as u64,
        has_lattice: format.lattice().is_some().into(),
        lattice: format.lattice().unwrap_or(0),
    }
}

/// Returns the values that an HDF5 file records with the filter.
pub(super) fn filter_values(format: &ChunkFormat) -> Vec<u32> {
    let mut values = vec![0; abi::GW_MOST_FILTER_VALUES as usize];
    // SAFETY: the description's shape is alive and has fewer axes than HDF5 allows, so the values fit.
    let count = unsafe { abi::gw_predictor_values(&describe(format), values.as_mut_ptr()) };
    values.truncate(count);
    values
}

/// Returns the differences among which an encoder chooses for such chunks.
pub(super) fn candidates(format: &ChunkFormat) -> GwCandidates {
    const _: () = assert!(abi::GW_CANDIDATES == abi::GW_MOST_CANDIDATES);
    let mut found = GwCandidates { is_predicted: can_predict(format).into(), ..GwCandidates::default() };
    let shape = &format.shape;
    // SAFETY: the shape has the length that is passed, and `axes` has space for the most candidates.
    found.count =
        unsafe { abi::gw_predictor_candidates(shape.as_ptr(), shape.len() as u32, found.axes.as_mut_ptr()) };
    found
}

/// Returns the most bytes that [`encode`] makes of this many.
pub(super) fn bound(bytes: usize) -> usize {
    // SAFETY: the function only computes.
    unsafe { abi::gw_predictor_bound(bytes) }
}

/// Predicts a whole chunk's `elements` into `chunk`, and returns the size that they take there.
pub(super) fn encode(format: &ChunkFormat, elements: &[u8], chunk: &mut [u8]) -> Result<usize> {
    assert!(elements.len() as u64 == format.bytes() && chunk.len() >= bound(elements.len()));
    // SAFETY: both slices have the sizes that the description calls for, as just checked.
    let size = unsafe {
        abi::gw_predictor_encode(&describe(format), elements.as_ptr().cast(), 0, chunk.as_mut_ptr().cast())
    };
    if size == 0 { Err(Error::io("compress a chunk", "there is not enough memory")) } else { Ok(size) }
}

/// Encodes a chunk that the HDF5 filter's `values` describe.
pub(super) fn encode_by_values(values: &[u32], elements: &[u8]) -> Option<Vec<u8>> {
    let mut chunk = vec![0; bound(elements.len())];
    let (from, to) = (elements.as_ptr().cast(), chunk.as_mut_ptr().cast());
    // SAFETY: each pointer comes with its slice's length, and `chunk` has space for the bound.
    let size = unsafe {
        abi::gw_predictor_encode_by_values(values.len(), values.as_ptr(), from, elements.len(), to)
    };
    chunk.truncate(size);
    (size > 0).then_some(chunk)
}

/// Writes the header that precedes the zlib stream of a chunk that is only shuffled.
pub(super) fn write_shuffled_head(format: &ChunkFormat, chunk: &mut [u8]) {
    let head = chunk[..super::SHUFFLED_HEAD_BYTES].as_mut_ptr().cast();
    // SAFETY: the slice has the header's size.
    unsafe { abi::gw_predictor_shuffled_head(format.element_bytes as u32, format.elements() as u32, head) }
}

/// # Safety
/// `fault` must be null, or a static C string.
unsafe fn checked(fault: *const c_char) -> Checked {
    if fault.is_null() {
        return Ok(());
    }
    // SAFETY: passed on from the caller.
    Err(unsafe { CStr::from_ptr(fault) }.to_string_lossy().into_owned())
}

/// Returns the checked header of a chunk of `size` bytes that begins with `start`.
pub(super) fn parse(start: &[u8], size: usize) -> Checked<GwPredictedHeader> {
    assert!(start.len() >= size.min(size_of::<GwPredictedHeader>()));
    let mut header = GwPredictedHeader::default();
    // SAFETY: the function reads no more than a header or the chunk, and returns a static text.
    unsafe { checked(abi::gw_predictor_parse(start.as_ptr().cast(), size, &mut header)) }?;
    Ok(header)
}

/// Decodes a chunk that must fill `elements` exactly.
pub(super) fn decode(chunk: &[u8], elements: &mut [u8]) -> Checked {
    let (from, to) = (chunk.as_ptr().cast(), elements.as_mut_ptr().cast());
    // SAFETY: each pointer comes with its slice's length, and the function returns a static text.
    unsafe { checked(abi::gw_predictor_decode(from, chunk.len(), to, elements.len())) }
}
