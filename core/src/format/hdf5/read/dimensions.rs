//! The names of axes: HDF5's dimension scales and labels, as netCDF-4 and h5py use them.

use std::collections::HashMap;

use h5::{Kind, Object, Target};

use super::attributes::DIMENSION_LABELS;
use super::file::{groups_above, members};
use crate::format::hdf5::objects::{attribute, scale_attributes as scale};
use crate::model::paths::base_name;

/// The names of objects, by file number and then by address. Without this cache, HDF5 would search the
/// whole file for the name of each dimension scale.
pub(super) type ScaleNames = HashMap<u64, HashMap<u64, String>>;

/// Returns the names of the axes of `dataset`, which is at `path` and has `rank` axes.
pub(super) fn axis_names(
    file: &h5::File,
    dataset: &Object,
    path: &str,
    rank: usize,
    known: &mut ScaleNames,
) -> h5::Result<Vec<Option<String>>> {
    let mut names = vec![None; rank];
    let file_number = dataset.info()?.identity.file;
    for (name, address) in names.iter_mut().zip(first_scales(dataset, rank)?) {
        let Some(address) = address else { continue };
        // A scale that has been removed, or left behind by a copy, has no name.
        *name = known.entry(file_number).or_insert_with(|| names_by_address(dataset)).get(&address).cloned();
    }
    // A scale cannot have scales itself, so netCDF lists the dimensions of a scale with several axes by number.
    if scale::is_scale(dataset) && rank > 0 {
        names[0] = Some(base_name(path).to_owned());
        for (name, id) in names.iter_mut().zip(scale::ids(dataset)).skip(1) {
            *name = dimension_with_id(file, id, path)?;
        }
    }
    if let Some(labels) = attribute::read(dataset, DIMENSION_LABELS.as_bytes())?
        && let Ok(labels) = labels.value
    {
        for (name, label) in names.iter_mut().zip(labels.texts().unwrap_or_default()) {
            if name.is_none() && !label.is_empty() {
                *name = Some(label.clone());
            }
        }
    }
    Ok(names)
}

/// Returns the address of each axis's first scale. The list is empty unless the dataset lists scales for `rank`
/// axes.
pub(super) fn first_scales(dataset: &Object, rank: usize) -> h5::Result<Vec<Option<u64>>> {
    let lists = Some(scale::attached(dataset)?).filter(|lists| lists.len() == rank).unwrap_or_default();
    Ok(lists.iter().map(|scales| scales.first().copied()).collect())
}

/// Returns the first name of each undamaged object in the file that `object` is in, by address.
fn names_by_address(object: &Object) -> HashMap<u64, String> {
    let named = object.walk(h5::Order::AsCreated).filter_map(|visit| match visit.target {
        Target::Object(info) => Some((info.identity.address, base_name(&visit.name()).to_owned())),
        _ => None,
    });
    named.collect()
}

/// Returns the name of netCDF's dimension `id`, which is in one of the groups above the dataset at `path`.
fn dimension_with_id(file: &h5::File, id: i32, path: &str) -> h5::Result<Option<String>> {
    for group in groups_above(path) {
        for member in members(file, group)? {
            let (path, object) = member?;
            if object.info()?.kind == Kind::Dataset
                && scale::is_scale(&object)
                && scale::id(&object) == Some(id)
            {
                return Ok(Some(base_name(&path).to_owned()));
            }
        }
    }
    Ok(None)
}
