//! Reads the datasets of a set's main file from the parts, so that their chunks reach our own decoders.
//!
//! A part is opened when a read first needs it. The ranks of a large job therefore open only the parts that
//! hold their own boxes.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use h5::LinkKind;

use super::{Hdf5Source, damaged};
use crate::codec::Statistics;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::attribute::read_numbers;
use crate::format::hdf5::set::SetRecord;
use crate::format::hdf5::set::folder::{in_part, part_name, unopenable};
use crate::format::hdf5::set::virtual_datasets::{ASSIGNMENT, chunks_path, map_path, name_in_parts};
use crate::format::reading::listing::{Fault, Inspect, ListedDataset, Listing};
use crate::format::reading::{
    ChunkFile, Description, Located, LocatedChunk, Source, StorageLayout, unreadable,
};
use crate::layout::{Assignment, MAX_DIMS, Region, Run, Selection};
use crate::model::definition::Role;
use crate::storage::{StoredFile, fresh};
use crate::system::lock;

/// The most parts that are held open. Any others are opened for each use, so that a set may have more parts
/// than a process may have open files.
const MOST_OPEN: usize = 256;
/// The most boxes into which a selection is cut for one part. Beyond that, listing the part's index is cheaper.
const MOST_PIECES: usize = 16;

/// The parts of one set.
pub(crate) struct Parts {
    /// The record of the main file, as it was when that file was opened.
    record: SetRecord,
    folder: PathBuf,
    open: Mutex<HashMap<u32, Arc<Hdf5Source>>>,
    /// The name that each path of the main file has in the parts, if it has one.
    names: Mutex<HashMap<String, Option<String>>>,
    assignments: Mutex<HashMap<String, Arc<Assignment>>>,
}

/// Returns the number of leading axes that a dataset's [`Assignment`] leaves out.
fn step_axes(dataset: &Description) -> usize {
    usize::from(dataset.role == Role::Steps)
}

/// Returns the elements of `selection` that lie in a box of `chunks`, which leaves out the first `skipped` axes.
fn clipped(selection: &Selection, chunk: &[u64], chunks: &Region, skipped: usize) -> Selection {
    let mut clipped = selection.clone();
    for (axis, (run, &length)) in clipped.0.iter_mut().zip(chunk).skip(skipped).enumerate() {
        let kept = run.within(chunks.start[axis], length).start..run.within(chunks.end(axis) - 1, length).end;
        *run = Run { start: run.start + kept.start * run.step, count: kept.end - kept.start, ..*run };
    }
    clipped
}

impl Parts {
    pub fn new(record: SetRecord, folder: PathBuf) -> Self {
        Self {
            record,
            folder,
            open: Mutex::default(),
            names: Mutex::default(),
            assignments: Mutex::default(),
        }
    }

    fn path(&self, number: u32) -> PathBuf {
        self.folder.join(part_name(number))
    }

    fn open_part(&self, number: u32) -> Result<Arc<Hdf5Source>> {
        if let Some(part) = lock(&self.open).get(&number) {
            return Ok(part.clone());
        }
        let path = self.path(number);
        let part = Hdf5Source::without_heading(&path);
        let mut part = part.map_err(|error| match fresh::metadata(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => unopenable(cause),
            _ => error,
        })?;
        self.record.check_not_behind(&self.record.identify(&part.file, number)?)?;
        part.read_heading()?;
        let part = Arc::new(part);
        let mut open = lock(&self.open);
        if open.len() < MOST_OPEN {
            open.insert(number, part.clone());
        }
        Ok(part)
    }

    /// Runs `work` on a part, and has any error name that part.
    fn with_part<T>(&self, number: u32, work: impl FnOnce(&Hdf5Source) -> Result<T>) -> Result<T> {
        self.open_part(number)
            .and_then(|part| work(&part))
            .map_err(|error| in_part(&self.path(number), error))
    }

    /// Returns the file from which the chunks of a `part` are read, once they have been located.
    fn chunk_file(&self, number: u32, part: &Hdf5Source) -> Result<Arc<dyn ChunkFile>> {
        Ok(match lock(&self.open).contains_key(&number) {
            true => part.stored.clone(),
            false => {
                Arc::new(StoredFile::closed(self.path(number), &part.file.metadata().map_err(unreadable)?))
            }
        })
    }

    /// Fails if any part is missing, or does not belong to the set.
    pub fn check_all(&self) -> Result<()> {
        (0..self.record.parts).try_for_each(|number| self.with_part(number, |_| Ok(())))
    }

    /// Describes the dataset that holds part 0's chunks of the dataset `name`. Part 0 has one for every name.
    pub fn describe(&self, name: &str) -> Result<Description> {
        self.with_part(0, |first| first.describe(&chunks_path(name)))
    }

    /// Returns the creation properties of the dataset that [`describe`](Self::describe) describes.
    pub fn properties(&self, name: &str) -> Result<h5::Properties> {
        self.with_part(0, |first| {
            first.with(|opening| opening.dataset(&chunks_path(name))?.properties().map_err(damaged))
        })
    }

    /// Returns the description of the dataset `name`, which the main file describes as `outer`.
    pub(super) fn complete(&self, name: &str, outer: &Description) -> Result<Description> {
        let Description { layout, chunk, pipeline, codec, needs_library, element, .. } =
            self.describe(name)?;
        let is_alike = chunk.len() == outer.shape.len() && element.dtype == outer.element.dtype;
        if !is_alike
            || layout != StorageLayout::Chunked
            || needs_library
            || chunk.len() > MAX_DIMS + step_axes(outer)
        {
            return Err(in_part(
                &self.path(0),
                Error::input("it holds another kind of dataset under this name"),
            ));
        }
        Ok(Description { layout, chunk, pipeline, codec, needs_library, ..outer.clone() })
    }

    /// Returns which part holds which chunk of the dataset `name`, or None if it has never been written. `ndim`
    /// does not count an axis of steps.
    pub fn assignment(&self, name: &str, ndim: usize) -> Result<Option<Arc<Assignment>>> {
        if let Some(known) = lock(&self.assignments).get(name) {
            return Ok(Some(known.clone()));
        }
        let path = map_path(name);
        let found = self.with_part(0, |first| {
            first.with_latest(|opening| {
                if opening.file.link(&path).map_err(damaged)?.is_some_and(|link| link.kind == LinkKind::Soft)
                {
                    return Ok(None);
                }
                let bytes = read_numbers::<u8>(&opening.file.open(&path).map_err(damaged)?, ASSIGNMENT);
                let parsed = bytes.and_then(|bytes| postcard::from_bytes::<Assignment>(&bytes).ok());
                let sound = parsed.filter(|assignment| assignment.is_sound(ndim, self.record.parts));
                sound
                    .map(|sound| Some(Arc::new(sound)))
                    .ok_or_else(|| Error::input("the map of the parts is damaged"))
            })
        })?;
        lock(&self.assignments).extend(found.clone().map(|found| (name.to_owned(), found)));
        Ok(found)
    }

    /// Works like [`Source::locate`], for the dataset `name`.
    pub(super) fn locate(
        &self,
        name: &str,
        dataset: &Description,
        wanted: &[&Selection],
        threads: &rayon::ThreadPool,
    ) -> Result<Located> {
        let skipped = step_axes(dataset);
        let mut located = Located::default();
        let Some(assignment) = self.assignment(name, dataset.shape.len() - skipped)? else {
            return Ok(located);
        };
        let mut shares = BTreeMap::<u32, Vec<Selection>>::new();
        for &selection in wanted.iter().filter(|selection| selection.elements() > 0) {
            let touched = Region::from_bounds(dataset.shape.len() - skipped, |axis| {
                let (Run { start, step, count }, chunk) =
                    (selection.0[skipped + axis], dataset.chunk[skipped + axis]);
                (start / chunk, (start + (count - 1) * step) / chunk + 1)
            });
            let mut pieces = assignment.pieces(&touched);
            pieces.sort_by_key(|piece| piece.0);
            for pieces in pieces.chunk_by(|a, b| a.0 == b.0) {
                let clip = |piece: &(u32, Region)| clipped(selection, &dataset.chunk, &piece.1, skipped);
                let clipped = match pieces.len() > MOST_PIECES {
                    true => vec![selection.clone()],
                    false => pieces.iter().map(clip).filter(|clipped| clipped.elements() > 0).collect(),
                };
                if !clipped.is_empty() {
                    shares.entry(pieces[0].0).or_default().extend(clipped);
                }
            }
        }
        let inner = Description { name: chunks_path(name), ..dataset.clone() };
        for (number, share) in shares {
            self.with_part(number, |part| {
                let found = part.locate(&inner, &Vec::from_iter(&share), threads)?;
                let file = located.files.len();
                located.chunks.extend(found.chunks.into_iter().map(|chunk| LocatedChunk { file, ..chunk }));
                self.chunk_file(number, part).map(|file| located.files.push(file))
            })?;
        }
        Ok(located.sorted())
    }

    /// Works like [`Source::statistics`], for the dataset `name`.
    pub(super) fn statistics(
        &self,
        name: &str,
        dataset: &Description,
        located: &Located,
    ) -> Result<HashMap<u64, Statistics>> {
        let skipped = step_axes(dataset);
        let mut all = HashMap::new();
        let Some(assignment) = self.assignment(name, dataset.shape.len() - skipped)? else { return Ok(all) };
        let grid = dataset.grid()?;
        let mut shares = BTreeMap::<u32, Located>::new();
        for chunk in &located.chunks {
            shares
                .entry(assignment.part_of(&grid.coords(chunk.number)[skipped..]))
                .or_default()
                .chunks
                .push(*chunk);
        }
        let inner = Description { name: chunks_path(name), ..dataset.clone() };
        for (number, share) in shares {
            all.extend(self.with_part(number, |part| part.statistics(&inner, &share))?);
        }
        Ok(all)
    }
}

impl Hdf5Source {
    /// Returns the parts of the set, if this file is the main file of one.
    pub fn parts(&self) -> Option<&Parts> {
        self.parts.as_deref()
    }

    /// Returns the parts, and the name under which they hold the dataset at `path`, if they do.
    pub fn in_parts(&self, path: &str) -> Result<Option<(&Parts, String)>> {
        let Some(parts) = self.parts() else { return Ok(None) };
        let mut names = lock(&parts.names);
        if !names.contains_key(path) {
            let find = |opening: &mut super::Opening| {
                name_in_parts(opening.dataset(path)?, &parts.record.folder).map_err(damaged)
            };
            names.insert(path.to_owned(), self.with(find)?);
        }
        Ok(names[path].clone().map(|name| (parts, name)))
    }

    /// Runs `work` on a set while no commit changes the values of a fixed dataset. The parts apply such a commit
    /// one after another, so `work` could find some of them old and some new.
    pub(super) fn between_rewrites<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let last_rewrite = || {
            // Renewing the stamp drops any stale pages of the file.
            self.with_latest(|_| Ok(()))?;
            // A file that another program has open for writing has no journal that counts.
            let pending = SetRecord::pending(&self.file).unwrap_or_default();
            let applied = SetRecord::read(&self.file)?.map(|record| record.rewritten);
            Result::<_>::Ok(
                Some(applied).filter(|_| pending.is_none_or(|next| Some(next.rewritten) <= applied)),
            )
        };
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Some(before) = last_rewrite()? {
                let outcome = work();
                if last_rewrite()? == Some(before) {
                    return outcome;
                }
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Err(Error::input(
            "a commit that changes fixed datasets has not reached all parts; if its job has died, run `gpuwrite recover`",
        ))
    }

    /// Adds the chunks, the sizes and the damage of all parts to the `listing` of a main file.
    pub(super) fn list_parts(&self, listing: &mut Listing, threads: &rayon::ThreadPool) {
        let Some(parts) = self.parts() else { return };
        listing.parts = Some((parts.record.parts, parts.folder.clone()));
        let mut places = HashMap::new();
        let mut faults = Vec::new();
        let virtual_datasets = listing.datasets.iter_mut().enumerate();
        for (place, dataset) in
            virtual_datasets.filter(|(_, dataset)| dataset.layout == StorageLayout::Virtual)
        {
            let mut complete = || {
                let Some((_, name)) = self.in_parts(&dataset.name)? else { return Ok(()) };
                let mut description = parts.complete(&name, dataset)?;
                parts.assignment(&name, description.shape.len() - step_axes(&description))?;
                description.pipeline.ours = true;
                let statistics = dataset.statistics.take();
                *dataset = ListedDataset::new(description);
                dataset.statistics = statistics;
                places.insert(chunks_path(&name), place);
                Result::<()>::Ok(())
            };
            if let Err(error) = complete() {
                faults.push(Fault { object: Some(dataset.name.clone()), fault: error.message().to_owned() });
            }
        }
        for number in 0..parts.record.parts {
            let listed = parts.with_part(number, |part| {
                Ok((part.list(listing.purpose, threads)?, parts.chunk_file(number, part)?))
            });
            let (found, file) = match listed {
                Ok(listed) => listed,
                Err(error) => {
                    listing.faults.push(Fault { object: None, fault: error.message().to_owned() });
                    continue;
                }
            };
            let name_part =
                |text: &str| in_part(&parts.path(number), Error::input(text)).message().to_owned();
            listing
                .faults
                .extend(found.faults.into_iter().map(|one| Fault { fault: name_part(&one.fault), ..one }));
            if let Some(fault) = found.statistics_fault {
                listing.statistics_fault.get_or_insert_with(|| name_part(&fault));
            }
            listing.bytes += found.bytes;
            listing.add_metadata(found.metadata_bytes);
            for share in found.datasets {
                if let Some(&place) = places.get(&share.name) {
                    listing.datasets[place].add_share(share, file.clone());
                }
            }
        }
        listing.faults.extend(faults);
    }
}
