//! The tables that the kernels and nvCOMP get for a wave.

use super::content::Recognised;
use super::route::DecodeRoute;
use super::scatter::{Decoded, Scatters};
use super::waves::{ALIGNMENT, PlacedTask, Wave, segments};
use crate::codec::decode::Task;
use crate::codec::gpu::StoredContent;
use crate::cuda::abi::{GW_BY_SEGMENTS, GwStream};
use crate::layout::{CopyAxis, StridedCopy};

/// nvCOMP's inputs.
#[derive(Default)]
pub(super) struct Items {
    pub inputs: Vec<u64>,
    pub input_bytes: Vec<u64>,
    pub outputs: Vec<u64>,
    pub output_bytes: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Work {
    /// The deflate streams. This table comes first in the wave's memory for tables.
    pub streams: Vec<GwStream>,
    pub slices: u32,
    pub items: Items,
    /// The task of each stream, or of each item.
    pub owners: Vec<usize>,
    /// The copies that take uncompressed blocks to their places in their chunks.
    pub copies: Scatters,
    pub scatters: Scatters,
    /// The tasks that are not declined so far.
    pub taken: Vec<usize>,
}

impl Work {
    /// Builds the tables for a wave whose memory on the device starts at `base`.
    pub fn of(wave: &Wave, tasks: &[Task<'_>], loaded: Vec<Option<Recognised>>, base: u64) -> Self {
        let mut work = Self::default();
        let mut output = base + wave.uploaded + wave.tables;
        for (member, loaded) in wave.members.iter().zip(loaded) {
            let task = &tasks[member.task];
            if let Some(decoded) =
                loaded.and_then(|loaded| work.add(wave, member, task, loaded, base, output))
            {
                task.cuts.iter().for_each(|cut| {
                    work.scatters.add(decoded, cut.on_device(task.bytes, task.pipeline.element_bytes))
                });
                work.taken.push(member.task);
            }
            output += task.bytes.next_multiple_of(ALIGNMENT);
        }
        work
    }

    /// Adds a chunk to the tables. Declines a chunk that the wave has no space for, which can happen because
    /// the route was chosen by looking at another chunk.
    fn add(
        &mut self,
        wave: &Wave,
        member: &PlacedTask,
        task: &Task<'_>,
        Recognised { content, codec, in_planes }: Recognised,
        base: u64,
        output: u64,
    ) -> Option<Decoded> {
        let input = base + member.offset;
        let element_bytes = task.pipeline.element_bytes as u64;
        let swap = if wave.route == DecodeRoute::Cpu { 0 } else { task.pipeline.swap as u64 };
        let mut decoded =
            Decoded { address: output, bytes: task.bytes, element_bytes, in_planes, swap, route_dev: 0 };
        let is_routed = wave.route.nvcomp_codec() == Some(codec);
        match (content, wave.route) {
            (StoredContent::Plain, _) => decoded.address = input,
            (StoredContent::Deflate { stream, route }, DecodeRoute::Segments | DecodeRoute::Stream) => {
                let entry =
                    self.streams.len() * size_of::<GwStream>() + std::mem::offset_of!(GwStream, route);
                decoded.route_dev = base + wave.uploaded + entry as u64;
                self.owners.push(member.task);
                self.streams.push(GwStream {
                    stream_dev: input + stream.start,
                    output_dev: output,
                    stream_bytes: (stream.end - stream.start) as u32,
                    output_bytes: task.bytes as u32,
                    planes: element_bytes as u32,
                    first_slice: self.slices,
                    route,
                    ..GwStream::default()
                });
                self.slices += if route == GW_BY_SEGMENTS { segments(task) as u32 } else { 0 };
            }
            (StoredContent::Frame(frame), DecodeRoute::Frame { .. }) if is_routed => {
                self.add_item(member.task, input + frame.start, frame.end - frame.start, output, task.bytes);
            }
            (StoredContent::Blocks(blocks), DecodeRoute::Blocks { .. })
                if is_routed && blocks.len() as u64 <= wave.route.streams(task) =>
            {
                let mut to = output;
                for (block, bytes) in blocks {
                    let (address, size) = (input + block.start, block.end - block.start);
                    if size == bytes {
                        let raw = Decoded {
                            address,
                            bytes,
                            element_bytes: 1,
                            in_planes: false,
                            swap: 0,
                            ..decoded
                        };
                        self.copies
                            .add(raw, &StridedCopy::new(0, to, [CopyAxis { length: bytes, from: 1, to: 1 }]));
                    } else {
                        self.add_item(member.task, address, size, to, bytes);
                    }
                    to += bytes;
                }
            }
            _ => return None,
        }
        Some(decoded)
    }

    fn add_item(&mut self, task: usize, input: u64, input_bytes: u64, output: u64, output_bytes: u64) {
        self.owners.push(task);
        self.items.inputs.push(input);
        self.items.input_bytes.push(input_bytes);
        self.items.outputs.push(output);
        self.items.output_bytes.push(output_bytes);
    }
}
