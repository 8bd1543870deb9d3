//! The one write pipeline.
//!
//! A write takes blocks of any number of datasets. The ranks tell each other their blocks, and each works
//! out which chunks it owns. Then the ranks go through rounds together: each queues as many batches as its
//! budget holds, rank 0 allocates file space for all, and each rank writes its bytes while it encodes the
//! next round. So launches and collectives depend on the bytes and the budget, not on the number of arrays.
//! A stream-ordered write leaves its last round queued, for a later call to place.
//!
//! `layouts` shares the blocks' positions, `batch` gathers chunks, and `in_flight` takes batches from the
//! encoder to the store. `borders` handles chunks that no single block covers, `particles` appends rows,
//! and `to_root` sends rank 0 the elements that it needs. `settling` decides the rounding, `ranges` resolves
//! relative bounds, and `rewriting` keeps old values from being rounded again. `remote` and `compressed`
//! serve blocks that another process compresses.

mod batch;
mod borders;
mod compressed;
pub(crate) mod in_flight;
mod layouts;
mod particles;
mod ranges;
mod remote;
mod rewriting;
mod settling;
mod to_root;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use self::batch::{Batch, Load};
pub use self::compressed::{Compressed, Recipe};
pub(crate) use self::in_flight::{ChunkStore, Pipeline};
use self::layouts::{BlockLayout, Distinct};
use self::particles::Growth;
pub(crate) use self::particles::Rows;
pub(crate) use self::ranges::CopiedStep;
pub(crate) use self::remote::{compress, range_of};
use super::convention::Unsettled;
use super::engine::Engine;
use crate::buffer::{Block, Streams, View};
use crate::codec::{Budget, ChunkFormat, ChunkSource, ValueRange};
use crate::error::Result;
use crate::layout::{Dims, Grid, Order, Region, WritePlan};
use crate::model::definition::{Definition, Kind};
use crate::system::profile::ProfileRange;

const DOING: &str = "writing";

/// The state of a dataset that every rank keeps between writes.
pub(crate) struct Target {
    pub definition: Definition,
    /// The shape of the stored chunks, if they are so large that `definition` describes sub-chunks of them.
    pub large: Option<Dims>,
    /// While this is set, `definition` does not say yet how the dataset is rounded.
    pub unsettled: Option<Unsettled>,
    /// The range that the caller has given for a relative bound.
    pub range: Option<ValueRange>,
    /// The steps of particles that a conversion copies as one fixed dataset. Each has its own range.
    pub copied_steps: Vec<CopiedStep>,
    /// Whether a write may find stored chunks.
    pub was_written: bool,
    /// Whether a write may find chunks that an earlier job has stored.
    pub has_earlier_values: bool,
    /// The rows written so far, in a dataset of particles.
    pub rows: Rows,
    /// The number of steps, or of rows of particles, that earlier jobs have written.
    pub inherited: u64,
}

impl Target {
    /// Returns a dataset that has whole chunks, and whose rounding is settled.
    pub fn new(definition: Definition, has_values: bool, rows: Rows) -> Self {
        Self {
            definition,
            large: None,
            unsettled: None,
            range: None,
            copied_steps: Vec::new(),
            was_written: has_values,
            has_earlier_values: has_values,
            rows,
            inherited: 0,
        }
    }
}

/// One collective write.
pub(crate) struct Write<'w> {
    pub engine: &'w mut Engine,
    pub pipeline: &'w mut Pipeline<dyn ChunkStore + 'w>,
    pub targets: &'w mut [Target],
    /// Whether the write waits for its kernels. Otherwise it only makes the blocks' streams wait.
    pub blocking: bool,
}

/// A block that has been checked: its region in the dataset, and its elements in memory.
type Held<'a> = (Region, View<'a>);

/// One dataset's part of a write.
struct Array<'a> {
    dataset: usize,
    /// The index of the ranks' blocks among the write's distinct layouts.
    layout: usize,
    /// The dataset's format, in which the write replaces a relative bound by an absolute one. With copied
    /// steps, [`Target::format_at`] does that for each block instead.
    format: ChunkFormat,
    grid: Grid,
    held: Vec<Held<'a>>,
    plan: Rc<WritePlan>,
    growth: Option<Growth>,
}

impl<'a> Array<'a> {
    /// Returns whether rank 0's first block holds old rows of particles.
    fn has_old_tail(&self) -> bool {
        self.growth.as_ref().is_some_and(|growth| growth.has_old_tail)
    }

    /// Returns the blocks that the caller has given on this `rank`.
    fn new_blocks(&self, rank: usize) -> &[Held<'a>] {
        &self.held[usize::from(rank == 0 && self.has_old_tail())..]
    }
}

/// The public call that a rank is in. All ranks must be in the same one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Call {
    /// A write, with its dataset if it takes a single one.
    Write {
        only: Option<usize>,
        blocking: bool,
    },
    Measure,
}

/// Returns the elements of a block that lie in the region `part` of the dataset.
fn part_of<'a>((region, view): &Held<'a>, part: &Region) -> View<'a> {
    view.part(&part.relative_to(&region.start))
}

impl Write<'_> {
    /// Runs the write. `mine` has this rank's blocks, each with the index of its dataset, or the error in
    /// this rank's arguments. If `only` names a dataset, all ranks must name the same one. Returns
    /// the datasets that any rank has written.
    pub fn run(mut self, mine: Result<Vec<(usize, &Block<'_>)>>, only: Option<usize>) -> Result<Vec<usize>> {
        self.with_arrays(mine, Call::Write { only, blocking: self.blocking }, Self::write_arrays)
    }

    /// Writes nothing, but widens the given range of each dataset to hold the values of all ranks' blocks.
    pub fn measure(mut self, mine: Result<Vec<(usize, &Block<'_>)>>) -> Result<()> {
        self.with_arrays(mine, Call::Measure, |write, arrays, layouts, _| write.widen_ranges(arrays, layouts))
    }

    /// Collective. Checks and plans the blocks of a call, settles their rounding, and passes them to `work`.
    fn with_arrays<T>(
        &mut self,
        mine: Result<Vec<(usize, &Block<'_>)>>,
        call: Call,
        work: impl FnOnce(&mut Self, &mut [Array<'_>], &Distinct<BlockLayout>, Streams) -> Result<T>,
    ) -> Result<T> {
        let planning = ProfileRange::begin("plan");
        let resolved = mine.and_then(|mine| self.resolve(&mine));
        let regions = |held: &Vec<Held<'_>>| held.iter().map(|block| block.0).collect();
        let lists =
            resolved.as_ref().map(|(held, _)| held.iter().map(|(&at, held)| (at, regions(held))).collect());
        let layouts = layouts::share(&*self.engine.comm, call, lists.map_err(Clone::clone))?;
        let (held, streams) = resolved?;
        let tails: Vec<_> =
            layouts.datasets.iter().map(|&(at, _)| self.targets[at].rows.tail.clone()).collect();
        let mut arrays = self.engine.comm.all_succeed(DOING, self.plan(held, &layouts, &tails))?;
        drop(planning);

        // Nothing has changed up to here.
        let is_first = |&&(dataset, layout): &&(usize, usize)| {
            self.targets[dataset].unsettled.is_some()
                && layouts.values[layout].iter().flatten().any(|block| !block.is_empty())
        };
        let first: Vec<usize> =
            layouts.datasets.iter().filter(is_first).map(|&(dataset, _)| dataset).collect();
        if !first.is_empty() {
            self.settle_arrays(&mut arrays, &first)?;
        }
        work(self, &mut arrays, &layouts, streams)
    }

    fn write_arrays(
        &mut self,
        arrays: &mut [Array<'_>],
        layouts: &Distinct<BlockLayout>,
        streams: Streams,
    ) -> Result<Vec<usize>> {
        self.resolve_bounds(arrays, layouts)?;
        self.prepare_for(&Vec::from_iter(arrays.iter().map(|array| array.dataset)))?;
        if let Some(file) = self.pipeline.store.own_file() {
            for &(dataset, layout) in &layouts.datasets {
                file.writer.note_written(dataset, &layouts.values[layout]);
            }
        }
        self.send_to_root(arrays)?;
        // Sub-chunks go to another file than whole chunks, so they share no batch.
        let (whole, sub_chunks) =
            arrays.split_at(arrays.partition_point(|array| self.targets[array.dataset].large.is_none()));
        for arrays in [whole, sub_chunks].into_iter().filter(|arrays| !arrays.is_empty()) {
            self.write_whole_chunks(arrays)?;
            if arrays.iter().any(|array| array.plan.any_borders) {
                self.write_border_chunks(arrays)?;
            }
        }
        arrays.iter().for_each(|array| self.targets[array.dataset].was_written = true);
        if self.blocking {
            self.pipeline.settle(self.engine)?;
        } else {
            self.engine.comm.all_succeed(DOING, streams.release(self.engine.processor.gpu()))?;
        }
        Ok(arrays.iter().map(|array| array.dataset).collect())
    }

    /// Collective. Gets ready for new chunks of these datasets.
    fn prepare_for(&mut self, datasets: &[usize]) -> Result<()> {
        // Rank 0 must hear of a chunk's versions in order, so queued batches of these datasets go first.
        if datasets.iter().any(|dataset| self.pipeline.unplaced.contains(dataset)) {
            self.pipeline.settle(self.engine)?;
        }
        Ok(())
    }

    /// Checks the blocks and sorts them by dataset. Our stream then waits for the work on the blocks'
    /// streams.
    fn resolve<'a>(&self, mine: &[(usize, &Block<'a>)]) -> Result<(BTreeMap<usize, Vec<Held<'a>>>, Streams)> {
        let (gpu, mut streams) = (self.engine.processor.gpu(), Streams::default());
        let mut held = BTreeMap::<usize, Vec<Held<'a>>>::new();
        for &(dataset, block) in mine {
            let definition = &self.targets[dataset].definition;
            let resolved = block.resolve(definition, gpu, &mut streams);
            held.entry(dataset)
                .or_default()
                .push(resolved.map_err(|error| error.in_dataset(&definition.name))?);
        }
        streams.follow(gpu).map(|()| (held, streams))
    }

    /// Works out which chunks of each dataset this rank owns. The arrays with sub-chunks come last, and
    /// otherwise the arrays are sorted by codec, so that few batches are needed.
    fn plan<'a>(
        &self,
        mut held: BTreeMap<usize, Vec<Held<'a>>>,
        layouts: &Distinct<BlockLayout>,
        tails: &'a [Option<Vec<u8>>],
    ) -> Result<Vec<Array<'a>>> {
        let (rank, mut plans) = (self.engine.comm.rank(), HashMap::new());
        let mut on_root = self.engine.budget.batch() / 2;
        let mut plan_one = |dataset: usize, index: usize, tail: Option<&'a [u8]>| {
            let (target, layout) = (&self.targets[dataset], &layouts.values[index]);
            let Definition { mut grid, format, kind, .. } = target.definition;
            let (mut held, mut growth) = (held.remove(&dataset).unwrap_or_default(), None);
            let plan = if kind == Kind::Particles {
                let mut layout = layout.clone();
                grid =
                    growth.insert(Growth::of(target, tail, &mut layout, rank, &mut held, &mut on_root)?).grid;
                Rc::new(WritePlan::new(&grid, &layout, rank)?)
            } else if let Some(plan) = plans.get(&(index, grid.shape, grid.chunk)) {
                Rc::clone(plan)
            } else {
                let plan = Rc::new(WritePlan::new(&grid, layout, rank)?);
                Rc::clone(plans.entry((index, grid.shape, grid.chunk)).or_insert(plan))
            };
            Result::<_>::Ok(Array { dataset, layout: index, format, grid, held, plan, growth })
        };
        let mut arrays = Vec::with_capacity(tails.len());
        for (&(dataset, index), tail) in layouts.datasets.iter().zip(tails) {
            let array = plan_one(dataset, index, tail.as_deref());
            arrays.push(array.map_err(|error| error.in_dataset(&self.targets[dataset].definition.name))?);
        }
        arrays.sort_by_key(|array| (self.targets[array.dataset].large.is_some(), array.format.codec));
        Ok(arrays)
    }

    fn batch_limit(&self) -> Load {
        Load {
            chunks: Budget::most_chunks(self.engine.comm.size()) as u64,
            footprint: self.engine.budget.batch(),
        }
    }

    fn write_whole_chunks(&mut self, arrays: &[Array<'_>]) -> Result<()> {
        let (limit, mut batches, mut batch) = (self.batch_limit(), Vec::new(), Batch::default());
        for Array { dataset, format, grid, held, plan, .. } in
            arrays.iter().filter(|array| array.grid.ndim() > 0)
        {
            let limit =
                Load { footprint: limit.footprint.min(self.engine.encoder.ample_batch(format)), ..limit };
            for &(block, chunk_boxes) in &plan.covered {
                let format = &self.targets[*dataset].format_at(format, &held[block].0);
                let mut taken = 0;
                while taken < chunk_boxes.volume() {
                    match batch.capacity(format, limit).min(chunk_boxes.volume() - taken) {
                        0 => batches.push(std::mem::take(&mut batch)),
                        capacity => {
                            let part = chunk_boxes.stretch(taken, capacity, Order::C);
                            let source = ChunkSource::Direct(part_of(&held[block], &grid.elements_in(&part)));
                            batch.add(*dataset, format, part, source);
                            taken += part.volume();
                        }
                    }
                }
            }
        }
        let mut batches = batches.into_iter().chain([batch]).peekable();
        loop {
            let mut queued = Ok(());
            while queued.is_ok()
                && let Some(batch) = batches.next_if(|next| {
                    self.pipeline.is_idle() || self.pipeline.has_capacity(self.engine, next.load)
                })
            {
                queued = self.pipeline.queue(self.engine, batch);
            }
            if !self.end_round(arrays, queued, batches.peek().is_some())? {
                return Ok(());
            }
        }
    }

    /// Collective. Returns whether any rank has `more` to queue. If one has, or if any rank's budget is
    /// full, the queued batches are placed first.
    fn end_round(&mut self, arrays: &[Array<'_>], queued: Result<()>, more: bool) -> Result<bool> {
        let mine = queued.map(|()| [more, !self.pipeline.has_capacity(self.engine, Load::default())]);
        let [more, is_full] = self.engine.comm.any(DOING, mine)?;
        if more || is_full {
            self.pipeline.place(self.engine)?;
        } else {
            self.pipeline.unplaced.extend(arrays.iter().map(|array| array.dataset));
        }
        Ok(more)
    }
}
