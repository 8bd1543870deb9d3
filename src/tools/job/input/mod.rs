//! Input files: `.npy`, HDF5 and netCDF-4, Zarr, and raw. A rank reads only the boxes that it asks for.
//!
//! `flat` reads `.npy` and raw files, and `variable` the other formats. `decoding` picks the attributes that
//! go to the output with the values.

mod decoding;
mod flat;
mod variable;

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

pub(crate) use self::decoding::Decoding;
use self::flat::FlatInput;
pub(super) use self::variable::Variable;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::hdf5::read::is_hdf5;
use crate::layout::{Dims, Order, Region};
use crate::tools::config::InputConfig;

/// The shape, type and memory order of the array that an input holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Array {
    pub shape: Dims,
    pub dtype: DType,
    pub order: Order,
}

pub(super) struct Input {
    pub array: Array,
    path: PathBuf,
    reader: Reader,
}

enum Reader {
    Flat(FlatInput),
    Variable(Variable),
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the input: {cause}"))
}

impl Input {
    pub fn open(config: &InputConfig) -> Result<Self> {
        let (array, reader) = Self::recognise(config).map_err(|error| error.in_file(&config.path))?;
        if config.shape.as_ref().is_some_and(|shape| shape[..] != array.shape[..])
            || config.dtype.is_some_and(|dtype| dtype != array.dtype)
        {
            let fault = format!(
                "this holds {} of shape {:?}, which the config's `shape` or `dtype` contradicts; leave them out",
                array.dtype, array.shape
            );
            return Err(Error::input(fault).in_file(&config.path));
        }
        Ok(Self { array, path: config.path.clone(), reader })
    }

    /// Opens the input in the format that its contents show, whatever its name.
    fn recognise(config: &InputConfig) -> Result<(Array, Reader)> {
        let variable = || {
            let (array, input) = Variable::open(&config.path, config.variable.as_deref())?;
            Ok((array, Reader::Variable(input)))
        };
        match config.path.metadata().map_err(unreadable)? {
            found if found.is_dir() => return variable(),
            found if !found.is_file() => return Err(unreadable("it is not a regular file")),
            _ => {}
        }
        let file = File::open(&config.path).map_err(unreadable)?;
        let mut magic = Vec::new();
        (&file).take(6).read_to_end(&mut magic).map_err(unreadable)?;

        let flat = |(array, input)| (array, Reader::Flat(input));
        Ok(match (&config.variable, &config.shape, config.dtype) {
            (None, ..) if magic == b"\x93NUMPY" => flat(FlatInput::npy(file)?),
            _ if is_hdf5(&file) => variable()?,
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

    /// Returns the fill value and the attributes that say what the input's values mean, if it has any.
    pub fn decoding(&self) -> Result<Decoding> {
        let Some(variable) = self.variable() else { return Ok(Decoding::default()) };
        let attributes = variable.attributes().map_err(|error| error.in_file(&self.path))?;
        Ok(Decoding::new(self.array.dtype, &attributes))
    }

    /// Returns the input's variable, or `None` for a `.npy` or raw input.
    pub fn variable(&self) -> Option<&Variable> {
        if let Reader::Variable(variable) = &self.reader { Some(variable) } else { None }
    }

    /// Fills `bytes` with the elements of `region`, little-endian and in the input's order. The input must be
    /// `.npy` or raw.
    pub fn read(&self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(bytes.len() as u64, region.volume() * self.array.dtype.size() as u64);
        let Reader::Flat(input) = &self.reader else {
            return Err(Error::internal("a variable is read as bytes"));
        };
        input.read(&self.array, region, bytes).map_err(|error| error.in_file(&self.path))
    }
}
