//! Zstandard: <https://www.rfc-editor.org/rfc/rfc8878>. A chunk is one frame, as HDF5's filter 32015 takes
//! it. The frame must state its content size, from which that plugin sizes its buffer.

use std::ops::{Range, RangeInclusive};

use zstd::zstd_safe::get_frame_content_size;

use super::byte_codec::{ByteCodec, Compress};
use super::decode::{ByteStream, buffered, check_length, read_at_most, resize, to_fault};
use super::gpu::{GpuCodec, NvcompCodec, StoredContent};
use super::properties::{BloscForm, Hdf5Filter, InZarr, Lengthening, Properties};
use super::stage::Shuffle;
use super::{Checked, Effort};
use crate::error::Error;
use crate::layout::bytes_for_a_short_index;

/// The compression level. Higher levels look harder for matches, of which shuffled numbers have few.
const LEVEL: i32 = 1;
const INVALID: &str = "its zstd stream is invalid";
/// An empty frame that decoders skip.
const SKIPPABLE_FRAME: &[u8] = &[0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];

pub(super) struct Zstd;

impl ByteCodec for Zstd {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "zstd",
            aliases: &["zstandard"],
            has_effort: false,
            stage: Some(&Shuffle),
            hdf5: Some(Hdf5Filter { number: 32015, parameters: |_| vec![LEVEL as u32], is_mandatory: true }),
            has_fletcher32: true,
            zarr: InZarr::Blosc(BloscForm {
                name: "zstd",
                flags: 0x80,
                has_crc32c: true,
                lengthening: Lengthening { start: &[], replaced: 0, end: SKIPPABLE_FRAME },
            }),
            must_be_prepared: true,
            most_chunk_bytes: NvcompCodec::MOST_BYTES,
            automatic_limit: Some(automatic_limit),
        }
    }

    /// Returns the zstd library's bound, which is above nvCOMP's bound.
    fn bound(&self, elements: u64, element_bytes: usize) -> u64 {
        let bytes = elements * element_bytes as u64;
        bytes + bytes / 256 + 64
    }

    fn compressor(&self, _: Effort) -> Compress {
        Box::new(|_, bytes, stream| {
            zstd::bulk::compress_to_buffer(bytes, stream, LEVEL).map_err(Error::internal)
        })
    }

    /// Decompresses a stream. The size that the frame states is not trusted for an allocation.
    fn decompress(&self, stream: &[u8], sizes: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked {
        let most = *sizes.end();
        if *sizes.start() != most {
            return read_at_most(decompressing(Box::new(stream))?, most, output).map_err(|_| INVALID.into());
        }
        resize(output, most)?;
        match zstd::bulk::decompress_to_buffer(stream, output) {
            Ok(found) => output.truncate(found),
            Err(error) => {
                if let Ok(Some(stated)) = get_frame_content_size(stream) {
                    check_length(stated, &(0..=most))?;
                }
                return Err(format!("{INVALID} ({error})"));
            }
        }
        Ok(())
    }

    fn streaming(&self) -> Option<fn(ByteStream<'_>) -> Checked<ByteStream<'_>>> {
        Some(decompressing)
    }

    fn has_checksum(&self, stream: &[u8]) -> bool {
        // The flag follows the magic number.
        matches!(stream, [0x28, 0xb5, 0x2f, 0xfd, flags, ..] if flags & 4 != 0)
    }

    fn gpu(&self) -> &'static dyn GpuCodec {
        &NvcompCodec {
            compressor: |library| &library.zstd,
            decompressor: |library| &library.zstd_decompressor,
            // The blocks of several frames can be joined and still decode, but to wrong bytes, because each
            // frame counts on a fresh history of offsets.
            block_bytes: None,
            content,
        }
    }
}

/// Lowers the size limit for automatic chunks.
///
/// With the default memory, nvCOMP is five times as fast on chunks of 64 KiB as on those of 1 MiB, for files
/// a few percent larger. So chunks are larger only where that keeps the index short.
fn automatic_limit(most: u64, total: u64) -> u64 {
    bytes_for_a_short_index(total).max(64 << 10).min(NvcompCodec::automatic_limit(most, total))
}

fn decompressing(input: ByteStream<'_>) -> Checked<ByteStream<'_>> {
    zstd::Decoder::with_buffer(input).map(buffered).map_err(to_fault)
}

fn content(head: &[u8], frame: Range<u64>, bytes: u64) -> Option<StoredContent> {
    (get_frame_content_size(head).ok()?? == bytes).then_some(StoredContent::Frame(frame))
}
