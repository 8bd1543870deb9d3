//! The values of attributes.

use serde::{Deserialize, Serialize};

use crate::dtype::{DType, Element};
use crate::error::{Error, Result};

/// An attribute's value. Make one with `into` from a string, a number, a `bool`, or a slice of one of
/// these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    #[doc(hidden)]
    pub values: Values,
    #[doc(hidden)]
    pub is_list: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Values {
    Texts(Vec<String>),
    Flags(Vec<bool>),
    Numbers(DType, Vec<u8>),
}

/// The attribute in which netCDF looks for the fill value.
pub const FILL_VALUE: &str = "_FillValue";

/// The attributes in which HDF5 and netCDF record a dataset's dimensions, and the datasets that use a
/// dimension.
pub const DIMENSION_LIST: &str = "DIMENSION_LIST";
pub(crate) const REFERENCE_LIST: &str = "REFERENCE_LIST";
pub(crate) const DIMENSION_ID: &str = "_Netcdf4Dimid";
pub(crate) const DIMENSION_IDS: &str = "_Netcdf4Coordinates";
pub(crate) const OF_DIMENSIONS: [&str; 4] = [DIMENSION_LIST, REFERENCE_LIST, DIMENSION_ID, DIMENSION_IDS];
/// The attributes that only a dimension's own dataset needs.
pub(crate) const OF_SCALES: [&str; 2] = ["CLASS", "NAME"];

impl Attribute {
    /// Makes a list from the numbers of `dtype` in `bytes`. Bytes left over are an error when the attribute
    /// is set.
    pub fn list_from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        Self { values: Values::Numbers(dtype, bytes.to_vec()), is_list: true }
    }

    /// Makes a single number of `dtype` from its `bytes`.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        Self::list_from_bytes(dtype, bytes).single()
    }

    pub(crate) fn len(&self) -> usize {
        match &self.values {
            Values::Texts(texts) => texts.len(),
            Values::Flags(flags) => flags.len(),
            Values::Numbers(dtype, bytes) => bytes.len() / dtype.size(),
        }
    }

    /// Checks that this value can be stored under `name`.
    #[doc(hidden)]
    pub fn check(&self, name: &str) -> Result<()> {
        let fault = match &self.values {
            _ if name.is_empty() => "has no name",
            _ if name.len() > 32_768 => "has a name of over 32768 bytes",
            _ if name.contains('\0') => "has a NUL character in its name",
            _ if name == FILL_VALUE => "is written from the dataset's fill_value; set that instead",
            Values::Texts(texts) if texts.iter().any(|text| text.contains('\0')) => {
                "has a NUL character, at which HDF5 would cut the text"
            }
            Values::Numbers(dtype, bytes) if bytes.len() % dtype.size() != 0 => {
                "has bytes that do not suit its type"
            }
            _ if !self.is_list && self.len() != 1 => "has bytes that do not suit its type",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("attribute {name:?} {fault}")))
    }

    fn single(self) -> Self {
        Self { is_list: false, ..self }
    }
}

impl From<&[&str]> for Attribute {
    fn from(texts: &[&str]) -> Self {
        let texts = texts.iter().map(|&text| text.to_owned()).collect();
        Self { values: Values::Texts(texts), is_list: true }
    }
}

impl From<&[bool]> for Attribute {
    fn from(flags: &[bool]) -> Self {
        Self { values: Values::Flags(flags.to_vec()), is_list: true }
    }
}

impl<T: Element> From<&[T]> for Attribute {
    fn from(numbers: &[T]) -> Self {
        let bytes = bytemuck::cast_slice(numbers).to_vec();
        Self { values: Values::Numbers(T::DTYPE, bytes), is_list: true }
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::from(&[text][..]).single()
    }
}

impl From<bool> for Attribute {
    fn from(flag: bool) -> Self {
        Self::from(&[flag][..]).single()
    }
}

impl<T: Element> From<T> for Attribute {
    fn from(number: T) -> Self {
        Self::from(&[number][..]).single()
    }
}
