//! Finds the links, named types and dimension scales of an HDF5 file that netCDF's library cannot open.

use std::collections::HashMap;

use hdf5_sys::h5t::H5T_class_t;

use super::object::{Hdf5Result, Kind, Object};
use crate::format::reading::join;
use crate::model::attribute::DIMENSION_LIST;

/// The paths of each group's members, by their addresses.
pub(super) type MemberPaths = HashMap<String, HashMap<u64, String>>;

/// Something about an object that netCDF's library cannot open.
pub(crate) struct NetcdfFault {
    /// The attribute that is to blame, or None if the object itself is.
    pub attribute: Option<&'static str>,
    pub what: &'static str,
}

fn fault(attribute: Option<&'static str>, what: &'static str) -> Hdf5Result<Option<NetcdfFault>> {
    Ok(Some(NetcdfFault { attribute, what }))
}

/// Returns the paths of the groups that `path` is in, the nearest first.
fn groups_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end]).chain([""])
}

impl Object {
    /// Examines what the link at `path` of this file leads to.
    pub(super) fn netcdf_fault(
        &self,
        path: &str,
        known: &mut MemberPaths,
    ) -> Hdf5Result<Option<NetcdfFault>> {
        let Some(object) = self.find(path)? else { return fault(None, "a link that leads nowhere") };
        let (kind, identity) = object.identify()?;
        match kind {
            Kind::Group => {
                for group in groups_above(path) {
                    if self.open(group.as_bytes())?.identify()?.1 == identity {
                        return fault(None, "a link to a group that it is in");
                    }
                }
                Ok(None)
            }
            Kind::Dataset => self.fault_in_scales(path, &object, known),
            Kind::Other => match object.class() {
                H5T_class_t::H5T_COMPOUND
                | H5T_class_t::H5T_ENUM
                | H5T_class_t::H5T_OPAQUE
                | H5T_class_t::H5T_VLEN => Ok(None),
                _ => fault(None, "a named type that is a plain number, a string or an array"),
            },
        }
    }

    fn fault_in_scales(
        &self,
        path: &str,
        dataset: &Self,
        known: &mut MemberPaths,
    ) -> Hdf5Result<Option<NetcdfFault>> {
        let Some((shape, _)) = dataset.extent()? else { return fault(None, "a dataset without a shape") };
        // A netCDF writer has numbered the dimensions, and the library goes by those numbers.
        if dataset.open_attribute(c"_Netcdf4Coordinates")?.is_some() {
            return Ok(None);
        }
        if dataset.is_scale() {
            return match shape.len() {
                1 => Ok(None),
                _ => fault(Some("CLASS"), "a dimension scale that does not have exactly one axis"),
            };
        }
        let scales = dataset.first_scales(shape.len())?;
        // The library invents all of a dataset's dimensions if the first axis has no scale.
        if scales.first().is_none_or(Option::is_none) {
            return Ok(None);
        }
        for (scale, length) in scales.into_iter().zip(shape) {
            let Some(address) = scale else {
                return fault(Some(DIMENSION_LIST), "a dataset with scales on only some of its axes");
            };
            let Some(scale) = self.member_above(path, address, known)? else {
                let what = "a dataset with a scale that is not in its group or in one above it";
                return fault(Some(DIMENSION_LIST), what);
            };
            let (lengths, limits) = scale.extent()?.unwrap_or_default();
            if lengths != [length] && limits != [u64::MAX] {
                return fault(Some(DIMENSION_LIST), "a dataset with a scale of another length than its axis");
            }
        }
        Ok(None)
    }

    /// Returns the object at `address`, if a group that `path` is in has a link to that object.
    fn member_above(&self, path: &str, address: u64, known: &mut MemberPaths) -> Hdf5Result<Option<Self>> {
        for group in groups_above(path) {
            if !known.contains_key(group) {
                known.insert(group.to_owned(), self.member_paths(group)?);
            }
            if let Some(member) = known[group].get(&address) {
                return self.find(member);
            }
        }
        Ok(None)
    }

    fn member_paths(&self, group: &str) -> Hdf5Result<HashMap<u64, String>> {
        let mut paths = HashMap::new();
        for (name, _) in self.open(group.as_bytes())?.links(false)? {
            let path = join(group, &String::from_utf8_lossy(&name));
            if let Some(member) = self.find(&path)? {
                // An object's token starts with its address.
                let (_, (_, token)) = member.identify()?;
                paths.insert(token as u64, path);
            }
        }
        Ok(paths)
    }
}
