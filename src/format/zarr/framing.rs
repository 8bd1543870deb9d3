//! Frames an encoded chunk as a Blosc chunk of one block. Blosc is the only way in which Zarr's core can say
//! that a chunk is shuffled: <https://github.com/Blosc/c-blosc/blob/main/README_CHUNK_FORMAT.rst>.

use crate::codec::decode::{Decoder, Filter, FilterPipeline};
use crate::codec::{ChunkFormat, Codec};
use crate::error::{Error, Result};

/// The bytes taken by Blosc's header, the block's offset, and the stream's size.
const HEAD_BYTES: u32 = 24;
const CHECKSUM_BYTES: u32 = 4;

/// Blosc's flags for a block that is shuffled and not split, with a zlib or a Zstandard stream.
const ZLIB: u8 = 0x71;
const ZSTD: u8 = 0x91;

/// A zlib header and an empty stored block.
const LONGER_START: [u8; 7] = [0x78, 0x01, 0, 0, 0, 0xff, 0xff];
/// An empty Zstandard frame that decoders skip.
const SKIPPABLE_FRAME: [u8; 8] = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];

/// The wrapping of an encoded chunk. A stored chunk is `head`, the `kept` range of the encoder's bytes,
/// `tail`, and, if `has_checksum`, the CRC-32C of those three.
pub(super) struct Frame {
    pub head: Vec<u8>,
    pub kept: std::ops::Range<usize>,
    pub tail: &'static [u8],
    pub has_checksum: bool,
}

impl Frame {
    /// Returns the frame for a chunk whose encoded size is `size` bytes.
    pub fn new(format: &ChunkFormat, size: u32) -> Self {
        let (raw, whole) = (format.bytes() as usize, size as usize);
        // Blosc treats a stream that is exactly as long as its block as uncompressed, so such a stream is
        // made longer.
        let (flags, start, kept, tail): (u8, &[u8], _, &[u8]) = match format.codec {
            Codec::Deflate if whole == raw => (ZLIB, &LONGER_START, 2..whole, &[]),
            Codec::Deflate => (ZLIB, &[], 0..whole, &[]),
            Codec::Zstd => {
                // Zarr's own checksum replaces HDF5's Fletcher-32.
                let stream = whole.saturating_sub(CHECKSUM_BYTES as usize);
                (ZSTD, &[], 0..stream, if stream == raw { &SKIPPABLE_FRAME } else { &[] })
            }
            Codec::None | Codec::Lz4 => {
                return Self { head: Vec::new(), kept: 0..whole, tail: &[], has_checksum: false };
            }
        };
        let stream = (start.len() + kept.len() + tail.len()) as u32;
        let numbers = [raw as u32, raw as u32, HEAD_BYTES + stream, HEAD_BYTES - 4, stream];
        let head =
            [&[2, 1, flags, format.element_bytes as u8], bytemuck::cast_slice(&numbers), start].concat();
        Self { head, kept, tail, has_checksum: format.codec == Codec::Zstd }
    }

    pub fn size(&self) -> u32 {
        (self.head.len() + self.kept.len() + self.tail.len()) as u32
            + if self.has_checksum { CHECKSUM_BYTES } else { 0 }
    }
}

/// Decodes a stored chunk into its elements. Another program may have written the chunk, with any of Blosc's
/// settings.
pub(super) fn decode(format: &ChunkFormat, stored: Vec<u8>) -> Result<Vec<u8>> {
    let filters = match format.codec {
        Codec::Deflate => vec![Filter::Blosc],
        Codec::Zstd => vec![Filter::Blosc, Filter::Crc32c],
        Codec::None | Codec::Lz4 => Vec::new(),
    };
    let coding = FilterPipeline { filters, element_bytes: format.element_bytes, swap: 0, ours: true };
    let mut chunk = vec![0; format.bytes() as usize];
    Decoder::default().undo(&coding, 0, &stored, &mut chunk).map(|()| chunk).map_err(Error::damaged_chunk)
}

/// Returns `bytes` without their trailing CRC-32C, or `None` if that checksum does not match.
pub(super) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = bytes.split_last_chunk()?;
    (crc32c::crc32c(bytes) == u32::from_le_bytes(*checksum)).then_some(bytes)
}

pub(super) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

/// Returns the stored form of a chunk that the encoder has made.
pub(super) fn framed(format: &ChunkFormat, encoded: &[u8]) -> Vec<u8> {
    let Frame { head, kept, tail, has_checksum } = Frame::new(format, encoded.len() as u32);
    let bytes = [&head, &encoded[kept], tail].concat();
    if has_checksum { with_checksum(bytes) } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Budget;
    use crate::codec::cpu::encode_one;
    use crate::dtype::DType;
    use crate::model::definition::{DatasetSpec, Definition};

    #[test]
    fn a_stream_as_long_as_its_chunk_is_not_taken_for_the_chunk() {
        for (codec, checksum) in [(Codec::Deflate, 0), (Codec::Zstd, 4)] {
            let spec = DatasetSpec::new("x", &[400], DType::UInt8).codec(codec);
            let format = Definition::new(&spec, &[], Budget(1 << 30)).unwrap().format;
            let mut met = false;
            for noisy in 0..=400 {
                let mut random = fastrand::Rng::with_seed(1);
                let chunk: Vec<u8> = (0..400).map(|i| if i < noisy { random.u8(..) } else { 7 }).collect();
                let encoded = encode_one(&format, &chunk).unwrap();
                met |= encoded.len() == 400 + checksum;
                assert_eq!(decode(&format, framed(&format, &encoded)).unwrap(), chunk);
            }
            assert!(met, "{codec:?} made no stream of that length");
        }
    }
}
