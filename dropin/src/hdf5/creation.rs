//! Reads and changes the properties with which a dataset is created.

use std::ffi::c_int;
use std::ptr::null_mut;

use gpuwrite_core::Result;
use gpuwrite_core::model::definition::PipelineEntry;

use super::library::{DEFAULT, Hid, Id, Library};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Contiguous,
    Chunked,
    /// Compact, external or virtual storage, which takes no filters.
    Other,
}

impl Library {
    /// Returns the shape to which a dataspace can grow. An unlimited axis has the length `u64::MAX`.
    pub fn limits(&self, space: Hid) -> Result<Vec<u64>> {
        let mut lengths = [0; 32];
        // SAFETY: the array has space for the most axes that HDF5 allows.
        let ndim =
            unsafe { (self.functions.H5Sget_simple_extent_dims)(space, null_mut(), lengths.as_mut_ptr()) };
        Ok(lengths[..self.checked(ndim)? as usize].to_vec())
    }

    /// Returns a copy of creation properties, which may be `DEFAULT`.
    pub fn copy_of_creation(&self, creation: Hid) -> Result<Id<'_>> {
        // SAFETY: the calls take no pointers.
        self.owned(unsafe {
            match creation {
                DEFAULT => (self.functions.H5Pcreate)(self.predefined(c"H5P_CLS_DATASET_CREATE_ID_g")),
                given => (self.functions.H5Pcopy)(given),
            }
        })
    }

    pub fn layout(&self, creation: Hid) -> Result<Layout> {
        // SAFETY: the calls take no pointers.
        unsafe {
            Ok(match self.checked((self.functions.H5Pget_layout)(creation))? {
                1 if (self.functions.H5Pget_external_count)(creation) == 0 => Layout::Contiguous,
                2 => Layout::Chunked,
                _ => Layout::Other,
            })
        }
    }

    pub fn set_chunks(&self, creation: Hid, shape: &[u64]) -> Result<()> {
        // SAFETY: the number of axes is the slice's length.
        let status = unsafe { (self.functions.H5Pset_chunk)(creation, shape.len() as c_int, shape.as_ptr()) };
        self.checked(status).map(drop)
    }

    /// Replaces the filters of creation properties.
    pub fn set_filters(&self, creation: Hid, filters: &[PipelineEntry]) -> Result<()> {
        const ALL_FILTERS: c_int = 0;
        // SAFETY: each list of parameters is passed with its own length.
        unsafe {
            self.checked((self.functions.H5Premove_filter)(creation, ALL_FILTERS))?;
            for PipelineEntry { number, is_mandatory, parameters } in filters {
                let (is_optional, set) = (u32::from(!is_mandatory), self.functions.H5Pset_filter);
                self.checked(set(creation, *number, is_optional, parameters.len(), parameters.as_ptr()))?;
            }
        }
        Ok(())
    }
}
