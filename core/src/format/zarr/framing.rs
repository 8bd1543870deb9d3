//! Frames an encoded chunk as a Blosc chunk of one block. Blosc is the only way in which Zarr's core can say
//! that a chunk is shuffled: <https://github.com/Blosc/c-blosc/blob/main/README_CHUNK_FORMAT.rst>.

use super::checksum::with_checksum;
use crate::codec::decode::{Decoder, Filter, FilterPipeline, blosc_head};
use crate::codec::{Checksum, ChunkFormat};
use crate::error::Result;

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
        let Some(form) = format.codec.blosc() else {
            return Self { head: Vec::new(), kept: 0..size as usize, tail: &[], has_checksum: false };
        };
        // Zarr's own checksum replaces HDF5's Fletcher-32.
        let dropped = if format.codec.has_fletcher32() { Checksum::BYTES } else { 0 };
        let stream = (size as usize).saturating_sub(dropped);
        let longer = if stream as u64 == format.bytes() { form.lengthening } else { Default::default() };
        let kept = longer.replaced..stream;
        let mut head = blosc_head(form, format, (longer.start.len() + kept.len() + longer.end.len()) as u32);
        head.extend(longer.start);
        Self { head, kept, tail: longer.end, has_checksum: form.has_crc32c }
    }

    pub fn size(&self) -> u32 {
        (self.head.len() + self.kept.len() + self.tail.len()) as u32
            + if self.has_checksum { Checksum::BYTES as u32 } else { 0 }
    }
}

/// Decodes a stored chunk into its elements. Another program may have written the chunk, with any of Blosc's
/// settings.
pub(super) fn decode(format: &ChunkFormat, stored: Vec<u8>) -> Result<Vec<u8>> {
    let mut pipeline = FilterPipeline::of_encoder(format);
    if let Some(form) = format.codec.blosc() {
        pipeline.filters = vec![Filter::Blosc];
        pipeline.filters.extend(form.has_crc32c.then_some(Filter::Crc32c));
    }
    Decoder::elements_of(&pipeline, stored, format.bytes())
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
    use crate::codec::cpu::encode_one;
    use crate::codec::{Budget, Codec};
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
