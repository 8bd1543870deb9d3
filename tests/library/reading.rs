//! Reads files back with HDF5's own driver and filters.

use std::os::unix::fs::FileExt;
use std::path::Path;

/// Returns every element of a dataset, as bytes.
pub fn values(path: &Path, name: &str) -> Vec<u8> {
    let dataset = hdf5::File::open(path).unwrap().dataset(name).unwrap();
    let datatype = dataset.dtype().unwrap();
    let mut bytes = vec![0xee_u8; dataset.size() * datatype.size()];
    let buffer = bytes.as_mut_ptr().cast();
    // SAFETY: the buffer holds the whole dataset, and the lock makes this the only thread in HDF5.
    let read = || unsafe { hdf5_sys::h5d::H5Dread(dataset.id(), datatype.id(), 0, 0, 0, buffer) };
    hdf5::sync::sync(|| hdf5::h5check(read())).unwrap();
    bytes
}

/// Returns the stored bytes of each chunk, in C order.
pub fn chunks(path: &Path, name: &str) -> Vec<Vec<u8>> {
    let dataset = hdf5::File::open(path).unwrap().dataset(name).unwrap();
    let file = std::fs::File::open(path).unwrap();
    let mut chunks = Vec::new();
    let visit = |chunk: hdf5::dataset::ChunkInfoRef<'_>| {
        let mut bytes = vec![0; chunk.size as usize];
        file.read_exact_at(&mut bytes, chunk.addr).unwrap();
        chunks.push(bytes);
        0
    };
    dataset.chunks_visit(visit).unwrap();
    chunks
}

/// Does what `assert_eq!` does, but keeps the message short for large arrays.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    let first = found.iter().zip(expected).position(|(a, b)| a != b);
    assert_eq!(first, None, "{case}: the first byte that differs");
}
