//! The CPU back end: shuffle, then libdeflate. Each chunk is encoded by one thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use libdeflater::{CompressionLvl, Compressor, Decompressor};
use rayon::prelude::*;

use super::{
    Budget, ChunkFormat, Codec, Effort, Encoded, Encoder, Encoding, Part, Payload, Source, Summary, noise,
};
use crate::error::{Error, Result};
use crate::layout::View;
use crate::system::pool::{Lease, Pool};

/// Returns libdeflate's compressor for `effort`. On shuffled numbers, the two levels make files of the size
/// that zlib's levels 4 and 9 make.
fn compressor(effort: Effort) -> Compressor {
    let level = match effort {
        Effort::Normal => 1,
        Effort::High => 9,
    };
    Compressor::new(CompressionLvl::new(level).unwrap_or_default())
}

pub(super) fn stream_bound(bytes: u64) -> u64 {
    // libdeflate's worst case is five bytes for each stored block of 5000, and the zlib framing.
    bytes + bytes / 1000 + 32
}

pub(crate) struct CpuEncoder {
    threads: Arc<rayon::ThreadPool>,
    /// The output buffers. Each has a slot of [`ChunkFormat::bound`] bytes for every chunk of a batch.
    outputs: Arc<Pool<Vec<u8>>>,
    transfer_bytes: usize,
}

impl CpuEncoder {
    pub fn new(threads: Arc<rayon::ThreadPool>, budget: Budget) -> Self {
        Self { threads, outputs: Pool::new(budget.0 / 2), transfer_bytes: budget.transfer() }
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
        let room: Vec<usize> = chunks.iter().map(|chunk| chunk.0.bound() as usize).collect();
        let mut slots =
            self.outputs.take(room.iter().sum::<usize>() as u64, |bytes| Ok(vec![0; bytes as usize]))?;
        let mut rest = &mut slots[..];
        let jobs: Vec<&mut [u8]> = room.iter().filter_map(|&bytes| rest.split_off_mut(..bytes)).collect();
        let (sizes, mut summaries): (Vec<u32>, Vec<Summary>) = self.threads.install(|| {
            let jobs = jobs.into_par_iter().zip(&chunks);
            jobs.map_init(Deflater::default, |deflater, (slot, (format, source))| {
                let chunk = &mut slot[..format.bytes() as usize];
                gather(format, source, chunk);
                let is_whole = matches!(source, Source::Direct(view) if view.shape() == format.shape);
                let summary = format.process(chunk, !is_whole);
                let size = if holds_only(chunk, &format.fill) {
                    0
                } else {
                    deflater.encode_in_place(format, slot)?
                };
                Ok((size, summary))
            })
            .collect::<Result<_>>()
        })?;
        if !parts.iter().any(|part| part.format.is_numeric()) {
            summaries.clear();
        }
        let payload =
            Box::new(Slots { slots, room, sizes: sizes.clone(), transfer_bytes: self.transfer_bytes });
        Ok(Box::new(|| Ok(Encoded { sizes, summaries, payload, kernel_time: Duration::ZERO })))
    }

    /// Returns false: a batch is finished as soon as it is started, so nothing is gained by queueing it.
    fn has_room(&self, _: u64) -> bool {
        false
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

fn gather(format: &ChunkFormat, source: &Source<'_>, chunk: &mut [u8]) {
    let (base, pieces) = match source {
        Source::Direct(view) => (Some(view), &[][..]),
        Source::Pieces { before, pieces } => (before.as_ref(), &pieces[..]),
    };
    if base.is_none_or(|view| view.shape() != format.shape) {
        fill(chunk, &format.fill);
    }
    if let Some(view) = base {
        view.copy_into(chunk, &format.shape, &[]);
    }
    for (at, view) in pieces {
        view.copy_into(chunk, &format.shape, at);
    }
}

/// Applies HDF5's shuffle filter: `planes` gets the first byte of every element, then the second byte of
/// every element, and so on.
pub(crate) fn shuffle(element_bytes: usize, chunk: &[u8], planes: &mut [u8]) {
    // The compiler takes a byte from many elements at once by shifting them, but not by indexing.
    fn of_size<const N: usize>(chunk: &[u8], planes: &mut [u8], byte_of: impl Fn([u8; N], usize) -> u8) {
        const IN_CACHE: usize = 1024;
        let elements = chunk.as_chunks::<N>().0;
        for (index, tile) in elements.chunks(IN_CACHE).enumerate() {
            for byte in 0..N {
                let plane = &mut planes[byte * elements.len() + index * IN_CACHE..];
                plane.iter_mut().zip(tile).for_each(|(to, &element)| *to = byte_of(element, byte));
            }
        }
    }
    match element_bytes {
        2 => of_size(chunk, planes, |element, byte| (u16::from_le_bytes(element) >> (8 * byte)) as u8),
        4 => of_size(chunk, planes, |element, byte| (u32::from_le_bytes(element) >> (8 * byte)) as u8),
        8 => of_size(chunk, planes, |element, byte| (u64::from_le_bytes(element) >> (8 * byte)) as u8),
        16 => of_size::<16>(chunk, planes, |element, byte| element[byte]),
        _ => planes.copy_from_slice(chunk),
    }
}

pub(crate) fn unshuffle(element_bytes: usize, planes: &[u8]) -> Vec<u8> {
    let mut chunk = vec![0; planes.len()];
    for (byte, plane) in planes.chunks(planes.len() / element_bytes).enumerate() {
        chunk[byte..].iter_mut().step_by(element_bytes).zip(plane).for_each(|(to, from)| *to = *from);
    }
    chunk
}

#[derive(Default)]
struct Deflater {
    /// One compressor for each effort, made when it is first needed.
    compressors: [Option<Compressor>; 2],
    planes: Vec<u8>,
}

impl Deflater {
    /// Replaces the chunk at the start of `slot` by its stored form, and returns the stored size.
    fn encode_in_place(&mut self, format: &ChunkFormat, slot: &mut [u8]) -> Result<u32> {
        let bytes = format.bytes() as usize;
        let size = match format.codec {
            Codec::None => bytes,
            codec => {
                self.planes.resize(bytes, 0);
                shuffle(format.element_bytes, &slot[..bytes], &mut self.planes);
                match codec.plugin() {
                    Some(plugin) => plugin.encode(&self.planes, slot)?,
                    None => {
                        let compressor = self.compressors[format.effort as usize]
                            .get_or_insert_with(|| compressor(format.effort));
                        match format.effort {
                            Effort::Normal => noise::compress(compressor, &self.planes, slot)?,
                            Effort::High => {
                                compressor.zlib_compress(&self.planes, slot).map_err(Error::internal)?
                            }
                        }
                    }
                }
            }
        };
        u32::try_from(size).map_err(Error::internal)
    }
}

/// Returns the stored form of one chunk. The elements are taken as they are, without rounding.
pub(crate) fn encode_one(format: &ChunkFormat, elements: &[u8]) -> Result<Vec<u8>> {
    encode_with(format, |chunk| chunk.copy_from_slice(elements))
}

/// Returns the stored form of a chunk that holds only the fill value.
pub(crate) fn encode_fill(format: &ChunkFormat) -> Result<Vec<u8>> {
    encode_with(format, |chunk| fill(chunk, &format.fill))
}

fn encode_with(format: &ChunkFormat, put: impl FnOnce(&mut [u8])) -> Result<Vec<u8>> {
    let mut slot = vec![0; format.bound() as usize];
    put(&mut slot[..format.bytes() as usize]);
    let size = Deflater::default().encode_in_place(format, &mut slot)?;
    slot.truncate(size as usize);
    Ok(slot)
}

/// Returns the elements of a stored chunk.
pub(crate) fn decode(format: &ChunkFormat, stored: Vec<u8>) -> Result<Vec<u8>> {
    if format.codec == Codec::None {
        return Ok(stored);
    }
    let mut planes = vec![0; format.bytes() as usize];
    if let Some(plugin) = format.codec.plugin() {
        planes = plugin.decode(&stored, format.bytes())?;
    } else if Decompressor::new().zlib_decompress(&stored, &mut planes) != Ok(planes.len()) {
        return Err(Error::damaged_chunk("it does not inflate to its size"));
    }
    Ok(unshuffle(format.element_bytes, &planes))
}

struct Slots {
    slots: Lease<Vec<u8>>,
    /// The length of each chunk's slot.
    room: Vec<usize>,
    sizes: Vec<u32>,
    transfer_bytes: usize,
}

impl Payload for Slots {
    fn hand_to_background(&mut self) {
        self.slots.hand_to_background();
    }

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let mut joined = Vec::with_capacity(self.transfer_bytes.min(self.slots.len()));
        let mut joining = Duration::ZERO;
        let mut later_slots = &self.slots[..];
        for (&room, &size) in self.room.iter().zip(&self.sizes) {
            let mut rest = &later_slots[..size as usize];
            later_slots = &later_slots[room..];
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_not_below_libdeflates() {
        let mut compressor = compressor(Effort::Normal);
        for bytes in [1, 4999, 5001, 1 << 20, (1 << 32) - 1] {
            assert!(stream_bound(bytes) >= compressor.zlib_compress_bound(bytes as usize) as u64);
        }
    }
}
