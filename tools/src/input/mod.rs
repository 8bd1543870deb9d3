//! The sources of a job's values: `.npy`, HDF5 and netCDF-4, Zarr, raw files and the synthetic field. A rank
//! reads only the boxes that it asks for.
//!
//! `flat` reads `.npy` and raw files, and `variable` the other formats. `decoding` picks the attributes that
//! go to the output with the values, and `sameness` checks that all ranks have the same files. `dataset`
//! joins a source to its settings, and `load` brings its boxes to the encoder.

mod dataset;
mod decoding;
mod flat;
mod load;
pub(super) mod sameness;
mod variable;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

pub(super) use self::dataset::{JobDataset, as_encoded};
use self::decoding::Decoding;
use self::flat::FlatInput;
pub(super) use self::load::{Loader, Wanted};
use self::variable::Variable;
pub(super) use self::variable::implied_fill_value;
use super::config::InputConfig;
use gpuwrite_core::buffer::staging::BoxSlot;
use gpuwrite_core::context::Context;
use gpuwrite_core::dtype::DType;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::format;
use gpuwrite_core::layout::{Dims, Order};
use gpuwrite_core::model::attribute::Attribute;
use gpuwrite_core::storage::Io;

/// The shape, type and memory order of the array that an input holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ArrayLayout {
    pub shape: Dims,
    pub dtype: DType,
    pub order: Order,
}

pub(super) struct Input {
    pub array: ArrayLayout,
    path: PathBuf,
    contents: OpenInput,
}

enum OpenInput {
    Flat(FlatInput),
    Variable(Variable),
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the input: {cause}"))
}

impl Input {
    pub fn open(config: &InputConfig) -> Result<Self> {
        let (array, contents) = Self::recognise(config).map_err(|error| error.in_file(&config.path))?;
        if config.shape.as_ref().is_some_and(|shape| shape[..] != array.shape[..])
            || config.dtype.is_some_and(|dtype| dtype != array.dtype)
        {
            let fault = format!(
                "this holds {} of shape {:?}, which the config's `shape` or `dtype` contradicts; leave them out",
                array.dtype, array.shape
            );
            return Err(Error::input(fault).in_file(&config.path));
        }
        Ok(Self { array, path: config.path.clone(), contents })
    }

    /// Opens the input in the format that its contents show, whatever its name.
    fn recognise(config: &InputConfig) -> Result<(ArrayLayout, OpenInput)> {
        let variable = || {
            let (array, input) = Variable::open(&config.path, config.variable.as_deref())?;
            Ok((array, OpenInput::Variable(input)))
        };
        match config.path.metadata().map_err(unreadable)? {
            found if found.is_dir() => return variable(),
            found if !found.is_file() => return Err(unreadable("it is not a regular file")),
            _ => {}
        }
        let file = File::open(&config.path).map_err(unreadable)?;
        let mut magic = Vec::new();
        (&file).take(6).read_to_end(&mut magic).map_err(unreadable)?;

        let flat = |(array, input)| (array, OpenInput::Flat(input));
        Ok(match (&config.variable, &config.shape, config.dtype) {
            (None, ..) if magic == b"\x93NUMPY" => flat(FlatInput::npy(file)?),
            _ if format::recognises(&file) => variable()?,
            (None, Some(shape), Some(dtype)) => flat(FlatInput::raw(file, shape, dtype)?),
            _ if magic.starts_with(b"CDF") => variable()?,
            _ if magic.starts_with(b"PK\x03\x04") => {
                return Err(Error::input(
                    "this is a .npz or other zip archive; unzip it, and name one of its files",
                ));
            }
            _ if magic.starts_with(b"\x1f\x8b") => {
                return Err(Error::input("this is a gzip file; gunzip it first"));
            }
            (Some(_), ..) => {
                return Err(Error::input("`variable` is set, but this is not an HDF5 or netCDF-4 file"));
            }
            _ => {
                return Err(Error::input(
                    "this is neither .npy nor HDF5, or it is cut short; for raw values give both `shape` and `dtype`",
                ));
            }
        })
    }

    /// Returns the attributes that can be read. A `.npy` or raw input has none.
    pub fn attributes(&self) -> Result<Vec<(String, Attribute)>> {
        match &self.contents {
            OpenInput::Flat(_) => Ok(Vec::new()),
            OpenInput::Variable(variable) => variable.attributes().map_err(|error| error.in_file(&self.path)),
        }
    }

    /// Fills each slot with its box, little-endian and in the input's order.
    fn read(&self, context: &Context, io: Io, slots: &mut [BoxSlot<'_>]) -> Result<()> {
        match &self.contents {
            OpenInput::Flat(input) => slots.iter_mut().try_for_each(|slot| {
                slot.fill_on_host(|region, bytes| {
                    input.read(&self.array, region, bytes).map_err(|error| error.in_file(&self.path))
                })
            }),
            OpenInput::Variable(variable) => variable.read(context, io, slots),
        }
    }
}
