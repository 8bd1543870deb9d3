//! Refuses what netCDF's library cannot open, if the output is named as a netCDF file.

use super::omissions::attribute_path;
use super::survey::{Object, Survey};
use crate::error::{Error, Result};
use crate::model::attribute::{DIMENSION_IDS, DIMENSION_LIST};
use crate::model::definition::base_name;
use crate::model::names::netcdf;
use crate::read::StoredAttribute;

fn not_utf8() -> Error {
    netcdf::refusal("a name that is not UTF-8", "leave it out")
}

fn check_object(object: &Object) -> Result<()> {
    netcdf::check_name(base_name(&object.name))?;
    object.dimensions.iter().flatten().try_for_each(|name| netcdf::check_name(name))?;
    let Some(info) = &object.info else { return Ok(()) };
    match info.dtype() {
        Some(dtype) => netcdf::check_type(dtype),
        None if info.type_name().ends_with("-bit float") => {
            Err(netcdf::refusal(&format!("a dataset of {}s", info.type_name()), "leave it out"))
        }
        None => Ok(()),
    }
}

fn check_attribute(attribute: &StoredAttribute) -> Result<()> {
    if attribute.name().contains(char::REPLACEMENT_CHARACTER) {
        return Err(not_utf8());
    }
    netcdf::check_attribute_name(attribute.name())?;
    let Ok(value) = attribute.value() else { return Ok(()) };
    if attribute.shape().len() > 1 && value.numbers().is_some() {
        return Err(netcdf::refusal("an attribute of numbers with several axes", "leave it out"));
    }
    netcdf::check_attribute_value(attribute.name(), value)
}

impl Survey {
    /// Refuses the objects and attributes that netCDF cannot open. Call this before references are checked,
    /// since a reference may lead to a refused object.
    pub(super) fn survey_for_netcdf(&mut self) -> Result<()> {
        let mut faults = Vec::new();
        for object in &self.objects {
            if let Err(error) = check_object(object) {
                faults.push((object.source.clone(), error));
                continue;
            }
            for attribute in &object.attributes {
                if let Err(error) = check_attribute(attribute) {
                    faults.push((attribute_path(&object.source, attribute.name()), error));
                }
            }
        }
        if let (Some(links), Some(file)) = (&self.links, self.reader.source().as_hdf5()) {
            // The first link is the root, which has no name.
            for link in &links.all[1..] {
                if !link.is_utf8() {
                    faults.push((link.name.clone(), not_utf8()));
                } else if let Err(error) = netcdf::check_name(base_name(&link.name)) {
                    faults.push((link.name.clone(), error));
                } else if let Some(fault) = file.netcdf_fault(&link.name)? {
                    // A second link to an object has no attributes of its own to leave out.
                    let attribute = fault.attribute.filter(|_| link.is_object());
                    let name = attribute.map(|attribute| attribute_path(&link.name, attribute));
                    let error = netcdf::refusal(fault.what, "leave it out");
                    faults.push((name.unwrap_or_else(|| link.name.clone()), error));
                }
            }
        }
        for (name, error) in faults {
            if !self.omissions.excludes(&name) {
                self.omissions.refuse(&name, error.message());
            }
        }
        Ok(())
    }

    /// Leaves out the dimension numbers of each dataset that loses its dimension scales. Otherwise netCDF
    /// would look for those dimensions in vain.
    pub(super) fn drop_dimension_numbers(&mut self) -> Result<()> {
        let Some(file) = self.reader.source().as_hdf5() else { return Ok(()) };
        for object in &self.objects {
            if self.omissions.omits_attribute(&object.source, DIMENSION_LIST)
                && file.has_attribute(&object.source, DIMENSION_IDS)?
            {
                let name = attribute_path(&object.source, DIMENSION_IDS);
                self.omissions.leave_out(&name, "the numbers of dimensions that are left out");
            }
        }
        Ok(())
    }
}
