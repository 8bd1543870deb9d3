//! HDF5 filter 32015: one Zstandard frame (RFC 8878). It must state its content size, from which
//! the plugin sizes its buffer.

use std::io::Read;

use crate::error::{Error, Result};

/// Higher levels look harder for matches, of which shuffled numbers have few.
pub(super) const LEVEL: i32 = 1;

/// The library's own bound, which is above nvCOMP's.
pub(super) fn bound(bytes: u64) -> u64 {
    bytes + bytes / 256 + 64
}

pub(super) fn compress(bytes: &[u8], stream: &mut [u8]) -> Result<usize> {
    zstd::bulk::compress_to_buffer(bytes, stream, LEVEL).map_err(Error::internal)
}

/// Stops once it has more than `most`. The size that the frame states is not trusted with memory.
pub(super) fn decompress(stream: &[u8], most: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_buffer(stream).ok()?.take(most.saturating_add(1)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
