//! Creates a dataset, and points its index at chunks that are already in the file.

use std::sync::Arc;

use hdf5_sys::h5d::{H5D_layout_t, H5Dcreate2, H5Dwrite, H5Dwrite_chunk};
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pset_chunk, H5Pset_deflate, H5Pset_fill_value, H5Pset_layout, H5Pset_shuffle,
};
use hdf5_sys::h5s::H5S_ALL;

use super::handle::{Handle, c_string, h5, stored_type};
use super::medium::{ALREADY_WRITTEN, Medium};
use crate::codec::Codec;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::store::Extent;

/// Readers ignore the level. It is what HDF5 uses if someone later changes the dataset with it.
const DEFLATE_LEVEL: u32 = 4;

pub(in crate::store) struct Hdf5Dataset {
    dataset: Handle,
    datatype: hdf5::Datatype,
    ndim: usize,
    filtered: bool,
    medium: Arc<Medium>,
}

impl Hdf5Dataset {
    pub(super) fn create(
        parent: &Handle,
        name: &str,
        definition: &Definition,
        medium: Arc<Medium>,
    ) -> Result<Self> {
        let datatype = stored_type(definition.dtype)?;
        let grid = &definition.grid;
        let filtered = definition.format.codec == Codec::Deflate;
        let properties = Handle::object_properties(*hdf5::globals::H5P_DATASET_CREATE)?;
        if definition.is_chunked() {
            h5!(H5Pset_chunk(*properties, grid.ndim() as i32, grid.chunk.as_ptr()))?;
            if filtered {
                h5!(H5Pset_shuffle(*properties))?;
                h5!(H5Pset_deflate(*properties, DEFLATE_LEVEL))?;
            }
        } else if grid.ndim() == 0 {
            h5!(H5Pset_layout(*properties, H5D_layout_t::H5D_COMPACT))?;
        }
        if let Some(value) = definition.fill_value() {
            h5!(H5Pset_fill_value(*properties, datatype.id(), value.as_ptr().cast()))?;
        }

        let (name, space) = (c_string(name)?, Handle::dataspace(&grid.shape)?);
        let link = Handle::utf8_name(*hdf5::globals::H5P_LINK_CREATE)?;
        let dataset =
            h5!(H5Dcreate2(**parent, name.as_ptr(), datatype.id(), *space, *link, *properties, H5P_DEFAULT))?;
        Ok(Self { dataset: Handle::new(dataset), datatype, ndim: grid.ndim(), filtered, medium })
    }

    pub fn write_scalar(&self, value: &[u8]) -> Result<()> {
        assert!(self.ndim == 0 && value.len() == self.datatype.size());
        h5!(H5Dwrite(*self.dataset, self.datatype.id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, value.as_ptr().cast()))
            .map(drop)
    }

    /// Makes `extent` the chunk that starts at `origin`.
    pub fn index_chunk(&self, origin: &[u64], extent: Extent) -> Result<()> {
        assert_eq!(origin.len(), self.ndim);
        let mut address = self.offer(origin, extent)?;
        // HDF5 keeps a chunk's old address if its size has not changed. A filtered chunk can be
        // given another size for a moment; the bytes of any other must be moved.
        if address != extent.address && !self.filtered {
            self.medium.move_later(extent, address);
            return Ok(());
        }
        if address != extent.address {
            self.offer(origin, Extent { size: extent.size - 1, ..extent })?;
            address = self.offer(origin, extent)?;
        }
        if address != extent.address {
            return Err(Error::internal(format!("HDF5 did not take the place of the chunk at {origin:?}")));
        }
        Ok(())
    }

    /// Has HDF5 "write" a chunk while the driver offers it `extent`. Returns the address it used.
    fn offer(&self, origin: &[u64], extent: Extent) -> Result<u64> {
        // The offer and the call are one step under the lock, so nothing else can take the space.
        let (outcome, address) = hdf5::sync::sync(|| {
            self.medium.offering(extent, || {
                // The driver knows this buffer by its address, and neither it nor HDF5 reads it.
                let buffer = std::ptr::from_ref(&ALREADY_WRITTEN).cast();
                h5!(H5Dwrite_chunk(
                    *self.dataset,
                    H5P_DEFAULT,
                    0,
                    origin.as_ptr(),
                    extent.size as usize,
                    buffer
                ))
            })
        });
        self.medium.check().and(outcome)?;
        address.ok_or_else(|| Error::internal("HDF5 did not pass a chunk to the driver"))
    }
}
