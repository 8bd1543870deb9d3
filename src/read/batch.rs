//! Gathers chunks and fills into batches of a size that a decoder takes.

use std::ops::Range;

use super::dataset::Place;
use super::decoders::Way;
use super::{DatasetInfo, Decoders};
use crate::codec::decode::{Cut, Failure, Fate, Fill, FilterPipeline, Pieces, Task};
use crate::error::{Error, Result};
use crate::layout::{Cells, Memory};
use crate::storage::Stored;
use crate::system::profile::ProfileRange;

/// The most tasks, and the most fills, in one batch. Each takes under 1 KiB to describe.
const MOST_IN_BATCH: u64 = 1 << 15;
/// The most bytes of unfiltered values that are read at a time.
const RUN_BYTES: u64 = 4 << 20;
/// The widest gap between wanted unfiltered values that is read along with them.
const GAP_BYTES: u64 = 16 << 10;

/// The identity of a chunk, for naming it in errors.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'b> {
    pub dataset: &'b DatasetInfo,
    pub grid: &'b Cells,
    pub number: u64,
}

impl Chunk<'_> {
    pub fn damaged(&self, fault: &str) -> Error {
        self.dataset.stored().damaged(&self.grid.origin(&self.grid.cell(self.number)), fault)
    }
}

struct Queued<'b> {
    chunk: Chunk<'b>,
    stored: Stored<'b>,
    mask: u32,
    bytes: u64,
    cuts: Range<usize>,
}

pub(super) struct Batch<'b> {
    decoders: &'b Decoders,
    way: Way<'b>,
    largest: u64,
    most: usize,
    fills: Vec<Fill>,
    tasks: Vec<Queued<'b>>,
    cuts: Vec<Cut>,
}

impl<'b> Batch<'b> {
    /// # Safety
    /// The contract of [`Decoders::run`] must hold for `way`, and for all that is later added to the batch.
    pub unsafe fn new(decoders: &'b Decoders, way: Way<'b>) -> Result<Self> {
        let (largest, most) =
            (decoders.largest(way.memory)?, (decoders.budget().0 >> 14).min(MOST_IN_BATCH) as usize);
        Ok(Self { decoders, way, largest, most, fills: Vec::new(), tasks: Vec::new(), cuts: Vec::new() })
    }

    /// Returns the most bytes that [`copy`](Self::copy) takes, which is a multiple of 16.
    pub fn piece_bytes(&self) -> u64 {
        (self.largest / 2).clamp(16, 32 << 20) / 16 * 16
    }

    /// Adds a fill, which is done before any chunk that is added later.
    pub fn fill(&mut self, fill: Fill) -> Result<()> {
        self.fills.push(fill);
        if self.fills.len() < self.most { Ok(()) } else { self.flush() }
    }

    /// Adds a stored chunk whose decoded size is `bytes`.
    pub fn add(
        &mut self,
        chunk: Chunk<'b>,
        stored: Stored<'b>,
        mask: u32,
        bytes: u64,
        cuts: &[Cut],
    ) -> Result<()> {
        let coding = &chunk.dataset.stored().coding;
        match stored {
            Stored::File { file, address, .. } if coding.applied(mask).next().is_none() => {
                let (size, most) = (coding.element_bytes, RUN_BYTES.min(self.largest));
                let fate = |cut: &Cut| match cut.span(size) {
                    span if span.end - span.start > most || cut.widest_gap(size) > GAP_BYTES => Fate::Halve,
                    _ => Fate::Keep,
                };
                cuts.iter().flat_map(|cut| cut.divide(fate)).try_for_each(|cut| {
                    let span = cut.span(size);
                    let (address, size) = (address.saturating_add(span.start), span.end - span.start);
                    self.push(
                        chunk,
                        Stored::File { file, address, size },
                        mask,
                        size,
                        &[Cut { from: 0, ..cut }],
                    )
                })
            }
            _ if bytes.max(stored.size()) <= self.largest => self.push(chunk, stored, mask, bytes, cuts),
            _ => {
                let damaged = |fault: String| chunk.damaged(&fault);
                let mut pieces = Pieces::new(&Task { coding, stored, mask, bytes, cuts }).map_err(damaged)?;
                let mut buffer = vec![0; self.piece_bytes() as usize];
                while let Some((length, cuts)) = pieces.next(&mut buffer).map_err(damaged)? {
                    if !cuts.is_empty() {
                        self.copy(chunk.dataset, &pieces.coding, &buffer[..length], &cuts)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn push(
        &mut self,
        chunk: Chunk<'b>,
        stored: Stored<'b>,
        mask: u32,
        bytes: u64,
        cuts: &[Cut],
    ) -> Result<()> {
        let start = self.cuts.len();
        self.cuts.extend_from_slice(cuts);
        self.tasks.push(Queued { chunk, stored, mask, bytes, cuts: start..self.cuts.len() });
        if self.cuts.len() < self.most { Ok(()) } else { self.flush() }
    }

    /// Copies elements that the CPU has decoded already. They are in their destinations on return.
    pub fn copy(
        &mut self,
        dataset: &DatasetInfo,
        coding: &FilterPipeline,
        bytes: &[u8],
        cuts: &[Cut],
    ) -> Result<()> {
        self.flush()?;
        let task = Task { coding, stored: Stored::Memory(bytes), mask: 0, bytes: bytes.len() as u64, cuts };
        dataset.note(self.place(false));
        // SAFETY: the caller of `new` vouches for the cuts.
        unsafe { self.decoders.run(self.way, &[], &[task]) }.map(drop).map_err(|failure| match failure {
            Failure::Chunk { fault, .. } => Error::internal(fault),
            Failure::Other(error) => error,
        })
    }

    /// Runs all fills and tasks that have been added.
    pub fn flush(&mut self) -> Result<()> {
        if self.fills.is_empty() && self.tasks.is_empty() {
            return Ok(());
        }
        let _stage = ProfileRange::begin("decode");
        let tasks = self.tasks.iter().map(|&Queued { chunk, stored, mask, bytes, ref cuts }| Task {
            coding: &chunk.dataset.stored().coding,
            stored,
            mask,
            bytes,
            cuts: &self.cuts[cuts.clone()],
        });
        // SAFETY: the caller of `new` vouches for the cuts.
        let outcome = unsafe { self.decoders.run(self.way, &self.fills, &tasks.collect::<Vec<_>>()) };
        let on_gpu = outcome.map_err(|failure| match failure {
            Failure::Chunk { task, fault } => self.tasks[task].chunk.damaged(&fault),
            Failure::Other(error) => error,
        })?;
        self.tasks.iter().zip(on_gpu).for_each(|(task, on_gpu)| task.chunk.dataset.note(self.place(on_gpu)));
        self.fills.clear();
        self.tasks.clear();
        self.cuts.clear();
        Ok(())
    }

    fn place(&self, on_gpu: bool) -> Place {
        match self.way.memory {
            Memory::Device if on_gpu => Place::Gpu,
            Memory::Device => Place::CpuForGpu,
            Memory::Host => Place::Cpu,
        }
    }
}
