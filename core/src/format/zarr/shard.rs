//! The end of a shard's file: the chunks' statistics, and then the index, which is specified in
//! <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/>.
//!
//! A *slot* is a chunk's number within its shard, and so its place in the index.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::checksum::with_checksum;
use crate::codec::Statistics;
use crate::codec::decode::{Checked, Decoder, Filter, FilterPipeline, resize};
use crate::error::{Error, Result};
use crate::storage::Extent;

/// A slot holds a chunk's address and size, or `ABSENT`.
const SLOT_BYTES: u64 = 16;
const ABSENT: [u64; 2] = [u64::MAX; 2];

/// The mark that ends the statistics. Between the statistics and the mark come their length, and a checksum
/// of the statistics and the index.
const MARK: &[u8; 8] = b"GPUWSTA1";
const AFTER_STATISTICS: u64 = 16;

/// A function that fills a buffer from an address in a shard's file.
pub(super) type ReadAt<'r> = &'r dyn Fn(u64, &mut [u8]) -> Checked;

/// How the index of each shard of an array is stored.
#[derive(Clone, Debug)]
pub(super) struct IndexFormat {
    /// The axes of the index, the fastest first.
    pub order: Vec<usize>,
    pub is_at_start: bool,
    pub pipeline: FilterPipeline,
}

impl IndexFormat {
    /// Returns the format that gpuwrite writes, for an array with `rank` axes.
    fn ours(rank: usize) -> Self {
        let pipeline =
            FilterPipeline { filters: vec![Filter::Crc32c], element_bytes: 8, ..FilterPipeline::default() };
        Self { order: (0..rank).rev().collect(), is_at_start: false, pipeline }
    }

    pub fn is_ours(&self) -> bool {
        let ours = Self::ours(self.order.len());
        self.order == ours.order
            && self.is_at_start == ours.is_at_start
            && self.pipeline.filters == ours.pipeline.filters
            && self.pipeline.swap == ours.pipeline.swap
    }

    /// Returns the size of a stored index. The parser of the metadata refuses an index that is compressed.
    pub fn stored_bytes(&self, slots: u64) -> u64 {
        let filters = self.pipeline.filters.len();
        self.pipeline.size_after(0, filters, slots.saturating_mul(SLOT_BYTES)).unwrap_or(u64::MAX)
    }

    /// Reads and checks the index of a shard whose file has `length` bytes.
    pub fn read(&self, read_at: ReadAt<'_>, length: u64, slots: u64) -> Checked<ShardIndex> {
        let size = self.stored_bytes(slots);
        let at_end = length.checked_sub(size).ok_or("it is too short to have its index")?;
        let address = if self.is_at_start { 0 } else { at_end };
        let stored = read_range(read_at, address, size)?;
        let mut bytes = Vec::new();
        resize(&mut bytes, slots * SLOT_BYTES)?;
        let decoded = Decoder::default().undo(&self.pipeline, 0, &stored, &mut bytes);
        decoded.map_err(|fault| format!("its index is damaged: {fault}"))?;
        Ok(ShardIndex { address, bytes })
    }
}

fn read_range(read_at: ReadAt<'_>, address: u64, size: u64) -> Checked<Vec<u8>> {
    let mut bytes = Vec::new();
    resize(&mut bytes, size)?;
    read_at(address, &mut bytes).map(|()| bytes)
}

/// The decoded index of one shard.
pub(super) struct ShardIndex {
    /// The offset of the index in the shard's file.
    address: u64,
    bytes: Vec<u8>,
}

/// The statistics that one shard holds.
#[derive(Default)]
pub(super) struct ShardStatistics {
    pub by_slot: Vec<(u64, Statistics)>,
    /// The space that the statistics take in the file.
    pub stored_bytes: u64,
}

impl ShardIndex {
    /// Returns the slot, and the address and size, of each stored chunk.
    pub fn chunks(&self) -> impl Iterator<Item = (u64, [u64; 2])> {
        let entries = self.bytes.chunks(SLOT_BYTES as usize).map(bytemuck::pod_read_unaligned);
        (0..).zip(entries).filter(|(_, entry)| *entry != ABSENT)
    }

    /// Reads the statistics before the index. The result is empty if none belong to this index, for example
    /// after another program has changed the shard.
    pub fn statistics(&self, read_at: ReadAt<'_>) -> Checked<ShardStatistics> {
        let Some(end) = self.address.checked_sub(AFTER_STATISTICS) else {
            return Ok(ShardStatistics::default());
        };
        let trailer = read_range(read_at, end, AFTER_STATISTICS)?;
        let [length, checksum]: [u32; 2] = bytemuck::pod_read_unaligned(&trailer[..8]);
        let length = u64::from(length);
        if trailer.ends_with(MARK) && length <= end {
            let record = read_range(read_at, end - length, length)?;
            if statistics_checksum(&record, &self.bytes) == checksum
                && let Ok(by_slot) = postcard::from_bytes(&record)
            {
                return Ok(ShardStatistics { by_slot, stored_bytes: length + AFTER_STATISTICS });
            }
        }
        Ok(ShardStatistics::default())
    }
}

fn statistics_checksum(record: &[u8], index: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(record), index)
}

/// A stored chunk of a shard that gpuwrite writes.
#[derive(Clone, Copy)]
pub(super) struct ShardChunk {
    pub extent: Extent,
    pub statistics: Option<Statistics>,
}

/// A shard's stored chunks, by slot.
pub(super) type ShardChunks = BTreeMap<u64, ShardChunk>;

/// Returns the bytes that follow a shard's chunks: the statistics and the index.
pub(super) fn ending(contents: &ShardChunks, slots: u64) -> Result<Vec<u8>> {
    let mut index = vec![ABSENT; slots as usize];
    for (&slot, ShardChunk { extent, .. }) in contents {
        index[slot as usize] = [extent.address, extent.size.into()];
    }
    let index: &[u8] = bytemuck::cast_slice(&index);
    let known: Vec<_> = contents.iter().filter_map(|(slot, chunk)| Some((slot, chunk.statistics?))).collect();
    let mut bytes = Vec::new();
    if !known.is_empty() {
        bytes = postcard::to_stdvec(&known).map_err(Error::internal)?;
        let numbers = [bytes.len() as u32, statistics_checksum(&bytes, index)];
        bytes.extend([bytemuck::cast_slice(&numbers), &MARK[..]].concat());
    }
    bytes.extend(with_checksum(index.to_vec()));
    Ok(bytes)
}

fn read_failure(cause: impl std::fmt::Display) -> Error {
    Error::io("read a shard", cause)
}

/// Returns the size of the index that gpuwrite writes.
fn index_bytes(slots: u64) -> u64 {
    IndexFormat::ours(0).stored_bytes(slots)
}

/// Returns how many bytes at a shard's end tell its versions apart. Those bytes hold the index and the
/// checksum of the statistics.
fn telling_bytes(slots: u64) -> u64 {
    AFTER_STATISTICS + index_bytes(slots)
}

/// Returns the fingerprint of a shard with this `ending`. The fingerprint is a CRC-32, since the CRC-32C of
/// bytes that end in their own CRC-32C is always the same.
pub(super) fn fingerprint(ending: &[u8], slots: u64) -> u32 {
    let length =
        if ending.len() as u64 >= telling_bytes(slots) { telling_bytes(slots) } else { index_bytes(slots) };
    libdeflater::crc32(&ending[ending.len() - length as usize..])
}

/// Returns the fingerprint of a shard whose file should have `size` bytes, or `None` if the file is shorter.
pub(super) fn fingerprint_of(file: &File, size: u64, slots: u64) -> Result<Option<u32>> {
    let mut tail = vec![0; telling_bytes(slots).min(size) as usize];
    match file.read_exact_at(&mut tail, size - telling_bytes(slots).min(size)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read.map_err(read_failure)?,
    }
    let index = tail.len().saturating_sub(index_bytes(slots) as usize);
    let has_statistics = tail[..index].ends_with(MARK);
    Ok(Some(fingerprint(&tail[if has_statistics { 0 } else { index }..], slots)))
}

/// Reads a shard's index and statistics. An empty file stands for a shard with no chunks.
pub(super) fn contents(file: &File, slots: u64) -> Result<ShardChunks> {
    contents_of_size(file, file.metadata().map_err(read_failure)?.len(), slots)
}

/// Reads the index and statistics of a shard whose file is known to have `length` bytes.
pub(super) fn contents_of_size(file: &File, length: u64, slots: u64) -> Result<ShardChunks> {
    if length == 0 {
        return Ok(ShardChunks::new());
    }
    let read_at = |address, to: &mut [u8]| file.read_exact_at(to, address).map_err(|error| error.to_string());
    let index = IndexFormat::ours(0).read(&read_at, length, slots).map_err(read_failure)?;
    let mut contents = ShardChunks::new();
    for (slot, [address, size]) in index.chunks() {
        let size = u32::try_from(size).ok().filter(|_| address.saturating_add(size) <= index.address);
        let extent = Extent { address, size: size.ok_or_else(|| read_failure("its index is damaged"))? };
        contents.insert(slot, ShardChunk { extent, statistics: None });
    }
    for (slot, statistics) in index.statistics(&read_at).map_err(read_failure)?.by_slot {
        contents.entry(slot).and_modify(|chunk| chunk.statistics = Some(statistics));
    }
    Ok(contents)
}

pub(super) fn read_chunk(file: &File, extent: Extent) -> Result<Vec<u8>> {
    let mut bytes = vec![0; extent.size as usize];
    file.read_exact_at(&mut bytes, extent.address).map_err(read_failure).map(|()| bytes)
}

/// Copies `chunks` from the file `from` to the end of the file `to`, and updates their addresses.
pub(super) fn carry_over(mut from: &File, mut to: &File, chunks: &mut ShardChunks) -> Result<()> {
    let mut in_order: Vec<&mut Extent> = chunks.values_mut().map(|chunk| &mut chunk.extent).collect();
    in_order.sort_by_key(|extent| extent.address);
    let mut copy = || {
        let mut end = to.seek(SeekFrom::End(0))?;
        for run in in_order.chunk_by_mut(|a, b| a.address + u64::from(a.size) == b.address) {
            let bytes = run.iter().map(|extent| u64::from(extent.size)).sum();
            from.seek(SeekFrom::Start(run[0].address))?;
            if io::copy(&mut from.take(bytes), &mut to)? != bytes {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
            for extent in run {
                extent.address = end;
                end += u64::from(extent.size);
            }
        }
        Ok(())
    };
    copy().map_err(|error| Error::io("keep the rest of a shard that is written in part", error))
}
