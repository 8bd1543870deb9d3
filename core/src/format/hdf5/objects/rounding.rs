//! Reads and changes the parts of an HDF5 file that the rounding rules depend on.

use super::attribute;
use super::creation::NewDataset;
use super::file::Hdf5File;
use crate::codec::Rounding;
use crate::error::{Error, Result};
use crate::model::attribute::Attribute;
use crate::model::paths::QUANTIZATION;

impl Hdf5File {
    /// Returns the attributes of `object` whose names `is_wanted` accepts. An object that does not exist has
    /// no attributes.
    pub(crate) fn attributes_named(
        &self,
        object: &str,
        is_wanted: fn(&str) -> bool,
    ) -> Result<Vec<(String, Attribute)>> {
        let mut found = Vec::new();
        let Ok(opened) = self.root().open(object) else { return Ok(found) };
        let unreadable =
            |cause| Error::input(format!("cannot read the attributes of \"/{object}\": {cause}"));
        for name in opened.attribute_names().map_err(unreadable)? {
            if is_wanted(&String::from_utf8_lossy(&name))
                && let Some(stored) = attribute::read(&opened, &name).map_err(unreadable)?
                && let Ok(value) = stored.value
            {
                found.push((stored.name, value));
            }
        }
        Ok(found)
    }

    pub(crate) fn has_values(&self, dataset: &str) -> Result<bool> {
        Ok(self.open_dataset(dataset)?.has_values())
    }

    /// Records `rounding` in the dataset's attributes, replacing the record of any other rounding.
    pub fn record_rounding(&self, dataset: &str, rounding: Rounding) -> Result<()> {
        let object = self.root().open(dataset)?;
        for name in rounding.superseded() {
            object.remove_attribute(name)?;
        }
        rounding.attributes().iter().try_for_each(|(name, value)| self.set_attribute(dataset, name, value))
    }

    /// Creates the variable in which CF keeps the name of the rounding method.
    pub fn create_quantization(&self) -> Result<()> {
        self.create_at(QUANTIZATION, &NewDataset::container())?;
        Rounding::method().iter().try_for_each(|(name, value)| self.set_attribute(QUANTIZATION, name, value))
    }
}

/// Returns the rounding that `record_rounding` has recorded for `dataset`, if any.
pub(crate) fn recorded(dataset: &h5::Object) -> Option<Rounding> {
    Rounding::recorded(|name| attribute::read_numbers::<f64>(dataset, name)?.first().copied())
}
