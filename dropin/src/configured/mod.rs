//! Applies `GPUWRITE_CONFIG` to the program's datasets.

use std::ffi::CStr;

use gpuwrite_core::codec::ChunkFormat;
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::{ContextOptions, Result};

use crate::call::Call;
use crate::hdf5::{Dataset, Hid, Id};

/// The arguments with which the program creates a dataset.
pub struct Creation<'c> {
    pub parent: Hid,
    /// The dataset's path, from `parent` or from the root.
    pub name: &'c CStr,
    pub datatype: Hid,
    pub space: Hid,
    /// The creation properties, which may be `DEFAULT`.
    pub properties: Hid,
}

/// Returns whether a config is named. It is asked at every creation, so it must be cheap.
pub fn exists() -> bool {
    false
}

/// Returns other creation properties, if the config asks for a change. Not collective.
pub fn creation_properties(_call: Call, _creation: &Creation<'_>) -> Result<Option<Id<'static>>> {
    Ok(None)
}

/// What the config says of one open dataset.
pub struct Configured;

impl Configured {
    /// Looks the dataset up by its names. This reads nothing from the file, since the call may be independent.
    pub fn of(_dataset: &Dataset<'_>) -> Result<Self> {
        Ok(Self)
    }

    pub fn options(&self) -> ContextOptions {
        ContextOptions::default()
    }

    /// Returns whether the user vouches that all ranks make each of the dataset's writes.
    pub fn is_collective(&self) -> bool {
        false
    }

    /// Fails if the config has compressed the dataset, which an independent write then cannot reach.
    pub fn check_independent(&self) -> Result<()> {
        Ok(())
    }

    pub fn may_round(&self) -> bool {
        false
    }

    /// Collective. Gives `format` its rounding, guard and effort, and records a rounding in the file.
    pub fn prepare(
        &self,
        _comm: &Communicator,
        _dataset: &Dataset<'_>,
        _format: &mut ChunkFormat,
    ) -> Result<()> {
        Ok(())
    }
}
