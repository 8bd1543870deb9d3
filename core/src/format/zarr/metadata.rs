//! The `zarr.json` of any node, that is a group or an array, and the root's consolidated copy of all nodes.

use std::collections::BTreeMap;
use std::ops::Bound;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use zarrs_metadata::v3::GroupMetadataV3;

use super::json;
use crate::error::{Error, Result};

/// The whole contents of a `zarr.json`, including whatever other programs have put there.
pub(crate) type NodeMetadata = Map<String, Value>;

const CONSOLIDATED: &str = "consolidated_metadata";
const DIMENSION_NAMES: &str = "dimension_names";

/// The attribute in which xarray keeps the names of the axes in Zarr v2.
pub(super) const V2_DIMENSION_NAMES: &str = "_ARRAY_DIMENSIONS";

/// Converts `zarrs_metadata`'s description of a node, and gives the node an empty set of attributes.
pub(super) fn new_node(metadata: impl serde::Serialize) -> NodeMetadata {
    let mut node = match serde_json::to_value(metadata) {
        Ok(Value::Object(node)) => node,
        _ => NodeMetadata::new(),
    };
    attributes(&mut node);
    node
}

pub(super) fn group() -> NodeMetadata {
    new_node(GroupMetadataV3::new())
}

pub(super) fn is_group(node: &NodeMetadata) -> bool {
    node.get("node_type").is_some_and(|kind| kind == "group")
}

pub(super) fn attributes(node: &mut NodeMetadata) -> &mut NodeMetadata {
    let attributes = node.entry("attributes").or_insert(Value::Null);
    if !attributes.is_object() {
        *attributes = NodeMetadata::new().into();
    }
    attributes.as_object_mut().expect("it has just been made an object")
}

/// Returns the value of a field, which is null if the node lacks that field.
pub(super) fn field<'n>(node: &'n NodeMetadata, name: &str) -> &'n Value {
    node.get(name).unwrap_or(&Value::Null)
}

pub(super) fn shape(array: &NodeMetadata) -> json::Parsed<Vec<u64>> {
    json::lengths(field(array, "shape"), "its shape")
}

/// Returns the name of one of an array's axes.
pub(super) fn dimension_name(array: &NodeMetadata, axis: usize) -> Option<&str> {
    match field(array, DIMENSION_NAMES) {
        names @ Value::Array(_) => names[axis].as_str(),
        _ => field(array, "attributes")[V2_DIMENSION_NAMES][axis].as_str(),
    }
}

pub(super) fn set_dimension_names(array: &mut NodeMetadata, names: impl Iterator<Item = impl Into<Value>>) {
    array.insert(DIMENSION_NAMES.into(), names.collect());
}

/// Returns the text of a node's `zarr.json`.
pub(super) fn text(node: &NodeMetadata) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(node).map_err(Error::internal)?;
    Ok(json::with_bare_words(text).into_bytes())
}

/// The root's metadata with a copy of every other node's, in zarr-python's consolidated form. Each copy is kept
/// as a line of text, so that a commit formats only the nodes that it changes.
#[derive(Default)]
pub(super) struct Consolidated {
    root: Option<NodeMetadata>,
    lines: BTreeMap<String, String>,
    /// The text that was joined last, and the length of its part before the first line.
    joined: Vec<u8>,
    head: usize,
    /// The first path whose line has changed since then. The lines before it need not be joined again.
    first_changed: Option<String>,
}

/// Returns the field in which a group holds these `copies`.
fn inline(copies: Value) -> Value {
    json!({ "kind": "inline", "must_understand": false, "metadata": copies })
}

impl Consolidated {
    pub fn contains(&self, path: &str) -> bool {
        if path.is_empty() { self.root.is_some() } else { self.lines.contains_key(path) }
    }

    pub fn insert(&mut self, path: String, mut node: NodeMetadata) {
        if path.is_empty() {
            self.root = Some(node);
            return;
        }
        if is_group(&node) {
            node.insert(CONSOLIDATED.into(), inline(json!({})));
        }
        self.insert_text(path, &Value::from(node).to_string());
    }

    /// Adds a node other than the root, given the text of its copy.
    pub fn insert_text(&mut self, path: String, copy: &str) {
        let line = ["\n      ", &Value::from(&path[..]).to_string(), ": ", copy].concat();
        if self.first_changed.as_ref().is_none_or(|first| path < *first) {
            self.first_changed = Some(path.clone());
        }
        self.lines.insert(path, json::with_bare_words(line));
    }

    /// Returns the text of the root's `zarr.json`.
    pub fn text(&mut self) -> Result<&[u8]> {
        let mut root = self.root.clone().unwrap_or_else(group);
        root.insert(CONSOLIDATED.into(), inline(json!({})));
        // The copies are the last value in the text, so the last opening brace is theirs.
        let frame = text(&root)?;
        let (head, end) = frame.split_at(frame.iter().rposition(|&byte| byte == b'{').map_or(0, |at| at + 1));
        let mut first_changed = self.first_changed.take();
        if self.joined[..self.head] != *head {
            self.joined = head.to_vec();
            self.head = head.len();
            first_changed = Some(String::new());
        }
        let before = first_changed.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let kept = self.lines.range::<str, _>((Bound::Unbounded, before)).map(|(_, line)| line.len() + 1);
        let kept = kept.sum::<usize>().saturating_sub(1);
        self.joined.truncate(self.head + kept);
        for (_, line) in first_changed.into_iter().flat_map(|first| self.lines.range(first..)) {
            if self.joined.len() > self.head {
                self.joined.push(b',');
            }
            self.joined.extend_from_slice(line.as_bytes());
        }
        self.joined.extend_from_slice(end);
        Ok(&self.joined)
    }

    /// Returns whether `stored`, which is the text of a root's `zarr.json`, says the same as these nodes.
    pub fn agrees_with(&mut self, stored: &[u8]) -> Result<bool> {
        let text = self.text()?;
        let parse = |text| json::parse::<Value>(text).ok();
        Ok(text == stored || parse(stored).is_some_and(|stored| Some(stored) == parse(text)))
    }
}

/// The text of each consolidated copy, by its node's path and in the stored order.
pub(super) type Copies = IndexMap<String, json::Compact>;

/// The root's `zarr.json`, with its consolidated metadata in the form `C`.
#[derive(Deserialize)]
#[serde(expecting = "a map")]
struct StoredRoot<C> {
    consolidated_metadata: Option<C>,
    #[serde(flatten)]
    own: NodeMetadata,
}

/// Parses the root's `zarr.json`, but skips its consolidated copies.
pub(super) fn parse_root(text: &[u8]) -> serde_json::Result<NodeMetadata> {
    json::parse(text).map(|root: StoredRoot<IgnoredAny>| root.own)
}

/// Parses the root's `zarr.json`, and leaves its consolidated copies as text, since few of them are ever needed.
/// Consolidated metadata in an unknown form counts as none.
pub(super) fn parse_root_with_copies(text: &[u8]) -> serde_json::Result<(NodeMetadata, Option<Copies>)> {
    #[derive(Deserialize)]
    struct Inline {
        metadata: Copies,
    }
    match json::parse::<StoredRoot<Inline>>(text) {
        Ok(root) => Ok((root.own, root.consolidated_metadata.map(|inline| inline.metadata))),
        Err(_) => Ok((parse_root(text)?, None)),
    }
}

pub(super) fn remove_consolidated(group: &mut NodeMetadata) {
    group.shift_remove(CONSOLIDATED);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_is_joined_in_steps_is_the_same_as_one_that_is_joined_at_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut in_steps = Consolidated::default();
        let mut nodes = BTreeMap::new();
        for _ in 0..300 {
            for _ in 0..random.usize(..3) {
                let path = "ab".repeat(random.usize(..6)) + ["", "/c", "z"][random.usize(..3)];
                let mut node = group();
                attributes(&mut node).insert("note".into(), "{".repeat(random.usize(..4)).into());
                nodes.insert(path.clone(), node.clone());
                in_steps.insert(path, node);
            }
            let mut at_once = Consolidated::default();
            nodes.iter().for_each(|(path, node)| at_once.insert(path.clone(), node.clone()));
            assert_eq!(in_steps.text().unwrap(), at_once.text().unwrap());
            assert!(json::parse::<Value>(in_steps.text().unwrap()).is_ok());
        }
    }
}
