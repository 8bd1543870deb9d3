//! Blosc's chunks: <https://github.com/Blosc/c-blosc/blob/main/README_CHUNK_FORMAT.rst>.

use blosc_src::blosc_decompress_ctx;

use super::filter::FilterPipeline;
use crate::codec::properties::BloscForm;
use crate::codec::{Checked, ChunkFormat, Codec};

const HEAD_BYTES: usize = 16;
/// The offset of the stream in a chunk of one stream. The block's offset and the stream's size come between
/// the header and the stream.
const STREAM_START: usize = HEAD_BYTES + 8;

// These are the bits and values of the header's flags.
const SHUFFLED: u8 = 1;
const BIT_SHUFFLED: u8 = 4;
const UNSPLIT: u8 = 0x10;
const ZLIB: u8 = 0x60;
const COPIED: u8 = 2;
const SNAPPY: u8 = 0x40;
const COMPRESSORS: u8 = 0xe0;

fn number(stored: &[u8], at: usize) -> Option<u64> {
    Some(u32::from_le_bytes(*stored.get(at..)?.first_chunk()?).into())
}

/// Returns the decoded size that the header states, if the chunk is as long as the header says.
pub(super) fn decoded_bytes(stored: &[u8]) -> Checked<u64> {
    let (bytes, size) = number(stored, 4).zip(number(stored, 12)).ok_or("it has no whole Blosc header")?;
    if size != stored.len() as u64 {
        return Err(format!("its Blosc header gives it {size} bytes, but it has {}", stored.len()));
    }
    if stored[2] & (COMPRESSORS | COPIED) == SNAPPY {
        return Err("gpuwrite lacks Blosc's compressor snappy".into());
    }
    Ok(bytes)
}

/// A chunk that is one block in one stream, as ours are. It needs no Blosc to be decoded.
#[derive(Clone, Copy)]
pub(crate) struct OneStream {
    pub codec: Codec,
    /// The offset at which the stream starts. It runs to the chunk's end.
    pub start: usize,
    pub in_planes: bool,
    /// Whether our Zarr writer has changed the start of the stream, to make it longer than its block.
    pub is_lengthened: bool,
}

/// Returns all that comes before a stream of `stream_bytes`, in a shuffled chunk of one block.
pub(crate) fn head(form: &BloscForm, format: &ChunkFormat, stream_bytes: u32) -> Vec<u8> {
    let bytes = format.bytes() as u32;
    let numbers = [bytes, bytes, STREAM_START as u32 + stream_bytes, HEAD_BYTES as u32 + 4, stream_bytes];
    [&[2, 1, form.flags | UNSPLIT | SHUFFLED, format.element_bytes as u8], bytemuck::cast_slice(&numbers)]
        .concat()
}

/// Reads the header of a chunk of `size` bytes that has to decode to `bytes`, and returns the chunk's stream
/// if it has just one. Every decoder judges a Blosc header with this function.
///
/// No checksum covers Blosc's header, and damage there can give wrong values: another shuffle, or a size or
/// an offset that makes the stream look uncompressed. So in a dataset of ours, a header is refused if neither
/// we nor a Blosc with the dataset's settings would write it.
pub(crate) fn read_head(
    head: &[u8],
    size: u64,
    bytes: u64,
    pipeline: &FilterPipeline,
) -> Checked<Option<OneStream>> {
    let Some(&[version, codec_version, flags, element_bytes]) = head.first_chunk() else { return Ok(None) };
    let stream_bytes = size.saturating_sub(STREAM_START as u64);
    let is_at = |at: usize, value: u64| number(head, at) == Some(value);
    let of_one_stream = [is_at(8, bytes), is_at(HEAD_BYTES, HEAD_BYTES as u64 + 4), is_at(20, stream_bytes)];
    let in_planes = flags & SHUFFLED != 0;
    let has_our_size = usize::from(element_bytes) == pipeline.element_bytes;
    let stream_of = |&codec: &Codec| {
        let form = codec.blosc().filter(|form| flags & !SHUFFLED == UNSPLIT | form.flags)?;
        let longer = form.lengthening.start;
        let is_lengthened = !longer.is_empty() && head.get(STREAM_START..)?.starts_with(longer);
        Some(OneStream { codec, start: STREAM_START, in_planes, is_lengthened })
    };
    let is_one = [version, codec_version] == [2, 1]
        && is_at(4, bytes)
        && is_at(12, size)
        && of_one_stream == [true; 3]
        // A stream as long as the block is the block itself, uncompressed.
        && stream_bytes != bytes
        && (has_our_size || !in_planes);
    let found = Codec::ALL.iter().find_map(stream_of).filter(|_| is_one);
    if !pipeline.ours {
        return Ok(found);
    }
    // Some writers that may have changed a store of ours take its elements for bytes.
    if flags & (SHUFFLED | BIT_SHUFFLED) != SHUFFLED || !(has_our_size || element_bytes == 1) {
        return Err("its Blosc header has the wrong shuffle".into());
    }
    // Blosc's own zlib chunks are split, or else just like ours. Our zstd chunks are covered by a checksum.
    let is_nearly_ours = head.get(STREAM_START) == Some(&0x78)
        && of_one_stream.into_iter().filter(|&is| is).count() >= if flags & COPIED == 0 { 2 } else { 3 }
        && flags != SHUFFLED | ZLIB;
    match found {
        None if is_nearly_ours => Err("its Blosc header is damaged".into()),
        found => Ok(found),
    }
}

/// Decompresses a chunk into `decoded`, which has the size that `decoded_bytes` gives.
pub(super) fn decompress(stored: &[u8], decoded: &mut [u8]) -> Checked {
    decoded_bytes(stored)?;
    let fits = i32::try_from(stored.len().max(decoded.len() + HEAD_BYTES)).is_ok();
    // SAFETY: Blosc reads no more than the size in the header, which is the slice's, and writes no more than
    // it is told. Both sizes fit its integers. This call shares no state with other threads.
    let found = fits.then(|| unsafe {
        blosc_decompress_ctx(stored.as_ptr().cast(), decoded.as_mut_ptr().cast(), decoded.len(), 1)
    });
    match found == Some(decoded.len() as i32) {
        true => Ok(()),
        false => Err("its Blosc stream is invalid".into()),
    }
}
