//! The attributes that record a dataset's rounding, in any container.

use crate::codec::{ChunkFormat, Rounding};
use crate::model::attribute::Attribute;
use crate::model::paths::QUANTIZATION;

/// This attribute names the dataset that has the method, as section 8.4 of the CF conventions asks.
pub(super) const CONTAINER: &str = "quantization";
/// CF and netCDF each have an attribute for the bits that are kept.
pub(super) const BITS: [&str; 2] = ["quantization_nsb", "_QuantizeBitRoundNumberOfSignificantBits"];
/// Neither CF nor netCDF has an attribute for an absolute error, so this one is gpuwrite's own.
pub(crate) const ABSOLUTE: &str = "quantization_maximum_absolute_error";
/// This attribute has the share of the range. NCO's `quantization_maximum_relative_error` is a share of each
/// value instead.
pub(super) const RELATIVE: &str = "quantization_maximum_error_of_range";
/// Beside an absolute error, this attribute has the step of the values if that is not a power of two, or 0 if
/// they have several steps. Rounding such values to another step adds error, however fine that step is.
pub(crate) const STEP: &str = "quantization_step";
/// Programs copy the record of a rounding along with all other attributes, even to values for which it is
/// false. Beside such a record, one of these *corrections* has the bits or the error with which
/// gpuwrite itself rounds, or 0 for no rounding.
const OWN_BITS: &str = "gpuwrite_keep_bits";
const OWN_ABSOLUTE: &str = "gpuwrite_abs_error";
const OWN_RELATIVE: &str = "gpuwrite_rel_error";
const CORRECTIONS: [&str; 3] = [OWN_BITS, OWN_ABSOLUTE, OWN_RELATIVE];
/// These attributes record netCDF's methods that keep decimal digits, which gpuwrite does not have.
pub(super) const DIGITS: [&str; 3] = [
    "quantization_nsd",
    "_QuantizeBitGroomNumberOfSignificantDigits",
    "_QuantizeGranularBitRoundNumberOfSignificantDigits",
];

/// Returns whether an attribute of this name is part of the record of a rounding.
pub(crate) fn is_record(name: &str) -> bool {
    [CONTAINER, ABSOLUTE, RELATIVE, STEP].contains(&name)
        || BITS.contains(&name)
        || DIGITS.contains(&name)
        || is_correction(name)
}

/// Returns whether an attribute of this name says which rounding gpuwrite itself applies. No caller may set
/// such an attribute.
pub(crate) fn is_correction(name: &str) -> bool {
    CORRECTIONS.contains(&name)
}

/// Returns the attribute that makes later jobs keep to the dataset's `own` rounding, after a caller has set
/// the record `name`.
pub(crate) fn correction(name: &str, own: Option<Rounding>) -> Option<(&'static str, Attribute)> {
    let (bits, error, share) = match own {
        Some(Rounding::KeepBits(bits)) => (bits as i32, 0.0, 0.0),
        Some(Rounding::AbsError(error)) => (0, error, 0.0),
        Some(Rounding::RelError(share)) => (0, 0.0, share),
        None => (0, 0.0, 0.0),
    };
    match name {
        ABSOLUTE => Some((OWN_ABSOLUTE, error.into())),
        RELATIVE => Some((OWN_RELATIVE, share.into())),
        _ if name == BITS[0] => Some((OWN_BITS, bits.into())),
        _ => None,
    }
}

impl ChunkFormat {
    /// Returns the attribute that follows the record of the rounding, if the step is not a power of two.
    #[doc(hidden)]
    pub fn record_of_step(&self) -> Option<(&'static str, Attribute)> {
        self.uneven_step().map(|step| (STEP, step.into()))
    }
}

impl Rounding {
    /// Returns the attributes that a dataset with this rounding gets.
    pub(crate) fn attributes(self) -> Vec<(&'static str, Attribute)> {
        match self {
            Self::KeepBits(bits) => {
                let bits = Attribute::from(&[bits as i32][..]);
                vec![(CONTAINER, QUANTIZATION.into()), (BITS[0], bits.clone()), (BITS[1], bits)]
            }
            Self::AbsError(error) => vec![(ABSOLUTE, error.into())],
            Self::RelError(share) => vec![(RELATIVE, share.into())],
        }
    }

    /// Returns the attributes of the other methods, whose bounds no longer hold after this rounding, and
    /// any corrections or earlier step.
    #[doc(hidden)]
    pub fn superseded(self) -> Vec<&'static str> {
        let others: &[&str] = match self {
            Self::KeepBits(_) => &[ABSOLUTE, RELATIVE],
            Self::AbsError(_) => &[CONTAINER, BITS[0], BITS[1], RELATIVE],
            Self::RelError(_) => &[CONTAINER, BITS[0], BITS[1], ABSOLUTE],
        };
        [others, &[STEP], &CORRECTIONS, &DIGITS].concat()
    }

    /// Returns the attributes of the variable in which CF keeps the name of the method.
    pub(crate) fn method() -> [(&'static str, Attribute); 2] {
        let implementation = concat!("gpuwrite version ", env!("CARGO_PKG_VERSION"));
        [("algorithm", "bitround".into()), ("implementation", implementation.into())]
    }

    /// Returns the rounding that a dataset's attributes record, after any correction. `number` returns the
    /// value of the attribute with a given name.
    pub(crate) fn recorded(number: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        let corrected =
            |own: &str, record: &str| number(own).or_else(|| number(record)).filter(|&n| n != 0.0);
        corrected(OWN_ABSOLUTE, ABSOLUTE)
            .map(Self::AbsError)
            .or_else(|| corrected(OWN_RELATIVE, RELATIVE).map(Self::RelError))
            .or_else(|| corrected(OWN_BITS, BITS[0]).map(|bits| Self::KeepBits(bits as u32)))
    }
}
