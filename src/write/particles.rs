//! Rows that follow those of earlier writes, each rank's after those of the ranks below it.

use super::layouts::Layout;
use super::{Held, Target};
use crate::definition::MOST_CHUNKS;
use crate::error::{Error, Result};
use crate::layout::{Grid, Region, checked_shape};
use crate::view::View;

/// How far a dataset of particles has come. All ranks agree on it, but for the bytes of the tail.
pub(crate) struct Rows {
    pub count: u64,
    /// The rows of the last chunk, which is not full, on rank 0. It adds them to the next write, so
    /// that this need not wait for the chunk to reach the file and read it back. None if not known.
    pub(super) tail: Option<Vec<u8>>,
}

impl Rows {
    /// Of which nothing is known but their number.
    pub fn stored(count: u64) -> Self {
        Self { count, tail: None }
    }
}

/// What a write adds to a dataset of particles.
pub(super) struct Growth {
    pub grid: Grid,
    /// The new rows that share a chunk with old ones. The statistics of that chunk are not theirs.
    pub head: Option<Region>,
    /// The rows that become the tail.
    pub tail: Option<Region>,
}

impl Growth {
    /// Moves the blocks of `layout`, and this rank's `held`, to their rows, and adds the old `tail`.
    /// The new head and tail are taken out of `room`, and are left out if they do not fit.
    pub fn of<'a>(
        target: &Target,
        tail: Option<&'a [u8]>,
        layout: &mut Layout,
        rank: usize,
        held: &mut Vec<Held<'a>>,
        room: &mut u64,
    ) -> Result<Self> {
        let (before, mut end) = (target.rows.count, target.rows.count);
        for region in layout.iter_mut().flatten() {
            (region.start[0], end) = (end, end.saturating_add(region.shape[0]));
        }
        held.iter_mut().zip(&layout[rank]).for_each(|(block, region)| block.0 = *region);
        let (mut grid, element_bytes) = (target.definition.grid, target.definition.dtype.size());
        grid.shape[0] = end;
        let grid = Grid::new(checked_shape(&grid.shape, element_bytes)?, grid.chunk);
        if grid.chunk_count() > MOST_CHUNKS {
            return Err(Error::invalid(format!(
                "it would have over {MOST_CHUNKS} chunks; go on in a new file"
            )));
        }

        let rows = |first: u64, end: u64| {
            let mut region = Region::whole(grid.shape);
            (region.start[0], region.shape[0]) = (first, end - first);
            region
        };
        let last_chunk = |count: u64| rows(count - count % grid.chunk[0], count);
        if let Some(bytes) = tail.filter(|_| end > before) {
            layout[0].insert(0, last_chunk(before));
            if rank == 0 {
                held.insert(0, (layout[0][0], View::packed(bytes, layout[0][0].shape, element_bytes)));
            }
        }
        let mut suits_root = |region: &Region| {
            room.checked_sub(region.volume() * element_bytes as u64).map(|left| *room = left).is_some()
        };
        let head = rows(before, before.next_multiple_of(grid.chunk[0]).min(end));
        let knows_tail = tail.is_some() || last_chunk(end).start[0] >= before;
        Ok(Self {
            grid,
            head: Some(head).filter(|head| target.definition.format.statistics && suits_root(head)),
            tail: Some(last_chunk(end)).filter(|tail| knows_tail && suits_root(tail)),
        })
    }
}
