//! The codec that stores a chunk's elements as they are.

use std::ops::RangeInclusive;

use super::byte_codec::{ByteCodec, Compress, Joiner};
use super::gpu::{GpuCodec, Launch, Launched, plain};
use super::properties::{InZarr, Properties};
use super::{Adler, Checked, ChunkFormat, Effort};
use crate::error::Result;

pub(super) struct Uncompressed;

impl ByteCodec for Uncompressed {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "none",
            aliases: &[],
            has_effort: false,
            stage: None,
            hdf5: None,
            has_fletcher32: false,
            zarr: InZarr::Plain,
            must_be_prepared: false,
            most_chunk_bytes: u64::MAX,
            automatic_limit: None,
        }
    }

    fn bound(&self, elements: u64, element_bytes: usize) -> u64 {
        elements * element_bytes as u64
    }

    fn compressor(&self, _: Effort) -> Compress {
        Box::new(|_, bytes, stream| {
            stream[..bytes.len()].copy_from_slice(bytes);
            Ok(bytes.len())
        })
    }

    fn decompress(&self, stream: &[u8], _: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked {
        stream.clone_into(output);
        Ok(())
    }

    fn joiner(&self) -> Option<&'static dyn Joiner> {
        Some(&Self)
    }

    fn gpu(&self) -> &'static dyn GpuCodec {
        &Self
    }
}

impl Joiner for Uncompressed {
    fn part(&self, bytes: &[u8]) -> Result<(Vec<u8>, Adler)> {
        Ok((bytes.to_vec(), Adler::of(&[])))
    }

    fn ends(&self, _: Adler) -> [Vec<u8>; 2] {
        [Vec::new(), Vec::new()]
    }
}

impl GpuCodec for Uncompressed {
    fn scratch_bytes(&self, _: &ChunkFormat) -> u64 {
        0
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        let places = plain::places(launch.tables);
        let started = plain::queue(launch.gpu, launch.tables, launch.batch, &places, |_| false)?;
        Ok(Launched { started, reported: launch.report()?, places: Some(places) })
    }
}
