//! The two halves of a write in which one process compresses a block, and another writes it to the file.

use std::collections::HashSet;
use std::ops::Range;

use rayon::prelude::*;

use super::batch::{Batch, Load, listed};
use super::compressed::{Compressed, Manifest, fingerprint, piece_format, pieces};
use super::planning::Plan;
use super::{Blocks, Call, DOING, Write};
use crate::buffer::{Block, Streams, View};
use crate::codec::cpu::HostPayload;
use crate::codec::{Budget, ChunkFormat, ChunkSource, Payload, Rounding, ValueRange, cpu};
use crate::error::{Error, Result};
use crate::format::writing::ChunkList;
use crate::layout::{Order, Region, Regions};
use crate::model::definition::Definition;
use crate::write::engine::Engine;

/// A block that has been checked: its region in the dataset, and its elements in memory.
type Held<'a> = (Region, View<'a>);

/// Returns the elements of a block that lie in the region `part` of the dataset.
fn part_of<'a>((region, view): &Held<'a>, part: &Region) -> View<'a> {
    view.part(&part.relative_to(&region.start))
}

/// Checks a block, and makes our stream wait for the work on the block's stream.
fn hold<'a>(engine: &Engine, definition: &Definition, block: &Block<'a>) -> Result<Held<'a>> {
    let mut streams = Streams::default();
    let held = block.resolve(definition, engine.processor.gpu(), &mut streams)?;
    streams.follow(engine.processor.gpu()).map(|()| held)
}

/// Returns the range of a block of a dataset that another process writes.
pub(crate) fn range_of(
    engine: &mut Engine,
    definition: &Definition,
    block: &Block<'_>,
) -> Result<ValueRange> {
    let (_, view) = hold(engine, definition, block)?;
    if !Rounding::applies_to(definition.dtype) {
        return Ok(ValueRange::EMPTY);
    }
    engine.encoder.range(&definition.format, &[view])
}

/// Compresses a block of a dataset that another process writes.
pub(crate) fn compress(
    engine: &mut Engine,
    definition: &Definition,
    block: &Block<'_>,
) -> Result<Compressed> {
    let grid = &definition.grid;
    let held = hold(engine, definition, block)?;
    let mut format = definition.format;
    if let Some(relative) = format.rounding.filter(|rounding| rounding.is_relative()) {
        let is_part = held.0.shape != grid.shape;
        format.rounding = relative.within(engine.encoder.range(&format, &[held.1])?, is_part);
    }
    let format = &format;
    engine.encoder.prepare(format)?;
    let (mut bytes, limit) =
        (Vec::new(), Load { chunks: Budget::most_chunks(1) as u64, footprint: engine.budget.batch() });
    let mut encode = |batch: Batch<'_>| {
        let encoded = engine.encoder.start(&batch.parts)?()?;
        let list = ChunkList {
            chunk_boxes: listed(&batch.chunk_boxes),
            sizes: encoded.sizes,
            summaries: encoded.summaries,
        };
        // This also reserves space for the manifest, so that the bytes need not move again.
        bytes.reserve(list.bytes() as usize + 128 * list.sizes.len() + 4096);
        let drained = encoded.payload.drain(&mut |part| {
            bytes.extend_from_slice(part);
            Ok(())
        });
        drained.map(|_| list)
    };

    let (covered, mut whole, mut taken) = (grid.covered(&held.0), Vec::new(), 0);
    while !held.0.is_empty() && taken < covered.volume() {
        let mut batch = Batch::default();
        let chunk_boxes = covered.stretch(taken, batch.capacity(format, limit), Order::C);
        batch.add(
            0,
            format,
            chunk_boxes,
            ChunkSource::Direct(part_of(&held, &grid.elements_in(&chunk_boxes))),
        );
        whole.push(encode(batch)?);
        taken += chunk_boxes.volume();
    }
    let (mut sizes, mut rest) = (Vec::new(), pieces(grid, &held.0).into_iter().enumerate().peekable());
    while rest.peek().is_some() {
        let mut batch = Batch::default();
        while let Some((number, piece)) =
            rest.next_if(|next| batch.capacity(&piece_format(format, next.1.shape), limit) > 0)
        {
            let one = Region::from_bounds(grid.ndim(), |_| (0, 1));
            batch.add(
                number,
                &piece_format(format, piece.shape),
                one,
                ChunkSource::Direct(part_of(&held, &piece)),
            );
        }
        sizes.extend(encode(batch)?.sizes);
    }
    Compressed::new(
        bytes,
        Manifest { fingerprint: fingerprint(definition)?, block: held.0, whole, pieces: sizes },
    )
}

/// The part of a chunk that a block has, with the range of its bytes in the compressed block.
struct Piece<'c> {
    region: Region,
    block: &'c Compressed,
    range: Range<usize>,
}

fn decode(format: &ChunkFormat, pieces: &[Piece<'_>]) -> Result<Vec<Vec<u8>>> {
    let decode = |Piece { region, block, range }: &Piece<'_>| {
        let format = piece_format(format, region.shape);
        match range.is_empty() {
            true => Ok(format.fill[..format.element_bytes].repeat(region.volume() as usize)),
            false => cpu::decode(&format, block.as_bytes()[range.clone()].to_vec()),
        }
    };
    pieces.par_iter().map(decode).collect()
}

impl Write<'_> {
    /// Writes compressed blocks. `mine` has the index of a dataset and this rank's blocks of it, or the
    /// error in this rank's arguments.
    pub fn run_compressed(mut self, mine: Result<(usize, &[Compressed])>) -> Result<()> {
        // The rounding may still be unsettled, since the recipe may come from an equal dataset in another
        // file.
        if self.targets.iter().any(|target| target.unsettled.is_some()) {
            let named = mine.as_ref().map(|&(dataset, _)| dataset).map_err(Error::clone);
            let dataset = self.engine.comm.if_same(DOING, named.clone(), || named)?;
            if self.targets[dataset].unsettled.is_some() {
                self.pipeline.settle_rounding(self.engine, self.targets, &[dataset], Ok(vec![None]))?;
            }
        }
        let (dataset, blocks, plan) = self.check_compressed(mine)?;
        let Definition { grid, format, .. } = self.targets[dataset].definition;
        let budget = self.engine.budget;
        self.prepare_for(&plan)?;

        let held = blocks.iter().map(|block| block.as_bytes().len() as u64).sum();
        let (mut batches, mut cut) = (Vec::new(), Vec::new());
        for block in blocks {
            let mut end = 0;
            let mut next = |bytes: u64| {
                end += bytes as usize;
                end - bytes as usize..end
            };
            for ChunkList { chunk_boxes, sizes, summaries } in &block.manifest.whole {
                let chunk_boxes = chunk_boxes.iter().map(|(_, boxes)| (dataset, boxes.clone())).collect();
                let list = ChunkList { chunk_boxes, sizes: sizes.clone(), summaries: summaries.clone() };
                let payload = HostPayload::new(block.bytes.clone(), Some(next(list.bytes())), budget);
                batches.push((list, Box::new(payload) as Box<dyn Payload>));
            }
            let pieces = pieces(&grid, &block.manifest.block).into_iter().zip(&block.manifest.pieces);
            cut.extend(pieces.map(|(region, &size)| Piece { region, block, range: next(size.into()) }));
        }
        self.pipeline.store.place(&*self.engine.comm, Ok(batches))?;
        self.targets[dataset].was_written = true;
        self.pipeline.settle(self.engine)?;
        self.pipeline.file()?.writer.queue().keep_pace(held, budget.0 / 2);

        // The pieces of a chunk go into one write, so that it is encoded once.
        let chunk_of = |piece: &Piece<'_>| grid.number_at(&piece.region.start);
        cut.sort_by_key(chunk_of);
        let mut chunks = cut.chunk_by(|a, b| chunk_of(a) == chunk_of(b)).map(<[_]>::len);
        let mut rest = &cut[..];
        loop {
            let count = chunks.by_ref().take(budget.batch_chunks(&format, 1)).sum();
            let now = rest.split_off(..count).unwrap_or_default();
            let decoded = decode(&format, now);
            let mine = decoded.as_ref().map(|_| [count > 0]).map_err(Error::clone);
            let [has_more] = self.engine.comm.any(DOING, mine)?;
            if !has_more {
                return Ok(());
            }
            let decoded = decoded?;
            let block = |(bytes, piece): (_, &Piece<'_>)| {
                Block::from_bytes(Vec::as_slice(bytes), &piece.region.start, &piece.region.shape)
            };
            let blocks: Vec<Block<'_>> = decoded.iter().zip(now).map(block).collect();
            let call = Call::Write { only: Some(dataset), blocking: true };
            let mine = Blocks::resolve(
                self.engine,
                self.targets,
                call,
                blocks.len(),
                super::each_of(blocks.iter().map(|block| (dataset, block))),
                Ok,
            );
            Write { engine: self.engine, pipeline: self.pipeline, targets: self.targets, blocking: true }
                .run(mine, None)?;
        }
    }

    /// Collective. Returns the dataset's index, this rank's blocks without repeats, and the plan of a write of them.
    fn check_compressed<'c>(
        &self,
        mine: Result<(usize, &'c [Compressed])>,
    ) -> Result<(usize, Vec<&'c Compressed>, Plan)> {
        let mine = mine.and_then(|(dataset, blocks)| {
            let (definition, mut seen) = (&self.targets[dataset].definition, HashSet::new());
            let wanted = fingerprint(&self.targets[dataset].with_given_range())?;
            if blocks.iter().any(|block| block.manifest.fingerprint != wanted) {
                let message = match self.targets[dataset].is_relative() {
                    true => "a block was compressed for another dataset or range; use the present recipe",
                    false => "a block was compressed for another dataset; use this one's recipe",
                };
                return Err(Error::invalid(message).in_dataset(&definition.name));
            }
            Ok((
                dataset,
                Vec::from_iter(blocks.iter().rev().filter(|block| seen.insert(block.manifest.block))),
            ))
        });
        let regions =
            Regions::from_iter(mine.iter().flat_map(|mine| &mine.1).map(|block| block.manifest.block));
        let lists = |dataset: usize| (Call::Compressed(dataset), vec![(dataset, &regions)]);
        let plan = self.plan(mine.as_ref().map(|mine| lists(mine.0)).map_err(Error::clone))?;
        mine.map(|(dataset, blocks)| (dataset, blocks, plan))
    }
}
