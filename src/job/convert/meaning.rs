//! What attributes say about rounding: which datasets must stay exact, and which values.

use std::collections::HashMap;

use super::guard::{Guard, narrowed, numbers};
use super::survey::{NOT_A_COORDINATE, Object};
use crate::attribute::FILL_VALUE;
use crate::codec::Rounding;
use crate::dtype::DType;
use crate::read::DatasetInfo;

/// These name datasets that describe the domain: as in section 8.4 of the CF conventions, with cells'
/// bounds and geometries, and as in UGRID.
const NAMING: [&str; 9] = [
    "coordinates",
    "bounds",
    "climatology",
    "formula_terms",
    "cell_measures",
    "node_coordinates",
    "edge_coordinates",
    "face_coordinates",
    "grid_mapping",
];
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
/// As netCDF, CF and HDF-EOS spell them.
const MARKS: [&str; 4] = [FILL_VALUE, "missing_value", "MissingValue", "flag_values"];
const BITS: [&str; 2] = ["quantization_nsb", "_QuantizeBitRoundNumberOfSignificantBits"];
const DIGITS: [&str; 3] = [
    "quantization_nsd",
    "_QuantizeBitGroomNumberOfSignificantDigits",
    "_QuantizeGranularBitRoundNumberOfSignificantDigits",
];

/// The groups that `name` is in, the nearest first, each with its slash.
pub(super) fn groups_above(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('/').map(|(end, _)| &name[..=end]).chain([""])
}

/// What a path in an attribute of `group` may mean, by CF's rules.
fn candidates(group: &str, path: &str) -> Vec<String> {
    if !path.contains('/') {
        return groups_above(group).map(|above| format!("{above}{path}")).collect();
    }
    let mut parts =
        Vec::from_iter(group.split('/').filter(|part| !part.is_empty() && !path.starts_with('/')));
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    vec![parts.join("/")]
}

impl Object {
    pub fn texts(&self, attribute: &str) -> impl Iterator<Item = &str> {
        self.attribute(attribute)
            .and_then(|value| value.texts())
            .into_iter()
            .flatten()
            .map(|text| text.trim())
    }

    fn numbers(&self, attribute: &str) -> Vec<f64> {
        let spelled = self
            .texts(attribute)
            .flat_map(|text| text.split([' ', ',']))
            .filter_map(|text| text.parse().ok());
        let stored = self.attribute(attribute).and_then(|value| value.numbers());
        stored.into_iter().flat_map(|(dtype, bytes)| numbers(dtype, bytes)).chain(spelled).collect()
    }

    /// Whether it says of itself that it is a coordinate.
    fn is_coordinate(&self, info: &DatasetInfo) -> bool {
        let own = self.name.rsplit('/').next().unwrap_or_default();
        let own = own.strip_prefix(NOT_A_COORDINATE).unwrap_or(own);
        let is_position = |units: &str| {
            let angle = units.strip_prefix("degrees").or(units.strip_prefix("degree"));
            let direction = angle.map(|rest| rest.trim_start_matches('_'));
            matches!(direction, Some("north" | "east" | "N" | "E")) || units.contains(" since ")
        };
        info.is_bookkeeping()
            || self.is_scale
            || self.dimensions.iter().flatten().any(|dimension| dimension == own)
            || self.attribute("axis").is_some()
            || self.texts("standard_name").any(|name| STANDARD_NAMES.contains(&name))
            || self.texts("units").any(is_position)
            || self.name.contains("/Geolocation Fields/")
    }

    /// Why a setting for the whole file does not round it, though it is no coordinate.
    pub fn reason_to_spare(&self) -> Option<&'static str> {
        let differs = |attribute: &str, neutral: f64| self.numbers(attribute).iter().any(|&x| x != neutral);
        (differs("scale_factor", 1.0) || differs("add_offset", 0.0)).then_some("packed")
    }

    /// Whether it has been rounded so far that `wanted` would gain nothing, or in a way that we cannot add to.
    pub fn is_rounded_already(&self, info: &DatasetInfo, wanted: Rounding) -> bool {
        let covers = match (wanted, info.rounding()) {
            (Rounding::AbsError(wanted), Some(Rounding::AbsError(found))) => found >= wanted,
            (Rounding::KeepBits(wanted), _) => {
                BITS.iter().flat_map(|name| self.numbers(name)).any(|found| found <= wanted.into())
            }
            _ => false,
        };
        covers || DIGITS.iter().any(|name| self.attribute(name).is_some())
    }

    /// Readers compare in the dataset's type or in the attribute's, so it has the values in both.
    pub fn guard(&self, dtype: DType) -> Guard {
        let in_both = |values: Vec<f64>| {
            let mut all = Vec::from_iter(values.iter().filter_map(|&x| narrowed(dtype, x)));
            all.extend(values);
            all.retain(|x| x.is_finite());
            all.sort_by(f64::total_cmp);
            all.dedup();
            all
        };
        let range = self.numbers("valid_range");
        let limits = |own: &str, end: Option<&f64>| {
            in_both(self.numbers(own).into_iter().chain(end.copied()).collect())
        };
        Guard {
            marks: in_both(MARKS.iter().flat_map(|name| self.numbers(name)).collect()),
            lows: limits("valid_min", range.first()),
            highs: limits("valid_max", range.last()),
        }
    }
}

/// Which of `objects` are coordinates. `resolve` gives the first name of what a path leads to.
pub(super) fn coordinates(objects: &[Object], resolve: impl Fn(&str) -> Option<String>) -> Vec<bool> {
    let indices: HashMap<&str, usize> = objects.iter().map(|object| &object.name[..]).zip(0..).collect();
    let own = |object: &Object| object.info.as_ref().is_some_and(|info| object.is_coordinate(info));
    let mut found: Vec<bool> = objects.iter().map(own).collect();
    for object in objects {
        let inside = if object.is_group && !object.name.is_empty() { "/" } else { "" };
        let group = format!("{}{inside}", object.name);
        let group = groups_above(&group).next().unwrap_or_default();
        let words = NAMING.iter().flat_map(|name| object.texts(name)).flat_map(str::split_whitespace);
        // NeXus lists a plot's axes, in its older form within one text.
        let axes = object.texts("axes").flat_map(|text| text.split([':', ',']));
        let dimensions = object.dimensions.iter().flatten().map(String::as_str);
        let variables = words.filter(|word| !word.ends_with(':')).chain(axes).map(|path| (path, true));
        for (path, is_variable) in variables.chain(dimensions.map(|path| (path, false))) {
            let index = |name: &String| {
                let (group, own) = name.split_at(name.rfind('/').map_or(0, |at| at + 1));
                let renamed = indices.get(&format!("{group}{NOT_A_COORDINATE}{own}")[..]);
                let named = || indices.get(&name[..]).or_else(|| indices.get(&resolve(name)?[..]));
                renamed.filter(|_| is_variable).or_else(named)
            };
            if let Some(&index) = candidates(group, path).iter().find_map(index) {
                found[index] = true;
            }
        }
    }
    found
}
