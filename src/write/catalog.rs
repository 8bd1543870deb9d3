//! Rank 0's side of a file. The catalog answers the ranks at once, and queues all work on the metadata for a
//! thread of its own, so that neither indexing nor committing holds up the ranks.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::{Budget, ChunkFormat};
use crate::comm::Node;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::Hdf5File;
use crate::format::hdf5::statistics::Note;
use crate::format::hdf5::write::placing::Allocator;
use crate::format::writing::entry::{Change, Entry, Tally};
use crate::format::writing::metadata::{Found, Metadata};
use crate::format::writing::metadata_thread::MetadataThread;
use crate::format::writing::{FileOptions, Steps};
use crate::format::zarr;
use crate::format::zarr::write::Tree;
use crate::layout::{Dims, Region};
use crate::model::attribute::Attribute;
use crate::model::definition::{Definition, Kind};
use crate::model::names::Names;
use crate::model::resume::Resume;
use crate::report::Seconds;
use crate::storage::fresh::Caching;
use crate::storage::lock::{Lock, Ticket};
use crate::storage::target::{Paths, follow_links};
use crate::system::signals::HeldBack;

pub(crate) struct Catalog {
    pub(super) metadata: MetadataThread,
    /// The file-space allocator of an HDF5 file. A Zarr store has none.
    pub(crate) allocator: Option<Allocator>,
    pub(super) names: Names,
    /// The names of the datasets that this job has defined.
    defined: BTreeSet<String>,
    /// The names of the file's datasets that grow with the steps, and that this job has not defined. The set
    /// is emptied, with a warning for each name, when a step begins.
    unclaimed: BTreeSet<String>,
    pub(crate) datasets: Vec<Entry>,
    /// The file's size when it was opened, or None if the file is new. It is 0 for an existing Zarr store.
    pub(super) size_before: Option<u64>,
}

/// What all ranks need to know of a file that rank 0 has opened.
#[derive(Serialize, Deserialize)]
pub(super) struct Opened {
    pub paths: Paths,
    pub ticket: Ticket,
    /// A random number that only the job's ranks know, for the checksums of their receipts.
    pub secret: u64,
    pub steps: Steps,
    /// Whether commits wait for the disk.
    pub sync: bool,
    /// Whether the file is new, and takes the place of an old one.
    pub replaces: bool,
    pub is_continued: bool,
}

/// What all ranks need to know of a dataset that rank 0 has defined.
#[derive(Serialize, Deserialize)]
pub(crate) struct Defined {
    pub definition: Definition,
    /// The number of rows of particles that the dataset has already, or None if the dataset is new.
    pub rows: Option<u64>,
    /// The shape of a Zarr shard, counted in chunks.
    pub shard: Dims,
    /// The shape of the stored chunks, if they are so large that `definition` describes their sub-chunks.
    pub large: Option<Dims>,
}

/// Direct access to a file's metadata, for edits that datasets and attributes cannot express.
pub(crate) enum Container<'c> {
    Hdf5(&'c Hdf5File),
    Zarr(&'c mut Tree),
}

impl Catalog {
    pub(super) fn open(path: &Path, options: &FileOptions, node: Node) -> Result<(Self, Arc<Lock>, Opened)> {
        let _limit = HeldBack::file_size_signal();
        // Hosts that cache a shared file see each other's bytes only after a sync. In Zarr, hosts share no
        // file.
        let target = follow_links(path)?;
        let is_cached = || Caching::at(target.parent().unwrap_or(&target)).can_be_stale();
        let sync = options.sync || node.spans_machines() && !zarr::is_zarr(path) && is_cached();
        let (metadata, found) = Metadata::open(path, &FileOptions { sync, ..options.clone() })?;
        let Found { names, paths, lock, replaces, steps, growing, size, allocator } = found;
        let (ticket, is_continued) = (lock.ticket()?, size.is_some());
        let opened = Opened {
            paths,
            ticket,
            secret: crate::system::unique_number(),
            steps,
            sync,
            replaces,
            is_continued,
        };
        let catalog = Self {
            metadata: MetadataThread::start(metadata, steps.count, size.unwrap_or(0))?,
            allocator,
            names,
            defined: BTreeSet::new(),
            unclaimed: growing.into_iter().collect(),
            datasets: Vec::new(),
            size_before: size,
        };
        Ok((catalog, lock, opened))
    }

    pub fn is_zarr(&self) -> bool {
        self.allocator.is_none()
    }

    /// Fails if any queued work has failed.
    pub(super) fn check(&self) -> Result<()> {
        self.metadata.check()
    }

    pub(crate) fn later(&self, job: impl FnOnce(&mut Metadata) -> Result<()> + Send + 'static) {
        self.metadata.later(job);
    }

    /// Queues `job` for the metadata thread. The job runs only if the output is a Zarr store.
    pub(crate) fn in_tree(&self, job: impl FnOnce(&mut Tree) + Send + 'static) {
        self.later(|metadata| {
            if let Metadata::Zarr(tree) = metadata {
                job(tree);
            }
            Ok(())
        });
    }

    pub(super) fn now<T>(&self, job: impl FnOnce(&mut Metadata) -> Result<T>) -> Result<T> {
        self.metadata.now(job)
    }

    pub fn amend<T>(&self, edit: impl FnOnce(Container<'_>) -> Result<T>) -> Result<T> {
        self.now(|metadata| match metadata {
            Metadata::Hdf5(index) => edit(Container::Hdf5(index.file()?)),
            Metadata::Zarr(tree) => edit(Container::Zarr(tree)),
        })
    }

    /// Returns whether an earlier job left a dataset of this name that this job has not defined.
    pub(super) fn inherits(&self, name: &str) -> bool {
        self.size_before.is_some() && self.names.has_dataset(name) && !self.defined.contains(name)
    }

    fn check_suits(&self, wanted: &Definition) -> Result<()> {
        if self.is_zarr() { zarr::check_definition(wanted) } else { Ok(()) }
    }

    /// Returns, for each of the `wanted` datasets, whether it is inherited from an earlier job. Fails if any
    /// of them could not be continued or added.
    pub fn survey(&self, wanted: &[Definition]) -> Result<Vec<bool>> {
        let mut names = self.names.clone();
        let mut check = |wanted: &Definition| match self.inherits(&wanted.name) {
            true => names.continue_definition(wanted).map(|()| true),
            false => {
                if !self.is_zarr() && wanted.dims.is_empty() {
                    names.drop_dimensions_if_in_the_way(&wanted.name, None);
                }
                self.check_suits(wanted).and_then(|()| names.add_definition(wanted)).map(|_| false)
            }
        };
        wanted.iter().map(|wanted| check(wanted).map_err(|error| error.in_dataset(&wanted.name))).collect()
    }

    fn drop_dimensions_if_in_the_way(&mut self, object: &str, attribute: Option<&str>) {
        if !self.is_zarr() && self.names.drop_dimensions_if_in_the_way(object, attribute) {
            self.later(|metadata| match metadata {
                Metadata::Hdf5(index) => index.give_up_dimensions(),
                Metadata::Zarr(_) => Ok(()),
            });
        }
    }

    fn pass_on_axes(&mut self) {
        let axes = self.names.take_axes();
        if !axes.is_empty() {
            self.later(|metadata| metadata.set_axes(axes));
        }
    }

    /// Adds a dataset, or continues one that an earlier job left. An `adopted` dataset gets nothing but its
    /// chunks: in HDF5 the caller has created it, and in Zarr the caller will describe it.
    ///
    /// If the codec is a plugin and the ranks are not yet `prepared`, this call changes nothing. Its inner
    /// `Err` then gives the format that the ranks must prepare for, which is the file's format if the file
    /// has the dataset.
    pub fn define(
        &mut self,
        (mut wanted, mut shard): (Definition, Dims),
        budget: Budget,
        adopted: bool,
        prepared: bool,
    ) -> Result<Result<Defined, ChunkFormat>> {
        if self.is_zarr() {
            (wanted, shard) = zarr::write::shard_large_chunks(wanted, shard, budget);
        }
        let exists = !adopted && self.inherits(&wanted.name);
        let stored = match exists {
            true => Some(self.now(|metadata| metadata.load(&wanted, budget))?),
            false => self.check_suits(&wanted).map(|()| None)?,
        };
        let format = stored.as_ref().map_or(wanted.format, |entry| entry.definition.format);
        if format.codec.plugin().is_some() && !prepared {
            return Ok(Err(format));
        }
        let entry = stored.unwrap_or_else(|| Entry { shard, ..Entry::new(wanted, 0) });
        let definition = entry.definition.clone();
        if exists {
            self.names.continue_definition(&definition)?;
            self.later(move |metadata| metadata.set_geometry(&definition));
        } else if adopted {
            self.later(move |metadata| match metadata {
                Metadata::Hdf5(index) => index.reopen(&definition.name).map(drop),
                Metadata::Zarr(tree) => tree.add_array(&definition, shard),
            });
        } else {
            if definition.dims.is_empty() {
                self.drop_dimensions_if_in_the_way(&definition.name, None);
            }
            let needs_quantization = self.names.add_definition(&definition)?;
            self.later(move |metadata| metadata.define(&definition, shard, needs_quantization));
        }
        self.pass_on_axes();
        let (stored, rows) = (&entry.definition, exists.then_some(entry.rows.end));
        let large = (!stored.fits(budget)).then_some(stored.grid.chunk);
        let definition = if large.is_some() { stored.in_sub_chunks(budget) } else { stored.clone() };
        let defined = Defined { definition, rows, shard: entry.shard, large };
        self.unclaimed.remove(&entry.definition.name);
        self.defined.insert(entry.definition.name.clone());
        self.datasets.push(entry);
        Ok(Ok(defined))
    }

    pub fn create_group(&mut self, path: String) -> Result<()> {
        if self.names.has_dataset(&path) {
            return Err(Error::invalid(format!(
                "\"{path}\" is a dataset; choose another name for the group"
            )));
        }
        if self.is_zarr() {
            zarr::check_name(&path)?;
        }
        self.drop_dimensions_if_in_the_way(&path, None);
        self.names.add_object(&path)?;
        self.later(move |metadata| metadata.create_group(&path));
        Ok(())
    }

    pub fn set_attribute(&mut self, object: String, name: String, value: Attribute) -> Result<()> {
        self.names.check_attribute_value(&name, &value)?;
        self.drop_dimensions_if_in_the_way(&object, Some(&name));
        if self.is_zarr() { zarr::check_name(&object) } else { self.names.add_attribute(&object, &name) }?;
        self.names.add_object(&object)?;
        self.later(move |metadata| metadata.set_attribute(&object, &name, &value));
        Ok(())
    }

    pub fn write_scalar(&mut self, dataset: usize, mut value: Vec<u8>) {
        let entry = &mut self.datasets[dataset];
        let (name, summary) =
            (entry.definition.name.clone(), entry.definition.format.process(&mut value, false));
        let notes = entry.summarise(&[Region::whole(entry.definition.grid.counts)], &[summary]);
        self.later(move |metadata| {
            match metadata {
                Metadata::Hdf5(index) => {
                    index.dataset(&name)?.write_last(&value).and_then(|()| index.note(notes))?
                }
                Metadata::Zarr(tree) => tree.write_scalar(&name, value),
            }
            Ok(())
        });
    }

    /// Extends a dataset of particles to `rows` rows. `head` holds the new rows that share a chunk with old
    /// rows.
    pub fn grow(&mut self, dataset: usize, rows: u64, mut head: Vec<u8>) {
        let entry = &mut self.datasets[dataset];
        entry.rows = entry.rows.end..rows;
        let Definition { name, format, .. } = entry.definition.clone();
        let elements = (head.len() / format.element_bytes) as u64;
        let statistics =
            format.process(&mut head, false).statistics.filled_to(elements, format.has_fill_value);
        self.later(move |metadata| match metadata {
            Metadata::Hdf5(index) => {
                index.dataset(&name)?.set_length(rows)?;
                index.note(|step| {
                    Vec::from_iter((elements > 0).then_some(Note::Rows { name, step, statistics }))
                })
            }
            Metadata::Zarr(tree) => {
                tree.grow(&name, rows);
                Ok(())
            }
        });
    }

    /// Returns, for each dataset, the tally of the chunks that this job has stored or found. `changes` are
    /// the changes that the ranks have made without telling the catalog.
    pub(super) fn stored(&self, changes: impl Iterator<Item = (usize, Change)>) -> Vec<Tally> {
        let mut all: Vec<_> =
            self.datasets.iter().map(|entry| Change { added: entry.tally(), ..Change::default() }).collect();
        changes.for_each(|(dataset, change)| all[dataset] = all[dataset].and(change));
        all.into_iter().map(Change::net).collect()
    }

    pub fn begin_step(&mut self) -> Result<()> {
        self.names.add_time()?;
        for name in std::mem::take(&mut self.unclaimed) {
            log::warn!("dataset \"{name}\" of the file has not been defined, so its new steps will be empty");
        }
        self.later(Metadata::begin_step);
        self.pass_on_axes();
        Ok(())
    }

    pub(super) fn seal_step(&mut self, number: u64, time: f64) {
        self.datasets.iter_mut().for_each(Entry::end_step);
        self.later(move |metadata| metadata.seal(number, Some(time)));
    }

    pub(super) fn seal_changes(&self, number: u64) {
        self.later(move |metadata| metadata.seal(number, None));
    }

    /// Queues the sealing of the job's last epoch. If a step has not ended, every chunk that has been placed
    /// must be in the file already.
    pub(super) fn seal_last(&self, number: u64, in_step: bool) {
        self.later(move |metadata| metadata.seal_last(number, in_step));
    }

    /// Drops steps, and seals that change as epoch `number`. All earlier epochs must be committed. Returns
    /// the steps that are left, and each dataset's remaining rows of particles.
    pub(super) fn resume(&mut self, number: u64, resume: Resume) -> Result<(Steps, Vec<u64>)> {
        let mut datasets = std::mem::take(&mut self.datasets);
        let steps = self.now(|metadata| {
            let is_particles = |entry: &Entry| entry.definition.kind == Kind::Particles;
            // A refusal has to come before anything is dropped.
            for entry in datasets.iter().filter(|entry| is_particles(entry)) {
                metadata.load(&entry.definition, Budget(u64::MAX))?;
            }
            let steps = metadata.resume(number, resume)?;
            for entry in datasets.iter_mut().filter(|entry| is_particles(entry)) {
                *entry =
                    Entry { finished: entry.finished, ..metadata.load(&entry.definition, Budget(u64::MAX))? };
            }
            Ok(steps)
        });
        self.datasets = datasets;
        Ok((steps?, self.datasets.iter().map(|entry| entry.rows.end).collect()))
    }

    /// Returns the number of bytes that this job's commits have added to the file, and the time spent on
    /// metadata.
    pub(super) fn totals(&self) -> (u64, Seconds) {
        (self.metadata.committed().1 - self.size_before.unwrap_or(0), self.metadata.seconds())
    }
}
