//! Lists a Zarr store.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::codec::Statistics;
use crate::context::start_threads;
use crate::error::Result;
use crate::format::hdf5::statistics::Logged;
use crate::format::reading::contents::{Contents, Dataset, Fault};
use crate::format::reading::{Located, unreadable};
use crate::format::zarr::shard_ending_bytes;
use crate::layout::{Cells, Selection};
use crate::model::definition::Role;
use crate::read::{Member, Reader};
use crate::storage::fresh;

/// The size of one entry in a shard's index.
const SLOT_BYTES: u64 = 16;

/// Returns whether a file of this name describes a group or an array, for Zarr or for gpuwrite.
fn is_metadata(name: &[u8]) -> bool {
    [&b"zarr.json"[..], b".z", b"gpuwrite"].iter().any(|start| name.starts_with(start))
}

/// Returns the size of all files in a store, and the size of those that hold metadata.
fn measure_store(root: &Path) -> io::Result<(u64, u64)> {
    let (mut bytes, mut metadata_bytes) = (0, 0);
    let mut pending = vec![root.to_owned()];
    let mut seen = HashSet::new();
    while let Some(path) = pending.pop() {
        // A running job may remove a file meanwhile, and a link may lead nowhere.
        let Ok(found) = path.metadata() else { continue };
        if !found.is_dir() {
            bytes += found.len();
            if path.file_name().is_some_and(|name| is_metadata(name.as_encoded_bytes())) {
                metadata_bytes += found.len();
            }
        } else if seen.insert((found.dev(), found.ino()))
            && let Ok(entries) = path.read_dir()
        {
            for entry in entries {
                pending.push(entry?.path());
            }
        }
    }
    Ok((bytes, metadata_bytes))
}

impl Contents {
    pub fn of_zarr(path: &Path, with_chunks: bool) -> Result<Self> {
        let (reader, inode) =
            (Reader::without_context(path)?, fresh::metadata(path).map_err(unreadable)?.ino());
        let threads = start_threads(std::thread::available_parallelism().map_or(1, usize::from))?;
        let heading = reader.source().heading().clone();
        let mut contents = Self { inode, writer: heading.writer, steps: heading.steps, ..Self::default() };
        contents.metadata_bytes = (!with_chunks).then_some(0);
        reader.source().walk(|name, member| {
            let faults = member.and_then(|member| match member {
                Member::Dataset => contents.add_array(&reader, &name, &threads, with_chunks),
                _ => Ok(Vec::new()),
            });
            let faults = faults.unwrap_or_else(|error| vec![error.message().to_owned()]);
            let object = Some(if name.is_empty() { "/".into() } else { name });
            contents.faults.extend(faults.into_iter().map(|fault| Fault { object: object.clone(), fault }));
            Ok(())
        })?;
        if !with_chunks {
            // The store is measured last, after the listing has refreshed this host's view of its files.
            let (bytes, metadata_bytes) = measure_store(path).map_err(unreadable)?;
            contents.bytes = bytes;
            contents.add_metadata(Some(metadata_bytes));
        }
        Ok(contents)
    }

    /// Adds an array, and returns the faults of its shards.
    fn add_array(
        &mut self,
        reader: &Reader,
        name: &str,
        threads: &rayon::ThreadPool,
        keep: bool,
    ) -> Result<Vec<String>> {
        let mut dataset = Dataset::new(reader.source().describe(name)?);
        let located = reader.source().locate(&dataset, &[&Selection::whole(&dataset.shape)], threads)?;
        let grid = dataset.cells()?;
        for found in &located.chunks {
            dataset.add(&grid.origin(&grid.cell(found.number)), found.file, found.entry, keep);
        }
        if !keep && self.writer.is_some() {
            let known = reader.source().statistics(&dataset, &located)?;
            self.in_shards.insert(name.to_owned(), as_log(dataset.role, &grid, &located, &known));
        }
        if !keep && dataset.is_series() {
            let series = reader.dataset(name)?;
            let counts =
                || Some(reader.read_all::<i64>(&series).ok()?.iter().map(|&count| count as f64).collect());
            dataset.series = reader.read_all(&series).ok().or_else(counts);
        }
        if !keep && let Some(shard) = &dataset.shards {
            let slots = Cells::new(shard, &dataset.chunk).count();
            for file in &located.files {
                // Another program may put the index first, or give it no checksum.
                let ending = file.with_open(|file| Ok(shard_ending_bytes(file, slots).ok()));
                self.add_metadata(Some(ending.ok().flatten().unwrap_or(slots.saturating_mul(SLOT_BYTES))));
            }
        }
        dataset.files = located.files;
        self.datasets.push(dataset);
        Ok(located.faults)
    }
}

/// Returns the statistics of an array's chunks in the form of an HDF5 file's log. `known` has them by chunk
/// number.
fn as_log(role: Role, grid: &Cells, located: &Located, known: &HashMap<u64, Statistics>) -> Logged {
    let mut logged = Logged::default();
    if role != Role::Steps {
        logged.chunks = known.iter().map(|(&number, &found)| (number, found)).collect();
        return logged;
    }
    let per_step = grid.counts.iter().skip(1).product::<u64>().max(1);
    for step in located.chunks.chunk_by(|a, b| a.number / per_step == b.number / per_step) {
        let chunks = step.iter().map(|found| Some((found.number % per_step, *known.get(&found.number)?)));
        if let Some(chunks) = chunks.collect::<Option<BTreeMap<_, _>>>() {
            let number = step[0].number / per_step;
            logged
                .steps
                .insert(number, chunks.values().copied().fold(Statistics::default(), Statistics::and));
            logged.step_chunks.insert(number, chunks);
        }
    }
    logged
}
