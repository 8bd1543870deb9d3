//! The one write pipeline.
//!
//! The ranks tell each other their blocks, and each works out which chunks it owns. Then they go
//! through rounds together: each encodes a batch, rank 0 finds room for all, and each writes its
//! bytes while it encodes the next. So memory depends on the batch, not on the array.

mod borders;

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::block::Block;
use crate::codec::{Encoded, Source};
use crate::context::Engine;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::layout::{Plan, Region};
use crate::report::Seconds;
use crate::store::{Catalog, ChunkList, PayloadWriter};
use crate::view::View;

/// The file, as a write needs it.
pub(crate) struct Target {
    pub payload: PayloadWriter,
    /// On rank 0 only.
    pub catalog: Option<Catalog>,
    pub seconds: Seconds,
}

impl Target {
    pub fn on_root(&mut self) -> Result<&mut Catalog> {
        self.catalog.as_mut().ok_or_else(|| Error::internal("only rank 0 has the catalog"))
    }
}

/// One collective write to one dataset.
pub(crate) struct Write<'w> {
    pub engine: &'w mut Engine,
    pub target: &'w mut Target,
    pub index: usize,
    pub definition: &'w Definition,
    /// Whether the dataset may have stored chunks already.
    pub was_written: bool,
}

/// A block that has been checked: where it goes, and where it is.
type Held<'a> = (Region, View<'a>);

/// The elements of a block that lie in `part` of the dataset.
fn part_of<'a>((region, view): &Held<'a>, part: &Region) -> View<'a> {
    view.part(&part.relative_to(&region.start))
}

/// What a rank encodes in one round.
#[derive(Default)]
struct Batch<'a> {
    /// The box of cells that each source gives.
    cells: Vec<Region>,
    sources: Vec<Source<'a>>,
}

/// Rank 0's answer to a round.
#[derive(Serialize, Deserialize)]
struct Placement {
    base: u64,
    /// The most bytes that any rank has.
    largest: u64,
    /// Whether any rank has another batch.
    more: bool,
}

impl Write<'_> {
    pub fn run(mut self, doing: &str, blocks: &[Block<'_>]) -> Result<()> {
        let group = &self.engine.group;
        let held: Result<Vec<Held<'_>>> =
            blocks.iter().map(|block| block.resolve(self.definition, self.engine.processor.gpu())).collect();
        let regions =
            held.as_ref().map(|held| held.iter().map(|block| block.0).collect()).map_err(Error::clone);
        let all: Vec<Vec<Region>> =
            group.decide(doing, regions.map(|regions| (self.index, regions)), |ranks| {
                if let Some(rank) = ranks.iter().position(|rank| rank.0 != self.index) {
                    return Err(Error::disagreement(format!(
                        "rank {rank} is writing another dataset; all must write the same"
                    )));
                }
                Ok(ranks.into_iter().map(|rank| rank.1).collect())
            })?;
        let held = held?;
        let plan = group.agree(doing, Plan::new(&self.definition.grid, &all, group.rank()))?;

        if self.definition.grid.ndim() == 0 {
            return self.write_scalar(&held);
        }
        self.write_whole_chunks(&plan, &held)?;
        if plan.any_borders {
            self.write_border_chunks(&plan.borders, &held)?;
        }
        self.target.payload.write_waiting();
        Ok(())
    }

    /// A scalar lives in its dataset's header, so it is rank 0's to write.
    fn write_scalar(&mut self, held: &[Held<'_>]) -> Result<()> {
        let views: Vec<View<'_>> = held.iter().map(|block| block.1).collect();
        let mut value = Vec::new();
        let mine = self.engine.encoder.download(&views, &mut value).map(|()| value);
        self.engine.group.decide("writing a scalar", mine, |values| {
            match values.iter().find(|value| !value.is_empty()) {
                Some(value) => self.target.on_root()?.write_scalar(self.index, value),
                None => Ok(()),
            }
        })
    }

    fn batch_chunks(&self) -> usize {
        self.engine.budget.batch_chunks(&self.definition.format, self.engine.group.size())
    }

    fn write_whole_chunks(&mut self, plan: &Plan, held: &[Held<'_>]) -> Result<()> {
        let grid = self.definition.grid;
        let mut batches = plan.whole_chunks(self.batch_chunks() as u64).into_iter();
        loop {
            let boxes = batches.next().unwrap_or_default().into_iter();
            let (cells, sources) = boxes
                .map(|(block, cells)| {
                    (cells, Source::Direct(part_of(&held[block], &grid.elements_in(&cells))))
                })
                .unzip();
            if !self.round(Ok(Batch { cells, sources }), batches.len() > 0)? {
                return Ok(());
            }
        }
    }

    /// Encodes a batch, places it and starts to write it. Returns whether any rank has `more`.
    fn round(&mut self, batch: Result<Batch<'_>>, more: bool) -> Result<bool> {
        let (cells, encoded) = match batch {
            Ok(batch) => (batch.cells, self.encode(&batch.sources)),
            Err(error) => (Vec::new(), self.encode(&[]).and(Err(error))),
        };
        let encoded = self.target.payload.check().and(encoded);
        let sizes = encoded.as_ref().map(|encoded| encoded.sizes.clone()).map_err(Error::clone);
        let mine = sizes.map(|sizes| (ChunkList { cells, sizes }, more));

        let alignment = self.engine.node.alignment;
        let group = &self.engine.group;
        let placement = group.decide("placing chunks", mine, |ranks| {
            let (lists, more): (Vec<ChunkList>, Vec<bool>) = ranks.into_iter().unzip();
            let largest = lists.iter().map(ChunkList::bytes).max().unwrap_or(0);
            let base = self.target.on_root()?.place(self.index, &lists, alignment)?;
            Ok(Placement { base, largest, more: more.contains(&true) })
        })?;
        let encoded = encoded?;
        let bytes: u64 = encoded.sizes.iter().copied().map(u64::from).sum();
        let address = placement.base + group.prefix_sum(bytes.next_multiple_of(alignment))?;
        let calls = placement.largest.div_ceil(self.engine.budget.transfer() as u64);
        self.target.payload.submit(encoded.payload, address, calls);
        Ok(placement.more)
    }

    /// All ranks call this together, since it does any collective write of the previous round.
    fn encode(&mut self, sources: &[Source<'_>]) -> Result<Encoded> {
        let started = Instant::now();
        let encoding =
            (!sources.is_empty()).then(|| self.engine.encoder.start(&self.definition.format, sources));
        let starting = started.elapsed();
        self.target.payload.write_waiting();

        let resumed = Instant::now();
        let encoded = encoding.map_or(Ok(Encoded::nothing()), |finish| finish?())?;
        self.target.seconds.compress += (starting + resumed.elapsed()).as_secs_f64();
        self.target.seconds.kernels += encoded.kernel_time.as_secs_f64();
        Ok(encoded)
    }
}
