//! The rules for values whose attributes say that they have been rounded before.
//!
//! Rounding to a power of two leaves the multiples of any larger power as they are. No other two steps nest
//! in that way, so in every other case the errors of two roundings add up.

use super::Labels;
use super::record::{ABSOLUTE, BITS, DIGITS, RELATIVE, STEP};
use crate::codec::{Codec, Rounding};

impl Labels {
    /// Returns the recorded step of the values, which is None for a power of two.
    pub(crate) fn step(&self) -> Option<f64> {
        self.numbers(STEP).first().copied()
    }

    fn earlier_error(&self, attribute: &str) -> Option<f64> {
        self.numbers(attribute).first().copied().filter(|&error| error > 0.0)
    }

    fn earlier_bits(&self) -> Option<u32> {
        let recorded = BITS.iter().flat_map(|name| self.numbers(name));
        recorded.filter(|&bits| bits >= 1.0).map(|bits| bits as u32).min()
    }

    /// Returns the bound to record once the values have been rounded with `own` too. `step` is the step of
    /// that rounding, unless it is a power of two.
    pub(crate) fn bound_after(&self, own: Rounding, step: Option<f64>) -> Rounding {
        let both = match own {
            Rounding::KeepBits(bits) => {
                self.earlier_bits().map(|earlier| Rounding::KeepBits(earlier.min(bits)))
            }
            Rounding::AbsError(error) => self.earlier_error(ABSOLUTE).map(|earlier| {
                Rounding::AbsError(if self.step() == step { earlier.max(error) } else { earlier + error })
            }),
            // The first rounding may have widened the range by its bound at either end.
            Rounding::RelError(share) => self
                .earlier_error(RELATIVE)
                .map(|earlier| Rounding::RelError(earlier + share * (1.0 + 2.0 * earlier))),
        };
        both.unwrap_or(own)
    }

    /// Returns the rounding that a conversion to `codec` applies, in order to record `wanted`. The result is
    /// None if the values must stay as they are: rounding would gain nothing, or its error cannot be added to
    /// the recorded one.
    pub fn left_of(&self, wanted: Rounding, codec: Codec) -> Option<Rounding> {
        if DIGITS.iter().any(|name| self.has(name)) {
            return None;
        }
        let bits = self.earlier_bits();
        let absolute = self.earlier_error(ABSOLUTE);
        let relative = self.earlier_error(RELATIVE);
        let has_powers_of_two = self.step().is_none() && codec != Codec::Predictor;
        match wanted {
            Rounding::KeepBits(kept) => bits.is_none_or(|earlier| earlier > kept).then_some(wanted),
            _ if bits.is_none() && absolute.is_none() && relative.is_none() => Some(wanted),
            Rounding::AbsError(error) if has_powers_of_two && relative.is_none() => {
                absolute.is_none_or(|earlier| earlier < error).then_some(wanted)
            }
            Rounding::AbsError(error) => {
                let earlier = absolute?;
                let left = (error - earlier).next_down();
                (left > earlier).then_some(Rounding::AbsError(left))
            }
            Rounding::RelError(share) => {
                let earlier = relative?;
                let left = ((share - earlier) / (1.0 + 2.0 * earlier)) * (1.0 - 4.0 * f64::EPSILON);
                (left > earlier).then_some(Rounding::RelError(left))
            }
        }
    }
}
