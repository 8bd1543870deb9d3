//! What every rank knows of the way in which the parts share a dataset.

use crate::format::hdf5::set::virtual_datasets::chunks_path;
use crate::format::writing::{ChunkList, Defined, Home};
use crate::layout::{Assignment, Dims, Grid, PartBox, Region};
use crate::model::definition::{Definition, Kind, Role};

/// The most boxes of one dataset that a rank asks for. More are replaced by the box around them.
const MOST_WANTED: usize = 256;

pub(super) struct SharedDataset {
    /// The dataset's name in the main file.
    pub name: String,
    /// The dataset with its stored chunks, under its path in the parts.
    pub share: Definition,
    pub home: Home,
    /// The number of rows of particles now, and when the last step ended.
    pub rows: u64,
    pub ended_rows: u64,
    /// The number of the first epoch that has the dataset, or 0 if an earlier job has left it.
    pub first_epoch: u64,
    /// The boxes of chunks that this rank is known to write, while the dataset has no assignment.
    pub wanted: Vec<Region>,
}

/// A run of a batch's chunks that all belong to one part.
pub(super) struct PartRun {
    pub part: u32,
    pub list: ChunkList,
}

impl SharedDataset {
    pub fn new(Defined { definition, rows, large, home, .. }: &Defined, epoch: u64) -> Self {
        let mut share = Definition { name: chunks_path(&definition.name), ..definition.clone() };
        if let Some(chunk) = *large {
            share = share.with_grid(Grid::new(share.grid.shape, chunk));
        }
        let new = if share.is_chunked() { Home::Parts(Role::of(share.kind), None) } else { Home::MainFile };
        Self {
            name: definition.name.clone(),
            share,
            home: home.clone().unwrap_or(new),
            rows: rows.unwrap_or(0),
            ended_rows: rows.unwrap_or(0),
            first_epoch: if rows.is_some() { 0 } else { epoch },
            wanted: Vec::new(),
        }
    }

    pub fn is_unassigned(&self) -> bool {
        matches!(self.home, Home::Parts(_, None))
    }

    /// Returns the number of leading axes that the assignment leaves out. A conversion writes a dataset with
    /// steps as a fixed one, whose chunks have a coordinate for their step.
    fn step_axes(&self) -> usize {
        usize::from(self.share.kind == Kind::Fixed && matches!(self.home, Home::Parts(Role::Steps, _)))
    }

    /// Returns the grid that the assignment divides.
    pub fn divided_grid(&self) -> Grid {
        let without_steps = |lengths: Dims| lengths.into_iter().skip(self.step_axes()).collect();
        Grid::new(without_steps(self.share.grid.shape), without_steps(self.share.grid.chunk))
    }

    /// Notes that this rank writes `blocks` of elements, unless something is known of its blocks already.
    pub fn want(&mut self, blocks: &mut dyn Iterator<Item = Region>) {
        if self.is_unassigned() && self.wanted.is_empty() && self.share.kind != Kind::Particles {
            self.wanted.extend(
                blocks.map(|block| self.share.grid.centred_in(&block)).filter(|chunks| !chunks.is_empty()),
            );
            if self.wanted.len() > MOST_WANTED {
                self.wanted = Vec::from_iter(self.wanted.iter().copied().reduce(|a, b| a.hull(&b)));
            }
        }
    }

    /// Returns the assignment for a set of `parts`, in which the ranks have `wanted` these boxes.
    pub fn assign(&self, wanted: Vec<PartBox>, parts: u32) -> Assignment {
        let grid = self.divided_grid();
        match self.home {
            Home::Parts(Role::Particles, _) if self.share.kind == Kind::Fixed => {
                Assignment::striped(grid.counts[0], parts)
            }
            Home::Parts(Role::Particles, _) => Assignment::striped(self.rows.div_ceil(grid.chunk[0]), parts),
            _ if self.step_axes() > 0 => Assignment::even(grid.counts, parts),
            _ => Assignment::following(grid.counts, wanted, parts),
        }
    }

    /// Returns the part that holds the chunk at `coords`. `main` is the number that stands for the main file.
    pub fn part_of(&self, coords: &[u64], main: u32) -> u32 {
        match &self.home {
            Home::Parts(_, Some(assignment)) => assignment.part_of(&coords[self.step_axes()..]),
            // Part 0 has every dataset, and holds no chunk of one without an assignment.
            Home::Parts(_, None) => 0,
            Home::MainFile => main,
        }
    }

    /// Cuts a box of `chunks` into boxes that each lie in one part, and that keep the order of the chunks.
    fn route(&self, chunks: &Region, main: u32) -> Vec<PartBox> {
        let Home::Parts(_, Some(assignment)) = &self.home else {
            return vec![(self.part_of(&chunks.start, main), *chunks)];
        };
        let skipped = self.step_axes();
        let divided = Region::from_bounds(chunks.ndim() - skipped, |axis| {
            (chunks.start[skipped + axis], chunks.end(skipped + axis))
        });
        let pieces = assignment.pieces(&divided);
        if let Some(&(part, _)) = pieces.first().filter(|first| pieces.iter().all(|piece| piece.0 == first.0))
        {
            return vec![(part, *chunks)];
        }
        // A box that spans parts is cut into slices along its slowest axis, down to single chunks if need be.
        let Some(axis) = chunks.shape.iter().position(|&length| length > 1) else { return Vec::new() };
        let middle = chunks.start[axis] + chunks.shape[axis] / 2;
        let halves = [chunks.start[axis]..middle, middle..chunks.end(axis)];
        halves.into_iter().flat_map(|half| self.route(&chunks.along(axis, half), main)).collect()
    }
}

/// Cuts the `list` of a batch into the runs of consecutive chunks that belong to one part.
pub(super) fn runs_of(list: &ChunkList, datasets: &[SharedDataset], main: u32) -> Vec<PartRun> {
    let mut runs = Vec::<PartRun>::new();
    let (mut sizes, mut summaries) = (&list.sizes[..], &list.summaries[..]);
    for (dataset, boxes) in &list.chunk_boxes {
        for (part, chunks) in boxes.iter().flat_map(|chunks| datasets[*dataset].route(chunks, main)) {
            if runs.last().is_none_or(|run| run.part != part) {
                let list = ChunkList { chunk_boxes: Vec::new(), sizes: Vec::new(), summaries: Vec::new() };
                runs.push(PartRun { part, list });
            }
            let Some(PartRun { list, .. }) = runs.last_mut() else { continue };
            match list.chunk_boxes.last_mut() {
                Some((last, boxes)) if last == dataset => boxes.push(chunks),
                _ => list.chunk_boxes.push((*dataset, vec![chunks])),
            }
            let count = chunks.volume() as usize;
            list.sizes.extend(sizes.split_off(..count).unwrap_or_default());
            list.summaries.extend(summaries.split_off(..count).unwrap_or_default());
        }
    }
    runs
}
