//! Reads values of variable length only to find damage in the global heap that holds them.

use std::ffi::{CStr, c_void};

use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5T_class_t;
use hdf5_sys::{h5a, h5s, h5t};

use super::index::Index;
use super::object::{Hdf5Result, Object, h5};
use crate::codec::decode::{Filter, resize};
use crate::format::reading::{Description, Layout};
use crate::layout::{Run, Selection};

/// A dataset without chunks is read in pieces of at most this many elements, which bounds the memory.
const PIECE_ELEMENTS: u64 = 1024;

/// Returns the shape of the pieces in which a dataset without chunks is read.
fn piece_shape(shape: &[u64]) -> Vec<u64> {
    let mut piece = shape.to_vec();
    let mut room = PIECE_ELEMENTS;
    for length in piece.iter_mut().rev() {
        *length = (*length).clamp(1, room);
        room /= *length;
    }
    piece
}

/// Selects the elements of a dataset of `shape` that are in the piece at `origin`.
fn piece_at(origin: &[u64], piece: &[u64], shape: &[u64]) -> Selection {
    let run = |axis: usize| {
        let count = piece[axis].min(shape[axis].saturating_sub(origin[axis]));
        Run { start: origin[axis], step: 1, count }
    };
    Selection((0..shape.len()).map(run).collect())
}

impl Object {
    /// Has HDF5 check all of this object's attributes, and reads those that point into the heap.
    pub fn check_attributes(&self, is_skipped: impl Fn(&CStr) -> bool) -> Hdf5Result<()> {
        for name in self.attribute_names()?.iter().filter(|name| !is_skipped(name)) {
            self.check_attribute(name).map_err(|cause| format!("{name:?}: {cause}"))?;
        }
        Ok(())
    }

    fn check_attribute(&self, name: &CStr) -> Hdf5Result<()> {
        let attribute = Self(h5!(h5a::H5Aopen(self.0, name.as_ptr(), H5P_DEFAULT))?);
        let datatype = Self(h5!(h5a::H5Aget_type(attribute.0))?);
        if !datatype.points_to_heap()? {
            return Ok(());
        }
        let count = attribute.shape_of_attribute()?.map_or(0, |shape| Selection::whole(&shape).elements());
        datatype.read_and_drop(count, |datatype, to| h5!(h5a::H5Aread(attribute.0, datatype, to)).map(drop))
    }

    /// Reads all stored values of this dataset, if they lie in the heap and HDF5 has the filters for them.
    pub fn check_values(&self, dataset: &Description) -> Hdf5Result<()> {
        let lacks_filter = dataset.coding.filters.iter().any(|filter| matches!(filter, Filter::Lacking(_)));
        if dataset.element.bytes.is_some() || lacks_filter {
            return Ok(());
        }
        let datatype = self.datatype()?;
        let check = |origin: &[u64], piece: &[u64]| {
            let selection = piece_at(origin, piece, &dataset.shape);
            let read = |datatype, to| self.read_into(&selection, datatype, to);
            let outcome = datatype.read_and_drop(selection.elements(), read);
            outcome.map_err(|cause| format!("in its values from {origin:?} on: {cause}"))
        };
        match dataset.layout {
            Layout::Chunked => {
                let mut origins = Vec::new();
                Index::new(self)?.each(&mut |origin, _| {
                    origins.push(origin.to_vec());
                    true
                })?;
                origins.iter().try_for_each(|origin| check(origin, &dataset.chunk))
            }
            Layout::Contiguous | Layout::Compact if self.storage().0 > 0 => {
                let piece = piece_shape(&dataset.shape);
                let grid = crate::layout::Cells::new(&dataset.shape, &piece);
                (0..grid.count()).try_for_each(|number| check(&grid.origin(&grid.cell(number)), &piece))
            }
            _ => Ok(()),
        }
    }

    /// Has `read` fetch `count` values of this type, and frees them.
    fn read_and_drop(
        &self,
        count: u64,
        read: impl FnOnce(hid_t, *mut c_void) -> Hdf5Result<()>,
    ) -> Hdf5Result<()> {
        if count == 0 {
            return Ok(());
        }
        if self.class() == H5T_class_t::H5T_STRING {
            return self.read_texts(count, read).map(drop);
        }
        let in_memory = Self::copy_of(self.0)?;
        let space = Self(h5!(h5s::H5Screate_simple(1, &count, std::ptr::null()))?);
        let mut values = Vec::new();
        resize(&mut values, count.saturating_mul(in_memory.size() as u64))?;
        read(in_memory.0, values.as_mut_ptr().cast())?;
        h5!(h5t::H5Treclaim(in_memory.0, space.0, H5P_DEFAULT, values.as_mut_ptr().cast())).map(drop)
    }
}
