//! Tracks how much of a chunk a series of writes has given.

use super::Region;

/// The most boxes that are tracked. The limit keeps the cost of adding one from growing without bound.
const MOST_BOXES: usize = 256;

/// The union of some regions, as long as none overlaps another. Neighbours are joined, so rows or planes that
/// come in order take only a few boxes.
#[derive(Default)]
pub(crate) struct Coverage {
    boxes: Vec<Region>,
    /// Whether regions have overlapped, or have been too scattered to track.
    is_unknown: bool,
}

/// Returns the union of two regions that do not overlap, if that is a box.
fn joined(a: &Region, b: &Region) -> Option<Region> {
    let mut differing =
        (0..a.ndim()).filter(|&axis| (a.start[axis], a.shape[axis]) != (b.start[axis], b.shape[axis]));
    let axis = differing.next()?;
    let touches = a.end(axis) == b.start[axis] || b.end(axis) == a.start[axis];
    (touches && differing.next().is_none()).then(|| a.hull(b))
}

impl Coverage {
    /// Adds a region that is not empty.
    pub fn add(&mut self, mut region: Region) {
        if self.is_unknown
            || self.boxes.len() >= MOST_BOXES
            || self.boxes.iter().any(|old| old.overlaps(&region))
        {
            *self = Self { boxes: Vec::new(), is_unknown: true };
            return;
        }
        while let Some((place, union)) =
            self.boxes.iter().enumerate().rev().find_map(|(place, old)| Some((place, joined(old, &region)?)))
        {
            self.boxes.swap_remove(place);
            region = union;
        }
        self.boxes.push(region);
    }

    /// Returns the number of elements that have been given, or None if regions may have overlapped.
    pub fn elements(&self) -> Option<u64> {
        (!self.is_unknown).then(|| self.boxes.iter().map(Region::volume).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_in_order_take_few_boxes_and_an_overlap_is_noticed() {
        let mut coverage = Coverage::default();
        let element = |at: &[u64]| Region::from_bounds(3, |axis| (at[axis], at[axis] + 1));
        for (before, point) in Region::from_bounds(3, |_| (2, 11)).points().enumerate() {
            coverage.add(element(&point));
            assert_eq!(coverage.elements(), Some(before as u64 + 1));
            assert!(coverage.boxes.len() <= 3);
        }
        coverage.add(element(&[5, 5, 5]));
        coverage.add(element(&[0, 0, 0]));
        assert_eq!(coverage.elements(), None);
    }
}
