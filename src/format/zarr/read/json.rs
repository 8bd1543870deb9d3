//! Fill values and attributes, from Zarr's JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::dtype::{Class, DType};
use crate::format::reading::StoredAttribute;
use crate::format::zarr::parse_fill;
use crate::model::attribute::{Attribute, FILL_VALUE, Values};

/// The numbers that Python writes without quotes, though JSON lacks them. Each is parsed as a string that
/// starts with `MARK`.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
const MARK: char = '\0';

fn float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.strip_prefix(MARK)?.parse().ok())
}

/// Returns one element of `dtype`, from a fill value in either version of Zarr.
pub(super) fn element(dtype: DType, value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Array(parts) if dtype.class() == Class::Complex && parts.len() == 2 => {
            Some([element(dtype.part(), &parts[0])?, element(dtype.part(), &parts[1])?].concat())
        }
        Value::Bool(flag) => parse_fill(dtype, &u8::from(*flag).into()),
        Value::String(text) if text == "NaT" => parse_fill(dtype, &i64::MIN.into()),
        Value::String(text) => parse_fill(dtype, &text.trim_start_matches(MARK).into()),
        _ => parse_fill(dtype, value),
    }
}

/// Decodes a `_FillValue` attribute. xarray writes that of a float as the bytes of a double, in Base64.
fn fill_attribute(dtype: DType, value: &Value) -> Option<Vec<u8>> {
    let decoded = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()?.try_into().ok());
    match (value, decoded) {
        (Value::Array(parts), _) if dtype.class() == Class::Complex && parts.len() == 2 => Some(
            [fill_attribute(dtype.part(), &parts[0])?, fill_attribute(dtype.part(), &parts[1])?].concat(),
        ),
        (_, Some(bytes)) => {
            Some(dtype.pattern(f64::from_le_bytes(bytes).into()).ok()?[..dtype.size()].to_vec())
        }
        _ => element(dtype, value),
    }
}

/// Appends the leaves of nested lists to `leaves`. Returns false if lists of one depth differ in length.
fn flatten<'v>(value: &'v Value, shape: &[u64], leaves: &mut Vec<&'v Value>) -> bool {
    match (value.as_array(), shape.split_first()) {
        (Some(items), Some((&length, inner))) if items.len() as u64 == length => {
            items.iter().all(|item| flatten(item, inner, leaves))
        }
        (None, None) => {
            leaves.push(value);
            true
        }
        _ => false,
    }
}

fn values(leaves: &[&Value]) -> Option<Values> {
    fn numbers<T: crate::dtype::Element>(
        leaves: &[&Value],
        one: impl Fn(&Value) -> Option<T>,
    ) -> Option<Values> {
        let numbers: Vec<T> = leaves.iter().map(|leaf| one(leaf)).collect::<Option<_>>()?;
        Some(Values::Numbers(T::DTYPE, bytemuck::cast_slice(&numbers).to_vec()))
    }
    let is_exact = |leaf: &Value| {
        leaf.as_i64().map(i128::from).or(leaf.as_u64().map(i128::from)).is_none_or(|n| n as f64 as i128 == n)
    };
    numbers(leaves, Value::as_i64)
        .or_else(|| numbers(leaves, Value::as_u64))
        .or_else(|| numbers(leaves, |leaf| float(leaf).filter(|_| is_exact(leaf))))
        .or_else(|| leaves.iter().map(|leaf| leaf.as_bool()).collect::<Option<_>>().map(Values::Flags))
        .or_else(|| {
            let text =
                |leaf: &&Value| leaf.as_str().filter(|text| !text.starts_with(MARK)).map(str::to_owned);
            leaves.iter().map(text).collect::<Option<_>>().map(Values::Texts)
        })
}

/// Converts an attribute from JSON. `dtype` is the type of the array that has the attribute, if that array
/// holds numbers.
pub(super) fn attribute(name: &str, value: &Value, dtype: Option<DType>) -> StoredAttribute {
    let lists = std::iter::successors(value.as_array(), |items| items.first()?.as_array());
    let (mut shape, mut leaves): (Vec<u64>, _) =
        (lists.map(|items| items.len() as u64).collect(), Vec::new());
    let fill = dtype
        .filter(|_| name == FILL_VALUE)
        .and_then(|dtype| Some(Values::Numbers(dtype, fill_attribute(dtype, value)?)));
    if fill.is_some() {
        shape.clear();
    }
    let values = fill.or_else(|| flatten(value, &shape, &mut leaves).then(|| values(&leaves)).flatten());
    let unmarked = |json: String, word| json.replace(&format!("\"\\u0000{word}\""), word);
    StoredAttribute {
        name: name.to_owned(),
        value: values.map(|values| Attribute { values, is_list: !shape.is_empty() }).ok_or_else(|| {
            "JSON that is not a string, a number, a boolean or a regular list of one of those".into()
        }),
        shape,
        json: Some(NOT_FINITE.into_iter().fold(value.to_string(), unmarked)),
    }
}
