//! Reads the datasets that do not go through the pipelines, and chooses how each dataset is stored in the
//! output.

use h5::{Class, Creating, Dataspace, Datatype, Encoding, Extent, Hyperslab, Layout, Properties, Values};

use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::copying::{SMALL, Transfer};
use crate::format::hdf5::objects::comment::role_of;
use crate::format::hdf5::objects::creation::{
    allow_for_sparse, dataset_properties, format_for_library, object_properties,
};
use crate::format::hdf5::objects::datatype::{datatype, stored_type};
use crate::format::hdf5::vfd::BackingStore;
use crate::layout::volume;
use crate::model::definition::Role;
use crate::storage;

/// The approximate size of the pieces in which a dataset without chunks is copied, and then stored.
const PIECE_BYTES: u64 = 1 << 20;

/// The numbers of the filters that every build of HDF5 has: deflate, N-bit and scale-offset, which compress,
/// and the shuffle and Fletcher-32.
const COMPRESSING_FILTERS: [i32; 3] = [1, 5, 6];
const OTHER_FILTERS: [i32; 2] = [2, 3];

pub(super) fn damaged(cause: h5::Error) -> Error {
    Error::input(format!("its values in the input are damaged ({})", Error::from(cause).message()))
}

/// Returns a type that equals `stored` and that HDF5 1.10 can read. An error of kind `Invalid` says why there
/// is no such type.
pub(super) fn twin(stored: &Datatype) -> Result<Datatype> {
    if stored.contains(Datatype::is_new_reference)? {
        return Err(Error::invalid("references of HDF5 1.12, which 1.10 cannot read"));
    }
    if stored.contains(|part| part.class() == Class::Complex)? {
        return Err(Error::invalid("complex numbers of HDF5 2, which 1.10 cannot read"));
    }
    Ok(stored.rebuilt()?)
}

/// Returns whether elements of the type `stored` are, byte for byte, what reading them as `dtype` gives.
pub(super) fn is_stored_as(stored: &Datatype, dtype: DType) -> Result<bool> {
    Ok(match stored.class() {
        Class::Enum => is_stored_as(&stored.base()?, dtype)?,
        Class::Compound => match &stored.member_names()?[..] {
            [re, im] => {
                *stored == datatype(dtype, [&String::from_utf8_lossy(re), &String::from_utf8_lossy(im)])?
            }
            _ => false,
        },
        _ => *stored == stored_type(dtype)?,
    })
}

/// Returns the dataspace of a transfer that may grow to `limits`. The first limits become unlimited if the
/// transfer is so sparse that it needs a B-tree as its index.
pub(super) fn transfer_space(transfer: &Transfer, limits: &[u64]) -> Result<Dataspace> {
    let mut limits = limits.to_vec();
    allow_for_sparse(&mut limits, transfer.sparse_chunks());
    Ok(Dataspace::with_limits(&transfer.shape, &limits)?)
}

/// A dataset of the input.
pub(super) struct Original {
    pub dataset: h5::Dataset,
    pub properties: Properties,
    /// The dataset's shape and limits, which are empty for a scalar and for a null dataspace.
    pub extent: Extent,
    pub layout: Layout,
}

impl Original {
    pub fn open(file: &h5::File, path: &[u8]) -> Result<Self> {
        let dataset = file.open_dataset(path)?;
        let properties = dataset.properties()?;
        Ok(Self {
            extent: dataset.extent()?.unwrap_or_default(),
            layout: properties.layout()?,
            dataset,
            properties,
        })
    }

    /// Returns whether the dataset's values lie in other files or datasets.
    pub fn is_elsewhere(&self) -> bool {
        matches!(self.layout, Layout::Virtual | Layout::External)
    }

    /// Fails, with an error of kind `Invalid`, if the dataset needs a filter that our HDF5 lacks.
    pub fn check_filters(&self) -> Result<()> {
        match self.properties.filters()?.into_iter().find(|filter| !h5::has_filter(filter.number)) {
            Some(h5::Filter { number, name, .. }) => {
                Err(Error::invalid(format!("it needs filter {number} ({name}), which gpuwrite lacks")))
            }
            None => Ok(()),
        }
    }

    fn has_values(&self) -> Result<bool> {
        let has_elements = self.dataset.space()?.count()? > 0 && volume(&self.extent.shape) > 0;
        Ok(has_elements && (self.dataset.stored_bytes() > 0 || self.is_elsewhere()))
    }

    /// Returns the shape of the dataset's chunks, or else a shape of about `PIECE_BYTES`.
    fn piece_shape(&self, datatype: &Datatype) -> Result<Vec<u64>> {
        let piece = self.properties.chunk()?.unwrap_or_else(|| {
            let mut piece = self.extent.shape.clone();
            let mut capacity = (PIECE_BYTES / datatype.size().max(1) as u64).max(1);
            for length in piece.iter_mut().rev() {
                let whole = (*length).max(1);
                *length = whole.div_ceil(whole.div_ceil(capacity));
                capacity /= *length;
            }
            piece
        });
        Ok(piece.iter().zip(&self.extent.limits).map(|(&length, &limit)| length.min(limit.max(1))).collect())
    }

    /// Returns the storage with which the dataset's compressed chunks can be copied as they are, if every
    /// reader can then decode them. A dataset with steps is left out, since later jobs append to it.
    pub fn own_storage(&self) -> Result<Option<(Dataspace, Properties)>> {
        let filters = Vec::from_iter(self.properties.filters()?.into_iter().map(|filter| filter.number));
        let compresses = |number: &i32| COMPRESSING_FILTERS.contains(number);
        let Some(chunk) = self.properties.chunk()?.filter(|_| filters.iter().any(compresses)) else {
            return Ok(None);
        };
        let Ok(datatype) = twin(&self.dataset.datatype()?) else { return Ok(None) };
        if !filters.iter().all(|number| compresses(number) || OTHER_FILTERS.contains(number))
            || datatype.contains(|part| part.is_variable() || part.class() == Class::Reference)?
            || role_of(&self.dataset)? != Role::Fixed
            || self.piece_shape(&datatype)? != chunk
        {
            return Ok(None);
        }
        let space = Dataspace::with_limits(&self.extent.shape, &self.extent.limits)?;
        let mut properties = object_properties(Creating::Dataset)?;
        properties.set_chunk(&chunk)?;
        let settings = self.properties.filter_settings()?;
        for (number, is_mandatory, parameters) in &settings {
            properties.add_filter(*number, *is_mandatory, parameters)?;
        }
        if let Some(fill) = self.properties.fill_value(&datatype).map_err(damaged)? {
            properties.set_fill_value(&fill)?;
        }
        // HDF5 works out some parameters anew for each dataset, and the chunks need the original's.
        let scratch = h5::File::in_memory()?;
        let trial = scratch.create_dataset("trial", Encoding::Ascii, &datatype, &space, &properties);
        let found = trial.and_then(|trial| trial.properties()?.filter_settings());
        Ok((found == Ok(settings)).then_some((space, properties)))
    }

    /// Copies the stored chunks to a dataset that has [`own_storage`](Self::own_storage). Each chunk is also
    /// decoded, so that damage is found.
    pub fn copy_chunks(&self, to: &h5::Dataset, backing_store: &BackingStore) -> Result<()> {
        let index = self.dataset.chunk_index()?;
        self.visit(&twin(&self.dataset.datatype()?)?, |piece, _| {
            let Some((bytes, mask)) = index.read_chunk(&piece.start)? else { return Ok(()) };
            // The chunks are packed, whereas the space that HDF5 asks for would leave gaps at the ends of pages.
            let size = u32::try_from(bytes.len()).map_err(|_| Error::input("a chunk has over 4 GiB"))?;
            let extent = storage::Extent { address: backing_store.space.reserve(size.into(), 1), size };
            Ok(backing_store.offering(extent, || to.write_chunk(&piece.start, &bytes, mask))?)
        })
    }

    /// Chooses the storage for a dataset that HDF5 itself copies. If `may_compress`, the copy is deflated
    /// where that is worth it, or where the original was compressed.
    pub fn storage(&self, datatype: &Datatype, may_compress: bool) -> Result<(Dataspace, Properties)> {
        let Extent { shape, limits } = &self.extent;
        let piece = self.piece_shape(datatype)?;
        // A chunk is stored whole, and netCDF may give a few values a chunk of 16 MiB.
        let is_large = volume(&piece) * datatype.size() as u64 >= SMALL;
        // Filters do not reach strings and sequences, and netCDF refuses to copy a variable that has both
        // such elements and a filter.
        let is_worth_it = is_large && !datatype.contains(Datatype::is_variable)? && self.has_values()?
            || !self.properties.filters()?.is_empty();
        let format = format_for_library(is_worth_it && may_compress);
        let needs_chunks = self.layout == Layout::Chunked || limits != shape || format.codec.compresses();
        let chunk = (needs_chunks && !shape.is_empty()).then_some(&piece[..]);
        let space =
            if shape.is_empty() { self.dataset.space()? } else { Dataspace::with_limits(shape, limits)? };
        Ok((space, dataset_properties(chunk, &format, self.layout == Layout::Compact)?))
    }

    /// Calls `visit` with all stored values, one piece at a time.
    pub fn visit(
        &self,
        datatype: &Datatype,
        mut visit: impl FnMut(&Hyperslab, Values) -> Result<()>,
    ) -> Result<()> {
        if !self.has_values()? {
            return Ok(());
        }
        let shape = &self.extent.shape;
        let size = self.piece_shape(datatype)?;
        let at = |start: Vec<u64>| {
            let length = |axis: usize| size[axis].min(shape[axis].saturating_sub(start[axis]));
            let piece = Hyperslab::block(&start, &Vec::from_iter((0..start.len()).map(length)));
            match volume(&piece.count) {
                0 => Ok(()),
                _ => visit(&piece, self.dataset.read(datatype, Some(&piece)).map_err(damaged)?),
            }
        };
        if self.layout == Layout::Chunked {
            return self.dataset.chunk_index()?.origins()?.into_iter().try_for_each(at);
        }
        let next = |start: &Vec<u64>| {
            let axis = (0..start.len()).rfind(|&axis| start[axis] + size[axis] < shape[axis])?;
            let mut next = start.clone();
            next[axis] += size[axis];
            next[axis + 1..].fill(0);
            Some(next)
        };
        std::iter::successors(Some(vec![0; size.len()]), next).try_for_each(at)
    }
}
