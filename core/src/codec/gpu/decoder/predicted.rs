//! Tells the kernels of `kernels/unpredict.cuh` how to decode a wave's predicted chunks.

use std::collections::BTreeSet;
use std::ops::Range;

use super::ALIGNMENT;
use crate::codec::decode::Task;
use crate::codec::gpu::{self, WARPS};
use crate::cuda::abi::{GW_MOST_STREAMS, GW_UNPREDICT_TILE, GwPredictedHeader, GwStream, GwUnprediction};

/// The most bytes that a chunk adds to a wave's tables, apart from its scatters.
pub(super) const TABLE_BYTES: u64 =
    (size_of::<GwUnprediction>() + GW_MOST_STREAMS as usize * size_of::<GwStream>()) as u64;

fn elements(task: &Task<'_>) -> u64 {
    task.bytes / task.pipeline.element_bytes as u64
}

/// Returns the most segments that a chunk's streams have.
pub(super) fn segments(task: &Task<'_>) -> u64 {
    gpu::segments(elements(task), task.pipeline.element_bytes + 1)
}

/// Returns the size of a chunk's counts of escapes. A tile has over half of the most elements.
fn count_bytes(elements: u64) -> u64 {
    (elements.div_ceil(u64::from(GW_UNPREDICT_TILE) / 2) * WARPS * size_of::<u32>() as u64)
        .next_multiple_of(ALIGNMENT)
}

/// Returns the space that a chunk has for its counts and its inflated streams. Our encoders make no streams that
/// together are longer than the elements.
pub(super) fn workspace_bytes(task: &Task<'_>) -> u64 {
    count_bytes(elements(task))
        + task.bytes.next_multiple_of(ALIGNMENT)
        + u64::from(GW_MOST_STREAMS) * ALIGNMENT
}

/// Returns the elements of a tile and the number of near differences, of which a tile has whole periods.
fn tiling(header: &GwPredictedHeader) -> (u32, u32) {
    let (elements, most) = (header.head.elements, u64::from(GW_UNPREDICT_TILE));
    let differences = header.differences.iter().take_while(|difference| difference.length > 0);
    if u64::from(elements) <= most {
        return (elements, differences.count() as u32);
    }
    let mut period = 1;
    let mut near = 0;
    for difference in differences {
        let own = u64::from(difference.stride) * u64::from(difference.length);
        if own > most || own % period != 0 {
            break;
        }
        period = own;
        near += 1;
    }
    ((most / period * period) as u32, near)
}

/// One of a chunk's streams that has to be inflated.
pub(super) struct Inflated {
    /// The stream's place after the chunk's header.
    pub stored: Range<u64>,
    pub output: u64,
    pub bytes: u64,
}

/// The table for the launches that follow the inflating of a wave's streams.
#[derive(Default)]
pub(super) struct Unpredictions {
    pub all: Vec<GwUnprediction>,
    /// The task of each entry.
    pub owners: Vec<usize>,
    pub blocks: u32,
    pub element_sizes: BTreeSet<u8>,
    /// The most far differences that a chunk has.
    pub far: u32,
}

impl Unpredictions {
    /// Adds the chunk of task `owner`, and returns its streams, whose entries must follow each other from
    /// `streams_dev` on. Its elements go to `output`, after which it has its workspace. Returns `None` for a
    /// chunk that none of our encoders would make, and which is left to the CPU.
    pub fn add(
        &mut self,
        owner: usize,
        task: &Task<'_>,
        header: GwPredictedHeader,
        output: u64,
        streams_dev: u64,
    ) -> Option<Vec<Inflated>> {
        /// The size of a zlib stream's header and checksum.
        const FRAMING: u32 = 6;
        let head = header.head;
        let (tile, near) = tiling(&header);
        let counts_dev = output + task.bytes.next_multiple_of(ALIGNMENT);
        let mut entry = GwUnprediction {
            header,
            streams_dev,
            counts_dev,
            output_dev: output,
            first_block: self.blocks,
            tile,
            near,
            ..GwUnprediction::default()
        };

        let mut streams = Vec::new();
        let mut next = counts_dev + count_bytes(head.elements.into());
        let mut start = 0;
        for (index, &size) in header.stream_bytes.iter().enumerate().filter(|(_, size)| **size > 0) {
            let symbols = (u64::from(head.elements) * u64::from(head.symbol_bits)).div_ceil(8);
            let bytes = if index == 0 { symbols } else { head.escapes.into() };
            if bytes == 0 || size <= FRAMING {
                return None;
            }
            streams.push(Inflated { stored: start..start + u64::from(size), output: next, bytes });
            entry.bytes_dev[index] = next;
            start += u64::from(size);
            next += bytes.next_multiple_of(ALIGNMENT);
        }
        let count = header.differences.iter().filter(|difference| difference.length > 0).count();
        let has_gap = header.differences[..count].iter().any(|difference| difference.length == 0);
        if has_gap || next > counts_dev + workspace_bytes(task) {
            return None;
        }

        entry.stream_count = streams.len() as u32;
        self.all.push(entry);
        self.owners.push(owner);
        self.blocks += head.elements.div_ceil(tile);
        self.element_sizes.insert(head.element_bytes);
        self.far = self.far.max(count as u32 - near);
        Some(streams)
    }
}
