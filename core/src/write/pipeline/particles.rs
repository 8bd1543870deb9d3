//! Appending rows of particles. New rows follow those of earlier writes, in the order of the ranks.

use super::layouts::BlockLayout;
use super::{Held, Target};
use crate::buffer::View;
use crate::error::{Error, Result};
use crate::layout::{Grid, Region, checked_shape};
use crate::model::definition::MOST_CHUNKS;

/// The rows that a dataset of particles has so far. All ranks have the same, except for the tail's bytes.
#[derive(Default)]
pub(crate) struct Rows {
    pub count: u64,
    /// The rows of the last chunk, which is not full, or None if they are not known. Only rank 0 has the
    /// bytes. It adds them to the next write, which then need not wait for the chunk to reach the file and
    /// read it back. Where bounds may be mixed, the rows have been rounded.
    pub(super) tail: Option<Vec<u8>>,
}

impl Rows {
    /// Makes the record for `count` stored rows whose tail is not known.
    pub fn stored(count: u64) -> Self {
        Self { count, tail: None }
    }
}

/// The rows that a write adds to a dataset of particles.
pub(super) struct Growth {
    pub grid: Grid,
    /// The new rows that share a chunk with old ones. That chunk's statistics include the old rows, so they
    /// do not describe the new rows alone.
    pub head: Option<Region>,
    /// The rows that become the tail.
    pub tail: Option<Region>,
    /// Whether the old tail has been added as rank 0's first block.
    pub has_old_tail: bool,
}

impl Growth {
    /// Moves the blocks of `layout`, and this rank's `held`, to their rows in the dataset, and adds the old
    /// `tail` as a block of rank 0. `allowance` is the number of bytes that may still be sent to rank 0. The
    /// new head and tail are subtracted from it, and are left out if they do not fit.
    pub fn of<'a>(
        target: &Target,
        tail: Option<&'a [u8]>,
        layout: &mut BlockLayout,
        rank: usize,
        held: &mut Vec<Held<'a>>,
        allowance: &mut u64,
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
            allowance
                .checked_sub(region.volume() * element_bytes as u64)
                .map(|left| *allowance = left)
                .is_some()
        };
        let head = rows(before, before.next_multiple_of(grid.chunk[0]).min(end));
        let knows_tail = tail.is_some() || last_chunk(end).start[0] >= before;
        Ok(Self {
            grid,
            head: Some(head).filter(|head| target.definition.format.statistics && suits_root(head)),
            tail: Some(last_chunk(end)).filter(|tail| knows_tail && suits_root(tail)),
            has_old_tail: tail.is_some() && end > before,
        })
    }
}
