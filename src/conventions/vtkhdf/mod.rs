//! The VTKHDF files beside the output that ParaView opens, one for each grid. They never show what is not
//! committed, and each is replaced as a whole.

pub(crate) mod image;
use std::ffi::{CString, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use self::image as vtk;
use self::image::Field;
use crate::error::{Error, Result};
use crate::format::writing::Epoch;
use crate::storage::target::remove_leftover;

#[derive(Default)]
pub(crate) struct Descriptions {
    /// The fields, each with the number of the first epoch that has it.
    fields: Vec<(u64, Field)>,
    /// The epoch that the files show, or None if they are not known to be up to date.
    shown: Option<Epoch>,
    has_warned: bool,
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(ending);
    name.into()
}

/// Returns the path of a grid's file: `out.h5.vtkhdf`, `out.h5.2.vtkhdf`, and so on.
fn path_of(output: &Path, grid: usize) -> PathBuf {
    with_ending(output, &if grid == 0 { ".vtkhdf".into() } else { format!(".{}.vtkhdf", grid + 1) })
}

fn replace(output: &Path, path: &Path, bytes: &[u8], sync: bool) -> io::Result<()> {
    let partial = with_ending(output, ".gpuwrite-grid");
    let write = || {
        let _ = remove_leftover(&partial);
        let mut file = fs::File::create_new(&partial)?;
        file.write_all(bytes)?;
        if sync {
            file.sync_data()?;
        }
        fs::rename(&partial, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn remove_from(output: &Path, first: usize) {
    (first..).find(|&grid| remove_leftover(&path_of(output, grid)).is_err());
}

impl Descriptions {
    /// Removes the ParaView files of an output that has been replaced.
    pub fn remove_all(output: &Path) {
        remove_from(output, 0);
    }

    pub fn add(&mut self, epoch: u64, field: Field) {
        match self.fields.iter_mut().find(|known| known.1.path == field.path) {
            Some(known) => (known.1, self.shown) = (field, None),
            None => self.fields.push((epoch, field)),
        }
    }

    /// Makes the files show at most `steps` steps. Call this before the commit that drops the later steps.
    pub fn cut(&mut self, output: &Path, steps: u64, sync: bool) {
        if let Some(shown) = self.shown.filter(|shown| shown.steps > steps) {
            self.show(output, Epoch { steps, ..shown }, sync);
        }
    }

    /// Updates the files to show the `committed` epoch. A failure is only a warning, because no value depends
    /// on these files.
    pub fn show(&mut self, output: &Path, committed: Epoch, sync: bool) {
        let count = |at: Epoch| self.fields.partition_point(|field| field.0 <= at.number);
        let is_same = |shown: Epoch| (shown.steps, count(shown)) == (committed.steps, count(committed));
        if count(committed) == 0 || self.shown.is_some_and(is_same) {
            return;
        }
        let outcome = write(output, &self.fields[..count(committed)], committed.steps, sync);
        self.shown = outcome.is_ok().then_some(committed);
        if let Some(error) = outcome.err().filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            log::warn!("{error}; the data is safe, and `gpuwrite recover` writes that file again");
        }
    }
}

fn write(output: &Path, fields: &[(u64, Field)], steps: u64, sync: bool) -> Result<()> {
    let mut grids = Vec::<Vec<&Field>>::new();
    for (_, field) in fields.iter().filter(|field| steps > 0 || !field.1.has_steps) {
        match grids.iter_mut().find(|grid| grid[0].shares_grid_with(field)) {
            Some(grid) => grid.push(field),
            None => grids.push(vec![field]),
        }
    }
    let name =
        CString::new(output.file_name().unwrap_or_default().as_encoded_bytes()).map_err(Error::internal)?;
    for (number, grid) in grids.iter().enumerate() {
        replace(output, &path_of(output, number), &vtk::image(&name, grid, steps)?, sync)
            .map_err(|error| Error::io("write the file for ParaView", error))?;
    }
    remove_from(output, grids.len());
    Ok(())
}
