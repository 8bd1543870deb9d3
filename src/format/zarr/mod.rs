//! Writes encoded chunks to a Zarr v3 store: <https://zarr-specs.readthedocs.io/en/latest/v3/core/>.
//!
//! Each shard is owned by one rank, which appends the shard's chunks to a file in a staging directory beside
//! the store ([`ShardWriter`]). Rank 0 keeps the metadata, and commits by renaming the staged files into the
//! store ([`Tree`]).
//!
//! On every rank, `writer` and `shard_messages` send chunks to their owners, and `appending` and
//! `open_shards` write the shards. On rank 0, `owners` assigns the shards, `opening` and `tree` build the
//! metadata, and `sealing`, `commit` and `rollback` publish it. `metadata`, `shard`, `framing` and
//! `inventory` define the stored formats.

pub(crate) mod copy;
mod framing;
pub(crate) mod inventory;
mod json;
mod metadata;
pub(crate) mod read;
mod shard;
pub(crate) mod write;

use std::path::Path;

pub(crate) use self::json::parse as parse_json;
pub(crate) use self::metadata::{attribute_json, fill_attribute, parse_fill};
pub(crate) use self::shard::{shard_ending_bytes, shard_statistics};
use self::write::sharding::MOST_CHUNK_BYTES;
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::model::definition::{Definition, Kind, OFFSET_AND_COUNT};

/// The format version of Zarr stores. HDF5 files have a separate one.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// The name of the metadata file that every group and array has.
const METADATA: &str = "zarr.json";

/// Returns whether an output with this name is a Zarr store.
pub(crate) fn is_zarr(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zarr"))
}

/// Checks that Zarr can have a group or an array at `path`.
pub(crate) fn check_name(path: &str) -> Result<()> {
    for part in path.split('/').filter(|part| !part.is_empty()) {
        let fault = match part {
            _ if part.starts_with("__") => "keeps names that start with __ for itself",
            _ if part.bytes().all(|byte| byte == b'.') => "takes no name that is only full stops",
            _ if part.contains('\\') => "readers take a backslash for a slash",
            _ if part.len() > 255 => "makes a directory of each name, which may have at most 255 bytes",
            METADATA | ".zarray" | ".zgroup" | ".zattrs" | ".zmetadata" => {
                "keeps its metadata under that name"
            }
            _ => continue,
        };
        return Err(Error::invalid(format!(
            "{part:?} cannot be a name here, since Zarr {fault}; choose another"
        )));
    }
    Ok(())
}

/// Checks that Zarr can hold a dataset.
pub(crate) fn check_definition(definition: &Definition) -> Result<()> {
    if definition.format.codec == Codec::Lz4 {
        return Err(Error::invalid(
            "codec \"lz4\" is not written to Zarr, whose core has no codec that reads its blocks; \
             use \"deflate\", \"zstd\" or \"none\"",
        ));
    }
    if definition.kind == Kind::Particles && definition.format.bytes() > MOST_CHUNK_BYTES {
        return Err(Error::invalid("in Zarr a chunk of particles takes at most 512 MiB; use smaller chunks"));
    }
    let longest = if definition.kind == Kind::Particles { OFFSET_AND_COUNT[0] } else { "" };
    check_name(&definition.name).and_then(|()| check_name(&format!("{}{longest}", definition.name)))
}

/// Returns the file name of the chunk or shard at the chunk coordinates `cell`. The separator is a full stop,
/// which keeps all files of an array in one directory.
fn key(cell: impl IntoIterator<Item = u64>) -> String {
    cell.into_iter().fold("c".into(), |key, at| format!("{key}.{at}"))
}

/// Returns the chunk coordinates in a file name that `key` has made, or `None` for any other name.
fn cell_of(key: &str) -> Option<Vec<u64>> {
    key.strip_prefix("c.")?.split('.').map(|at| at.parse().ok()).collect()
}

/// Returns the path of `name` inside the group or array `node`. Paths are relative to the root, whose own
/// path is empty.
fn inside(node: &str, name: &str) -> String {
    if node.is_empty() { name.to_owned() } else { format!("{node}/{name}") }
}

/// Turns a "not found" error into `None`.
fn if_there<T>(found: std::io::Result<T>) -> std::io::Result<Option<T>> {
    match found {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
