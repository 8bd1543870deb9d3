//! What a file holds.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Dataset};
use super::count;
use super::filters::Filter;
use super::hdf5::Layout;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::store::hdf5::Role;

/// What a file holds. It displays as `gpuwrite info` does, and serialises as its `--json`.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Info(FileInfo);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct FileInfo {
    file: String,
    writer: Option<String>,
    format: Option<u32>,
    file_bytes: u64,
    /// The committed ones.
    steps: Option<u64>,
    datasets: Vec<DatasetInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct DatasetInfo {
    name: String,
    kind: Role,
    shape: Option<Vec<u64>>,
    dtype: String,
    layout: String,
    chunks: Option<Vec<u64>>,
    codec: String,
    filters: Vec<String>,
    bytes: Option<u64>,
    stored_bytes: u64,
    ratio: Option<f64>,
    chunks_stored: u64,
    chunks_beyond_shape: u64,
    steps: Option<u64>,
    uncommitted_steps: u64,
}

/// Lists the datasets of any HDF5 file, with their shapes, types, chunks, codecs, sizes and steps.
///
/// Collective: rank 0 reads the metadata, and every rank gets the result. It reads no values.
///
/// # Errors
/// If the file cannot be read, is not HDF5, is truncated, or has damaged metadata.
pub fn info(group: &dyn Group, path: impl AsRef<Path>) -> Result<Info> {
    let path = path.as_ref();
    let describe = || FileInfo::new(path, Contents::read(path, false)?);
    let found = group.if_same("describing a file", Ok(path.as_os_str().as_encoded_bytes()), describe);
    found.map(Info).map_err(|error| error.in_file(path))
}

impl FileInfo {
    fn new(path: &Path, contents: Contents) -> Result<Self> {
        if let Some(first) = contents.faults.first() {
            let object = first.object.as_ref().map(|name| format!("\"{name}\": ")).unwrap_or_default();
            return Err(Error::input(format!("{object}{}; `gpuwrite verify` lists all damage", first.fault)));
        }
        let lengths: HashMap<&str, u64> = (contents.datasets.iter())
            .filter_map(|dataset| Some((&dataset.name[..], *dataset.shape.as_ref()?.first()?)))
            .collect();
        let describe = |dataset: &Dataset| {
            let steps = match dataset.role {
                Role::Fixed | Role::Quantization => None,
                Role::Particles => lengths.get(&format!("{}_count", dataset.name)[..]),
                Role::Steps | Role::Ledger | Role::Time => lengths.get(&dataset.name[..]),
            };
            DatasetInfo::new(dataset, steps.copied(), contents.steps.unwrap_or(0))
        };
        Ok(Self {
            file: path.display().to_string(),
            writer: contents.writer.as_ref().map(|(version, _)| format!("gpuwrite {version}")),
            format: contents.writer.as_ref().map(|&(_, format)| format),
            file_bytes: contents.metadata.len(),
            steps: contents.steps,
            datasets: contents.datasets.iter().map(describe).collect(),
        })
    }
}

impl DatasetInfo {
    fn new(dataset: &Dataset, steps: Option<u64>, committed: u64) -> Self {
        let (layout, chunks, filters) = match &dataset.layout {
            Layout::Chunked { shape, filters, .. } => ("chunked", Some(shape.clone()), &filters[..]),
            Layout::Compact => ("compact", None, &[][..]),
            Layout::Contiguous => ("contiguous", None, &[][..]),
            Layout::External => ("external", None, &[][..]),
            Layout::Virtual => ("virtual", None, &[][..]),
        };
        let codec = filters.iter().rfind(|filter| matches!(filter, Filter::Deflate | Filter::Lacking(_)));
        let bytes = dataset.shape.as_ref().map_or(Some(0), |shape| dataset.bytes_of(shape));
        Self {
            name: dataset.name.clone(),
            kind: dataset.role,
            shape: dataset.shape.clone(),
            dtype: dataset.element.name.clone(),
            layout: layout.into(),
            chunks,
            codec: codec.map_or("none".into(), Filter::to_string),
            filters: filters.iter().map(Filter::to_string).collect(),
            bytes,
            stored_bytes: dataset.stored_bytes,
            ratio: bytes
                .filter(|_| dataset.stored_bytes > 0)
                .map(|bytes| bytes as f64 / dataset.stored_bytes as f64),
            chunks_stored: dataset.chunk_count,
            chunks_beyond_shape: dataset.chunks_beyond,
            steps,
            uncommitted_steps: steps.unwrap_or(0).saturating_sub(committed),
        }
    }

    fn row(&self) -> [String; 8] {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        [
            self.name.replace(char::is_control, "\u{fffd}"),
            self.dtype.clone(),
            or_dash(self.shape.as_ref().map(|shape| format!("{shape:?}"))),
            self.chunks.as_ref().map_or_else(|| self.layout.clone(), |chunks| format!("{chunks:?}")),
            if self.filters.is_empty() { "none".into() } else { self.filters.join("+") },
            ByteSize(self.stored_bytes).to_string(),
            or_dash(self.ratio.map(|ratio| format!("{ratio:.2}"))),
            or_dash(self.steps.map(|steps| steps.to_string())),
        ]
    }
}

impl fmt::Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(info) = self;
        writeln!(f, "file      {}, {}", info.file, ByteSize(info.file_bytes))?;
        match info.writer.as_ref().zip(info.format) {
            Some((writer, format)) => write!(f, "writer    {writer}, format {format}")?,
            None => write!(f, "writer    not gpuwrite")?,
        }
        if let Some(steps) = info.steps {
            write!(f, "\nsteps     {steps} committed")?;
        }
        for dataset in info.datasets.iter().filter(|dataset| dataset.uncommitted_steps > 0) {
            let ahead = count(dataset.uncommitted_steps, "step");
            write!(f, "\nnote      {} is {ahead} ahead of the last commit", dataset.name)?;
        }
        if info.datasets.is_empty() {
            return write!(f, "\ndatasets  none");
        }
        let titles =
            ["dataset", "type", "shape", "chunks", "codec", "stored", "ratio", "steps"].map(String::from);
        let rows: Vec<_> =
            std::iter::once(titles).chain(info.datasets.iter().map(DatasetInfo::row)).collect();
        let columns = if info.datasets.iter().any(|dataset| dataset.steps.is_some()) { 8 } else { 7 };
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns).map(|column| widest(column).min(80)).collect();
        writeln!(f)?;
        for row in &rows {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                match column {
                    0 => write!(f, "\n{cell:width$}")?,
                    1..5 => write!(f, "  {cell:width$}")?,
                    _ => write!(f, "  {cell:>width$}")?,
                }
            }
        }
        Ok(())
    }
}
