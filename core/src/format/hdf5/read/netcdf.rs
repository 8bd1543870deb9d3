//! Finds the links, named types and dimension scales of an HDF5 file that netCDF's library cannot open.

use std::collections::HashMap;

use h5::{Class, Dataset, Kind, Object, UNLIMITED};

use super::dimensions::first_scales;
use super::file::{find, groups_above, members};
use crate::format::hdf5::objects::scale_attributes::is_scale;
use crate::model::attribute::{DIMENSION_IDS, DIMENSION_LIST};

/// The paths of each group's members, by their addresses.
pub(super) type MemberPaths = HashMap<String, HashMap<u64, String>>;

/// Something about an object that netCDF's library cannot open.
pub(crate) struct NetcdfFault {
    /// The attribute that is to blame, or None if the object itself is.
    pub attribute: Option<&'static str>,
    pub what: &'static str,
}

fn fault(attribute: Option<&'static str>, what: &'static str) -> h5::Result<Option<NetcdfFault>> {
    Ok(Some(NetcdfFault { attribute, what }))
}

/// Examines what the link at `path` leads to.
pub(super) fn fault_at(
    file: &h5::File,
    path: &str,
    known: &mut MemberPaths,
) -> h5::Result<Option<NetcdfFault>> {
    let Some(object) = find(file, path)? else { return fault(None, "a link that leads nowhere") };
    let info = object.info()?;
    match info.kind {
        Kind::Group => {
            for group in groups_above(path) {
                if file.open(group)?.info()?.identity == info.identity {
                    return fault(None, "a link to a group that it is in");
                }
            }
            Ok(None)
        }
        Kind::Dataset => fault_in_scales(file, path, &object.to_dataset()?, known),
        Kind::Datatype | Kind::Unknown => match object.to_datatype()?.class() {
            Class::Compound | Class::Enum | Class::Opaque | Class::Vlen => Ok(None),
            _ => fault(None, "a named type that is a plain number, a string or an array"),
        },
    }
}

fn fault_in_scales(
    file: &h5::File,
    path: &str,
    dataset: &Dataset,
    known: &mut MemberPaths,
) -> h5::Result<Option<NetcdfFault>> {
    let Some(h5::Extent { shape, .. }) = dataset.extent()? else {
        return fault(None, "a dataset without a shape");
    };
    // A netCDF writer has numbered the dimensions, and the library goes by those numbers.
    if dataset.has_attribute(DIMENSION_IDS)? {
        return Ok(None);
    }
    if is_scale(dataset) {
        return match shape.len() {
            1 => Ok(None),
            _ => fault(Some("CLASS"), "a dimension scale that does not have exactly one axis"),
        };
    }
    let scales = first_scales(dataset, shape.len())?;
    // The library invents all of a dataset's dimensions if the first axis has no scale.
    if scales.first().is_none_or(Option::is_none) {
        return Ok(None);
    }
    for (scale, length) in scales.into_iter().zip(shape) {
        let Some(address) = scale else {
            return fault(Some(DIMENSION_LIST), "a dataset with scales on only some of its axes");
        };
        let Some(scale) = member_above(file, path, address, known)? else {
            let what = "a dataset with a scale that is not in its group or in one above it";
            return fault(Some(DIMENSION_LIST), what);
        };
        let extent = scale.to_dataset()?.extent()?.unwrap_or_default();
        if extent.shape != [length] && extent.limits != [UNLIMITED] {
            return fault(Some(DIMENSION_LIST), "a dataset with a scale of another length than its axis");
        }
    }
    Ok(None)
}

/// Returns the object at `address`, if a group that `path` is in has a link to that object.
fn member_above(
    file: &h5::File,
    path: &str,
    address: u64,
    known: &mut MemberPaths,
) -> h5::Result<Option<Object>> {
    for group in groups_above(path) {
        if !known.contains_key(group) {
            let mut paths = HashMap::new();
            for member in members(file, group)? {
                let (path, object) = member?;
                paths.insert(object.info()?.identity.address, path);
            }
            known.insert(group.to_owned(), paths);
        }
        if let Some(member) = known[group].get(&address) {
            return find(file, member);
        }
    }
    Ok(None)
}
