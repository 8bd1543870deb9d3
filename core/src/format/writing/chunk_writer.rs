//! The interface through which the write pipeline, on every rank, writes chunks in any format.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::joint_commit::JointCommit;
use super::metadata_thread::MetadataThread;
use super::queue::Queue;
use super::records::{DatasetRecord, Home};
use super::tally::TallyChange;
use crate::codec::{Budget, ChunkFormat, Payload, Summary};
use crate::comm::{Communicator, Node};
use crate::error::{Error, Result};
use crate::layout::{Dims, Region};
use crate::model::definition::Definition;

/// What all ranks need to know of a dataset that rank 0 has defined.
#[derive(Serialize, Deserialize)]
pub struct Defined {
    pub definition: Definition,
    /// The number of rows of particles that the dataset has already, or None if the dataset is new.
    pub rows: Option<u64>,
    /// The shape of a shard, counted in chunks. It is empty in a format without shards.
    pub shard: Dims,
    /// The shape of the stored chunks, if they are so large that `definition` describes their sub-chunks.
    pub large: Option<Dims>,
    /// The home of a dataset that a conversion or an earlier job has created, or None if the dataset is new.
    pub home: Option<Home>,
}

/// The chunks of one rank's batch, in the order of their bytes.
#[derive(Serialize, Deserialize)]
pub struct ChunkList {
    /// Each dataset's index, with boxes of coordinates in its grid of chunks. Each box is traversed in C order.
    pub chunk_boxes: Vec<(usize, Vec<Region>)>,
    /// The stored size of each chunk in bytes, or 0 for a chunk that holds only the fill value.
    pub sizes: Vec<u32>,
    /// The summary of each chunk, or an empty list if no summaries were made.
    pub summaries: Vec<Summary>,
}

impl ChunkList {
    /// Returns each chunk's dataset index and chunk coordinates.
    pub fn chunks(&self) -> impl Iterator<Item = (usize, Dims)> {
        let boxes = self
            .chunk_boxes
            .iter()
            .flat_map(|(dataset, boxes)| boxes.iter().map(|chunk_boxes| (*dataset, *chunk_boxes)));
        boxes.flat_map(|(dataset, chunk_boxes)| chunk_boxes.points().map(move |coords| (dataset, coords)))
    }

    pub fn bytes(&self) -> u64 {
        self.sizes.iter().copied().map(u64::from).sum()
    }
}

/// A list of encoded chunks, and their bytes.
pub(crate) type EncodedBatch = (ChunkList, Box<dyn Payload>);

/// The ranks that write together: their communicator, host layout and memory budget.
pub struct Ranks<'r> {
    pub comm: &'r Communicator<'r>,
    pub node: Node,
    pub budget: Budget,
    pub root: Option<OnRoot<'r>>,
}

/// What only rank 0 has of an output.
pub struct OnRoot<'r> {
    pub metadata: &'r MetadataThread,
    pub datasets: &'r mut [DatasetRecord],
    /// The number of the epoch that will be sealed next.
    pub epoch: u64,
}

impl<'r> Ranks<'r> {
    /// Returns rank 0's part of the output. Fails on any other rank.
    pub fn on_root(&mut self) -> Result<&mut OnRoot<'r>> {
        self.root.as_mut().ok_or_else(|| Error::internal("only rank 0 has the metadata"))
    }
}

/// A chunk of which a write gives only a part.
pub struct Partial {
    pub dataset: usize,
    pub coords: Dims,
    pub number: u64,
    pub format: ChunkFormat,
}

/// The calls that only the writer of a set of files takes. All ranks make them alike, except `expect`.
pub trait PartWriting {
    fn joint_commit(&self) -> Arc<JointCommit>;

    /// Says that this rank is going to write these `blocks` of a dataset, which may decide the parts of its chunks.
    fn expect(&mut self, dataset: usize, blocks: &mut dyn Iterator<Item = Region>);

    /// Extends a dataset of particles to the end of `rows`, which are the rows that the next chunks add.
    fn grow(&mut self, dataset: usize, rows: Range<u64>);

    /// Ends an epoch. `steps` is the number of steps that have ended by then.
    fn seal(&mut self, steps: u64, is_last: bool);

    /// Collective. Drops from the parts the steps that the main file has dropped. Everything must be committed.
    fn drop_steps(&mut self, ranks: Ranks<'_>) -> Result<()>;
}

/// One rank's writer of chunks. Every method is collective, except `queue`, `parts` and `changes`.
pub trait ChunkWriter: Send {
    fn queue(&mut self) -> &mut Queue;

    /// Returns the writer's side of the parts, if the output is a set.
    fn parts(&mut self) -> Option<&mut dyn PartWriting> {
        None
    }

    /// Adds the dataset with the next index.
    fn define(&mut self, dataset: usize, defined: &Defined);

    /// Records where each rank's blocks lie. It is called before their chunks are placed.
    fn note_written(&mut self, _dataset: usize, _layout: &[Vec<Region>]) {}

    /// Takes note that a dataset without values has got other chunks, and shards of this shape.
    fn change_chunks(&mut self, _dataset: usize, _definition: &Definition, _shard: Dims) {}

    /// Sets the length of a dataset of particles for the chunks that follow.
    fn grow(&mut self, _dataset: usize, _rows: u64) {}

    /// Allocates file space for each rank's batches, and starts to write them. Fails on all ranks if any rank
    /// has failed.
    fn place(&mut self, ranks: Ranks<'_>, batches: Result<Vec<EncodedBatch>>) -> Result<()>;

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
    fn changes(&self) -> Vec<(usize, TallyChange)> {
        Vec::new()
    }

    /// Returns the number of bytes by which this rank has grown the output, and that no commit has counted.
    fn bytes_added(&self) -> i64 {
        0
    }
}
