//! Reads Zarr stores in a directory, of version 2 or 3.
//!
//! `array` parses an array's metadata, and `json` its fill value and attributes. `keys` finds the files,
//! `shards` finds the chunks in a file, and `inventory` notices lost shards. `strings` reads arrays of
//! strings.

mod array;
pub(crate) mod inspection;
mod inventory;
mod json;
mod keys;
mod shards;
mod strings;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value};

use self::array::Array;
use self::inventory::Inventory;
use self::keys::{each, if_there};
use self::shards::Shards;
use super::write::role;
use super::{parse_json, shard_statistics};
use crate::codec::{Rounding, Statistics};
use crate::error::{Error, Result};
use crate::format::reading::{
    Container, Description, Entry, Found, Heading, Identity, Located, Member, Source, StoredAttribute,
    unreadable,
};
use crate::layout::{Cells, Selection};
use crate::model::attribute::FILL_VALUE;
use crate::model::definition::{Role, TIME};
use crate::storage::{StoredFile, fresh};
use crate::system::worker::lock;

/// The attribute in which xarray keeps the names of the axes in version 2.
const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

pub(crate) struct ZarrSource {
    heading: Heading,
    root: PathBuf,
    /// In a store that gpuwrite wrote, the consolidated metadata of everything below the root as of the
    /// last commit. Another program may leave this copy out of date, so it is used only to say which of
    /// gpuwrite's arrays exist, and how long they are.
    committed: Option<Map<String, Value>>,
    nodes: Mutex<HashMap<String, Arc<OpenNode>>>,
}

/// A group or an array.
struct OpenNode {
    /// The node's metadata, which includes its attributes as in version 3.
    metadata: Value,
    /// The identity of the node's directory.
    identity: Identity,
    /// The parsed array, or the reason why it cannot be read. A group has None.
    array: Option<Result<Array, String>>,
    inventory: Inventory,
}

fn read_json(directory: &Path, name: &str) -> Result<Option<Value>> {
    let path = directory.join(name);
    let failed = |cause: String| Error::input(format!("cannot read {}: {cause}", path.display()));
    fresh::look_up_name(&path);
    // Opening a pipe would wait for its writer.
    if !if_there(path.metadata())
        .map_err(|error| failed(error.to_string()))?
        .is_some_and(|found| found.is_file())
    {
        return Ok(None);
    }
    let text = fs::read(&path).map_err(|error| failed(error.to_string()))?;
    let object: Map<_, _> =
        parse_json(&text).map_err(|error| failed(format!("it is not a JSON object: {error}")))?;
    Ok(Some(object.into()))
}

/// Reads the metadata of the node in `directory`, if there is a node.
fn read_metadata(directory: &Path, container: Container) -> Result<Option<Value>> {
    if container == Container::Zarr3 {
        return read_json(directory, "zarr.json");
    }
    for (name, kind) in [(".zarray", "array"), (".zgroup", "group")] {
        if let Some(mut metadata) = read_json(directory, name)? {
            metadata["node_type"] = kind.into();
            metadata["attributes"] = read_json(directory, ".zattrs")?.unwrap_or_default();
            return Ok(Some(metadata));
        }
    }
    Ok(None)
}

fn identity(directory: &Path) -> Result<Option<Identity>> {
    fresh::look_up_name(directory);
    match directory.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotADirectory => Ok(None),
        found => Ok(if_there(found)
            .map_err(unreadable)?
            .filter(fs::Metadata::is_dir)
            .map(|found| (found.dev(), found.ino().into()))),
    }
}

/// Returns the role of the array in `directory`, and its writer's version and format, if gpuwrite made it.
fn marker(directory: &Path) -> Option<(Role, (String, u32))> {
    let (role, writer, format) = role(directory)?;
    Some((role, (writer.trim_start_matches("gpuwrite ").to_owned(), format)))
}

impl ZarrSource {
    pub fn open(path: &Path) -> Result<Self> {
        let root = std::path::absolute(path).map_err(unreadable)?;
        let is_version_3 = fresh::metadata(&root.join("zarr.json")).is_ok();
        let container = if is_version_3 { Container::Zarr3 } else { Container::Zarr2 };
        let not_zarr = || {
            unreadable("it is not a regular file, nor a Zarr store, which has zarr.json, .zgroup or .zarray")
        };
        let mut metadata = read_metadata(&root, container)?.ok_or_else(not_zarr)?;
        let copies = metadata
            .pointer_mut("/consolidated_metadata/metadata")
            .and_then(Value::as_object_mut)
            .map(std::mem::take);
        let first = copies
            .iter()
            .flatten()
            .find(|(_, copy)| copy["node_type"] == "array")
            .map_or("", |(path, _)| path);
        let directories = [TIME, first].map(|path| root.join(path));
        let looked_up = directories.iter().inspect(|directory| fresh::look_up(directory));
        let writer = looked_up.filter_map(|directory| marker(directory)).map(|found| found.1).next();
        let committed = copies.filter(|_| writer.is_some());
        let mut source = Self {
            heading: Heading { container, writer, steps: None },
            root,
            committed,
            nodes: Mutex::default(),
        };
        source.remember("", metadata, identity(path)?.ok_or_else(not_zarr)?);
        if source.committed.is_some() {
            let time = source.node(TIME)?;
            let time = time
                .as_ref()
                .and_then(|time| time.array.as_ref()?.as_ref().ok())
                .map(|time| &time.description);
            source.heading.steps =
                time.filter(|time| time.role == Role::Time).and_then(|time| time.shape.first().copied());
        }
        Ok(source)
    }

    fn node(&self, path: &str) -> Result<Option<Arc<OpenNode>>> {
        if let Some(known) = lock(&self.nodes).get(path) {
            return Ok(Some(known.clone()));
        }
        let directory = self.root.join(path);
        if path.contains('/') {
            fresh::look_up(&directory);
        }
        let Some(identity) = identity(&directory)? else {
            let is_lost = self.committed.as_ref().is_some_and(|committed| committed.contains_key(path));
            return if is_lost {
                Err(Error::input(format!("the directory of \"{path}\" is missing")))
            } else {
                Ok(None)
            };
        };
        let mut metadata = read_metadata(&directory, self.heading.container)?;
        if let Some((committed, (role, _))) = self.committed.as_ref().zip(marker(&directory)) {
            let Some(copy) = committed.get(path) else { return Ok(None) };
            let own = metadata.get_or_insert_with(|| copy.clone());
            if role != Role::Fixed {
                own["shape"] = copy["shape"].clone();
            }
        }
        Ok(metadata.map(|metadata| self.remember(path, metadata, identity)))
    }

    fn remember(&self, path: &str, metadata: Value, identity: Identity) -> Arc<OpenNode> {
        let parse = || {
            let (mut array, attributes) = (Array::parse(path, &metadata)?, &metadata["attributes"]);
            let description = &mut array.description;
            description.rounding =
                Rounding::recorded(|name| attributes[name].as_f64().or(attributes[name][0].as_f64()));
            if let Some((role, (_, format))) = marker(&self.root.join(path)) {
                description.coding.ours = format == 1;
                // An array that is opened by itself has no `time` beside it.
                description.role = if self.committed.is_some() { role } else { Role::Fixed };
                // Zarr needs a fill value, so gpuwrite's arrays have 0 where none was set.
                description
                    .fill
                    .take_if(|fill| attributes[FILL_VALUE].is_null() && fill.iter().all(|&byte| byte == 0));
            }
            Ok(array)
        };
        let array = (metadata["node_type"] != "group").then(parse);
        lock(&self.nodes)
            .entry(path.to_owned())
            .or_insert(Arc::new(OpenNode { metadata, identity, array, inventory: Inventory::default() }))
            .clone()
    }

    fn existing(&self, path: &str) -> Result<Arc<OpenNode>> {
        self.node(path)?.ok_or_else(|| Error::input(format!("\"{path}\" is no longer in the store")))
    }
}

impl OpenNode {
    fn array(&self) -> Result<&Array> {
        let array = self.array.as_ref().ok_or_else(|| Error::internal("a group is taken for an array"))?;
        array.as_ref().map_err(|fault| Error::input(format!("its metadata cannot be used: {fault}")))
    }
}

impl Source for ZarrSource {
    fn heading(&self) -> &Heading {
        &self.heading
    }

    fn member(&self, path: &str) -> Result<Option<(Member, Identity)>> {
        Ok(self
            .node(path)?
            .map(|node| (if node.array.is_some() { Member::Dataset } else { Member::Group }, node.identity)))
    }

    fn names(&self, group: &str) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(group)).map_err(unreadable)?;
        let names = entries.map(|entry| Ok(entry.map_err(unreadable)?.file_name().into_string().ok()));
        let mut names: BTreeSet<String> = names.filter_map(Result::transpose).collect::<Result<_>>()?;
        // Committed names are added, because a member whose directory has gone must be an error, and not
        // skipped.
        let committed = self.committed.iter().flat_map(Map::keys);
        let places = committed.map(|path| path.rsplit_once('/').unwrap_or(("", path)));
        names.extend(places.filter(|place| place.0 == group).map(|place| place.1.to_owned()));
        Ok(names.into_iter().collect())
    }

    fn attributes(&self, path: &str) -> Result<Vec<StoredAttribute>> {
        let node = self.existing(path)?;
        let element = node.array().ok().map(|array| &array.description.element);
        let dtype =
            element.and_then(|element| element.dtype.filter(|dtype| dtype.to_string() == element.name));
        let all = node.metadata["attributes"].as_object().into_iter().flatten();
        Ok(all
            .filter(|(name, _)| *name != DIMENSIONS)
            .map(|(name, value)| json::attribute(name, value, dtype))
            .collect())
    }

    fn describe(&self, path: &str) -> Result<Description> {
        Ok(self.existing(path)?.array()?.description.clone())
    }

    fn dimensions(&self, dataset: &Description) -> Result<Vec<Option<String>>> {
        let node = self.existing(&dataset.name)?;
        let names = Some(&node.metadata["dimension_names"]).filter(|names| names.is_array());
        let names = names.unwrap_or(&node.metadata["attributes"][DIMENSIONS]);
        Ok((0..dataset.shape.len()).map(|axis| names[axis].as_str().map(str::to_owned)).collect())
    }

    fn locate(
        &self,
        dataset: &Description,
        wanted: &[&Selection],
        threads: &rayon::ThreadPool,
    ) -> Result<Located> {
        let (node, grid, directory) =
            (self.existing(&dataset.name)?, dataset.cells()?, self.root.join(&dataset.name));
        let array = node.array()?;
        let outer = Cells::new(&dataset.shape, dataset.shards.as_ref().unwrap_or(&dataset.chunk));
        let present = array.keys.find(&directory, &outer, wanted, threads).map_err(unreadable)?;
        // Without this check, the chunks of a store that has gone would read as the fill value.
        if identity(&directory)? != Some(node.identity) {
            return Err(Error::input("it has been removed or replaced since the store was opened"));
        }
        let numbers = Vec::from_iter(present.iter().map(|(number, ..)| *number));
        let faults = match dataset.coding.ours {
            true => node.inventory.faults((&directory, array.keys), &outer, wanted, &numbers)?,
            false => Vec::new(),
        };
        let time = || read_metadata(&self.root.join(TIME), self.heading.container);
        self.heading.check_steps(dataset, || Ok(time()?.and_then(|time| time["shape"][0].as_u64())))?;
        let shards = array.sharding.as_ref().map(|sharding| Shards::new(sharding, &grid, &outer.chunk));
        let contents = each(threads, &present, |(number, path, seen)| {
            let (file, cell) = (Arc::new(StoredFile::closed(path.clone(), seen)), outer.cell(*number));
            let chunks = match &shards {
                Some(shards) => shards.find(&cell, &file, seen.len(), wanted),
                None => Ok(vec![(*number, Entry { address: 0, size: seen.len(), mask: 0 })]),
            };
            let place = || format!("the shard at {:?}, {}", outer.origin(&cell), array.keys.key(&cell));
            chunks.map(|chunks| (file, chunks)).map_err(|fault| format!("cannot read {}: {fault}", place()))
        });
        let mut located = Located { faults, ..Located::default() };
        for content in contents {
            match content {
                Ok((stored, chunks)) => {
                    let file = located.files.len();
                    located.chunks.extend(chunks.into_iter().map(|(number, entry)| Found {
                        number,
                        file,
                        entry,
                    }));
                    located.files.push(stored);
                }
                Err(fault) => located.faults.push(fault),
            }
        }
        Ok(located.sorted())
    }

    fn texts(&self, dataset: &Description, threads: &rayon::ThreadPool) -> Result<Vec<Vec<u8>>> {
        let located = self.locate(dataset, &[&Selection::whole(&dataset.shape)], threads)?.whole()?;
        self.existing(&dataset.name)?.array()?.texts(&dataset.cells()?, &located)
    }

    fn statistics(&self, dataset: &Description, located: &Located) -> Result<HashMap<u64, Statistics>> {
        let (node, grid, mut all) = (self.existing(&dataset.name)?, dataset.cells()?, HashMap::new());
        let sharded = node.array()?.sharding.as_ref().zip(dataset.shards.as_ref());
        let Some((sharding, shard)) = sharded.filter(|_| dataset.coding.ours) else { return Ok(all) };
        let shards = Shards::new(sharding, &grid, shard);
        let some_chunk: HashMap<usize, u64> =
            located.chunks.iter().map(|found| (found.file, found.number)).collect();
        for (file, number) in some_chunk {
            let place = shards.shard_of(&grid.cell(number));
            // No value depends on the statistics, so a fault only means that nothing is known.
            let known = located.files[file].with_open(|file| Ok(shard_statistics(file, shards.slots()).ok()));
            let known = known.ok().flatten().into_iter().flatten();
            all.extend(
                known.filter_map(|(slot, found)| Some((grid.number(&shards.cell(&place, slot)?), found))),
            );
        }
        Ok(all)
    }
}
