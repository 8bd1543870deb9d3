//! Rounding and statistics. `kernels/round.h` and `kernels/summary.h` do both, for either back end.

use serde::{Deserialize, Serialize};

use super::ChunkFormat;
use crate::cuda::abi;
use crate::cuda::abi::{GW_SEGMENT_BYTES, GwFormat, GwSummary};
use crate::dtype::{Class, DType};
use crate::error::{Error, Result};

unsafe extern "C" {
    fn gw_process_on_host(
        format: *const GwFormat,
        numbers: *mut u8,
        bytes: usize,
        skips_fill: bool,
    ) -> GwSummary;
}

// SAFETY: `GwSummary` is six doubles and two words, with no padding.
unsafe impl bytemuck::Zeroable for GwSummary {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for GwSummary {}

/// An error that is accepted for a smaller file, which any reader still opens.
///
/// It applies to floats, and to each part of a complex number. The bound holds for every value:
/// one that rounding would push past it stays as it is. NaN, infinities, zeros and the fill value
/// are kept bit for bit, and nothing else becomes one of them, except that small values become 0.
/// The same goes for the values in a dataset's attributes `missing_value` and `flag_values`, and no
/// value crosses its `valid_min`, `valid_max` or `valid_range`. Set those before the first write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rounding {
    /// Keeps this many bits of the mantissa, from 1 to 52, rounding to the nearest and ties to even.
    /// The error is at most 2^-(N+1) of the value.
    KeepBits(u32),
    /// Keeps every value within this much, by rounding to a multiple of a power of two.
    AbsError(f64),
}

/// Formats the rounding as a config writes it.
impl std::fmt::Display for Rounding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::KeepBits(bits) => write!(f, "keep_bits = {bits}"),
            Self::AbsError(error) => write!(f, "abs_error = {error:?}"),
        }
    }
}

fn mantissa_bits(dtype: DType) -> u32 {
    match dtype.part().size() {
        2 => 10,
        4 => 23,
        _ => 52,
    }
}

impl Rounding {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::KeepBits(1..=52) => Ok(self),
            Self::KeepBits(bits) => Err(Error::invalid(format!(
                "keep_bits is {bits}, but must be from 1 to 52; leave it out to keep every bit"
            ))),
            Self::AbsError(error) if error > 0.0 && error.is_finite() => Ok(self),
            Self::AbsError(error) => Err(Error::invalid(format!(
                "abs_error is {error}, but must be finite and above 0; leave it out to keep every bit"
            ))),
        }
    }

    pub(crate) fn applies_to(dtype: DType) -> bool {
        matches!(dtype.class(), Class::Float | Class::Complex)
    }

    /// Checks that the rounding suits `dtype`. Returns `None` if the type has no more bits than are to be
    /// kept.
    pub(crate) fn for_type(self, dtype: DType) -> Result<Option<Self>> {
        match self.check()? {
            _ if !Self::applies_to(dtype) => Err(Error::invalid(format!(
                "{dtype} is always stored exactly; remove this dataset's keep_bits or abs_error"
            ))),
            Self::KeepBits(bits) if bits >= mantissa_bits(dtype) => Ok(None),
            _ => Ok(Some(self)),
        }
    }
}

/// Returns the numbers in `bytes`, which are elements of `dtype`. A complex element gives its two parts.
pub(crate) fn real_numbers(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks_exact(dtype.part().size()).map(move |bytes| match (dtype.class(), bytes.len()) {
        (Class::Float | Class::Complex, 2) => {
            half::f16::from_bits(bytemuck::pod_read_unaligned(bytes)).to_f64()
        }
        (Class::Float | Class::Complex, 4) => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        (Class::Float | Class::Complex, _) => bytemuck::pod_read_unaligned(bytes),
        (class, size) => {
            let mut wide = [if class == Class::Signed && bytes[size - 1] > 127 { 255 } else { 0 }; 16];
            wide[..size].copy_from_slice(bytes);
            i128::from_le_bytes(wide) as f64
        }
    })
}

/// Returns the exponent of the greatest power of two that is at most `value`. `value` is finite and above 0.
fn floor_log2(value: f64) -> i32 {
    match value.to_bits() >> 52 {
        0 => value.to_bits().ilog2() as i32 - 1074,
        exponent => exponent as i32 - 1023,
    }
}

impl DType {
    /// Returns the kernels' constant for this type's class of number.
    pub(crate) fn number(self) -> u32 {
        match self.class() {
            Class::Unsigned => abi::GW_UNSIGNED,
            Class::Signed => abi::GW_SIGNED,
            Class::Float | Class::Complex => abi::GW_FLOAT,
        }
    }
}

impl ChunkFormat {
    /// Returns whether the elements are treated as numbers, in which case the chunks have summaries.
    pub fn is_numeric(&self) -> bool {
        self.rounding.is_some() || self.statistics
    }

    /// Returns whether the chunks need the kernels that check each value against a guard.
    pub(super) fn is_guarded(&self) -> bool {
        self.rounding.is_some() && !self.guard.is_empty()
    }

    /// Returns the format as the kernels take it, but without the guard's address, which depends on the back
    /// end.
    pub(super) fn for_kernels(&self) -> GwFormat {
        let count = |values: &[f64]| if self.is_guarded() { values.len() as u32 } else { 0 };
        let (rounding, precision) = match self.rounding {
            None => (abi::GW_EXACT, 0),
            Some(Rounding::KeepBits(bits)) => (abi::GW_KEEP_BITS, bits as i32),
            // The nearest multiple is at most half a step away.
            Some(Rounding::AbsError(error)) => (abi::GW_TO_MULTIPLE, floor_log2(error) + 1),
        };
        GwFormat {
            fill: bytemuck::cast(self.fill),
            chunk_elements: self.elements() as u32,
            element_bytes: self.element_bytes as u32,
            tiles_per_chunk: self.elements().div_ceil(GW_SEGMENT_BYTES.into()) as u32,
            number: self.dtype.number(),
            number_bytes: self.dtype.part().size() as u32,
            rounding,
            precision,
            has_fill: self.has_fill_value.into(),
            summarised: self.statistics.into(),
            guard_dev: 0,
            marks: count(self.guard.marks()),
            fences: count(self.guard.fences()),
        }
    }

    /// Rounds elements in place on the CPU, and returns their summary. `padded` says that they may include
    /// padding.
    pub fn process(&self, elements: &mut [u8], padded: bool) -> Summary {
        let format = GwFormat { guard_dev: self.guard.values().as_ptr() as u64, ..self.for_kernels() };
        let skips_fill = padded || self.has_fill_value;
        // SAFETY: the function reads and writes whole numbers within the slice, at any alignment, and reads
        // no more values than the guard has.
        unsafe { gw_process_on_host(&format, elements.as_mut_ptr(), elements.len(), skips_fill) }.into()
    }
}

/// The statistics of some elements, as they are stored. Statistics logs hold this type, so its fields cannot
/// change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Statistics {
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

/// What the encoder finds out about a chunk. Padding and missing data, which hold the fill value, are not
/// counted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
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
