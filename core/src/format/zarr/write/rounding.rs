//! Reads the attributes that the rounding rules depend on.

use serde_json::Value;

use crate::format::zarr::fill_value::parse_fill;
use crate::format::zarr::metadata::{NodeMetadata, field};
use crate::model::attribute::{Attribute, FILL_VALUE};

/// Converts a JSON string, number, or flat list of either to an attribute. Unlike a reader, this
/// function keeps the numbers of a list that also has text, since gpuwrite writes NaN as text.
fn attribute(json: &Value) -> Attribute {
    let items = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let texts: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
    let numbers: Vec<f64> = items.iter().filter_map(Value::as_f64).collect();
    if numbers.is_empty() { texts[..].into() } else { numbers[..].into() }
}

/// Returns an array's fill value from its `fill_value` field. The attribute `_FillValue` holds the same
/// value, but only in xarray's encoding.
fn fill_value(array: &NodeMetadata) -> Option<Attribute> {
    let dtype = array.get("data_type")?.as_str()?.parse().ok()?;
    Some(Attribute::from_bytes(dtype, &parse_fill(dtype, array.get("fill_value")?)?))
}

/// Returns those attributes of a group or an array whose names `is_wanted` accepts.
pub(super) fn attributes_named(node: &NodeMetadata, is_wanted: fn(&str) -> bool) -> Vec<(String, Attribute)> {
    let Some(all) = field(node, "attributes").as_object() else { return Vec::new() };
    let read = |(name, json): (&String, &Value)| {
        let fill = if name == FILL_VALUE { fill_value(node) } else { None };
        (name.clone(), fill.unwrap_or_else(|| attribute(json)))
    };
    all.iter().filter(|(name, _)| is_wanted(name)).map(read).collect()
}
