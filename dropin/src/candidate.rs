//! Examines a dataset and a transfer. An error here is the reason why the call is left to HDF5.

use gpuwrite_core::codec::ChunkFormat;
use gpuwrite_core::codec::decode::{Filter, FilterPipeline};
use gpuwrite_core::dtype::{Class, repeated};
use gpuwrite_core::guest::GuestDataset;
use gpuwrite_core::layout::{Dims, Grid, checked_shape};
use gpuwrite_core::{Codec, DType, Effort, Error, Group, Result};

use crate::call::{Call, Transfer};
use crate::hdf5::{ALL, BLOCK, Dataset, Driver, Hid, IN_PROPERTIES, Library, StoredFilter};
use crate::mpi::Ranks;
use crate::opened;
use crate::selection::{Placed, Selection};

/// The largest chunk that is taken. It keeps every message and write under MPI's limit of 2 GiB.
const MOST_CHUNK_BYTES: u64 = 1 << 30;
/// The lowest level of deflate that stands for high effort.
const HIGH_LEVEL: u32 = 7;

/// A dataset whose chunks gpuwrite can encode. All ranks find the same.
pub struct Candidate {
    pub dataset: Dataset<'static>,
    pub guest: GuestDataset,
    /// The ranks of a file that several have open.
    pub ranks: Option<Ranks>,
    pub is_writable: bool,
}

/// Returns the ranks that have an object's file open, if there are several, and whether they may write it.
pub fn ranks_of(call: Call, object: Hid) -> Result<(Option<Ranks>, bool)> {
    call.hdf5.check_native(object)?;
    let (driver, is_writable) = call.hdf5.driver_of(call.site, object)?;
    let Driver::MpiIo { file, comm } = driver else { return Ok((None, is_writable)) };
    let mpi =
        call.mpi.ok_or_else(|| Error::invalid("its MPI has neither Open MPI's interface nor MPICH's"))?;
    // SAFETY: HDF5 keeps both handles while the object is open, which it is for the whole call.
    let ranks = unsafe { Ranks::new(mpi, file, comm) }?;
    Ok(((ranks.size() > 1).then_some(ranks), is_writable))
}

/// Returns the type that stands for elements which are only moved, and are not numbers to gpuwrite.
fn opaque_type(hdf5: &Library, datatype: Hid) -> Result<DType> {
    let size = hdf5.type_size(datatype)?;
    let dtype = DType::of(Class::Unsigned, size).or(DType::of(Class::Complex, size));
    let unsuitable = || Error::invalid("its elements are not numbers of 1, 2, 4, 8 or 16 bytes");
    dtype.filter(|_| hdf5.is_plain_type(datatype)).ok_or_else(unsuitable)
}

/// Returns the type as which gpuwrite encodes elements of `datatype`.
pub fn element_type(hdf5: &Library, datatype: Hid) -> Result<DType> {
    hdf5.number_type(datatype).map_or_else(|| opaque_type(hdf5, datatype), Ok)
}

impl Candidate {
    pub fn new(call: Call, id: Hid) -> Result<Self> {
        let hdf5 = call.hdf5;
        let creation = match opened::creation_of(call, id) {
            Some(kept) => kept?,
            None if opened::may_read_together() && ranks_of(call, id)?.0.is_some() => {
                return Err(Error::invalid("it was opened by a call that gpuwrite does not see"));
            }
            None => hdf5.creation_of(id)?,
        };
        let dataset = Dataset::new(hdf5, id, creation)?;
        let stored = hdf5.filters(dataset.creation.id)?;
        if stored.is_empty() {
            return Err(Error::invalid("the dataset is not compressed"));
        }
        let known = |filter: &StoredFilter| Filter::from_hdf5(filter.number, filter.parameter);
        let others = || {
            Error::invalid(format!(
                "its filters are {:?}",
                Vec::from_iter(stored.iter().map(|filter| filter.number))
            ))
        };
        let filters: Vec<Filter> = stored.iter().map(known).collect::<Option<_>>().ok_or_else(others)?;
        if !dataset.filters_edges()? {
            return Err(Error::invalid("its edge chunks are not filtered"));
        }

        let datatype = dataset.datatype.id;
        let dtype = element_type(hdf5, datatype)?;
        let shape = checked_shape(&dataset.extent, dtype.size())?;
        let chunk = checked_shape(&hdf5.chunk_shape(dataset.creation.id)?, dtype.size())?;
        let fill = hdf5.fill_value(dataset.creation.id, datatype)?;
        let is_high = |(filter, stored): (&Filter, &StoredFilter)| {
            *filter == Filter::Codec(Codec::Deflate) && stored.parameter >= HIGH_LEVEL
        };
        let format = ChunkFormat {
            fill: repeated(fill.as_deref()),
            has_fill_value: fill.is_some(),
            effort: if filters.iter().zip(&stored).any(is_high) { Effort::High } else { Effort::Normal },
            ..ChunkFormat::lossless(chunk, dtype)
        };
        if format.bytes() > MOST_CHUNK_BYTES {
            return Err(Error::invalid("its chunks have over 1 GiB"));
        }
        let format = format.with_filters(&filters).ok_or_else(others)?;
        let (ranks, is_writable) = ranks_of(call, id)?;
        let shared_file = ranks.map(|_| hdf5.file_name_of(id).map(Into::into)).transpose()?;
        let pipeline = FilterPipeline { filters, element_bytes: dtype.size(), swap: 0, ours: false };
        let guest = GuestDataset { shared_file, grid: Grid::new(shape, chunk), format, pipeline };
        Ok(Self { dataset, guest, ranks, is_writable })
    }

    /// Reads a transfer's selections.
    pub fn selections(&self, transfer: &Transfer) -> Result<Selections> {
        /// Small blocks take longer to plan than HDF5 takes to copy them.
        const ELEMENTS_PER_BLOCK: u64 = 256;
        const ALWAYS_BLOCKS: u64 = 1024;
        let hdf5 = self.dataset.library;
        let file = match transfer.file {
            ALL => self.dataset.space.id,
            IN_PROPERTIES => return Err(Error::invalid("its selection is in the transfer properties")),
            given => given,
        };
        let count = hdf5.selected_count(file)?;
        let most_blocks = ALWAYS_BLOCKS.max(count / ELEMENTS_PER_BLOCK);
        let in_file = hdf5.selection(file, most_blocks)?;
        if count > 0 && in_file.extent() != self.guest.grid.shape {
            return Err(Error::invalid("its dataspace is not the dataset's"));
        }
        let memory = match transfer.memory {
            ALL => in_file.clone(),
            BLOCK => Selection::whole(Dims::from_iter([count])),
            given if hdf5.selected_count(given)? == count => hdf5.selection(given, most_blocks)?,
            _ => return Err(Error::invalid("its selections differ in size")),
        };
        if count > 0 && transfer.buffer.is_null() {
            return Err(Error::invalid("it has no buffer"));
        }
        Ok(Selections { count, boxes: in_file.numbered(most_blocks)?, memory, most_blocks })
    }
}

pub struct Selections {
    /// The number of selected elements.
    pub count: u64,
    /// The selected boxes of the dataset, with their ordinals.
    pub boxes: Vec<Placed>,
    pub memory: Selection,
    pub most_blocks: u64,
}
