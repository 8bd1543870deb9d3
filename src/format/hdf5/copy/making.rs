//! From Zarr to HDF5: makes groups, datasets and the attributes that have several axes.

use std::ffi::CString;

use hdf5::Datatype;
use hdf5::types::TypeDescriptor;
use hdf5_sys::h5a::{H5Acreate2, H5Awrite};
use hdf5_sys::h5d::H5Dwrite;
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::H5Oopen;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5s::H5S_ALL;

use super::dataset::{Storage, dataspace};
use crate::codec::Codec;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, c_string, group_properties, h5, stored_type};
use crate::layout::volume;
use crate::read::DatasetInfo;
use crate::tools::convert::Transfer;
use crate::tools::convert::translation::{CHAR, characters};

fn naming() -> Result<Handle> {
    Handle::utf8_name(*hdf5::globals::H5P_LINK_CREATE)
}

pub(crate) fn make_group(file: hid_t, name: &str) -> Result<()> {
    let (name, properties) = (c_string(name)?, group_properties(*hdf5::globals::H5P_GROUP_CREATE)?);
    let naming = naming()?;
    h5!(H5Gcreate2(file, name.as_ptr(), *naming, *properties, H5P_DEFAULT)).map(Handle::new).map(drop)
}

/// Creates the dataset of a transfer, without its values.
pub(crate) fn make_dataset(file: hid_t, transfer: &Transfer, is_bool: bool) -> Result<()> {
    let datatype = if is_bool {
        Datatype::from_descriptor(&TypeDescriptor::Boolean)?
    } else {
        stored_type(transfer.dtype)?
    };
    let storage = Storage {
        datatype: datatype.id(),
        space: dataspace(&transfer.shape, &transfer.shape, transfer.sparse_chunks())?,
        chunk: transfer.chunks.clone(),
        is_compact: transfer.shape.is_empty(),
        codec: transfer.codec,
        fill: transfer.fill.as_deref().map(|fill| (datatype.id(), fill)),
    };
    storage.create(file, &c_string(&transfer.name)?, &naming()?).map(drop)
}

/// Creates and writes a dataset of strings or characters. `texts` are all the elements of `info`.
pub(crate) fn make_texts(file: hid_t, name: &str, info: &DatasetInfo, texts: &[Vec<u8>]) -> Result<()> {
    assert_eq!(texts.len() as u64, volume(info.shape()));
    let strings: Vec<CString>;
    let (datatype, elements): (_, Vec<u8>) = match info.type_name() {
        CHAR => (TypeDescriptor::FixedAscii(1), characters(texts).collect()),
        _ => {
            let ended = texts.iter().map(|text| CString::new(&text[..]).map_err(Error::internal));
            strings = ended.collect::<Result<_>>()?;
            let pointer = |text: &CString| text.as_ptr().expose_provenance().to_ne_bytes();
            (TypeDescriptor::VarLenUnicode, strings.iter().flat_map(pointer).collect())
        }
    };
    let (datatype, space) = (Datatype::from_descriptor(&datatype)?, Handle::dataspace(info.shape())?);
    let storage = Storage {
        datatype: datatype.id(),
        space,
        chunk: None,
        is_compact: false,
        codec: Codec::None,
        fill: None,
    };
    let dataset = storage.create(file, &c_string(name)?, &naming()?)?;
    if !elements.is_empty() {
        h5!(H5Dwrite(*dataset, datatype.id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, elements.as_ptr().cast()))?;
    }
    Ok(())
}

/// Sets an attribute of numbers that has several axes.
pub(crate) fn set_table(
    file: hid_t,
    [object, name]: [&str; 2],
    shape: &[u64],
    (dtype, bytes): (DType, &[u8]),
) -> Result<()> {
    assert_eq!(bytes.len() as u64, volume(shape) * dtype.size() as u64);
    let (path, name) = (c_string(&format!("/{object}"))?, c_string(name)?);
    let object = Handle::new(h5!(H5Oopen(file, path.as_ptr(), H5P_DEFAULT))?);
    let (datatype, space) = (stored_type(dtype)?, Handle::dataspace(shape)?);
    let naming = Handle::utf8_name(*hdf5::globals::H5P_ATTRIBUTE_CREATE)?;
    let attribute =
        Handle::new(h5!(H5Acreate2(*object, name.as_ptr(), datatype.id(), *space, *naming, H5P_DEFAULT))?);
    h5!(H5Awrite(*attribute, datatype.id(), bytes.as_ptr().cast())).map(drop)
}
