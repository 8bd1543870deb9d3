//! Creates a dataset in HDF5.

use hdf5_sys::h5d::{H5D_layout_t, H5Dcreate2};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::{
    H5P_DEFAULT, H5Pset_chunk, H5Pset_deflate, H5Pset_fill_value, H5Pset_filter, H5Pset_fletcher32,
    H5Pset_layout, H5Pset_shuffle,
};
use hdf5_sys::h5s::{H5S_UNLIMITED, H5Screate_simple};
use hdf5_sys::h5z::H5Z_FLAG_MANDATORY;

use super::handle::{Handle, c_string, h5, stored_type};
use crate::codec::Codec;
use crate::dtype::DType;
use crate::error::Result;
use crate::model::definition::{Definition, Kind, Role};

/// The deflate level that the file records. Readers ignore it, but HDF5 uses it if another program later
/// changes the dataset.
const DEFLATE_LEVEL: u32 = 4;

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
        limits.iter_mut().take(2).for_each(|limit| *limit = H5S_UNLIMITED);
    }
}

pub(crate) fn set_filters(properties: hid_t, codec: Codec) -> Result<()> {
    if codec == Codec::Deflate {
        h5!(H5Pset_shuffle(properties))?;
        h5!(H5Pset_deflate(properties, DEFLATE_LEVEL))?;
    } else if let Some(plugin) = codec.plugin() {
        h5!(H5Pset_shuffle(properties))?;
        h5!(H5Pset_filter(properties, plugin.number(), H5Z_FLAG_MANDATORY, 1, &plugin.parameter()))?;
        h5!(H5Pset_fletcher32(properties))?;
    }
    Ok(())
}

pub(super) struct Layout<'d> {
    role: Role,
    dtype: DType,
    shape: Vec<u64>,
    limits: Vec<u64>,
    chunk: Option<Vec<u64>>,
    codec: Codec,
    fill_value: Option<&'d [u8]>,
}

impl<'d> Layout<'d> {
    pub fn series(dtype: DType, role: Role) -> Self {
        Self {
            role,
            dtype,
            shape: vec![0],
            limits: vec![H5S_UNLIMITED],
            chunk: Some(vec![SERIES_CHUNK]),
            codec: Codec::None,
            fill_value: None,
        }
    }

    /// Returns the layout of a scalar that exists only to carry attributes.
    pub fn container() -> Self {
        Self {
            shape: Vec::new(),
            limits: Vec::new(),
            chunk: None,
            ..Self::series(DType::Int8, Role::Quantization)
        }
    }

    /// Returns the layout of a dimension scale without values. A scale with no `length` is unlimited, and
    /// netCDF gives it the length of the longest dataset that uses it.
    pub fn dimension(length: Option<u64>) -> Self {
        let unlimited = Self::series(DType::Float32, Role::Fixed);
        match length {
            Some(length) => Self { shape: vec![length], limits: vec![length], chunk: None, ..unlimited },
            None => unlimited,
        }
    }

    pub fn of(definition: &'d Definition) -> Self {
        let (role, dtype, grid) = (Role::of(definition.kind), definition.dtype, &definition.grid);
        let fill_value = definition.fill_value();
        let (shape, chunk) = match definition.kind {
            Kind::Fixed => (grid.shape.to_vec(), definition.is_chunked().then(|| grid.chunk.to_vec())),
            Kind::Steps if grid.ndim() == 0 => return Self { fill_value, ..Self::series(dtype, role) },
            Kind::Steps => ([&[0], &grid.shape[..]].concat(), Some([&[1], &grid.chunk[..]].concat())),
            Kind::Particles => ([&[0], &grid.shape[1..]].concat(), Some(grid.chunk.to_vec())),
        };
        let mut limits = shape.clone();
        if role != Role::Fixed {
            limits[0] = H5S_UNLIMITED;
        }
        if role != Role::Particles {
            allow_for_sparse(&mut limits, grid.chunk_count());
        }
        Self { role, dtype, shape, limits, chunk, codec: definition.format.codec, fill_value }
    }

    pub fn create(&self, parent: &Handle, name: &str) -> Result<Handle> {
        let datatype = stored_type(self.dtype)?;
        let properties = Handle::object_properties(*hdf5::globals::H5P_DATASET_CREATE)?;
        if let Some(chunk) = &self.chunk {
            h5!(H5Pset_chunk(*properties, chunk.len() as i32, chunk.as_ptr()))?;
            set_filters(*properties, self.codec)?;
        } else if self.shape.is_empty() {
            h5!(H5Pset_layout(*properties, H5D_layout_t::H5D_COMPACT))?;
        }
        if let Some(value) = self.fill_value {
            h5!(H5Pset_fill_value(*properties, datatype.id(), value.as_ptr().cast()))?;
        }

        let limits = &self.limits;
        let space =
            Handle::new(h5!(H5Screate_simple(limits.len() as i32, self.shape.as_ptr(), limits.as_ptr()))?);
        let (name, link) = (c_string(name)?, Handle::utf8_name(*hdf5::globals::H5P_LINK_CREATE)?);
        let dataset =
            h5!(H5Dcreate2(**parent, name.as_ptr(), datatype.id(), *space, *link, *properties, H5P_DEFAULT))?;
        let dataset = Handle::new(dataset);
        self.role.comment().map_or(Ok(()), |comment| dataset.set_comment(comment)).map(|()| dataset)
    }
}
