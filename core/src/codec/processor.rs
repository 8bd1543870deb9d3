//! The GPU or the CPU threads that a rank computes on.

use std::sync::Arc;

use super::{Budget, CpuEncoder, Encoder, GpuEncoder};
use crate::cuda::Gpu;
use crate::error::{Error, Result};

#[derive(Clone)]
pub enum Processor {
    Gpu(Arc<Gpu>),
    Cpu(Arc<rayon::ThreadPool>),
}

impl Processor {
    pub fn gpu(&self) -> Option<&Gpu> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            Self::Cpu(_) => None,
        }
    }

    /// Returns an encoder for this processor, and a description of the processor. `why_not` is the reason
    /// why a GPU that was wanted is not used.
    pub fn encoder(&self, budget: Budget, why_not: Option<Error>) -> Result<(Box<dyn Encoder>, String)> {
        Ok(match self {
            Self::Gpu(gpu) => {
                (Box::new(GpuEncoder::new(gpu.clone(), budget)?), format!("cuda ({})", gpu.context.name()?))
            }
            Self::Cpu(threads) => {
                let why = why_not.map(|why| format!("; no GPU is used: {why}")).unwrap_or_default();
                let description = format!("cpu (threads per rank: {}{why})", threads.current_num_threads());
                (Box::new(CpuEncoder::new(threads.clone(), budget)), description)
            }
        })
    }
}

pub fn start_threads(count: usize) -> Result<Arc<rayon::ThreadPool>> {
    let threads = rayon::ThreadPoolBuilder::new().num_threads(count).thread_name(|_| "gpuwrite-codec".into());
    threads.build().map(Arc::new).map_err(|error| Error::io("start threads", error))
}
