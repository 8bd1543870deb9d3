//! Attributes and pieces of datasets of any type, as HDF5 holds them in memory.

use std::ffi::{CStr, CString, c_char, c_void};

use hdf5_sys::h5::{H5_iter_order_t, herr_t};
use hdf5_sys::h5a::{H5A_info_t, H5Aget_space, H5Aget_type, H5Aiterate2, H5Aopen, H5Aread};
use hdf5_sys::h5d::{H5Dget_create_plist, H5Dget_space, H5Dread, H5Dwrite};
use hdf5_sys::h5g::H5Gget_create_plist;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_attr_creation_order, H5Pget_fill_value};
use hdf5_sys::h5s::{H5S_seloper_t, H5Sget_simple_extent_npoints, H5Sselect_hyperslab};
use hdf5_sys::h5t::{H5T_cset_t, H5Tget_create_plist, H5Treclaim};

use super::element::Element;
use super::links::{Target, listing_order};
use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, h5};
use crate::layout::volume;

/// Elements that HDF5 has read into memory. This owns the strings and sequences that they point to.
pub(super) struct Values<'e> {
    element: &'e Element,
    bytes: Vec<u8>,
}

/// A box of a dataset, which may have more axes than a `Region`.
pub(super) struct Piece {
    pub start: Vec<u64>,
    pub shape: Vec<u64>,
}

impl Piece {
    /// Returns the piece's dataspace in `dataset`, and its dataspace in memory.
    fn spaces(&self, dataset: hid_t) -> Result<[Handle; 2]> {
        let (space, none) = (Handle::new(h5!(H5Dget_space(dataset))?), std::ptr::null());
        if !self.shape.is_empty() {
            let (start, shape) = (self.start.as_ptr(), self.shape.as_ptr());
            h5!(H5Sselect_hyperslab(*space, H5S_seloper_t::H5S_SELECT_SET, start, none, shape, none))?;
        }
        Ok([space, Handle::dataspace(&self.shape)?])
    }
}

impl<'e> Values<'e> {
    /// Reads `count` elements by calling `read`, which is given their type and a buffer for them.
    fn read(
        element: &'e Element,
        count: u64,
        read: impl FnOnce(hid_t, *mut c_void) -> Result<herr_t>,
    ) -> Result<Self> {
        let (mut bytes, length) = (Vec::new(), (count as usize).saturating_mul(element.size));
        bytes.try_reserve_exact(length).map_err(|error| Error::input(format!("cannot read it: {error}")))?;
        bytes.resize(length, 0);
        if count > 0 {
            read(*element.datatype, bytes.as_mut_ptr().cast()).map_err(|error| {
                Error::input(format!("its values in the input are damaged ({})", error.message()))
            })?;
        }
        Ok(Self { element, bytes })
    }

    pub fn of_piece(dataset: hid_t, element: &'e Element, piece: &Piece) -> Result<Self> {
        let [stored, memory] = piece.spaces(dataset)?;
        let read = |datatype, to| h5!(H5Dread(dataset, datatype, *memory, *stored, H5P_DEFAULT, to));
        Self::read(element, volume(&piece.shape), read)
    }

    pub fn of_fill(properties: hid_t, element: &'e Element) -> Result<Self> {
        Self::read(element, 1, |datatype, to| h5!(H5Pget_fill_value(properties, datatype, to)))
    }

    /// Writes the values to `piece` of `dataset`. `piece` must be the one that they were read from.
    pub fn write(&self, dataset: hid_t, piece: &Piece) -> Result<()> {
        let ([stored, memory], datatype) = (piece.spaces(dataset)?, *self.element.datatype);
        h5!(H5Dwrite(dataset, datatype, *memory, *stored, H5P_DEFAULT, self.bytes.as_ptr().cast())).map(drop)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Lets `visit` change each reference that is not null. Returns for each element whether `visit` returned
    /// true for all its references.
    pub fn visit_references(
        &mut self,
        mut visit: impl FnMut(&mut [u8]) -> Result<bool>,
    ) -> Result<Vec<bool>> {
        let element = self.element;
        let mut one = |bytes: &mut [u8]| {
            let mut all = true;
            let mut visit = |reference: &mut [u8]| {
                all &= reference.iter().all(|&byte| byte == 0) || visit(reference)?;
                Ok(())
            };
            // SAFETY: HDF5 has read these elements as this type.
            unsafe { element.visit_references(bytes, &mut visit) }.map(|()| all)
        };
        self.bytes
            .chunks_exact_mut(element.size)
            .take_while(|_| element.has_references())
            .map(&mut one)
            .collect()
    }
}

impl Drop for Values<'_> {
    fn drop(&mut self) {
        let count = (self.bytes.len() / self.element.size) as u64;
        if let Some(space) = Handle::dataspace(&[count]).ok().filter(|_| count > 0) {
            let _ =
                h5!(H5Treclaim(*self.element.datatype, *space, H5P_DEFAULT, self.bytes.as_mut_ptr().cast()));
        }
    }
}

pub(super) struct RawAttribute {
    pub name: CString,
    pub encoding: H5T_cset_t,
    pub datatype: Handle,
    pub space: Handle,
    handle: Handle,
}

/// # Safety
/// Only HDF5 may call this, with the list that `attribute_names` passes.
unsafe extern "C" fn note(
    _: hid_t,
    name: *const c_char,
    info: *const H5A_info_t,
    list: *mut c_void,
) -> herr_t {
    // SAFETY: HDF5 passes a C string, the attribute's information, and our own list.
    unsafe {
        (*list.cast::<Vec<(CString, H5T_cset_t)>>()).push((CStr::from_ptr(name).to_owned(), (*info).cset))
    };
    0
}

/// Returns the name and encoding of each attribute, in the order in which readers list them. `kind` says what
/// kind of object `object` is.
pub(super) fn attribute_names(object: hid_t, kind: &Target) -> Result<Vec<(CString, H5T_cset_t)>> {
    let properties = Handle::new(match kind {
        Target::Dataset => h5!(H5Dget_create_plist(object)),
        Target::Datatype => h5!(H5Tget_create_plist(object)),
        _ => h5!(H5Gget_create_plist(object)),
    }?);
    let (mut flags, mut names) = (0, Vec::new());
    h5!(H5Pget_attr_creation_order(*properties, &mut flags))?;
    let (list, rising) = (std::ptr::from_mut(&mut names).cast(), H5_iter_order_t::H5_ITER_INC);
    h5!(H5Aiterate2(object, listing_order(flags), rising, std::ptr::null_mut(), Some(note), list))?;
    Ok(names)
}

impl RawAttribute {
    pub fn open(object: hid_t, (name, encoding): (CString, H5T_cset_t)) -> Result<Self> {
        let handle = Handle::new(h5!(H5Aopen(object, name.as_ptr(), H5P_DEFAULT))?);
        let datatype = Handle::new(h5!(H5Aget_type(*handle))?);
        Ok(Self { name, encoding, datatype, space: Handle::new(h5!(H5Aget_space(*handle))?), handle })
    }

    pub fn read<'e>(&self, element: &'e Element) -> Result<Values<'e>> {
        let count = h5!(H5Sget_simple_extent_npoints(*self.space))? as u64;
        Values::read(element, count, |datatype, to| h5!(H5Aread(*self.handle, datatype, to)))
    }
}
