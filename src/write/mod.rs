//! The one write pipeline.
//!
//! The ranks tell each other their blocks, and each works out which chunks it owns. Then they go
//! through rounds together: each queues as many batches as its budget holds, rank 0 finds room for
//! all, and each writes its bytes while it encodes the next. So memory depends on the budget, not on
//! the array. A stream-ordered write leaves its last round queued, for a later call to place.

mod borders;
mod particles;
mod pipeline;

pub(crate) use self::particles::Rows;
use self::pipeline::Batch;
pub(crate) use self::pipeline::Pipeline;
use crate::block::Block;
use crate::codec::{Codec, Source};
use crate::context::Engine;
use crate::definition::{Definition, Kind};
use crate::error::{Error, Result};
use crate::layout::{Grid, Plan, Region};
use crate::view::View;

const DOING: &str = "writing";

/// A dataset, as every rank keeps it between writes.
pub(crate) struct Target {
    pub index: usize,
    pub definition: Definition,
    /// Whether a write may find stored chunks.
    pub was_written: bool,
    /// Of particles.
    pub rows: Rows,
}

/// One collective write to one dataset.
pub(crate) struct Write<'w> {
    pub engine: &'w mut Engine,
    pub pipeline: &'w mut Pipeline,
    pub target: &'w mut Target,
    /// Whether it must wait for its kernels, or only make the blocks' streams wait.
    pub blocking: bool,
}

/// A block that has been checked: where it goes, and where it is.
type Held<'a> = (Region, View<'a>);

/// The elements of a block that lie in `part` of the dataset.
fn part_of<'a>((region, view): &Held<'a>, part: &Region) -> View<'a> {
    view.part(&part.relative_to(&region.start))
}

impl Write<'_> {
    pub fn run(mut self, blocks: &[Block<'_>]) -> Result<()> {
        let (index, definition) = (self.target.index, &self.target.definition);
        let held: Result<Vec<Held<'_>>> =
            blocks.iter().map(|block| block.resolve(definition, self.engine.processor.gpu())).collect();
        let regions =
            held.as_ref().map(|held| held.iter().map(|block| block.0).collect()).map_err(Error::clone);
        let mine = regions.map(|regions| ((index, self.blocking), regions));
        let all: Vec<Vec<Region>> = self.engine.group.decide(DOING, mine, |ranks| {
            if let Some(rank) = ranks.iter().position(|rank| rank.0 != ranks[0].0) {
                return Err(Error::disagreement(format!(
                    "rank {rank} is writing another dataset than rank 0, or with another call; all must do the same"
                )));
            }
            Ok(ranks.into_iter().map(|rank| rank.1).collect())
        })?;

        match definition.kind {
            Kind::Particles => self.write_particles(held?, all)?,
            _ => self.write_regions(definition.grid, &held?, &all)?,
        }
        self.target.was_written = true;
        if self.blocking {
            return self.pipeline.settle(self.engine);
        }
        let gpu = self.engine.processor.gpu();
        let released = gpu.map_or(Ok(()), |gpu| blocks.iter().try_for_each(|block| block.release(gpu)));
        self.engine.group.agree(DOING, released)
    }

    /// `all` has every rank's regions, and `held` this one's.
    fn write_regions(&mut self, grid: Grid, held: &[Held<'_>], all: &[Vec<Region>]) -> Result<()> {
        let group = &self.engine.group;
        let plan = group.agree(DOING, Plan::new(&grid, all, group.rank()))?;
        if grid.ndim() == 0 {
            return self.write_scalar(held);
        }
        // Rank 0 must hear of a chunk's versions in their order.
        if self.pipeline.unplaced.contains(&self.target.index) {
            self.pipeline.settle(self.engine)?;
        }
        // It copies an uncompressed chunk that is written again, so it has to be able to read it.
        let may_be_copied = self.target.was_written && self.target.definition.format.codec == Codec::None;
        if may_be_copied && self.engine.node.spans_machines() {
            self.pipeline.store.payload.insist_on_sync();
        }
        self.write_whole_chunks(grid, &plan, held)?;
        if plan.any_borders {
            self.write_border_chunks(&plan.borders, held)?;
        }
        Ok(())
    }

    /// A scalar has no chunk, so it is rank 0's to write.
    fn write_scalar(&mut self, held: &[Held<'_>]) -> Result<()> {
        let views: Vec<View<'_>> = held.iter().map(|block| block.1).collect();
        let mut value = Vec::new();
        let mine = self.engine.encoder.download(&views, &mut value).map(|()| value);
        self.engine.group.decide("writing a scalar", mine, |values| {
            if let Some(value) = values.into_iter().find(|value| !value.is_empty()) {
                self.pipeline.store.on_root()?.write_scalar(self.target.index, value);
            }
            Ok(())
        })
    }

    fn batch_chunks(&self) -> usize {
        self.engine.budget.batch_chunks(&self.target.definition.format, self.engine.group.size())
    }

    fn write_whole_chunks(&mut self, grid: Grid, plan: &Plan, held: &[Held<'_>]) -> Result<()> {
        let batch_of = |boxes: Vec<(usize, Region)>| {
            let source =
                |(block, cells)| (cells, Source::Direct(part_of(&held[block], &grid.elements_in(&cells))));
            let (cells, sources) = boxes.into_iter().map(source).unzip();
            Batch { cells, sources }
        };
        let mut batches = plan.whole_chunks(self.batch_chunks() as u64).into_iter().map(batch_of).peekable();
        loop {
            let mut queued = Ok(());
            while queued.is_ok()
                && let Some(batch) =
                    batches.next_if(|next| self.pipeline.is_idle() || self.has_room(next.chunks()))
            {
                queued = self.queue(batch);
            }
            if !self.end_round(queued, batches.peek().is_some())? {
                return Ok(());
            }
        }
    }

    fn has_room(&self, chunks: u64) -> bool {
        self.pipeline.has_room(self.engine, &self.target.definition.format, chunks)
    }

    fn queue(&mut self, batch: Batch<'_>) -> Result<()> {
        self.pipeline.queue(self.engine, self.target.index, &self.target.definition.format, batch)
    }

    /// Collective. Returns whether any rank has `more` to queue. What is queued is placed first if
    /// so, or if it fills any rank's budget.
    fn end_round(&mut self, queued: Result<()>, more: bool) -> Result<bool> {
        let mine = queued.map(|()| (more, !self.has_room(0)));
        let (more, is_full) = self.engine.group.decide(DOING, mine, |ranks| {
            Ok((ranks.iter().any(|rank| rank.0), ranks.iter().any(|rank| rank.1)))
        })?;
        self.pipeline.unplaced.push(self.target.index);
        if more || is_full {
            self.pipeline.place(self.engine)?;
        }
        Ok(more)
    }
}
