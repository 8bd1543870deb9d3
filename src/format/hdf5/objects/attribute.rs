//! Writes attributes, in the types that h5py gives them unless netCDF or VTK needs others.

use std::ffi::{CString, c_char, c_void};

use hdf5::Datatype;
use hdf5::types::{TypeDescriptor, VarLenUnicode};
use hdf5_sys::h5a::{
    H5Acreate2, H5Adelete, H5Aexists, H5Aget_storage_size, H5Aget_type, H5Aopen, H5Aread, H5Awrite,
};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::{H5T_class_t, H5Tcopy, H5Tget_class, H5Tis_variable_str, H5Tset_size};

use super::handle::{Handle, c_string, h5, stored_type};
use crate::error::Result;
use crate::model::attribute::{Attribute, Values};

/// Writes an attribute, replacing any attribute of the same name.
pub(crate) fn write(object: &Handle, name: &str, value: &Attribute) -> Result<()> {
    let texts: Vec<CString>;
    let pointers: Vec<*const c_char>;
    let (datatype, data): (Datatype, *const c_void) = match &value.values {
        Values::Numbers(dtype, bytes) => (stored_type(*dtype)?, bytes.as_ptr().cast()),
        Values::Flags(flags) => (Datatype::from_descriptor(&TypeDescriptor::Boolean)?, flags.as_ptr().cast()),
        Values::Texts(strings) => {
            texts = strings.iter().map(|text| c_string(text)).collect::<Result<_>>()?;
            pointers = texts.iter().map(|text| text.as_ptr()).collect();
            (Datatype::from_descriptor(&TypeDescriptor::VarLenUnicode)?, pointers.as_ptr().cast())
        }
    };
    let length = [value.len() as u64];
    let space = Handle::dataspace(if value.is_list { &length } else { &[] })?;
    let properties = Handle::utf8_name(*hdf5::globals::H5P_ATTRIBUTE_CREATE)?;

    let name = c_string(name)?;
    let mut attribute = None;
    if h5!(H5Aexists(**object, name.as_ptr()))? > 0 {
        let id = h5!(H5Aopen(**object, name.as_ptr(), H5P_DEFAULT))?;
        // SAFETY: the identifier is new, and is handed over.
        let old: hdf5::Attribute = unsafe { hdf5::from_id(id) }?;
        let is_alike =
            old.dtype()? == datatype && old.ndim() == usize::from(value.is_list) && old.size() == value.len();
        // Replacing an attribute may change several blocks, so a value is kept or changed in place where
        // possible. Text cannot be changed in place: its old bytes would leave their heap before the header
        // stopped pointing to them.
        match &value.values {
            Values::Texts(texts) if is_alike && holds(&old, texts)? => return Ok(()),
            Values::Numbers(..) | Values::Flags(_) if is_alike => attribute = Some(old),
            _ => {
                drop(old);
                h5!(H5Adelete(**object, name.as_ptr()))?;
            }
        }
    }
    let create = || {
        let id = h5!(H5Acreate2(**object, name.as_ptr(), datatype.id(), *space, *properties, H5P_DEFAULT))?;
        // SAFETY: the identifier is new, and is handed over.
        Result::<_>::Ok(unsafe { hdf5::from_id::<hdf5::Attribute>(id) }?)
    };
    let attribute = attribute.map_or_else(create, Ok)?;
    if value.len() > 0 {
        // `data` holds `len` values of the attribute's own type.
        h5!(H5Awrite(attribute.id(), datatype.id(), data))?;
    }
    Ok(())
}

pub(super) fn remove(object: &Handle, name: &str) -> Result<()> {
    let name = c_string(name)?;
    if h5!(H5Aexists(**object, name.as_ptr()))? > 0 {
        h5!(H5Adelete(**object, name.as_ptr()))?;
    }
    Ok(())
}

/// Writes an attribute of any type, replacing any attribute of the same name. `values` must be laid out as
/// `datatype` says, with as many elements as `shape` has, or one element if `shape` is empty.
pub(super) fn replace<T>(
    object: &Handle,
    name: &str,
    datatype: hid_t,
    shape: &[u64],
    values: &[T],
) -> Result<()> {
    remove(object, name)?;
    let (name, space) = (c_string(name)?, Handle::dataspace(shape)?);
    let properties = Handle::utf8_name(*hdf5::globals::H5P_ATTRIBUTE_CREATE)?;
    let id = h5!(H5Acreate2(**object, name.as_ptr(), datatype, *space, *properties, H5P_DEFAULT))?;
    let attribute = Handle::new(id);
    h5!(H5Awrite(*attribute, datatype, values.as_ptr().cast())).map(drop)
}

/// Writes a non-empty text as a fixed-length string, which is netCDF's `char`.
pub(crate) fn write_characters(object: &Handle, name: &str, text: &str) -> Result<()> {
    if open(**object, name)?.and_then(|old| read_characters(&old)).is_some_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let datatype = Handle::new(h5!(H5Tcopy(*hdf5::globals::H5T_C_S1))?);
    h5!(H5Tset_size(*datatype, text.len()))?;
    replace(object, name, *datatype, &[], text.as_bytes())
}

pub(super) fn open(object: hid_t, name: &str) -> Result<Option<Handle>> {
    let name = c_string(name)?;
    let exists = h5!(H5Aexists(object, name.as_ptr()))? > 0;
    exists.then(|| h5!(H5Aopen(object, name.as_ptr(), H5P_DEFAULT)).map(Handle::new)).transpose()
}

/// Reads an attribute that is a fixed-length string. Returns `None` for any other attribute.
pub(super) fn read_characters(attribute: &Handle) -> Option<Vec<u8>> {
    let datatype = Handle::new(h5!(H5Aget_type(**attribute)).ok()?);
    // SAFETY: the call takes no pointers, and the lock makes this the only thread in HDF5.
    let class = hdf5::sync::sync(|| unsafe { H5Tget_class(*datatype) });
    if class != H5T_class_t::H5T_STRING || h5!(H5Tis_variable_str(*datatype)).ok()? > 0 {
        return None;
    }
    let mut bytes = vec![0u8; h5!(H5Aget_storage_size(**attribute)).ok()? as usize];
    h5!(H5Aread(**attribute, *datatype, bytes.as_mut_ptr().cast())).ok()?;
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Some(bytes)
}

fn holds(attribute: &hdf5::Attribute, texts: &[String]) -> Result<bool> {
    let found = if texts.is_empty() { Vec::new() } else { attribute.read_raw::<VarLenUnicode>()? };
    Ok(found.iter().map(VarLenUnicode::as_bytes).eq(texts.iter().map(String::as_bytes)))
}
