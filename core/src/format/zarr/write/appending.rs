//! Appends a stream of encoded chunks to their shards' files, wrapping each chunk in its frame.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::IoSlice;

use serde::{Deserialize, Serialize};

use super::directories::Directories;
use super::open_shards::OpenShards;
use super::owners::ShardId;
use crate::codec::{Payload, Statistics};
use crate::error::{Error, Result};
use crate::format::writing::queue::WriteProgress;
use crate::format::zarr::framing::Frame;
use crate::format::zarr::shard::ShardChunk;
use crate::storage::{ByteSink, Extent, PosixSink};

const MOST_OPEN: usize = 32;

/// A chunk on its way to its shard.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub shard: ShardId,
    pub slot: u64,
    /// The chunk's encoded size, or 0 if the chunk holds only the fill value.
    pub size: u32,
    pub statistics: Option<Statistics>,
    pub error: f64,
}

struct Pending {
    serial: u64,
    address: u64,
    frame: Frame,
    size: usize,
}

pub(super) struct Appender<'d> {
    at: &'d Directories,
    sync: bool,
    files: HashMap<u64, PosixSink>,
    /// The offset of the next write in each shard's file, by serial.
    ends: HashMap<u64, u64>,
    pending: VecDeque<Pending>,
    /// The number of bytes of the first pending chunk that have arrived.
    taken: usize,
    /// The checksum of what has been written of the first pending chunk.
    checksum: u32,
}

impl<'d> Appender<'d> {
    /// Records `arrivals` in their open shards. The chunks' bytes must follow, through `write` or
    /// `write_directly`.
    pub fn new(
        at: &'d Directories,
        open_shards: &mut OpenShards,
        arrivals: &[Arrival],
        sync: bool,
    ) -> Result<Self> {
        let mut pending = VecDeque::with_capacity(arrivals.len());
        for &Arrival { shard, slot, size, statistics, error } in arrivals {
            let open = open_shards.shard(shard)?;
            let mut stored = None;
            if size > 0 {
                let frame = Frame::new(&open.format, size);
                stored =
                    Some(ShardChunk { extent: Extent { address: open.end, size: frame.size() }, statistics });
                let address = open.end;
                open.end += u64::from(frame.size());
                pending.push_back(Pending { serial: open.serial, address, frame, size: size as usize });
            }
            open.chunks.insert(slot, stored);
            let added = &mut open_shards.changes.entry(shard.0).or_default().added;
            added.error = added.error.max(error);
        }
        Ok(Self { at, sync, files: HashMap::new(), ends: HashMap::new(), pending, taken: 0, checksum: 0 })
    }

    /// Writes the next piece of the encoder's output.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        let mut parts = Vec::<(u64, Cow<'_, [u8]>)>::new();
        while !bytes.is_empty() {
            let Pending { serial, address, frame, size } = self
                .pending
                .front_mut()
                .ok_or_else(|| Error::internal("a batch has more bytes than chunks"))?;
            let (from, to) = (self.taken, (self.taken + bytes.len()).min(*size));
            self.ends.entry(*serial).or_insert(*address);
            let within = |at: usize| at.clamp(from, to) - from;
            let kept = &bytes[within(frame.kept.start)..within(frame.kept.end)];
            let tail = if to == *size { frame.tail } else { &[] };
            for part in [Cow::Owned(std::mem::take(&mut frame.head)), kept.into(), tail.into()] {
                if frame.has_checksum {
                    self.checksum = crc32c::crc32c_append(self.checksum, &part);
                }
                parts.extend((!part.is_empty()).then_some((*serial, part)));
            }
            (bytes, self.taken) = (&bytes[to - from..], to);
            if to == *size {
                parts.extend(
                    frame.has_checksum.then(|| (*serial, self.checksum.to_le_bytes().to_vec().into())),
                );
                (self.taken, self.checksum) = (0, 0);
                self.pending.pop_front();
            }
        }
        parts.sort_by_key(|part| part.0);
        for parts in parts.chunk_by(|a, b| a.0 == b.0) {
            let mut slices: Vec<IoSlice<'_>> = parts.iter().map(|part| IoSlice::new(&part.1)).collect();
            let end = self.ends.entry(parts[0].0).or_default();
            let bytes = slices.iter().map(|slice| slice.len() as u64).sum::<u64>();
            let address = std::mem::replace(end, *end + bytes);
            self.file(parts[0].0)?.write_vectored(address, &mut slices)?;
        }
        Ok(())
    }

    /// Writes all the bytes straight from the GPU, in place of `write`. Returns whether that was possible.
    pub fn write_directly(&mut self, progress: &WriteProgress, payload: &dyn Payload) -> Result<bool> {
        if self.pending.iter().any(|chunk| chunk.frame.has_checksum) {
            return Ok(false);
        }
        let mut shards = BTreeMap::<u64, (Vec<_>, Vec<_>)>::new();
        let mut start = 0;
        for Pending { serial, address, frame, size } in &self.pending {
            let (streams, heads) = shards.entry(*serial).or_default();
            let kept = (start + frame.kept.start) as u64..(start + frame.kept.end) as u64;
            streams.push((kept, address + frame.head.len() as u64));
            heads.push((*address, frame.head.clone()));
            start += size;
        }
        for (serial, (streams, heads)) in shards {
            let file = self.file(serial)?;
            if !progress.write_directly(payload, file, &streams) {
                return Ok(false);
            }
            heads.iter().try_for_each(|(address, head)| file.write_at(*address, head))?;
        }
        self.pending.clear();
        Ok(true)
    }

    fn file(&mut self, serial: u64) -> Result<&PosixSink> {
        if !self.files.contains_key(&serial) {
            if self.files.len() == MOST_OPEN {
                self.files.drain().try_for_each(|(_, file)| file.close())?;
            }
            let file = File::options().write(true).create(true).truncate(false).open(self.at.staged(serial));
            let file = file.map_err(|error| Error::io("create a shard", error))?;
            self.files.insert(serial, PosixSink::new(file.into(), self.sync, 1));
        }
        Ok(&self.files[&serial])
    }

    pub fn finish(self) -> Result<()> {
        if !self.pending.is_empty() {
            return Err(Error::internal("a batch has more chunks than bytes"));
        }
        self.files.into_values().try_for_each(PosixSink::close)
    }
}
