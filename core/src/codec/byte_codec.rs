//! The interface of a byte codec. The codec's module implements it, and no other code knows which codec it
//! has.

use std::ops::RangeInclusive;

use super::decode::{ByteStream, Expected};
use super::gpu::GpuCodec;
use super::properties::Properties;
use super::{Adler, Checked, ChunkFormat, Codec, Effort};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Dims;

/// A function that compresses the bytes of a chunk of some format into its last argument, and returns the
/// number of bytes written. It may keep tables from one call to the next.
pub(super) type Compress = Box<dyn FnMut(&ChunkFormat, &[u8], &mut [u8]) -> Result<usize>>;

pub(super) trait ByteCodec {
    fn properties(&self) -> &'static Properties;

    /// Returns the name that an HDF5 file records with the filter, and that a reader without it is shown.
    fn name_in_hdf5(&self) -> &'static str {
        self.properties().name
    }

    /// Returns the most bytes that the codec makes of this many elements, on the CPU or on the GPU.
    fn bound(&self, elements: u64, element_bytes: usize) -> u64;

    /// Returns the CPU's compressor. Its output must have space for [`bound`](Self::bound) bytes.
    fn compressor(&self, effort: Effort) -> Compress;

    /// Compresses `input` as the codec's HDF5 plugin does, which knows of the dataset only the filter's
    /// parameters.
    fn encode_as_plugin(&self, _parameters: &[u32], input: &[u8]) -> Option<Vec<u8>> {
        let format = ChunkFormat::lossless(Dims::from_iter([input.len() as u64]), DType::UInt8);
        let mut output = vec![0; self.bound(format.elements(), 1) as usize];
        let size = self.compressor(Effort::Normal)(&format, input, &mut output).ok()?;
        output.truncate(size);
        Some(output)
    }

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

impl Codec {
    pub(crate) fn encode_as_plugin(self, parameters: &[u32], input: &[u8]) -> Option<Vec<u8>> {
        self.implementation().encode_as_plugin(parameters, input)
    }

    pub(crate) fn joiner(self) -> Option<&'static dyn Joiner> {
        self.implementation().joiner()
    }

    /// Returns whether a chunk that is too large for the memory can be written in sub-chunks.
    pub(crate) fn joins_sub_chunks(self) -> bool {
        self.joiner().is_some()
    }
}

/// Makes a codec's stream from parts: a head, the compressed parts in order, and a tail.
pub(crate) trait Joiner: Sync {
    /// Compresses one part, and returns it with its share of the stream's checksum.
    fn part(&self, bytes: &[u8]) -> Result<(Vec<u8>, Adler)>;

    /// Returns the head and the tail of a stream whose parts together have this checksum.
    fn ends(&self, checksum: Adler) -> [Vec<u8>; 2];
}
