//! The state that a rank sets up once: its communicator, its GPU or CPU threads, and its buffers.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use bytesize::ByteSize;

use crate::buffer::Block;
use crate::codec::{Budget, Decoders, Processor, ValueRange, start_threads};
use crate::comm::{Communicator, Group, Node};
use crate::cuda::Gpu;
use crate::error::{Error, Result};
use crate::system::memory::HostBudget;
use crate::system::signals::{Catcher, Stop};
use crate::system::worker::Worker;
pub(crate) use crate::write::engine::Engine;
use crate::write::engine::{Closing, Partings, SharedEngine};
use crate::write::file::{Compressed, Recipe};
use crate::write::pipeline::{compress, range_of};

/// The kind of processor that compresses chunks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The GPU if there is one that works, and otherwise the CPU.
    #[default]
    Auto,
    /// The GPU. Without one that works, making the context fails.
    Cuda,
    /// The CPU.
    Cpu,
}

/// Settings for a [`Context`]. Start from `default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContextOptions {
    /// The kind of processor that compresses chunks.
    pub device: Device,
    /// Working memory per rank in bytes, on the GPU and again on the host: 2 GiB unless set. Less
    /// is used where the GPU has less free. See also [`set_memory`](Self::set_memory).
    pub memory: u64,
    /// Further host memory per rank in bytes, in which compressed chunks wait for storage when `memory` is full.
    /// It is taken only when needed. By default, the ranks of a host share a quarter of the memory that their
    /// cgroup has free. If `memory` is set, the default is 0, so that `memory` bounds the host's memory too.
    pub host_memory: Option<u64>,
    /// Whether SIGUSR1 and SIGTERM set [`State::stop_requested`](crate::State::stop_requested) for as
    /// long as the context lasts, instead of ending the process.
    pub catch_signals: bool,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self { device: Device::Auto, memory: Budget::DEFAULT.0, host_memory: None, catch_signals: false }
    }
}

impl ContextOptions {
    /// Sets `memory`, so that it counts as set even if `bytes` is its default.
    pub fn set_memory(&mut self, bytes: u64) {
        self.memory = bytes;
        self.host_memory.get_or_insert(0);
    }

    fn host_budget(&self, node: Node) -> Arc<HostBudget> {
        let limit = self.host_memory.or((self.memory != Budget::DEFAULT.0).then_some(0));
        HostBudget::new(limit, node.local_ranks)
    }

    #[doc(hidden)]
    pub fn budget(&self) -> Result<Budget> {
        if self.memory < Budget::MINIMUM {
            return Err(Error::invalid(format!(
                "memory of {} is too little; give at least {}, with its unit",
                ByteSize(self.memory),
                ByteSize(Budget::MINIMUM)
            )));
        }
        Ok(Budget(self.memory))
    }
}

/// The ranks that work together, each with its encoder, its decoders and its buffers. Files that are
/// written or read through one context share these.
///
/// The GPU is that of the thread's current CUDA context. If there is none, the ranks of a node
/// take the visible GPUs in turn.
#[derive(Clone)]
pub struct Context {
    /// The decoders. They are outside the engine's lock, so that several threads can read at once, even
    /// while another thread writes.
    decoders: Arc<Decoders>,
    host: Arc<HostBudget>,
    engine: SharedEngine,
}

impl Context {
    /// Collective. Makes a context for the ranks of the communicator `comm`.
    pub fn new(comm: impl Group + 'static, options: &ContextOptions) -> Result<Self> {
        Self::on(Box::new(comm), options)
    }

    #[doc(hidden)]
    pub fn on(comm: Box<Communicator<'static>>, options: &ContextOptions) -> Result<Self> {
        Self::succeeding(None, comm, options)
    }

    /// Works like [`new`](Self::new), but takes over the device and the buffers of a `spare` context if they suit.
    /// That context must have been made with the same options, its files must be closed, and it must not be used
    /// again. Only some ranks may have one.
    #[doc(hidden)]
    pub fn succeeding(
        spare: Option<Self>,
        comm: Box<Communicator<'static>>,
        options: &ContextOptions,
    ) -> Result<Self> {
        let catcher = options.catch_signals.then(Catcher::install);
        let node = Node::survey(&*comm)?;
        let Some(spare) = spare.filter(|spare| spare.engine().node == node) else {
            return Self::with_device(comm, options, node, open_device(options, node), catcher);
        };
        let processor = spare.engine().processor.clone();
        let budget = agree_on_budget(&*comm, options, Ok(processor.gpu()))?;
        if budget.0 != spare.engine().budget.0 {
            drop((spare, processor));
            return Self::with_budget(comm, options, node, open_device(options, node), catcher, budget);
        }
        // The ranks without a spare make this collective in `with_budget`.
        comm.all_succeed("starting", Ok(()))?;
        spare.engine().start_over(comm, catcher);
        Ok(spare)
    }

    /// Collective. Makes a context that uses a GPU if one is given, and otherwise says why it does not.
    pub(crate) fn with_device(
        comm: Box<Communicator<'static>>,
        options: &ContextOptions,
        node: Node,
        device: OpenedDevice,
        catcher: Option<Catcher>,
    ) -> Result<Self> {
        let budget =
            agree_on_budget(&*comm, options, device.0.as_ref().map(Option::as_ref).map_err(Error::clone))?;
        Self::with_budget(comm, options, node, device, catcher, budget)
    }

    fn with_budget(
        comm: Box<Communicator<'static>>,
        options: &ContextOptions,
        node: Node,
        (gpu, why_not): OpenedDevice,
        catcher: Option<Catcher>,
        budget: Budget,
    ) -> Result<Self> {
        let host = options.host_budget(node);
        let parts = || {
            let processor = match gpu? {
                Some(gpu) => Processor::Gpu(Arc::new(gpu)),
                None => Processor::Cpu(start_threads(node.threads)?),
            };
            let encoder = processor.encoder(budget, host.clone(), node.threads)?;
            let device = processor.describe(why_not)?;
            Ok((processor, encoder, device, Arc::new(Worker::start("gpuwrite-write")?)))
        };
        let (processor, encoder, device, background) = comm.all_succeed("starting", parts())?;
        log::debug!("rank {} compresses on {device}", comm.rank());
        let decoders = Arc::new(Decoders::new(Some(processor.clone()), node.threads, budget));
        let engine = SharedEngine::new(Engine {
            id: Engine::next_id(),
            closing: Closing::default(),
            partings: Partings::default(),
            files_opened: 0,
            catcher,
            stop: Stop::No,
            comm,
            background,
            encoder,
            keeper: processor.keeper(budget, host.clone()),
            processor,
            budget,
            node,
            device,
        });
        Ok(Self { decoders, host, engine })
    }

    /// Gives this rank's later writes another [`host_memory`](ContextOptions::host_memory), or with None that of
    /// the options again. Memory that has been taken already is kept. Not collective.
    pub fn set_host_memory(&self, bytes: Option<u64>) {
        self.host.override_limit(bytes);
    }

    /// Describes what this rank compresses on, for people to read: `cuda (NVIDIA H100)`, say. If
    /// [`Device::Auto`] has taken the CPU, the description says why.
    pub fn device(&self) -> String {
        self.engine().device.clone()
    }

    /// Collective. Advances the closes that [`File::close_async`](crate::File::close_async) has started,
    /// without waiting. Returns how many are unfinished.
    pub fn poll_closing(&self) -> Result<usize> {
        let mut engine = self.engine();
        engine.start_call("polling closes", Ok(()), None)?;
        engine.closing.take_failure().map(|()| engine.closing.remaining())
    }

    /// Collective. Waits until all background closes are finished. If several have failed, each call
    /// returns the next failure.
    pub fn wait_closing(&self) -> Result<()> {
        let mut engine = self.engine();
        engine.start_call("waiting for closes", Ok(()), None)?;
        engine.finish_closing(|_| true);
        engine.closing.take_failure()
    }

    /// Collective. Waits for all background closes, as the last call on the context. If only some ranks
    /// make this call, it fails, and so does every later call of the other ranks. Without this call those
    /// ranks would wait for ever.
    pub fn leave(&self) -> Result<()> {
        let mut engine = self.engine();
        engine.leave().and_then(|()| engine.closing.take_failure())
    }

    /// Works like [`File::refuse`](crate::File::refuse), for a call on the context or a call that opens a
    /// file.
    pub fn refuse(&self, error: Error) -> Error {
        self.engine().start_call("refusing", Err(error.clone()), None).err().unwrap_or(error)
    }

    /// Compresses a block for [`File::write_compressed`](crate::File::write_compressed), which another
    /// process may call. Not collective. The block may lie anywhere in the dataset, and is free on return.
    pub fn compress(&self, recipe: &Recipe, block: &Block<'_>) -> Result<Compressed> {
        compress(&mut self.engine(), &recipe.0, block).map_err(|error| error.in_dataset(&recipe.0.name))
    }

    /// Returns the range of a block's values as a relative bound counts them, for
    /// [`File::set_range`](crate::File::set_range). Not collective. The range of integers is empty.
    pub fn range(&self, recipe: &Recipe, block: &Block<'_>) -> Result<ValueRange> {
        range_of(&mut self.engine(), &recipe.0, block).map_err(|error| error.in_dataset(&recipe.0.name))
    }

    pub(crate) fn shared_engine(&self) -> &SharedEngine {
        &self.engine
    }

    #[doc(hidden)]
    pub fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock()
    }

    pub(crate) fn decoders(&self) -> &Arc<Decoders> {
        &self.decoders
    }
}

/// The GPU that a rank has opened, if any, and the reason why one that was wanted is not used.
type OpenedDevice = (Result<Option<Gpu>>, Option<Error>);

fn open_device(options: &ContextOptions, node: Node) -> OpenedDevice {
    match options.device {
        Device::Cpu => (Ok(None), None),
        Device::Cuda => (Gpu::open(node.local_rank).map(Some).map_err(needs_gpu), None),
        Device::Auto => Gpu::open_or_warn(node.local_rank)
            .map_or_else(|why| (Ok(None), Some(why)), |gpu| (Ok(Some(gpu)), None)),
    }
}

fn needs_gpu(why: Error) -> Error {
    Error::new(why.kind(), format!("device = \"cuda\" needs a GPU, but {why}; \"auto\" would use the CPU"))
}

/// Collective. Returns the least memory that any rank asks for, or that any GPU can spare for each of its
/// ranks.
fn agree_on_budget(
    comm: &Communicator,
    options: &ContextOptions,
    gpu: Result<Option<&Gpu>>,
) -> Result<Budget> {
    // Free memory is measured after this, when every rank that shares the GPU has its context.
    let gpu = comm.all_succeed("starting", gpu)?;
    let memory = gpu.map(|gpu| Ok((gpu.context.uuid()?, gpu.context.free_bytes()?, gpu.allocated())));
    let mine = memory.transpose().and_then(|memory| Ok((options.budget()?.0, memory)));
    let bytes = comm.reduce_on_root("starting", mine, |ranks| {
        // For each GPU, this has the number of its ranks and the size of the buffers that they have taken over.
        let mut sharers = HashMap::<[u8; 16], (u64, u64)>::new();
        let gpus = || ranks.iter().filter_map(|rank| rank.1);
        for (uuid, _, taken_over) in gpus() {
            let (count, total) = sharers.entry(uuid).or_default();
            *count += 1;
            *total += taken_over;
        }
        let shares = gpus().map(|(uuid, free, _)| {
            let (count, taken_over) = sharers[&uuid];
            // A quarter is left for the driver, which loads kernels late and rounds allocations up.
            ((free + taken_over) / 4 * 3 / count).max(Budget::MINIMUM)
        });
        Ok(ranks.iter().map(|rank| rank.0).chain(shares).min().unwrap_or(options.memory))
    })?;
    if bytes < options.memory && comm.rank() == 0 {
        log::info!("working memory is {} a rank, which is what every rank has to spare", ByteSize(bytes));
    }
    Ok(Budget(bytes))
}
