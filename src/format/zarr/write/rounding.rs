//! Reads and changes the parts of a store's metadata that the rounding rules depend on.

use serde_json::Value;

use super::Tree;
use super::opening::unreadable;
use crate::codec::Rounding;
use crate::error::Result;
use crate::format::zarr::keys::coords_of;
use crate::format::zarr::{if_there, key, metadata, parse_fill};
use crate::model::attribute::{Attribute, FILL_VALUE};

/// Converts a JSON string, number, or flat list of either to an attribute. The rounding rules have no use for
/// other JSON.
fn attribute(json: &Value) -> Attribute {
    let items = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
    let texts: Vec<&str> = items.iter().filter_map(Value::as_str).collect();
    let numbers: Vec<f64> = items.iter().filter_map(Value::as_f64).collect();
    if numbers.is_empty() { texts[..].into() } else { numbers[..].into() }
}

/// Returns an array's fill value from its `fill_value` field. The attribute `_FillValue` holds the same
/// value, but only in xarray's encoding.
fn fill_value(array: &metadata::NodeMetadata) -> Option<Attribute> {
    let dtype = array.get("data_type")?.as_str()?.parse().ok()?;
    Some(Attribute::from_bytes(dtype, &parse_fill(dtype, array.get("fill_value")?)?))
}

impl Tree {
    /// Returns those attributes of a group or an array whose names `is_wanted` accepts.
    pub(crate) fn attributes_named(
        &self,
        object: &str,
        is_wanted: fn(&str) -> bool,
    ) -> Vec<(String, Attribute)> {
        let Some(node) = self.nodes.get(object) else { return Vec::new() };
        let all = node.get("attributes").and_then(Value::as_object).into_iter().flatten();
        let read = |(name, json): (&String, &Value)| {
            let fill = if name == FILL_VALUE { fill_value(node) } else { None };
            (name.clone(), fill.unwrap_or_else(|| attribute(json)))
        };
        all.filter(|(name, _)| is_wanted(name)).map(read).collect()
    }

    /// Records `rounding` in the array's attributes, replacing the record of any other rounding.
    pub fn record_rounding(&mut self, array: &str, rounding: Rounding) {
        for name in rounding.superseded() {
            metadata::attributes(self.node(array)).shift_remove(name);
        }
        for (name, value) in rounding.attributes() {
            self.set_attribute(array, name, &Attribute { is_list: false, ..value });
        }
    }

    /// Returns whether any values of `array` have been committed to the store.
    pub(crate) fn has_values(&self, array: &str) -> Result<bool> {
        let Some(files) = if_there(self.output.root().join(array).read_dir()).map_err(unreadable(array))?
        else {
            return Ok(false);
        };
        for file in files {
            let name = file.map_err(unreadable(array))?.file_name();
            if name == *key([]) || name.to_str().and_then(coords_of).is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
