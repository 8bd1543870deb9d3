//! A context's decoders, each made when it is first needed.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use crate::codec::Budget;
use crate::codec::decode::{CpuDecoder, Failure, Fill, Task};
use crate::context::{Processor, start_threads};
use crate::cuda::Gpu;
use crate::error::{Error, Result};
use crate::store::Io;
use crate::view::Memory;

pub(crate) struct Decoders {
    processor: Processor,
    thread_count: usize,
    budget: Budget,
    host: OnceLock<Result<(Arc<rayon::ThreadPool>, CpuDecoder)>>,
}

impl Decoders {
    pub fn new(processor: Processor, thread_count: usize, budget: Budget) -> Self {
        Self { processor, thread_count, budget, host: OnceLock::new() }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.processor.gpu()
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    fn host(&self) -> Result<&(Arc<rayon::ThreadPool>, CpuDecoder)> {
        let start = || {
            let threads = match &self.processor {
                Processor::Cpu(threads) => threads.clone(),
                Processor::Gpu(_) => start_threads(self.thread_count)?,
            };
            Ok((threads.clone(), CpuDecoder::new(threads, self.budget)))
        };
        self.host.get_or_init(start).as_ref().map_err(Error::clone)
    }

    pub fn threads(&self) -> Result<&rayon::ThreadPool> {
        Ok(&self.host()?.0)
    }

    /// The most bytes that a chunk may have, stored or decoded, to be decoded at once for `memory`.
    pub fn largest(&self, memory: Memory) -> Result<u64> {
        match memory {
            Memory::Host => Ok(self.host()?.1.largest()),
            Memory::Device => Err(Error::internal("there is no decoder for the GPU")),
        }
    }

    /// Does the fills and then the tasks, and says of each task whether the GPU decoded it.
    ///
    /// # Safety
    /// The cuts must reach only elements in `memory` that may be written, each once. The streams must be live.
    pub unsafe fn run(
        &self,
        (memory, _streams, _io): (Memory, &[*mut c_void], Io),
        fills: &[Fill],
        tasks: &[Task<'_>],
    ) -> Result<Vec<bool>, Failure> {
        match memory {
            // SAFETY: passed on from the caller.
            Memory::Host => unsafe { self.host()?.1.run(fills, tasks) }.map(|()| vec![false; tasks.len()]),
            Memory::Device => Err(Error::internal("there is no decoder for the GPU").into()),
        }
    }
}
