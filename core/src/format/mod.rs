//! The file formats. Only this module chooses between them.

pub mod copying;
pub(crate) mod hdf5;
pub mod reading;
pub mod writing;
pub(crate) mod zarr;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use self::copying::{Exporter, Omissions};
use self::reading::{Source, unreadable};
use self::writing::OutputFormat;
use crate::error::{Error, Result};

/// Returns the format of an output: Zarr if its name ends in `.zarr`, and otherwise HDF5.
pub fn for_output(path: &Path) -> Result<&'static dyn OutputFormat> {
    if zarr::is_zarr(path) {
        return Ok(&zarr::write::Zarr);
    }
    check_not_meant_as_zarr(path)?;
    Ok(&hdf5::write::Hdf5)
}

/// Refuses a name for an HDF5 file that other programs would take for Zarr.
fn check_not_meant_as_zarr(path: &Path) -> Result<()> {
    let has_ending =
        |endings: &[&str]| endings.iter().any(|ending| path.extension() == Some(ending.as_ref()));
    if has_ending(&["zip"]) {
        return Err(Error::invalid(
            "gpuwrite writes no zip files; write a Zarr store whose name ends in .zarr, and zip that afterwards",
        ));
    }
    match path.ancestors().find(|directory| zarr::is_zarr(directory)) {
        Some(store) if !has_ending(&["h5", "hdf5", "nc", "nc4"]) => Err(Error::invalid(format!(
            "this path leads into a Zarr store; open {} to append, and put the group in the datasets' names",
            store.display()
        ))),
        _ => Ok(()),
    }
}

/// Returns whether `file` is in a format that [`open`] reads as a single file.
pub fn recognises(file: &std::fs::File) -> bool {
    hdf5::read::is_hdf5(file)
}

/// Opens a directory as a Zarr store and anything else as HDF5, whatever its name is.
pub(crate) fn open(path: &Path) -> Result<Box<dyn Source>> {
    open_with(path, hdf5::read::Hdf5Source::open)
}

/// Works like [`open`], but also opens a file whose heading is damaged, so that the rest can be listed.
pub fn open_despite_damage(path: &Path) -> Result<Box<dyn Source>> {
    open_with(path, hdf5::read::Hdf5Source::open_despite_damage)
}

fn open_with(path: &Path, open_hdf5: fn(&Path) -> Result<hdf5::read::Hdf5Source>) -> Result<Box<dyn Source>> {
    match crate::storage::fresh::metadata(path).map_err(unreadable)?.is_dir() {
        true => Ok(Box::new(zarr::read::ZarrSource::open(path)?)),
        false => Ok(Box::new(open_hdf5(path)?)),
    }
}

/// Returns the exporter of `source`, which is the open file at `path`.
pub fn exporter(
    source: Arc<dyn Source>,
    path: &Path,
    omissions: &mut Omissions,
) -> Result<Arc<dyn Exporter>> {
    Ok(match (source.clone() as Arc<dyn Any + Send + Sync>).downcast() {
        Ok(file) => Arc::new(hdf5::copy::Links::walk(file, path, omissions)?),
        Err(_) => Arc::new(zarr::copy::ZarrExporter { source, path: path.to_owned() }),
    })
}
