//! The ranks that run a tool, with their context. No other part of a job looks inside a context.

use std::collections::BTreeSet;
use std::fmt;

use gpuwrite_core::codec::{Budget, Encoder, Processor};
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::context::{Context, ContextOptions};
use gpuwrite_core::error::Result;
use gpuwrite_core::report::count;
use gpuwrite_core::system::signals::Stop;

pub(super) struct JobRanks {
    pub context: Context,
    /// This rank's number.
    pub rank: usize,
    pub size: usize,
    pub budget: Budget,
    /// The GPU or the CPU threads of this rank.
    pub processor: Processor,
    /// The different devices of all ranks: whether each is a GPU, and its description.
    devices: BTreeSet<(bool, String)>,
}

impl JobRanks {
    /// Collective. Makes a context for the ranks of `comm`.
    pub fn start(comm: Box<Communicator<'static>>, options: &ContextOptions) -> Result<Self> {
        let context = Context::on(comm, options)?;
        let engine = context.engine();
        let mine = (engine.processor.gpu().is_some(), engine.device.clone());
        Ok(Self {
            context: context.clone(),
            rank: engine.comm.rank(),
            size: engine.comm.size(),
            budget: engine.budget,
            processor: engine.processor.clone(),
            devices: BTreeSet::from_iter(engine.comm.share("starting", Ok(mine))?),
        })
    }

    /// Lends the communicator to `work`, which must make no call on the context or its files.
    pub fn with_comm<T>(&self, work: impl FnOnce(&Communicator<'_>) -> T) -> T {
        work(&*self.context.engine().comm)
    }

    /// Lends the encoder to `work`, which must make no call on the context or its files.
    pub fn with_encoder<T>(&self, work: impl FnOnce(&mut dyn Encoder) -> T) -> T {
        work(&mut *self.context.engine().encoder)
    }

    /// Returns whether any rank had caught SIGTERM by the start of the last call on a file.
    pub fn is_terminated(&self) -> bool {
        self.context.engine().stop == Stop::Now
    }

    /// Returns the kind of device: `cuda`, `cpu`, or `mixed` where ranks differ.
    pub fn device_kind(&self) -> &'static str {
        match self.devices.iter().filter(|(is_gpu, _)| *is_gpu).count() {
            0 => "cpu",
            gpus if gpus == self.devices.len() => "cuda",
            _ => "mixed",
        }
    }

    pub fn describe_devices(&self) -> String {
        Vec::from_iter(self.devices.iter().map(|(_, description)| &description[..])).join(" and ")
    }
}

impl fmt::Display for JobRanks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", count(self.size as u64, "rank"), self.describe_devices())
    }
}
