//! Batches on their way from the encoder to the file.

use std::collections::BTreeSet;
use std::time::Instant;

use super::batch::{Batch, Load, listed};
use super::steady::PlanCache;
use crate::codec::{Budget, Encoding, Summary};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::writing::{ChunkList, EncodedBatch, Partial};
use crate::layout::Regions;
use crate::report::Seconds;
use crate::system::profile::ProfileRange;
use crate::write::commit::Store;
use crate::write::engine::Engine;

/// A batch whose kernels are queued.
struct Queued {
    chunk_boxes: Vec<(usize, Regions)>,
    /// See [`Batch::errors`].
    errors: Vec<(usize, f64)>,
    finish: Encoding,
}

/// The place to which a pipeline's chunks go: a file of gpuwrite's own, or a dataset in a program's file.
pub(crate) trait ChunkStore {
    /// See [`ChunkWriter::place`](crate::format::writing::ChunkWriter::place).
    fn place(&mut self, comm: &Communicator, batches: Result<Vec<EncodedBatch>>) -> Result<()>;

    /// See [`ChunkWriter::read_back`](crate::format::writing::ChunkWriter::read_back).
    fn read_back(&mut self, comm: &Communicator, wanted: &[Partial]) -> Result<Result<Vec<Option<Vec<u8>>>>>;

    /// Returns the file, if it is gpuwrite's own. Only such a file has scalars, particles and conventions.
    fn own_file(&mut self) -> Option<&mut Store> {
        None
    }
}

impl ChunkStore for Store {
    fn place(&mut self, comm: &Communicator, batches: Result<Vec<EncodedBatch>>) -> Result<()> {
        Self::place(self, comm, batches)
    }

    fn read_back(&mut self, comm: &Communicator, wanted: &[Partial]) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        Self::read_back(self, comm, wanted)
    }

    fn own_file(&mut self) -> Option<&mut Store> {
        Some(self)
    }
}

pub(crate) struct Pipeline<S: ?Sized = Store> {
    queued: Vec<Queued>,
    queued_chunks: u64,
    /// The datasets of which any rank has a batch queued. The set is the same on all ranks.
    pub(super) unplaced: BTreeSet<usize>,
    /// The datasets of which any rank may keep pieces that the file lacks. The set is the same on all ranks.
    pub(super) unfinished: BTreeSet<usize>,
    /// Whether the pieces of incomplete chunks may be kept. Another program's file must have them when a write returns.
    pub(super) keeps_pieces: bool,
    pub(super) plans: PlanCache,
    pub seconds: Seconds,
    pub store: S,
}

impl<S: ChunkStore + ?Sized> Pipeline<S> {
    pub fn new(mut store: S) -> Self
    where
        S: Sized,
    {
        Self {
            queued: Vec::new(),
            queued_chunks: 0,
            unplaced: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            keeps_pieces: store.own_file().is_some(),
            plans: PlanCache::default(),
            store,
            seconds: Seconds::default(),
        }
    }

    /// Returns the file, for work that only gpuwrite's own files have.
    pub(super) fn file(&mut self) -> Result<&mut Store> {
        self.store.own_file().ok_or_else(|| Error::internal("the file is another program's"))
    }

    fn write_waiting(&mut self) {
        if let Some(file) = self.store.own_file() {
            file.writer.write_waiting();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queued.is_empty()
    }

    /// Returns whether `load` can be queued too, within the budget and within the number of chunks that
    /// rank 0 places at once.
    pub(super) fn has_capacity(&self, engine: &Engine, load: Load) -> bool {
        self.queued_chunks + load.chunks <= Budget::QUEUED * Budget::most_chunks(engine.comm.size()) as u64
            && engine.encoder.has_capacity(load.footprint)
    }

    /// Starts to encode a batch, and does not wait for a GPU.
    pub(super) fn queue(&mut self, engine: &mut Engine, batch: Batch<'_>) -> Result<()> {
        if !batch.parts.is_empty() {
            let (started, _stage) = (Instant::now(), ProfileRange::begin("encode"));
            let finish = engine.encoder.start(&batch.parts)?;
            self.seconds.compress += started.elapsed().as_secs_f64();
            self.queued_chunks += batch.load.chunks;
            self.queued.push(Queued { chunk_boxes: batch.chunk_boxes, errors: batch.errors, finish });
        }
        Ok(())
    }

    /// Drops the queued batches, after waiting until no kernel reads the caller's arrays.
    pub fn discard(&mut self, engine: &mut Engine) {
        self.take_queued();
        // The file has failed already, or is being given up.
        let _ = engine.keeper.wait();
    }

    fn take_queued(&mut self) -> Vec<Queued> {
        self.queued_chunks = 0;
        self.unplaced.clear();
        std::mem::take(&mut self.queued)
    }

    /// Collective. Waits for the queued batches, has rank 0 allocate file space for them, and starts to
    /// write them. Fails on all ranks if `so_far` is an error on any.
    pub(super) fn place(&mut self, engine: &mut Engine, so_far: Result<()>) -> Result<()> {
        // The collective write of the previous round overlaps with this round's kernels.
        self.write_waiting();
        let (started, waiting) = (Instant::now(), ProfileRange::begin("wait for kernels"));
        let mut ends = Vec::with_capacity(self.queued.len());
        let batches = self.take_queued().into_iter().map(|Queued { chunk_boxes, errors, finish }| {
            let chunk_boxes = listed(&chunk_boxes);
            let mut encoded = finish()?;
            for (chunk, error) in errors {
                encoded.summaries.resize(encoded.sizes.len(), Summary::default());
                encoded.summaries[chunk].error = error;
            }
            ends.push(encoded.end);
            Ok((
                ChunkList { chunk_boxes, sizes: encoded.sizes, summaries: encoded.summaries },
                encoded.payload,
            ))
        });
        let batches: Result<_> = batches.collect();
        let batches = so_far.and(engine.keeper.wait()).and(batches);
        self.seconds.compress += started.elapsed().as_secs_f64();
        drop(waiting);

        let _stage = ProfileRange::begin("place");
        // The sizes are known before the chunks are packed, so placing overlaps with the last kernel.
        let placed = self.store.place(&*engine.comm, batches);
        let started = Instant::now();
        self.seconds.kernels += ends.into_iter().map(|end| end().as_secs_f64()).sum::<f64>();
        self.seconds.compress += started.elapsed().as_secs_f64();
        placed
    }

    /// Collective. Places the batches that stream-ordered writes have left queued, and makes any collective
    /// write that is waiting.
    pub fn settle(&mut self, engine: &mut Engine) -> Result<()> {
        if !self.unplaced.is_empty() {
            self.place(engine, Ok(()))?;
        }
        self.write_waiting();
        Ok(())
    }
}
