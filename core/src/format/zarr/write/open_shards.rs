//! The open shards that a rank owns, which its background thread fills and finishes.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::owners::Earlier;
use crate::codec::ChunkFormat;
use crate::error::{Error, Result};
use crate::format::writing::TallyChange;
use crate::format::zarr::shard;
use crate::format::zarr::shard::{ShardChunk, ShardChunks};
use crate::storage::fresh;
use crate::storage::posix::close;

pub(super) struct Directories {
    /// The store's root directory. It is held open, since a new store is renamed at its first commit.
    pub root: File,
    /// The store's path from its first commit on.
    pub target: PathBuf,
    pub staging: PathBuf,
}

/// What a rank knows about a finished shard without opening its file.
#[derive(Clone, Copy)]
struct Finished {
    size: u64,
    /// The serial that the shard was staged under, and the shard's fingerprint, if this rank has written it.
    own: Option<(u64, u32)>,
}

impl Directories {
    pub fn staged(&self, serial: u64) -> PathBuf {
        self.staging.join(serial.to_string())
    }

    /// Opens a finished shard, which rank 0 may be moving to `path` in the store. A shard only moves from the
    /// staging directory towards the store, so looking in that order finds it. A file that is not the
    /// expected one is skipped.
    fn open(&self, path: &str, expected: Finished, slots: u64) -> Result<(File, ShardChunks)> {
        let places: [&dyn Fn() -> io::Result<File>; 3] = [
            &|| {
                expected.own.map_or(Err(io::ErrorKind::NotFound.into()), |own| File::open(self.staged(own.0)))
            },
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
    pub dataset: usize,
    pub format: ChunkFormat,
    pub slots: u64,
    /// The shard's path in the store, if a later epoch can write to it again.
    pub lasting_path: Option<String>,
    /// The earlier version, which supplies the chunks that this version is not given.
    pub earlier: Earlier,
    pub end: u64,
    /// The chunks that this version has been given, by slot. A chunk that holds only the fill value is
    /// `None`.
    pub chunks: BTreeMap<u64, Option<ShardChunk>>,
}

#[derive(Default)]
pub(super) struct OpenShards {
    /// The open shards, by serial.
    pub open: BTreeMap<u64, OpenShard>,
    /// The last version that this rank has made of each shard that a later epoch can write again, by path. A
    /// version with no chunks is left out.
    finished: HashMap<String, Finished>,
    /// The tallies of the chunks that this rank has added and removed, by dataset.
    pub changes: HashMap<usize, TallyChange>,
    /// The serials of the shards that are finished but not yet synced.
    pub unsynced: Vec<u64>,
}

impl OpenShards {
    pub fn shard(&mut self, serial: u64) -> Result<&mut OpenShard> {
        self.open.get_mut(&serial).ok_or_else(|| Error::internal("a shard is not open"))
    }

    /// Opens the earlier version of a shard, if it has one.
    fn open_earlier(&self, at: &Directories, open: &OpenShard) -> Result<Option<(File, ShardChunks)>> {
        let Some(path) = &open.lasting_path else { return Ok(None) };
        let expected = match open.earlier {
            Earlier::None => None,
            Earlier::OfOwner => self.finished.get(path).copied(),
            Earlier::InStore { size } => Some(Finished { size, own: None }),
        };
        expected.map(|expected| at.open(path, expected, open.slots)).transpose()
    }

    /// Returns the stored bytes of each of `chunks`, or `None` for a chunk that is not stored. Each chunk is
    /// given as a serial and a slot.
    pub fn read_chunks(&self, at: &Directories, chunks: &[(u64, u64)]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut found = vec![None; chunks.len()];
        let mut order = Vec::from_iter(0..chunks.len());
        order.sort_by_key(|&index| chunks[index]);
        for of_shard in order.chunk_by(|&a, &b| chunks[a].0 == chunks[b].0) {
            let serial = chunks[of_shard[0]].0;
            let open = self.open.get(&serial).ok_or_else(|| Error::internal("a shard is not open"))?;
            let staged = (open.end > 0).then(|| File::open(at.staged(serial))).transpose();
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

    /// Completes the file of every open shard. A shard with no chunks becomes an empty file.
    pub fn finish(&mut self, at: &Directories) -> Result<()> {
        for (serial, open) in std::mem::take(&mut self.open) {
            let earlier = self.open_earlier(at, &open)?;
            let finished = finish(at, serial, &open, earlier, self.changes.entry(open.dataset).or_default())?;
            match (open.lasting_path, finished) {
                (Some(path), Some(finished)) => _ = self.finished.insert(path, finished),
                (Some(path), None) => _ = self.finished.remove(&path),
                (None, _) => {}
            }
            self.unsynced.push(serial);
        }
        Ok(())
    }
}

fn finish(
    at: &Directories,
    serial: u64,
    open: &OpenShard,
    earlier: Option<(File, ShardChunks)>,
    change: &mut TallyChange,
) -> Result<Option<Finished>> {
    let path = at.staged(serial);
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
    let own = Some((serial, shard::fingerprint(&ending, open.slots)));
    close(file).map(|()| Some(Finished { size: start + ending.len() as u64, own }))
}
