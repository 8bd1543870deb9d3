//! The totals that the ranks add up for a write.

use serde::{Deserialize, Serialize};

use super::{Dims, Grid, Region, Regions};

/// The totals of some blocks, which are all that a rank learns of the blocks far from its own. Empty blocks do
/// not count.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub(crate) struct Census {
    pub blocks: u64,
    pub elements: u64,
    /// The sum of the blocks' lengths along each axis.
    pub lengths: Dims,
    /// The smallest region that holds all the blocks.
    pub hull: Option<Region>,
    /// Whether any block has only a part of some chunk.
    pub has_borders: bool,
}

impl Census {
    pub fn of(grid: &Grid, blocks: &Regions) -> Self {
        let lengths = grid.shape.iter().map(|_| 0).collect();
        let mut census = Self { blocks: 0, elements: 0, lengths, hull: None, has_borders: false };
        for block in blocks.iter().filter(|block| !block.is_empty()) {
            let cuts = |axis: usize, at: u64| at != grid.shape[axis] && !at.is_multiple_of(grid.chunk[axis]);
            let has_borders = census.has_borders
                || (0..grid.ndim()).any(|axis| cuts(axis, block.start[axis]) || cuts(axis, block.end(axis)));
            census.add(&Self {
                blocks: 1,
                elements: block.volume(),
                lengths: block.shape,
                hull: Some(block),
                has_borders,
            });
        }
        census
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.blocks += other.blocks;
        self.elements = self.elements.saturating_add(other.elements);
        for (sum, &length) in self.lengths.iter_mut().zip(&other.lengths) {
            *sum = sum.saturating_add(length);
        }
        if let Some(theirs) = &other.hull {
            self.hull = Some(self.hull.map_or(*theirs, |hull| hull.hull(theirs)));
        }
        self.has_borders |= other.has_borders;
    }
}
