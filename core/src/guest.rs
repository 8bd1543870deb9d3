//! Writes and reads datasets in files that a program has opened with its own HDF5.

use crate::buffer::{Block, Destination};
use crate::codec::Processor;
use crate::comm::{Communicator, Node, SingleProcess};
use crate::context::{Context, ContextOptions};
use crate::cuda::Gpu;
use crate::error::Result;
pub use crate::model::guest::{GuestDataset, HostChunks};
pub use crate::write::guest::{GuestOutcome, HostWriter, NewChunk};
use crate::{read, write};

/// One rank's encoder and decoders, for a GPU or for the CPU. Unlike a [`Context`], it belongs to no
/// communicator, since each of a program's files may have another.
pub struct Guest(Context);

impl Guest {
    /// Sets up the GPU with this `ordinal`, or else the CPU. Not collective.
    pub fn new(ordinal: Option<usize>, node: Node, options: &ContextOptions) -> Result<Self> {
        let gpu = ordinal.map(Gpu::open_on).transpose();
        Context::with_device(Box::new(SingleProcess), options, node, (gpu, None), None).map(Self)
    }

    /// See [`Context::device`].
    pub fn device(&self) -> String {
        self.0.device()
    }

    pub fn processor(&self) -> Processor {
        self.0.engine().processor.clone()
    }

    /// Collective on `comm`. Writes this rank's `blocks`, whose elements take `bytes` bytes together.
    pub fn write(
        &self,
        comm: Box<Communicator<'static>>,
        dataset: &GuestDataset,
        (blocks, bytes): (&[Block<'_>], u64),
        host: &mut dyn HostWriter,
    ) -> GuestOutcome {
        let mut engine = self.0.engine();
        engine.comm = comm;
        let outcome = write::guest::write(&mut engine, self.0.decoders(), dataset, (blocks, bytes), host);
        engine.comm = Box::new(SingleProcess);
        outcome
    }

    /// Fills destinations that are on this guest's GPU. Not collective.
    pub fn read(
        &self,
        dataset: &GuestDataset,
        destinations: &[Destination<'_>],
        host: &mut dyn HostChunks,
    ) -> Result<()> {
        read::guest::read(self.0.decoders(), dataset, destinations, host)
    }
}
