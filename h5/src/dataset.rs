//! Datasets, and the reads and writes of their values that go through HDF5.

use std::ops::Deref;

use crate::call::{Handle, Result, c_string, check, run};
use crate::dataspace::{Dataspace, Extent, Hyperslab, padded};
use crate::datatype::{Datatype, Number};
use crate::ffi::{self, DEFAULT};
use crate::object::Object;
use crate::properties::{Encoding, Properties};
use crate::values::Values;

/// An open dataset.
pub struct Dataset(Object);

impl Deref for Dataset {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Object {
    /// Returns the dataset that this object is. Fails if the object is not a dataset.
    pub fn to_dataset(&self) -> Result<Dataset> {
        // SAFETY: the call takes no pointers.
        if check(|| unsafe { ffi::H5Iget_type(self.id()) })? != ffi::H5I_DATASET {
            return Err("it is not a dataset".into());
        }
        Ok(Dataset(Self { handle: self.handle.share()?, has_driver: self.has_driver }))
    }

    /// Opens the dataset at `path`.
    pub fn open_dataset(&self, path: impl AsRef<[u8]>) -> Result<Dataset> {
        self.open(path)?.to_dataset()
    }

    /// Creates a dataset at `path`, whose parent must exist.
    pub fn create_dataset(
        &self,
        path: impl AsRef<[u8]>,
        encoding: Encoding,
        datatype: &Datatype,
        space: &Dataspace,
        properties: &Properties,
    ) -> Result<Dataset> {
        let path = c_string(path)?;
        let link = encoding.for_link()?;
        // SAFETY: the path is a C string.
        let created = self.reach(|| unsafe {
            ffi::H5Dcreate2(
                self.id(),
                path.as_ptr(),
                datatype.id(),
                space.0.id(),
                link.id(),
                properties.id(),
                DEFAULT,
            )
        });
        created.map(Dataset)
    }
}

impl Dataset {
    /// Returns the stored type.
    pub fn datatype(&self) -> Result<Datatype> {
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { ffi::H5Dget_type(self.id()) }).map(Datatype)
    }

    /// Returns the dataspace.
    pub fn space(&self) -> Result<Dataspace> {
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { ffi::H5Dget_space(self.id()) }).map(Dataspace)
    }

    /// Returns the shape and its limits, or `None` if the dataspace is null.
    pub fn extent(&self) -> Result<Option<Extent>> {
        self.space()?.extent()
    }

    /// Works like [`Self::extent`], but opens no source of a virtual dataset. See
    /// [`Properties::virtual_extent`].
    pub fn stored_extent(&self) -> Result<Option<Extent>> {
        self.properties()?.virtual_extent()?.map_or_else(|| self.extent(), |extent| Ok(Some(extent)))
    }

    /// Grows or shrinks the dataset to `shape`, which must have an entry for each axis.
    pub fn set_shape(&self, shape: &[u64]) -> Result<()> {
        let shape = padded(shape)?;
        // SAFETY: the list has an entry for each axis that a dataset can have.
        run(|| unsafe { ffi::H5Dset_extent(self.id(), shape.as_ptr()) })
    }

    /// Returns the bytes of file space that the values take, or 0 if HDF5 cannot tell.
    pub fn stored_bytes(&self) -> u64 {
        // SAFETY: the call takes no pointers.
        check(|| unsafe { ffi::H5Dget_storage_size(self.id()) }).unwrap_or(0)
    }

    /// Returns the address of the values, if they are stored in one block of the file.
    pub fn address(&self) -> Option<u64> {
        // SAFETY: the call takes no pointers.
        let address = check(|| unsafe { ffi::H5Dget_offset(self.id()) }).ok()?;
        (address != u64::MAX && self.stored_bytes() > 0).then_some(address)
    }

    /// Returns the dataspaces of `slab`, or of all elements, in memory and in the file.
    fn spaces(&self, slab: Option<&Hyperslab>) -> Result<[Dataspace; 2]> {
        match slab {
            Some(slab) => Ok([Dataspace::new(&slab.count)?, self.space()?.select(slab)?]),
            None => self.space().and_then(|space| Ok([Dataspace(space.0.share()?), space])),
        }
    }

    /// Reads the elements of `slab`, or all elements, in C order and converted to `datatype`.
    pub fn read(&self, datatype: &Datatype, slab: Option<&Hyperslab>) -> Result<Values> {
        let [memory, stored] = self.spaces(slab)?;
        let count = memory.count()?;
        // SAFETY: HDF5 writes only the `count` elements of `memory`, in the type that it is given.
        unsafe {
            Values::read(datatype, count, |datatype, to| {
                ffi::H5Dread(self.id(), datatype, memory.0.id(), stored.0.id(), DEFAULT, to)
            })
        }
    }

    /// Works like `read`, and converts the elements to `T`.
    pub fn read_numbers<T: Number>(&self, slab: Option<&Hyperslab>) -> Result<Vec<T>> {
        Values::read_numbers(|datatype| self.read(datatype, slab))
    }

    /// Works like `read`, for a dataset of strings.
    pub fn read_strings(&self, slab: Option<&Hyperslab>) -> Result<Vec<Vec<u8>>> {
        Values::read_strings(&self.datatype()?, |datatype| self.read(datatype, slab))
    }

    /// Writes the elements of `slab`, or all elements.
    pub fn write(&self, values: &Values, slab: Option<&Hyperslab>) -> Result<()> {
        let [memory, stored] = self.spaces(slab)?;
        // SAFETY: `write` passes as many elements as `memory` has, of the type that it passes.
        values.write(memory.count()?, |datatype, from| unsafe {
            ffi::H5Dwrite(self.id(), datatype, memory.0.id(), stored.0.id(), DEFAULT, from)
        })
    }
}
