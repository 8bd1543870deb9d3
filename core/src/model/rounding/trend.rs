//! Finds out whether a vector is strictly monotonic, from pieces that different ranks may hold.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::codec::real_numbers;
use crate::dtype::DType;
use crate::error::Result;

/// The number of elements that a scan reads first. Almost any vector that is not an axis is out of order
/// within its first few elements.
const FIRST_PIECE: u64 = 256;
const LARGEST_PIECE: u64 = 1 << 16;

/// The course of some consecutive values. NaN neither rises nor falls.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Trend {
    #[default]
    Empty,
    Ordered {
        first: f64,
        last: f64,
        /// Whether the values rise. A single value has no direction.
        rises: Option<bool>,
    },
    Unordered,
}

impl Trend {
    /// Returns the trend of these values followed by `next`.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        match (self, next) {
            (Self::Empty, only) | (only, Self::Empty) => only,
            (
                Self::Ordered { first, last: before, rises: earlier },
                Self::Ordered { first: after, last, rises: later },
            ) if before.partial_cmp(&after).is_some_and(std::cmp::Ordering::is_ne) => {
                let rises = before < after;
                match earlier.unwrap_or(rises) == rises && later.unwrap_or(rises) == rises {
                    true => Self::Ordered { first, last, rises: Some(rises) },
                    false => Self::Unordered,
                }
            }
            _ => Self::Unordered,
        }
    }

    pub fn is_monotonic(self) -> bool {
        !matches!(self, Self::Unordered)
    }

    /// Returns the trend of `length` elements. The scan reads them in pieces, and stops after the first
    /// piece that is out of order. `read` returns the bytes of a range of elements.
    pub fn scan(
        dtype: DType,
        length: u64,
        mut read: impl FnMut(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let mut trend = Self::Empty;
        let mut start = 0;
        while start < length && trend.is_monotonic() {
            let end = length.min(start + (16 * start).clamp(FIRST_PIECE, LARGEST_PIECE));
            for value in real_numbers(dtype, &read(start..end)?) {
                trend = trend.then(Self::Ordered { first: value, last: value, rises: None });
            }
            start = end;
        }
        Ok(trend)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(values: &[f64]) -> Trend {
        let read = |range: Range<u64>| {
            Ok(bytemuck::cast_slice(&values[range.start as usize..range.end as usize]).to_vec())
        };
        Trend::scan(DType::Float64, values.len() as u64, read).unwrap()
    }

    #[test]
    fn pieces_give_the_same_answer_wherever_they_are_cut() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..3000 {
            let value = |_| [0.0, 1.0, 2.0, 3.0, 4.0, f64::NAN][random.usize(..6)];
            let values: Vec<f64> = (0..4).map(value).collect();
            let expected = values.is_sorted_by(|a, b| a < b) || values.is_sorted_by(|a, b| a > b);
            let (before, after) = values.split_at(random.usize(..=4));
            assert_eq!(trend(before).then(trend(after)).is_monotonic(), expected, "{values:?}");
        }
    }
}
