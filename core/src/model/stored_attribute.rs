//! An attribute as a file has it, which may be of a type that gpuwrite cannot write.

use serde::{Deserialize, Serialize};

use super::attribute::Attribute;
use crate::error::{Error, Result};

/// An attribute of a group or a dataset in a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
