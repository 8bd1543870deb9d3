//! Decodes stored chunks to elements on the GPU.
//!
//! The chunks are divided into waves, which take turns in a few slots. While the threads read one wave into a
//! slot's pinned memory, the other slots' streams upload and decode their waves. A chunk that the GPU
//! declines, for damage or any other reason, is decoded by the CPU in a second pass, so the CPU words every
//! fault.
//!
//! `route` has the ways to decode a chunk, and `waves` chooses among them and plans the waves.
//! `slot` runs one wave, for which
//! `load` reads the chunks, `content` looks into them, and `work`, `predicted` and `scatter` build the tables.

mod content;
mod load;
mod predicted;
mod route;
mod scatter;
mod slot;
mod waves;
mod work;

use std::sync::Arc;

use self::load::DecodeCall;
use self::route::DecodeRoute;
use self::slot::{Slot, TaskOutcome};
use self::waves::WaveLimits;
use crate::buffer::{Cut, Streams};
use crate::codec::Budget;
use crate::codec::decode::{Failure, Fill, FilterPipeline, Task};
use crate::cuda::{Event, Gpu};
use crate::error::Result;
use crate::storage::Stored;

/// The alignment of every part of a wave's memory.
const ALIGNMENT: u64 = 16;
/// The number of stored bytes below which waking the threads takes longer than they save.
const LEAST_FOR_THREADS: u64 = 256 << 10;

pub(in crate::codec) struct GpuDecoder {
    gpu: Arc<Gpu>,
    threads: Arc<rayon::ThreadPool>,
    limits: WaveLimits,
    slots: Vec<Slot>,
}

/// Runs `work` in the pool `threads`. If the caller is a pool's thread, a new thread does the waiting,
/// because the caller would take up its pool's jobs meanwhile. One of those jobs could be a read, which would
/// wait for ever for the decoder that the caller holds.
fn run_in<T: Send>(threads: &rayon::ThreadPool, work: impl FnOnce() -> T + Send) -> T {
    if rayon::current_thread_index().is_none() {
        return threads.install(work);
    }
    let outcome = std::thread::scope(|scope| scope.spawn(|| threads.install(work)).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl GpuDecoder {
    pub fn new(gpu: Arc<Gpu>, threads: Arc<rayon::ThreadPool>, budget: Budget) -> Result<Self> {
        let limits = WaveLimits::new(budget, threads.current_num_threads());
        let slots = (0..WaveLimits::SLOTS).map(|_| Slot::new(&gpu.context)).collect::<Result<_>>()?;
        Ok(Self { gpu, threads, limits, slots })
    }

    /// Returns the most bytes that a task's chunk may have, stored or decoded.
    pub fn largest(&self) -> u64 {
        self.limits.largest()
    }

    /// Does `fills` and then `tasks`, after the work that is queued on `streams`. Nothing is left running on
    /// return. Returns for each task whether the GPU decoded it. `direct` asks for cuFile.
    pub fn run(
        &mut self,
        streams: &Streams,
        fills: &[Fill<'_>],
        tasks: &[Task<'_>],
        direct: bool,
    ) -> Result<Vec<bool>, Failure> {
        let callers = streams.mark(&self.gpu)?;
        self.fill(&callers, fills)?;
        let routes = waves::choose(&self.gpu, &self.limits, tasks);
        let mut outcomes = vec![TaskOutcome::Declined; tasks.len()];
        self.pass(&callers, tasks, routes.into_iter().enumerate().collect(), direct, &mut outcomes)?;
        let declined = (0..tasks.len()).filter(|&task| outcomes[task] == TaskOutcome::Declined);
        let declined = declined.map(|task| (task, DecodeRoute::Cpu)).collect();
        self.pass(&callers, tasks, declined, false, &mut outcomes)?;
        let count = |outcome| outcomes.iter().filter(|&&other| other == outcome).count();
        log::trace!(
            "chunks decoded by segments: {}, as whole streams: {}, by nvCOMP: {}, by the CPU: {}",
            count(TaskOutcome::BySegments),
            count(TaskOutcome::AsStream),
            count(TaskOutcome::ByNvcomp),
            count(TaskOutcome::ByCpu)
        );
        Ok(outcomes.iter().map(|&outcome| outcome != TaskOutcome::ByCpu).collect())
    }

    /// Returns for each task whether its chunk is a stream from our GPU encoder with every bit in order.
    /// False does not mean that a chunk is damaged. The tasks' cuts are ignored.
    pub fn check(&mut self, tasks: &[Task<'_>]) -> Result<Vec<bool>> {
        let tasks: Vec<Task<'_>> = tasks.iter().map(|task| Task { cuts: &[], ..*task }).collect();
        let routes = waves::choose(&self.gpu, &self.limits, &tasks).into_iter().enumerate();
        let ours = routes.filter(|&(_, route)| route.is_by_segments()).collect();
        let mut outcomes = vec![TaskOutcome::Declined; tasks.len()];
        match self.pass(&[], &tasks, ours, false, &mut outcomes) {
            Err(Failure::Other(error)) => Err(error),
            _ => Ok(outcomes.iter().map(|&outcome| outcome == TaskOutcome::BySegments).collect()),
        }
    }

    /// Does the fills. Each is run as a chunk of one element, with cuts whose strides in the chunk are 0.
    fn fill(&mut self, callers: &[Event], fills: &[Fill<'_>]) -> Result<(), Failure> {
        const MOST_ELEMENTS: u64 = 1 << 27;
        let mut parts: Vec<(FilterPipeline, Vec<Cut<'_>>)> = Vec::with_capacity(fills.len());
        for Fill { cut, .. } in fills {
            parts.push((FilterPipeline::unfiltered(cut.element_bytes()), cut.split(MOST_ELEMENTS).collect()));
        }
        let tasks: Vec<Task<'_>> = (fills.iter().zip(&parts))
            .map(|(fill, (pipeline, cuts))| {
                let stored = Stored::Memory(&fill.pattern[..pipeline.element_bytes]);
                Task { pipeline, stored, mask: 0, bytes: stored.size(), cuts }
            })
            .collect();
        let routes = (0..tasks.len()).map(|task| (task, DecodeRoute::Plain)).collect();
        self.pass(callers, &tasks, routes, false, &mut vec![TaskOutcome::Declined; tasks.len()])
    }

    /// Decodes the tasks that `routes` lists, each by its route, and notes their outcomes.
    fn pass(
        &mut self,
        callers: &[Event],
        tasks: &[Task<'_>],
        routes: Vec<(usize, DecodeRoute)>,
        direct: bool,
        outcomes: &mut [TaskOutcome],
    ) -> Result<(), Failure> {
        let plan = self.limits.plan(tasks, routes);
        if plan.waves.is_empty() {
            return Ok(());
        }
        slot::trim(&mut self.slots, &plan, self.limits.memory);
        let slots = &mut self.slots[..plan.slots];
        let buffers = slots.iter().map(|_| self.gpu.take(plan.device_bytes)).collect::<Result<Vec<_>>>()?;
        // Work on the GPU's main stream may still be using a buffer from the pool.
        let pool_is_free = self.gpu.stream.mark()?;
        let is_parallel = plan.waves.iter().map(|wave| wave.uploaded).sum::<u64>() >= LEAST_FOR_THREADS;
        let call = DecodeCall { gpu: &self.gpu, tasks, callers, direct, is_parallel };

        let mut all_waves = || {
            for turn in 0..plan.waves.len() + plan.slots {
                let (slot, buffer) = (&mut slots[turn % plan.slots], &buffers[turn % plan.slots]);
                match turn.checked_sub(plan.slots) {
                    Some(earlier) => slot.finish(&plan.waves[earlier], outcomes)?,
                    None => slot.prepare(&self.gpu.context, plan.host_bytes, &pool_is_free)?,
                }
                if let Some(wave) = plan.waves.get(turn) {
                    // SAFETY: every slot is finished in a later turn, or abandoned below.
                    unsafe { slot.start(&call, wave, buffer) }?;
                }
            }
            Ok(())
        };
        let done = if is_parallel { run_in(&self.threads, all_waves) } else { all_waves() };
        done.inspect_err(|_| slots.iter().for_each(Slot::abandon))
    }
}
