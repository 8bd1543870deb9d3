//! The list of a file's datasets, chunks and damage, from which `info` and `verify` work.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ChunkFile, ChunkLocation, Description, RecordedStatistics, StorageLayout};
use crate::error::Result;
use crate::model::definition::Role;

/// The part of a [`Source`](super::Source) that examines a whole file.
pub trait Inspect {
    /// Lists every dataset that the file itself holds, and goes on past any damage.
    fn list(&self, purpose: Purpose, threads: &rayon::ThreadPool) -> Result<Listing>;

    /// Returns whether another file has taken this one's name since it was opened.
    fn is_replaced(&self) -> Result<bool>;
}

/// What a listing is for, which decides what it collects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The listing measures the file's space, and has the recorded statistics. `with_chunks` also keeps the
    /// statistics of each chunk of each step.
    Describe { with_chunks: bool },
    /// The listing checks all metadata, and has the location of each chunk.
    Verify,
}

/// Damage outside the chunks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The damaged object, or `None` if the fault is in the file as a whole.
    pub object: Option<String>,
    pub fault: String,
}

pub struct Listing {
    pub purpose: Purpose,
    /// The version of the gpuwrite that wrote the file, and the number of its format.
    pub writer: Option<(String, u32)>,
    /// The number of parts and their folder, if the file is the main file of a set.
    pub parts: Option<(u32, PathBuf)>,
    pub datasets: Vec<ListedDataset>,
    pub faults: Vec<Fault>,
    /// The size of the file, or of all files of a set or a store, if the purpose is to describe it.
    pub bytes: u64,
    /// The part of `bytes` that describes or indexes the values, or `None` if it was not, or could not be,
    /// counted.
    pub metadata_bytes: Option<u64>,
    /// The reason why no dataset has statistics, if their record cannot be read.
    pub statistics_fault: Option<String>,
}

impl Listing {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            writer: None,
            parts: None,
            datasets: Vec::new(),
            faults: Vec::new(),
            bytes: 0,
            metadata_bytes: (purpose != Purpose::Verify).then_some(0),
            statistics_fault: None,
        }
    }

    /// Notes damage to the object at `path`.
    pub fn add_fault(&mut self, path: &str, fault: &str) {
        let object = if path.is_empty() { "/" } else { path };
        self.faults.push(Fault { object: Some(object.to_owned()), fault: fault.to_owned() });
    }

    /// Counts more metadata. An unknown amount makes the total unknown.
    pub fn add_metadata(&mut self, bytes: Option<u64>) {
        self.metadata_bytes =
            self.metadata_bytes.zip(bytes).map(|(so_far, more)| so_far.saturating_add(more));
    }
}

/// A dataset's description, and what is stored of the dataset.
pub struct ListedDataset {
    description: Description,
    /// Whether the elements only point to their values, which lie outside the chunks and have no checksum.
    pub points_to_heap: bool,
    /// The dataset's statistics, or `None` if the record does not name the dataset.
    pub statistics: Option<RecordedStatistics>,
    /// The first step of each stored chunk, if the dataset has steps.
    stored_steps: BTreeSet<u64>,
    pub stored_bytes: u64,
    /// The number of elements that lie in stored chunks. All other elements read as the fill value.
    pub covered_elements: u64,
    pub chunk_count: u64,
    /// The number of chunks that are indexed, but lie beyond the shape. No other field counts them.
    pub chunks_beyond: u64,
    /// The files that hold the dataset's chunks.
    pub files: Vec<Arc<dyn ChunkFile>>,
    /// The chunks, if the purpose is to verify them, each with its file's index in `files`.
    pub chunks: Vec<(usize, ChunkLocation)>,
    /// The origins of `chunks`, end to end.
    origins: Vec<u64>,
}

impl ListedDataset {
    pub fn new(description: Description) -> Self {
        Self {
            description,
            points_to_heap: false,
            statistics: None,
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

    /// Counts a chunk, whose first element is at `origin`, and adds it to `chunks` if `purpose` needs that.
    pub fn add_chunk(&mut self, origin: &[u64], file: usize, entry: ChunkLocation, purpose: Purpose) {
        if let (Role::Steps, [step, ..]) = (self.role, origin) {
            self.stored_steps.insert(*step);
        }
        self.chunk_count += 1;
        self.stored_bytes = self.stored_bytes.saturating_add(entry.size);
        let inside = |axis: usize| self.chunk[axis].min(self.shape[axis].saturating_sub(origin[axis]));
        let elements = (0..origin.len()).map(inside).fold(1, u64::saturating_mul);
        self.covered_elements = self.covered_elements.saturating_add(elements);
        if purpose == Purpose::Verify {
            self.chunks.push((file, entry));
            self.origins.extend_from_slice(origin);
        }
    }

    /// Adds the `share` of this dataset that lies in `file`, which is one of a set's parts.
    pub fn add_share(&mut self, share: Self, file: Arc<dyn ChunkFile>) {
        if share.shape.len() != self.shape.len() {
            return;
        }
        let place = self.files.len();
        self.files.push(file);
        self.chunks.extend(share.chunks.into_iter().map(|(_, entry)| (place, entry)));
        self.origins.extend(share.origins);
        self.stored_steps.extend(share.stored_steps);
        self.stored_bytes = self.stored_bytes.saturating_add(share.stored_bytes);
        self.covered_elements = self.covered_elements.saturating_add(share.covered_elements);
        self.chunk_count += share.chunk_count;
        self.chunks_beyond += share.chunks_beyond;
        if let Some(statistics) = share.statistics {
            self.statistics.get_or_insert_default().add_share(statistics);
        }
    }

    /// Returns whether any stored chunk has part of this step.
    pub fn stores_step(&self, step: u64) -> bool {
        self.layout != StorageLayout::Chunked
            || self.stored_steps.range(..=step).next_back().is_some_and(|first| step - first < self.chunk[0])
    }

    /// Returns the coordinates of the first element of `chunks[index]`.
    pub fn origin(&self, index: usize) -> &[u64] {
        &self.origins[index * self.shape.len()..][..self.shape.len()]
    }
}

impl Deref for ListedDataset {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}
