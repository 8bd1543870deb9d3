//! Serves small reads into host memory from the chunk cache, so that a series of rows or single elements
//! decodes each chunk only once.
//!
//! While a file's generation lasts, a cached chunk is used without a look at the file. If the file has no
//! generation, the chunk is located and read again, and only its decoding is saved.

use std::sync::Arc;

use rayon::prelude::*;

use super::batch::GAP_BYTES;
use super::cache::{self, Content, Entry, Proof};
use super::cutting::{ChunkLayout, part_in};
use super::dataset::DecodedOn;
use super::{DatasetInfo, Reader};
use crate::buffer::{Cut, Elements, ReadTarget};
use crate::codec::Budget;
use crate::codec::decode::{DecodedChunk, resize};
use crate::format::reading::{ChunkFile, ChunkLocation};
use crate::layout::{Selection, WideGrid};
use crate::storage::Stored;

/// The most bytes of a small read. One thread copies them all.
const MOST_BYTES: u64 = 4 << 20;
/// A read of up to this many bytes is small even if it takes whole chunks.
const FEW_BYTES: u64 = 64 << 10;
const MOST_CHUNKS: u64 = 4096;
/// The most rows of unfiltered values in a small read. Each row may need a system call.
const MOST_UNFILTERED_ROWS: u64 = 256;
/// The least work for which other threads are woken.
const PARALLEL_BYTES: u64 = 256 << 10;

/// A dataset, and the destinations on the host that a read has for it.
pub(super) type HostRead<'r> = (&'r DatasetInfo, &'r [ReadTarget<'r>]);

/// Returns whether a read takes little of its chunks, and whether those chunks fit in the cache.
fn is_small(reads: &[HostRead<'_>], budget: Budget) -> bool {
    let [mut wanted, mut chunks, mut decoded, mut rows] = [0u64; 4];
    for (dataset, targets) in reads {
        let stored = dataset.stored();
        let Some(chunk_bytes) = stored.bytes_of(&stored.chunk).filter(|_| !stored.needs_library) else {
            return false;
        };
        for selection in targets.iter().map(ReadTarget::selection) {
            let touched = selection.touched(&stored.chunk);
            let elements = selection.elements();
            chunks = chunks.saturating_add(touched);
            wanted = wanted.saturating_add(elements.saturating_mul(stored.pipeline.element_bytes as u64));
            if stored.pipeline.filters.is_empty() {
                rows = rows.saturating_add(elements / selection.0.last().map_or(1, |run| run.count));
            } else {
                decoded = decoded.saturating_add(touched.saturating_mul(chunk_bytes));
            }
        }
    }
    wanted <= (decoded / 2).clamp(FEW_BYTES, MOST_BYTES)
        && decoded <= cache::capacity(budget) / 2
        && chunks <= MOST_CHUNKS
        && rows <= MOST_UNFILTERED_ROWS
}

/// Makes the read if it is small. Returns None if it is not, or if anything fails. The whole read is then left
/// to the pipeline, which also words any error.
pub(super) fn read(reader: &Reader, reads: &[HostRead<'_>]) -> Option<()> {
    let budget = reader.decoders.budget();
    if !is_small(reads, budget) {
        return None;
    }
    let generation = reader.file.source.generation();
    let mut copies = Vec::new();
    let mut misses = Vec::new();
    for &(dataset, targets) in reads {
        let chunks = Chunks::of(dataset)?;
        let first_copy = copies.len();
        for target in targets {
            for coords in target.selection().touched_coords(&chunks.grid.chunk) {
                if !chunks.grid.contains(&coords) {
                    chunks.copy(&Content::Absent, target, &coords)?;
                    continue;
                }
                let number = chunks.grid.number(&coords);
                match dataset.cached().get(number) {
                    Some(Entry { content, proof: Proof::Generation(then) }) if Some(then) == generation => {
                        chunks.copy(&content, target, &coords)?
                    }
                    _ => copies.push((number, target, coords)),
                }
            }
        }
        if copies.len() > first_copy {
            misses.push((chunks, targets, first_copy..copies.len()));
        }
    }
    if misses.is_empty() {
        return Some(());
    }

    let threads = reader.decoders.threads().ok()?;
    let mut loads = Vec::new();
    for (chunks, targets, own) in &misses {
        let wanted: Vec<&Selection> = targets.iter().map(ReadTarget::selection).collect();
        let located = reader.file.source.locate(chunks.dataset.stored(), &wanted, threads);
        let located = located.ok()?.whole().ok()?;
        copies[own.clone()].sort_by_key(|copy| copy.0);
        for same in copies[own.clone()].chunk_by(|a, b| a.0 == b.0) {
            let number = same[0].0;
            let found = located.chunks.binary_search_by_key(&number, |chunk| chunk.number).ok();
            let found =
                found.map(|at| (located.files[located.chunks[at].file].clone(), located.chunks[at].entry));
            let old = chunks.dataset.cached().get(number);
            loads.push((Load { chunks, number, found, old }, same.len()));
        }
    }
    // Only this thread uses the cache. Another would wait for a pending fork, which may be waiting for this one.
    let run = |(load, _): &(Load<'_>, usize)| load.fetch();
    let contents: Option<Vec<_>> =
        match loads.len() > 1 && loads.iter().map(|load| load.0.work()).sum::<u64>() >= PARALLEL_BYTES {
            true => threads.install(|| loads.par_iter().map(run).collect()),
            false => loads.iter().map(run).collect(),
        };
    let mut copies = copies.iter();
    for ((load, users), (content, stored)) in loads.iter().zip(contents?) {
        for (_, target, coords) in copies.by_ref().take(*users) {
            load.chunks.copy(&content, target, coords)?;
        }
        // The generation is from before the chunk was located, so any change since then has ended it.
        if let Some(proof) = generation.map(Proof::Generation).or(stored) {
            load.chunks.dataset.cached().insert(load.number, Entry { content, proof }, budget);
        }
    }
    Some(())
}

/// A dataset's grid of chunks, and the layout of each chunk.
struct Chunks<'r> {
    dataset: &'r DatasetInfo,
    grid: WideGrid,
    layout: ChunkLayout<'r>,
    /// The size of a decoded chunk.
    bytes: u64,
}

impl<'r> Chunks<'r> {
    fn of(dataset: &'r DatasetInfo) -> Option<Self> {
        let stored = dataset.stored();
        let grid = stored.grid().ok()?;
        let layout = ChunkLayout::new(&stored.chunk, &stored.order, stored.pipeline.element_bytes);
        Some(Self { dataset, grid, layout, bytes: stored.bytes_of(&stored.chunk)? })
    }

    /// Gives `target` its elements of the chunk with coordinates `coords`.
    fn copy(&self, content: &Content, target: &ReadTarget<'_>, coords: &[u64]) -> Option<()> {
        let stored = self.dataset.stored();
        match content {
            Content::Absent => {
                target.repeated(&part_in(target, coords, &stored.chunk)).fill(&stored.pattern())
            }
            Content::Decoded(chunk) => self.layout.cut(target, coords).scatter(&chunk.elements()),
            Content::Unfiltered(file, location) => read_unfiltered(
                bytes_at(&**file, location),
                stored.pipeline.swap,
                self.layout.cut(target, coords),
            )?,
        }
        Some(())
    }
}

fn bytes_at<'f>(file: &'f dyn ChunkFile, location: &ChunkLocation) -> Stored<'f> {
    Stored::File { file, address: location.address, size: location.size }
}

/// Reads only the bytes that `cut` takes of a chunk without filters.
fn read_unfiltered(chunk: Stored<'_>, swap: usize, cut: Cut<'_>) -> Option<()> {
    let mut bytes = Vec::new();
    for (span, part) in cut.dense_parts(FEW_BYTES, GAP_BYTES) {
        resize(&mut bytes, span.end - span.start).ok()?;
        chunk.read_at(&mut bytes, span.start).ok()?;
        part.scatter(&Elements { bytes: &bytes, in_planes: false, swap });
    }
    Some(())
}

/// A chunk that the cache lacks, or that may have changed since it was cached.
struct Load<'l> {
    chunks: &'l Chunks<'l>,
    number: u64,
    /// The place where the chunk is stored now, if it is stored.
    found: Option<(Arc<dyn ChunkFile>, ChunkLocation)>,
    /// The entry that the cache has had for the chunk.
    old: Option<Entry>,
}

impl Load<'_> {
    /// Returns the number of bytes to decode.
    fn work(&self) -> u64 {
        let is_filtered = !self.chunks.dataset.stored().pipeline.filters.is_empty();
        if is_filtered && self.found.is_some() { self.chunks.bytes } else { 0 }
    }

    /// Returns the chunk's content, and the stored bytes that any decoded content comes from.
    fn fetch(&self) -> Option<(Content, Option<Proof>)> {
        let Some((file, location)) = &self.found else { return Some((Content::Absent, None)) };
        let Chunks { dataset, bytes, .. } = *self.chunks;
        let pipeline = &dataset.stored().pipeline;
        pipeline.check_size(location.mask, location.size, bytes).ok()?;
        dataset.note(DecodedOn::Cpu);
        if pipeline.applied(location.mask).next().is_none() {
            return Some((Content::Unfiltered(file.clone(), *location), None));
        }
        let mut stored = Vec::new();
        resize(&mut stored, location.size).ok()?;
        bytes_at(&**file, location).read(&mut stored).ok()?;
        let content = match &self.old {
            Some(Entry { content, proof: Proof::Stored(mask, old) })
                if *mask == location.mask && **old == stored =>
            {
                content.clone()
            }
            _ => Content::Decoded(Arc::new(DecodedChunk::new(pipeline, location.mask, &stored, bytes).ok()?)),
        };
        Some((content, Some(Proof::Stored(location.mask, Arc::new(stored)))))
    }
}
