//! Batches on their way from the encoder to the file.

use std::collections::HashSet;
use std::time::Instant;

use super::batch::{Batch, Load};
use crate::codec::{Budget, Encoding, Summary};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::writing::{ChunkList, EncodedBatch, Partial};
use crate::layout::Region;
use crate::report::Seconds;
use crate::system::profile::ProfileRange;
use crate::write::commit::Store;
use crate::write::engine::Engine;

/// A batch whose kernels are queued.
struct Queued {
    chunk_boxes: Vec<(usize, Vec<Region>)>,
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
    pub(super) unplaced: HashSet<usize>,
    pub seconds: Seconds,
    pub store: S,
}

impl<S: ChunkStore + ?Sized> Pipeline<S> {
    pub fn new(store: S) -> Self
    where
        S: Sized,
    {
        Self {
            queued: Vec::new(),
            queued_chunks: 0,
            unplaced: HashSet::new(),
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

    /// Drops the queued batches, after waiting until their kernels no longer read the caller's arrays.
    pub fn discard(&mut self) {
        (self.queued_chunks, self.unplaced) = (0, HashSet::new());
        self.queued.clear();
    }

    /// Collective. Waits for the queued batches, has rank 0 allocate file space for them, and starts to
    /// write them.
    pub(super) fn place(&mut self, engine: &Engine) -> Result<()> {
        // The collective write of the previous round overlaps with this round's kernels.
        self.write_waiting();
        let (started, waiting) = (Instant::now(), ProfileRange::begin("wait for kernels"));
        let mut ends = Vec::with_capacity(self.queued.len());
        let batches =
            std::mem::take(&mut self.queued).into_iter().map(|Queued { chunk_boxes, errors, finish }| {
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
        let batches = batches.collect();
        self.discard();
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

    /// Collective. Places all that has been written, so that an epoch can end.
    pub fn complete(&mut self, engine: &Engine) -> Result<()> {
        self.settle(engine)?;
        self.store.own_file().map_or(Ok(()), |file| file.join_sub_chunks(&*engine.comm))
    }

    /// Collective. Places the batches that stream-ordered writes have left queued, and makes any collective
    /// write that is waiting.
    pub fn settle(&mut self, engine: &Engine) -> Result<()> {
        if !self.unplaced.is_empty() {
            self.place(engine)?;
        }
        self.write_waiting();
        Ok(())
    }
}
