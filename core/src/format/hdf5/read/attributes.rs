//! Lists an object's attributes, without those that are part of the file's structure.

use h5::{Class, Object};

use crate::format::hdf5::objects::attribute;
use crate::format::hdf5::objects::scale_attributes::is_scale;
use crate::format::reading::StoredAttribute;
use crate::model::attribute::{DIMENSION_ID, DIMENSION_IDS, DIMENSION_LIST, OF_SCALES, REFERENCE_LIST};

/// The attribute in which HDF5 keeps a label for each axis.
pub(super) const DIMENSION_LABELS: &str = "DIMENSION_LABELS";

/// These attributes make up dimensions and netCDF's own records, if their types are of these classes.
const STRUCTURAL: [(&str, Class); 7] = [
    (DIMENSION_LIST, Class::Vlen),
    (DIMENSION_LABELS, Class::String),
    (REFERENCE_LIST, Class::Compound),
    (DIMENSION_ID, Class::Integer),
    (DIMENSION_IDS, Class::Integer),
    ("_NCProperties", Class::String),
    ("_nc3_strict", Class::Integer),
];

/// Returns the object's attributes, except those that only record dimensions or netCDF's own state.
pub(super) fn attributes_of(object: &Object) -> h5::Result<Vec<StoredAttribute>> {
    let is_scale = is_scale(object);
    let mut own = Vec::new();
    for name in object.attribute_names()? {
        let text = String::from_utf8_lossy(&name);
        let is_structural = match STRUCTURAL.iter().find(|known| known.0 == text) {
            Some(&(_, class)) => object.open_attribute(&name)?.datatype()?.class() == class,
            None => is_scale && OF_SCALES.contains(&&*text),
        };
        if !is_structural
            && let Some(found) =
                attribute::read(object, &name).map_err(|cause| cause.at(format!("in attribute {text:?}")))?
        {
            own.push(found);
        }
    }
    Ok(own)
}
