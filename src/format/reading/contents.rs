//! Lists a file's datasets and chunks, and goes on past any damage.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Description, Entry, Layout, unreadable};
use crate::error::Result;
use crate::format::hdf5::statistics;
use crate::format::hdf5::statistics::Logged;
use crate::model::definition::Role;
use crate::storage::{StoredFile, fresh};

/// Damage outside the chunks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    /// The damaged object, or `None` if the fault is in the file as a whole.
    pub object: Option<String>,
    pub fault: String,
}

pub(crate) struct Dataset {
    description: Description,
    /// The values, if this is gpuwrite's `time` or an offset or count array.
    pub series: Option<Vec<f64>>,
    /// The first step of each stored chunk, if the dataset has steps.
    stored_steps: BTreeSet<u64>,
    pub stored_bytes: u64,
    /// The number of elements that lie in stored chunks. All other elements read as the fill value.
    pub covered_elements: u64,
    pub chunk_count: u64,
    /// The number of chunks that are indexed, but lie beyond the shape. No other field counts them.
    pub chunks_beyond: u64,
    /// The files that hold the dataset's chunks, in a Zarr store.
    pub files: Vec<Arc<StoredFile>>,
    /// The chunks, if they were asked for, each with its file's index in `files`.
    pub chunks: Vec<(usize, Entry)>,
    /// The origins of `chunks`, end to end.
    origins: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Contents {
    /// The HDF5 file, or `None` for a Zarr store.
    pub file: Option<Arc<File>>,
    /// The file's size just after it was listed. For a Zarr store, this is the size of all its files, or 0 if
    /// its chunks were asked for.
    pub bytes: u64,
    /// The part of `bytes` that describes or indexes the values, or `None` if it was not, or could not be,
    /// counted.
    pub metadata_bytes: Option<u64>,
    pub inode: u64,
    /// The version of the gpuwrite that wrote the file, and the number of its format.
    pub writer: Option<(String, u32)>,
    /// The number of committed steps, if the file has gpuwrite's `time`.
    pub steps: Option<u64>,
    pub datasets: Vec<Dataset>,
    pub faults: Vec<Fault>,
    /// The statistics in a store's shards, unless its chunks were asked for.
    pub in_shards: HashMap<String, Logged>,
}

impl Contents {
    pub fn read(path: &Path, with_chunks: bool) -> Result<Self> {
        match fresh::metadata(path).map_err(unreadable)?.is_dir() {
            true => Self::of_zarr(path, with_chunks),
            false => Self::of_hdf5(path, with_chunks),
        }
    }

    /// Counts more metadata. An unknown amount makes the total unknown.
    pub fn add_metadata(&mut self, bytes: Option<u64>) {
        self.metadata_bytes =
            self.metadata_bytes.zip(bytes).map(|(so_far, more)| so_far.saturating_add(more));
    }

    /// Returns the statistics of each dataset, by its name. A file's log is read after its metadata, so that
    /// the log has every step that was committed by then.
    pub fn statistics(&mut self, with_step_chunks: bool) -> Result<HashMap<String, Logged>> {
        match &self.file {
            Some(file) => statistics::read(file, with_step_chunks),
            None => Ok(std::mem::take(&mut self.in_shards)),
        }
    }
}

impl Dataset {
    pub fn new(description: Description) -> Self {
        Self {
            description,
            series: None,
            stored_steps: BTreeSet::new(),
            stored_bytes: 0,
            covered_elements: 0,
            chunk_count: 0,
            chunks_beyond: 0,
            files: Vec::new(),
            chunks: Vec::new(),
            origins: Vec::new(),
        }
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().copied().fold(1, u64::saturating_mul)
    }

    pub fn is_series(&self) -> bool {
        matches!(self.role, Role::Time | Role::OffsetOrCount) && self.shape.len() == 1
    }

    /// Counts a chunk, and with `keep` also adds it to `chunks`.
    pub fn add(&mut self, origin: &[u64], file: usize, entry: Entry, keep: bool) {
        self.stored_steps.extend(origin.first().filter(|_| self.description.role == Role::Steps));
        self.chunk_count += 1;
        self.stored_bytes = self.stored_bytes.saturating_add(entry.size);
        let inside = |axis: usize| self.chunk[axis].min(self.shape[axis].saturating_sub(origin[axis]));
        let elements = (0..origin.len()).map(inside).fold(1, u64::saturating_mul);
        self.covered_elements = self.covered_elements.saturating_add(elements);
        if keep {
            self.chunks.push((file, entry));
            self.origins.extend_from_slice(origin);
        }
    }

    /// Returns whether any stored chunk has part of this step.
    pub fn stores_step(&self, step: u64) -> bool {
        self.layout != Layout::Chunked
            || self.stored_steps.range(..=step).next_back().is_some_and(|first| step - first < self.chunk[0])
    }

    /// Returns the coordinates of the first element of `chunks[index]`.
    pub fn origin(&self, index: usize) -> &[u64] {
        &self.origins[index * self.shape.len()..][..self.shape.len()]
    }

    /// Returns the file that holds `chunks[index]`, in a Zarr store.
    pub fn file_of(&self, index: usize) -> Option<&StoredFile> {
        self.files.get(self.chunks[index].0).map(Arc::as_ref)
    }
}

impl Deref for Dataset {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}
