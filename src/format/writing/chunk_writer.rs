//! The interface through which the write pipeline, on every rank, writes chunks in either format.

use super::ChunkList;
use super::entry::Change;
use super::queue::Queue;
use crate::codec::{Budget, ChunkFormat, Payload};
use crate::comm::{Communicator, Node};
use crate::error::{Error, Result};
use crate::layout::{Dims, Region};
use crate::write::catalog::{Catalog, Defined};

/// A list of encoded chunks, and their bytes.
pub(crate) type Batch = (ChunkList, Box<dyn Payload>);

/// The ranks that write together: their communicator, host layout and memory budget, and rank 0's catalog.
pub(crate) struct Ranks<'r> {
    pub comm: &'r Communicator<'r>,
    pub node: Node,
    pub budget: Budget,
    pub catalog: Option<&'r mut Catalog>,
}

impl Ranks<'_> {
    /// Returns the catalog. Fails on any rank but rank 0.
    pub(crate) fn on_root(&mut self) -> Result<&mut Catalog> {
        self.catalog.as_deref_mut().ok_or_else(|| Error::internal("only rank 0 has the catalog"))
    }
}

/// A chunk of which a write gives only a part.
pub(crate) struct Partial {
    pub dataset: usize,
    pub cell: Dims,
    pub number: u64,
    pub format: ChunkFormat,
}

/// One rank's writer of chunks. Every method is collective, except `queue` and `changes`.
pub(crate) trait ChunkWriter: Send {
    fn queue(&mut self) -> &mut Queue;

    /// Adds the dataset with the next index.
    fn define(&mut self, dataset: usize, defined: &Defined);

    /// Records where each rank's blocks lie. It is called before their chunks are placed.
    fn note_written(&mut self, _dataset: usize, _layout: &[Vec<Region>]) {}

    /// Sets the length of a dataset of particles for the chunks that follow.
    fn grow(&mut self, _dataset: usize, _rows: u64) {}

    /// Allocates file space for each rank's batches, and starts to write them. Fails on all ranks if any rank
    /// has failed.
    fn place(&mut self, ranks: Ranks<'_>, batches: Result<Vec<Batch>>) -> Result<()>;

    /// Returns the present elements of each `wanted` chunk, or None for a chunk that is not stored. All ranks
    /// get the outer error, but only this rank gets the inner one.
    fn read_back(&mut self, ranks: Ranks<'_>, wanted: &[Partial]) -> Result<Result<Vec<Option<Vec<u8>>>>>;

    /// Does any write that `place` has put off in order to let the next batch start.
    fn write_waiting(&mut self) {}

    /// Records that rank 0 has dropped steps, and has thereby changed chunks. Everything is committed by
    /// then.
    fn note_resumed(&mut self) {}

    /// Joins and places the chunks that were written as sub-chunks. This must be done before an epoch ends.
    fn join_sub_chunks(&mut self, _: Ranks<'_>) -> Result<()> {
        Ok(())
    }

    /// Ends an epoch. `steps` is the number of steps that have ended by then.
    fn seal(&mut self, _steps: u64) {}

    /// Has the background thread record epoch `number` as written, once all the sealed bytes are safe.
    fn mark(&mut self, number: u64, is_last: bool);

    /// Closes the MPI-IO file that the ranks hold open together, if there is one.
    fn close_collective(&mut self) {}

    /// Returns this rank's changes to each dataset's chunks that rank 0 has not been told of.
    fn changes(&self) -> Vec<(usize, Change)> {
        Vec::new()
    }
}
