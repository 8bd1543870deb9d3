//! Attributes that are read from a file.

use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::model::attribute::{Attribute, Values};

/// An attribute of a group or a dataset that is read.
#[derive(Clone, Debug)]
pub struct StoredAttribute {
    pub(crate) name: String,
    /// The value, or a description of what the attribute holds if gpuwrite cannot read that.
    pub(crate) value: Result<Attribute, String>,
    pub(crate) shape: Vec<u64>,
    pub(crate) json: Option<String>,
}

impl StoredAttribute {
    /// Returns the attribute's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the attribute's value, in C order if it has several axes.
    ///
    /// # Errors
    /// Fails if the value is not made of strings, numbers or booleans of one type. The error says what it
    /// is.
    pub fn value(&self) -> Result<&Attribute> {
        self.value.as_ref().map_err(|what| Error::input(format!("attribute {:?} holds {what}", self.name)))
    }

    /// Returns the value's shape, which is empty for a single value.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Returns the value of any Zarr attribute as JSON. Like Python's JSON, the text may have `NaN` and
    /// `Infinity`.
    pub fn json(&self) -> Option<&str> {
        self.json.as_deref()
    }
}

impl Attribute {
    /// Returns the attribute's strings, if it holds strings.
    pub fn texts(&self) -> Option<&[String]> {
        if let Values::Texts(texts) = &self.values { Some(texts) } else { None }
    }

    /// Returns the attribute's booleans, if it holds booleans.
    pub fn flags(&self) -> Option<&[bool]> {
        if let Values::Flags(flags) = &self.values { Some(flags) } else { None }
    }

    /// Returns the type and the little-endian bytes of the attribute's numbers, if it holds numbers.
    pub fn numbers(&self) -> Option<(DType, &[u8])> {
        if let Values::Numbers(dtype, bytes) = &self.values { Some((*dtype, bytes)) } else { None }
    }

    /// Returns whether the attribute is a list, of any length, and not a single value.
    pub fn is_list(&self) -> bool {
        self.is_list
    }
}
