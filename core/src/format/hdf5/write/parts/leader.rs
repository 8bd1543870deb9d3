//! A leader's side of one part: the allocator, the records of the chunks, and the work that it gives the part's
//! metadata thread.

use std::ops::Range;
use std::path::PathBuf;

use super::index::Lengths;
use super::shares::SharedDataset;
use crate::codec::Budget;
use crate::error::Result;
use crate::format::hdf5::set::folder::in_part;
use crate::format::hdf5::write::metadata::Hdf5Metadata;
use crate::format::hdf5::write::placing::Allocator;
use crate::format::writing::{Committer, DatasetRecord, Epoch, Metadata, MetadataThread};
use crate::layout::Assignment;
use crate::model::definition::{Kind, Role};
use crate::model::steps::{Arrays, Timeline};
use crate::storage::FileOptions;

/// The reason for which an epoch ends.
#[derive(Clone)]
pub(super) enum Ending {
    Changes,
    Step,
    /// The job ends, and any step that is open is dropped.
    Job(Lengths),
}

pub(super) struct LedPart {
    pub number: u32,
    path: PathBuf,
    pub thread: MetadataThread,
    pub allocator: Allocator,
    /// The record of each dataset that the job has defined. It has chunks only if the part holds a share.
    pub records: Vec<DatasetRecord>,
    /// Whether the part holds a share of each of those datasets.
    holds: Vec<bool>,
    size_before: u64,
}

impl LedPart {
    pub fn start(number: u32, part: Hdf5Metadata, options: &FileOptions) -> Result<Self> {
        let path = part.output.target().to_owned();
        let size_before = if part.output.is_seen() { part.backing_store.space.end() } else { 0 };
        let committer =
            Committer { metadata: Box::new(part), timeline: Timeline::default(), hooks: Vec::new() };
        let thread = MetadataThread::start(committer, 0, size_before)?;
        let allocator = Allocator::new(&thread, options)?;
        Ok(Self { number, path, thread, allocator, records: Vec::new(), holds: Vec::new(), size_before })
    }

    fn later(&self, job: impl FnOnce(&mut Hdf5Metadata) -> Result<()> + Send + 'static) {
        self.thread.later(|committer| job(committer.metadata_as()?));
    }

    fn now<T>(&self, job: impl FnOnce(&mut Hdf5Metadata) -> Result<T>) -> Result<T> {
        self.thread.now(|committer| job(committer.metadata_as()?)).map_err(|error| in_part(&self.path, error))
    }

    /// Adds the dataset with the next index, of which the part has no share so far.
    pub fn define(&mut self, dataset: &SharedDataset) {
        self.records.push(DatasetRecord::new(dataset.share.clone(), dataset.rows));
        self.holds.push(false);
    }

    /// Creates the part's share of a dataset, unless the part has one.
    pub fn add_share(&mut self, index: usize, dataset: &SharedDataset, role: Role) {
        if !std::mem::replace(&mut self.holds[index], true) {
            let (name, share, rows) = (dataset.name.clone(), dataset.share.clone(), dataset.rows);
            self.later(move |part| {
                part.add_share(&name, &share, role)?;
                if share.kind == Kind::Particles { part.grow(&share.name, rows) } else { Ok(()) }
            });
        }
    }

    /// Makes the part's share anew, if it has one, for a dataset without values that has got other chunks.
    pub fn change_chunks(&mut self, index: usize, dataset: &SharedDataset) {
        self.records[index] = DatasetRecord::new(dataset.share.clone(), 0);
        if std::mem::take(&mut self.holds[index]) {
            let name = dataset.name.clone();
            self.later(move |part| part.remove_share(&name));
            self.add_share(index, dataset, Role::of(dataset.share.kind));
            // Readers can reach the share before its map is in place, so it must not start with the open step.
            self.later(Hdf5Metadata::flush);
        }
    }

    /// Takes up the share of a dataset as the file has it now.
    pub fn continue_share(&mut self, index: usize, dataset: &SharedDataset) -> Result<()> {
        let found = self.now(|part| part.continue_dataset(&dataset.share, Budget(u64::MAX)))?;
        self.records[index] = DatasetRecord { finished: self.records[index].finished, ..found };
        self.holds[index] = true;
        Ok(())
    }

    /// Creates the map of a dataset that has just got its `assignment`, while `steps` steps have ended.
    pub fn add_map(&self, dataset: &SharedDataset, role: Role, assignment: Assignment, steps: u64) {
        let (name, share, grid) = (dataset.name.clone(), dataset.share.clone(), dataset.divided_grid());
        let length = match share.kind {
            Kind::Fixed => None,
            Kind::Steps => Some(steps),
            Kind::Particles => Some(dataset.ended_rows),
        };
        self.later(move |part| part.add_map((&name, role), &share, (&grid, &assignment), length));
    }

    /// Makes the shares with steps of these `datasets` long enough for the step after the first `steps`.
    pub fn open_step(&self, datasets: impl Iterator<Item = usize>, steps: u64) {
        let shares = datasets.map(|index| &self.records[index].definition);
        let mut names =
            Vec::from_iter(shares.filter(|share| share.kind == Kind::Steps).map(|share| share.name.clone()));
        names.dedup();
        if !names.is_empty() {
            self.later(move |part| names.iter().try_for_each(|name| part.grow(name, steps + 1)));
        }
    }

    /// Extends a dataset of particles to the end of `rows`.
    pub fn grow(&mut self, index: usize, rows: Range<u64>) {
        let record = &mut self.records[index];
        record.rows = rows.clone();
        let name = record.definition.name.clone();
        if self.holds[index] {
            self.later(move |part| part.grow(&name, rows.end));
        }
    }

    pub fn seal(&mut self, epoch: Epoch, ending: Ending) {
        if let Ending::Step = ending {
            self.records.iter_mut().for_each(DatasetRecord::end_step);
        }
        self.later(move |part| {
            match ending {
                Ending::Changes => part.flush()?,
                Ending::Step => part.end_step_of_part(epoch.steps)?,
                Ending::Job(lengths) => part.cut_part(&lengths).and_then(|_| part.close())?,
            }
            part.seal(epoch, false);
            Ok(())
        });
    }

    /// Drops the steps that the main file has dropped by epoch `number`. `datasets` have their remaining rows.
    pub fn drop_steps(&mut self, lengths: &Lengths, number: u64, datasets: &[SharedDataset]) -> Result<()> {
        self.now(|part| part.drop_steps_of_part(lengths, number))?;
        for (index, dataset) in
            datasets.iter().enumerate().filter(|(_, found)| found.share.kind == Kind::Particles)
        {
            match self.holds[index] {
                true => self.continue_share(index, dataset)?,
                false => self.records[index].rows = dataset.rows..dataset.rows,
            }
        }
        Ok(())
    }

    /// Returns the number of bytes that this job's commits have added to the part.
    pub fn bytes_added(&self) -> u64 {
        self.thread.committed().1 - self.size_before
    }
}
