//! The attributes of HDF5's dimension scales, as netCDF-4 writes them. HDF5's own functions for scales are
//! avoided, because they rewrite a scale's whole list of users for each user that is attached.
//!
//! <https://docs.unidata.ucar.edu/netcdf-c/current/file_format_specifications.html>

use h5::{Class, Datatype, Member, Object, Values};

use super::attribute;
use crate::model::attribute::{DIMENSION_ID, DIMENSION_IDS, DIMENSION_LIST, REFERENCE_LIST};

/// The `CLASS` attribute of a scale.
const SCALE: &str = "DIMENSION_SCALE";
/// The start of the `NAME` attribute of a scale that is not a coordinate.
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable";

/// The address of an object's header, by which other objects refer to it.
pub(super) type Reference = u64;

/// A user of a scale: a dataset, and the axis that the scale is attached to.
pub(super) type User = (Reference, u64);

pub(super) fn reference(object: &Object) -> h5::Result<Reference> {
    Ok(object.info()?.identity.address)
}

/// Makes a dataset a scale: the coordinate `name` or, without a name, only a dimension of `length`.
pub(super) fn declare(scale: &Object, name: Option<&str>, length: u64) -> h5::Result<()> {
    scale.remove_attribute(DIMENSION_LIST)?;
    attribute::write_characters(scale, "CLASS", &format!("{SCALE}\0"))?;
    let name = name.map_or_else(|| format!("{NO_VARIABLE}.{length:10}"), str::to_owned);
    attribute::write_characters(scale, "NAME", &(name + "\0"))
}

/// Records the number by which netCDF identifies this dimension in the file.
pub(super) fn set_id(scale: &Object, id: i32) -> h5::Result<()> {
    attribute::write(scale, DIMENSION_ID, &id.into())
}

pub(super) fn set_ids(dataset: &Object, ids: &[i32]) -> h5::Result<()> {
    attribute::write(dataset, DIMENSION_IDS, &ids.into())
}

/// Returns the number by which netCDF identifies this dimension, if the scale has one.
pub(crate) fn id(scale: &Object) -> Option<i32> {
    attribute::read_numbers(scale, DIMENSION_ID)?.first().copied()
}

/// Returns the number of each axis's dimension. The list is empty if the dataset has none.
pub(crate) fn ids(dataset: &Object) -> Vec<i32> {
    attribute::read_numbers(dataset, DIMENSION_IDS).unwrap_or_default()
}

/// Gives each axis of a dataset its scale.
pub(super) fn attach(dataset: &Object, scales: &[Reference]) -> h5::Result<()> {
    let lists = Vec::from_iter(scales.iter().map(|scale| scale.to_ne_bytes()));
    let lists = Values::from_sequences(&Datatype::object_reference()?, &lists)?;
    attribute::replace(dataset, DIMENSION_LIST, &[scales.len() as u64], &lists)
}

/// Returns the scales attached to each axis. The result is empty if the dataset has no dimension list, or if
/// another program's attribute has that list's name.
pub(crate) fn attached(dataset: &Object) -> h5::Result<Vec<Vec<Reference>>> {
    let Some(attribute) = dataset.attribute(DIMENSION_LIST)? else { return Ok(Vec::new()) };
    let stored = attribute.datatype()?;
    if stored.class() != Class::Vlen || stored.base()?.class() != Class::Reference {
        return Ok(Vec::new());
    }
    let lists = attribute.read(&Datatype::sequence(&Datatype::object_reference()?)?)?;
    let references = |list: &[u8]| list.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    Ok(lists.sequences()?.into_iter().map(references).collect())
}

pub(super) fn list_users(scale: &Object, users: impl Iterator<Item = User>) -> h5::Result<()> {
    let users: Vec<[u64; 2]> = users.map(Into::into).collect();
    if users.is_empty() {
        return scale.remove_attribute(REFERENCE_LIST);
    }
    let members = [
        Member { name: b"dataset".into(), offset: 0, datatype: Datatype::object_reference()? },
        Member { name: b"dimension".into(), offset: 8, datatype: Datatype::unsigned(4)? },
    ];
    let values = Values::from_bytes(&Datatype::compound(16, &members)?, bytemuck::cast_slice(&users))?;
    attribute::replace(scale, REFERENCE_LIST, &[users.len() as u64], &values)
}

fn has_text(object: &Object, name: &str, start: &str) -> bool {
    let value = attribute::value_of(object, name);
    value.is_some_and(|value| matches!(value.texts(), Some([text]) if text.starts_with(start)))
}

/// Returns whether a reader takes the object for a scale, whichever kind of string says so.
pub(crate) fn is_scale(object: &Object) -> bool {
    has_text(object, "CLASS", SCALE)
}

/// Returns whether the object is only a dimension, and has no values.
pub(crate) fn is_bare_dimension(object: &Object) -> bool {
    has_text(object, "NAME", NO_VARIABLE)
}

/// The description of a scale, as read from a file.
#[derive(Debug, PartialEq)]
pub(super) struct Declared {
    pub id: Option<i32>,
    pub name: Vec<u8>,
    pub is_coordinate: bool,
    /// The length of the scale's stored list of users.
    pub listed: usize,
}

/// Describes a scale that a writer can keep up to date. Its `CLASS` must be a fixed-length string, since a
/// string of variable length is a caller's own attribute.
pub(super) fn declared(dataset: &Object) -> h5::Result<Option<Declared>> {
    if attribute::read_characters(dataset, "CLASS").is_none_or(|class| class != SCALE.as_bytes()) {
        return Ok(None);
    }
    let name = attribute::read_characters(dataset, "NAME").unwrap_or_default();
    let listed = dataset.attribute(REFERENCE_LIST)?.map_or(Ok(0), |users| users.space()?.count())? as usize;
    Ok(Some(Declared {
        id: id(dataset),
        is_coordinate: !name.starts_with(NO_VARIABLE.as_bytes()),
        name,
        listed,
    }))
}
