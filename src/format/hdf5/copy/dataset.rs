//! Makes datasets in the output, and copies those that do not go through the pipeline.

use std::ffi::CStr;

use hdf5_sys::h5d::{H5D_fill_value_t, H5D_layout_t, H5Dcreate2, H5Dget_create_plist, H5Dget_space};
use hdf5_sys::h5i::{H5Iinc_ref, hid_t};
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pfill_value_defined, H5Pget_external_count, H5Pget_filter2, H5Pget_layout,
    H5Pget_nfilters, H5Pset_chunk, H5Pset_fill_value, H5Pset_layout,
};
use hdf5_sys::h5s::{H5Screate_simple, H5Sget_simple_extent_dims, H5Sget_simple_extent_npoints};
use hdf5_sys::h5z::H5Zfilter_avail;

use super::MOST_AXES;
use super::element::Element;
use super::values::{Piece, Values};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, allow_for_sparse, h5, set_filters, visit_chunks};
use crate::layout::volume;
use crate::tools::convert::choices::SMALL;

/// The approximate size of the pieces in which a dataset without chunks is copied, and then stored.
const PIECE_BYTES: u64 = 1 << 20;

/// How a dataset is stored in the output.
pub(super) struct Storage<'a> {
    pub datatype: hid_t,
    pub space: Handle,
    pub chunk: Option<Vec<u64>>,
    pub is_compact: bool,
    pub codec: Codec,
    /// The fill value: its type, and the bytes of one element.
    pub fill: Option<(hid_t, &'a [u8])>,
}

impl Storage<'_> {
    pub fn create(&self, file: hid_t, path: &CStr, link: &Handle) -> Result<Handle> {
        let properties = Handle::object_properties(*hdf5::globals::H5P_DATASET_CREATE)?;
        if let Some(chunk) = &self.chunk {
            h5!(H5Pset_chunk(*properties, chunk.len() as i32, chunk.as_ptr()))?;
            set_filters(*properties, self.codec)?;
        } else if self.is_compact {
            h5!(H5Pset_layout(*properties, H5D_layout_t::H5D_COMPACT))?;
        }
        if let Some((datatype, value)) = self.fill {
            h5!(H5Pset_fill_value(*properties, datatype, value.as_ptr().cast()))?;
        }
        let Self { datatype, space, .. } = self;
        h5!(H5Dcreate2(file, path.as_ptr(), *datatype, **space, **link, *properties, H5P_DEFAULT))
            .map(Handle::new)
    }
}

/// Creates a dataspace with these `limits`. The first limits become unlimited if a grid of so many
/// `sparse_chunks` needs a B-tree as its index.
pub(super) fn dataspace(shape: &[u64], limits: &[u64], sparse_chunks: u64) -> Result<Handle> {
    let mut limits = limits.to_vec();
    allow_for_sparse(&mut limits, sparse_chunks);
    h5!(H5Screate_simple(shape.len() as i32, shape.as_ptr(), limits.as_ptr())).map(Handle::new)
}

/// A dataset of the input.
pub(super) struct Original {
    pub dataset: hdf5::Dataset,
    pub properties: Handle,
    space: Handle,
    pub shape: Vec<u64>,
    pub limits: Vec<u64>,
    layout: H5D_layout_t,
}

impl Original {
    /// Describes the dataset `object`. `committed` is its shape without the steps that a killed job left
    /// unfinished.
    pub fn new(object: &Handle, committed: Option<&[u64]>) -> Result<Self> {
        h5!(H5Iinc_ref(**object))?;
        // SAFETY: the reference that was just added is handed over.
        let dataset = unsafe { hdf5::from_id::<hdf5::Dataset>(**object) }?;
        let properties = Handle::new(h5!(H5Dget_create_plist(**object))?);
        let space = Handle::new(h5!(H5Dget_space(**object))?);
        let (mut shape, mut limits) = ([0; MOST_AXES], [0; MOST_AXES]);
        let ndim = h5!(H5Sget_simple_extent_dims(*space, shape.as_mut_ptr(), limits.as_mut_ptr()))? as usize;
        let shape = committed.filter(|committed| committed.len() == ndim).unwrap_or(&shape[..ndim]).to_vec();
        // SAFETY: the call takes no pointers, and the lock makes this the only thread in HDF5.
        let layout = hdf5::sync::sync(|| unsafe { H5Pget_layout(*properties) });
        Ok(Self { dataset, properties, space, shape, limits: limits[..ndim].to_vec(), layout })
    }

    pub fn is_virtual(&self) -> bool {
        self.layout == H5D_layout_t::H5D_VIRTUAL
    }

    /// Returns whether the dataset's values lie in other files or datasets.
    pub fn is_elsewhere(&self) -> Result<bool> {
        Ok(self.is_virtual() || h5!(H5Pget_external_count(*self.properties))? > 0)
    }

    /// Fails, with an error of kind `Invalid`, if the dataset needs a filter that our HDF5 lacks.
    pub fn check_filters(&self) -> Result<()> {
        for index in 0..h5!(H5Pget_nfilters(*self.properties))? as u32 {
            let (properties, mut name) = (*self.properties, [0u8; 64]);
            let (no_values, text) = (std::ptr::null_mut(), name.as_mut_ptr().cast());
            let number = h5!(H5Pget_filter2(properties, index, &mut 0, &mut 0, no_values, 64, text, &mut 0))?;
            if !h5!(H5Zfilter_avail(number)).is_ok_and(|answer| answer > 0) {
                let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
                return Err(Error::invalid(format!(
                    "it needs filter {number} ({name}), which gpuwrite lacks"
                )));
            }
        }
        Ok(())
    }

    pub fn fill<'e>(&self, element: &'e Element) -> Result<Option<Values<'e>>> {
        let mut status = H5D_fill_value_t::H5D_FILL_VALUE_DEFAULT;
        h5!(H5Pfill_value_defined(*self.properties, &mut status))?;
        let is_set = status == H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED;
        is_set.then(|| Values::of_fill(*self.properties, element)).transpose()
    }

    fn has_values(&self) -> Result<bool> {
        let has_elements = h5!(H5Sget_simple_extent_npoints(*self.space))? > 0 && volume(&self.shape) > 0;
        Ok(has_elements && (self.dataset.storage_size() > 0 || self.is_elsewhere()?))
    }

    fn piece_shape(&self, element: &Element) -> Vec<u64> {
        let mut room = (PIECE_BYTES / element.size as u64).max(1);
        let mut take = |&length: &u64| {
            let part = length.max(1).div_ceil(length.max(1).div_ceil(room));
            room /= part;
            part
        };
        let chunk = self.dataset.chunk().map(|chunk| chunk.iter().map(|&length| length as u64).collect());
        let chunk: Vec<u64> = chunk.unwrap_or_else(|| {
            Vec::from_iter(self.shape.iter().rev().map(&mut take)).into_iter().rev().collect()
        });
        chunk.iter().zip(&self.limits).map(|(&length, &limit)| length.min(limit.max(1))).collect()
    }

    /// Chooses the storage for a dataset that HDF5 itself copies. The copy is deflated if that is worth it,
    /// or if the original was compressed.
    pub fn storage<'a>(&self, datatype: hid_t, element: &Element, codec: Codec) -> Result<Storage<'a>> {
        // A chunk is stored whole, and netCDF may give a few values a chunk of 16 MiB.
        let is_large = volume(&self.piece_shape(element)) * element.size as u64 >= SMALL;
        // Filters do not reach strings and sequences, and netCDF refuses to copy a variable that has both
        // such elements and a filter.
        let is_worth_it = is_large && !element.is_variable && self.has_values()?
            || h5!(H5Pget_nfilters(*self.properties))? > 0;
        let codec = if is_worth_it && codec != Codec::None { Codec::Deflate } else { Codec::None };
        let needs_chunks =
            self.layout == H5D_layout_t::H5D_CHUNKED || self.limits != self.shape || codec != Codec::None;
        let space = match self.shape.is_empty() {
            true => Handle::new(h5!(H5Dget_space(self.dataset.id()))?),
            false => dataspace(&self.shape, &self.limits, 0)?,
        };
        let chunk = (needs_chunks && !self.shape.is_empty()).then(|| self.piece_shape(element));
        let is_compact = self.layout == H5D_layout_t::H5D_COMPACT;
        Ok(Storage { datatype, space, chunk, is_compact, codec, fill: None })
    }

    /// Calls `visit` with all stored values, one piece at a time.
    pub fn visit(
        &self,
        element: &Element,
        mut visit: impl FnMut(&Piece, Values<'_>) -> Result<()>,
    ) -> Result<()> {
        if !self.has_values()? {
            return Ok(());
        }
        let size = self.piece_shape(element);
        let mut at = |start: Vec<u64>| {
            let length = |axis: usize| size[axis].min(self.shape[axis].saturating_sub(start[axis]));
            let piece = Piece { shape: (0..start.len()).map(length).collect(), start };
            match volume(&piece.shape) {
                0 => Ok(()),
                _ => visit(&piece, Values::of_piece(self.dataset.id(), element, &piece)?),
            }
        };
        if self.layout == H5D_layout_t::H5D_CHUNKED {
            let mut starts = Vec::new();
            visit_chunks(&self.dataset, |origin, _| starts.push(origin.to_vec()))?;
            return starts.into_iter().try_for_each(at);
        }
        let next = |start: &Vec<u64>| {
            let axis = (0..start.len()).rfind(|&axis| start[axis] + size[axis] < self.shape[axis])?;
            let mut next = start.clone();
            next[axis] += size[axis];
            next[axis + 1..].fill(0);
            Some(next)
        };
        std::iter::successors(Some(vec![0; size.len()]), next).try_for_each(&mut at)
    }
}
