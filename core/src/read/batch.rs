//! Gathers chunks and fills into batches of a size that a decoder takes.

use std::ops::Range;

use super::DatasetInfo;
use super::dataset::DecodedOn;
use crate::buffer::Cut;
use crate::codec::decode::{Failure, Fill, FilterPipeline, Pieces, Task};
use crate::codec::{Decoders, Delivery};
use crate::cuda::Memory;
use crate::error::{Error, Result};
use crate::layout::WideGrid;
use crate::storage::Stored;
use crate::system::profile::ProfileRange;

/// The most tasks, and the most fills, in one batch. Each takes under 1 KiB to describe.
const MOST_IN_BATCH: u64 = 1 << 15;
/// The most bytes of unfiltered values that are read at a time.
const RUN_BYTES: u64 = 4 << 20;
/// The widest gap between wanted unfiltered values that is read along with them.
pub(super) const GAP_BYTES: u64 = 16 << 10;

/// The identity of a chunk, for naming it in errors.
#[derive(Clone, Copy)]
pub(super) struct ChunkName<'b> {
    pub dataset: &'b DatasetInfo,
    pub grid: &'b WideGrid,
    pub number: u64,
}

impl ChunkName<'_> {
    pub fn damaged(&self, fault: &str) -> Error {
        self.dataset.stored().damaged(&self.grid.chunk_origin(self.number), fault)
    }
}

struct QueuedTask<'b> {
    chunk: ChunkName<'b>,
    stored: Stored<'b>,
    mask: u32,
    bytes: u64,
    cuts: Range<usize>,
}

pub(super) struct ReadBatch<'b> {
    decoders: &'b Decoders,
    delivery: Delivery<'b>,
    largest: u64,
    most: usize,
    fills: Vec<Fill<'b>>,
    tasks: Vec<QueuedTask<'b>>,
    cuts: Vec<Cut<'b>>,
}

impl<'b> ReadBatch<'b> {
    pub fn new(decoders: &'b Decoders, delivery: Delivery<'b>) -> Result<Self> {
        let largest = decoders.largest(delivery.memory)?;
        let most = (decoders.budget().0 >> 14).min(MOST_IN_BATCH) as usize;
        Ok(Self { decoders, delivery, largest, most, fills: Vec::new(), tasks: Vec::new(), cuts: Vec::new() })
    }

    /// Returns the most bytes that [`copy`](Self::copy) takes, which is a multiple of 16.
    pub fn piece_bytes(&self) -> u64 {
        (self.largest / 2).clamp(16, 32 << 20) / 16 * 16
    }

    /// Adds a fill, which is done before any chunk that is added later.
    pub fn fill(&mut self, fill: Fill<'b>) -> Result<()> {
        self.fills.push(fill);
        if self.fills.len() < self.most { Ok(()) } else { self.flush() }
    }

    /// Adds a stored chunk whose decoded size is `bytes`.
    pub fn add(
        &mut self,
        chunk: ChunkName<'b>,
        stored: Stored<'b>,
        mask: u32,
        bytes: u64,
        cuts: &[Cut<'b>],
    ) -> Result<()> {
        let pipeline = &chunk.dataset.stored().pipeline;
        match stored {
            Stored::File { .. } if pipeline.applied(mask).next().is_none() => {
                let most = RUN_BYTES.min(self.largest);
                for (span, cut) in cuts.iter().flat_map(|cut| cut.dense_parts(most, GAP_BYTES)) {
                    let size = span.end - span.start;
                    self.push(chunk, stored.part(span.start, size), mask, size, &[cut])?;
                }
                Ok(())
            }
            _ if bytes.max(stored.size()) <= self.largest => self.push(chunk, stored, mask, bytes, cuts),
            _ => {
                let damaged = |fault: String| chunk.damaged(&fault);
                let mut pieces =
                    Pieces::new(Task { pipeline, stored, mask, bytes, cuts }).map_err(damaged)?;
                let mut buffer = vec![0; self.piece_bytes() as usize];
                while let Some((length, cuts)) = pieces.next(&mut buffer).map_err(damaged)? {
                    if !cuts.is_empty() {
                        self.copy(chunk.dataset, &pieces.pipeline, &buffer[..length], &cuts)?;
                    }
                }
                Ok(())
            }
        }
    }

    fn push(
        &mut self,
        chunk: ChunkName<'b>,
        stored: Stored<'b>,
        mask: u32,
        bytes: u64,
        cuts: &[Cut<'b>],
    ) -> Result<()> {
        let start = self.cuts.len();
        self.cuts.extend_from_slice(cuts);
        self.tasks.push(QueuedTask { chunk, stored, mask, bytes, cuts: start..self.cuts.len() });
        if self.cuts.len() < self.most { Ok(()) } else { self.flush() }
    }

    /// Copies elements that the CPU has decoded already. They are in their destinations on return.
    pub fn copy(
        &mut self,
        dataset: &DatasetInfo,
        pipeline: &FilterPipeline,
        bytes: &[u8],
        cuts: &[Cut<'_>],
    ) -> Result<()> {
        self.flush()?;
        let task = Task { pipeline, stored: Stored::Memory(bytes), mask: 0, bytes: bytes.len() as u64, cuts };
        dataset.note(self.place(false));
        self.decoders.run(self.delivery, &[], &[task]).map(drop).map_err(|failure| match failure {
            Failure::Chunk { fault, .. } => Error::internal(fault),
            Failure::Other(error) => error,
        })
    }

    /// Runs all fills and tasks that have been added.
    pub fn flush(&mut self) -> Result<()> {
        if self.fills.is_empty() && self.tasks.is_empty() {
            return Ok(());
        }
        let _range = ProfileRange::begin("decode");
        let tasks = self.tasks.iter().map(|&QueuedTask { chunk, stored, mask, bytes, ref cuts }| Task {
            pipeline: &chunk.dataset.stored().pipeline,
            stored,
            mask,
            bytes,
            cuts: &self.cuts[cuts.clone()],
        });
        let outcome = self.decoders.run(self.delivery, &self.fills, &tasks.collect::<Vec<_>>());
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

    fn place(&self, on_gpu: bool) -> DecodedOn {
        match self.delivery.memory {
            Memory::Device if on_gpu => DecodedOn::Gpu,
            Memory::Device => DecodedOn::CpuForGpu,
            Memory::Host => DecodedOn::Cpu,
        }
    }
}
