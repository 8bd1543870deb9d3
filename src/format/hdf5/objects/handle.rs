//! Checked calls into HDF5, and owners for its identifiers.

use std::ffi::CString;
use std::ops::Deref;

use hdf5::types::{CompoundField, CompoundType, FloatSize, IntSize, TypeDescriptor};
use hdf5_sys::h5i::{H5Idec_ref, hid_t};
use hdf5_sys::h5o::H5Oget_comment;
use hdf5_sys::h5p::{
    H5P_CRT_ORDER_INDEXED, H5P_CRT_ORDER_TRACKED, H5Pcreate, H5Pset_attr_creation_order,
    H5Pset_attr_phase_change, H5Pset_char_encoding, H5Pset_obj_track_times,
};
use hdf5_sys::h5s::H5Screate_simple;
use hdf5_sys::h5t::H5T_cset_t;

use crate::dtype::{Class, DType};
use crate::error::{Error, Result};

/// Calls an HDF5 function under the library's lock, and turns its error stack into an [`Error`].
///
/// HDF5 checks identifiers itself. The caller must ensure that each pointer is valid for what the function
/// does with it, as with any C call.
macro_rules! h5 {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the lock makes this the only thread in HDF5, and callers pass live pointers.
        hdf5::sync::sync(|| hdf5::h5check(unsafe { $function($($argument),*) })).map_err($crate::error::Error::from)
    };
}
pub(crate) use h5;

/// Returns the innermost message of an error stack, which is the one that says what happened.
pub(crate) fn cause_of(error: &hdf5::Error) -> String {
    let stack = error.stack();
    let frames: Vec<&str> = stack.iter().flat_map(|stack| stack.iter().map(hdf5::ErrorFrame::desc)).collect();
    // When a filter is missing, the search for its plugin fails too, but the message about the filter is the
    // useful one.
    let cause = frames.iter().find(|frame| frame.contains("not registered")).or(frames.last());
    cause.map_or_else(|| error.to_string(), |cause| (*cause).to_owned())
}

impl From<hdf5::Error> for Error {
    fn from(error: hdf5::Error) -> Self {
        Self::io("use the file's HDF5 metadata", cause_of(&error))
    }
}

pub(crate) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(Error::internal)
}

/// The number of links, or attributes, that stay in their object's header, where adding one is a single
/// write. Any more go to a heap and two B-trees, which only the journal can keep consistent. The time that
/// HDF5 takes to move them there grows with the cube of their number: 256 take seconds.
pub(super) const MOST_IN_HEADER: u32 = 64;

pub(crate) struct Handle(hid_t);

impl Handle {
    pub fn new(id: hid_t) -> Self {
        Self(id)
    }

    pub fn into_raw(self) -> hid_t {
        std::mem::ManuallyDrop::new(self).0
    }

    pub fn properties(class: hid_t) -> Result<Self> {
        h5!(H5Pcreate(class)).map(Self)
    }

    /// Returns creation properties for an object that keeps its attributes in order and has no time stamps.
    pub fn object_properties(class: hid_t) -> Result<Self> {
        let properties = Self::properties(class)?;
        h5!(H5Pset_attr_creation_order(*properties, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED))?;
        h5!(H5Pset_attr_phase_change(*properties, MOST_IN_HEADER, MOST_IN_HEADER / 2))?;
        h5!(H5Pset_obj_track_times(*properties, 0))?;
        Ok(properties)
    }

    /// Returns creation properties for a link or an attribute whose name is UTF-8.
    pub fn utf8_name(class: hid_t) -> Result<Self> {
        let properties = Self::properties(class)?;
        h5!(H5Pset_char_encoding(*properties, H5T_cset_t::H5T_CSET_UTF8))?;
        Ok(properties)
    }

    #[allow(deprecated, reason = "HDF5 prefers attributes, but comments are part of its format")]
    pub fn set_comment(&self, text: &str) -> Result<()> {
        use hdf5_sys::h5o::H5Oset_comment;
        let text = c_string(text)?;
        h5!(H5Oset_comment(self.0, text.as_ptr())).map(drop)
    }

    /// Returns the object's comment, which is empty if there is none. A comment far longer than ours is
    /// truncated.
    pub fn comment(&self) -> Result<String> {
        let mut bytes = [0u8; 128];
        let length = h5!(H5Oget_comment(self.0, bytes.as_mut_ptr().cast(), bytes.len()))?;
        Ok(String::from_utf8_lossy(&bytes[..(length as usize).min(bytes.len() - 1)]).into_owned())
    }

    /// Creates a dataspace of `shape`. An empty shape makes a scalar.
    pub fn dataspace(shape: &[u64]) -> Result<Self> {
        h5!(H5Screate_simple(shape.len() as i32, shape.as_ptr(), std::ptr::null())).map(Self)
    }
}

impl Deref for Handle {
    type Target = hid_t;

    fn deref(&self) -> &hid_t {
        &self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let _ = h5!(H5Idec_ref(self.0));
    }
}

/// Returns the HDF5 type of `dtype`. A complex number is a compound whose members are named `part_names`.
pub(crate) fn datatype(dtype: DType, part_names: [&str; 2]) -> Result<hdf5::Datatype> {
    let size = dtype.part().size();
    let part = match dtype.class() {
        Class::Signed => IntSize::from_int(size).map(TypeDescriptor::Integer),
        Class::Unsigned => IntSize::from_int(size).map(TypeDescriptor::Unsigned),
        Class::Float | Class::Complex => FloatSize::from_int(size).map(TypeDescriptor::Float),
    };
    let mut descriptor = part.ok_or_else(|| Error::internal(format!("HDF5 has no {dtype}")))?;
    if dtype.class() == Class::Complex {
        let fields =
            (0..2).map(|i| CompoundField::new(part_names[i], descriptor.clone(), i * size, i)).collect();
        descriptor = TypeDescriptor::Compound(CompoundType { fields, size: 2 * size });
    }
    Ok(hdf5::Datatype::from_descriptor(&descriptor)?)
}

/// Returns the HDF5 type in which gpuwrite stores `dtype`. h5py uses the same type.
pub(crate) fn stored_type(dtype: DType) -> Result<hdf5::Datatype> {
    datatype(dtype, ["r", "i"])
}

pub(crate) fn group_properties(class: hid_t) -> Result<Handle> {
    use hdf5_sys::h5p::{H5Pset_link_creation_order, H5Pset_link_phase_change};
    let properties = Handle::object_properties(class)?;
    h5!(H5Pset_link_creation_order(*properties, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED))?;
    h5!(H5Pset_link_phase_change(*properties, MOST_IN_HEADER, MOST_IN_HEADER / 2))?;
    Ok(properties)
}

pub(crate) fn set_filters(properties: hid_t, codec: crate::codec::Codec) -> Result<()> {
    use hdf5_sys::h5p::H5Pset_filter;
    for filter in codec.hdf5_filters() {
        let (flags, values) = (u32::from(!filter.is_mandatory), filter.parameters);
        h5!(H5Pset_filter(properties, filter.number, flags, values.len(), values.as_ptr()))?;
    }
    Ok(())
}

impl super::Hdf5File {
    pub fn id(&self) -> hid_t {
        self.root().raw_id()
    }
}

impl crate::format::hdf5::read::Hdf5Source {
    pub fn file(&self) -> Result<hdf5::File> {
        let file = std::mem::ManuallyDrop::new(self.share_file()?);
        // SAFETY: the identifier is open, and is handed over.
        Ok(unsafe { hdf5::from_id(file.raw_id()) }?)
    }
}
