//! The attributes of HDF5's dimension scales, as netCDF-4 writes them. HDF5's own functions for scales are
//! avoided, because they rewrite a scale's whole list of users for each user that is attached.
//!
//! <https://docs.unidata.ucar.edu/netcdf-c/current/file_format_specifications.html>

use hdf5::globals::{H5T_STD_REF_OBJ, H5T_STD_U32LE};
use hdf5_sys::h5a::{H5Aget_space, H5Aget_type, H5Aread};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::{H5R_type_t, H5Rcreate};
use hdf5_sys::h5s::H5Sget_simple_extent_npoints;
use hdf5_sys::h5t::{H5T_class_t, H5Tcreate, H5Tdetect_class, H5Tinsert, H5Treclaim, H5Tvlen_create, hvl_t};

use super::attribute;
use super::handle::{Handle, h5};
use crate::error::{Error, Result};
use crate::model::attribute::{
    DIMENSION_ID, DIMENSION_IDS, DIMENSION_LIST, OF_DIMENSIONS, OF_SCALES, REFERENCE_LIST,
};

/// The start of the `NAME` attribute of a scale that is not a coordinate.
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable.";

/// The address of an object's header, by which other objects refer to it.
pub(super) type Reference = u64;

/// A user of a scale: a dataset, and the axis that the scale is attached to.
pub(super) type User = (Reference, u64);

pub(crate) fn reference(object: hid_t) -> Result<Reference> {
    let mut reference: Reference = 0;
    let to = std::ptr::from_mut(&mut reference).cast();
    h5!(H5Rcreate(to, object, c".".as_ptr(), H5R_type_t::H5R_OBJECT1, -1)).map(|_| reference)
}

fn space_of(attribute: &Handle) -> Result<(Handle, usize)> {
    let space = Handle::new(h5!(H5Aget_space(**attribute))?);
    h5!(H5Sget_simple_extent_npoints(*space)).map(|count| (space, count as usize))
}

/// Makes a dataset a scale: the coordinate `name` or, without a name, only a dimension of `length`.
pub(super) fn declare(scale: &Handle, name: Option<&str>, length: u64) -> Result<()> {
    attribute::remove(scale, DIMENSION_LIST)?;
    attribute::write_characters(scale, "CLASS", "DIMENSION_SCALE\0")?;
    let name = name.map_or_else(|| format!("{NO_VARIABLE}{length:10}"), str::to_owned);
    attribute::write_characters(scale, "NAME", &(name + "\0"))
}

/// Makes a dataset a plain one again, by removing its dimension attributes.
pub(super) fn forget(dataset: &Handle, is_scale: bool) -> Result<()> {
    let own = OF_SCALES.into_iter().filter(|_| is_scale);
    OF_DIMENSIONS.into_iter().chain(own).try_for_each(|name| attribute::remove(dataset, name))
}

pub(super) fn has_any(dataset: hid_t, attributes: &[&str]) -> Result<bool> {
    attributes.iter().try_fold(false, |any, name| Ok(any || attribute::open(dataset, name)?.is_some()))
}

/// Records the number by which netCDF identifies this dimension in the file.
pub(super) fn set_id(scale: &Handle, id: i32) -> Result<()> {
    attribute::write(scale, DIMENSION_ID, &id.into())
}

pub(super) fn set_ids(dataset: &Handle, ids: &[i32]) -> Result<()> {
    attribute::write(dataset, DIMENSION_IDS, &ids.into())
}

/// Gives each axis of a dataset its scale.
pub(super) fn attach(dataset: &Handle, scales: &[Reference]) -> Result<()> {
    let datatype = Handle::new(h5!(H5Tvlen_create(*H5T_STD_REF_OBJ))?);
    let one = |scale: &Reference| hvl_t { len: 1, p: std::ptr::from_ref(scale).cast_mut().cast() };
    let lists: Vec<hvl_t> = scales.iter().map(one).collect();
    attribute::replace(dataset, DIMENSION_LIST, *datatype, &[lists.len() as u64], &lists)
}

pub(super) fn list_users(scale: &Handle, users: impl Iterator<Item = User>) -> Result<()> {
    let datatype = Handle::new(h5!(H5Tcreate(H5T_class_t::H5T_COMPOUND, 16))?);
    h5!(H5Tinsert(*datatype, c"dataset".as_ptr(), 0, *H5T_STD_REF_OBJ))?;
    h5!(H5Tinsert(*datatype, c"dimension".as_ptr(), 8, *H5T_STD_U32LE))?;
    let users: Vec<[u64; 2]> = users.map(Into::into).collect();
    match users[..] {
        [] => attribute::remove(scale, REFERENCE_LIST),
        _ => attribute::replace(scale, REFERENCE_LIST, *datatype, &[users.len() as u64], &users),
    }
}

/// Returns the scales attached to each axis. The result is empty if the dataset has no dimension list, or if
/// another program's attribute has that list's name.
pub(super) fn attached(dataset: hid_t) -> Result<Vec<Vec<Reference>>> {
    let Some(attribute) = attribute::open(dataset, DIMENSION_LIST)? else { return Ok(Vec::new()) };
    let (datatype, (space, count)) =
        (Handle::new(h5!(H5Tvlen_create(*H5T_STD_REF_OBJ))?), space_of(&attribute)?);
    let mut lists = vec![hvl_t { len: 0, p: std::ptr::null_mut() }; count];
    let stored = Handle::new(h5!(H5Aget_type(*attribute))?);
    if count == 0 || h5!(H5Tdetect_class(*stored, H5T_class_t::H5T_REFERENCE))? == 0 {
        return Ok(Vec::new());
    }
    h5!(H5Aread(*attribute, *datatype, lists.as_mut_ptr().cast())).map_err(|error| {
        let cause = error.message();
        Error::input(format!("a dimension list in the global heap is damaged; restore the file ({cause})"))
    })?;
    // SAFETY: HDF5 has just allocated `len` references at each `p`.
    let copy = |list: &hvl_t| (0..list.len).map(|i| unsafe { *list.p.cast::<Reference>().add(i) }).collect();
    let scales = lists.iter().map(copy).collect();
    h5!(H5Treclaim(*datatype, *space, H5P_DEFAULT, lists.as_mut_ptr().cast())).map(|_| scales)
}

/// The description of a scale, as read from a file.
pub(super) struct Declared {
    pub id: Option<i32>,
    pub name: Vec<u8>,
    pub is_coordinate: bool,
    /// The length of the scale's stored list of users.
    pub listed: usize,
}

pub(super) fn declared(dataset: &hdf5::Dataset) -> Result<Option<Declared>> {
    let text = |name: &str| {
        let attribute = attribute::open(dataset.id(), name).ok()??;
        attribute::read_characters(&attribute)
    };
    if text("CLASS").is_none_or(|class| class != b"DIMENSION_SCALE") {
        return Ok(None);
    }
    let users = attribute::open(dataset.id(), REFERENCE_LIST)?;
    let name = text("NAME").unwrap_or_default();
    Ok(Some(Declared {
        id: dataset.attr(DIMENSION_ID).and_then(|id| id.read_raw()).ok().and_then(|id| id.first().copied()),
        is_coordinate: !name.starts_with(NO_VARIABLE.as_bytes()),
        name,
        listed: users.map_or(Ok(0), |users| space_of(&users).map(|space| space.1))?,
    }))
}
