//! Launches the GPU's deflate encoder on a batch of chunks, and recognises the streams that the GPU decodes.

use std::ops::Range;

use super::passes::{self, Passes};
use super::staged::{self, Staged};
use super::{is_zlib_header, matching};
use crate::codec::ChunkFormat;
use crate::codec::gpu::{GpuCodec, Launch, Launched, StoredContent, segments};
use crate::cuda::abi::{GW_AS_ZLIB, GW_BY_SEGMENTS, GW_SEGMENT_OVERHEAD, GW_STREAM_ALIGNMENT, GW_UNIT_BYTES};
use crate::error::Result;

pub(in crate::codec) struct DeflateKernels;

impl GpuCodec for DeflateKernels {
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64 {
        match Staged::of(format) {
            Some(staged) => staged.scratch_bytes(),
            None => passes::scratch_bytes(format, matching::distances(format).is_some()),
        }
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        if let Some(staged) = launch.tables.descriptions.iter().map(Staged::of).collect::<Option<Vec<_>>>() {
            return staged::queue(launch, &staged);
        }
        let passes = Passes::new(launch.gpu, launch.tables, launch.batch)?;
        let started = launch.gpu.stream.mark_time()?;
        passes.measure_segments()?;
        let reported = passes.report_and_pack()?;
        Ok(Launched { started, reported, places: None })
    }

    fn content(&self, head: &[u8], stream: Range<u64>, _: u64) -> Option<StoredContent> {
        /// The start of our own streams: the zlib header, and the first of the empty blocks that follow it.
        const OURS: [u8; 6] = [0x78, 1, 2, 8, 0x20, 0x80];
        let is_zlib = is_zlib_header(*head.first_chunk()?);
        let is_ours = head.starts_with(&OURS) && stream.start.is_multiple_of(GW_STREAM_ALIGNMENT.into());
        is_zlib.then_some(StoredContent::Deflate {
            stream,
            route: if is_ours { GW_BY_SEGMENTS } else { GW_AS_ZLIB },
        })
    }
}

pub(in crate::codec) fn stream_bound(elements: u64, element_bytes: usize) -> u64 {
    let overhead = segments(elements, element_bytes) * u64::from(GW_SEGMENT_OVERHEAD);
    elements * element_bytes as u64 + overhead + 2 * u64::from(GW_UNIT_BYTES)
}
