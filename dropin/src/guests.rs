//! The process's encoders: one for the CPU and one for each GPU, each made when it is first needed.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use gpuwrite_core::comm::{Communicator, Node};
use gpuwrite_core::cuda::{self, DeviceMemory, MemoryKind};
use gpuwrite_core::guest::Guest;
use gpuwrite_core::system::lock;
use gpuwrite_core::{ContextOptions, Device, Result};

/// The most working memory that is used. It keeps the exchange of borders under MPI's limit of 2 GiB.
const MOST_MEMORY: u64 = 6 << 30;
/// The number of threads from which the CPU compresses a host array faster than it could be sent to a GPU.
const AMPLE_THREADS: usize = 4;
/// The bytes that the CPU compresses in about the time that it takes to start CUDA.
const WORTH_STARTING_CUDA: u64 = 256 << 20;
/// The smallest host array that is worth sending to a GPU.
const WORTH_SENDING: u64 = 1 << 20;

#[derive(Default)]
pub struct Guests {
    /// The process that made the encoders. Their threads do not exist in a forked child.
    process: u32,
    /// This rank's place on its machine, and whether that was found together with other ranks.
    node: Option<(Node, bool)>,
    /// The encoder of each GPU's ordinal, and of the CPU, or why there is none.
    made: BTreeMap<Option<usize>, Result<&'static Guest>>,
    host_bytes: u64,
}

impl Guests {
    /// Returns the encoders. Threads that use different HDF5 libraries take turns with them.
    pub fn lock() -> MutexGuard<'static, Self> {
        static GUESTS: Mutex<Guests> =
            Mutex::new(Guests { process: 0, node: None, made: BTreeMap::new(), host_bytes: 0 });
        lock(&GUESTS)
    }

    /// Starts afresh in a forked child.
    fn follow_fork(&mut self) {
        if self.process != std::process::id() {
            *self = Self { process: std::process::id(), ..Self::default() };
        }
    }

    /// Collective. Finds out how the ranks share their machines, unless all know that already.
    pub fn survey(&mut self, comm: &Communicator) -> Result<()> {
        self.follow_fork();
        let is_together = comm.size() > 1;
        let mut is_known =
            [i64::from(self.node.is_some_and(|(_, was_together)| was_together || !is_together))];
        comm.all_reduce_min(&mut is_known)?;
        if is_known == [0] {
            self.node = Some((Node::survey(comm)?, is_together));
        }
        Ok(())
    }

    fn node(&mut self) -> Result<Node> {
        self.follow_fork();
        if let Some((node, _)) = self.node {
            return Ok(node);
        }
        Ok(self.node.insert((Node::survey(&gpuwrite_core::SingleProcess)?, false)).0)
    }

    /// Returns the encoder of the GPU with this `ordinal`, or else of the CPU.
    pub fn on(&mut self, ordinal: Option<usize>, options: &ContextOptions) -> Result<&'static Guest> {
        let node = self.node()?;
        let mut options = options.clone();
        options.memory = options.memory.min(MOST_MEMORY);
        let make = || Guest::new(ordinal, node, &options).map(|guest| &*Box::leak(Box::new(guest)));
        self.made.entry(ordinal).or_insert_with(make).clone()
    }

    /// Returns the encoder for a write of `bytes` bytes from a buffer of which CUDA knows `memory`, and whether
    /// that buffer is to be read on the device.
    pub fn for_write(
        &mut self,
        memory: Option<&DeviceMemory>,
        bytes: u64,
        options: &ContextOptions,
    ) -> Result<(&'static Guest, bool)> {
        let own_gpu = memory.map(DeviceMemory::ordinal);
        match memory.map(DeviceMemory::kind) {
            Some(MemoryKind::Managed) if options.device == Device::Cpu => {
                return Ok((self.on(None, options)?, false));
            }
            Some(MemoryKind::Device | MemoryKind::Managed) => return Ok((self.on(own_gpu, options)?, true)),
            Some(MemoryKind::Pinned) | None => self.host_bytes += bytes,
        }
        let node = self.node()?;
        let is_cheap = || cuda::current_ordinal().is_some() || self.host_bytes >= WORTH_STARTING_CUDA;
        let is_faster = options.device == Device::Auto
            && node.threads < AMPLE_THREADS
            && bytes >= WORTH_SENDING
            && is_cheap();
        if is_faster || options.device == Device::Cuda {
            let found =
                cuda::ordinal_for(node.local_rank).and_then(|ordinal| self.on(Some(ordinal), options));
            if found.is_ok() || options.device == Device::Cuda {
                return found.map(|guest| (guest, false));
            }
        }
        Ok((self.on(None, options)?, false))
    }
}
