//! An open dataset, which can grow and whose index can be pointed at chunks that are already in the file.

use std::ops::Range;
use std::sync::Arc;

use h5::Hyperslab;

use super::comment::role_of;
use super::datatype::stored_type;
use crate::codec::Codec;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::hdf5::vfd::BackingStore;
use crate::model::definition::{Existing, Kind, Role};
use crate::storage::Extent;

pub(crate) struct Hdf5Dataset {
    dataset: h5::Dataset,
    role: Role,
    /// The dataset's shape, including the axis of steps if there is one.
    shape: Vec<u64>,
    chunk: Option<Vec<u64>>,
    /// The numbers of the dataset's filters.
    filters: Vec<i32>,
    backing_store: Arc<BackingStore>,
}

impl Hdf5Dataset {
    pub(super) fn new(dataset: h5::Dataset, backing_store: Arc<BackingStore>) -> Result<Self> {
        let properties = dataset.properties()?;
        let extent =
            properties.virtual_extent()?.map_or_else(|| dataset.extent(), |extent| Ok(Some(extent)))?;
        let shape = extent.unwrap_or_default().shape;
        let role = role_of(&dataset)?;
        let role = if shape.is_empty() && role != Role::Quantization { Role::Fixed } else { role };
        let filters = properties.filters()?.iter().map(|filter| filter.number).collect();
        Ok(Self { dataset, role, shape, chunk: properties.chunk()?, filters, backing_store })
    }

    pub fn object(&self) -> &h5::Dataset {
        &self.dataset
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Returns the dataset's length along its first axis.
    pub fn length(&self) -> u64 {
        self.shape.first().copied().unwrap_or(0)
    }

    pub fn set_length(&mut self, length: u64) -> Result<()> {
        if length != self.length() {
            self.shape[0] = length;
            self.dataset.set_shape(&self.shape)?;
        }
        Ok(())
    }

    /// Makes the dataset long enough to include every chunk in its index.
    pub fn grow_to_index(&mut self) -> Result<()> {
        if self.chunk.is_none() {
            return Ok(());
        }
        let rows = self.chunk_rows();
        let mut length = self.length();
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
        let kept = length % self.chunk_rows();
        let mut cut = Vec::new();
        if !self.filters.is_empty() && kept > 0 {
            self.visit_chunks(|origin, extent| {
                if origin[0] == length - kept {
                    cut.push((origin.to_vec(), extent));
                }
            })?;
        }
        for (origin, extent) in cut {
            self.index_chunk(&origin, self.backing_store.duplicate(extent)?)?;
        }
        self.set_length(length)
    }

    fn chunk_rows(&self) -> u64 {
        self.chunk.as_ref().map_or(1, |chunk| chunk[0])
    }

    /// Sets a scalar, or the last element of a dataset with one axis.
    pub fn write_last(&self, value: &[u8]) -> Result<()> {
        let last = self.shape.first().map(|length| Hyperslab::block(&[length - 1], &[1]));
        Ok(self.dataset.write(&h5::Values::from_bytes(&self.dataset.datatype()?, value)?, last.as_ref())?)
    }

    /// Reads `range` of a dataset with one axis.
    pub fn read_series<T: h5::Number>(&self, range: Range<u64>) -> Result<Vec<T>> {
        Ok(self.dataset.read_numbers(Some(&Hyperslab::block(&[range.start], &[range.end - range.start])))?)
    }

    /// Describes a dataset that an earlier job made. Fails unless its elements are `dtype` and gpuwrite can
    /// write it.
    pub fn describe(&self, dtype: DType) -> Result<Existing> {
        self.describe_as(dtype, self.chunk.as_deref(), Codec::with_hdf5_filters(&self.filters))
    }

    /// Works like [`describe`](Self::describe), for values that are stored with this `chunk` shape and `codec`.
    pub fn describe_as(&self, dtype: DType, chunk: Option<&[u64]>, codec: Option<Codec>) -> Result<Existing> {
        let unfit = |why: &str| {
            Error::invalid(format!("the file has a dataset of this name, {why}; choose another name"))
        };
        let kind = self.role.kind().ok_or_else(|| unfit("which gpuwrite writes by itself"))?;
        let datatype = self.dataset.datatype()?;
        if datatype != stored_type(dtype)? {
            return Err(unfit(&format!("whose elements are not {dtype}")));
        }
        let codec = codec.ok_or_else(|| unfit("with filters that gpuwrite does not write"))?;
        let fill = self.dataset.properties()?.fill_value(&datatype)?.map(h5::Values::into_bytes);
        let first = usize::from(kind == Kind::Steps);
        let chunk = chunk.map(|chunk| chunk[first..].to_vec());
        if chunk.is_none() && !self.shape.is_empty() && !self.shape.contains(&0) {
            return Err(unfit("which has no chunks"));
        }
        Ok(Existing { kind, shape: self.shape[first..].to_vec(), chunk, codec, fill })
    }

    /// Returns whether any file space is allocated for the dataset's elements.
    pub fn has_values(&self) -> bool {
        self.dataset.stored_bytes() > 0
    }

    /// Calls `visit` with each stored chunk's first element and its extent in the file.
    pub fn visit_chunks(&self, mut visit: impl FnMut(&[u64], Extent)) -> Result<()> {
        self.dataset.chunk_index()?.visit(|origin, chunk| {
            visit(origin, Extent { address: chunk.address, size: chunk.size as u32 });
            true
        })?;
        Ok(())
    }

    /// Indexes `extent` as the chunk that starts at `origin`, in the last step if the dataset has steps.
    /// Returns the address at which readers will find the chunk.
    pub fn index_chunk(&self, origin: &[u64], extent: Extent) -> Result<u64> {
        let step = (self.role == Role::Steps).then(|| self.length() - 1);
        let origin: Vec<u64> = step.into_iter().chain(origin.iter().copied()).collect();
        assert_eq!(origin.len(), self.shape.len());
        let mut address = self.offer(&origin, extent)?;
        // HDF5 keeps a chunk's old address if the chunk's size has not changed. A filtered chunk can be given
        // another size for a moment, but the bytes of an unfiltered chunk must be moved.
        if address != extent.address && self.filters.is_empty() {
            self.backing_store.move_later(extent, address);
            return Ok(address);
        }
        if address != extent.address {
            self.offer(&origin, Extent { size: extent.size - 1, ..extent })?;
            address = self.offer(&origin, extent)?;
        }
        if address != extent.address {
            return Err(Error::internal(format!("HDF5 did not take the place of the chunk at {origin:?}")));
        }
        Ok(address)
    }

    /// Has HDF5 allocate a chunk while the VFD offers `extent` as its file space. Returns the address that HDF5
    /// has used.
    fn offer(&self, origin: &[u64], extent: Extent) -> Result<u64> {
        let allocate = || self.dataset.allocate_chunk(origin, extent.size as usize);
        self.backing_store.blame(self.backing_store.offering(extent, allocate).map_err(Error::from))
    }
}
