//! LZ4 blocks (<https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md>), framed as HDF5's filter 32004
//! takes them.
//!
//! A stream has the chunk's size (8 bytes) and the block size (4 bytes), and then for each block its stored
//! size (4 bytes) and its LZ4 data. The numbers are big-endian. A block whose stored size is its full size is
//! not compressed, so a block that does not shrink has to be stored that way.

use std::ops::{Range, RangeInclusive};

use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

use super::byte_codec::{ByteCodec, Compress};
use super::gpu::{GpuCodec, NvcompCodec, StoredContent};
use super::properties::{Hdf5Filter, InZarr, Properties};
use super::stage::Shuffle;
use super::{Checked, Effort};
use crate::cuda::abi::{GW_LZ4_BLOCK_BYTES, GW_LZ4_HEAD_BYTES, GW_LZ4_SIZE_BYTES};
use crate::error::{Error, Result};

const BLOCK_BYTES: usize = GW_LZ4_BLOCK_BYTES as usize;

pub(super) struct Lz4;

impl ByteCodec for Lz4 {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "lz4",
            aliases: &[],
            has_effort: false,
            stage: Some(&Shuffle),
            hdf5: Some(Hdf5Filter {
                number: 32004,
                parameters: |_| vec![GW_LZ4_BLOCK_BYTES],
                is_mandatory: true,
            }),
            has_fletcher32: true,
            zarr: InZarr::Refused("whose core has no codec that reads its blocks"),
            must_be_prepared: true,
            most_chunk_bytes: NvcompCodec::MOST_BYTES,
            automatic_limit: Some(NvcompCodec::automatic_limit),
        }
    }

    fn bound(&self, elements: u64, element_bytes: usize) -> u64 {
        let bytes = elements * element_bytes as u64;
        u64::from(GW_LZ4_HEAD_BYTES)
            + bytes.div_ceil(BLOCK_BYTES as u64) * u64::from(GW_LZ4_SIZE_BYTES)
            + bytes
    }

    fn compressor(&self, _: Effort) -> Compress {
        Box::new(|_, bytes, stream| compress(bytes, stream))
    }

    fn decompress(&self, stream: &[u8], sizes: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked {
        decompress(stream, *sizes.end(), output).ok_or_else(|| "its lz4 stream is invalid".into())
    }

    fn gpu(&self) -> &'static dyn GpuCodec {
        &NvcompCodec {
            compressor: |library| &library.lz4,
            decompressor: |library| &library.lz4_decompressor,
            block_bytes: Some(BLOCK_BYTES as u64),
            content,
        }
    }
}

fn compress(bytes: &[u8], stream: &mut [u8]) -> Result<usize> {
    let block_bytes = BLOCK_BYTES.min(bytes.len());
    let mut size = 0;
    let mut put = |part: &[u8]| {
        stream[size..][..part.len()].copy_from_slice(part);
        size += part.len();
    };
    put(&(bytes.len() as u64).to_be_bytes());
    put(&(block_bytes as u32).to_be_bytes());
    let mut packed = vec![0; get_maximum_output_size(block_bytes)];
    for block in bytes.chunks(BLOCK_BYTES) {
        let packed_bytes = compress_into(block, &mut packed).map_err(Error::internal)?;
        let stored = if packed_bytes < block.len() { &packed[..packed_bytes] } else { block };
        put(&(stored.len() as u32).to_be_bytes());
        put(stored);
    }
    Ok(size)
}

/// A block's range in its stream, and its decoded size.
type Block = (Range<u64>, u64);

/// Returns the decoded size that a stream states, and its blocks. A block is `None` where the stream is
/// invalid.
fn blocks(stream: &[u8]) -> Option<(u64, impl Iterator<Item = Option<Block>>)> {
    let (&total, rest) = stream.split_first_chunk()?;
    let (&block_bytes, mut rest) = rest.split_first_chunk()?;
    let total = u64::from_be_bytes(total);
    let block_bytes = u64::from(u32::from_be_bytes(block_bytes));
    let block = move |start: u64| {
        let (&size, after) = rest.split_first_chunk().filter(|(size, _)| **size != [0; 4])?;
        rest = after.get(u32::from_be_bytes(size) as usize..)?;
        let offset = |tail: &[u8]| (stream.len() - tail.len()) as u64;
        Some((offset(after)..offset(rest), (total - start).min(block_bytes)))
    };
    (block_bytes > 0 || total == 0)
        .then(|| (total, (0..total).step_by(block_bytes.max(1) as usize).map(block)))
}

/// Decompresses a stream, or returns `None` if it is invalid. Stops once `output` has more than `most` bytes.
fn decompress(stream: &[u8], most: u64, output: &mut Vec<u8>) -> Option<()> {
    /// The most bytes that one byte of a block stands for. The limit keeps a damaged size from being
    /// allocated.
    const BEST_RATIO: usize = 255;
    output.clear();
    for block in blocks(stream)?.1 {
        if output.len() as u64 > most {
            break;
        }
        let (range, length) = block?;
        let stored = &stream[range.start as usize..range.end as usize];
        let (start, length) = (output.len(), length as usize);
        if stored.len() == length {
            output.extend_from_slice(stored);
        } else if length <= BEST_RATIO * stored.len() {
            output.resize(start + length, 0);
            decompress_into(stored, &mut output[start..]).ok().filter(|&found| found == length)?;
        } else {
            return None;
        }
    }
    Some(())
}

/// Finds the blocks for the GPU. `stored` must be the whole chunk.
fn content(stored: &[u8], _: Range<u64>, bytes: u64) -> Option<StoredContent> {
    let (_, blocks) = blocks(stored).filter(|&(total, _)| total == bytes)?;
    blocks.collect::<Option<_>>().map(StoredContent::Blocks)
}
