//! The file as HDF5 sees it, on rank 0. The library is our own serial copy, linked statically.

mod attribute;
mod dataset;
mod driver;
mod handle;
mod medium;

use std::ffi::CString;
use std::sync::Arc;

use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5F_fspace_strategy_t, H5F_libver_t, H5Fclose, H5Fcreate};
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5l::H5Lexists;
use hdf5_sys::h5o::H5Oopen;
use hdf5_sys::h5p::{
    H5P_CRT_ORDER_INDEXED, H5P_CRT_ORDER_TRACKED, H5P_DEFAULT, H5Pset_cache, H5Pset_file_space_strategy,
    H5Pset_libver_bounds, H5Pset_link_creation_order,
};

pub(super) use self::dataset::Hdf5Dataset;
use self::handle::{Handle, c_string, h5};
pub(crate) use self::handle::{cause_of, datatype};
pub(super) use self::medium::Medium;
use crate::attribute::{Attribute, FILL_VALUE, Values};
use crate::definition::Definition;
use crate::error::Result;

/// Of everything that docs/format.md describes. The file records it.
const FORMAT_VERSION: u32 = 1;

pub(super) struct Hdf5File {
    file: Handle,
    medium: Arc<Medium>,
}

/// netCDF lists links in the order of their creation, and will not change a file that lacks it.
fn group_properties(class: hdf5_sys::h5i::hid_t) -> Result<Handle> {
    let properties = Handle::object_properties(class)?;
    h5!(H5Pset_link_creation_order(*properties, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED))?;
    Ok(properties)
}

impl Hdf5File {
    /// `medium` is an empty file.
    pub fn create(medium: Medium) -> Result<Self> {
        let medium = Arc::new(medium);
        let access = driver::access_properties(&medium)?;
        let oldest_reader = H5F_libver_t::H5F_LIBVER_V110;
        h5!(H5Pset_libver_bounds(*access, oldest_reader, oldest_reader))?;
        // No chunk passes through HDF5, so a cache for each dataset would only take memory.
        h5!(H5Pset_cache(*access, 0, 0, 0, 1.0))?;
        let creation = group_properties(*hdf5::globals::H5P_FILE_CREATE)?;
        // So that every allocation comes straight to our driver, and freed space is never reused.
        h5!(H5Pset_file_space_strategy(*creation, H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_NONE, 0, 1))?;
        let file = Handle::new(h5!(H5Fcreate(c"output".as_ptr(), H5F_ACC_TRUNC, *creation, *access))?);

        // A comment, unlike an attribute, is not taken for the user's data by netCDF or xarray.
        let writer = c_string(&format!("gpuwrite {}, format {FORMAT_VERSION}", env!("CARGO_PKG_VERSION")))?;
        #[allow(deprecated, reason = "HDF5 prefers attributes, but comments are part of its format")]
        {
            use hdf5_sys::h5o::H5Oset_comment;
            h5!(H5Oset_comment(*file, writer.as_ptr()))?;
        }
        Ok(Self { file, medium })
    }

    pub fn medium(&self) -> &Medium {
        &self.medium
    }

    /// Opens the object at `path`, making it and its parents as groups where they are missing.
    fn open_or_create(&self, path: &str) -> Result<Handle> {
        let mut object = Handle::new(h5!(H5Oopen(*self.file, c"/".as_ptr(), H5P_DEFAULT))?);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let name: CString = c_string(name)?;
            object = Handle::new(if h5!(H5Lexists(*object, name.as_ptr(), H5P_DEFAULT))? > 0 {
                h5!(H5Oopen(*object, name.as_ptr(), H5P_DEFAULT))?
            } else {
                let link = Handle::utf8_name(*hdf5::globals::H5P_LINK_CREATE)?;
                let group = group_properties(*hdf5::globals::H5P_GROUP_CREATE)?;
                h5!(H5Gcreate2(*object, name.as_ptr(), *link, *group, H5P_DEFAULT))?
            });
        }
        Ok(object)
    }

    pub fn create_dataset(&self, definition: &Definition) -> Result<Hdf5Dataset> {
        let (parent, name) = definition.name.rsplit_once('/').unwrap_or(("", &definition.name));
        let dataset =
            Hdf5Dataset::create(&self.open_or_create(parent)?, name, definition, self.medium.clone())?;
        if let Some(bytes) = definition.fill_value() {
            let value =
                Attribute { values: Values::Numbers(definition.dtype, bytes.to_vec()), is_list: true };
            self.set_attribute(&definition.name, FILL_VALUE, &value)?;
        }
        Ok(dataset)
    }

    pub fn set_attribute(&self, object: &str, name: &str, value: &Attribute) -> Result<()> {
        let outcome = self.open_or_create(object).and_then(|object| attribute::write(&object, name, value));
        self.medium.check().and(outcome)
    }

    /// Writes the metadata and closes the file, whose datasets must be closed. Returns its size.
    pub fn close(self) -> Result<u64> {
        self.medium.apply_moves()?;
        let file = self.file.into_raw();
        let closed = h5!(H5Fclose(file));
        self.medium.check().and(closed)?;
        Medium::close(self.medium)
    }
}
