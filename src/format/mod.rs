//! The file formats. Only this module chooses between them.

pub(crate) mod copying;
pub(crate) mod hdf5;
pub(crate) mod reading;
pub(crate) mod writing;
pub(crate) mod zarr;

use std::path::Path;

pub use self::hdf5::write::opening::Recovery;
use self::reading::{Source, unreadable};
use crate::error::Result;

/// Cleans up after a job that died: finishes a commit that was cut short, and removes what was never
/// committed. Opening with [`Mode::Append`](crate::Mode::Append) does the same. Call this function from one process only.
pub fn recover(path: impl AsRef<Path>) -> Result<Recovery> {
    let path = path.as_ref();
    if zarr::is_zarr(path) {
        zarr::write::recover(path).map_err(|error| error.in_file(path))
    } else {
        hdf5::write::opening::recover(path)
    }
}

/// Opens a directory as a Zarr store and anything else as HDF5, whatever its name is.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Source>> {
    match crate::storage::fresh::metadata(path).map_err(unreadable)?.is_dir() {
        true => Ok(Box::new(zarr::read::ZarrSource::open(path)?)),
        false => Ok(Box::new(hdf5::read::Hdf5Source::open(path)?)),
    }
}
