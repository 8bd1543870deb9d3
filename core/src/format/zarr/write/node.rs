//! A group or an array of the store that is being written.
//!
//! A job that continues a store seldom needs more of an earlier array than its [`Outline`]. Such an array's
//! metadata therefore stays text until something asks for it.

use std::sync::OnceLock;

use serde::Deserialize;

use crate::format::zarr::json::{self, Compact};
use crate::format::zarr::metadata::{self, NodeMetadata};

pub(super) enum Node {
    Parsed(NodeMetadata),
    /// An array that this job has not changed.
    Text(Compact, OnceLock<NodeMetadata>),
}

/// What the rules of dimensions need to know of an array.
pub(super) struct Outline {
    pub shape: Vec<u64>,
    /// The name of each axis. The list is empty unless all axes have names.
    pub dims: Vec<String>,
}

/// The fields of an outline, in the form that gpuwrite gives them.
#[derive(Deserialize)]
struct UsualFields<'t> {
    node_type: &'t str,
    shape: Vec<u64>,
    dimension_names: Vec<String>,
}

impl Outline {
    fn of(array: &NodeMetadata) -> Self {
        let shape = metadata::shape(array).unwrap_or_default();
        let name = |axis| metadata::dimension_name(array, axis).map(str::to_owned);
        let dims: Option<Vec<String>> = (0..shape.len()).map(name).collect();
        Self { shape, dims: dims.unwrap_or_default() }
    }

    /// Returns the outline in `text`, if that text describes an array in the usual form.
    fn skim(text: &Compact) -> Option<Self> {
        let UsualFields { node_type, shape, dimension_names } = text.parse().ok()?;
        let is_usual = node_type == "array" && dimension_names.len() == shape.len();
        is_usual.then_some(Self { shape, dims: dimension_names })
    }
}

impl Node {
    /// Decodes a `zarr.json`, without any consolidated copies. Also returns the outline, unless the node is a group.
    pub fn decode(bytes: &[u8]) -> serde_json::Result<(Self, Option<Outline>)> {
        if let Some(text) = Compact::of_object(bytes)
            && let Some(outline) = Outline::skim(&text)
        {
            return Ok((Self::Text(text, OnceLock::new()), Some(outline)));
        }
        let mut node = json::parse(bytes)?;
        metadata::remove_consolidated(&mut node);
        let outline = (!metadata::is_group(&node)).then(|| Outline::of(&node));
        Ok((Self::Parsed(node), outline))
    }

    pub fn metadata(&self) -> &NodeMetadata {
        match self {
            Self::Parsed(node) => node,
            Self::Text(text, parsed) => parsed.get_or_init(|| text.to_map()),
        }
    }

    pub fn metadata_mut(&mut self) -> &mut NodeMetadata {
        if let Self::Text(text, parsed) = self {
            *self = Self::Parsed(parsed.take().unwrap_or_else(|| text.to_map()));
        }
        match self {
            Self::Parsed(node) => node,
            Self::Text(..) => unreachable!("the text has just been parsed"),
        }
    }

    /// Returns false if the node is known, without parsing it, to have no attribute with one of these `names`.
    pub fn may_have_any(&self, names: &[&str]) -> bool {
        match self {
            Self::Parsed(_) => true,
            Self::Text(text, _) => names.iter().any(|name| text.as_str().contains(name)),
        }
    }
}
