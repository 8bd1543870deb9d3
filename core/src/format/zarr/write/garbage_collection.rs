//! Garbage collection: removes the chunks that lie beyond the arrays' shapes. No reader sees those chunks,
//! but they would reappear in a later step that does not overwrite them.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::Tree;
use super::commit::Content;
use super::together::sync_file;
use crate::codec::ChunkFormat;
use crate::codec::cpu::encode_one;
use crate::dtype::repeated;
use crate::error::{Error, Result};
use crate::format::zarr::array::SERIES_CHUNK;
use crate::format::zarr::keys::coords_of;
use crate::format::zarr::shard::{ShardChunk, ShardChunks};
use crate::format::zarr::{array, framing, if_there, inventory, shard};
use crate::layout::{Dims, volume};
use crate::model::definition::{Kind, Role};
use crate::storage::posix::{close, sync_directory};
use crate::storage::{Extent, fresh};

fn failed(error: std::io::Error) -> Error {
    Error::io("remove what lies beyond the last step", error)
}

/// The shards that ranks have put in the store for a commit that never came are removed. If a journal is
/// left, the next job needs them to finish that commit.
impl Drop for Tree {
    fn drop(&mut self) {
        let sealed = self.sealed.iter().flat_map(|(_, changes)| &changes.files);
        let in_place = sealed.filter(|file| matches!(file.1, Content::InPlace)).map(|file| file.0);
        let unwanted = Vec::from_iter(in_place.chain(&self.being_committed));
        let has_no_journal = || matches!(if_there(fresh::metadata(&self.output.journal())), Ok(None));
        if !unwanted.is_empty() && has_no_journal() && self.output.check().is_ok() {
            for path in unwanted.into_iter().map(|path| self.output.root().join(path)) {
                fresh::look_up_name(&path);
                let _ = fs::remove_file(path);
            }
        }
    }
}

impl Tree {
    /// Removes what lies beyond the shapes, and returns the number of bytes removed. Every sealed epoch must
    /// have been committed.
    pub(super) fn collect_garbage(&self) -> Result<u64> {
        let growing = self.members.iter().filter(|(_, member)| member.role.grows());
        growing.map(|(name, _)| self.collect_garbage_of(name).map_err(|error| error.in_dataset(name))).sum()
    }

    fn collect_garbage_of(&self, name: &str) -> Result<u64> {
        let directory = self.output.root().join(name);
        let length = self.first_length(name);
        let is_particles = self.members[name].role == Role::Particles;
        let particles = is_particles.then(|| self.format_of(name)).transpose()?;
        let per_file = match &particles {
            Some((format, shard)) => format.shape[0] * shard[0],
            None if self.series(name).is_some() => SERIES_CHUNK,
            None => 1,
        };
        let mut removed = 0;
        let mut is_changed = false;
        self.output.caching.revalidate_directory(&directory);
        let entries =
            fs::read_dir(&directory).and_then(Iterator::collect::<Result<Vec<_>, _>>).map_err(failed)?;
        for page in entries.iter().filter_map(|entry| inventory::page_named(entry.file_name().to_str()?)) {
            self.unlist(&directory, page, length.div_ceil(per_file))?;
        }
        for entry in entries {
            let Some(coords) = entry.file_name().to_str().and_then(coords_of) else { continue };
            if coords[0] >= length / per_file {
                self.output.caching.revalidate_name(&entry.path());
            }
            match (length.saturating_sub(coords[0].saturating_mul(per_file)), &particles) {
                (0, _) => {
                    removed += entry.metadata().map_err(failed)?.len();
                    fs::remove_file(entry.path()).map_err(failed)?;
                    is_changed = true;
                }
                (rows, Some((format, shard))) if rows < per_file => {
                    is_changed |= self.cut_shard(&entry.path(), format, shard, rows)?;
                }
                _ => {}
            }
        }
        if is_changed && self.sync {
            sync_directory(&directory)?;
        }
        Ok(removed)
    }

    /// Returns the chunk format and the shard shape (in chunks) of a dataset of particles.
    fn format_of(&self, name: &str) -> Result<(ChunkFormat, Dims)> {
        let changed = || Error::input("another program has changed how this is stored; write a new store");
        let (dtype, found, shard) =
            array::describe(self.nodes[name].metadata(), Kind::Particles).ok_or_else(changed)?;
        let shape = found.chunk.ok_or_else(changed)?.into_iter().collect();
        let format = ChunkFormat {
            fill: repeated(found.fill.as_deref()),
            has_fill_value: found.fill.is_some(),
            codec: found.codec,
            statistics: true,
            ..ChunkFormat::lossless(shape, dtype)
        };
        Ok((format, shard))
    }

    /// Cuts a shard of particles down to its first `rows` rows. Returns whether the shard had more.
    fn cut_shard(&self, path: &Path, format: &ChunkFormat, shard: &[u64], rows: u64) -> Result<bool> {
        let old = File::open(path).map_err(failed)?;
        let mut kept = shard::contents(&old, volume(shard))?;
        let across = volume(&shard[1..]);
        let left = rows % format.shape[0];
        let first_cut = rows / format.shape[0] * across;
        let mut is_changed = false;
        let mut shortened = Vec::new();
        for (slot, chunk) in kept.split_off(&first_cut) {
            if left == 0 || slot >= first_cut + across {
                is_changed = true;
                continue;
            }
            let mut elements = framing::decode(format, shard::read_chunk(&old, chunk.extent)?)?;
            let (own, beyond) = elements.split_at_mut((format.bytes() / format.shape[0] * left) as usize);
            if beyond.iter().eq(format.fill.iter().cycle().take(beyond.len())) {
                // The chunk is kept unchanged, so its statistics may still count dropped rows that held the
                // fill value.
                kept.insert(slot, chunk);
                continue;
            }
            beyond.iter_mut().zip(format.fill.iter().cycle()).for_each(|(byte, fill)| *byte = *fill);
            // If chunks also split the other axes, padding cannot be told from data, so the statistics are
            // dropped.
            let statistics = chunk.statistics.filter(|_| across == 1).map(|before| {
                let rows_before = before.elements().min(own.len() as u64 / format.element_bytes as u64);
                format.process(own, false).statistics.filled_to(rows_before, format.has_fill_value)
            });
            shortened.push((slot, framing::framed(format, &encode_one(format, &elements)?), statistics));
        }
        if !is_changed && shortened.is_empty() {
            return Ok(false);
        }
        let mut bytes = Vec::new();
        let mut contents = ShardChunks::new();
        for (slot, stored, statistics) in shortened {
            let extent = Extent { address: bytes.len() as u64, size: stored.len() as u32 };
            contents.insert(slot, ShardChunk { extent, statistics });
            bytes.extend(stored);
        }
        let staged = self.output.staging.join("cut");
        let mut new = self.output.stage("cut", &bytes)?;
        shard::carry_over(&old, &new, &mut kept)?;
        contents.extend(kept);
        new.write_all(&shard::ending(&contents, volume(shard))?).map_err(failed)?;
        close(new).and_then(|()| if self.sync { sync_file(&staged) } else { Ok(()) })?;
        fs::rename(staged, path).map_err(failed).map(|()| true)
    }
}
