//! Input files: `.npy`, HDF5 and netCDF-4, and raw. A rank reads only the boxes that it asks for.

mod flat;
mod hdf5;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use self::flat::FlatInput;
use self::hdf5::Hdf5Input;
use super::config::InputConfig;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::layout::{Dims, Order, Region};

/// What an input holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Array {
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
    Hdf5(Hdf5Input),
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the input: {cause}"))
}

/// HDF5's signature is at the start, or after a user block of 512 bytes times a power of two.
fn is_hdf5(file: &File) -> bool {
    let mut signature = [0; 8];
    let places = std::iter::once(0).chain((9..32).map(|power| 1 << power));
    places
        .map_while(|at| file.read_exact_at(&mut signature, at).ok().map(|()| signature))
        .any(|found| &found == b"\x89HDF\r\n\x1a\n")
}

impl Input {
    pub fn open(config: &InputConfig) -> Result<Self> {
        let (array, reader) = Self::recognise(config).map_err(|error| error.in_file(&config.path))?;
        Ok(Self { array, path: config.path.clone(), reader })
    }

    /// Goes by what the file holds, not by its name.
    fn recognise(config: &InputConfig) -> Result<(Array, Reader)> {
        if !config.path.metadata().map_err(unreadable)?.is_file() {
            return Err(unreadable("it is not a regular file"));
        }
        let file = File::open(&config.path).map_err(unreadable)?;
        let mut magic = Vec::new();
        (&file).take(6).read_to_end(&mut magic).map_err(unreadable)?;

        let flat = |(array, input)| (array, Reader::Flat(input));
        let (array, reader) = match (&config.variable, &config.shape, config.dtype) {
            (None, ..) if magic == b"\x93NUMPY" => flat(FlatInput::npy(file)?),
            (variable, ..) if is_hdf5(&file) => {
                let (array, input) = Hdf5Input::open(&config.path, variable.as_deref())?;
                (array, Reader::Hdf5(input))
            }
            (None, Some(shape), Some(dtype)) => flat(FlatInput::raw(file, shape, dtype)?),
            _ if magic.starts_with(b"CDF") => {
                return Err(Error::input("this is classic netCDF; convert it with `nccopy -k nc4` first"));
            }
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
        };
        if config.shape.as_ref().is_some_and(|shape| shape[..] != array.shape[..])
            || config.dtype.is_some_and(|dtype| dtype != array.dtype)
        {
            return Err(Error::input(format!(
                "this holds {} of shape {:?}, which the config's `shape` or `dtype` contradicts; leave them out",
                array.dtype, array.shape
            )));
        }
        Ok((array, reader))
    }

    /// The names of the attributes that say what the values mean, if the input has such.
    pub fn meaningful_attributes(&self) -> Vec<&'static str> {
        match &self.reader {
            Reader::Flat(_) => Vec::new(),
            Reader::Hdf5(input) => input.meaningful_attributes(),
        }
    }

    /// Fills `bytes` with the elements of `region`, little-endian and in the input's order.
    pub fn read(&self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        assert_eq!(bytes.len() as u64, region.volume() * self.array.dtype.size() as u64);
        let outcome = match &self.reader {
            Reader::Flat(input) => input.read(&self.array, region, bytes),
            Reader::Hdf5(input) => input.read(region, bytes),
        };
        outcome.map_err(|error| error.in_file(&self.path))
    }
}
