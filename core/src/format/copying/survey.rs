//! The objects of a conversion's input and what becomes of them, in terms that belong to no format.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Exporter, Omissions, Transfer};
use crate::codec::Codec;
use crate::error::Result;
use crate::format::reading::{Description, Heading, StoredAttribute};
use crate::model::attribute::Attribute;

/// The prefix of the HDF5 name of a netCDF variable that is named like a dimension, but is not that
/// dimension's coordinate.
pub const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

/// A group or a dataset of the input.
#[derive(Default)]
pub struct InputObject {
    /// The object's name in the output.
    pub name: String,
    /// The object's name in the input.
    pub source: String,
    pub is_group: bool,
    pub is_scale: bool,
    /// The dataset's description, with the shape that is committed. It is `None` for a group, and for a
    /// dataset that only an exact copy can read.
    pub dataset: Option<Description>,
    /// The dataset's shape in the output.
    pub shape: Vec<u64>,
    /// The object's attributes. These, `is_scale`, `dimensions` and `implied_fill_value` are left empty if
    /// nothing depends on them.
    pub attributes: Vec<StoredAttribute>,
    pub dimensions: Vec<Option<String>>,
    /// The `_FillValue` that the dataset's fill value stands for, if the attributes list none.
    pub implied_fill_value: Option<Attribute>,
    /// The way in which the dataset goes through the pipelines. Without a transfer, the importer copies it.
    pub transfer: Option<Transfer>,
    /// The codec that the user has chosen for the dataset.
    pub codec: Codec,
}

impl InputObject {
    pub fn new(name: &str, is_group: bool) -> Self {
        Self { name: name.to_owned(), source: name.to_owned(), is_group, ..Self::default() }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name() == name)?.value().ok()
    }
}

/// A function that reads all strings of the input's dataset of a given name.
type ReadTexts = dyn Fn(&str) -> Result<Vec<Vec<u8>>> + Send;

/// Everything that rank 0 knows of a conversion's input.
pub struct Survey {
    pub input: Arc<dyn Exporter>,
    pub heading: Heading,
    pub read_texts: Box<ReadTexts>,
    /// The input's groups and datasets, each after the group that contains it.
    pub objects: Vec<InputObject>,
    /// The index of each object in `objects`, by its name in the output.
    pub indices: HashMap<String, usize>,
    pub omissions: Omissions,
    /// Whether the dataset that names the method of rounding is to be added.
    pub adds_quantization: bool,
}

impl Survey {
    /// Returns the objects that are not left out.
    pub fn kept(&self) -> impl Iterator<Item = &InputObject> {
        self.objects.iter().filter(|object| !self.omissions.omits(&object.source))
    }

    /// Returns the transfers of the datasets that are not left out.
    pub fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.kept().filter_map(|object| object.transfer.as_ref())
    }

    /// Returns the attributes of `object` that are not left out.
    pub fn attributes<'s>(&'s self, object: &'s InputObject) -> impl Iterator<Item = &'s StoredAttribute> {
        object.attributes.iter().filter(|found| !self.omissions.omits_attribute(&object.source, found.name()))
    }

    /// Returns the object that has `name` in the output.
    pub fn object(&self, name: &str) -> Option<&InputObject> {
        self.indices.get(name).map(|&index| &self.objects[index])
    }
}
