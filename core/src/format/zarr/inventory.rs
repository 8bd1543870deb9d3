//! The record of which shards an array has.
//!
//! Zarr leaves out a shard that holds only the fill value, so a reader cannot tell such a shard from a lost
//! one. Each of our arrays therefore lists its shards, in *pages* of 64 along the first axis, so that a
//! commit rewrites only a small file however many steps there are. A page holds the shards' coordinates one
//! after another, as a list in the `postcard` encoding, and then a CRC-32C. A listed shard must exist, but a
//! shard that exists need not be listed.

use std::collections::BTreeSet;
use std::path::Path;

use super::checksum::{checked, with_checksum};
use super::inside;
use super::store::{Directory, KeyValueStore};
use crate::error::{Error, Result};

const PREFIX: &str = "gpuwrite.shards.";
pub(crate) const PAGE_LENGTH: u64 = 64;

/// Returns the number of the page that lists the shard at `coords`. A scalar has no
/// coordinates, and is listed in page 0.
pub(crate) fn page_of(coords: &[u64]) -> u64 {
    coords.first().map_or(0, |first| first / PAGE_LENGTH)
}

pub(crate) fn page_name(page: u64) -> String {
    format!("{PREFIX}{page}")
}

/// Returns the number of the page that a file with this name holds, or `None` if the file is not a page.
pub(crate) fn page_named(name: &str) -> Option<u64> {
    name.strip_prefix(PREFIX)?.parse().ok()
}

/// Returns the message that says that the listed shard `key` is missing, and what to do about that.
pub(crate) fn missing(key: &str, page: u64) -> String {
    format!(
        "its shard {key} is missing; put that back, or, if another program has emptied it on purpose, delete {} \
         from the array's directory",
        page_name(page)
    )
}

/// The coordinates of the shards that one page lists.
#[derive(Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Page {
    count: usize,
    coordinates: Vec<u64>,
}

impl Page {
    /// Reads a page of the array in `directory`. A missing page lists no shards.
    pub fn read(directory: &Path, page: u64) -> Result<Self> {
        Self::read_in(&Directory(directory.to_owned()), "", page)
    }

    /// Works like `read`, for the array at `path` in any store.
    pub(super) fn read_in(store: &dyn KeyValueStore, path: &str, page: u64) -> Result<Self> {
        let name = page_name(page);
        let bytes = store.read(&inside(path, &name));
        let Some(bytes) = bytes.map_err(|error| Error::io(&format!("read {name}"), error))? else {
            return Ok(Self::default());
        };
        let found = checked(&bytes).and_then(|bytes| postcard::from_bytes(bytes).ok());
        found.ok_or_else(|| {
            Error::input(format!("its list of shards, {name}, is damaged; restore or delete that"))
        })
    }

    /// Returns the coordinates of each listed shard.
    pub fn shards(&self) -> impl Iterator<Item = &[u64]> {
        let axes = self.coordinates.len() / self.count.max(1);
        (0..self.count).map(move |index| &self.coordinates[index * axes..][..axes])
    }

    pub(super) fn to_set(&self) -> BTreeSet<Vec<u64>> {
        self.shards().map(<[u64]>::to_vec).collect()
    }

    pub(super) fn encode(shards: &BTreeSet<Vec<u64>>) -> Result<Vec<u8>> {
        let page = Self { count: shards.len(), coordinates: shards.iter().flatten().copied().collect() };
        postcard::to_stdvec(&page).map(with_checksum).map_err(Error::internal)
    }
}
