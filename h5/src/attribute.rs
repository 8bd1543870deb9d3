//! The attributes of an object.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use crate::call::{Handle, Result, bytes_at, c_string, check, run};
use crate::dataspace::Dataspace;
use crate::datatype::{Datatype, Number};
use crate::ffi::{self, DEFAULT, herr_t, hid_t};
use crate::object::Object;
use crate::properties::Encoding;
use crate::values::Values;

/// An open attribute.
pub struct Attribute(Handle);

impl Object {
    /// Returns the names of the attributes, in the order of their creation. An object that does not track
    /// that order gives the order in its header, or else a sorted list. HDF5 decodes each attribute for this,
    /// and so verifies the checksums of the metadata that holds it.
    pub fn attribute_names(&self) -> Result<Vec<Vec<u8>>> {
        type Names = Vec<(Option<u32>, Vec<u8>)>;
        unsafe extern "C" fn note(
            _: hid_t,
            name: *const c_char,
            info: *const ffi::H5A_info_t,
            names: *mut c_void,
        ) -> herr_t {
            // SAFETY: HDF5 passes a C string, the attribute's description, and the list below.
            let (name, info, names) = unsafe { (bytes_at(name), &*info, &mut *names.cast::<Names>()) };
            names.push((info.corder_valid.then_some(info.corder), name.to_vec()));
            0
        }
        let mut names = Names::new();
        let list = (&raw mut names).cast();
        // SAFETY: the list is what `note` expects, and the position to start from may be null.
        run(|| unsafe {
            ffi::H5Aiterate2(self.id(), ffi::H5_INDEX_NAME, ffi::H5_ITER_NATIVE, null_mut(), Some(note), list)
        })?;
        names.sort();
        Ok(names.into_iter().map(|(_, name)| name).collect())
    }

    /// Returns whether the object has the attribute `name`.
    pub fn has_attribute(&self, name: impl AsRef<[u8]>) -> Result<bool> {
        let name = c_string(name)?;
        // SAFETY: the name is a C string.
        Ok(check(|| unsafe { ffi::H5Aexists(self.id(), name.as_ptr()) })? > 0)
    }

    /// Opens the attribute `name`, if the object has it.
    pub fn attribute(&self, name: impl AsRef<[u8]>) -> Result<Option<Attribute>> {
        self.has_attribute(&name)?.then(|| self.open_attribute(name)).transpose()
    }

    /// Opens the attribute `name`, which must exist.
    pub fn open_attribute(&self, name: impl AsRef<[u8]>) -> Result<Attribute> {
        let name = c_string(name)?;
        // SAFETY: the name is a C string.
        Handle::new(|| unsafe { ffi::H5Aopen(self.id(), name.as_ptr(), DEFAULT) }).map(Attribute)
    }

    /// Creates an attribute, which must not exist yet.
    pub fn create_attribute(
        &self,
        name: impl AsRef<[u8]>,
        encoding: Encoding,
        datatype: &Datatype,
        space: &Dataspace,
    ) -> Result<Attribute> {
        let name = c_string(name)?;
        let properties = encoding.for_attribute()?;
        // SAFETY: the name is a C string.
        let created = Handle::new(|| unsafe {
            ffi::H5Acreate2(self.id(), name.as_ptr(), datatype.id(), space.0.id(), properties.id(), DEFAULT)
        });
        created.map(Attribute)
    }

    /// Deletes the attribute `name`, if the object has it.
    pub fn remove_attribute(&self, name: impl AsRef<[u8]>) -> Result<()> {
        if !self.has_attribute(&name)? {
            return Ok(());
        }
        let name = c_string(name)?;
        // SAFETY: the name is a C string.
        run(|| unsafe { ffi::H5Adelete(self.id(), name.as_ptr()) })
    }
}

impl Attribute {
    /// Returns the stored type.
    pub fn datatype(&self) -> Result<Datatype> {
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { ffi::H5Aget_type(self.0.id()) }).map(Datatype)
    }

    /// Returns the dataspace.
    pub fn space(&self) -> Result<Dataspace> {
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { ffi::H5Aget_space(self.0.id()) }).map(Dataspace)
    }

    /// Returns the shape, or `None` if the dataspace is null.
    pub fn shape(&self) -> Result<Option<Vec<u64>>> {
        Ok(self.space()?.extent()?.map(|extent| extent.shape))
    }

    /// Returns the character set that the file records for the attribute's name.
    pub fn encoding(&self) -> Result<Encoding> {
        let mut info = ffi::H5A_info_t::default();
        // SAFETY: `info` is live.
        run(|| unsafe { ffi::H5Aget_info(self.0.id(), &mut info) }).map(|()| Encoding::of(info.cset))
    }

    /// Reads all elements, converted to `datatype`.
    pub fn read(&self, datatype: &Datatype) -> Result<Values> {
        let count = self.space()?.count()?;
        // SAFETY: HDF5 writes the attribute's `count` elements, in the type that it is given.
        unsafe { Values::read(datatype, count, |datatype, to| ffi::H5Aread(self.0.id(), datatype, to)) }
    }

    /// Reads all elements, converted to `T`.
    pub fn read_numbers<T: Number>(&self) -> Result<Vec<T>> {
        Values::read_numbers(|datatype| self.read(datatype))
    }

    /// Reads all elements of an attribute of strings.
    pub fn read_strings(&self) -> Result<Vec<Vec<u8>>> {
        Values::read_strings(&self.datatype()?, |datatype| self.read(datatype))
    }

    /// Writes all elements.
    pub fn write(&self, values: &Values) -> Result<()> {
        let count = self.space()?.count()?;
        // SAFETY: `write` passes as many elements as the attribute has, of the type that it passes.
        values.write(count, |datatype, from| unsafe { ffi::H5Awrite(self.0.id(), datatype, from) })
    }
}
