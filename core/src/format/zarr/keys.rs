//! Chunk keys, which name the files of an array's chunks or shards:
//! <https://zarr-specs.readthedocs.io/en/latest/v3/chunk-key-encodings/>.

use serde_json::{Value, json};

use super::json::{Parsed, named};

/// How an array spells chunk coordinates as a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyEncoding {
    /// Whether each key starts with `c`.
    has_prefix: bool,
    separator: char,
}

impl KeyEncoding {
    /// The encoding that gpuwrite writes. Its full stop keeps all files of an array in one directory.
    pub const OURS: Self = Self { has_prefix: true, separator: '.' };

    pub fn parse(name: &str, separator: &Value) -> Parsed<Self> {
        let has_prefix = match name {
            "default" => true,
            "v2" => false,
            _ => return Err(format!("gpuwrite lacks the chunk key encoding \"{name}\"")),
        };
        let separator = match separator.as_str() {
            None if separator.is_null() && has_prefix => '/',
            None if separator.is_null() => '.',
            Some(".") => '.',
            Some("/") => '/',
            _ => return Err(format!("{separator} is not a separator")),
        };
        Ok(Self { has_prefix, separator })
    }

    pub fn to_json(self) -> Value {
        named(if self.has_prefix { "default" } else { "v2" }, json!({ "separator": self.separator }))
    }

    /// Returns whether each coordinate but the last is a directory.
    pub fn is_nested(self) -> bool {
        self.separator == '/'
    }

    pub fn key(self, coords: impl IntoIterator<Item = u64>) -> String {
        let mut coords = coords.into_iter();
        let first = if self.has_prefix { "c".into() } else { coords.next().unwrap_or(0).to_string() };
        coords.fold(first, |key, at| format!("{key}{}{at}", self.separator))
    }

    /// Returns the coordinates that `key` spells, or `None` if the encoding never makes that key. The
    /// directories of a nested encoding spell the first few coordinates.
    pub fn coords(self, key: &str) -> Option<Vec<u64>> {
        let mut parts = key.split(self.separator);
        if self.has_prefix && parts.next() != Some("c") {
            return None;
        }
        parts.map(|part| part.parse::<u64>().ok().filter(|at| at.to_string() == part)).collect()
    }
}

/// Returns the key of a chunk or a shard of an array that gpuwrite writes.
pub(super) fn key(coords: impl IntoIterator<Item = u64>) -> String {
    KeyEncoding::OURS.key(coords)
}

/// Returns the coordinates in a key that [`key`] has made, or `None` for any other name, and for the
/// key of a scalar.
pub(super) fn coords_of(key: &str) -> Option<Vec<u64>> {
    KeyEncoding::OURS.coords(key).filter(|coords| !coords.is_empty())
}
