//! Writes attributes in the types that h5py gives them.

use std::ffi::{CString, c_char, c_void};

use hdf5::Datatype;
use hdf5::types::{TypeDescriptor, VarLenUnicode};
use hdf5_sys::h5a::{H5Acreate2, H5Adelete, H5Aexists, H5Aopen, H5Awrite};
use hdf5_sys::h5p::H5P_DEFAULT;

use super::handle::{Handle, c_string, h5, stored_type};
use crate::attribute::{Attribute, Values};
use crate::error::Result;

/// Replaces any attribute of the same name.
pub(super) fn write(object: &Handle, name: &str, value: &Attribute) -> Result<()> {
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
        // Replacing one may change several blocks, so a value is kept or changed in place where it
        // can be. Text cannot: its old bytes would leave their heap before the header left them.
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
        // SAFETY: as above.
        Result::<_>::Ok(unsafe { hdf5::from_id::<hdf5::Attribute>(id) }?)
    };
    let attribute = attribute.map_or_else(create, Ok)?;
    if value.len() > 0 {
        // `data` holds `len` values of the attribute's own type.
        h5!(H5Awrite(attribute.id(), datatype.id(), data))?;
    }
    Ok(())
}

fn holds(attribute: &hdf5::Attribute, texts: &[String]) -> Result<bool> {
    let found = if texts.is_empty() { Vec::new() } else { attribute.read_raw::<VarLenUnicode>()? };
    Ok(found.iter().map(VarLenUnicode::as_bytes).eq(texts.iter().map(String::as_bytes)))
}
