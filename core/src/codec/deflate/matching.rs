//! What matches add to the deflate encoder: the distances to try, and scratch space for segments. The encoder
//! looks for matches at high effort, and in chunks that are not shuffled.

use crate::codec::gpu::Tables;
use crate::codec::{ChunkFormat, Effort};
use crate::cuda::abi::{GW_DISTANCES, GW_SEGMENT_BYTES, GW_UNIT_BYTES, GwFormat, GwMatching};

pub(super) type Distances = [u32; GW_DISTANCES as usize];

/// Returns the distances to try in a chunk's byte planes. Returns `None` at normal effort.
pub(super) fn distances(format: &ChunkFormat) -> Option<Distances> {
    if format.effort != Effort::High || !format.codec.has_effort() || format.lattice().is_some() {
        return None;
    }
    to_neighbours(format, 1)
}

/// Returns the distances to an element's nearest neighbours in a chunk, the most promising first. `spacing` is
/// the distance from one element to the next.
pub(super) fn to_neighbours(format: &ChunkFormat, spacing: u64) -> Option<Distances> {
    let lengths = format.shape.iter().skip(1).rev().filter(|length| **length > 1);
    let strides: Vec<u64> = lengths
        .scan(1, |stride, length| {
            *stride *= length;
            Some(*stride)
        })
        .take(3)
        .collect();
    let diagonals = strides.first().into_iter().flat_map(|row| [2 * row, row - 1, row + 1]);
    let nearest = [1].into_iter().chain(strides.iter().copied()).map(|elements| elements * spacing);
    let farther = diagonals.chain(2..).map(|elements| elements * spacing);
    // The distance of one byte serves for runs within an element.
    let mut candidates = nearest.chain([1]).chain(farther);
    let mut chosen = Distances::default();
    for index in 0..chosen.len() {
        let is_new =
            |distance: &u64| *distance < GW_SEGMENT_BYTES.into() && !chosen.contains(&(*distance as u32));
        chosen[index] = candidates.find(is_new)? as u32;
    }
    Some(chosen)
}

/// Returns the scratch space that one chunk needs, which is the whole units of each plane.
pub(super) fn scratch_bytes(format: &GwFormat) -> u64 {
    u64::from(format.chunk_elements / GW_UNIT_BYTES * GW_UNIT_BYTES) * u64::from(format.element_bytes)
}

/// Returns an entry for each format, with its `distances` and with scratch space from `address` on, and the end
/// of that space.
pub(super) fn lay_out(
    tables: &Tables,
    distances: &[Option<Distances>],
    mut address: u64,
) -> (Vec<GwMatching>, u64) {
    let mut entries = vec![GwMatching::default(); tables.formats.len()];
    for (index, &distances) in distances.iter().enumerate() {
        let Some(distances) = distances else { continue };
        let before = |format: usize| tables.chunks.partition_point(|chunk| (chunk.format as usize) < format);
        let chunks = before(index)..before(index + 1);
        entries[index] =
            GwMatching { scratch_dev: address, first_chunk: chunks.start as u32, unused: 0, distances };
        address += chunks.len() as u64 * scratch_bytes(&tables.formats[index]);
    }
    (entries, address)
}
