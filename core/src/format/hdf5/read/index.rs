//! Finds the chunks that a read needs in a dataset's index, by listing the index or by looking each chunk up.

use h5::ChunkIndex;

use crate::format::reading::{ChunkLocation, LocatedChunk};
use crate::layout::{Selection, WideGrid};

/// The rough number of entries that can be listed in the time that one is looked up.
const LISTED_PER_LOOKUP: u64 = 8;
/// The most lookups to make without trying a listing first. More would take seconds, so more are made only
/// where more chunks are known to be stored.
const MOST_LOOKUPS: u64 = 1 << 20;

impl From<h5::Chunk> for ChunkLocation {
    fn from(h5::Chunk { address, size, mask }: h5::Chunk) -> Self {
        Self { address, size, mask }
    }
}

/// Finds the stored chunks of `grid` that any of `wanted` has elements in.
pub(super) fn locate(
    index: &ChunkIndex<'_>,
    grid: &WideGrid,
    wanted: &[&Selection],
) -> h5::Result<Vec<LocatedChunk>> {
    if index.chunk_shape() != &grid.chunk[..] {
        return Err("its chunks have changed their shape".into());
    }
    let mut found = Vec::new();
    let touched = Selection::touched_by(wanted, &grid.chunk);
    let mut allowance = touched.saturating_mul(LISTED_PER_LOOKUP);
    // Listing an index that is an array, and not a B-tree, goes through all its entries, stored or not.
    let may_be_short =
        index.is_btree() || WideGrid::new(index.shape(), &grid.chunk).chunk_count() <= allowance;
    if touched > MOST_LOOKUPS || may_be_short && Selection::favour_listing(wanted, &grid.chunk) {
        let is_whole = index.visit(|coords, chunk| {
            coords.iter_mut().zip(&grid.chunk).for_each(|(at, length)| *at /= length);
            if grid.contains(coords) && wanted.iter().any(|selection| selection.touches(coords, &grid.chunk))
            {
                found.push(LocatedChunk { number: grid.number(coords), file: 0, entry: chunk.into() });
            }
            allowance -= 1;
            allowance > 0
        });
        match is_whole {
            Ok(true) => return Ok(found),
            Err(cause) if touched > MOST_LOOKUPS => return Err(cause),
            // Damage elsewhere in the index need not keep the wanted chunks from being read.
            _ => found.clear(),
        }
    }
    for number in Selection::numbers_of(wanted, grid) {
        let origin = grid.chunk_origin(number);
        let chunk =
            index.look_up(&origin).map_err(|cause| cause.at(format!("for the chunk at {origin:?}")))?;
        if let Some(chunk) = chunk {
            found.push(LocatedChunk { number, file: 0, entry: chunk.into() });
        }
    }
    Ok(found)
}
