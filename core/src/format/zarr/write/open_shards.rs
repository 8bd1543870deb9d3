//! The open shards that a rank owns, which its background thread fills and finishes.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::arrays::Route;
use super::directories::Directories;
use super::outbox::Outbox;
use super::owners::{Earlier, ShardId};
use crate::codec::ChunkFormat;
use crate::error::{Error, Result};
use crate::format::writing::TallyChange;
use crate::format::zarr::shard;
use crate::format::zarr::shard::{ShardChunk, ShardChunks};
use crate::model::paths::base_name;
use crate::storage::fresh;
use crate::storage::posix::close;

/// What a rank knows about a finished shard without opening its file.
#[derive(Clone, Copy)]
struct Finished {
    size: u64,
    /// The serial that the shard was staged under, and the shard's fingerprint, if this rank has written it.
    own: Option<(u64, u32)>,
    /// The number of the shard's dataset, if the shard goes to the store with a new array's directory.
    new_array: Option<usize>,
}

impl Directories {
    /// Opens a finished shard, which rank 0 may be moving to `path` in the store. A shard only moves from the
    /// staging directory towards the store, so looking in that order finds it. A file that is not the
    /// expected one is skipped.
    fn open(&self, path: &str, expected: Finished, slots: u64) -> Result<(File, ShardChunks)> {
        let open_staged =
            |path: Option<PathBuf>| path.map_or(Err(io::ErrorKind::NotFound.into()), File::open);
        let in_new_array = |dataset| self.staging.join(self.new_array_name(dataset)).join(base_name(path));
        let places: [&dyn Fn() -> io::Result<File>; 4] = [
            &|| open_staged(expected.own.map(|own| self.staged(own.0))),
            &|| open_staged(expected.new_array.map(in_new_array)),
            &|| fresh::open_in(&self.root, Path::new(path)),
            // Some FUSE file systems lose an open directory when another host renames it.
            &|| fresh::open(&self.target.join(path)),
        ];
        for open in places {
            let file = match open() {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle
                    ) =>
                {
                    continue;
                }
                opened => opened.map_err(|error| Error::io("open a shard", error))?,
            };
            let is_expected = match expected.own {
                Some((_, fingerprint)) => {
                    shard::fingerprint_of(&file, expected.size, slots)? == Some(fingerprint)
                }
                None => file.metadata().is_ok_and(|found| found.len() == expected.size),
            };
            if is_expected {
                return shard::contents_of_size(&file, expected.size, slots).map(|contents| (file, contents));
            }
        }
        Err(Error::io(
            "keep the rest of a shard that is written in part",
            format!("{path} has been removed or changed; leave the store alone until it is closed"),
        ))
    }
}

/// A shard that is accepting chunks. The chunks are appended to its file in the order of their arrival.
pub(super) struct OpenShard {
    /// The name of the shard's file in the staging directory.
    pub serial: u64,
    pub format: ChunkFormat,
    pub slots: u64,
    /// The shard's path in the store.
    pub path: String,
    /// Whether a later epoch can write to the shard again.
    pub lasts: bool,
    /// The earlier version, which supplies the chunks that this version is not given.
    pub earlier: Earlier,
    pub end: u64,
    /// The chunks that this version has been given, by slot. A chunk that holds only the fill value is
    /// `None`.
    pub chunks: BTreeMap<u64, Option<ShardChunk>>,
}

#[derive(Default)]
pub(super) struct OpenShards {
    pub open: BTreeMap<ShardId, OpenShard>,
    /// The last version that this rank has made of each shard that a later epoch can write again, by path. A
    /// version with no chunks is left out.
    finished: HashMap<String, Finished>,
    /// The tallies of the chunks that this rank has added and removed, by dataset.
    pub changes: HashMap<usize, TallyChange>,
    /// The number of bytes by which this rank's shards have grown the store.
    pub growth: i64,
    pub outbox: Outbox,
}

impl OpenShards {
    pub fn shard(&mut self, shard: ShardId) -> Result<&mut OpenShard> {
        self.open.get_mut(&shard).ok_or_else(not_open)
    }

    fn earlier(&self, open: &OpenShard) -> Option<Finished> {
        match open.earlier {
            Earlier::None => None,
            Earlier::OfOwner => self.finished.get(&open.path).copied(),
            Earlier::InStore { size } => Some(Finished { size, own: None, new_array: None }),
        }
    }

    /// Opens the earlier version of a shard, if it has one.
    fn open_earlier(&self, at: &Directories, open: &OpenShard) -> Result<Option<(File, ShardChunks)>> {
        self.earlier(open).map(|expected| at.open(&open.path, expected, open.slots)).transpose()
    }

    /// Returns the stored bytes of each of `chunks`, or `None` for a chunk that is not stored. Each chunk is
    /// given as a shard and a slot.
    pub fn read_chunks(&self, at: &Directories, chunks: &[(ShardId, u64)]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut found = vec![None; chunks.len()];
        let mut order = Vec::from_iter(0..chunks.len());
        order.sort_by_key(|&index| chunks[index]);
        for of_shard in order.chunk_by(|&a, &b| chunks[a].0 == chunks[b].0) {
            let open = self.open.get(&chunks[of_shard[0]].0).ok_or_else(not_open)?;
            let staged = (open.end > 0).then(|| File::open(at.staged(open.serial))).transpose();
            let staged = staged.map_err(|error| Error::io("open a shard", error))?;
            let earlier = self.open_earlier(at, open)?;
            for &index in of_shard {
                let slot = chunks[index].1;
                let place = match open.chunks.get(&slot) {
                    Some(own) => staged.as_ref().zip(own.as_ref()),
                    None => earlier.as_ref().and_then(|(file, contents)| Some((file, contents.get(&slot)?))),
                };
                found[index] =
                    place.map(|(file, chunk)| shard::read_chunk(file, chunk.extent)).transpose()?;
            }
        }
        Ok(found)
    }

    /// Completes the file of an open shard, which is to take this `route`. A shard with no chunks becomes an
    /// empty file.
    pub fn finish(&mut self, at: &Directories, shard: ShardId, route: Route) -> Result<()> {
        let open = self.open.remove(&shard).ok_or_else(not_open)?;
        let earlier = self.open_earlier(at, &open)?;
        let finished = finish(at, &open, earlier, self.changes.entry(shard.0).or_default())?;
        let size = |version: Option<Finished>| version.map_or(0, |version| version.size as i64);
        self.growth += size(finished) - size(self.earlier(&open));
        if open.lasts {
            let new_array = (route == Route::WithNewArray).then_some(shard.0);
            match finished {
                Some(finished) => self.finished.insert(open.path.clone(), Finished { new_array, ..finished }),
                None => self.finished.remove(&open.path),
            };
        }
        let directory = match route {
            Route::ByRoot => None,
            // Rank 0 has not been told of this shard, so the file is of no use.
            _ if finished.is_none() => {
                return fs::remove_file(at.staged(open.serial)).map_err(|error| Error::io("write", error));
            }
            Route::WithNewArray => Some(at.staging.join(at.new_array_name(shard.0))),
            Route::BeyondShape => at.target.join(&open.path).parent().map(Path::to_owned),
        };
        self.outbox.add(open.serial, route, directory.map(|directory| directory.join(base_name(&open.path))));
        Ok(())
    }
}

fn not_open() -> Error {
    Error::internal("a shard is not open")
}

fn finish(
    at: &Directories,
    open: &OpenShard,
    earlier: Option<(File, ShardChunks)>,
    change: &mut TallyChange,
) -> Result<Option<Finished>> {
    let path = at.staged(open.serial);
    let failed = |error| Error::io("write", error);
    let open_file =
        |is_new| File::options().read(true).write(true).create_new(is_new).open(&path).map_err(failed);
    let mut file = open_file(open.end == 0)?;
    let mut contents: ShardChunks =
        open.chunks.iter().filter_map(|(&slot, &chunk)| Some((slot, chunk?))).collect();
    change.added = contents.values().fold(change.added, |tally, chunk| tally.with(&chunk.extent));

    // Chunks that were written again have left their old bytes behind. The file is compacted if those waste
    // too much space.
    let used: u64 = contents.values().map(|chunk| u64::from(chunk.extent.size)).sum();
    if open.end - used > used / 32 {
        fs::remove_file(&path).map_err(failed)?;
        let old = std::mem::replace(&mut file, open_file(true)?);
        shard::carry_over(&old, &file, &mut contents)?;
    }
    if let Some((earlier, its_contents)) = earlier {
        let (replaced, mut kept): (ShardChunks, ShardChunks) =
            its_contents.into_iter().partition(|(slot, _)| open.chunks.contains_key(slot));
        change.removed = replaced.values().fold(change.removed, |tally, chunk| tally.with(&chunk.extent));
        shard::carry_over(&earlier, &file, &mut kept)?;
        contents.extend(kept);
    }
    if contents.is_empty() {
        return close(file).map(|()| None);
    }
    let ending = shard::ending(&contents, open.slots)?;
    let start = file.seek(SeekFrom::End(0)).map_err(failed)?;
    file.write_all(&ending).map_err(failed)?;
    let own = Some((open.serial, shard::fingerprint(&ending, open.slots)));
    close(file).map(|()| Some(Finished { size: start + ending.len() as u64, own, new_array: None }))
}
