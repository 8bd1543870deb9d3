//! Resolves each relative bound of a write to an absolute one, since the encoders know no other.

use super::layouts::{BlockLayout, Distinct};
use super::{Array, Target, Write};
use crate::codec::{Rounding, ValueRange};
use crate::comm::Communicator;
use crate::error::Result;
use crate::layout::{Region, volume};
use crate::model::definition::Definition;

const DOING: &str = "finding the range of the values";

/// Maps the bits of a double to an integer of the same order, and such an integer back to the bits.
fn ordered(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Collective. Joins all ranks' ranges of `count` datasets in one all-reduce. The ranks must know already
/// that they are in the same call, with the same `count`.
fn over_all_ranks(
    comm: &Communicator,
    count: usize,
    mine: Result<Vec<ValueRange>>,
) -> Result<Vec<ValueRange>> {
    if comm.size() == 1 {
        return mine;
    }
    let mut minima = vec![i64::from(mine.is_ok())];
    let ends = mine.iter().flatten().flat_map(|range| [range.low, -range.high]);
    minima.extend(ends.map(|end| ordered(end.to_bits().cast_signed())));
    minima.resize(1 + 2 * count, i64::MAX);
    comm.all_reduce_min(&mut minima)?;
    if minima[0] == 0 {
        return comm.all_succeed(DOING, mine);
    }
    let number = |least: i64| f64::from_bits(ordered(least).cast_unsigned());
    let pairs = minima[1..].as_chunks().0.iter();
    Ok(pairs.map(|&[low, high]| ValueRange { low: number(low), high: -number(high) }).collect())
}

impl Target {
    /// Returns whether the dataset's bound depends on the range of its values.
    pub(super) fn is_relative(&self) -> bool {
        self.definition.format.rounding.is_some_and(Rounding::is_relative)
    }

    /// Returns the definition with the bound that follows from the range that the caller has given, if any.
    pub fn with_given_range(&self) -> Definition {
        let mut definition = self.definition.clone();
        if let Some(range) = self.range {
            definition.format.rounding = self.rounding_within(range, true);
        }
        definition
    }

    /// Returns the rounding of values with this `range`. `is_whole` says whether that is the range of the
    /// whole dataset or step.
    fn rounding_within(&self, range: ValueRange, is_whole: bool) -> Option<Rounding> {
        self.definition.format.rounding?.within(range, self.nests_bounds || !is_whole)
    }
}

impl Write<'_> {
    /// Collective, unless `arrays` is empty. Returns the range of the new values of each array.
    fn ranges(&mut self, arrays: &[&Array<'_>]) -> Result<Vec<ValueRange>> {
        if arrays.is_empty() {
            return Ok(Vec::new());
        }
        let is_root = self.engine.comm.rank() == 0;
        let mine = arrays.iter().map(|array| {
            let new = array.held.iter().skip(usize::from(is_root && array.has_old_tail()));
            let views = Vec::from_iter(new.map(|block| block.1));
            self.engine.encoder.range(&array.format, &views)
        });
        let mine = mine.collect();
        over_all_ranks(&*self.engine.comm, arrays.len(), mine)
    }

    /// Collective, if any array has a relative bound and no given range. Gives each array the rounding that
    /// the encoder is to apply.
    pub(super) fn resolve_bounds(
        &mut self,
        arrays: &mut [Array<'_>],
        layouts: &Distinct<BlockLayout>,
    ) -> Result<()> {
        let lacks_range = |target: &Target| target.is_relative() && target.range.is_none();
        let measured =
            Vec::from_iter(arrays.iter().filter(|array| lacks_range(&self.targets[array.dataset])));
        let mut ranges = self.ranges(&measured)?.into_iter();
        for array in arrays.iter_mut().filter(|array| self.targets[array.dataset].is_relative()) {
            let target = &self.targets[array.dataset];
            array.format.rounding = match target.range {
                Some(given) => target.rounding_within(given, true),
                None => {
                    // Blocks do not overlap, so their volumes show whether they cover the dataset.
                    let written: u64 =
                        layouts.values[array.layout].iter().flatten().map(Region::volume).sum();
                    let is_whole = written == volume(&array.grid.shape);
                    ranges.next().and_then(|range| target.rounding_within(range, is_whole))
                }
            };
        }
        Ok(())
    }

    /// Collective, if any array has a relative bound. Widens the given range of each such array's dataset to
    /// hold the array's values.
    pub(super) fn widen_ranges(&mut self, arrays: &[Array<'_>]) -> Result<()> {
        let relative =
            Vec::from_iter(arrays.iter().filter(|array| self.targets[array.dataset].is_relative()));
        for (array, range) in relative.iter().zip(self.ranges(&relative)?) {
            let given = &mut self.targets[array.dataset].range;
            *given = Some(given.map_or(range, |given| given.and(range)));
        }
        Ok(())
    }
}
