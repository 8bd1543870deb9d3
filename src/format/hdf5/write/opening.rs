//! Creates an HDF5 file, or continues one from where an earlier job left it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytesize::ByteSize;
use serde::Serialize;

use super::index::{Growth, Index, OpenDataset, rows_after};
use crate::conventions::vtkhdf::Descriptions;
use crate::conventions::vtkhdf::image::Field;
use crate::error::{Error, Result};
use crate::format::hdf5::commit;
use crate::format::hdf5::commit::LastCommit;
use crate::format::hdf5::objects::{Hdf5File, Object, Scales};
use crate::format::hdf5::output::Output;
use crate::format::hdf5::statistics::Log;
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::{Epoch, FileOptions, Mode};
use crate::model::definition::{OFFSET_AND_COUNT, QUANTIZATION, Role, TIME};
use crate::model::names::{Names, netcdf};
use crate::storage::{Disk, stripes};
use crate::system::signals::HeldBack;

/// What [`recover`] did. It displays and serialises as the `recover` command's result.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Recovery {
    /// Whether a commit had been cut short, and is now complete.
    pub finished_commit: bool,
    /// The number of bytes that were never committed, and are now removed.
    pub bytes_removed: u64,
    /// The number of steps in the file.
    pub steps: u64,
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let commit =
            if self.finished_commit { "finished one that was cut short" } else { "none was cut short" };
        writeln!(f, "commits   {commit}")?;
        writeln!(f, "removed   {} that were never committed", ByteSize(self.bytes_removed))?;
        write!(f, "steps     {}", self.steps)
    }
}

/// See [`crate::recover`].
pub fn recover(path: impl AsRef<Path>) -> Result<Recovery> {
    let _limit = HeldBack::file_size_signal();
    let run = || {
        let mut output = Output::claim(path.as_ref(), Mode::Append)?;
        let missing =
            || Error::input("there is no such file; a job that dies before its first commit leaves none");
        let file = output.open_existing()?.ok_or_else(missing)?;
        Index::take_up(output, file, true).map(|found| found.2)
    };
    run().map_err(|error| error.in_file(path.as_ref()))
}

impl Index {
    /// Creates or continues a file. Returns its index, the names in the file, and its stripe size if it has
    /// one.
    pub fn open(path: &Path, options: &FileOptions) -> Result<(Self, Names, Option<u64>)> {
        let mut output = Output::claim(path, options.mode)?;
        let existing = if options.mode == Mode::Append { output.open_existing()? } else { None };
        let (mut index, mut names) = match existing {
            Some(file) => Self::take_up(output, file, options.sync).map(|found| (found.0, found.1))?,
            None => {
                let backing_store = Arc::new(BackingStore::new(output.create(options)?, None));
                let (file, log) = (Hdf5File::create(&backing_store)?, Log::create(&backing_store));
                (Self::new(file, log, backing_store, output, options.sync), Names::default())
            }
        };
        names.set_file_name(path);
        if netcdf::is_netcdf(path) {
            index.file.iter_mut().for_each(|file| file.is_netcdf = true);
            if !index.output.is_seen() {
                index.scales.turn_on();
            }
        }
        let stripe = stripes::size(index.backing_store.disk(false).file, options);
        Ok((index, names, stripe))
    }

    fn new(file: Hdf5File, log: Log, backing_store: Arc<BackingStore>, output: Output, sync: bool) -> Self {
        Self {
            datasets: BTreeMap::new(),
            time: None,
            file: Some(file),
            backing_store,
            output,
            log,
            scales: Scales::default(),
            descriptions: Descriptions::default(),
            sync,
            steps: 0,
            in_step: false,
        }
    }

    fn take_up(output: Output, file: File, sync: bool) -> Result<(Self, Names, Recovery)> {
        let (superblock, last) = commit::finish_last(Disk { file: &file, sync })?;
        let backing_store = Arc::new(BackingStore::new(file, Some(superblock)));
        let (file, log) = (backing_store.blame(Hdf5File::open(&backing_store))?, Log::open(&backing_store)?);
        let mut index = Self::new(file, log, backing_store.clone(), output, sync);
        index.backing_store.space.set_end(superblock.end());
        let names = backing_store.blame(index.find_datasets())?;
        let bytes_removed = index.backing_store.disk(sync).cut_to(superblock.end())?;
        if last == LastCommit::Unknown {
            backing_store.blame(index.drop_leftovers())?;
        }
        index.descriptions.show(index.output.path(), Epoch { number: 0, steps: index.steps }, sync);
        let finished_commit = last == LastCommit::Finished;
        let recovery = Recovery { finished_commit, bytes_removed, steps: index.steps };
        Ok((index, names, recovery))
    }

    /// Drops whatever lies past the last complete step. If a journal was lost, a dataset may be ahead of the
    /// time coordinate, and its index ahead of its shape. Later steps would show the leftover chunks wherever
    /// they store none of their own.
    fn drop_leftovers(&mut self) -> Result<()> {
        for member in self.datasets.values_mut().filter(|member| matches!(member.growth, Growth::Steps)) {
            member.dataset.grow_to_index()?;
        }
        self.keep_steps(self.steps)?;
        self.backing_store.seal(Epoch { number: 0, steps: self.steps }, true);
        self.commit(0, true).map(drop)
    }

    /// Opens every dataset that grows with the steps, and returns the names in the file.
    fn find_datasets(&mut self) -> Result<Names> {
        let objects: BTreeMap<String, Object> = self.file()?.objects()?.into_iter().collect();
        let companion = |index: &Self, name: &str, role: Role| match objects.get(name) {
            Some(Object::Dataset(found)) if *found == role => index.file()?.open_dataset(name),
            _ => Err(Error::input(format!(
                "the file's steps cannot be continued without its dataset \"{name}\"; put that back, or write a new file"
            ))),
        };
        let mut names = Names::default();
        let grows = |object: &Object| matches!(object, Object::Dataset(role) if !matches!(role, Role::Fixed | Role::Quantization));
        if objects.values().any(grows) {
            let time = companion(self, TIME, Role::Time)?;
            (self.steps, self.time) = (time.length(), Some(time));
            names.add_time()?;
        }
        let mut datasets = Vec::new();
        for (name, object) in &objects {
            let growth = match object {
                Object::Group => {
                    names.add_object(name)?;
                    continue;
                }
                Object::Dataset(Role::Quantization) if name == QUANTIZATION => {
                    names.add_quantization();
                    continue;
                }
                Object::Dataset(Role::Steps) => Growth::Steps,
                Object::Dataset(Role::Particles) => {
                    let [offsets, counts] = OFFSET_AND_COUNT
                        .map(|suffix| companion(self, &format!("{name}{suffix}"), Role::OffsetOrCount));
                    let offset_and_count = [offsets?, counts?];
                    Growth::Particles { rows: rows_after(&offset_and_count, self.steps)?, offset_and_count }
                }
                _ => Growth::None,
            };
            match object {
                // No definition can have a name that is not UTF-8.
                Object::Dataset(role) if !name.contains(char::REPLACEMENT_CHARACTER) => {
                    datasets.push((&name[..], *role))
                }
                _ => names.add_dataset(name),
            }
            if !matches!(growth, Growth::None) {
                let dataset = self.file()?.open_dataset(name)?;
                self.datasets.insert(name.clone(), OpenDataset { dataset, growth });
            }
        }
        self.scales = Scales::find(self.file()?, &datasets, &mut names)?;
        Field::find(self.file()?, &datasets)?.into_iter().for_each(|field| self.descriptions.add(0, field));
        Ok(names)
    }
}
