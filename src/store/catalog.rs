//! Rank 0's side of a file. It hands out addresses at once, and queues all work on the metadata
//! for a thread of its own, so that neither indexing nor committing holds up the ranks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Tally};
use super::hdf5::Medium;
use super::index::Index;
use super::statistics::Note;
use super::{Checkpoint, ChunkList, Extent, FileOptions, Io, Names, Resume, Steps};
use crate::attribute::Attribute;
use crate::codec::{Budget, ChunkFormat, encode_fill};
use crate::definition::{Definition, Kind};
use crate::error::Result;
use crate::layout::Region;
use crate::profile::Stage;
use crate::report::Seconds;
use crate::signals::HeldBack;
use crate::worker::{Outcome, Worker, lock};

/// Ranges are aligned to stripes when they average this many, so that the gaps stay small.
const STRIPES_WORTH_ALIGNING: u64 = 8;

pub(crate) struct Catalog {
    // Fields are dropped in order: the thread ends before the file closes.
    thread: Worker,
    index: Arc<Mutex<Index>>,
    medium: Arc<Medium>,
    outcome: Outcome,
    progress: Arc<Progress>,
    names: Names,
    /// Those that this job has defined.
    defined: BTreeSet<String>,
    /// Those that grow with the steps, until this job defines them or begins a step.
    unclaimed: BTreeSet<String>,
    datasets: Vec<Entry>,
    io: Io,
    stripe: Option<u64>,
    size_before: u64,
}

#[derive(Default)]
struct Progress {
    /// The last checkpoint whose bytes all ranks have written.
    written: AtomicU64,
    /// The last that is committed, and the file's size then.
    committed: Mutex<(Checkpoint, u64)>,
    seconds: Mutex<Seconds>,
}

/// What all ranks need to know of a file that rank 0 has opened.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    path: Vec<u8>,
    lock: Option<Vec<u8>>,
    pub steps: Steps,
}

impl Opened {
    fn to_path(bytes: &[u8]) -> PathBuf {
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
    }

    pub fn path(&self) -> PathBuf {
        Self::to_path(&self.path)
    }

    pub fn lock(&self) -> Option<PathBuf> {
        self.lock.as_deref().map(Self::to_path)
    }
}

impl Catalog {
    pub(super) fn open(path: &Path, options: &FileOptions) -> Result<(Self, Opened)> {
        let _limit = HeldBack::file_size_signal();
        let (index, names, stripe) = Index::open(path, options)?;
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let opened = Opened {
            path: bytes(index.output.path()),
            lock: index.output.lock_path().map(bytes),
            steps: index.medium.blame(index.summary())?,
        };
        let size_before = if index.output.is_seen() { index.medium.space.end() } else { 0 };
        let committed = Mutex::new((Checkpoint { number: 0, steps: index.steps }, size_before));
        let catalog = Self {
            thread: Worker::start("gpuwrite-index")?,
            medium: index.medium.clone(),
            unclaimed: index.open_datasets().cloned().collect(),
            index: Arc::new(Mutex::new(index)),
            outcome: Outcome::default(),
            progress: Arc::new(Progress { committed, ..Progress::default() }),
            names,
            defined: BTreeSet::new(),
            datasets: Vec::new(),
            io: options.io,
            stripe,
            size_before,
        };
        Ok((catalog, opened))
    }

    /// Fails if any work that was queued has.
    pub(super) fn check(&self) -> Result<()> {
        self.outcome.check()
    }

    fn later(&self, job: impl FnOnce(&mut Index) -> Result<()> + Send + 'static) {
        let (index, progress) = (self.index.clone(), self.progress.clone());
        self.thread.submit(&self.outcome, move || {
            let (started, index, _stage) = (Instant::now(), &mut *lock(&index), Stage::begin("index"));
            let outcome = job(index);
            lock(&progress.seconds).index += started.elapsed().as_secs_f64();
            index.medium.blame(outcome)
        });
    }

    fn now<T>(&self, job: impl FnOnce(&mut Index) -> Result<T>) -> Result<T> {
        self.thread.wait();
        self.check()?;
        let _limit = HeldBack::file_size_signal();
        let outcome = job(&mut lock(&self.index));
        self.medium.blame(outcome)
    }

    /// Whether an earlier job left a dataset of this name that this one has not defined.
    fn inherits(&self, name: &str) -> bool {
        self.size_before > 0 && self.names.has_dataset(name) && !self.defined.contains(name)
    }

    /// Which of these are inherited. Fails if the others could not be added.
    pub fn survey(&self, wanted: &[Definition]) -> Result<Vec<bool>> {
        let mut names = self.names.clone();
        let check = |wanted: &Definition| match self.inherits(&wanted.name) {
            true => Ok(true),
            false => {
                names.add_definition(wanted).map(|_| false).map_err(|error| error.in_dataset(&wanted.name))
            }
        };
        wanted.iter().map(check).collect()
    }

    /// Adds a dataset, or finds it. Returns what it is, and if it was there, its rows of particles.
    ///
    /// Until the ranks are `prepared`, a codec that is a plugin changes nothing, and gives instead the
    /// format that they must prepare for. That is the file's, if it has the dataset.
    pub fn define(
        &mut self,
        wanted: Definition,
        budget: Budget,
        prepared: bool,
    ) -> Result<Result<(Definition, Option<u64>), ChunkFormat>> {
        let exists = self.inherits(&wanted.name);
        let stored = exists.then(|| self.now(|index| Entry::load(index, &wanted, budget))).transpose()?;
        let format = stored.as_ref().map_or(wanted.format, |entry| entry.definition.format);
        if format.codec.plugin().is_some() && !prepared {
            return Ok(Err(format));
        }
        let entry = if let Some(entry) = stored {
            entry
        } else {
            let needs_quantization = self.names.add_definition(&wanted)?;
            let definition = wanted.clone();
            self.later(move |index| index.define(&definition));
            if needs_quantization {
                self.later(|index| index.file()?.create_quantization());
            }
            Entry::new(wanted, 0)
        };
        let found = (entry.definition.clone(), exists.then_some(entry.rows.end));
        self.unclaimed.remove(&entry.definition.name);
        self.defined.insert(entry.definition.name.clone());
        self.datasets.push(entry);
        Ok(Ok(found))
    }

    pub fn set_attribute(&mut self, object: String, name: String, value: Attribute) -> Result<()> {
        self.names.add_object(&object)?;
        self.later(move |index| index.file()?.set_attribute(&object, &name, &value));
        Ok(())
    }

    pub fn write_scalar(&mut self, dataset: usize, mut value: Vec<u8>) {
        let entry = &mut self.datasets[dataset];
        let (name, summary) =
            (entry.definition.name.clone(), entry.definition.format.process(&mut value, false));
        let notes = entry.summarise(&[Region::whole(entry.definition.grid.counts)], &[summary]);
        self.later(move |index| index.dataset(&name)?.write_last(&value).and_then(|()| index.note(notes)));
    }

    /// Makes a dataset of particles `rows` long. `head` has the new rows that share a chunk with old ones.
    pub fn grow(&mut self, dataset: usize, rows: u64, mut head: Vec<u8>) {
        let entry = &mut self.datasets[dataset];
        entry.rows = entry.rows.end..rows;
        let Definition { name, format, .. } = entry.definition.clone();
        let elements = (head.len() / format.element_bytes) as u64;
        let statistics =
            format.process(&mut head, false).statistics.filled_to(elements, format.has_fill_value);
        self.later(move |index| {
            index.dataset(&name)?.set_length(rows)?;
            index.note(|step| Vec::from_iter((elements > 0).then_some(Note::Rows { name, step, statistics })))
        });
    }

    pub fn find(&self, dataset: usize, number: u64) -> Option<Extent> {
        self.datasets[dataset].stored.get(&number).copied()
    }

    /// Of each dataset's chunks that this job has stored or found.
    pub fn stored(&self) -> Vec<Tally> {
        self.datasets.iter().map(Entry::tally).collect()
    }

    /// Finds room for the ranks' batches, and queues their indexing. The batches follow each other
    /// from the address returned, each rounded up to the alignment returned, which is at least `page`.
    pub fn place(&mut self, batches: &[ChunkList], page: u64) -> Result<(u64, u64)> {
        let mean = batches.iter().map(ChunkList::bytes).sum::<u64>() / batches.len().max(1) as u64;
        let stripe = self.stripe.filter(|stripe| mean / STRIPES_WORTH_ALIGNING >= *stripe);
        let alignment = stripe.map_or(page, |stripe| stripe.next_multiple_of(page));
        let range = |chunks: &ChunkList| chunks.bytes().next_multiple_of(alignment);
        let bytes = batches.iter().map(range).sum();
        let base = self.medium.space.reserve(bytes, alignment);
        if self.io == Io::MpiIo {
            // On a full disk, Open MPI's collective write may hang or report success.
            let _limit = HeldBack::file_size_signal();
            self.medium.disk(false).preallocate(base, bytes)?;
        }
        let mut address = base;
        for chunks in batches {
            self.index_batch(chunks, address)?;
            address += range(chunks);
        }
        Ok((base, alignment))
    }

    fn index_batch(&mut self, chunks: &ChunkList, mut address: u64) -> Result<()> {
        let (mut sizes, mut summaries) = (&chunks.sizes[..], &chunks.summaries[..]);
        let mut work = Vec::with_capacity(chunks.cells.len());
        for (dataset, cells) in &chunks.cells {
            let count = cells.iter().map(Region::volume).sum::<u64>() as usize;
            let placed =
                self.enter(*dataset, cells, sizes.split_off(..count).unwrap_or_default(), &mut address)?;
            let entry = &mut self.datasets[*dataset];
            let notes = entry.summarise(cells, summaries.split_off(..count).unwrap_or_default());
            work.push((entry.definition.name.clone(), entry.definition.grid, placed, notes));
        }
        self.later(move |index| {
            for (name, grid, placed, notes) in work {
                let dataset = index.dataset(&name)?;
                placed
                    .into_iter()
                    .try_for_each(|(number, extent)| dataset.index_chunk(&grid.origin(number), extent))?;
                index.note(notes)?;
            }
            Ok(())
        });
        Ok(())
    }

    /// Enters one dataset's chunks, which lie from `address` on. Returns their numbers and places.
    fn enter(
        &mut self,
        dataset: usize,
        cells: &[Region],
        sizes: &[u32],
        address: &mut u64,
    ) -> Result<Vec<(u64, Extent)>> {
        let Entry { definition, stored, .. } = &mut self.datasets[dataset];
        let (mut placed, mut emptied) = (Vec::with_capacity(sizes.len()), Vec::new());
        for (cell, &size) in cells.iter().flat_map(|cells| cells.points()).zip(sizes) {
            let number = definition.grid.number(&cell);
            if size > 0 {
                placed.push((number, Extent { address: *address, size }));
                *address += u64::from(size);
            } else if stored.contains_key(&number) {
                emptied.push(number);
            }
        }
        if !emptied.is_empty() {
            // HDF5 cannot delete a chunk, so one that has become all fill must be stored.
            let (bytes, _limit) = (encode_fill(&definition.format)?, HeldBack::file_size_signal());
            for number in emptied {
                let address = self.medium.space.reserve(bytes.len() as u64, 1);
                self.medium.disk(false).write(address, &bytes)?;
                placed.push((number, Extent { address, size: bytes.len() as u32 }));
            }
        }
        stored.extend(placed.iter().copied());
        Ok(placed)
    }

    pub fn begin_step(&mut self) -> Result<()> {
        self.names.add_time()?;
        for name in std::mem::take(&mut self.unclaimed) {
            log::warn!("dataset \"{name}\" of the file has not been defined, so its new steps will be empty");
        }
        self.later(Index::begin_step);
        Ok(())
    }

    /// Ends a checkpoint after `change`, which flushes HDF5.
    fn seal(&self, number: u64, change: impl FnOnce(&mut Index) -> Result<()> + Send + 'static) {
        self.later(move |index| {
            change(index).map(|()| index.medium.seal(Checkpoint { number, steps: index.steps }, false))
        });
    }

    pub(super) fn seal_step(&mut self, number: u64, time: f64) {
        self.datasets.iter_mut().for_each(Entry::end_step);
        self.seal(number, move |index| index.end_step(time));
    }

    pub(super) fn seal_changes(&self, number: u64) {
        self.seal(number, Index::flush);
    }

    /// Where a step has not ended, all that has been placed must be in the file.
    pub(super) fn seal_last(&self, number: u64, in_step: bool) {
        self.seal(number, move |index| {
            if in_step {
                index.keep_steps(index.steps)?;
            }
            index.close()
        });
    }

    /// Drops steps as checkpoint `number`. All before it must be committed. Returns what is left:
    /// the steps, and each dataset's rows of particles.
    pub(super) fn resume(&mut self, number: u64, resume: Resume) -> Result<(Steps, Vec<u64>)> {
        let mut datasets = std::mem::take(&mut self.datasets);
        let steps = self.now(|index| {
            let keep = index.kept_by(resume)?;
            index.keep_steps(keep)?;
            index.medium.seal(Checkpoint { number, steps: keep }, true);
            for entry in datasets.iter_mut().filter(|entry| entry.definition.kind == Kind::Particles) {
                *entry = Entry {
                    finished: entry.finished,
                    ..Entry::load(index, &entry.definition, Budget(u64::MAX))?
                };
            }
            index.summary()
        });
        self.datasets = datasets;
        Ok((steps?, self.datasets.iter().map(|entry| entry.rows.end).collect()))
    }

    /// Starts to commit what is sealed, up to checkpoint `number`, whose bytes all ranks have written.
    pub(super) fn commit(&self, number: u64) {
        if self.progress.written.fetch_max(number, Ordering::AcqRel) >= number {
            return;
        }
        let (index, progress) = (self.index.clone(), self.progress.clone());
        self.thread.submit(&self.outcome, move || {
            // Where commits fall behind, this takes in all that have become due meanwhile.
            let (started, due) = (Instant::now(), progress.written.load(Ordering::Acquire));
            let _stage = Stage::begin("commit");
            if let Some(committed) = lock(&index).commit(due)? {
                *lock(&progress.committed) = committed;
            }
            lock(&progress.seconds).commit += started.elapsed().as_secs_f64();
            Ok(())
        });
    }

    pub(super) fn wait(&self) {
        self.thread.wait();
    }

    pub(super) fn committed(&self) -> Checkpoint {
        lock(&self.progress.committed).0
    }

    /// The bytes that this job's commits have added to the file, and the time that its metadata took.
    pub(super) fn totals(&self) -> (u64, Seconds) {
        (lock(&self.progress.committed).1 - self.size_before, *lock(&self.progress.seconds))
    }
}
