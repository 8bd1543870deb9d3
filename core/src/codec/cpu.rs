//! The CPU's encoder. Each chunk is gathered, rounded and compressed by one thread.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::byte_codec::Compress;
use super::decode::{Decoder, FilterPipeline};
use super::encoder::Encoded;
use super::{
    Budget, Checksum, ChunkFormat, ChunkSource, Codec, Effort, Encoder, Encoding, Part, Payload, Summary,
    ValueRange,
};
use crate::buffer::View;
use crate::error::{Error, Result};
use crate::system::lock;
use crate::system::memory::HostBudget;
use crate::system::pool::{Lease, Pool};

pub(crate) struct CpuEncoder {
    threads: Arc<rayon::ThreadPool>,
    /// The output buffers. Each has a slot of [`ChunkFormat::bound`] bytes for every chunk of a batch.
    outputs: Arc<Pool<Vec<u8>>>,
    transfer_bytes: usize,
}

impl CpuEncoder {
    pub fn new(threads: Arc<rayon::ThreadPool>, budget: Budget, host: Arc<HostBudget>) -> Self {
        let outputs = Pool::new(budget.0 / 2);
        let claims = Mutex::new(Vec::new());
        outputs.set_relief(move |pool, bytes| {
            let Some(claim) = host.claim(bytes) else { return false };
            lock(&claims).push(claim);
            pool.set_budget(pool.budget() + bytes);
            true
        });
        Self { threads, outputs, transfer_bytes: budget.transfer() }
    }
}

impl Encoder for CpuEncoder {
    /// Returns enough to keep every thread busy. Nothing is written until a batch ends, so a larger batch
    /// would delay the writing.
    fn ample_batch(&self, format: &ChunkFormat) -> u64 {
        self.threads.current_num_threads() as u64 * (8 * format.footprint()).max(8 << 20)
    }

    fn start(&mut self, parts: &[Part<'_>]) -> Result<Encoding> {
        let mut chunks = Vec::new();
        for Part { format, sources } in parts {
            chunks.extend(format.one_by_one(sources).into_iter().map(|source| (format, source)));
        }
        let capacities: Vec<usize> = chunks.iter().map(|chunk| chunk.0.bound() as usize).collect();
        let mut slots = self
            .outputs
            .take(capacities.iter().sum::<usize>() as u64, |bytes| Ok(vec![0; bytes as usize]))?;
        let mut rest = &mut slots[..];
        let jobs: Vec<&mut [u8]> =
            capacities.iter().filter_map(|&bytes| rest.split_off_mut(..bytes)).collect();
        let (sizes, mut summaries): (Vec<u32>, Vec<Summary>) = self.threads.install(|| {
            let jobs = jobs.into_par_iter().zip(&chunks);
            jobs.map_init(ChunkEncoder::default, |encoder, (slot, (format, source))| {
                let chunk = &mut slot[..format.bytes() as usize];
                gather(format, source, chunk);
                let is_whole = matches!(source, ChunkSource::Direct(view) if view.shape() == format.shape);
                let summary = format.process(chunk, !is_whole);
                let size = if holds_only(chunk, &format.fill) {
                    0
                } else {
                    encoder.encode_in_place(format, slot)?
                };
                Ok((size, summary))
            })
            .collect::<Result<_>>()
        })?;
        if !parts.iter().any(|part| part.format.is_numeric()) {
            summaries.clear();
        }
        let payload = Box::new(SlotPayload {
            slots,
            capacities,
            sizes: sizes.clone(),
            transfer_bytes: self.transfer_bytes,
        });
        Ok(Box::new(|| Ok(Encoded { sizes, summaries, payload, end: Box::new(|| Duration::ZERO) })))
    }

    /// Returns false: a batch is finished as soon as it is started, so nothing is gained by queueing it.
    fn has_capacity(&self, _: u64) -> bool {
        false
    }

    fn range(&mut self, format: &ChunkFormat, views: &[View<'_>]) -> Result<ValueRange> {
        Ok(self.threads.install(|| format.range_on_host(views)))
    }

    fn download(&mut self, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()> {
        views.iter().for_each(|view| view.append_to(bytes));
        Ok(())
    }
}

fn fill(chunk: &mut [u8], pattern: &[u8; 16]) {
    let (whole, rest) = chunk.as_chunks_mut();
    whole.fill(*pattern);
    rest.copy_from_slice(&pattern[..rest.len()]);
}

pub(crate) fn holds_only(chunk: &[u8], pattern: &[u8; 16]) -> bool {
    let (whole, rest) = chunk.as_chunks();
    whole.iter().all(|bytes| bytes == pattern) && pattern.starts_with(rest)
}

fn gather(format: &ChunkFormat, source: &ChunkSource<'_>, chunk: &mut [u8]) {
    let (base, pieces) = match source {
        ChunkSource::Direct(view) => (Some(view), &[][..]),
        ChunkSource::Pieces { before, pieces } => (before.as_ref(), &pieces[..]),
    };
    if base.is_none_or(|view| view.shape() != format.shape) {
        fill(chunk, &format.fill);
    }
    if let Some(view) = base {
        view.copy_into(chunk, &format.shape, &[]);
    }
    for piece in pieces {
        piece.copy_into(chunk, &format.shape);
    }
}

/// The state that one thread keeps from one chunk to the next.
#[derive(Default)]
struct ChunkEncoder {
    /// The compressor of the last chunk, after its codec and effort.
    compressor: Option<((Codec, Effort), Compress)>,
    /// The output of the stage, which is the input of the codec.
    rearranged: Vec<u8>,
}

impl ChunkEncoder {
    /// Replaces the chunk at the start of `slot` by its stored form, and returns the stored size.
    fn encode_in_place(&mut self, format: &ChunkFormat, slot: &mut [u8]) -> Result<u32> {
        let codec = format.codec;
        let mut size = format.bytes() as usize;
        if codec.compresses() {
            match (format.order, codec.stage()) {
                (Some(order), _) => {
                    order.before.apply_into(format.element_bytes, slot, size, &mut self.rearranged)
                }
                (None, Some(stage)) => {
                    stage.apply(&format.shape, format.dtype, &slot[..size], &mut self.rearranged)
                }
                (None, None) => slot[..size].clone_into(&mut self.rearranged),
            }
            let settings = (codec, format.effort);
            self.compressor.take_if(|last| last.0 != settings);
            let make = || (settings, codec.implementation().compressor(format.effort));
            size = self.compressor.get_or_insert_with(make).1(format, &self.rearranged, slot)?;
        }
        if let Some(order) = format.order {
            size = order.after.apply(format.element_bytes, slot, size, &mut self.rearranged);
        } else if codec.has_fletcher32() {
            size = Checksum::FLETCHER32.append(slot, size);
        }
        u32::try_from(size).map_err(Error::internal)
    }
}

/// Returns the stored form of one chunk. The elements are taken as they are, without rounding.
pub(crate) fn encode_one(format: &ChunkFormat, elements: &[u8]) -> Result<Vec<u8>> {
    encode_with(format, |chunk| chunk.copy_from_slice(elements))
}

/// Returns the stored form of a chunk that holds only the fill value.
pub fn encode_fill(format: &ChunkFormat) -> Result<Vec<u8>> {
    encode_with(format, |chunk| fill(chunk, &format.fill))
}

fn encode_with(format: &ChunkFormat, put: impl FnOnce(&mut [u8])) -> Result<Vec<u8>> {
    let mut slot = vec![0; format.bound() as usize];
    put(&mut slot[..format.bytes() as usize]);
    let size = ChunkEncoder::default().encode_in_place(format, &mut slot)?;
    slot.truncate(size as usize);
    Ok(slot)
}

/// Returns the elements of a chunk that an encoder has made.
pub(crate) fn decode(format: &ChunkFormat, stored: Vec<u8>) -> Result<Vec<u8>> {
    Decoder::elements_of(&FilterPipeline::of_encoder(format), stored, format.bytes())
}

struct SlotPayload {
    slots: Lease<Vec<u8>>,
    /// The length of each chunk's slot.
    capacities: Vec<usize>,
    sizes: Vec<u32>,
    transfer_bytes: usize,
}

impl Payload for SlotPayload {
    fn hand_to_background(&mut self) {
        self.slots.hand_to_background();
    }

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let mut joined = Vec::with_capacity(self.transfer_bytes.min(self.slots.len()));
        let mut joining = Duration::ZERO;
        let mut later_slots = &self.slots[..];
        for (&capacity, &size) in self.capacities.iter().zip(&self.sizes) {
            let mut rest = &later_slots[..size as usize];
            later_slots = &later_slots[capacity..];
            while !rest.is_empty() {
                let started = Instant::now();
                let (now, later) = rest.split_at(rest.len().min(self.transfer_bytes - joined.len()));
                joined.extend_from_slice(now);
                rest = later;
                joining += started.elapsed();
                if joined.len() == self.transfer_bytes {
                    sink(&joined)?;
                    joined.clear();
                }
            }
        }
        if !joined.is_empty() {
            sink(&joined)?;
        }
        Ok(joining)
    }
}

/// Bytes in host memory, shared with an owner of any type.
pub(crate) type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Encoded bytes that have come from another process.
pub(crate) struct HostPayload {
    bytes: SharedBytes,
    range: std::ops::Range<usize>,
    transfer_bytes: usize,
}

impl HostPayload {
    /// Makes a payload of `range` within `bytes`, or of all the bytes if there is no range.
    pub fn new(bytes: SharedBytes, range: Option<std::ops::Range<usize>>, budget: Budget) -> Self {
        Self { range: range.unwrap_or(0..(*bytes).as_ref().len()), bytes, transfer_bytes: budget.transfer() }
    }
}

impl Payload for HostPayload {
    fn hand_to_background(&mut self) {}

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let mut pieces = (*self.bytes).as_ref()[self.range.clone()].chunks(self.transfer_bytes);
        pieces.try_for_each(sink).map(|()| Duration::ZERO)
    }
}
