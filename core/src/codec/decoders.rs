//! A context's decoders, each made when it is first needed.

use std::sync::{Arc, Mutex, OnceLock};

use super::decode::{CpuDecoder, Failure, Fill, Task};
use super::gpu::GpuDecoder;
use super::{Budget, Processor, start_threads};
use crate::buffer::Streams;
use crate::cuda;
use crate::cuda::{Gpu, Memory};
use crate::error::{Error, Result};
use crate::system::lock;

pub(crate) struct Decoders {
    processor: Option<Processor>,
    thread_count: usize,
    budget: Budget,
    host: OnceLock<Result<(Arc<rayon::ThreadPool>, CpuDecoder)>>,
    device: Mutex<Option<GpuDecoder>>,
}

/// The kind of memory that a batch's elements go to, and the streams and the I/O method for getting there.
#[derive(Clone, Copy)]
pub(crate) struct Delivery<'w> {
    pub memory: Memory,
    pub streams: &'w Streams,
    /// Whether cuFile is asked for.
    pub is_direct: bool,
}

impl Decoders {
    /// Sets up the decoders. They share the threads of a CPU `processor`, and otherwise start
    /// `thread_count` threads of their own.
    pub fn new(processor: Option<Processor>, thread_count: usize, budget: Budget) -> Self {
        Self { processor, thread_count, budget, host: OnceLock::new(), device: Mutex::new(None) }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.processor.as_ref()?.gpu()
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    fn host(&self) -> Result<&(Arc<rayon::ThreadPool>, CpuDecoder)> {
        let start = || {
            let threads = match &self.processor {
                Some(Processor::Cpu(threads)) => threads.clone(),
                _ => start_threads(self.thread_count)?,
            };
            Ok((threads.clone(), CpuDecoder::new(threads, self.budget)))
        };
        self.host.get_or_init(start).as_ref().map_err(Error::clone)
    }

    pub fn threads(&self) -> Result<&rayon::ThreadPool> {
        Ok(&self.host()?.0)
    }

    /// Runs `work` with the GPU's decoder. Threads that call this take turns.
    pub(super) fn on_gpu<T>(&self, work: impl FnOnce(&mut GpuDecoder) -> T) -> Result<T> {
        let Some(Processor::Gpu(gpu)) = &self.processor else {
            return Err(Error::internal("there is no GPU"));
        };
        let mut slot = lock(&self.device);
        let decoder = match &mut *slot {
            Some(decoder) => decoder,
            none => none.insert(GpuDecoder::new(gpu.clone(), self.host()?.0.clone(), self.budget)?),
        };
        Ok(work(decoder))
    }

    /// Returns the most bytes that a chunk may have, stored or decoded, to be decoded in one piece for
    /// `memory`.
    pub fn largest(&self, memory: Memory) -> Result<u64> {
        match memory {
            Memory::Host => Ok(self.host()?.1.largest()),
            Memory::Device => self.on_gpu(|decoder| decoder.largest()),
        }
    }

    /// Does the fills and then the tasks. Returns, for each task, whether the GPU decoded it.
    pub fn run(
        &self,
        delivery: Delivery<'_>,
        fills: &[Fill<'_>],
        tasks: &[Task<'_>],
    ) -> Result<Vec<bool>, Failure> {
        if delivery.memory == Memory::Device {
            return self.on_gpu(|decoder| decoder.run(delivery.streams, fills, tasks, delivery.is_direct))?;
        }
        if delivery.is_direct {
            cuda::do_without_cufile("the destination is on the host");
        }
        self.host()?.1.run(fills, tasks).map(|()| vec![false; tasks.len()])
    }
}
