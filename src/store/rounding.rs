//! The attributes that record a dataset's rounding, in any container.

use crate::attribute::Attribute;
use crate::codec::Rounding;
use crate::definition::QUANTIZATION;

/// As section 8.4 of the CF conventions has them, and then as netCDF does.
const CONTAINER: &str = "quantization";
const BITS: &str = "quantization_nsb";
const NETCDF_BITS: &str = "_QuantizeBitRoundNumberOfSignificantBits";
/// Neither covers this.
const ABSOLUTE: &str = "quantization_maximum_absolute_error";

impl Rounding {
    /// Of the dataset.
    pub(crate) fn attributes(self) -> Vec<(&'static str, Attribute)> {
        match self {
            Self::KeepBits(bits) => {
                let bits = Attribute::from(&[bits as i32][..]);
                vec![(CONTAINER, QUANTIZATION.into()), (BITS, bits.clone()), (NETCDF_BITS, bits)]
            }
            Self::AbsError(error) => vec![(ABSOLUTE, error.into())],
        }
    }

    /// The attributes of the other method, whose bound no longer holds after this one.
    pub(crate) fn superseded(self) -> &'static [&'static str] {
        match self {
            Self::KeepBits(_) => &[ABSOLUTE],
            Self::AbsError(_) => &[CONTAINER, BITS, NETCDF_BITS],
        }
    }

    /// Of the variable in which CF keeps the name of the method.
    pub(crate) fn method() -> [(&'static str, Attribute); 2] {
        let implementation = concat!("gpuwrite version ", env!("CARGO_PKG_VERSION"));
        [("algorithm", "bitround".into()), ("implementation", implementation.into())]
    }

    /// What a dataset's attributes record. `number` gives that of a name.
    pub(crate) fn recorded(number: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        number(ABSOLUTE).map(Self::AbsError).or_else(|| number(BITS).map(|bits| Self::KeepBits(bits as u32)))
    }
}
