//! The file as HDF5 sees it, on rank 0. The library is our own serial copy, linked statically.
//!
//! `driver` and `backing_store` are the virtual file driver (VFD) beneath HDF5, and `handle` wraps the raw
//! calls. `creation`, `dataset` and `attribute` write objects, `dimensions` and `scale` write netCDF's
//! dimension scales, and `vtk` makes VTKHDF files.

pub(crate) mod attribute;
mod creation;
mod dataset;
mod dimensions;
pub(crate) mod handle;
mod origins;
mod plugins;
pub(crate) mod rounding;
pub(crate) mod scale;

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, herr_t};
use hdf5_sys::h5f::{
    H5F_ACC_RDWR, H5F_ACC_TRUNC, H5F_fspace_strategy_t, H5F_libver_t, H5F_scope_t, H5Fclose, H5Fcreate,
    H5Fflush, H5Fget_create_plist, H5Fopen,
};
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5i::{H5I_type_t, H5Iget_type, hid_t};
use hdf5_sys::h5l::{H5L_info2_t, H5L_type_t, H5Lexists, H5Lvisit2};
use hdf5_sys::h5o::H5Oopen;
use hdf5_sys::h5p::{
    H5P_CRT_ORDER_INDEXED, H5P_CRT_ORDER_TRACKED, H5P_DEFAULT, H5Pget_file_space_strategy, H5Pset_cache,
    H5Pset_file_space_strategy, H5Pset_libver_bounds, H5Pset_link_creation_order, H5Pset_link_phase_change,
};

use self::creation::Layout;
pub(crate) use self::creation::{allow_for_sparse, set_filters};
pub(super) use self::dataset::Hdf5Dataset;
pub(super) use self::dimensions::Scales;
use self::handle::MOST_IN_HEADER;
pub(crate) use self::handle::{Handle, c_string, cause_of, datatype, h5, stored_type};
pub(crate) use self::origins::{EXTENSIBLE_ARRAY, H5Dget_chunk_index_type, correct_origin, visit_chunks};
pub(crate) use self::plugins::register_plugins;
pub(super) use super::vfd::backing_store::BackingStore;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::model::attribute::{Attribute, FILL_VALUE, Values};
use crate::model::definition::{Definition, Geometry, Role};

/// The version of the format that docs/format.md describes. The file records this version.
const FORMAT_VERSION: u32 = 1;

/// The file space strategy under which every allocation comes straight to our VFD, and freed space is never
/// reused.
const NO_REUSE: H5F_fspace_strategy_t = H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_NONE;

pub(crate) struct Hdf5File {
    file: Handle,
    backing_store: Arc<BackingStore>,
    /// Whether text attributes are written as netCDF's `char`, which h5py reads as bytes, rather than as
    /// strings.
    pub(super) is_netcdf: bool,
}

/// The kind of object that a name in a file leads to.
pub(super) enum Object {
    Group,
    Dataset(Role),
    Other,
}

/// Returns the gpuwrite version and the format version in the root group's comment, if gpuwrite wrote that
/// comment.
pub(crate) fn writer(comment: &str) -> Option<(String, u32)> {
    let (version, format) = comment.strip_prefix("gpuwrite ")?.split_once(", format ")?;
    Some((version.to_owned(), format.parse().ok()?))
}

pub(crate) fn group_properties(class: hid_t) -> Result<Handle> {
    let properties = Handle::object_properties(class)?;
    // netCDF lists links in the order of their creation, and will not change a file that does not track that
    // order.
    h5!(H5Pset_link_creation_order(*properties, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED))?;
    h5!(H5Pset_link_phase_change(*properties, MOST_IN_HEADER, MOST_IN_HEADER / 2))?;
    Ok(properties)
}

fn access_properties(backing_store: &Arc<BackingStore>) -> Result<Handle> {
    register_plugins()?;
    let access = super::vfd::driver::access_properties(backing_store)?;
    let oldest_reader = H5F_libver_t::H5F_LIBVER_V110;
    h5!(H5Pset_libver_bounds(*access, oldest_reader, oldest_reader))?;
    // No chunk passes through HDF5, so a cache for each dataset would only take memory.
    h5!(H5Pset_cache(*access, 0, 0, 0, 1.0))?;
    Ok(access)
}

/// Adds one link to the list that `objects` collects.
///
/// # Safety
/// Only HDF5 may call this function, with the list that `objects` passes.
unsafe extern "C" fn list_link(
    _: hid_t,
    name: *const c_char,
    link: *const H5L_info2_t,
    list: *mut c_void,
) -> herr_t {
    // SAFETY: HDF5 passes a C string, the link's information, and our own list.
    unsafe {
        let is_hard = (*link).type_ == H5L_type_t::H5L_TYPE_HARD;
        (*list.cast::<Vec<(CString, bool)>>()).push((CStr::from_ptr(name).to_owned(), is_hard));
    }
    0
}

impl Hdf5File {
    /// Creates an HDF5 file in `backing_store`, which must be empty.
    pub(super) fn create(backing_store: &Arc<BackingStore>) -> Result<Self> {
        let (access, creation) =
            (access_properties(backing_store)?, group_properties(*hdf5::globals::H5P_FILE_CREATE)?);
        h5!(H5Pset_file_space_strategy(*creation, NO_REUSE, 0, 1))?;
        let file = Handle::new(h5!(H5Fcreate(c"output".as_ptr(), H5F_ACC_TRUNC, *creation, *access))?);
        file.set_comment(&format!("gpuwrite {}, format {FORMAT_VERSION}", env!("CARGO_PKG_VERSION")))?;
        Ok(Self { file, backing_store: backing_store.clone(), is_netcdf: false })
    }

    /// Opens an existing file. Refuses a file that gpuwrite did not make, since commits to such a file would
    /// not be safe.
    pub(super) fn open(backing_store: &Arc<BackingStore>) -> Result<Self> {
        let access = access_properties(backing_store)?;
        let file = Handle::new(h5!(H5Fopen(c"output".as_ptr(), H5F_ACC_RDWR, *access))?);
        let creation = Handle::new(h5!(H5Fget_create_plist(*file))?);
        let mut strategy = NO_REUSE;
        h5!(H5Pget_file_space_strategy(*creation, &mut strategy, &mut 0, &mut 0))?;
        let comment = file.comment()?;
        let format = writer(&comment).map(|(_, format)| format);
        match format.filter(|_| strategy == NO_REUSE) {
            Some(..=FORMAT_VERSION) => {
                Ok(Self { file, backing_store: backing_store.clone(), is_netcdf: false })
            }
            Some(_) => {
                Err(Error::input(format!("this file is from {comment}; continue it with that version")))
            }
            None => Err(Error::input(
                "this file was not written by gpuwrite, or was repacked; choose another path",
            )),
        }
    }

    pub fn id(&self) -> hid_t {
        *self.file
    }

    /// Returns every path in the file, with the kind of object that it leads to.
    pub(super) fn objects(&self) -> Result<Vec<(String, Object)>> {
        let mut links = Vec::<(CString, bool)>::new();
        let list = std::ptr::from_mut(&mut links).cast();
        h5!(H5Lvisit2(
            *self.file,
            H5_index_t::H5_INDEX_NAME,
            H5_iter_order_t::H5_ITER_NATIVE,
            Some(list_link),
            list
        ))?;
        let identify = |name: &CStr| {
            let object = Handle::new(h5!(H5Oopen(*self.file, name.as_ptr(), H5P_DEFAULT))?);
            // SAFETY: the call takes no pointers, and the lock makes this the only thread in HDF5.
            Ok(match hdf5::sync::sync(|| unsafe { H5Iget_type(*object) }) {
                H5I_type_t::H5I_GROUP => Object::Group,
                H5I_type_t::H5I_DATASET => Object::Dataset(Role::from_comment(&object.comment()?)),
                _ => Object::Other,
            })
        };
        let describe = |(name, is_hard): (CString, bool)| {
            let object: Result<Object> = if is_hard { identify(&name) } else { Ok(Object::Other) };
            Ok((name.to_string_lossy().into_owned(), object?))
        };
        links.into_iter().map(describe).collect()
    }

    /// Opens the object at `path`. A missing object is created as a group, as are its missing parents.
    pub fn open_or_create(&self, path: &str) -> Result<Handle> {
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

    fn create_at(&self, path: &str, layout: &Layout<'_>) -> Result<Hdf5Dataset> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        Hdf5Dataset::new(layout.create(&self.open_or_create(parent)?, name)?, self.backing_store.clone())
    }

    pub(super) fn create_dataset(&self, definition: &Definition) -> Result<Hdf5Dataset> {
        let Definition { name, dtype, .. } = definition;
        if self.is_netcdf && matches!(dtype, DType::Complex64 | DType::Complex128) {
            log::warn!("netCDF has no {dtype}, so not all its readers can open dataset \"{name}\"");
        }
        let dataset = self.create_at(&definition.name, &Layout::of(definition))?;
        if let Some(bytes) = definition.fill_value() {
            let value = Attribute::list_from_bytes(definition.dtype, bytes);
            self.set_attribute(&definition.name, FILL_VALUE, &value)?;
        }
        if let Some(rounding) = definition.format.rounding {
            self.record_rounding(&definition.name, rounding)?;
        }
        Ok(dataset)
    }

    pub(super) fn record_geometry(&self, dataset: &str, geometry: &Geometry) -> Result<()> {
        geometry.attributes().iter().try_for_each(|(name, value)| self.set_attribute(dataset, name, value))
    }

    /// Creates one of gpuwrite's own datasets with one number for each step.
    pub(super) fn create_series(&self, path: &str, dtype: DType, role: Role) -> Result<Hdf5Dataset> {
        self.create_at(path, &Layout::series(dtype, role))
    }

    pub(super) fn open_dataset(&self, path: &str) -> Result<Hdf5Dataset> {
        Hdf5Dataset::new(self.open_object(path)?, self.backing_store.clone())
    }

    pub(crate) fn open_object(&self, path: &str) -> Result<Handle> {
        let name = c_string(path)?;
        h5!(H5Oopen(*self.file, name.as_ptr(), H5P_DEFAULT)).map(Handle::new)
    }

    pub fn set_attribute(&self, object: &str, name: &str, value: &Attribute) -> Result<()> {
        let object = self.open_or_create(object)?;
        // `char` has no encoding, and a long `char` attribute would not fit in the object's header.
        let suits_char = |text: &str| text.is_ascii() && (1..=32_768).contains(&text.len());
        match &value.values {
            Values::Texts(texts) if self.is_netcdf && !value.is_list && suits_char(&texts[0]) => {
                attribute::write_characters(&object, name, &texts[0])
            }
            _ => attribute::write(&object, name, value),
        }
    }

    /// Has HDF5 pass all its changes to the backing store.
    pub fn flush(&self) -> Result<()> {
        h5!(H5Fflush(*self.file, H5F_scope_t::H5F_SCOPE_LOCAL)).map(drop)
    }

    /// Has HDF5 pass its last changes to the backing store, and closes the file. All datasets must have been
    /// closed.
    pub fn close(self) -> Result<()> {
        let file = self.file.into_raw();
        h5!(H5Fclose(file)).map(drop)
    }
}
