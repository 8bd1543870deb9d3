//! The attributes that record a dataset's rounding.

use super::Hdf5File;
use crate::codec::Rounding;
use crate::definition::QUANTIZATION;
use crate::error::Result;

impl Hdf5File {
    pub fn record_rounding(&self, dataset: &str, rounding: Rounding) -> Result<()> {
        rounding.attributes().iter().try_for_each(|(name, value)| self.set_attribute(dataset, name, value))
    }

    /// Makes the variable in which CF keeps the name of the method.
    pub fn create_quantization(&self) -> Result<()> {
        self.create_at(QUANTIZATION, &super::Layout::container())?;
        Rounding::method().iter().try_for_each(|(name, value)| self.set_attribute(QUANTIZATION, name, value))
    }
}

/// What `record_rounding` has recorded.
pub(crate) fn recorded(dataset: &hdf5::Location) -> Option<Rounding> {
    Rounding::recorded(|name| dataset.attr(name).ok()?.read_raw::<f64>().ok()?.first().copied())
}
