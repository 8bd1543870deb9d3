//! Deflate (<https://www.rfc-editor.org/rfc/rfc1951>) in a zlib stream
//! (<https://www.rfc-editor.org/rfc/rfc1950>). docs/format.md specifies the streams that the GPU makes.
//!
//! The CPU compresses with libdeflate, except for what `noise` leaves out. `kernels` launches the GPU's
//! encoder, whose `passes` read the caller's array or, for other filter pipelines, chunks that are `staged`.
//! `strict` is the check that `verify` makes.

pub(super) mod kernels;
mod matching;
mod noise;
#[allow(unsafe_code)]
pub(super) mod passes;
#[allow(unsafe_code)]
mod staged;
mod strict;

use std::ops::RangeInclusive;

use libdeflater::{CompressionLvl, Compressor};

use super::byte_codec::{ByteCodec, Compress, Joiner};
use super::decode::{ByteStream, Expected, inflate, inflating};
use super::gpu::GpuCodec;
use super::properties::{BloscForm, Hdf5Filter, InZarr, Lengthening, Properties};
use super::stage::Shuffle;
use super::zlib::{Framing, deflate_part};
use super::{Adler, Checked, Effort};
use crate::error::{Error, Result};

/// The header of our zlib streams.
const HEAD: [u8; 2] = [0x78, 0x01];

/// The level that an HDF5 file records. Readers ignore it, but HDF5 uses it if another program later changes
/// the dataset.
const RECORDED_LEVEL: u32 = 4;

pub(super) struct Deflate;

impl ByteCodec for Deflate {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "deflate",
            aliases: &["gzip", "zlib"],
            has_effort: true,
            stage: Some(&Shuffle),
            hdf5: Some(Hdf5Filter { number: 1, parameters: |_| vec![RECORDED_LEVEL], is_mandatory: false }),
            has_fletcher32: false,
            zarr: InZarr::Blosc(BloscForm {
                name: "zlib",
                flags: 0x60,
                has_crc32c: false,
                // An empty stored block follows the header.
                lengthening: Lengthening { start: &[0x78, 0x01, 0, 0, 0, 0xff, 0xff], replaced: 2, end: &[] },
            }),
            must_be_prepared: false,
            most_chunk_bytes: u64::MAX,
            automatic_limit: None,
        }
    }

    fn bound(&self, elements: u64, element_bytes: usize) -> u64 {
        kernels::stream_bound(elements, element_bytes).max(cpu_bound(elements * element_bytes as u64))
    }

    fn compressor(&self, effort: Effort) -> Compress {
        // On shuffled numbers, libdeflate's levels 1 and 9 make files of the size that zlib's 4 and 9 make.
        match effort {
            Effort::Normal => {
                let mut compressor = libdeflate(1);
                Box::new(move |_, planes, stream| noise::compress(&mut compressor, planes, stream))
            }
            Effort::High => {
                let mut compressor = libdeflate(9);
                Box::new(move |_, planes, stream| {
                    compressor.zlib_compress(planes, stream).map_err(Error::internal)
                })
            }
        }
    }

    fn decompress(&self, stream: &[u8], sizes: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked {
        inflate(Framing::Zlib, stream, sizes, output)
    }

    fn streaming(&self) -> Option<fn(ByteStream<'_>) -> Checked<ByteStream<'_>>> {
        Some(|input| Ok(inflating(Framing::Zlib, input)))
    }

    fn has_checksum(&self, _: &[u8]) -> bool {
        true
    }

    fn verify(&self, stream: &[u8], expected: Expected, scratch: &mut Vec<u8>) -> Option<Checked> {
        Some(strict::check(stream, expected, scratch))
    }

    fn joiner(&self) -> Option<&'static dyn Joiner> {
        Some(&Self)
    }

    fn gpu(&self) -> &'static dyn GpuCodec {
        &kernels::DeflateKernels
    }
}

impl Joiner for Deflate {
    fn part(&self, bytes: &[u8]) -> Result<(Vec<u8>, Adler)> {
        Ok((deflate_part(bytes)?, Adler::of(bytes)))
    }

    fn ends(&self, checksum: Adler) -> [Vec<u8>; 2] {
        const EMPTY_FINAL_BLOCK: &[u8] = &[0x03, 0x00];
        [HEAD.to_vec(), [EMPTY_FINAL_BLOCK, &checksum.sum().to_be_bytes()].concat()]
    }
}

fn libdeflate(level: i32) -> Compressor {
    Compressor::new(CompressionLvl::new(level).unwrap_or_default())
}

/// Returns libdeflate's worst case, which is five bytes for each stored block of 5000, and the zlib framing.
fn cpu_bound(bytes: u64) -> u64 {
    bytes + bytes / 1000 + 32
}

/// Returns whether a stream with these first two bytes is zlib's deflate, without a preset dictionary.
fn is_zlib_header([method, flags]: [u8; 2]) -> bool {
    method & 0x8f == 8 && flags & 0x20 == 0 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_not_below_libdeflates() {
        let mut compressor = libdeflate(1);
        for bytes in [1, 4999, 5001, 1 << 20, (1 << 32) - 1] {
            assert!(cpu_bound(bytes) >= compressor.zlib_compress_bound(bytes as usize) as u64);
        }
    }
}
