//! The attributes that say what a dataset's values mean, by the conventions of CF, netCDF, HDF-EOS and NeXus.

use std::collections::BTreeMap;

use super::record;
use crate::codec::{Guard, Rounding, real_numbers};
use crate::dtype::DType;
use crate::model::attribute::{Attribute, FILL_VALUE};

/// These attributes name datasets that describe the domain: those of section 8.4 of the CF conventions,
/// cells' bounds and geometries, UGRID's coordinates, and NeXus's axes.
pub(crate) const NAMING: [&str; 10] = [
    "coordinates",
    "bounds",
    "climatology",
    "formula_terms",
    "cell_measures",
    "node_coordinates",
    "edge_coordinates",
    "face_coordinates",
    "grid_mapping",
    "axes",
];
/// A dataset with one of these as its `standard_name` is a coordinate.
const STANDARD_NAMES: [&str; 8] = [
    "time",
    "latitude",
    "longitude",
    "grid_latitude",
    "grid_longitude",
    "projection_x_coordinate",
    "projection_y_coordinate",
    "forecast_reference_time",
];
/// These attributes list values that are no measurements, as netCDF, CF and HDF-EOS spell them.
pub const SPARED_VALUE_ATTRIBUTES: [&str; 4] = [FILL_VALUE, "missing_value", "MissingValue", "flag_values"];
pub const LIMIT_ATTRIBUTES: [&str; 3] = ["valid_min", "valid_max", "valid_range"];
const OTHERS: [&str; 6] = ["axis", "calendar", "standard_name", "units", "scale_factor", "add_offset"];

/// Returns the names and paths of the coordinates, bounds and the like that an attribute lists in its
/// `text`.
///
/// The result is empty for an attribute that names no datasets.
pub fn names_in<'t>(attribute: &str, text: &'t str) -> Vec<&'t str> {
    let words = text.split_whitespace();
    match attribute {
        // NeXus lists a plot's axes, in its older form within one text.
        "axes" => text.split([':', ',']).map(str::trim).collect(),
        // In the form "crs: x y", the word before the colon is a dataset too. Elsewhere it is a keyword.
        "grid_mapping" => words.map(|word| word.trim_end_matches(':')).collect(),
        _ if NAMING.contains(&attribute) => words.filter(|word| !word.ends_with(':')).collect(),
        _ => Vec::new(),
    }
}

/// The attributes of a dataset or a group that the rule of rounding reads.
#[derive(Clone, Debug, Default)]
pub struct Labels(BTreeMap<String, Attribute>);

impl<'a> FromIterator<(&'a str, &'a Attribute)> for Labels {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a Attribute)>>(attributes: I) -> Self {
        let mut labels = Self::default();
        for (name, value) in attributes {
            labels.set(name, value);
        }
        labels
    }
}

impl Labels {
    pub const NONE: &Self = &Self(BTreeMap::new());

    /// Returns whether the rule reads an attribute of this name.
    pub fn includes(name: &str) -> bool {
        [&NAMING[..], &SPARED_VALUE_ATTRIBUTES, &LIMIT_ATTRIBUTES, &OTHERS]
            .iter()
            .any(|names| names.contains(&name))
            || record::is_record(name)
    }

    pub fn set(&mut self, name: &str, value: &Attribute) {
        if Self::includes(name) {
            self.0.insert(name.to_owned(), value.clone());
        }
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        let texts = self.0.get(name).and_then(Attribute::texts).unwrap_or_default();
        texts.iter().map(|text| text.trim())
    }

    /// Returns the numbers in the attribute `name`. Some programs write their numbers as text, so text is
    /// parsed too.
    pub(super) fn numbers(&self, name: &str) -> Vec<f64> {
        match self.0.get(name).and_then(Attribute::numbers) {
            Some((dtype, bytes)) => real_numbers(dtype, bytes).collect(),
            None => {
                let words = self.texts(name).flat_map(|text| text.split([' ', ',']));
                words.filter_map(|word| word.parse().ok()).collect()
            }
        }
    }

    /// Returns whether the attributes say that their own dataset holds positions or dates.
    pub fn is_coordinate(&self) -> bool {
        let is_position = |units: &str| {
            let angle = units.strip_prefix("degrees").or(units.strip_prefix("degree"));
            let direction = angle.map(|rest| rest.trim_start_matches('_'));
            matches!(direction, Some("north" | "east" | "N" | "E"))
        };
        self.0.contains_key("axis")
            || self.0.contains_key("calendar")
            || self.texts("standard_name").any(|name| STANDARD_NAMES.contains(&name))
            || self.texts("units").any(|units| is_position(units) || units.contains(" since "))
    }

    pub fn is_packed(&self) -> bool {
        let differs = |name: &str, neutral: f64| self.numbers(name).iter().any(|&number| number != neutral);
        differs("scale_factor", 1.0) || differs("add_offset", 0.0)
    }

    /// Returns the names and paths of the datasets that the attributes list as coordinates, bounds and the
    /// like.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        self.0.keys().flat_map(|name| self.texts(name).flat_map(|text| names_in(name, text)))
    }

    /// Returns the type of the `_FillValue`, which is that of the dataset.
    pub fn type_of_fill_value(&self) -> Option<DType> {
        Some(self.0.get(FILL_VALUE)?.numbers()?.0)
    }

    /// Returns the missing values and the flag values.
    pub fn spared_values(&self) -> Vec<f64> {
        SPARED_VALUE_ATTRIBUTES.iter().flat_map(|name| self.numbers(name)).collect()
    }

    /// Returns the values that rounding must spare in a dataset of `dtype`, beyond its `fill` value. The
    /// result is None if there are too many for a guard.
    pub fn guard(&self, dtype: DType, fill: Option<&[u8]>) -> Option<Guard> {
        let [mut lows, mut highs, range] = LIMIT_ATTRIBUTES.map(|name| self.numbers(name));
        lows.extend(range.first());
        highs.extend(range.last());
        Guard::new(dtype, fill, &self.spared_values(), &lows, &highs)
    }

    /// Returns the rounding that the attributes record, in the form that gpuwrite writes.
    pub fn recorded(&self) -> Option<Rounding> {
        Rounding::recorded(|name| self.numbers(name).first().copied())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_list_of_axes_may_have_spaces_after_its_commas() {
        assert_eq!(super::names_in("axes", "x, two theta:z"), ["x", "two theta", "z"]);
    }
}
