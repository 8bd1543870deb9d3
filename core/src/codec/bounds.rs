//! The arithmetic of error bounds: the absolute bound that is a share of the values' range, and the step that
//! a bound rounds to. Every operation rounds down, so no bound is looser than the exact one.

use super::{ChunkFormat, Rounding, ValueRange};

/// Returns the greatest number that is at most `high - low`. The difference must be finite.
fn difference_below(high: f64, low: f64) -> f64 {
    let nearest = high - low;
    // This is Knuth's two-sum, which gives the rounding error exactly.
    let of_low = high - nearest;
    let lost = (high - (nearest + of_low)) + (of_low - low);
    if lost >= 0.0 { nearest } else { nearest.next_down() }
}

/// Returns a number that is at most the product of two positive numbers, and within one unit in its last
/// place.
fn product_below(a: f64, b: f64) -> f64 {
    /// Below this size, the rounding error of a product can underflow, and so lose its sign.
    const TINY: f64 = 1e-280;
    let nearest = a * b;
    if nearest > TINY && a.mul_add(b, -nearest) >= 0.0 { nearest } else { nearest.next_down() }
}

/// Returns the greatest power of two that is at most `value`, which is finite and above 0.
fn power_of_two_below(value: f64) -> f64 {
    let bits = value.to_bits();
    f64::from_bits(if bits >> 52 == 0 { 1 << bits.ilog2() } else { bits >> 52 << 52 })
}

impl ValueRange {
    /// Returns `share` of the range's width, or None if that is 0 or the range is empty.
    fn share(self, share: f64) -> Option<f64> {
        let Self { low, high } = self;
        let bound = if high <= low {
            0.0
        } else if (high - low).is_finite() {
            product_below(difference_below(high, low), share)
        } else {
            // Both ends are huge, so halving them is exact.
            (2.0 * product_below(difference_below(high / 2.0, low / 2.0), share)).min(f64::MAX)
        };
        (bound > 0.0).then_some(bound)
    }
}

impl Rounding {
    /// Returns the rounding that an encoder applies to values with this `range`, which is None if they stay
    /// exact. If the bound `nests`, it is a power of two: values that one such bound has rounded then lie on
    /// the lattice of every finer one.
    #[doc(hidden)]
    pub fn within(self, range: ValueRange, nests: bool) -> Option<Self> {
        let Self::RelError(share) = self else { return Some(self) };
        let bound = range.share(share)?;
        Some(Self::AbsError(if nests { power_of_two_below(bound) } else { bound }))
    }

    /// Returns whether the bound depends on the range of the values.
    #[doc(hidden)]
    pub fn is_relative(self) -> bool {
        matches!(self, Self::RelError(_))
    }
}

impl ChunkFormat {
    /// Returns the step of the lattice that the values are rounded to, unless that is a power of two.
    pub(crate) fn uneven_step(&self) -> Option<f64> {
        let name = self.lattice().filter(|name| name % 64 != 0)?;
        let unit = f64::from_bits(u64::try_from(name.div_euclid(64) + 1023).ok()? << 52);
        Some(f64::from(64 + name.rem_euclid(64)) * unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(share: f64, low: f64, high: f64) -> Option<f64> {
        ValueRange { low, high }.share(share)
    }

    #[test]
    fn an_exact_product_is_kept_and_any_other_is_rounded_down() {
        assert_eq!(bound(0.125, -3.0, 5.0), Some(1.0));
        assert_eq!(bound(0.125, 1e-30, 8.0), Some(1f64.next_down()));
        assert_eq!(bound(0.125, -1e-30, 8.0), Some(1.0));
        // The nearest double to 3 * 0.1 is above the product.
        assert_eq!(bound(0.1, 0.0, 3.0), Some((3.0 * 0.1f64).next_down()));
    }

    #[test]
    fn ranges_at_the_limits_of_a_double_give_a_finite_bound_or_none() {
        assert_eq!(bound(0.25, f64::MIN, f64::MAX), Some(f64::MAX / 2.0));
        assert_eq!(bound(0.75, f64::MIN, f64::MAX), Some(f64::MAX));
        assert_eq!(bound(0.25, 0.0, f64::from_bits(43)), Some(f64::from_bits(10)));
        assert_eq!(bound(0.25, 0.0, f64::from_bits(3)), None);
        assert_eq!(bound(0.25, 7.0, 7.0), None);
        assert_eq!(ValueRange::EMPTY.share(0.25), None);
    }
}
