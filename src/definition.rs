//! What a dataset is: as the caller asks for it, and as it is then stored.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use serde::Serialize;

use crate::codec::{Budget, ChunkFormat, Codec};
use crate::dtype::{DType, Number};
use crate::error::{Error, Result};
use crate::layout::{Dims, Grid, automatic_chunks, checked_shape, volume};

/// A request for a dataset. All ranks must make the same.
#[derive(Clone, Debug, Serialize)]
pub struct DatasetSpec {
    name: String,
    shape: Vec<u64>,
    dtype: DType,
    chunks: Option<Vec<u64>>,
    fill_value: Option<Number>,
    codec: Codec,
}

impl DatasetSpec {
    /// `name` may have groups in it, as in `fields/T`; they are made as needed. `shape` has the
    /// slowest axis first, and up to [`MAX_DIMS`](crate::MAX_DIMS) axes. With none it is a scalar.
    pub fn new(name: &str, shape: &[u64], dtype: DType) -> Self {
        Self {
            name: name.to_owned(),
            shape: shape.to_vec(),
            dtype,
            chunks: None,
            fill_value: None,
            codec: Codec::default(),
        }
    }

    /// The chunk shape, cut down to the dataset's where it is larger. It is chosen if not set.
    #[must_use]
    pub fn chunks(self, shape: &[u64]) -> Self {
        Self { chunks: Some(shape.to_vec()), ..self }
    }

    /// What unwritten elements read as, also recorded as `_FillValue`. They read as 0 if not set.
    #[must_use]
    pub fn fill_value(self, value: impl Into<Number>) -> Self {
        Self { fill_value: Some(value.into()), ..self }
    }

    /// The compression, which is [`Codec::Deflate`] if not set.
    #[must_use]
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }
}

/// A request that has been checked, with nothing left open.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    /// Without a leading slash.
    pub name: String,
    pub dtype: DType,
    pub grid: Grid,
    pub format: ChunkFormat,
    has_fill_value: bool,
}

impl Definition {
    pub fn new(spec: &DatasetSpec, budget: Budget) -> Result<Self> {
        Self::check(spec, budget).map_err(|error| error.in_dataset(&spec.name))
    }

    fn check(spec: &DatasetSpec, budget: Budget) -> Result<Self> {
        let name = object_path(&spec.name)?;
        if name.is_empty() {
            return Err(Error::invalid("a dataset needs a name"));
        }
        let element_bytes = spec.dtype.size();
        let shape = checked_shape(&spec.shape, element_bytes)?;
        let fill = spec.dtype.pattern(spec.fill_value.unwrap_or(0.into()));
        let fill = fill.map_err(|error| Error::invalid(format!("fill_value: {error}")))?;

        // Half a batch leaves room for the encoder's tables.
        let automatic = automatic_chunks(&shape, element_bytes, budget.batch() / 2);
        let chunk = spec.chunks.as_ref().map_or(Ok(automatic), |chunk| fit_chunks(chunk, &shape))?;
        let format = ChunkFormat { shape: chunk, element_bytes, fill, codec: spec.codec };
        let (size, instead) = (ByteSize(format.bytes()), format!("smaller chunks, such as {automatic:?}"));
        if format.bound() > u32::MAX.into() {
            return Err(Error::invalid(format!(
                "chunks of {chunk:?} take {size}, and HDF5 stores less than 4 GiB; use {instead}"
            )));
        }
        if format.footprint() * Budget::BATCHES > budget.0 {
            let needed = (format.footprint() * Budget::BATCHES).div_ceil(1 << 20);
            return Err(Error::invalid(format!(
                "chunks of {chunk:?} take {size}, too much for {} of working memory; set memory = \"{needed} MiB\", or use {instead}",
                ByteSize(budget.0)
            )));
        }
        let grid = Grid::new(shape, chunk);
        Ok(Self { name, dtype: spec.dtype, grid, format, has_fill_value: spec.fill_value.is_some() })
    }

    /// Scalars and empty arrays cannot have chunks in HDF5.
    pub fn is_chunked(&self) -> bool {
        self.grid.ndim() > 0 && volume(&self.grid.shape) > 0
    }

    /// The bytes of the fill value, if the caller set one.
    pub fn fill_value(&self) -> Option<&[u8]> {
        self.has_fill_value.then(|| &self.format.fill[..self.dtype.size()])
    }

    /// Of all elements, uncompressed.
    pub fn bytes(&self) -> u64 {
        volume(&self.grid.shape) * self.dtype.size() as u64
    }
}

fn fit_chunks(chunk: &[u64], shape: &[u64]) -> Result<Dims> {
    if chunk.len() != shape.len() || chunk.contains(&0) {
        return Err(Error::invalid(format!(
            "chunks {chunk:?} do not suit shape {shape:?}; give one length of at least 1 for each axis"
        )));
    }
    Ok(chunk.iter().zip(shape).map(|(&chunk, &length)| chunk.min(length.max(1))).collect())
}

/// The path of a group or a dataset, without its leading slash. The root's is empty.
pub(crate) fn object_path(name: &str) -> Result<String> {
    let path = name.strip_prefix('/').unwrap_or(name);
    let is_bad = |part: &str| ["", ".", ".."].contains(&part) || part.contains('\0') || part.len() > 32_768;
    if !path.is_empty() && path.split('/').any(is_bad) {
        return Err(Error::invalid(format!(
            "{name:?} is not a name: each part between slashes must have 1 to 32768 bytes, no NUL, and not be . or .."
        )));
    }
    Ok(path.to_owned())
}

/// The names taken in a file.
#[derive(Default)]
pub(crate) struct Names {
    datasets: BTreeSet<String>,
    groups: BTreeSet<String>,
}

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

impl Names {
    /// Checks that `path` does not lead through a dataset.
    pub fn check_parents(&self, path: &str) -> Result<()> {
        match parents(path).find(|parent| self.datasets.contains(*parent)) {
            Some(parent) => {
                Err(Error::invalid(format!("\"{parent}\" is a dataset, so \"{path}\" cannot be inside it")))
            }
            None => Ok(()),
        }
    }

    pub fn check_new_dataset(&self, path: &str) -> Result<()> {
        let taken =
            |by: &str| Err(Error::invalid(format!("{by} has this name; choose another")).in_dataset(path));
        if self.datasets.contains(path) {
            return taken("another dataset");
        }
        if self.groups.contains(path) {
            return taken("a group");
        }
        self.check_parents(path)
    }

    pub fn add_dataset(&mut self, path: &str) {
        self.datasets.insert(path.to_owned());
        self.add_object(path);
    }

    /// Notes that `path` exists: as a group, unless it is a dataset.
    pub fn add_object(&mut self, path: &str) {
        let itself = (!self.datasets.contains(path)).then_some(path);
        self.groups.extend(parents(path).chain(itself).map(str::to_owned));
    }
}
