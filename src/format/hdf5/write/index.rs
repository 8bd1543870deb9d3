//! An HDF5 file's metadata, as rank 0's metadata thread keeps it: the datasets, the steps and the commits.
//!
//! `opening` creates, continues or recovers a file, and `paraview` writes the files that ParaView opens.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::conventions::vtkhdf::Descriptions;
use crate::conventions::vtkhdf::image::Field;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::hdf5::commit::WriteOrder;
use crate::format::hdf5::objects::{Hdf5Dataset, Hdf5File, Scales};
use crate::format::hdf5::output::Output;
use crate::format::hdf5::statistics::{Log, Note};
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::{Epoch, Steps};
use crate::model::definition::{Definition, Kind, OFFSET_AND_COUNT, Role, TIME};
use crate::model::names::Axes;
use crate::model::resume::Resume;

pub(crate) struct Index {
    // Fields are dropped in order: the datasets close before the file, and only then may the file be deleted.
    /// The open datasets: those that this job has defined, and all that grow with the steps.
    pub(crate) datasets: BTreeMap<String, OpenDataset>,
    pub(crate) time: Option<Hdf5Dataset>,
    pub(crate) file: Option<Hdf5File>,
    pub backing_store: Arc<BackingStore>,
    pub output: Output,
    pub(super) log: Log,
    pub(crate) scales: Scales,
    pub(crate) descriptions: Descriptions,
    pub(super) sync: bool,
    /// The number of steps that have ended.
    pub steps: u64,
    pub(super) in_step: bool,
}

pub(crate) struct OpenDataset {
    pub(crate) dataset: Hdf5Dataset,
    pub(crate) growth: Growth,
}

pub(crate) enum Growth {
    None,
    Steps,
    Particles {
        /// The offset and count arrays, which give each step's first row and its number of rows.
        offset_and_count: [Hdf5Dataset; 2],
        /// The number of rows in the steps that have ended.
        rows: u64,
    },
}

/// Returns the row at which the first `steps` steps end. A step that another program has added may have no
/// entry in the arrays.
pub(crate) fn rows_after(offset_and_count: &[Hdf5Dataset; 2], steps: u64) -> Result<u64> {
    let listed = steps.min(offset_and_count[0].length()).min(offset_and_count[1].length());
    if listed == 0 {
        return Ok(0);
    }
    let (offsets, counts) =
        (offset_and_count[0].read_series::<u64>(0..listed)?, offset_and_count[1].read_series(0..listed)?);
    Ok(offsets.iter().zip(counts).map(|(offset, count)| offset.saturating_add(count)).max().unwrap_or(0))
}

impl Drop for Index {
    fn drop(&mut self) {
        self.backing_store.give_up();
    }
}

impl Index {
    pub fn file(&self) -> Result<&Hdf5File> {
        self.file.as_ref().ok_or_else(|| Error::internal("the file is closed"))
    }

    pub fn dataset(&mut self, name: &str) -> Result<&mut Hdf5Dataset> {
        let member = self.datasets.get_mut(name).ok_or_else(|| Error::internal("a dataset is not open"))?;
        Ok(&mut member.dataset)
    }

    pub fn open_datasets(&self) -> impl Iterator<Item = &String> {
        self.datasets.keys()
    }

    /// Calls `notes` with the current step's number, and adds the result to the log of statistics.
    pub fn note(&mut self, notes: impl FnOnce(u64) -> Vec<Note>) -> Result<()> {
        notes(self.steps).into_iter().try_for_each(|note| self.log.add(&self.backing_store, note))
    }

    fn need_time(&mut self) -> Result<()> {
        if self.time.is_none() {
            self.time = Some(self.file()?.create_series(TIME, DType::Float64, Role::Time)?);
            self.scales.turn_on();
        }
        Ok(())
    }

    pub fn define(&mut self, definition: &Definition) -> Result<()> {
        if definition.kind != Kind::Fixed {
            self.need_time()?;
            if self.steps > 0 {
                log::warn!(
                    "dataset \"{}\" is new, so its first {} steps are empty",
                    definition.name,
                    self.steps
                );
            }
        }
        self.with_scales(|scales, file| scales.make_way(file, &definition.name))?;
        let mut dataset = self.file()?.create_dataset(definition)?;
        let growth = match definition.kind {
            Kind::Fixed => Growth::None,
            Kind::Steps => {
                dataset.set_length(self.steps + u64::from(self.in_step)).map(|()| Growth::Steps)?
            }
            Kind::Particles => {
                let offset_or_count = |suffix: &str| {
                    let name = format!("{}{suffix}", definition.name);
                    let mut offset_or_count =
                        self.file()?.create_series(&name, DType::Int64, Role::OffsetOrCount)?;
                    offset_or_count.set_length(self.steps).map(|()| offset_or_count)
                };
                Growth::Particles {
                    offset_and_count: [
                        offset_or_count(OFFSET_AND_COUNT[0])?,
                        offset_or_count(OFFSET_AND_COUNT[1])?,
                    ],
                    rows: 0,
                }
            }
        };
        self.datasets.insert(definition.name.clone(), OpenDataset { dataset, growth });
        self.set_geometry(definition)
    }

    /// Queues the dimensions of some datasets, which must have been defined by the end of the epoch.
    pub fn set_axes(&mut self, axes: Vec<Axes>) {
        self.scales.want(axes);
    }

    pub fn give_up_dimensions(&mut self) -> Result<()> {
        self.with_scales(Scales::give_up)
    }

    /// Records the origin and the spacing, if `definition` has them.
    pub fn set_geometry(&mut self, definition: &Definition) -> Result<()> {
        let Some((geometry, field)) = definition.geometry.as_ref().zip(Field::of(definition)) else {
            return Ok(());
        };
        self.descriptions.add(self.backing_store.next_epoch(), field);
        self.file()?.record_geometry(&definition.name, geometry)
    }

    fn with_scales(&mut self, work: impl FnOnce(&mut Scales, &Hdf5File) -> Result<()>) -> Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| work(&mut self.scales, file))
    }

    /// Opens a dataset that an earlier job made.
    pub fn reopen(&mut self, name: &str) -> Result<&mut Hdf5Dataset> {
        if !self.datasets.contains_key(name) {
            let dataset = self.file()?.open_dataset(name)?;
            self.datasets.insert(name.to_owned(), OpenDataset { dataset, growth: Growth::None });
        }
        self.dataset(name)
    }

    pub fn begin_step(&mut self) -> Result<()> {
        self.need_time()?;
        self.in_step = true;
        let mut stepped = self.datasets.values_mut().filter(|member| matches!(member.growth, Growth::Steps));
        stepped.try_for_each(|member| member.dataset.set_length(self.steps + 1))
    }

    /// Runs `change` and flushes, so that the shapes that it changes commit at `stage`.
    fn staged(&mut self, stage: WriteOrder, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.backing_store.clone().in_stage(stage, || change(self).and_then(|()| self.file()?.flush()))
    }

    fn has_particles(&self) -> bool {
        self.datasets.values().any(|member| matches!(member.growth, Growth::Particles { .. }))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.staged(WriteOrder::Shapes, |index| {
            index.with_scales(|scales, file| scales.write(file, false))?;
            index.log.flush(&index.backing_store)
        })
    }

    pub fn end_step(&mut self, time: f64) -> Result<()> {
        self.flush()?;
        let step = self.steps;
        let append = |series: &mut Hdf5Dataset, value: [u8; 8]| {
            series.set_length(step + 1).and_then(|()| series.write_last(&value))
        };
        if self.has_particles() {
            self.staged(WriteOrder::OffsetsAndCounts, |index| {
                for OpenDataset { dataset, growth } in index.datasets.values_mut() {
                    if let Growth::Particles { offset_and_count: [offsets, counts], rows } = growth {
                        append(offsets, rows.to_le_bytes())?;
                        append(counts, (dataset.length() - *rows).to_le_bytes())?;
                        *rows = dataset.length();
                    }
                }
                Ok(())
            })?;
        }
        (self.steps, self.in_step) = (step + 1, false);
        self.staged(WriteOrder::Time, |index| {
            index.time.iter_mut().try_for_each(|t| append(t, time.to_le_bytes()))
        })
    }

    fn times(&self, steps: std::ops::Range<u64>) -> Result<Vec<f64>> {
        self.time.as_ref().map_or(Ok(Vec::new()), |time| time.read_series(steps))
    }

    pub fn summary(&self) -> Result<Steps> {
        let last = self.times(self.steps.saturating_sub(1)..self.steps)?;
        Ok(Steps { count: self.steps, last_time: last.first().copied() })
    }

    /// Returns the number of steps that `resume` keeps.
    pub fn kept_by(&self, resume: Resume) -> Result<u64> {
        resume.kept(self.steps, || self.times(0..self.steps))
    }

    /// Drops all but the first `keep` steps, and any step that has not ended. HDF5 does a read-modify-write
    /// of a chunk that it cuts, so every chunk that is indexed must be in the file.
    pub fn keep_steps(&mut self, keep: u64) -> Result<()> {
        self.backing_store.refresh();
        if keep < self.steps || self.in_step {
            self.log.add(&self.backing_store, Note::Dropped { step: keep })?;
            self.log.flush(&self.backing_store)?;
        }
        (self.steps, self.in_step) = (keep, false);
        self.staged(WriteOrder::Shapes, |index| {
            index.datasets.values_mut().try_for_each(|OpenDataset { dataset, growth }| match growth {
                Growth::None => Ok(()),
                Growth::Steps => dataset.cut(keep),
                Growth::Particles { offset_and_count, rows } => {
                    *rows = rows_after(offset_and_count, keep)?.min(dataset.length());
                    dataset.cut(*rows)
                }
            })
        })?;
        self.staged(WriteOrder::OffsetsAndCounts, |index| {
            index.datasets.values_mut().try_for_each(|member| match &mut member.growth {
                Growth::Particles { offset_and_count, .. } => {
                    offset_and_count.iter_mut().try_for_each(|offset_or_count| offset_or_count.cut(keep))
                }
                _ => Ok(()),
            })
        })?;
        self.staged(WriteOrder::Time, |index| index.time.iter_mut().try_for_each(|time| time.cut(keep)))
    }

    /// Closes the file in HDF5. The caller must still seal the last changes that closing makes.
    pub fn close(&mut self) -> Result<()> {
        self.backing_store.clone().in_stage(WriteOrder::Shapes, || {
            self.with_scales(|scales, file| scales.write(file, true))?;
            self.log.flush(&self.backing_store)?;
            self.datasets.clear();
            self.time = None;
            self.file.take().map_or(Ok(()), Hdf5File::close)
        })
    }

    /// Commits the epochs up to `number`. Returns the last epoch that this call has committed, if any, and
    /// the file's size.
    pub fn commit(&mut self, number: u64, may_publish: bool) -> Result<Option<(Epoch, u64)>> {
        let is_seen = self.output.is_seen();
        self.output.check()?;
        self.descriptions.cut(self.output.path(), self.steps, self.sync);
        let Some(committed) = self.backing_store.commit(number, self.sync, is_seen)? else { return Ok(None) };
        let disk = self.backing_store.disk(self.sync);
        if self.file.is_none() && is_seen {
            // The cleared journal must reach the disk. If the journal came back after a power cut, it would
            // undo what other programs do next.
            disk.barrier()?;
        }
        if self.file.is_none() || !is_seen {
            crate::storage::posix::check_close(disk.file)?;
        }
        self.output.check()?;
        if may_publish {
            self.publish(committed.0)?;
        }
        Ok(Some(committed))
    }

    /// Gives a new file its final name, and updates the files for ParaView to show the `committed` epoch.
    pub fn publish(&mut self, committed: Epoch) -> Result<()> {
        if !self.output.is_seen() {
            self.output.publish(self.sync)?;
            Descriptions::remove_all(self.output.path());
        }
        self.descriptions.show(self.output.path(), committed, self.sync);
        Ok(())
    }
}
