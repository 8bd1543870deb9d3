//! The interface of a byte codec. The codec's module implements it, and no other code knows which codec it
//! has.

use std::io::BufRead;
use std::ops::RangeInclusive;

use super::gpu::GpuCodec;
use super::{Adler, Checked, Effort};
use crate::error::Result;

/// A function that compresses its first argument into its second, and returns the number of bytes written.
/// It may keep tables from one call to the next.
pub(super) type Compress = Box<dyn FnMut(&[u8], &mut [u8]) -> Result<usize>>;

/// Bytes that are read, and perhaps decoded, a piece at a time.
pub(crate) type ByteStream<'a> = Box<dyn BufRead + 'a>;

pub(super) trait ByteCodec {
    fn properties(&self) -> &'static super::properties::Properties;

    /// Returns the most bytes that the codec makes of this many elements, on the CPU or on the GPU.
    fn bound(&self, elements: u64, element_bytes: usize) -> u64;

    /// Returns the CPU's compressor. Its output must have space for [`bound`](Self::bound) bytes.
    fn compressor(&self, effort: Effort) -> Compress;

    /// Decompresses any writer's stream into `output`, whose length the caller then checks against `sizes`.
    /// A damaged stream must not cause an allocation far beyond `sizes`.
    fn decompress(&self, stream: &[u8], sizes: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked;

    /// Returns the function that decompresses a stream a piece at a time, if the format allows that.
    fn streaming(&self) -> Option<fn(ByteStream<'_>) -> Checked<ByteStream<'_>>> {
        None
    }

    /// Returns whether `stream` has a checksum that [`decompress`](Self::decompress) checks.
    fn has_checksum(&self, _stream: &[u8]) -> bool {
        false
    }

    /// Checks the stream and its checksum more strictly than a read does, without keeping what it decodes to.
    /// Returns `None` if the codec has no such check. `scratch` is a buffer to work in.
    fn verify(&self, _stream: &[u8], _expected: Expected, _scratch: &mut Vec<u8>) -> Option<Checked> {
        None
    }

    /// Returns the way to make one stream of parts that are compressed separately, if there is one. Only then
    /// can a chunk be larger than the working memory.
    fn joiner(&self) -> Option<&'static dyn Joiner> {
        None
    }

    fn gpu(&self) -> &'static dyn GpuCodec;
}

/// What is known of a stream that is verified.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expected {
    /// The size of the decoded stream, if it is known.
    pub bytes: Option<u64>,
    pub element_bytes: Option<u64>,
    /// Whether gpuwrite has written the stream. Other writers may put anything in bits that decoders ignore.
    pub ours: bool,
}

/// Makes a codec's stream from parts: a head, the compressed parts in order, and a tail.
pub(crate) trait Joiner: Sync {
    /// Compresses one part, and returns it with its share of the stream's checksum.
    fn part(&self, bytes: &[u8]) -> Result<(Vec<u8>, Adler)>;

    /// Returns the head and the tail of a stream whose parts together have this checksum.
    fn ends(&self, checksum: Adler) -> [Vec<u8>; 2];
}
