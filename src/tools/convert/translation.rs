//! Finds what the output's format cannot hold, if the input or the output is Zarr.

use super::ConversionPlan;
use super::omissions::attribute_path;
use super::survey::{Object, Survey};
use crate::dtype::Class;
use crate::error::{Error, Result};
use crate::format::zarr;
use crate::layout::{MAX_DIMS, checked_shape};
use crate::model::attribute::{Attribute, FILL_VALUE};
use crate::model::definition::object_path;
use crate::read::{Container, DatasetInfo, StoredAttribute};

pub(super) const BOOL: &str = "bool";
pub(super) const STRING: &str = "string";
/// The name of netCDF's text type, which has one byte in each element.
pub(crate) const CHAR: &str = "char";

/// Returns the bytes of a dataset of `CHAR`.
pub(crate) fn characters(texts: &[Vec<u8>]) -> impl Iterator<Item = u8> {
    texts.iter().map(|text| text.first().copied().unwrap_or(0))
}

/// Splits the name of a NumPy time type into `datetime64` or `timedelta64`, and the unit between the
/// brackets.
pub(super) fn time_type(info: &DatasetInfo) -> Option<(&str, &str)> {
    info.type_name().strip_suffix(']')?.split_once('[').filter(|(kind, _)| kind.ends_with("64"))
}

impl Survey {
    /// Returns the attributes of `object` that are not left out.
    pub(super) fn attributes<'s>(&'s self, object: &'s Object) -> impl Iterator<Item = &'s StoredAttribute> {
        object.attributes.iter().filter(|found| !self.omissions.omits_attribute(&object.source, found.name()))
    }

    /// Returns the `_FillValue` that an array's fill value stands for, if the array lists none. In Zarr v2,
    /// xarray keeps `_FillValue` as the array's fill value. Arrays of strings keep it so in v3 too.
    pub(super) fn implied_fill_value(&self, object: &Object) -> Option<Attribute> {
        let is_xarrays =
            self.reader.container() == Container::Zarr2 && object.dimensions.iter().all(Option::is_some);
        let is_listed = object.attributes.iter().any(|found| found.name() == FILL_VALUE);
        let info = object.info.as_ref().filter(|_| !is_listed)?;
        if let Some(text) = info.stored().fill.as_ref().filter(|_| info.dtype().is_none()) {
            return str::from_utf8(text).ok().filter(|text| !text.contains('\0')).map(Attribute::from);
        }
        let info = is_xarrays.then_some(info)?;
        let dtype = info.dtype().filter(|dtype| dtype.to_string() == info.type_name())?;
        Some(Attribute::list_from_bytes(dtype, info.fill_value()?))
    }

    pub(super) fn survey_translation(&mut self, plan: &ConversionPlan) {
        let transfers = plan.by_name();
        for object in &self.objects {
            if self.omissions.omits(&object.source) {
                continue;
            }
            if let Err(why) = self.check_object(object, transfers.contains_key(&object.name[..])) {
                self.omissions.refuse(&object.source, why.message());
                continue;
            }
            for attribute in &object.attributes {
                let name = attribute_path(&object.source, attribute.name());
                if !self.omissions.excludes(&name)
                    && let Err(why) = self.check_attribute(&name, attribute)
                {
                    self.omissions.refuse(&name, why.message());
                }
            }
        }
        if !self.to_zarr {
            self.dimensions().1.iter().for_each(|(name, why)| self.omissions.refuse(name, why.message()));
        }
    }

    fn check_object(&self, object: &Object, is_transfer: bool) -> Result<()> {
        object_path(&object.name)?;
        if self.to_zarr {
            zarr::check_name(&object.name)?;
        }
        let Some(info) = &object.info else { return Ok(()) };
        let format = if self.to_zarr { "Zarr" } else { "HDF5" };
        let no_type =
            || Error::invalid(format!("its type is {}, which is not written to {format}", info.type_name()));
        if info.shape().len() > MAX_DIMS {
            return Err(Error::invalid(format!("it has over {MAX_DIMS} dimensions")));
        }
        checked_shape(info.shape(), info.dtype().map_or(1, |dtype| dtype.size()))?;
        if info.stored().is_null {
            return Err(Error::invalid("it has no shape, which Zarr cannot hold"));
        }
        match info.dtype() {
            None if info.type_name() == CHAR => self.reader.bytes_of_texts(info).map(drop),
            None if info.type_name() == STRING => {
                let has_nul = self.reader.texts(info)?.iter().any(|text| text.contains('\0'));
                if has_nul && !self.to_zarr {
                    Err(Error::invalid("a string has a NUL, at which HDF5 would cut it"))
                } else {
                    Ok(())
                }
            }
            None => Err(no_type()),
            Some(_) if !is_transfer => info.check_readable().and(Err(no_type())),
            Some(dtype) if [BOOL, &dtype.to_string()].contains(&info.type_name()) => Ok(()),
            Some(_) if self.to_zarr && time_type(info).is_some() => Ok(()),
            Some(_) => Err(no_type()),
        }
    }

    fn check_attribute(&self, path: &str, attribute: &StoredAttribute) -> Result<()> {
        let name = if attribute.name() == FILL_VALUE { "fill value" } else { attribute.name() };
        match (attribute.value(), attribute.json()) {
            (_, Some(_)) if self.to_zarr => Ok(()),
            (Ok(_), _) if self.to_zarr && attribute.name() == FILL_VALUE => Ok(()),
            (Ok(value), _) if self.to_zarr => {
                let mut numbers = value
                    .numbers()
                    .into_iter()
                    .flat_map(|(dtype, bytes)| crate::codec::real_numbers(dtype, bytes));
                if numbers.any(|number| !number.is_finite()) {
                    log::warn!("attribute \"{path}\" is not finite, so JSON has it as text, such as \"NaN\"");
                } else if value.numbers().is_some_and(|(dtype, _)| dtype.class() == Class::Complex) {
                    log::warn!("attribute \"{path}\" is complex, so JSON has each number as a list of two");
                }
                Ok(())
            }
            (Ok(value), _) if attribute.shape().len() < 2 || value.numbers().is_some() => value.check(name),
            (_, Some(json)) if !self.to_zarr => {
                log::warn!("attribute \"{path}\" has no form in HDF5, so it is stored as its JSON text");
                Attribute::from(json).check(name)
            }
            (value, _) => value.map(drop),
        }
    }
}
