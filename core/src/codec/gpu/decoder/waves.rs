//! Divides a read into waves that fit the working memory.

use super::route::DecodeRoute;
use super::scatter::Scatters;
use super::{ALIGNMENT, predicted};
use crate::codec::decode::Task;
use crate::codec::{Budget, gpu};
use crate::cuda::Gpu;
use crate::cuda::abi::{GW_MOST_STREAM_BYTES, GwSlice, GwStream, GwUnprediction};

/// The most bytes that aligning a wave's tables can add.
const PADDING: u64 = 16 * ALIGNMENT;
/// The bytes that one item takes in nvCOMP's six arrays.
const ITEM_BYTES: u64 = 6 * size_of::<u64>() as u64;

/// A task's place in its wave.
pub(super) struct PlacedTask {
    pub task: usize,
    /// The offset in the wave's memory of the chunk's stored bytes, or of its elements if the CPU decodes it.
    pub offset: u64,
    pub size: u64,
}

/// Tasks of one route that are uploaded and decoded together. On both the host and the device, a wave's
/// memory has `uploaded` bytes of chunks and then `tables`. On the device, the `decoded` chunks and the
/// `scratch` space follow.
pub(super) struct Wave {
    pub route: DecodeRoute,
    pub members: Vec<PlacedTask>,
    pub uploaded: u64,
    pub tables: u64,
    pub decoded: u64,
    pub scratch: u64,
}

impl Wave {
    fn new(route: DecodeRoute) -> Self {
        Self { route, members: Vec::new(), uploaded: 0, tables: PADDING, decoded: 0, scratch: 0 }
    }

    /// Returns what a task adds to `uploaded`, `tables`, `decoded` and `scratch`.
    fn shares(task: &Task<'_>, route: DecodeRoute) -> [u64; 4] {
        let (uploaded, decoded, scratch) = match route {
            DecodeRoute::Cpu => (task.bytes, 0, 0),
            DecodeRoute::Plain => (task.stored.size(), 0, 0),
            DecodeRoute::Blocks { .. } => (task.stored.size(), task.bytes, 0),
            DecodeRoute::Frame { scratch, .. } => (task.stored.size(), task.bytes, scratch),
            DecodeRoute::Predicted { .. } => {
                let decoded = task.bytes.next_multiple_of(ALIGNMENT) + predicted::workspace_bytes(task);
                (task.stored.size(), decoded, predicted::segments(task) * size_of::<GwSlice>() as u64)
            }
            DecodeRoute::Segments | DecodeRoute::Stream => {
                (task.stored.size(), task.bytes, segments(task) * size_of::<GwSlice>() as u64)
            }
        };
        [uploaded, table_bytes(task, route), decoded, scratch].map(|bytes| bytes.next_multiple_of(ALIGNMENT))
    }

    /// Returns the bytes that a task has among the `decoded` chunks.
    pub fn decoded_share(&self, task: &Task<'_>) -> u64 {
        Self::shares(task, self.route)[2]
    }

    /// Returns the space of the table of predicted chunks.
    pub fn unprediction_bytes(&self) -> u64 {
        let entries =
            if matches!(self.route, DecodeRoute::Predicted { .. }) { self.members.len() } else { 0 };
        ((entries * size_of::<GwUnprediction>()) as u64).next_multiple_of(ALIGNMENT)
    }

    fn host_bytes(&self) -> u64 {
        self.uploaded + self.tables
    }

    fn device_bytes(&self) -> u64 {
        self.host_bytes() + self.decoded + self.scratch
    }
}

pub(super) struct WavePlan {
    pub waves: Vec<Wave>,
    /// The number of waves that are under way at once. Each has `host_bytes` and `device_bytes` of memory.
    pub slots: usize,
    pub host_bytes: u64,
    pub device_bytes: u64,
}

pub(super) struct WaveLimits {
    /// The memory for all slots together, on the device and again on the host. The rest of the budget is left
    /// to writes and to the threads.
    pub memory: u64,
    pub threads: u64,
}

impl WaveLimits {
    pub const SLOTS: usize = 4;
    /// The bounds on the number of bytes that a wave aims to upload: enough to keep the threads busy, and few
    /// enough that little is left to do when the last wave has been read.
    const UPLOAD: (u64, u64) = (4 << 20, 32 << 20);
    /// The number of compressed streams that fill a large GPU, in all slots together.
    const STREAMS: u64 = 512;

    pub fn new(budget: Budget, threads: usize) -> Self {
        Self { memory: budget.0 / 2, threads: threads as u64 }
    }

    pub fn largest(&self) -> u64 {
        (self.memory / 2).min(GW_MOST_STREAM_BYTES.into())
    }

    fn slot_bytes(&self) -> u64 {
        (self.memory / Self::SLOTS as u64).min(GW_MOST_STREAM_BYTES.into())
    }

    /// Returns how many such tasks the memory holds.
    pub fn at_once(&self, task: &Task<'_>, route: DecodeRoute) -> u64 {
        self.memory / Wave::shares(task, route).iter().sum::<u64>()
    }

    pub fn plan(&self, tasks: &[Task<'_>], mut routes: Vec<(usize, DecodeRoute)>) -> WavePlan {
        routes.sort_by_key(|&(_, route)| route);
        let total: u64 = routes.iter().map(|&(task, _)| tasks[task].stored.size()).sum();
        let upload = (total / 8).clamp(Self::UPLOAD.0, Self::UPLOAD.1);
        let mut waves: Vec<Wave> = Vec::new();
        for (index, route) in routes {
            let task = &tasks[index];
            let shares = Wave::shares(task, route);
            let wanted = match route {
                DecodeRoute::Cpu => self.threads,
                _ if route.is_serial() => (Self::STREAMS / Self::SLOTS as u64).div_ceil(route.streams(task)),
                _ => 1,
            };
            let has_space = |wave: &Wave| {
                wave.route == route
                    && wave.device_bytes() + shares.iter().sum::<u64>() <= self.slot_bytes()
                    && (wave.host_bytes() + shares[0] + shares[1] <= upload
                        || (wave.members.len() as u64) < wanted)
            };
            let mut wave = waves.pop_if(|wave| has_space(wave)).unwrap_or_else(|| Wave::new(route));
            let size = if route == DecodeRoute::Cpu { task.bytes } else { task.stored.size() };
            wave.members.push(PlacedTask { task: index, offset: wave.uploaded, size });
            let parts = [&mut wave.uploaded, &mut wave.tables, &mut wave.decoded, &mut wave.scratch];
            parts.into_iter().zip(shares).for_each(|(part, share)| *part += share);
            waves.push(wave);
        }

        // The sizes are rounded to a few values, so that the next read finds the same buffers.
        let most = |bytes: fn(&Wave) -> u64| {
            let most = waves.iter().map(bytes).max().unwrap_or(1);
            most.max(1 << 20).next_power_of_two().min(self.slot_bytes()).max(most)
        };
        let (host_bytes, device_bytes) = (most(Wave::host_bytes), most(Wave::device_bytes));
        let slots = ((self.memory / device_bytes) as usize).clamp(1, Self::SLOTS).min(waves.len());
        WavePlan { waves, slots, host_bytes, device_bytes }
    }
}

/// Roughly how many times as long as a CPU thread the GPU takes over one stream that it cannot divide. The
/// GPU makes up for that by decoding hundreds at once.
const SLOWER_PER_STREAM: u64 = 4;

/// Chooses the route of each task.
pub(super) fn choose(gpu: &Gpu, limits: &WaveLimits, tasks: &[Task<'_>]) -> Vec<DecodeRoute> {
    let mut routes = Vec::with_capacity(tasks.len());
    for alike in
        tasks.chunk_by(|a, b| std::ptr::eq(a.pipeline, b.pipeline) && (a.mask, a.bytes) == (b.mask, b.bytes))
    {
        routes.extend(std::iter::repeat_n(
            DecodeRoute::of(gpu, &alike[0]).unwrap_or(DecodeRoute::Cpu),
            alike.len(),
        ));
    }
    let serial = || routes.iter().zip(tasks).filter(|(route, _)| route.is_serial());
    let streams: u64 = serial().map(|(route, task)| route.streams(task)).sum();
    for (route, task) in routes.iter_mut().zip(tasks).filter(|(route, _)| route.is_serial()) {
        let at_once = streams.min(limits.at_once(task, *route) * route.streams(task));
        if at_once < SLOWER_PER_STREAM * limits.threads {
            *route = DecodeRoute::Cpu;
        }
    }
    routes
}

/// Returns the number of segments that a chunk has, if our GPU encoder made it.
fn segments(task: &Task<'_>) -> u64 {
    gpu::segments(task.bytes / task.pipeline.element_bytes as u64, task.pipeline.element_bytes)
}

/// Returns the most bytes that a task adds to the tables.
fn table_bytes(task: &Task<'_>, route: DecodeRoute) -> u64 {
    let of_stream = match route {
        DecodeRoute::Plain | DecodeRoute::Cpu => 0,
        DecodeRoute::Segments | DecodeRoute::Stream => size_of::<GwStream>() as u64,
        DecodeRoute::Predicted { .. } => predicted::TABLE_BYTES,
        DecodeRoute::Frame { .. } => ITEM_BYTES,
        DecodeRoute::Blocks { .. } => ITEM_BYTES.max(Scatters::BYTES_EACH),
    };
    of_stream * route.streams(task) + task.cuts.len() as u64 * Scatters::BYTES_EACH
}
