//! The values that rounding must spare beyond the fill value, in the form that `kernels/round.h` takes.

use serde::{Deserialize, Serialize};
use tinyvec::ArrayVec;

use super::{Rounding, real_numbers};
use crate::cuda::abi::GW_MOST_GUARDED;
use crate::dtype::DType;

/// The most values in a guard. The limit is low because the kernels compare every element with each value.
const MOST_GUARDED: usize = GW_MOST_GUARDED as usize;

/// The values that rounding must spare, of two kinds. *Missing* values, which include flag values, are those
/// that rounding neither changes nor produces. A *fence* is a limit of the valid range: rounding takes no
/// value from below a fence to it or above it, nor the other way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Guard {
    /// The missing values, and then the fences. Each is exact in the type that the kernels compute with.
    values: ArrayVec<[f64; MOST_GUARDED]>,
    missing: usize,
    /// The least and the greatest valid value, where there is such a limit.
    valid: [Option<f64>; 2],
}

/// Returns the element of `dtype` that is nearest to `number`, if the type can hold that number.
fn narrowed(dtype: DType, number: f64) -> Option<f64> {
    dtype.pattern(number.into()).ok().and_then(|bytes| real_numbers(dtype, &bytes).next())
}

/// Returns the least number that is at least `limit`, in the type that the kernels use to compare elements of
/// `dtype`.
fn fence_at(dtype: DType, limit: f64) -> f64 {
    if dtype.part().size() == 8 {
        return limit;
    }
    let nearest = limit as f32;
    f64::from(if f64::from(nearest) < limit { nearest.next_up() } else { nearest })
}

fn distinct(mut numbers: Vec<f64>) -> Vec<f64> {
    // Rounding neither changes nor makes NaN and the infinities in any case.
    numbers.retain(|number| number.is_finite());
    numbers.sort_by(f64::total_cmp);
    numbers.dedup();
    numbers
}

impl Guard {
    /// Makes a guard, or returns `None` if there are too many values. `lows` and `highs` are the least and
    /// the greatest valid values. The `fill` value is left out, since the kernels spare it without a guard.
    pub fn new(
        dtype: DType,
        fill: Option<&[u8]>,
        missing: &[f64],
        lows: &[f64],
        highs: &[f64],
    ) -> Option<Self> {
        let mut missing = distinct(missing.iter().filter_map(|&value| narrowed(dtype, value)).collect());
        if let Some(fill) = fill {
            missing.retain(|&value| real_numbers(dtype, fill).any(|part| part != value));
        }
        // Some readers compare in the attribute's type, and others in the dataset's.
        let in_both = |&limit: &f64| [limit, narrowed(dtype, limit).unwrap_or(limit)];
        let first_valid = lows.iter().flat_map(in_both);
        let first_invalid = highs.iter().flat_map(in_both).map(f64::next_up);
        let fences = distinct(first_valid.chain(first_invalid).map(|limit| fence_at(dtype, limit)).collect());
        let values = ArrayVec::try_from(&[&missing[..], &fences].concat()[..]).ok()?;
        let low = lows.iter().flat_map(in_both).reduce(f64::max);
        let high = highs.iter().flat_map(in_both).reduce(f64::min);
        let valid = [low, high].map(|limit| limit.filter(|limit| limit.is_finite()));
        Some(Self { values, missing: missing.len(), valid })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns the missing values, followed by the fences.
    pub(super) fn values(&self) -> &[f64] {
        &self.values
    }

    pub(super) fn missing(&self) -> &[f64] {
        &self.values[..self.missing]
    }

    pub(super) fn fences(&self) -> &[f64] {
        &self.values[self.missing..]
    }

    /// Returns the least and the greatest number that is finite and valid, in the type that the kernels use to
    /// compare elements of `dtype`.
    pub(super) fn valid_range(&self, dtype: DType) -> [f64; 2] {
        let least = |limit: Option<f64>| fence_at(dtype, limit.unwrap_or(f64::MIN));
        [least(self.valid[0]), -least(self.valid[1].map(|limit| -limit))]
    }

    /// Returns whether rounding elements of `dtype` under this guard also spares all that `other` would
    /// spare.
    pub fn covers(&self, other: &Self, dtype: DType, rounding: Rounding) -> bool {
        // Keeping bits changes no sign, and neither changes nor makes a zero.
        let keeps_signs = matches!(rounding, Rounding::KeepBits(_));
        let around_zero = [0.0, fence_at(dtype, 0f64.next_up())];
        let has_missing = |value: &f64| self.missing().contains(value) || (keeps_signs && *value == 0.0);
        let has_fence =
            |fence: &f64| self.fences().contains(fence) || (keeps_signs && around_zero.contains(fence));
        other.missing().iter().all(has_missing) && other.fences().iter().all(has_fence)
    }
}
