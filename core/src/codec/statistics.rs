//! The statistics of chunks, and how they combine. `kernels/summary.h` sums the elements.

use serde::{Deserialize, Serialize};

use crate::cuda::abi::GwSummary;

/// The statistics of some elements, as they are stored. Statistics logs hold this type, so its fields cannot
/// change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    /// The number of elements that are neither NaN nor the fill value. `min`, `max`, `mean` and `spread`
    /// describe only these.
    pub count: u64,
    pub nans: u64,
    pub fills: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// The sum of the squared differences from the mean.
    pub spread: f64,
}

impl Statistics {
    pub fn elements(&self) -> u64 {
        self.count + self.nans + self.fills
    }

    /// Returns the statistics of the elements of `self` and `other` together.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let (nans, fills) = (self.nans + other.nans, self.fills + other.fills);
        if self.count == 0 || other.count == 0 {
            return Self { nans, fills, ..if self.count == 0 { other } else { self } };
        }
        let (count, step) = (self.count + other.count, other.mean - self.mean);
        let share = other.count as f64 / count as f64;
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        let spread = self.spread + other.spread + step * step * self.count as f64 * share;
        Self { count, nans, fills, min, max, mean: self.mean + step * share, spread }.minding_infinities()
    }

    /// Returns the statistics of `elements` elements in all, where those not yet counted hold the fill value.
    /// Unless the caller has set a fill value, they count as ordinary zeros.
    #[must_use]
    pub fn filled_to(self, elements: u64, has_fill_value: bool) -> Self {
        let rest = elements.saturating_sub(self.elements());
        let (fills, count) = if has_fill_value { (rest, 0) } else { (0, rest) };
        self.and(Self { fills, count, ..Self::default() })
    }

    fn minding_infinities(self) -> Self {
        match self.min.is_finite() && self.max.is_finite() {
            true => self,
            false => Self { mean: self.min + self.max, spread: f64::NAN, ..self },
        }
    }
}

/// The encoder's findings about a chunk. Padding and missing data, which hold the fill value, are not
/// counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub statistics: Statistics,
    /// The most that rounding has changed a value.
    pub error: f64,
}

impl From<GwSummary> for Summary {
    fn from(sums: GwSummary) -> Self {
        let offset = sums.sum / f64::from(sums.count.max(1));
        let spread = sums.squares - sums.sum * offset;
        let statistics = Statistics {
            count: sums.count.into(),
            nans: sums.nans.into(),
            fills: 0,
            min: sums.low,
            max: sums.high,
            mean: sums.origin + offset,
            spread: if spread < 0.0 { 0.0 } else { spread },
        };
        Self { statistics: statistics.minding_infinities(), error: sums.error }
    }
}
