//! The end of a shard's file: the chunks' statistics, and then the index, which is specified in
//! <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/>.
//!
//! A *slot* is a chunk's number within its shard, in C order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::framing::{checked, with_checksum};
use crate::codec::Statistics;
use crate::error::{Error, Result};
use crate::storage::Extent;

const ABSENT: [u64; 2] = [u64::MAX; 2];

/// The mark that ends the statistics. Between the statistics and the mark come their length, and a checksum
/// of the statistics and the index.
const MARK: &[u8; 8] = b"GPUWSTA1";
const AFTER_STATISTICS: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub extent: Extent,
    pub statistics: Option<Statistics>,
}

/// A shard's stored chunks, by slot.
pub(super) type Contents = BTreeMap<u64, Stored>;

/// Returns the bytes that follow a shard's chunks: the statistics and the index.
pub(super) fn ending(contents: &Contents, slots: u64) -> Result<Vec<u8>> {
    let mut index = vec![ABSENT; slots as usize];
    for (&slot, Stored { extent, .. }) in contents {
        index[slot as usize] = [extent.address, extent.size.into()];
    }
    let index: &[u8] = bytemuck::cast_slice(&index);
    let known: Vec<_> = contents.iter().filter_map(|(slot, chunk)| Some((slot, chunk.statistics?))).collect();
    let mut bytes = Vec::new();
    if !known.is_empty() {
        bytes = postcard::to_stdvec(&known).map_err(Error::internal)?;
        let numbers = [bytes.len() as u32, crc32c::crc32c_append(crc32c::crc32c(&bytes), index)];
        bytes.extend([bytemuck::cast_slice(&numbers), &MARK[..]].concat());
    }
    bytes.extend(with_checksum(index.to_vec()));
    Ok(bytes)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::io("read a shard", cause)
}

/// Reads the `length` bytes before offset `end`. Returns `None` if there are fewer.
fn before(file: &File, end: u64, length: u64) -> Result<Option<Vec<u8>>> {
    let Some(start) = end.checked_sub(length) else { return Ok(None) };
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, start).map_err(unreadable).map(|()| Some(bytes))
}

/// Returns how many bytes at a shard's end tell its versions apart. Those bytes hold the index and the
/// checksum of the statistics.
fn telling_bytes(slots: u64) -> u64 {
    AFTER_STATISTICS + slots * 16 + 4
}

/// Returns the fingerprint of a shard with this `ending`. The fingerprint is a CRC-32, since the CRC-32C of
/// bytes that end in their own CRC-32C is always the same.
pub(super) fn fingerprint(ending: &[u8], slots: u64) -> u32 {
    let length =
        if ending.len() as u64 >= telling_bytes(slots) { telling_bytes(slots) } else { slots * 16 + 4 };
    libdeflater::crc32(&ending[ending.len() - length as usize..])
}

/// Returns the fingerprint of a shard whose file should have `size` bytes, or `None` if the file is shorter.
pub(super) fn fingerprint_of(file: &File, size: u64, slots: u64) -> Result<Option<u32>> {
    let mut tail = vec![0; telling_bytes(slots).min(size) as usize];
    match file.read_exact_at(&mut tail, size - telling_bytes(slots).min(size)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read.map_err(unreadable)?,
    }
    let index = tail.len().saturating_sub(slots as usize * 16 + 4);
    let has_statistics = tail[..index].ends_with(MARK);
    Ok(Some(fingerprint(&tail[if has_statistics { 0 } else { index }..], slots)))
}

/// Reads a shard's index and statistics. An empty file stands for a shard with no chunks.
pub(super) fn contents(file: &File, slots: u64) -> Result<Contents> {
    contents_of_size(file, file.metadata().map_err(unreadable)?.len(), slots)
}

/// Reads the index and statistics of a shard whose file is known to have `length` bytes.
pub(super) fn contents_of_size(file: &File, length: u64, slots: u64) -> Result<Contents> {
    if length == 0 {
        return Ok(Contents::new());
    }
    let damaged = || unreadable("its index is damaged");
    let index = before(file, length, slots.saturating_mul(16).saturating_add(4))?.ok_or_else(damaged)?;
    let (start, index) = (length - index.len() as u64, checked(&index).ok_or_else(damaged)?);
    let mut contents = Contents::new();
    for (slot, entry) in (0..).zip(index.chunks(16).map(bytemuck::pod_read_unaligned::<[u64; 2]>)) {
        if let [address, size] = entry
            && entry != ABSENT
        {
            let size = u32::try_from(size).ok().filter(|_| address.saturating_add(size) <= start);
            let extent = Extent { address, size: size.ok_or_else(damaged)? };
            contents.insert(slot, Stored { extent, statistics: None });
        }
    }
    for (slot, statistics) in statistics(file, start, index)?.unwrap_or_default() {
        contents.entry(slot).and_modify(|chunk| chunk.statistics = Some(statistics));
    }
    Ok(contents)
}

/// Reads the statistics that stop at offset `end`. Returns `None` if there are none that belong to `index`,
/// for example after another program has changed the shard.
fn statistics(file: &File, end: u64, index: &[u8]) -> Result<Option<Vec<(u64, Statistics)>>> {
    let Some(last) = before(file, end, AFTER_STATISTICS)?.filter(|last| last.ends_with(MARK)) else {
        return Ok(None);
    };
    let [length, checksum]: [u32; 2] = bytemuck::pod_read_unaligned(&last[..8]);
    let record = before(file, end - AFTER_STATISTICS, length.into())?;
    let record = record.filter(|record| crc32c::crc32c_append(crc32c::crc32c(record), index) == checksum);
    Ok(record.and_then(|record| postcard::from_bytes(&record).ok()))
}

/// Returns the statistics of a shard's stored chunks, by slot. Chunks without statistics are left out.
pub(crate) fn shard_statistics(file: &File, slots: u64) -> Result<Vec<(u64, Statistics)>> {
    Ok(contents(file, slots)?
        .into_iter()
        .filter_map(|(slot, chunk)| Some((slot, chunk.statistics?)))
        .collect())
}

/// Returns the size in bytes of a shard's statistics and index.
pub(crate) fn shard_ending_bytes(file: &File, slots: u64) -> Result<u64> {
    Ok(ending(&contents(file, slots)?, slots)?.len() as u64)
}

pub(super) fn read_chunk(file: &File, extent: Extent) -> Result<Vec<u8>> {
    let mut bytes = vec![0; extent.size as usize];
    file.read_exact_at(&mut bytes, extent.address).map_err(unreadable).map(|()| bytes)
}

/// Copies `chunks` from the file `from` to the end of the file `to`, and updates their addresses.
pub(super) fn carry_over(mut from: &File, mut to: &File, chunks: &mut Contents) -> Result<()> {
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
                (extent.address, end) = (end, end + u64::from(extent.size));
            }
        }
        Ok(())
    };
    copy().map_err(|error| Error::io("keep the rest of a shard that is written in part", error))
}
