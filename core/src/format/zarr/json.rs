//! JSON as Python writes it, with NaN and the infinities as bare words, and the small shapes of JSON that
//! occur all over Zarr's metadata.
//!
//! gpuwrite produces no bare words itself, but must keep them in other programs' attributes. In memory, each
//! word is a string that starts with NUL.

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use serde_json::{Map, Value, json};

/// The result of parsing metadata. The error says what is wrong with the metadata.
pub(super) type Parsed<T> = Result<T, String>;

const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

fn stand_in(word: &str) -> String {
    format!("\"\\u0000{word}\"")
}

pub(crate) fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&with_stand_ins(text)))
}

/// Replaces the bare words in `text`, which makes it strict JSON.
fn with_stand_ins(mut text: &[u8]) -> Vec<u8> {
    let mut strict = Vec::with_capacity(text.len());
    let mut in_string = false;
    while let Some(&byte) = text.first() {
        if let Some(word) = WORDS.iter().find(|word| !in_string && text.starts_with(word.as_bytes())) {
            strict.extend(stand_in(word).bytes());
            text = &text[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (taken, rest) = text.split_at(text.len().min(if byte == b'\\' { 2 } else { 1 }));
        strict.extend(taken);
        text = rest;
    }
    strict
}

/// The text of a value in strict JSON, as serde writes it on one line.
pub(super) struct Compact(String);

/// The value is rewritten without being built. serde_json's `RawValue` would do, but its feature gives one key a
/// special meaning in all JSON, and a user's attribute may have any key.
impl<'de> Deserialize<'de> for Compact {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut text = Vec::new();
        serde_transcode::transcode(from, &mut serde_json::Serializer::new(&mut text))
            .map_err(Error::custom)?;
        String::from_utf8(text).map(Self).map_err(Error::custom)
    }
}

impl Compact {
    /// Returns `None` unless [`parse`] finds an object in `text`.
    pub fn of_object(text: &[u8]) -> Option<Self> {
        parse::<Self>(text).ok().filter(|text| text.0.starts_with('{'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parse<'t, T: Deserialize<'t>>(&'t self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }

    pub fn to_map(&self) -> Map<String, Value> {
        self.parse().expect("serde has written this object")
    }
}

/// Turns the stand-ins in `text`, which serde has written, back into bare words.
pub(super) fn with_bare_words(text: String) -> String {
    if !text.contains('\\') {
        return text;
    }
    WORDS.iter().fold(text, |text, word| text.replace(&stand_in(word), word))
}

/// Returns the bare word that `value` stands for, if there is one.
pub(super) fn bare_word(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix('\0')
}

/// Builds a codec, a data type, a chunk grid or a key encoding from its name and its settings.
pub(super) fn named(name: &str, settings: Value) -> Value {
    json!({ "name": name, "configuration": settings })
}

/// Takes apart what [`named`] builds. Also accepts a bare name, and a codec of Zarr v2.
pub(super) fn name_and_settings(value: &Value) -> (&str, &Value) {
    match value["id"].as_str() {
        Some(id) => (id, value),
        None => (value.as_str().or(value["name"].as_str()).unwrap_or("?"), &value["configuration"]),
    }
}

/// Returns the items of a list. Any other value has no items.
pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Parses a list of lengths, which the error calls `what`.
pub(super) fn lengths(value: &Value, what: &str) -> Parsed<Vec<u64>> {
    let lengths = value.as_array().and_then(|lengths| lengths.iter().map(Value::as_u64).collect());
    lengths.ok_or_else(|| format!("{what} is {value}, not a list of lengths"))
}

/// Parses the shape of the chunks that divide `shape`. No length of the result is 0.
pub(super) fn chunk_shape(value: &Value, shape: &[u64]) -> Parsed<Vec<u64>> {
    let chunk = lengths(value, "the shape of a chunk")?;
    match chunk.len() == shape.len()
        && chunk.iter().zip(shape).all(|(&chunk, &length)| chunk > 0 || length == 0)
    {
        true => Ok(chunk.iter().map(|&length| length.max(1)).collect()),
        false => Err(format!("chunks of {chunk:?} do not suit shape {shape:?}")),
    }
}
