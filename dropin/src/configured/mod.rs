//! Applies `GPUWRITE_CONFIG` to the program's datasets, as docs/config.md describes.
//!
//! `layout` changes the chunks and filters of new datasets, `rounding` settles and records their bounds, and
//! `files` remembers both while a file is open.

mod files;
mod layout;
mod rounding;

use std::sync::LazyLock;

use gpuwrite_core::codec::ChunkFormat;
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::format::copying::NOT_A_COORDINATE;
use gpuwrite_core::model::rounding::Choice;
use gpuwrite_core::{Codec, ContextOptions, Error, Result};
use gpuwrite_tools::job::{Instructions, Settings};

pub use self::layout::{Creation, check_direct_chunk, created, creation_properties};
pub use self::rounding::attribute_written;
use crate::hdf5::{Dataset, Hid, Library};

/// Returns whether a config is named. It is asked at every creation, so it must be cheap.
pub fn exists() -> bool {
    static EXISTS: LazyLock<bool> = LazyLock::new(|| Settings::path_in_environment().is_some());
    *EXISTS
}

/// Returns the config, which each process reads once.
fn settings() -> Result<Option<&'static Settings>> {
    static SETTINGS: LazyLock<Result<Option<Settings>>> = LazyLock::new(Settings::read_alone);
    SETTINGS.as_ref().map(Option::as_ref).map_err(Error::clone)
}

/// Fails if the config cannot be used. With `ranks` the call is collective, since one host may lack the config.
pub fn check(ranks: Option<&Communicator>) -> Result<()> {
    match ranks.filter(|_| exists()) {
        Some(ranks) => ranks.all_succeed("reading the config", settings()).map(drop),
        None => settings().map(drop),
    }
}

/// Returns the config's `run.device` and `run.memory`.
pub fn options() -> ContextOptions {
    let defaults = ContextOptions::default();
    match settings() {
        Ok(Some(settings)) => settings.context(defaults),
        _ => defaults,
    }
}

/// A dataset that the config has compressed, or is to compress.
struct Target {
    file: String,
    /// The dataset's path, without a leading slash.
    path: String,
    instructions: Instructions,
    choice: Choice,
}

impl Target {
    /// Looks up the dataset at `path` in the file of `location`.
    fn find(hdf5: &Library, location: Hid, path: &str, datatype: Hid, axes: usize) -> Result<Option<Self>> {
        let Some(settings) = settings()?.filter(|_| !path.is_empty()) else { return Ok(None) };
        let file = hdf5.file_name_of(location)?;
        // A config knows a netCDF variable by the name that netCDF shows.
        let found = settings.instructions(file.as_ref(), &path.replace(NOT_A_COORDINATE, ""), axes)?;
        let Some(instructions) = found.filter(|found| found.codec != Codec::None) else { return Ok(None) };
        let mut target = Self { file, path: path.to_owned(), instructions, choice: Choice::default() };
        let request = &target.instructions.rounding;
        target.choice = match hdf5.number_type(datatype) {
            Some(dtype) => request.choice(dtype).map_err(|error| target.error(error))?,
            None if request.by_config_entry.is_some() => {
                return Err(target.error("only little-endian floats can be rounded; remove the bound"));
            }
            None => Choice::default(),
        };
        Ok(Some(target))
    }

    /// Returns the names with which the log's lines start.
    fn names(&self) -> String {
        format!("{}: \"/{}\"", self.file, self.path)
    }

    fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{}, under {}: {message}", self.names(), self.instructions.source))
    }
}

/// What the config says of one open dataset.
pub struct Configured(Option<Target>);

impl Configured {
    /// Looks the dataset up by its names. This reads nothing from the file, since the call may be independent.
    pub fn of(dataset: &Dataset<'_>) -> Result<Self> {
        if !exists() {
            return Ok(Self(None));
        }
        let (hdf5, axes) = (dataset.library, dataset.extent.len());
        let path = hdf5.path_of(dataset.id)?;
        Target::find(hdf5, dataset.id, path.trim_start_matches('/'), dataset.datatype.id, axes).map(Self)
    }

    /// Returns whether the user vouches that all ranks make each of the dataset's writes.
    pub fn is_collective(&self) -> bool {
        self.0.as_ref().is_some_and(|target| target.instructions.is_collective)
    }

    /// Fails if the config has compressed the dataset, which HDF5 then cannot write independently. `reason` says
    /// why gpuwrite does not take a write that the config declares collective.
    pub fn check_independent(&self, reason: Option<&str>) -> Result<()> {
        const REFUSAL: &str = "parallel HDF5 cannot write a compressed dataset independently";
        const FIXES: &str = "give H5Dwrite a transfer with H5FD_MPIO_COLLECTIVE (NC_COLLECTIVE in netCDF), or \
                             leave the dataset uncompressed with `exempt = true` in its own [[dataset]]";
        let Some(target) = &self.0 else { return Ok(()) };
        Err(target.error(match reason {
            Some(reason) => {
                format!("gpuwrite cannot take this write, because {reason}, and {REFUSAL}; {FIXES}")
            }
            None => format!(
                "{REFUSAL}. If all ranks make each of its write calls, set `collective = true` in its \
                 [[dataset]]. Otherwise {FIXES}"
            ),
        }))
    }

    pub fn may_round(&self) -> bool {
        self.0.as_ref().is_some_and(|target| target.choice.given(None).is_some())
    }

    /// Collective. Gives `format` its rounding, guard and effort, and records a rounding in the file.
    pub fn prepare(
        &self,
        comm: &Communicator,
        dataset: &Dataset<'_>,
        format: &mut ChunkFormat,
    ) -> Result<()> {
        let Some(target) = &self.0 else { return Ok(()) };
        format.effort = target.instructions.effort.unwrap_or(format.effort);
        if self.may_round() {
            let settled = rounding::settled(target, comm, dataset, *format)?;
            (format.rounding, format.guard) = (settled.rounding, settled.guard);
        }
        Ok(())
    }
}
