//! Undoes the filters of a chunk that is in memory, and checks it as far as they allow. Reads, partial
//! writes and `verify` all do that here.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::filter::{Filter, FilterPipeline};
use super::inflate::inflate;
use super::{blosc, check_length, resize};
use crate::buffer::{Cut, Elements};
use crate::codec::stage::unshuffle;
use crate::codec::zlib::Framing;
use crate::codec::{Checked, Checksum, Codec};
use crate::error::{Error, Result};

/// The largest decoded size that a strict check takes on trust. A larger chunk gets its memory only as its
/// stream fills that memory.
const TRUSTED_BYTES: u64 = 64 << 20;

/// The size of a decoded chunk, in bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ChunkSize {
    Exactly(u64),
    /// The elements have no fixed size, and no filter may yield more than this.
    AtMost(u64),
}

impl ChunkSize {
    pub fn exact(self) -> Option<u64> {
        match self {
            Self::Exactly(bytes) => Some(bytes),
            Self::AtMost(_) => None,
        }
    }

    /// Returns the sizes that the chunk can have had before the filter with index `place` was applied.
    pub(super) fn before(self, pipeline: &FilterPipeline, mask: u32, place: usize) -> RangeInclusive<u64> {
        match self {
            Self::Exactly(bytes) => match pipeline.size_after(mask, place, bytes) {
                Some(exact) => exact..=exact,
                None => 0..=FilterPipeline::bound(bytes),
            },
            Self::AtMost(most) => 0..=most,
        }
    }
}

/// The facts against which a strict check holds a stream.
#[derive(Clone, Copy, Debug)]
pub(in crate::codec) struct Expected {
    /// The size of the decoded stream, if it is known.
    pub bytes: Option<u64>,
    pub element_bytes: Option<u64>,
    /// Whether the stream holds exactly the shuffled elements. The GPU may encode any other input as one plane.
    pub is_of_planes: bool,
    /// Whether gpuwrite has written the stream. Other writers may put anything in bits that decoders ignore.
    pub ours: bool,
}

/// The buffers with which one thread decodes chunks.
#[derive(Default)]
pub(crate) struct Decoder {
    buffers: [Vec<u8>; 2],
}

/// A chunk whose filters are undone, except perhaps for a first shuffle.
struct Undone<'a> {
    bytes: &'a [u8],
    in_planes: bool,
    /// Whether any checksum has passed.
    has_checksum: bool,
}

/// A decoded chunk that owns its memory.
pub(crate) struct DecodedChunk {
    bytes: Vec<u8>,
    in_planes: bool,
    swap: usize,
}

impl DecodedChunk {
    /// Decodes `stored` to `bytes` bytes.
    pub fn new(pipeline: &FilterPipeline, mask: u32, stored: &[u8], bytes: u64) -> Checked<Self> {
        let mut decoder = Decoder::default();
        let Elements { bytes, in_planes, swap } = decoder.decode(pipeline, mask, stored, bytes)?;
        // The elements start at the first byte of the decoder's first buffer, unless they lie in `stored`.
        let length = bytes.len();
        let copy = stored.as_ptr_range().contains(&bytes.as_ptr()).then(|| bytes.to_vec());
        let mut bytes = copy.unwrap_or_else(|| std::mem::take(&mut decoder.buffers[0]));
        bytes.truncate(length);
        Ok(Self { bytes, in_planes, swap })
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn elements(&self) -> Elements<'_> {
        Elements { bytes: &self.bytes, in_planes: self.in_planes, swap: self.swap }
    }
}

impl Decoder {
    pub(super) fn capacity(&self) -> usize {
        self.buffers.iter().map(Vec::capacity).sum()
    }

    /// Returns the `bytes` that a chunk of an output decodes to, for a write that changes a part of it.
    pub fn elements_of(pipeline: &FilterPipeline, stored: Vec<u8>, bytes: u64) -> Result<Vec<u8>> {
        if pipeline.filters.is_empty() && stored.len() as u64 == bytes {
            return Ok(stored);
        }
        let mut chunk = vec![0; bytes as usize];
        Self::default().undo(pipeline, 0, &stored, &mut chunk).map_err(Error::damaged_chunk)?;
        Ok(chunk)
    }

    /// Decodes `stored`, and fills `chunk` with its elements, little-endian.
    pub fn undo(&mut self, pipeline: &FilterPipeline, mask: u32, stored: &[u8], chunk: &mut [u8]) -> Checked {
        let elements = self.decode(pipeline, mask, stored, chunk.len() as u64)?;
        Cut::of_slice(chunk, pipeline.element_bytes).scatter(&elements);
        Ok(())
    }

    /// Undoes the filters, except for a first shuffle and the byte order. Undoing those two costs nothing
    /// extra when the elements are copied to a destination.
    pub(super) fn decode<'a>(
        &'a mut self,
        pipeline: &FilterPipeline,
        mask: u32,
        stored: &'a [u8],
        bytes: u64,
    ) -> Checked<Elements<'a>> {
        let undone = self.undo_filters(pipeline, mask, stored, ChunkSize::Exactly(bytes), false)?;
        check_length(undone.bytes.len() as u64, &(bytes..=bytes))?;
        Ok(Elements { bytes: undone.bytes, in_planes: undone.in_planes, swap: pipeline.swap })
    }

    /// Undoes all filters of a chunk of strings, which may decode to `most` bytes.
    pub fn decode_unsized<'a>(
        &'a mut self,
        pipeline: &FilterPipeline,
        stored: &'a [u8],
        most: u64,
    ) -> Checked<&'a [u8]> {
        Ok(self.undo_filters(pipeline, 0, stored, ChunkSize::AtMost(most), false)?.bytes)
    }

    /// Checks a chunk more strictly than a read does, and returns whether it has a checksum.
    pub fn verify(
        &mut self,
        pipeline: &FilterPipeline,
        mask: u32,
        stored: &[u8],
        size: ChunkSize,
    ) -> Checked<bool> {
        Ok(self.undo_filters(pipeline, mask, stored, size, true)?.has_checksum)
    }

    /// Undoes the filters from the last to the first. If `is_strict`, the codecs make their strict checks,
    /// and the work ends where nothing more can be checked, so the bytes that are returned mean nothing.
    fn undo_filters<'a>(
        &'a mut self,
        pipeline: &FilterPipeline,
        mask: u32,
        stored: &'a [u8],
        size: ChunkSize,
        is_strict: bool,
    ) -> Checked<Undone<'a>> {
        let planes = pipeline.place_of_planes(mask).filter(|_| size.exact().is_some());
        let mut in_planes = planes.is_some();
        let mut has_checksum = false;
        // The bytes so far are the first `length` of `stored` until a filter makes new ones, and then of
        // `held`.
        let [held, spare] = &mut self.buffers;
        let mut is_held = false;
        let mut length = stored.len();
        for (place, mut filter) in pipeline.places(mask).rev().filter(|&(place, _)| Some(place) != planes) {
            let mut input = if is_held { &held[..length] } else { &stored[..length] };
            let sizes = size.before(pipeline, mask, place);
            let mut ours = pipeline.ours;

            // Our own decompressors are faster than those that Blosc calls, and Blosc's shuffle can be left
            // to the scatter too. A strict check trusts only our own Blosc headers, since no checksum covers
            // a header.
            let inner;
            if *filter == Filter::Blosc
                && pipeline.places(mask).all(|other| other.0 >= place)
                && (if is_strict { ours } else { size.exact().is_some() })
                && let Some(one) =
                    blosc::read_head(input, length as u64, size.exact().unwrap_or(0), pipeline)?
            {
                inner = Filter::Codec(one.codec);
                (filter, input) = (&inner, &input[one.start..]);
                in_planes |= one.in_planes;
                ours &= !one.is_lengthened;
            }

            let mut trusted = sizes.clone();
            if is_strict {
                let expected = Expected {
                    bytes: (sizes.start() == sizes.end()).then_some(*sizes.end()),
                    element_bytes: size.exact().map(|_| pipeline.element_bytes as u64),
                    is_of_planes: in_planes && pipeline.size_after(mask, place, 0) == Some(0),
                    ours,
                };
                if let Filter::Lacking(_) = filter {
                    break;
                }
                // The stream's checksum covers what the earlier filters made, so those need not be undone.
                if let Filter::Codec(codec) = filter
                    && let Some(verdict) = codec.implementation().verify(input, expected, spare)
                {
                    verdict?;
                    has_checksum = true;
                    break;
                }
                has_checksum |= filter.has_checksum(input);
                if *sizes.end() > TRUSTED_BYTES {
                    trusted = 0..=*sizes.end();
                }
            }
            length = match filter.undo(input, &trusted, spare)? {
                Some(kept) => kept,
                None => {
                    std::mem::swap(held, spare);
                    is_held = true;
                    held.len()
                }
            };
            check_length(length as u64, &sizes)?;
        }
        Ok(Undone {
            bytes: if is_held { &held[..length] } else { &stored[..length] },
            in_planes,
            has_checksum,
        })
    }
}

impl Filter {
    /// Undoes this filter, and allocates little more than the greatest of `sizes`. If the result is a prefix
    /// of `input`, as it is for a checksum, this returns its length. Otherwise the result is in `output`.
    pub(super) fn undo(
        &self,
        input: &[u8],
        sizes: &RangeInclusive<u64>,
        output: &mut Vec<u8>,
    ) -> Checked<Option<usize>> {
        match self {
            Self::Lacking(name) => return Err(format!("gpuwrite lacks the filter {name}")),
            Self::Fletcher32 => return Ok(Some(Checksum::FLETCHER32.strip(input)?.len())),
            Self::Crc32c => return Ok(Some(Checksum::CRC32C.strip(input)?.len())),
            Self::Shuffle(size) => {
                resize(output, input.len() as u64)?;
                unshuffle(*size as usize, input, output);
            }
            Self::Codec(codec) => codec.implementation().decompress(input, sizes, output)?,
            Self::Gzip => inflate(Framing::Gzip, input, sizes, output)?,
            Self::Lz4Block => {
                let invalid = || format!("its {self} stream is invalid");
                let (&bytes, block) = input.split_first_chunk().ok_or_else(invalid)?;
                let bytes = u32::from_le_bytes(bytes).into();
                check_length(bytes, sizes).and_then(|()| resize(output, bytes))?;
                let found = lz4_flex::block::decompress_into(block, output);
                found.ok().filter(|&found| found == output.len()).ok_or_else(invalid)?;
            }
            Self::Blosc => {
                let bytes = blosc::decoded_bytes(input)?;
                check_length(bytes, sizes).and_then(|()| resize(output, bytes))?;
                blosc::decompress(input, output)?;
            }
        }
        check_length(output.len() as u64, sizes).map(|()| None)
    }

    /// Returns whether undoing this filter on `input` checks a checksum.
    fn has_checksum(&self, input: &[u8]) -> bool {
        match self {
            Self::Codec(codec) => codec.implementation().has_checksum(input),
            Self::Gzip | Self::Fletcher32 | Self::Crc32c => true,
            Self::Shuffle(_) | Self::Lz4Block | Self::Blosc | Self::Lacking(_) => false,
        }
    }
}

impl Codec {
    /// Decompresses a chunk as the codec's HDF5 plugin does, which is with the codec alone.
    pub(crate) fn decode_as_plugin(self, input: &[u8]) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        Filter::Codec(self).undo(input, &(0..=u32::MAX.into()), &mut output).ok()?;
        Some(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_streams_are_refused_or_give_the_right_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..70_000).map(|i| (i / 50) as u8 ^ random.u8(..2)).collect();
        for &codec in Codec::STORED {
            let undo = |stream: &[u8], sizes| {
                let mut output = Vec::new();
                Filter::Codec(codec).undo(stream, &sizes, &mut output).map(|_| output)
            };
            let stream = codec.encode_as_plugin(&[], &bytes).unwrap();
            assert!(codec.decode_as_plugin(&stream).unwrap() == bytes);
            assert!(undo(&stream, 69_999..=69_999).unwrap_err().contains("more than 69999"), "{codec:?}");
            assert!(undo(&stream, 0..=69_999).unwrap_err().contains("more than 69999"));
            assert!(undo(&stream, 70_001..=70_001).unwrap_err().contains("70000 bytes, not"));
            for cut in (0..40).chain(stream.len() - 40..stream.len()) {
                assert!(undo(&stream[..cut], 70_000..=70_000).is_err(), "{codec:?} cut at {cut}");
            }
            for bit in 0..8 * 64 {
                let mut mutant = stream.clone();
                mutant[bit / 8] ^= 1 << (bit % 8);
                assert!(undo(&mutant, 70_000..=70_000).map_or(true, |found| found.len() == 70_000));
            }
        }
    }
}
