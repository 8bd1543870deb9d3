//! Checks one stored chunk, by decoding its filters from the last to the first.

use serde::{Deserialize, Serialize};

use super::stream::{Checker, Expected};
use crate::codec::decode::{Checked, Filter, FilterPipeline, check_length, read_blosc_head, undo_filter};
use crate::format::reading::Description;

/// The largest decoded size that is taken on trust. A larger chunk gets its memory only as its stream fills
/// that memory.
const TRUSTED_BYTES: u64 = 64 << 20;
/// The start of a zlib stream that gpuwrite's Zarr writer has had to lengthen.
const LENGTHENED: [u8; 7] = [0x78, 1, 0, 0, 0, 0xff, 0xff];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Sound,
    /// No damage shows, but some kinds of damage would go unnoticed.
    Unchecked(Gap),
    Damaged(String),
}

/// Why a chunk's values cannot be vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Gap {
    NoChecksum,
    /// gpuwrite lacks the filter at this index in the pipeline.
    Lacking(usize),
    /// The chunk only points to its values, which lie in HDF5's global heap.
    InHeap,
    /// A writer has replaced the file that held the chunk.
    Replaced,
}

/// How a dataset's chunks are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Pipeline {
    pub coding: FilterPipeline,
    /// The size of a decoded chunk, if its elements have a fixed size.
    pub bytes: Option<u64>,
    /// The largest size that a decoded chunk is assumed to have.
    most: u64,
    /// Whether the chunks only point to their values, which lie in an HDF5 file's global heap.
    points_to_heap: bool,
}

/// Returns whether `stream`, which `filter` has decoded, has a checksum of its own.
fn has_checksum(filter: &Filter, stream: &[u8]) -> bool {
    match filter {
        Filter::Deflate | Filter::Gzip | Filter::Fletcher32 | Filter::Crc32c => true,
        // RFC 8878 has this flag after the magic number.
        Filter::Zstd => matches!(stream, [0x28, 0xb5, 0x2f, 0xfd, flags, ..] if flags & 4 != 0),
        _ => false,
    }
}

impl Pipeline {
    pub fn new(dataset: &Description, is_hdf5: bool) -> Self {
        let bytes = dataset.bytes_of(&dataset.chunk);
        // A record with pointers is taken to be under 4 KiB, and a chunk of strings under 1 GiB.
        let guess = dataset.chunk.iter().fold(4096, |bytes: u64, &length| bytes.saturating_mul(length));
        let most = bytes.unwrap_or(if is_hdf5 { guess } else { 1 << 30 });
        Self { coding: dataset.coding.clone(), bytes, most, points_to_heap: is_hdf5 && bytes.is_none() }
    }

    pub fn check_size(&self, size: u64, mask: u32) -> Checked {
        match self.bytes {
            None if size <= self.most => Ok(()),
            _ => self.coding.check_size(mask, size, self.most),
        }
    }

    pub fn check(&self, stored: &mut Vec<u8>, mask: u32, checker: &mut Checker) -> Verdict {
        match (self.undo(stored, mask, checker), self.coding.lacking(mask)) {
            (Err(fault), _) => Verdict::Damaged(fault),
            (_, Some((place, _))) => Verdict::Unchecked(Gap::Lacking(place)),
            (Ok(false), _) => Verdict::Unchecked(Gap::NoChecksum),
            _ if self.points_to_heap => Verdict::Unchecked(Gap::InHeap),
            _ => Verdict::Sound,
        }
    }

    /// Decodes filters for as long as there is anything to check. Returns whether any checksum was verified.
    fn undo(&self, stored: &mut Vec<u8>, mask: u32, checker: &mut Checker) -> Checked<bool> {
        let (coding, mut is_covered, mut spare) = (&self.coding, false, Vec::new());
        for (place, filter) in coding.places(mask).rev() {
            let bytes = self.bytes.and_then(|bytes| coding.size_after(mask, place, bytes));
            let stream = match filter {
                Filter::Lacking(_) => break,
                Filter::Shuffle(_) if coding.places(mask).all(|other| other.0 >= place) => break,
                Filter::Deflate => Some(&stored[..]),
                Filter::Blosc if coding.ours => {
                    let one = read_blosc_head(stored, stored.len() as u64, bytes.unwrap_or(0), coding)?;
                    one.filter(|one| *one.filter == Filter::Deflate).map(|one| &stored[one.start..])
                }
                _ => None,
            };
            // A zlib stream's checksum covers what the earlier filters made, so those need not be decoded.
            if let Some(stream) = stream {
                let ours = coding.ours && !(*filter == Filter::Blosc && stream.starts_with(&LENGTHENED));
                let element_bytes = self.bytes.map(|_| coding.element_bytes as u64);
                return checker.check(stream, Expected { bytes, element_bytes, ours }).map(|()| true);
            }
            let sizes = bytes.map_or(0..=FilterPipeline::bound(self.most), |bytes| bytes..=bytes);
            let asked = if *sizes.end() > TRUSTED_BYTES { 0..=*sizes.end() } else { sizes.clone() };
            let kept = undo_filter(filter, stored, asked, &mut spare)?;
            is_covered |= has_checksum(filter, stored);
            match kept {
                Some(kept) => stored.truncate(kept),
                None => std::mem::swap(stored, &mut spare),
            }
            check_length(stored.len() as u64, &sizes)?;
        }
        Ok(is_covered)
    }
}
