//! The stage in front of a byte codec. Unlike the codec, it sees the array's shape and type.

use crate::dtype::DType;

/// A reversible rearrangement that makes an array easier to compress. This trait has the CPU's side; on the
/// GPU a stage is fused into the codec's kernels.
pub(crate) trait ArrayStage: Sync {
    fn name(&self) -> &'static str;

    /// Returns the stage's number in HDF5's registry of filters.
    fn hdf5_number(&self) -> i32;

    /// Replaces `output` with the rearranged `elements`, which are an array of `shape` in C order.
    fn apply(&self, shape: &[u64], dtype: DType, elements: &[u8], output: &mut Vec<u8>);

    /// Replaces `elements` with the array of which [`apply`](Self::apply) has made `bytes`.
    fn undo(&self, shape: &[u64], dtype: DType, bytes: &[u8], elements: &mut Vec<u8>);
}

/// The byte shuffle, which is HDF5's filter 2.
pub(super) struct Shuffle;

impl ArrayStage for Shuffle {
    fn name(&self) -> &'static str {
        "shuffle"
    }

    fn hdf5_number(&self) -> i32 {
        2
    }

    fn apply(&self, _: &[u64], dtype: DType, elements: &[u8], planes: &mut Vec<u8>) {
        planes.resize(elements.len(), 0);
        shuffle(dtype.size(), elements, planes);
    }

    fn undo(&self, _: &[u64], dtype: DType, planes: &[u8], elements: &mut Vec<u8>) {
        elements.resize(planes.len(), 0);
        unshuffle(dtype.size(), planes, elements);
    }
}

/// Applies HDF5's shuffle filter: `planes` gets the first byte of every element, then the second byte of
/// every element, and so on. Bytes after the last whole element stay where they are.
pub(super) fn shuffle(element_bytes: usize, chunk: &[u8], planes: &mut [u8]) {
    // The compiler takes a byte from many elements at once by shifting them, but not by indexing.
    fn of_size<const N: usize>(chunk: &[u8], planes: &mut [u8], byte_of: impl Fn([u8; N], usize) -> u8) {
        const IN_CACHE: usize = 1024;
        let elements = chunk.as_chunks::<N>().0;
        for (index, tile) in elements.chunks(IN_CACHE).enumerate() {
            for byte in 0..N {
                let plane = &mut planes[byte * elements.len() + index * IN_CACHE..];
                plane.iter_mut().zip(tile).for_each(|(to, &element)| *to = byte_of(element, byte));
            }
        }
    }
    let whole = chunk.len() - chunk.len() % element_bytes;
    planes[whole..].copy_from_slice(&chunk[whole..]);
    match element_bytes {
        2 => of_size(chunk, planes, |element, byte| (u16::from_le_bytes(element) >> (8 * byte)) as u8),
        4 => of_size(chunk, planes, |element, byte| (u32::from_le_bytes(element) >> (8 * byte)) as u8),
        8 => of_size(chunk, planes, |element, byte| (u64::from_le_bytes(element) >> (8 * byte)) as u8),
        16 => of_size::<16>(chunk, planes, |element, byte| element[byte]),
        _ => planes.copy_from_slice(chunk),
    }
}

/// Undoes the shuffle, for elements of any size. Bytes after the last whole element stay where they are.
pub(super) fn unshuffle(element_bytes: usize, planes: &[u8], chunk: &mut [u8]) {
    let elements = planes.len().checked_div(element_bytes).unwrap_or(0);
    let (planes, rest) = planes.split_at(elements * element_bytes);
    chunk[planes.len()..].copy_from_slice(rest);
    for (byte, plane) in planes.chunks(elements.max(1)).enumerate() {
        chunk[byte..].iter_mut().step_by(element_bytes).zip(plane).for_each(|(to, from)| *to = *from);
    }
}
