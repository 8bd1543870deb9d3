//! Chooses how a new group or dataset is stored.

use h5::{Creating, Dataspace, Encoding, Properties, UNLIMITED};

use super::datatype::stored_type;
use crate::codec::{ChunkFormat, Codec};
use crate::dtype::DType;
use crate::layout::Dims;
use crate::model::definition::{Definition, Kind, Role};

/// The number of links, or attributes, that stay in their object's header, where adding one is a single
/// write. Any more go to a heap and two B-trees, which only the journal can keep consistent. The time that
/// HDF5 takes to move them there grows with the cube of their number: 256 take seconds.
const MOST_IN_HEADER: u32 = 64;

/// The chunk length of a dataset with one value for each step. Such a dataset has no filters, so a value is
/// added in place.
const SERIES_CHUNK: u64 = 256;

/// The most chunks that an array index is used for. A larger array takes over 4 MiB, however few of its
/// chunks are stored.
const MOST_IN_AN_ARRAY: u64 = 1 << 18;

/// Makes the first two `limits` of a shape unlimited if one step has too many `chunks` for an array index.
/// HDF5 chooses a dataset's index by its limits: two unlimited axes select a B-tree, which holds only the
/// stored chunks.
pub(crate) fn allow_for_sparse(limits: &mut [u64], chunks: u64) {
    if chunks > MOST_IN_AN_ARRAY {
        limits.iter_mut().take(2).for_each(|limit| *limit = UNLIMITED);
    }
}

/// Returns the creation properties of any object that gpuwrite makes. netCDF lists links and attributes in the
/// order of their creation, and will not change a file that does not track that order.
pub(crate) fn object_properties(creating: Creating) -> h5::Result<Properties> {
    Properties::ordered(creating, MOST_IN_HEADER)
}

/// Returns the creation properties of a dataset whose chunks, of the shape `chunk`, are stored as `format`
/// says. A dataset without chunks has its values in its header if `is_compact` is set, and otherwise in one
/// block.
pub(crate) fn dataset_properties(
    chunk: Option<&[u64]>,
    format: &ChunkFormat,
    is_compact: bool,
) -> h5::Result<Properties> {
    let mut properties = object_properties(Creating::Dataset)?;
    if let Some(chunk) = chunk {
        properties.set_chunk(chunk)?;
        for filter in format.codec.hdf5_filters() {
            properties.add_filter(filter.number, filter.is_mandatory, &(filter.parameters)(format))?;
        }
    } else if is_compact {
        properties.set_compact()?;
    }
    Ok(properties)
}

/// Returns the format of chunks that HDF5 itself fills, with elements of any type. They are either deflated
/// or not compressed, so no reader needs a plugin for them.
pub(crate) fn format_for_library(is_compressed: bool) -> ChunkFormat {
    let codec = if is_compressed { Codec::Deflate } else { Codec::None };
    ChunkFormat { codec, ..ChunkFormat::lossless(Dims::new(), DType::UInt8) }
}

/// All that HDF5 needs to know to create one of gpuwrite's datasets.
pub(super) struct NewDataset<'d> {
    role: Role,
    dtype: DType,
    shape: Vec<u64>,
    limits: Vec<u64>,
    chunk: Option<Vec<u64>>,
    format: ChunkFormat,
    fill_value: Option<&'d [u8]>,
}

impl<'d> NewDataset<'d> {
    pub fn series(dtype: DType, role: Role) -> Self {
        Self {
            role,
            dtype,
            shape: vec![0],
            limits: vec![UNLIMITED],
            chunk: Some(vec![SERIES_CHUNK]),
            format: format_for_library(false),
            fill_value: None,
        }
    }

    /// Describes a scalar that exists only to carry attributes.
    pub fn container() -> Self {
        Self {
            shape: Vec::new(),
            limits: Vec::new(),
            chunk: None,
            ..Self::series(DType::Int8, Role::Quantization)
        }
    }

    /// Describes a dimension scale without values. A scale with no `length` is unlimited, and
    /// netCDF gives it the length of the longest dataset that uses it.
    pub fn dimension(length: Option<u64>) -> Self {
        let unlimited = Self::series(DType::Float32, Role::Fixed);
        match length {
            Some(length) => Self { shape: vec![length], limits: vec![length], chunk: None, ..unlimited },
            None => unlimited,
        }
    }

    pub fn of(definition: &'d Definition) -> Self {
        let role = Role::of(definition.kind);
        let dtype = definition.dtype;
        let grid = &definition.grid;
        let fill_value = definition.fill_value();
        let (shape, chunk) = match definition.kind {
            Kind::Fixed => (grid.shape.to_vec(), definition.is_chunked().then(|| grid.chunk.to_vec())),
            Kind::Steps if grid.ndim() == 0 => return Self { fill_value, ..Self::series(dtype, role) },
            Kind::Steps => ([&[0], &grid.shape[..]].concat(), Some([&[1], &grid.chunk[..]].concat())),
            Kind::Particles => ([&[0], &grid.shape[1..]].concat(), Some(grid.chunk.to_vec())),
        };
        let mut limits = shape.clone();
        if role != Role::Fixed {
            limits[0] = UNLIMITED;
        }
        if role != Role::Particles {
            allow_for_sparse(&mut limits, grid.chunk_count());
        }
        Self { role, dtype, shape, limits, chunk, format: definition.format, fill_value }
    }

    /// Adapts the dataset to a part of a set, where it will have `role`. `entries` is the number of entries that
    /// array indexes would have in all parts together, although each chunk is in only one part.
    pub fn shared(mut self, role: Role, entries: u64) -> Self {
        if role.grows() {
            self.limits[0] = UNLIMITED;
        }
        if role != Role::Particles {
            allow_for_sparse(&mut self.limits, entries);
        }
        self
    }

    pub fn create(&self, parent: &h5::Object, name: &str) -> h5::Result<h5::Dataset> {
        let datatype = stored_type(self.dtype)?;
        let mut properties = dataset_properties(self.chunk.as_deref(), &self.format, self.shape.is_empty())?;
        if let Some(value) = self.fill_value {
            properties.set_fill_value(&h5::Values::from_bytes(&datatype, value)?)?;
        }
        let space = Dataspace::with_limits(&self.shape, &self.limits)?;
        let dataset = parent.create_dataset(name, Encoding::Utf8, &datatype, &space, &properties)?;
        if let Some(comment) = self.role.comment() {
            dataset.set_comment(comment)?;
        }
        Ok(dataset)
    }
}
