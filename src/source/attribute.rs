//! Attributes as a file has them.

use crate::attribute::{Attribute, Values};
use crate::dtype::DType;
use crate::error::{Error, Result};

/// An attribute of a group or a dataset that is read.
#[derive(Clone, Debug)]
pub struct StoredAttribute {
    pub(super) name: String,
    /// The error says what it holds instead.
    pub(super) value: Result<Attribute, String>,
    pub(super) shape: Vec<u64>,
    pub(super) json: Option<String>,
}

impl StoredAttribute {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its value, in C order if it has several axes.
    ///
    /// # Errors
    /// If it is not made of strings, numbers or booleans of one type. The error says what it is.
    pub fn value(&self) -> Result<&Attribute> {
        self.value.as_ref().map_err(|what| Error::input(format!("attribute {:?} holds {what}", self.name)))
    }

    /// The value's shape, which is empty for a single one.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// In Zarr, the value as JSON, whatever it is. Like Python's, this may have `NaN` and `Infinity`.
    pub fn json(&self) -> Option<&str> {
        self.json.as_deref()
    }
}

impl Attribute {
    /// Its strings, if that is what it holds.
    pub fn texts(&self) -> Option<&[String]> {
        if let Values::Texts(texts) = &self.values { Some(texts) } else { None }
    }

    /// Its booleans, if that is what it holds.
    pub fn flags(&self) -> Option<&[bool]> {
        if let Values::Flags(flags) = &self.values { Some(flags) } else { None }
    }

    /// The type and the little-endian bytes of its numbers, if that is what it holds.
    pub fn numbers(&self) -> Option<(DType, &[u8])> {
        if let Values::Numbers(dtype, bytes) = &self.values { Some((*dtype, bytes)) } else { None }
    }

    /// Whether it is a list, of any length, and not a single value.
    pub fn is_list(&self) -> bool {
        self.is_list
    }
}
