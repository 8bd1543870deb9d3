//! The attributes that record a dataset's rounding.

use super::Hdf5File;
use crate::codec::Rounding;
use crate::definition::QUANTIZATION;
use crate::error::Result;

/// As section 8.4 of the CF conventions has them, and then as netCDF does.
const CONTAINER: &str = "quantization";
const BITS: &str = "quantization_nsb";
const NETCDF_BITS: &str = "_QuantizeBitRoundNumberOfSignificantBits";
/// Neither covers this.
const ABSOLUTE: &str = "quantization_maximum_absolute_error";

impl Hdf5File {
    pub fn record_rounding(&self, dataset: &str, rounding: Rounding) -> Result<()> {
        match rounding {
            Rounding::KeepBits(bits) => {
                self.set_attribute(dataset, CONTAINER, &QUANTIZATION.into())?;
                let bits = [bits as i32];
                [BITS, NETCDF_BITS]
                    .iter()
                    .try_for_each(|name| self.set_attribute(dataset, name, &bits[..].into()))
            }
            Rounding::AbsError(error) => self.set_attribute(dataset, ABSOLUTE, &error.into()),
        }
    }

    /// Makes the variable in which CF keeps the name of the method.
    pub fn create_quantization(&self) -> Result<()> {
        self.create_at(QUANTIZATION, &super::Layout::container())?;
        let implementation = concat!("gpuwrite version ", env!("CARGO_PKG_VERSION"));
        self.set_attribute(QUANTIZATION, "algorithm", &"bitround".into())?;
        self.set_attribute(QUANTIZATION, "implementation", &implementation.into())
    }
}

/// What `record_rounding` has recorded.
pub(crate) fn recorded(dataset: &hdf5::Location) -> Option<Rounding> {
    let number = |name: &str| dataset.attr(name).ok()?.read_raw::<f64>().ok()?.first().copied();
    number(ABSOLUTE)
        .map(Rounding::AbsError)
        .or_else(|| number(BITS).map(|bits| Rounding::KeepBits(bits as u32)))
}
