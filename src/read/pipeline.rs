//! The one read pipeline: finds the chunks that destinations need, and the part of each chunk that each
//! takes.

use std::collections::HashMap;
use std::ops::Range;

use super::batch::{Batch, Chunk};
use super::dataset::lacks;
use super::decoders::Way;
use super::{DatasetInfo, Destination, Reader};
use crate::buffer::Streams;
use crate::buffer::destination::Target;
use crate::codec::decode::{Cut, Fill, FilterPipeline};
use crate::error::{Error, Result};
use crate::format::reading::{Description, Located};
use crate::format::writing::Io;
use crate::layout::view::CopyAxis;
use crate::layout::{Cells, Memory, Run, Selection};
use crate::system::profile::ProfileRange;

/// The destinations of one read, checked.
pub(super) struct Request<'r> {
    reader: &'r Reader,
    /// The destinations, grouped so that each entry has one dataset and one kind of memory.
    groups: Vec<(&'r DatasetInfo, Vec<Target>)>,
}

impl<'r> Request<'r> {
    pub fn new<'d: 'r>(
        reader: &'r Reader,
        reads: impl Iterator<Item = (&'d DatasetInfo, &'d Destination<'d>)>,
    ) -> Result<Self> {
        let (mut groups, mut places) = (Vec::new(), HashMap::new());
        for (dataset, destination) in reads {
            dataset.source_in(reader)?;
            let target = dataset.placed(destination.resolve(dataset, reader.decoders.gpu()))?;
            let Some(target) = target else { continue };
            let place = *places.entry((dataset.name(), target.memory == Memory::Host)).or_insert_with(|| {
                groups.push((dataset, Vec::new()));
                groups.len() - 1
            });
            groups[place].1.push(target);
        }
        Ok(Self { reader, groups })
    }

    pub fn run(self) -> Result<()> {
        let decoders = &self.reader.decoders;
        for memory in [Memory::Device, Memory::Host] {
            let (mut streams, mut plans, stage) =
                (Streams::default(), Vec::new(), ProfileRange::begin("plan"));
            for (dataset, targets) in self.groups.iter().filter(|group| group.1[0].memory == memory) {
                targets
                    .iter()
                    .filter_map(|target| target.stream)
                    .for_each(|stream| streams.note(stream, memory));
                plans.push(dataset.placed(ReadPlan::new(self.reader, dataset, targets))?);
            }
            drop(stage);
            if plans.is_empty() {
                continue;
            }
            if memory == Memory::Host {
                streams.follow(decoders.gpu())?;
            }
            let way = Way { memory, streams: streams.all(), is_direct: self.reader.io == Io::CuFile };
            // SAFETY: a slice holds its destination's elements, as was checked, and is borrowed. A pointer's
            // caller vouches for it and its stream. The cuts below take each of those elements once.
            let mut batch = unsafe { Batch::new(decoders, way) }?;
            for plan in &plans {
                plan.queue(self.reader, &mut batch)?;
            }
            batch.flush()?;
        }
        Ok(())
    }
}

/// One dataset's part of a read.
struct ReadPlan<'r> {
    dataset: &'r DatasetInfo,
    targets: &'r [Target],
    grid: Cells,
    located: Located,
}

impl<'r> ReadPlan<'r> {
    fn new(reader: &Reader, dataset: &'r DatasetInfo, targets: &'r [Target]) -> Result<Self> {
        let (stored, threads) = (dataset.stored(), reader.decoders.threads()?);
        let wanted: Vec<&Selection> = targets.iter().map(|target| &target.selection).collect();
        let located = match stored.needs_library {
            true => Located::default(),
            false => reader.file.source.locate(stored, &wanted, threads)?.whole()?,
        };
        Ok(Self { dataset, targets, grid: stored.cells()?, located })
    }

    fn queue<'b>(&'b self, reader: &Reader, batch: &mut Batch<'b>) -> Result<()> {
        let stored = self.dataset.stored();
        if stored.needs_library {
            return self.dataset.placed(
                self.targets.iter().try_for_each(|target| self.through_library(reader, target, batch)),
            );
        }
        let mut pairs = Vec::new();
        for (index, target) in self.targets.iter().enumerate() {
            let chunks = self.chunks_for(target);
            self.fill_gaps(target, &chunks, batch)?;
            pairs.extend(chunks.into_iter().map(|chunk| (chunk, index)));
        }
        pairs.sort_unstable();

        let bytes = stored.bytes_of(&stored.chunk).unwrap_or(0);
        let (strides, mut cuts) =
            (strides_of(&stored.chunk, &stored.order, stored.coding.element_bytes), Vec::new());
        for pairs in pairs.chunk_by(|a, b| a.0 == b.0) {
            let found = &self.located.chunks[pairs[0].0];
            let (cell, mask) = (self.grid.cell(found.number), found.entry.mask);
            if let Some((_, filter)) = stored.coding.lacking(mask) {
                return self.dataset.placed(Err(lacks(filter)));
            }
            let chunk = Chunk { dataset: self.dataset, grid: &self.grid, number: found.number };
            stored.coding.check_size(mask, found.entry.size, bytes).map_err(|fault| chunk.damaged(&fault))?;
            cuts.clear();
            cuts.extend(pairs.iter().map(|pair| self.cut(&self.targets[pair.1], &cell, &strides)));
            batch.add(chunk, self.located.stored(found), mask, bytes, &cuts)?;
        }
        Ok(())
    }

    /// Returns the indices in `located.chunks` of the chunks that `target` has elements in, in rising
    /// order.
    fn chunks_for(&self, target: &Target) -> Vec<usize> {
        let (all, selection, grid) = (&self.located.chunks, &target.selection, &self.grid);
        if self.targets.len() == 1 {
            return (0..all.len()).collect();
        }
        if selection.touched(&grid.chunk) > all.len() as u64 {
            return (0..all.len())
                .filter(|&at| selection.touches(&grid.cell(all[at].number), &grid.chunk))
                .collect();
        }
        let numbers = Selection::numbers_of(&[selection], grid).into_iter();
        numbers.filter_map(|number| all.binary_search_by_key(&number, |found| found.number).ok()).collect()
    }

    /// Writes the fill value where `target` has no stored chunk. If under half of its chunks are stored,
    /// the whole target is filled at once, and the stored chunks are then written over the fill.
    fn fill_gaps(&self, target: &Target, chunks: &[usize], batch: &mut Batch<'_>) -> Result<()> {
        let (stored, touched) = (self.dataset.stored(), target.selection.touched(&self.grid.chunk));
        let (pattern, element_bytes) = (stored.pattern(), stored.coding.element_bytes);
        let mut fill = |part: &[Range<u64>]| {
            batch.fill(Fill { pattern, element_bytes, cut: target.packed(part, element_bytes) })
        };
        if touched == chunks.len() as u64 {
            return Ok(());
        }
        if touched > 2 * chunks.len() as u64 {
            return fill(&target.whole());
        }
        let mut numbers = chunks.iter().map(|&at| self.located.chunks[at].number).peekable();
        let mut cells = target.selection.cells(&self.grid.chunk);
        cells.try_for_each(|cell| {
            match self.grid.contains(&cell) && numbers.next_if_eq(&self.grid.number(&cell)).is_some() {
                true => Ok(()),
                false => fill(&self.part_in(target, &cell)),
            }
        })
    }

    /// Returns, for each axis, the range of `target`'s elements that lie in the chunk with coordinates
    /// `cell`.
    fn part_in(&self, target: &Target, cell: &[u64]) -> Vec<Range<u64>> {
        let axes = target.selection.0.iter().zip(cell).zip(&self.grid.chunk);
        axes.map(|((run, &cell), &chunk)| run.within(cell, chunk)).collect()
    }

    /// Describes the copy from the chunk with coordinates `cell` to `target`. `strides` are the chunk's, in
    /// bytes.
    fn cut(&self, target: &Target, cell: &[u64], strides: &[u64]) -> Cut {
        let (part, runs) = (self.part_in(target, cell), &target.selection.0);
        let first = |axis: usize| {
            runs[axis].start + part[axis].start * runs[axis].step - cell[axis] * self.grid.chunk[axis]
        };
        let from = (0..cell.len()).map(|axis| first(axis) * strides[axis]).sum();
        // A step that is longer than the chunk is never taken within it, and may be of any size, so it is
        // capped.
        let step = |axis: usize| runs[axis].step.min(self.grid.chunk[axis]) * strides[axis];
        target.cut(&part, from, &self.dataset.stored().order, step)
    }

    /// Has HDF5 read `target`'s elements into host memory, a part at a time, and copies each part to
    /// `target`.
    fn through_library(&self, reader: &Reader, target: &Target, batch: &mut Batch<'_>) -> Result<()> {
        let stored: &Description = self.dataset.stored();
        let source =
            reader.file.source.as_hdf5().ok_or_else(|| Error::internal("only HDF5 has a library"))?;
        let element_bytes = self.dataset.number_type()?.size();
        let coding = FilterPipeline { element_bytes, ..FilterPipeline::default() };
        let mut pending = vec![target.whole()];
        while let Some(mut part) = pending.pop() {
            let of_part = |(run, part): (&Run, &Range<u64>)| Run {
                start: run.start + part.start * run.step,
                step: run.step,
                count: part.end - part.start,
            };
            let selection = Selection(target.selection.0.iter().zip(&part).map(of_part).collect());
            match selection.0.iter().position(|run| run.count > 1) {
                Some(axis) if selection.elements() > batch.piece_bytes() / element_bytes as u64 => {
                    let (mut later, middle) = (part.clone(), part[axis].start + selection.0[axis].count / 2);
                    (part[axis].end, later[axis].start) = (middle, middle);
                    pending.extend([later, part]);
                }
                _ => {
                    let cut = target.packed(&part, element_bytes);
                    batch.copy(self.dataset, &coding, &source.read(stored, &selection)?, &[cut])?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the strides in bytes of an array whose axes are in `order`, the fastest first.
fn strides_of(shape: &[u64], order: &[usize], element_bytes: usize) -> Vec<u64> {
    let (mut strides, mut stride) = (vec![0; shape.len()], element_bytes as u64);
    for &axis in order {
        strides[axis] = stride;
        stride *= shape[axis];
    }
    strides
}

/// A *part* of a target is a range of its elements along each axis.
impl Target {
    fn whole(&self) -> Vec<Range<u64>> {
        self.selection.0.iter().map(|run| 0..run.count).collect()
    }

    fn cut(&self, part: &[Range<u64>], from: u64, order: &[usize], step: impl Fn(usize) -> u64) -> Cut {
        let to = part.iter().zip(&self.strides).map(|(part, stride)| part.start as i64 * stride).sum();
        let axes = order.iter().map(|&axis| CopyAxis {
            length: part[axis].end - part[axis].start,
            from: step(axis) as i64,
            to: self.strides[axis],
        });
        Cut::new(from, self.address.wrapping_add_signed(to), axes)
    }

    /// Describes the copy to `part` of the target from an array that holds only that part, in C order.
    fn packed(&self, part: &[Range<u64>], element_bytes: usize) -> Cut {
        let shape: Vec<u64> = part.iter().map(|part| part.end - part.start).collect();
        let order: Vec<usize> = (0..part.len()).rev().collect();
        let strides = strides_of(&shape, &order, element_bytes);
        self.cut(part, 0, &order, |axis| strides[axis])
    }
}
