//! Launches the GPU's predictor on a batch of chunks. `kernels/predict.cuh` makes each chunk's streams, and the
//! deflate encoder then takes those streams as a batch of its own. This file also recognises the chunks that
//! the GPU decodes.

use std::ops::Range;

use super::{SHUFFLED_HEAD_BYTES, host};
use crate::codec::deflate::kernels::DeflateKernels;
use crate::codec::deflate::passes::{Counts, Passes};
use crate::codec::gpu::{GpuCodec, Launch, Launched, StoredContent, Tables, WARPS, segments};
use crate::codec::{Budget, ChunkFormat};
use crate::cuda::abi::{
    GW_BLOCK_THREADS, GW_BY_SEGMENTS, GW_MAX_PLANES, GW_MOST_STREAMS, GW_PIECE_ELEMENTS, GW_SEGMENT_OVERHEAD,
    GW_SHUFFLED, GW_STREAM_PADDING, GW_UNIT_BYTES, GwBatch, GwChunk, GwFormat, GwGeometry, GwPlaces,
    GwPredictedHeader, GwPredicting, GwPrediction,
};
use crate::cuda::{Gpu, argument};
use crate::error::Result;

pub(super) struct PredictorKernels;

/// Returns the most bytes that a predicted chunk takes. Its streams together are no longer than its elements.
pub(super) fn bound(elements: u64, element_bytes: usize) -> u64 {
    let framing = size_of::<GwPredictedHeader>() as u64 + u64::from(GW_MOST_STREAMS * 2 * GW_UNIT_BYTES);
    let overhead = segments(elements, element_bytes + 1) * u64::from(GW_SEGMENT_OVERHEAD);
    elements * element_bytes as u64 + overhead + framing
}

/// What some chunks need of the predictor's scratch space.
#[derive(Clone, Copy, Default)]
struct Needs {
    chunks: u64,
    stream_bytes: u64,
    /// The number of counts of escapes.
    counts: u64,
    /// The number of thread blocks in the batch of streams, which is also the number of its segments.
    blocks: u64,
}

impl Needs {
    fn of_chunk(format: &ChunkFormat) -> Self {
        if !host::can_predict(format) {
            return Self { chunks: 1, ..Self::default() };
        }
        let padding = u64::from(GW_STREAM_PADDING);
        Self {
            chunks: 1,
            stream_bytes: format.bytes().next_multiple_of(padding) + u64::from(GW_MOST_STREAMS) * padding,
            counts: format.elements().div_ceil(GW_PIECE_ELEMENTS.into()) + 1,
            blocks: segments(format.elements(), format.element_bytes + 1),
        }
    }

    fn add(&mut self, other: Self) {
        self.chunks += other.chunks;
        self.stream_bytes += other.stream_bytes;
        self.counts += other.counts;
        self.blocks += other.blocks;
    }

    fn of_streams(self, streams_each: u32) -> Counts {
        Counts { chunks: self.chunks * u64::from(streams_each), blocks: self.blocks, segments: self.blocks }
    }

    /// Returns the size of each array of the scratch space, in the order in which `Batches::new` names them.
    fn arrays(self, streams_each: u32) -> [u64; 11] {
        let streams = self.chunks * u64::from(streams_each);
        let word = size_of::<u32>() as u64;
        [
            self.stream_bytes,
            self.of_streams(streams_each).scratch_bytes(),
            self.chunks * size_of::<GwPrediction>() as u64,
            self.counts * word,
            self.chunks * size_of::<u64>() as u64,
            self.chunks * word,
            streams * size_of::<GwChunk>() as u64,
            streams * size_of::<GwFormat>() as u64,
            streams * size_of::<GwGeometry>() as u64,
            streams * word,
            self.blocks * word,
        ]
        .map(|bytes| bytes.next_multiple_of(16))
    }
}

impl GpuCodec for PredictorKernels {
    fn scratch_bytes(&self, format: &ChunkFormat) -> u64 {
        // The budget allows each footprint several times: for the queued outputs and for one copied input. The
        // batches take turns in one scratch space, which is as large as their elements, so each counts a share.
        let own: u64 = Needs::of_chunk(format).arrays(GW_MOST_STREAMS).iter().sum();
        (DeflateKernels.scratch_bytes(format) + own).div_ceil(Budget::QUEUED + 1)
    }

    fn queue(&self, launch: &Launch<'_>) -> Result<Launched> {
        let Launch { gpu, tables, .. } = *launch;
        let streams_each =
            1 + tables.formats.iter().map(|format| format.element_bytes).fold(1, u32::max).min(GW_MAX_PLANES);
        let (mut places, needs) = places(tables, launch.output.address());
        let arrays = needs.arrays(streams_each);
        let scratch = gpu.take(arrays.iter().sum())?;
        places.iter_mut().for_each(|place| place.streams_dev += scratch.address());
        let candidates: Vec<_> = tables.descriptions.iter().map(host::candidates).collect();
        let (places, candidates) = (gpu.upload(&places)?, gpu.upload(&candidates)?);

        let mut batches = Batches::new(launch, needs, streams_each, scratch.address());
        (batches.predicting.places_dev, batches.predicting.candidates_dev) =
            (places.address(), candidates.address());
        let is_measured = tables.launches.iter().any(|(class, _)| !class.is_on_lattice);
        let shuffled = is_measured.then(|| Passes::new(gpu, tables, batches.shuffled)).transpose()?;
        if let Some(passes) = &shuffled {
            batches.shuffled = passes.batch;
        }

        let started = gpu.stream.mark_time()?;
        batches.make_streams(tables)?;
        batches.on_streams("gw_measure_1", needs.blocks)?;
        batches.on_streams("gw_size", u64::from(batches.streams.chunk_count).div_ceil(WARPS))?;
        shuffled.as_ref().map_or(Ok(()), Passes::measure)?;
        batches.place()?;
        let reported = launch.report()?;
        shuffled.as_ref().map_or(Ok(()), Passes::pack)?;
        batches.on_streams("gw_pack_1", needs.blocks)?;
        Ok(Launched { started, reported, places: None })
    }

    fn content(&self, head: &[u8], stream: Range<u64>, bytes: u64) -> Option<StoredContent> {
        let header = host::parse(head, (stream.end - stream.start) as usize).ok()?;
        let is_shuffled = u32::from(header.head.method) == GW_SHUFFLED;
        let header_bytes = if is_shuffled { SHUFFLED_HEAD_BYTES } else { size_of::<GwPredictedHeader>() };
        let start = stream.start + header_bytes as u64;
        let route = match DeflateKernels.content(&head[header_bytes..], start..stream.end, bytes) {
            Some(StoredContent::Deflate { route, .. }) => route,
            _ if start == stream.end => GW_BY_SEGMENTS,
            _ => return None,
        };
        Some(StoredContent::Predicted { header, start, route })
    }
}

/// Returns each chunk's places, with those of the streams counted from 0, and the needs of all chunks. The
/// escapes wait in the chunk's share of the output, which is not written until they have been gathered.
fn places(tables: &Tables, mut output: u64) -> (Vec<GwPlaces>, Needs) {
    let of_formats: Vec<_> =
        tables.descriptions.iter().map(|format| (Needs::of_chunk(format), format.bytes())).collect();
    let mut needs = Needs::default();
    let mut places = Vec::with_capacity(tables.chunks.len());
    for chunk in &tables.chunks {
        places.push(GwPlaces {
            streams_dev: needs.stream_bytes,
            escapes_dev: output,
            first_count: needs.counts as u32,
            first_block: needs.blocks as u32,
        });
        let (own, bytes) = of_formats[chunk.format as usize];
        needs.add(own);
        output += bytes.next_multiple_of(16);
    }
    (places, needs)
}

/// The arguments of the predictor's kernels, which `kernels/streams.cuh` explains.
struct Batches<'g> {
    gpu: &'g Gpu,
    batch: GwBatch,
    predicting: GwPredicting,
    streams: GwBatch,
    shuffled: GwBatch,
}

impl<'g> Batches<'g> {
    fn new(launch: &Launch<'g>, needs: Needs, streams_each: u32, mut scratch: u64) -> Self {
        let mut batch = launch.batch;
        let mut shuffled = launch.batch;
        let mut predicting = GwPredicting { streams_each, ..GwPredicting::default() };
        let mut streams = GwBatch {
            chunk_count: batch.chunk_count * streams_each,
            output_dev: batch.output_dev,
            ..GwBatch::default()
        };
        let deflating;
        [
            _,
            deflating,
            predicting.predictions_dev,
            predicting.counts_dev,
            batch.offsets_dev,
            shuffled.sizes_dev,
            streams.chunks_dev,
            streams.formats_dev,
            streams.geometries_dev,
            streams.sizes_dev,
            streams.owners_dev,
        ] = needs.arrays(streams_each).map(|bytes| {
            scratch += bytes;
            scratch - bytes
        });
        needs.of_streams(streams_each).lay_out(deflating, &mut streams);
        Self { gpu: launch.gpu, batch, predicting, streams, shuffled }
    }

    /// Launches a kernel that takes the first `count` of the four arguments.
    fn launch(&self, kernel: &str, count: usize, blocks: Range<u32>) -> Result<()> {
        let batch = GwBatch { first_block: blocks.start, ..self.batch };
        let mut arguments =
            [argument(&batch), argument(&self.predicting), argument(&self.streams), argument(&self.shuffled)];
        // SAFETY: every array has the size that `abi.h` and `predictor_abi.h` give it, and the tables describe
        // live views. Buffers that go back to the pool are only reused by later work on this stream.
        unsafe { self.gpu.stream.launch(kernel, blocks.len() as u64, &mut arguments[..count]) }
    }

    fn on_streams(&self, kernel: &str, blocks: u64) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: as in `launch`. The kernels of `make_streams` have written the tables of the streams.
        unsafe { self.gpu.stream.launch(kernel, blocks, &mut [argument(&self.streams)]) }
    }

    fn make_streams(&mut self, tables: &Tables) -> Result<()> {
        let chunks = self.batch.chunk_count;
        for classes in tables.launches.chunk_by(|a, b| a.0.planes == b.0.planes) {
            self.launch(&format!("gw_choose_{}", classes[0].0.planes), 2, 0..chunks)?;
        }
        for is_second_try in [0, 1] {
            self.predicting.is_second_try = is_second_try;
            for (class, blocks) in &tables.launches {
                let kind = if class.is_on_lattice { "_lattice" } else { "" };
                self.launch(&format!("gw_predict{kind}_{}", class.planes), 2, blocks.clone())?;
            }
            self.launch("gw_lay_out_streams", 3, 0..chunks.div_ceil(WARPS as u32))?;
        }
        self.launch("gw_gather_escapes", 2, 0..tables.blocks())
    }

    /// Gives each chunk its form, its size and its offset, and writes its header.
    fn place(&self) -> Result<()> {
        let thread_each = 0..self.batch.chunk_count.div_ceil(GW_BLOCK_THREADS);
        self.launch("gw_size_predicted", 4, thread_each.clone())?;
        self.launch("gw_place", 1, 0..1)?;
        self.launch("gw_head_predicted", 4, thread_each)
    }
}
