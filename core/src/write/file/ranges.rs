//! Giving the range of a dataset's values beforehand, for a relative bound.

use super::{Dataset, File};
use crate::buffer::Block;
use crate::codec::ValueRange;
use crate::error::{Error, Result};
use crate::write::pipeline::{Call, CopiedStep, Write, each_of};

const DOING: &str = "setting a range";

fn checked(range: ValueRange) -> Result<ValueRange> {
    let ValueRange { low, high } = range;
    if range == ValueRange::EMPTY || (low.is_finite() && high.is_finite() && low <= high) {
        return Ok(range);
    }
    Err(Error::invalid(format!(
        "the range is from {low} to {high}; give the least finite value, and then the greatest"
    )))
}

impl File {
    /// Gives the range from which a dataset's [`RelError`](crate::Rounding::RelError) follows, in place of
    /// the range of each write's own values. A dataset or a step then gets the same values however many calls
    /// write it. The ranks' ranges are joined, so a rank may give that of its own part, or
    /// [`ValueRange::EMPTY`].
    ///
    /// The range holds until the next such call, which withdraws it if it is empty on all ranks. With steps
    /// or particles, it holds at most until a step ends. It has no effect on a dataset without a relative
    /// bound.
    pub fn set_range(&mut self, dataset: Dataset, range: ValueRange) -> Result<()> {
        self.attempt(DOING, |file, engine| {
            let mine = file.find(dataset).and_then(|definition| {
                Ok((dataset.index, checked(range).map_err(|error| error.in_dataset(&definition.name))?))
            });
            let all = engine.comm.reduce_on_root(DOING, mine, |ranks| {
                if ranks.iter().any(|rank| rank.0 != dataset.index) {
                    return Err(Error::disagreement(
                        "the ranks are setting the ranges of different datasets; all must do the same",
                    ));
                }
                Ok(ranks.iter().map(|rank| rank.1).fold(ValueRange::EMPTY, ValueRange::and))
            })?;
            file.datasets[dataset.index].range = (all != ValueRange::EMPTY).then_some(all);
            Ok(())
        })
    }

    /// Widens the [given range](Self::set_range) of each block's dataset to hold the block's values, and
    /// writes nothing. This is a first pass for a caller that cannot hold all blocks at once. Values that are
    /// missing or not finite do not count. The call settles a dataset's rounding as a first write would.
    pub fn widen_range(&mut self, blocks: &[(Dataset, Block<'_>)]) -> Result<()> {
        self.attempt("widening a range", |file, engine| {
            file.note_unsealed();
            let each = each_of(blocks.iter().map(|(dataset, block)| (*dataset, block)));
            let mine = file.resolve(engine, Call::Measure, blocks.len(), each);
            Write { engine, pipeline: &mut file.pipeline, targets: &mut file.datasets, blocking: true }
                .measure(mine)
        })
    }

    /// Makes a fixed dataset with a relative bound round its rows as steps of particles, which have these
    /// rising `ends`. No block may then cross the end of a step, and all of a step's blocks must have
    /// [widened](Self::widen_range) its range before any is written. All ranks must call this, but it is not
    /// collective.
    #[doc(hidden)]
    pub fn divide_into_steps(&mut self, dataset: Dataset, ends: impl Iterator<Item = u64>) {
        let steps = ends.map(|end| CopiedStep { end, range: ValueRange::EMPTY });
        self.state.datasets[dataset.index].copied_steps = steps.collect();
    }
}
