//! An HDF5 object's attributes.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5T_class_t;
use hdf5_sys::{h5a, h5o};

use super::object::{Hdf5Result, Object, c_string, h5};
use crate::format::reading::StoredAttribute;
use crate::layout::Selection;
use crate::model::attribute::{Attribute, Values};

/// These attributes make up dimensions and netCDF's own records, if their types are of these classes.
const STRUCTURAL: [(&CStr, H5T_class_t); 7] = [
    (c"DIMENSION_LIST", H5T_class_t::H5T_VLEN),
    (c"DIMENSION_LABELS", H5T_class_t::H5T_STRING),
    (c"REFERENCE_LIST", H5T_class_t::H5T_COMPOUND),
    (c"_Netcdf4Dimid", H5T_class_t::H5T_INTEGER),
    (c"_Netcdf4Coordinates", H5T_class_t::H5T_INTEGER),
    (c"_NCProperties", H5T_class_t::H5T_STRING),
    (c"_nc3_strict", H5T_class_t::H5T_INTEGER),
];

impl Object {
    /// Returns the names of the attributes, in the order of their creation if that is known, and otherwise
    /// sorted. HDF5 decodes each attribute for this, and so verifies the checksums of the metadata that
    /// holds it.
    pub fn attribute_names(&self) -> Hdf5Result<Vec<CString>> {
        type Names = Vec<(Option<u32>, CString)>;
        extern "C" fn note(
            _: hid_t,
            name: *const c_char,
            info: *const h5a::H5A_info_t,
            names: *mut c_void,
        ) -> c_int {
            // SAFETY: HDF5 passes a C string and the attribute's information, and `names` is the vector
            // below.
            unsafe {
                let order = ((*info).corder_valid != 0).then_some((*info).corder);
                (*names.cast::<Names>()).push((order, CStr::from_ptr(name).to_owned()));
            }
            0
        }
        let mut names = Names::new();
        let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE);
        h5!(h5a::H5Aiterate2(self.0, index, order, null_mut(), Some(note), (&raw mut names).cast()))?;
        names.sort();
        Ok(names.into_iter().map(|(_, name)| name).collect())
    }

    /// Returns the object's attributes, except those that only record dimensions or netCDF's own state.
    pub(super) fn attributes(&self) -> Hdf5Result<Vec<StoredAttribute>> {
        let is_scale = self.is_scale();
        let mut own = Vec::new();
        for name in self.attribute_names()? {
            let marks_scale = is_scale && [c"CLASS", c"NAME"].contains(&name.as_c_str());
            if !marks_scale && !self.is_structural(&name)? {
                own.extend(self.attribute(&name).map_err(|cause| format!("in attribute {name:?}: {cause}"))?);
            }
        }
        Ok(own)
    }

    /// Returns those attributes of the object at `path` in the open `file` whose names `is_wanted` picks,
    /// and whose types gpuwrite reads.
    pub fn attributes_named(
        file: hid_t,
        path: &str,
        is_wanted: fn(&str) -> bool,
    ) -> Hdf5Result<Vec<(String, Attribute)>> {
        let path = c_string(format!("/{path}").as_bytes())?;
        let object = Self(h5!(h5o::H5Oopen(file, path.as_ptr(), H5P_DEFAULT))?);
        let mut found = Vec::new();
        for name in object.attribute_names()? {
            if is_wanted(&name.to_string_lossy())
                && let Some(StoredAttribute { name, value: Ok(value), .. }) = object.attribute(&name)?
            {
                found.push((name, value));
            }
        }
        Ok(found)
    }

    fn is_structural(&self, name: &CStr) -> Hdf5Result<bool> {
        let Some((_, class)) = STRUCTURAL.iter().find(|known| known.0 == name) else { return Ok(false) };
        let Some(attribute) = self.open_attribute(name)? else { return Ok(false) };
        Ok(Self(h5!(h5a::H5Aget_type(attribute.0))?).class() == *class)
    }

    pub(super) fn open_attribute(&self, name: &CStr) -> Hdf5Result<Option<Self>> {
        let open = || h5!(h5a::H5Aopen(self.0, name.as_ptr(), H5P_DEFAULT)).map(Self);
        (h5!(h5a::H5Aexists(self.0, name.as_ptr()))? > 0).then(open).transpose()
    }

    /// Returns the shape of this attribute, or None if its dataspace is null.
    pub(super) fn shape_of_attribute(&self) -> Hdf5Result<Option<Vec<u64>>> {
        Ok(Self(h5!(h5a::H5Aget_space(self.0))?).shape_of_space()?.map(|(shape, _)| shape))
    }

    pub(super) fn attribute(&self, name: &CStr) -> Hdf5Result<Option<StoredAttribute>> {
        let Some(attribute) = self.open_attribute(name)? else { return Ok(None) };
        let (datatype, shape) = (Self(h5!(h5a::H5Aget_type(attribute.0))?), attribute.shape_of_attribute()?);
        let count = shape.as_ref().map_or(0, |shape| Selection::whole(shape).elements());
        let read = |datatype, to| h5!(h5a::H5Aread(attribute.0, datatype, to)).map(drop);
        let is_text = datatype.class() == H5T_class_t::H5T_STRING;
        let values = match datatype.numbers()? {
            // netCDF stores an empty text with a null dataspace.
            _ if is_text && shape.is_none() => Ok(Values::Texts(vec![String::new()])),
            _ if is_text => {
                let texts = datatype.read_texts(count, read)?.into_iter().map(String::from_utf8);
                texts
                    .collect::<Result<_, _>>()
                    .map(Values::Texts)
                    .map_err(|_| "text that is not UTF-8".into())
            }
            Some(numbers) if datatype.is_bool() => {
                Ok(Values::Flags(numbers.read(count, read)?.iter().map(|&byte| byte != 0).collect()))
            }
            Some(numbers) => Ok(Values::Numbers(numbers.dtype, numbers.read(count, read)?)),
            None => Err(format!(
                "values of type {}, which gpuwrite does not read",
                datatype.element_type(None)?.name
            )),
        };
        let shape = shape.unwrap_or(if is_text { Vec::new() } else { vec![0] });
        let value = values.map(|values| Attribute { values, is_list: !shape.is_empty() });
        Ok(Some(StoredAttribute { name: name.to_string_lossy().into_owned(), value, shape, json: None }))
    }

    /// Returns an attribute's value, if the attribute exists and can be read.
    pub(super) fn value_of(&self, name: &CStr) -> Option<Attribute> {
        self.attribute(name).ok()??.value.ok()
    }
}
