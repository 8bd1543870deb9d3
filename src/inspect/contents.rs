//! Lists a file's datasets and chunks, going on past whatever is damaged.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::filters::Pipeline;
use super::hdf5::{ElementType, Entry, Kind, Layout, Object, Outcome};
use crate::codec::Rounding;
use crate::error::{Error, Result};
use crate::store::hdf5::{Role, rounding, writer};

/// How often a listing that has faults is made again, if the file changes meanwhile.
const ATTEMPTS: usize = 20;
/// What HDF5 says of a file whose superblock has a writer's mark.
const MARKED: &str = "already open for write";

/// Damage outside the chunks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fault {
    /// None if it is the file as a whole.
    pub object: Option<String>,
    pub fault: String,
}

pub(super) struct Dataset {
    pub name: String,
    pub role: Role,
    /// None for a null dataspace.
    pub shape: Option<Vec<u64>>,
    pub element: ElementType,
    pub layout: Layout,
    pub has_fill_value: bool,
    pub rounding: Option<Rounding>,
    /// The values of our `time`, or of a ledger.
    pub series: Option<Vec<f64>>,
    /// Of a dataset with steps: the first step of each stored chunk.
    stored_steps: BTreeSet<u64>,
    pub stored_bytes: u64,
    pub chunk_count: u64,
    /// Chunks that are indexed, but lie beyond the shape. They count for nothing else.
    pub chunks_beyond: u64,
    /// The chunks and their origins, end to end, if they were asked for.
    pub entries: Vec<Entry>,
    origins: Vec<u64>,
}

pub(super) struct Contents {
    /// The file, just after it was listed.
    pub metadata: Metadata,
    /// The version and the format of the gpuwrite that made it.
    pub writer: Option<(String, u32)>,
    /// The committed steps, if it has our `time`.
    pub steps: Option<u64>,
    pub datasets: Vec<Dataset>,
    pub faults: Vec<Fault>,
}

pub(super) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the file: {cause}"))
}

fn unopenable(cause: String) -> Error {
    if cause.contains("signature not found") {
        Error::input("this is not an HDF5 or netCDF-4 file, or its start is damaged")
    } else if cause.contains(MARKED) {
        Error::input(
            "it is marked as open for writing; if its writer has died, `h5clear -s` removes the mark",
        )
    } else {
        Error::input(format!("the file's first metadata is damaged or cut short: {cause}"))
    }
}

impl Contents {
    pub fn read(path: &Path, with_chunks: bool) -> Result<Self> {
        let state = || {
            let found = path.metadata().map_err(unreadable)?;
            match found.is_file() {
                true => Ok((found.ino(), found.len(), found.mtime(), found.mtime_nsec())),
                false => Err(unreadable("it is not a regular file")),
            }
        };
        let first = state()?;
        std::fs::File::open(path).map_err(unreadable)?;
        let is_whole = |outcome: &Result<Self>| outcome.as_ref().is_ok_and(|found| found.faults.is_empty());
        let (mut before, mut outcome) = (first, Self::read_once(path, with_chunks, false));
        // A commit that lands during a listing can look like damage. Real damage stays.
        for _ in 1..ATTEMPTS {
            if is_whole(&outcome) {
                break;
            }
            // Longer than a tick of the clock that stamps files.
            std::thread::sleep(std::time::Duration::from_millis(20));
            let now = state()?;
            if std::mem::replace(&mut before, now) == now {
                break;
            }
            outcome = Self::read_once(path, with_chunks, true);
        }
        outcome
    }

    fn read_once(path: &Path, with_chunks: bool, growing: bool) -> Result<Self> {
        // HDF5's own SWMR writers mark a file, and record a length that it may not have yet.
        let (file, recorded) = match Object::open_file(path, false) {
            Err(cause) if cause.contains(MARKED) => {
                (Object::open_file(path, true).map_err(|_| unopenable(cause))?, 0)
            }
            opened => {
                let mut file = opened.map_err(unopenable)?;
                let recorded = file.recorded_length().map_err(unopenable)?;
                if growing {
                    drop(file);
                    file = Object::open_file(path, true).map_err(unopenable)?;
                }
                (file, recorded)
            }
        };
        let metadata = path.metadata().map_err(unreadable)?;
        let mut contents =
            Self { metadata, writer: None, steps: None, datasets: Vec::new(), faults: Vec::new() };
        if contents.metadata.len() < recorded {
            let fault =
                format!("the file is truncated: it has {} of {recorded} bytes", contents.metadata.len());
            contents.faults.push(Fault { object: None, fault });
        }
        // `time` commits last. Read first, it counts no step that another dataset will lack.
        let time = file.open(b"/time").ok().filter(|time| role(time) == Ok(Role::Time));
        contents.steps = time.as_ref().and_then(|time| time.extent().ok()??.0.first().copied());

        let (mut pending, mut seen) = (vec![Vec::new()], HashSet::new());
        while let Some(path) = pending.pop() {
            let name = if path.is_empty() { "/".into() } else { String::from_utf8_lossy(&path[1..]) };
            let mut visit = || {
                let object = file.open(if path.is_empty() { b"/" } else { &path })?;
                let (kind, identity) = object.identify()?;
                if !seen.insert(identity) {
                    return Ok(());
                }
                if path.is_empty() {
                    contents.writer = writer(&object.comment()?);
                }
                match kind {
                    Kind::Group => pending
                        .extend(object.members()?.iter().rev().map(|name| [&path[..], b"/", name].concat())),
                    Kind::Dataset => contents.add(&object, &name, with_chunks)?,
                    Kind::Other => {}
                }
                object.touch_attributes().map_err(|cause| format!("in its attributes: {cause}"))
            };
            if let Err(cause) = visit() {
                let fault = format!("its metadata is damaged: {cause}");
                contents.faults.push(Fault { object: Some(name.into_owned()), fault });
            }
        }
        contents.metadata = path.metadata().map_err(unreadable)?;
        Ok(contents)
    }

    /// Keeps the chunks that come before any damage in the index.
    fn add(&mut self, object: &Object, name: &str, with_chunks: bool) -> Outcome<()> {
        let (shape, limits) = object.extent()?.unzip();
        let (role, readable) = (role(object)?, object.as_dataset()?);
        // Ours are not compressed, so no sound one has more values than the file has bytes.
        let is_series = matches!(role, Role::Time | Role::Ledger)
            && matches!(shape.as_deref(), Some(&[length]) if length < self.metadata.len());
        let mut dataset = Dataset {
            name: name.to_owned(),
            role,
            has_fill_value: object.has_fill_value()?,
            rounding: rounding::recorded(&readable),
            series: is_series.then(|| readable.read_raw().ok()).flatten(),
            stored_steps: BTreeSet::new(),
            shape,
            element: object.element_type()?,
            layout: object.layout()?,
            stored_bytes: 0,
            chunk_count: 0,
            chunks_beyond: 0,
            entries: Vec::new(),
            origins: Vec::new(),
        };
        let outcome = match dataset.layout {
            Layout::Chunked { .. } => dataset.list_chunks(object, &limits.unwrap_or_default(), with_chunks),
            Layout::External | Layout::Virtual => Ok(()),
            Layout::Compact | Layout::Contiguous => {
                let (size, address) = object.storage();
                dataset.stored_bytes = size;
                if address.is_some_and(|address| address.saturating_add(size) > self.metadata.len()) {
                    let fault = "its values reach beyond the end of the file".into();
                    self.faults.push(Fault { object: Some(name.to_owned()), fault });
                }
                Ok(())
            }
        };
        self.datasets.push(dataset);
        outcome
    }
}

fn role(dataset: &Object) -> Outcome<Role> {
    Ok(Role::from_comment(&dataset.comment()?))
}

/// An extensible array counts chunks with the unlimited axis slowest, but `H5Dchunk_iter` turns
/// that count into coordinates as if the axes were in their own order. This undoes that.
fn correct_origin(origin: &mut [u64], chunk: &[u64], limits: &[u64], unlimited: usize) {
    let cells = |axis: usize| limits[axis].div_ceil(chunk[axis]).max(1);
    let mut number = (unlimited + 1..origin.len())
        .fold(origin[unlimited] / chunk[unlimited], |number, axis| {
            number.wrapping_mul(cells(axis)).wrapping_add(origin[axis] / chunk[axis])
        });
    for axis in (0..origin.len()).rev().filter(|&axis| axis != unlimited) {
        origin[axis] = number % cells(axis) * chunk[axis];
        number /= cells(axis);
    }
    origin[unlimited] = number.saturating_mul(chunk[unlimited]);
}

impl Dataset {
    fn list_chunks(&mut self, object: &Object, limits: &[u64], keep: bool) -> Outcome<()> {
        let (Layout::Chunked { shape: chunk, filters_edges, .. }, Some(shape)) = (&self.layout, &self.shape)
        else {
            return Ok(());
        };
        if chunk.len() != shape.len() || chunk.contains(&0) {
            return Err(format!("chunks of {chunk:?} do not suit shape {shape:?}"));
        }
        let unlimited = limits.iter().position(|&limit| limit == u64::MAX);
        let misplaced =
            unlimited.filter(|&axis| axis > 0 && object.is_indexed_by_extensible_array() == Ok(true));
        let listed = object.each_chunk(&mut |origin, mut entry| {
            if let Some(axis) = misplaced {
                correct_origin(origin, chunk, limits, axis);
            }
            if origin.iter().zip(shape).any(|(start, length)| start >= length) {
                self.chunks_beyond += 1;
                return;
            }
            if !filters_edges && (0..shape.len()).any(|axis| shape[axis] - origin[axis] < chunk[axis]) {
                entry.mask = u32::MAX;
            }
            self.stored_steps.extend(origin.first().filter(|_| self.role == Role::Steps));
            self.chunk_count += 1;
            self.stored_bytes = self.stored_bytes.saturating_add(entry.size);
            if keep {
                self.entries.push(entry);
                self.origins.extend_from_slice(origin);
            }
        });
        listed.map_err(|cause| format!("in its chunk index: {cause}"))
    }

    /// Whether any stored chunk has part of this step.
    pub fn stores_step(&self, step: u64) -> bool {
        let Layout::Chunked { shape, .. } = &self.layout else { return true };
        self.stored_steps.range(..=step).next_back().is_some_and(|first| step - first < shape[0])
    }

    /// The first element of `entries[index]`.
    pub fn origin(&self, index: usize) -> &[u64] {
        let rank = self.origins.len() / self.entries.len();
        &self.origins[index * rank..][..rank]
    }

    /// The uncompressed size of a box of its elements.
    pub fn bytes_of(&self, shape: &[u64]) -> Option<u64> {
        self.element
            .bytes
            .map(|bytes| shape.iter().fold(bytes, |bytes, &length| bytes.saturating_mul(length)))
    }

    pub fn pipeline(&self, format: Option<u32>) -> Pipeline {
        let (shape, filters) = match &self.layout {
            Layout::Chunked { shape, filters, .. } => (&shape[..], filters.clone()),
            _ => (&[][..], Vec::new()),
        };
        Pipeline {
            filters,
            elements: shape.iter().fold(1, |elements, &length| length.saturating_mul(elements)),
            element_bytes: self.element.bytes,
            ours: format == Some(1),
        }
    }
}
