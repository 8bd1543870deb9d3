//! Gives an HDF5 output the groups, datasets, attributes and dimensions of a Zarr store.

use serde_json::Value;

use super::ConversionPlan;
use super::omissions::attribute_path;
use super::survey::{Object, Survey};
use super::translation::BOOL;
use crate::error::{Error, Result};
use crate::format::hdf5::copy::{make_dataset, make_group, make_texts, set_table};
use crate::format::hdf5::objects::Hdf5File;
use crate::format::zarr::{attribute_json, parse_fill};
use crate::model::attribute::{Attribute, FILL_VALUE};
use crate::model::definition::{Kind, base_name};
use crate::model::names::{Axes, Length, Names, UNNAMED};
use crate::model::rounding::groups_above;
use crate::read::StoredAttribute;

/// The attributes to which the CF conventions give the type of their variable.
const OF_OWN_TYPE: [&str; 7] =
    ["missing_value", "valid_min", "valid_max", "valid_range", "actual_range", "flag_values", "flag_masks"];

/// Returns an attribute of `OF_OWN_TYPE` in its array's type, if that changes no value. JSON has lost the
/// size of the attribute's numbers, and has NaN and the infinities as text.
fn in_own_type(object: &Object, attribute: &StoredAttribute) -> Option<Attribute> {
    let info = object.info.as_ref().filter(|_| OF_OWN_TYPE.contains(&attribute.name()))?;
    let dtype = info.dtype().filter(|dtype| dtype.to_string() == info.type_name())?;
    let json: Value = serde_json::from_str(attribute.json()?).ok()?;
    let element = |item: &Value| {
        let bytes = parse_fill(dtype, item)?;
        // The conversion must be exact, since the type of a packed variable's range says whether that range
        // applies to the packed values.
        (attribute_json(&Attribute::from_bytes(dtype, &bytes)) == *item).then_some(bytes)
    };
    let items = json.as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
    let bytes = items.iter().map(element).collect::<Option<Vec<_>>>()?.concat();
    Some(Attribute { is_list: json.is_array(), ..Attribute::list_from_bytes(dtype, &bytes) })
}

impl Survey {
    /// Returns netCDF's dimensions for all datasets, and each object or attribute that breaks netCDF's rules.
    /// Both lists are empty if no dataset names its dimensions.
    pub(super) fn dimensions(&self) -> (Vec<Axes>, Vec<(String, Error)>) {
        let (mut names, mut faults) = (Names::default(), Vec::new());
        let mut datasets =
            Vec::from_iter(self.kept().filter_map(|object| Some((object, object.info.as_ref()?))));
        if datasets
            .iter()
            .flat_map(|(object, _)| &object.dimensions)
            .flatten()
            .all(|name| name.starts_with(UNNAMED))
        {
            return Default::default();
        }
        datasets.iter().for_each(|(object, _)| names.add_dataset(&object.name));
        for group in self.kept().filter(|object| object.is_group) {
            faults.extend(names.add_object(&group.name).err().map(|error| (group.source.clone(), error)));
        }
        let is_coordinate = |object: &Object| object.dimensions == [Some(base_name(&object.name).to_owned())];
        datasets.sort_by_key(|(object, _)| (object.name.matches('/').count(), !is_coordinate(object)));
        for &(object, info) in &datasets {
            let mut add = |prefix: &str| {
                let name = |name: &Option<String>| format!("{prefix}{}", name.as_deref().unwrap_or(UNNAMED));
                let dims = Vec::from_iter(object.dimensions.iter().map(name));
                names.add_found_axes(&object.name, &Length::of_axes(Kind::Fixed, info.shape()), &dims)
            };
            // In Zarr each group has its own dimensions. If a group above has a different dimension of the
            // same name, only a path can name this group's.
            let group = groups_above(&object.name).next().unwrap_or_default();
            let outcome = match object
                .dimensions
                .iter()
                .flatten()
                .find(|name| name.is_empty() || name.contains(['/', '\0']))
            {
                Some(name) => Err(Error::invalid(format!("netCDF cannot name a dimension {name:?}"))),
                None => add("").or_else(|_| add(&format!("/{group}"))),
            };
            faults.extend(outcome.err().map(|error| (object.source.clone(), error)));
        }
        for (object, _) in datasets {
            for attribute in
                self.attributes(object).map(|found| found.name()).filter(|&name| name != FILL_VALUE)
            {
                let fault = names.check_attribute(&object.name, attribute).err();
                faults.extend(fault.map(|error| (attribute_path(&object.source, attribute), error)));
            }
        }
        (names.take_axes(), faults)
    }

    fn put_attributes(&self, object: &Object, file: &Hdf5File) -> Result<()> {
        self.implied_fill_value(object)
            .map_or(Ok(()), |fill| file.set_attribute(&object.name, FILL_VALUE, &fill))?;
        for attribute in self.attributes(object) {
            let (name, shape, own) = (attribute.name(), attribute.shape(), in_own_type(object, attribute));
            let value = own.as_ref().or(attribute.value().ok());
            match (value, value.and_then(Attribute::numbers)) {
                (Some(value), _) if own.is_some() || shape.len() < 2 => {
                    file.set_attribute(&object.name, name, value)
                }
                (_, Some(numbers)) => set_table(file.id(), [&object.name, name], shape, numbers),
                _ => file.set_attribute(&object.name, name, &attribute.json().unwrap_or_default().into()),
            }?;
        }
        Ok(())
    }

    pub(super) fn make_in_hdf5(&self, plan: &ConversionPlan, file: &Hdf5File) -> Result<()> {
        let transfers = plan.by_name();
        for object in self.kept() {
            let made = match (&object.info, transfers.get(&object.name[..])) {
                (None, _) if object.name.is_empty() => Ok(()),
                (None, _) => make_group(file.id(), &object.name),
                (Some(info), None) => self
                    .reader
                    .bytes_of_texts(info)
                    .and_then(|texts| make_texts(file.id(), &object.name, info, &texts)),
                (Some(info), Some(transfer)) => make_dataset(file.id(), transfer, info.type_name() == BOOL),
            };
            made.and_then(|()| self.put_attributes(object, file))
                .map_err(|error| error.in_dataset(&object.name))?;
        }
        file.name_dimensions(self.dimensions().0)
    }
}
