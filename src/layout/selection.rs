//! Evenly spaced elements of a dataset, and the chunks that they are in.

use std::ops::Range;

/// A grid of chunks with any number of axes. A *cell* is a chunk's coordinates in the grid, and a chunk's
/// *number* is its index in C order.
#[derive(Clone, Debug)]
pub(crate) struct Cells {
    pub chunk: Vec<u64>,
    pub counts: Vec<u64>,
}

impl Cells {
    pub fn new(shape: &[u64], chunk: &[u64]) -> Self {
        let counts = shape.iter().zip(chunk).map(|(length, &chunk)| length.div_ceil(chunk)).collect();
        Self { chunk: chunk.to_vec(), counts }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().fold(1, |count, &along| count.saturating_mul(along))
    }

    pub fn contains(&self, cell: &[u64]) -> bool {
        cell.iter().zip(&self.counts).all(|(at, count)| at < count)
    }

    pub fn number(&self, cell: &[u64]) -> u64 {
        cell.iter().zip(&self.counts).fold(0, |number, (at, count)| number * count + at)
    }

    pub fn cell(&self, mut number: u64) -> Vec<u64> {
        let mut cell = vec![0; self.counts.len()];
        for (at, count) in cell.iter_mut().zip(&self.counts).rev() {
            (*at, number) = (number % count, number / count);
        }
        cell
    }

    /// Returns the position in the dataset of the first element of the chunk at `cell`.
    pub fn origin(&self, cell: &[u64]) -> Vec<u64> {
        cell.iter().zip(&self.chunk).map(|(at, chunk)| at * chunk).collect()
    }
}

/// A selection along one axis: `count` elements from `start` on, `step` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub start: u64,
    pub step: u64,
    pub count: u64,
}

impl Run {
    fn cell_count(self, chunk: u64) -> u64 {
        match self.count {
            0 => 0,
            count if self.step >= chunk => count,
            count => (self.start + (count - 1) * self.step) / chunk - self.start / chunk + 1,
        }
    }

    fn nth_cell(self, n: u64, chunk: u64) -> u64 {
        if self.step >= chunk { (self.start + n * self.step) / chunk } else { self.start / chunk + n }
    }

    /// Returns the range of the run's elements that lie in the chunk with coordinate `cell` and length
    /// `chunk`.
    pub fn within(self, cell: u64, chunk: u64) -> Range<u64> {
        let before = |cell: u64| {
            cell.saturating_mul(chunk).saturating_sub(self.start).div_ceil(self.step).min(self.count)
        };
        before(cell)..before(cell.saturating_add(1))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Selection(pub Vec<Run>);

impl Selection {
    pub fn whole(shape: &[u64]) -> Self {
        Self(shape.iter().map(|&count| Run { start: 0, step: 1, count }).collect())
    }

    pub fn elements(&self) -> u64 {
        self.0.iter().fold(1, |elements, run| elements.saturating_mul(run.count))
    }

    /// Returns the number of chunks that the selection has elements in.
    pub fn touched(&self, chunk: &[u64]) -> u64 {
        self.0.iter().zip(chunk).fold(1, |cells, (run, &chunk)| cells.saturating_mul(run.cell_count(chunk)))
    }

    /// Returns whether the selection has elements in the chunk at `cell`. If `cell` has only the first few
    /// coordinates, any chunk that starts with them counts.
    pub fn touches(&self, cell: &[u64], chunk: &[u64]) -> bool {
        self.0.iter().zip(cell).zip(chunk).all(|((run, &cell), &chunk)| !run.within(cell, chunk).is_empty())
    }

    /// Returns the coordinates of the chunks that the selection has elements in, in C order.
    pub fn cells<'s>(&'s self, chunk: &'s [u64]) -> impl Iterator<Item = Vec<u64>> + 's {
        let counts = self.0.iter().zip(chunk).map(|(run, &chunk)| run.cell_count(chunk)).collect();
        let touched = Cells { chunk: Vec::new(), counts };
        (0..touched.count()).map(move |number| {
            let mut cell = touched.cell(number);
            for ((at, run), &chunk) in cell.iter_mut().zip(&self.0).zip(chunk) {
                *at = run.nth_cell(*at, chunk);
            }
            cell
        })
    }

    /// Returns the numbers of the chunks of `grid` that any of the selections has elements in, in rising
    /// order.
    pub fn numbers_of(all: &[&Self], grid: &Cells) -> Vec<u64> {
        let cells = all.iter().flat_map(|selection| selection.cells(&grid.chunk));
        let mut numbers: Vec<u64> =
            cells.filter(|cell| grid.contains(cell)).map(|cell| grid.number(&cell)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }

    /// Returns an upper bound on the number of chunks that any of the selections has elements in.
    pub fn touched_by(all: &[&Self], chunk: &[u64]) -> u64 {
        all.iter().fold(0, |cells, selection| cells.saturating_add(selection.touched(chunk)))
    }

    /// Returns whether listing the stored chunks may cost less than looking up each chunk that the
    /// selections touch. A listing has to compare each of its entries with each selection.
    pub fn favour_listing(all: &[&Self], chunk: &[u64]) -> bool {
        Self::touched_by(all, chunk) / 64 > all.len() as u64 * (all.len() as u64).div_ceil(16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cells_are_those_of_the_elements() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let run = Run { start: random.u64(..20), step: random.u64(1..9), count: random.u64(..9) };
            let chunk = random.u64(1..9);
            let cell_of = |index: u64| (run.start + index * run.step) / chunk;
            let mut expected: Vec<u64> = (0..run.count).map(cell_of).collect();
            expected.dedup();
            assert!(Selection(vec![run]).cells(&[chunk]).map(|cell| cell[0]).eq(expected));
            for cell in 0..100 {
                assert!(run.within(cell, chunk).eq((0..run.count).filter(|&index| cell_of(index) == cell)));
            }
        }
    }
}
