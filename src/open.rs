//! The calls that open an output. They join a [`Context`], the write pipeline and the conventions.

use std::path::Path;

use crate::context::Context;
use crate::error::Result;
use crate::format::writing::Recovery;
use crate::storage::FileOptions;
use crate::write::file::File;
use crate::{conventions, write};

impl File {
    /// Starts a file, or with [`Mode::Append`](crate::Mode::Append) continues one. The path must lead
    /// to the same place on all ranks.
    pub fn create(context: &Context, path: impl AsRef<Path>, options: &FileOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::open(context.shared_engine(), path, options, conventions::for_output(path, options.sync))
    }
}

/// Cleans up after a job that died: finishes a commit that was cut short, and removes what was never
/// committed. Opening with [`Mode::Append`](crate::Mode::Append) does the same. Call this function from one
/// process only.
pub fn recover(path: impl AsRef<Path>) -> Result<Recovery> {
    let path = path.as_ref();
    write::recover(path, conventions::for_output(path, true)).map_err(|error| error.in_file(path))
}
