//! A file that the ranks write together.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::attribute::Attribute;
use crate::block::Block;
use crate::context::Context;
use crate::definition::{DatasetSpec, Definition, Names, object_path};
use crate::error::{Error, ErrorKind, Result};
use crate::report::{DatasetReport, Report, Seconds};
use crate::store::{Catalog, Io, Mode, PayloadWriter};
use crate::write::{Target, Write};

/// Settings for a [`File`]. Start from `default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// What to do when the file exists.
    pub mode: Mode,
    /// How the ranks write.
    pub io: Io,
}

/// A dataset of a [`File`].
#[derive(Clone, Copy, Debug)]
pub struct Dataset {
    file: u64,
    index: usize,
}

/// An HDF5 file being written.
///
/// Every method is collective: all ranks of the context call it, in the same order, and all get
/// the same result. After an error of kind [`ErrorKind::Invalid`] the file is as it was. After any
/// other it cannot be finished.
///
/// The file gets its name when [`close`](Self::close) succeeds. If it is dropped instead, it is
/// deleted, and whatever had the name keeps it.
pub struct File {
    id: u64,
    path: PathBuf,
    names: Names,
    datasets: Vec<Defined>,
    target: Target,
    failure: Option<Error>,
    context: Context,
}

struct Defined {
    definition: Definition,
    was_written: bool,
}

impl File {
    /// Starts a file. The path must lead to the same place on all ranks.
    pub fn create(context: &Context, path: impl AsRef<Path>, options: &FileOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let path = path.as_ref();
        let engine = context.engine();
        let mut catalog = None;
        let arguments = (path.as_os_str().as_encoded_bytes(), options.mode, options.io);
        let payload = engine
            .group
            .if_same("creating a file", Ok(arguments), || {
                let created = catalog.insert(Catalog::create(path, options.mode, options.io)?);
                Ok(created.path().as_os_str().to_owned().into_vec())
            })
            .and_then(|working| {
                let working = PathBuf::from(OsString::from_vec(working));
                PayloadWriter::open(&*engine.group, &working, options.io, engine.background.clone())
            })
            .map_err(|error| error.in_file(path))?;
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            path: path.to_owned(),
            names: Names::default(),
            datasets: Vec::new(),
            target: Target { catalog, payload, seconds: Seconds::default() },
            failure: None,
            context: context.clone(),
        })
    }

    /// Adds a dataset. Until they are written, its elements have the fill value.
    pub fn create_dataset(&mut self, spec: &DatasetSpec) -> Result<Dataset> {
        self.attempt(|file| {
            let engine = file.context.engine();
            let definition = Definition::new(spec, engine.budget)
                .and_then(|definition| file.names.check_new_dataset(&definition.name).map(|()| definition));
            let arguments = definition.as_ref().map(|_| spec).map_err(Error::clone);
            engine.group.if_same("defining a dataset", arguments, || {
                file.target.on_root()?.add_dataset(definition.as_ref().map_err(Error::clone)?)
            })?;
            let definition = definition?;
            file.names.add_dataset(&definition.name);
            file.datasets.push(Defined { definition, was_written: false });
            Ok(Dataset { file: file.id, index: file.datasets.len() - 1 })
        })
    }

    /// Sets an attribute of a dataset, of a group, or with `"/"` of the file. An `object` that does
    /// not exist is made as a group.
    pub fn set_attribute(&mut self, object: &str, name: &str, value: impl Into<Attribute>) -> Result<()> {
        let value = value.into();
        self.attempt(|file| {
            let arguments = object_path(object).and_then(|path| {
                file.names.check_parents(&path).and(value.check(name))?;
                Ok((path, name, &value))
            });
            file.context.engine().group.if_same("setting an attribute", arguments, || {
                file.target.on_root()?.set_attribute(object, name, &value)
            })?;
            file.names.add_object(&object_path(object)?);
            Ok(())
        })
    }

    /// Writes this rank's `blocks`, of which it may have any number. No two blocks of a write may
    /// overlap, on any ranks. Elements outside them keep their values.
    ///
    /// Blocks whose borders are those of chunks are the fastest. Otherwise the pieces of each cut
    /// chunk are sent to the rank that has most of it.
    ///
    /// On return the blocks are compressed and free for reuse, but may still be on their way to
    /// the file. If that fails, a later call says so.
    pub fn write(&mut self, dataset: Dataset, blocks: &[Block<'_>]) -> Result<()> {
        const DOING: &str = "writing";
        self.attempt(|file| {
            let engine = &mut *file.context.engine();
            if dataset.file != file.id {
                return engine.group.agree(DOING, Err(Error::invalid("the dataset belongs to another file")));
            }
            let Defined { definition, was_written } = &mut file.datasets[dataset.index];
            let write = Write {
                engine,
                target: &mut file.target,
                index: dataset.index,
                definition,
                was_written: *was_written,
            };
            write.run(DOING, blocks).map_err(|error| error.in_dataset(&definition.name))?;
            *was_written = true;
            Ok(())
        })
    }

    /// Waits until every rank's bytes are in the file, writes its metadata, and gives it its name.
    pub fn close(self) -> Result<Report> {
        let engine = self.context.engine();
        let Target { catalog, payload, seconds } = self.target;
        let written = payload.close().map(|times| Seconds {
            transfer: times.transfer.as_secs_f64(),
            write: times.write.as_secs_f64(),
            ..seconds
        });
        let closed = engine.group.decide("closing the file", self.failure.map_or(written, Err), |ranks| {
            let catalog = catalog.ok_or_else(|| Error::internal("rank 0 has no catalog"))?;
            let stored: Vec<(u64, u64)> =
                (0..self.datasets.len()).map(|index| catalog.stored(index)).collect();
            let (bytes, indexing) = catalog.close()?;
            let on_root = Seconds { index: indexing.as_secs_f64(), ..Seconds::default() };
            Ok((bytes, stored, ranks.into_iter().fold(on_root, Seconds::max)))
        });
        let (bytes_out, stored, seconds) = closed.map_err(|error| error.in_file(&self.path))?;
        let datasets: Vec<DatasetReport> = self
            .datasets
            .iter()
            .zip(stored)
            .map(|(dataset, stored)| DatasetReport::new(&dataset.definition, stored))
            .collect();
        Ok(Report {
            bytes_in: datasets.iter().map(|dataset| dataset.bytes_in).sum(),
            bytes_out,
            datasets,
            seconds,
        })
    }

    /// Deletes the file after `cause`, which all ranks have. Unlike dropping, this closes MPI-IO.
    pub(crate) fn abandon(mut self, cause: Error) -> Error {
        self.failure = Some(cause.clone());
        let _ = self.close();
        cause
    }

    /// Runs a collective call, unless an earlier one has left the file unfit.
    fn attempt<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let outcome = call(self).map_err(|error| error.in_file(&self.path));
        self.failure = outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::Invalid).cloned();
        outcome
    }
}
