//! An open dataset, which can grow and whose index can be pointed at chunks that are already in the file.

use std::ops::Range;
use std::sync::Arc;

use hdf5::dataset::FillValue;
use hdf5::filters::Filter;
use hdf5::{Dataspace, H5Type};
use hdf5_sys::h5d::{H5Dread, H5Dset_extent, H5Dwrite, H5Dwrite_chunk};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_fill_value};

use super::handle::{Handle, h5, stored_type};
use crate::codec::{Codec, Plugin};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::hdf5::vfd::backing_store::{ALREADY_WRITTEN, BackingStore};
use crate::model::definition::{Existing, Kind, Role};
use crate::storage::Extent;

pub(crate) struct Hdf5Dataset {
    dataset: hdf5::Dataset,
    role: Role,
    /// The dataset's shape, including the axis of steps if there is one.
    shape: Vec<u64>,
    filtered: bool,
    backing_store: Arc<BackingStore>,
}

fn wide(lengths: Vec<usize>) -> Vec<u64> {
    lengths.into_iter().map(|length| length as u64).collect()
}

impl Hdf5Dataset {
    pub(super) fn new(object: Handle, backing_store: Arc<BackingStore>) -> Result<Self> {
        let role = Role::from_comment(&object.comment()?);
        // SAFETY: the identifier is open, and is handed over.
        let dataset = unsafe { hdf5::from_id::<hdf5::Dataset>(*object) }
            .map_err(|_| Error::invalid("something that is not a dataset has this name; choose another"))?;
        object.into_raw();
        let shape = wide(dataset.shape());
        let role = if shape.is_empty() && role != Role::Quantization { Role::Fixed } else { role };
        Ok(Self { shape, role, filtered: !dataset.filters().is_empty(), dataset, backing_store })
    }

    /// Returns the dataset's length along its first axis.
    pub fn length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(0)
    }

    pub fn set_length(&mut self, length: u64) -> Result<()> {
        if length != self.length() {
            self.shape[0] = length;
            h5!(H5Dset_extent(self.dataset.id(), self.shape.as_ptr()))?;
        }
        Ok(())
    }

    /// Makes the dataset long enough to include every chunk in its index.
    pub fn grow_to_index(&mut self) -> Result<()> {
        let (rows, mut length) = (self.chunk_rows(), self.length());
        self.visit_chunks(|origin, _| length = length.max(origin[0] + rows))?;
        self.set_length(length)
    }

    /// Shortens the dataset to `length`, if it is longer.
    pub fn cut(&mut self, length: u64) -> Result<()> {
        if length >= self.length() {
            return Ok(());
        }
        // HDF5 recompresses the chunks that it cuts through, and overwrites a chunk in place if the size
        // stays the same. A kill could tear that write, so HDF5 is given copies of those chunks
        // (copy-on-write).
        let (kept, mut cut) = (length % self.chunk_rows(), Vec::new());
        if self.filtered && kept > 0 {
            self.visit_chunks(|origin, extent| {
                cut.extend((origin[0] == length - kept).then(|| (origin.to_vec(), extent)));
            })?;
        }
        for (origin, extent) in cut {
            self.index_chunk(&origin, self.backing_store.duplicate(extent)?)?;
        }
        self.set_length(length)
    }

    fn chunk_rows(&self) -> u64 {
        self.dataset.chunk().map_or(1, |chunk| chunk[0] as u64)
    }

    /// Sets a scalar, or the last element of a dataset with one axis.
    pub fn write_last(&self, value: &[u8]) -> Result<()> {
        let (datatype, mut space) = (self.dataset.dtype()?, self.dataset.space()?);
        assert!(self.shape.len() <= 1 && value.len() == datatype.size());
        if let [length] = self.shape[..] {
            space = space.select(length as usize - 1)?;
        }
        let one = Dataspace::try_new(())?;
        h5!(H5Dwrite(
            self.dataset.id(),
            datatype.id(),
            one.id(),
            space.id(),
            H5P_DEFAULT,
            value.as_ptr().cast()
        ))
        .map(drop)
    }

    /// Reads `range` of a dataset with one axis.
    pub fn read_series<T: H5Type + bytemuck::Pod>(&self, range: Range<u64>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); (range.end - range.start) as usize];
        if !values.is_empty() {
            let space = self.dataset.space()?.select(range.start as usize..range.end as usize)?;
            let (datatype, part) = (hdf5::Datatype::from_type::<T>()?, Dataspace::try_new(values.len())?);
            let buffer = values.as_mut_ptr().cast();
            h5!(H5Dread(self.dataset.id(), datatype.id(), part.id(), space.id(), H5P_DEFAULT, buffer))?;
        }
        Ok(values)
    }

    /// Describes a dataset that an earlier job made. Fails unless its elements are `dtype` and gpuwrite can
    /// write it.
    pub fn describe(&self, dtype: DType) -> Result<Existing> {
        let unfit = |why: &str| {
            Error::invalid(format!("the file has a dataset of this name, {why}; choose another name"))
        };
        let kind = self.role.kind().ok_or_else(|| unfit("which gpuwrite writes by itself"))?;
        let datatype = self.dataset.dtype()?;
        if datatype != stored_type(dtype)? {
            return Err(unfit(&format!("whose elements are not {dtype}")));
        }
        let codec = match self.dataset.filters()[..] {
            [] => Some(Codec::None),
            [Filter::Shuffle, Filter::Deflate(_)] => Some(Codec::Deflate),
            [Filter::Shuffle, Filter::User(number, _), Filter::Fletcher32] => {
                Plugin::with_number(number).map(Plugin::codec)
            }
            _ => None,
        };
        let codec = codec.ok_or_else(|| unfit("with filters that gpuwrite does not write"))?;
        let properties = self.dataset.dcpl()?;
        let mut fill = vec![0; dtype.size()];
        let has_fill_value = properties.fill_value_defined() == FillValue::UserDefined;
        if has_fill_value {
            h5!(H5Pget_fill_value(properties.id(), datatype.id(), fill.as_mut_ptr().cast()))?;
        }
        let first = usize::from(kind == Kind::Steps);
        let chunk = self.dataset.chunk().map(|chunk| wide(chunk)[first..].to_vec());
        if chunk.is_none() && !self.shape.is_empty() && !self.shape.contains(&0) {
            return Err(unfit("which has no chunks"));
        }
        Ok(Existing {
            kind,
            shape: self.shape[first..].to_vec(),
            chunk,
            codec,
            fill: has_fill_value.then_some(fill),
        })
    }

    /// Returns whether any file space is allocated for the dataset's elements.
    pub fn has_values(&self) -> bool {
        self.dataset.storage_size() > 0
    }

    /// Calls `visit` with each stored chunk's first element and its extent in the file.
    pub fn visit_chunks(&self, visit: impl FnMut(&[u64], Extent)) -> Result<()> {
        super::visit_chunks(&self.dataset, visit)
    }

    /// Indexes `extent` as the chunk that starts at `origin`, in the last step if the dataset has steps.
    pub fn index_chunk(&self, origin: &[u64], extent: Extent) -> Result<()> {
        let step = (self.role == Role::Steps).then(|| self.length() - 1);
        let origin: Vec<u64> = step.into_iter().chain(origin.iter().copied()).collect();
        assert_eq!(origin.len(), self.shape.len());
        let mut address = self.offer(&origin, extent)?;
        // HDF5 keeps a chunk's old address if the chunk's size has not changed. A filtered chunk can be given
        // another size for a moment, but the bytes of an unfiltered chunk must be moved.
        if address != extent.address && !self.filtered {
            self.backing_store.move_later(extent, address);
            return Ok(());
        }
        if address != extent.address {
            self.offer(&origin, Extent { size: extent.size - 1, ..extent })?;
            address = self.offer(&origin, extent)?;
        }
        if address != extent.address {
            return Err(Error::internal(format!("HDF5 did not take the place of the chunk at {origin:?}")));
        }
        Ok(())
    }

    /// Has HDF5 "write" a chunk while the VFD offers `extent` as its file space. Returns the address that
    /// HDF5 used.
    fn offer(&self, origin: &[u64], extent: Extent) -> Result<u64> {
        let (outcome, address) = self.backing_store.offering(extent, || {
            // The VFD recognises this buffer by its address, and neither the VFD nor HDF5 reads it.
            let buffer = std::ptr::from_ref(&ALREADY_WRITTEN).cast();
            h5!(H5Dwrite_chunk(
                self.dataset.id(),
                H5P_DEFAULT,
                0,
                origin.as_ptr(),
                extent.size as usize,
                buffer
            ))
        });
        self.backing_store.blame(outcome)?;
        address.ok_or_else(|| Error::internal("HDF5 did not pass a chunk to the driver"))
    }
}
