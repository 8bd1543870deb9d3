//! The tables that the kernels and nvCOMP get for a wave.

use std::mem::offset_of;
use std::ops::Range;

use super::content::Recognised;
use super::predicted::Unpredictions;
use super::route::DecodeRoute;
use super::scatter::{Decoded, Scatters};
use super::waves::{PlacedTask, Wave};
use crate::codec::decode::Task;
use crate::codec::gpu::{StoredContent, segments};
use crate::cuda::abi::{
    GW_AS_ZLIB, GW_BY_SEGMENTS, GW_SHUFFLED, GW_STREAM_ALIGNMENT, GwRoute, GwStream, GwUnprediction,
};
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
    /// The predicted chunks. This table comes first in the wave's memory for tables, and has space for all of
    /// the wave's tasks.
    pub unpredictions: Unpredictions,
    /// The deflate streams, whose table comes second.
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
            output += wave.decoded_share(task);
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
                decoded.route_dev = self.route_of_next_stream(wave, base);
                self.add_stream(member.task, input + stream.start..input + stream.end, route, decoded);
            }
            (StoredContent::Predicted { header, start, route }, DecodeRoute::Predicted { .. })
                if u64::from(header.head.element_bytes) == element_bytes
                    && u64::from(header.head.elements) * element_bytes == task.bytes
                    && !in_planes =>
            {
                let input = input + start;
                if u32::from(header.head.method) == GW_SHUFFLED {
                    decoded.in_planes = true;
                    decoded.route_dev = self.route_of_next_stream(wave, base);
                    self.add_stream(
                        member.task,
                        input..input + u64::from(header.stream_bytes[0]),
                        route,
                        decoded,
                    );
                    return Some(decoded);
                }
                let entry = self.unpredictions.all.len() * size_of::<GwUnprediction>()
                    + offset_of!(GwUnprediction, route);
                decoded.route_dev = base + wave.uploaded + entry as u64;
                let streams_dev = self.next_stream(wave, base);
                for stream in self.unpredictions.add(member.task, task, header, output, streams_dev)? {
                    let stored = input + stream.stored.start..input + stream.stored.end;
                    let route = if stored.start.is_multiple_of(GW_STREAM_ALIGNMENT.into()) {
                        route
                    } else {
                        GW_AS_ZLIB
                    };
                    let bytes =
                        Decoded { address: stream.output, bytes: stream.bytes, element_bytes: 1, ..decoded };
                    self.add_stream(member.task, stored, route, bytes);
                }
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

    /// Returns the device address of the entry that the next stream will have.
    fn next_stream(&self, wave: &Wave, base: u64) -> u64 {
        base + wave.uploaded + wave.unprediction_bytes() + size_of_val(&self.streams[..]) as u64
    }

    fn route_of_next_stream(&self, wave: &Wave, base: u64) -> u64 {
        self.next_stream(wave, base) + offset_of!(GwStream, route) as u64
    }

    /// Adds the deflate stream at the device addresses `stored`, which inflates to `output`.
    fn add_stream(&mut self, task: usize, stored: Range<u64>, route: GwRoute, output: Decoded) {
        let planes = if output.in_planes { output.element_bytes } else { 1 };
        self.owners.push(task);
        self.streams.push(GwStream {
            stream_dev: stored.start,
            output_dev: output.address,
            stream_bytes: (stored.end - stored.start) as u32,
            output_bytes: output.bytes as u32,
            planes: planes as u32,
            first_slice: self.slices,
            route,
            ..GwStream::default()
        });
        if route == GW_BY_SEGMENTS {
            self.slices += segments(output.bytes / planes, planes as usize) as u32;
        }
    }

    fn add_item(&mut self, task: usize, input: u64, input_bytes: u64, output: u64, output_bytes: u64) {
        self.owners.push(task);
        self.items.inputs.push(input);
        self.items.input_bytes.push(input_bytes);
        self.items.outputs.push(output);
        self.items.output_bytes.push(output_bytes);
    }
}
