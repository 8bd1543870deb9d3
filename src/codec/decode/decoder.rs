//! Undoes the filters of a chunk that is in memory, and checks it as far as they allow.

use std::io::Read;
use std::ops::RangeInclusive;

use libdeflater::{DecompressionError, Decompressor};

use super::scatter::Decoded;
use super::{Checked, Cut, Filter, FilterPipeline, blosc, resize, streaming};
use crate::codec::{Plugin, strip_fletcher32};
use crate::layout::view::CopyAxis;

/// The buffers with which one thread decodes chunks.
#[derive(Default)]
pub(crate) struct Decoder {
    buffers: [Vec<u8>; 2],
}

impl Decoder {
    pub(super) fn capacity(&self) -> usize {
        self.buffers.iter().map(Vec::capacity).sum()
    }

    /// Decodes `stored`, and fills `chunk` with its elements, little-endian.
    pub fn undo(&mut self, coding: &FilterPipeline, mask: u32, stored: &[u8], chunk: &mut [u8]) -> Checked {
        let decoded = self.decode(coding, mask, stored, chunk.len() as u64)?;
        let (length, step) = ((chunk.len() / coding.element_bytes) as u64, coding.element_bytes as i64);
        let whole = Cut::new(0, chunk.as_mut_ptr() as u64, [CopyAxis { length, from: step, to: step }]);
        // SAFETY: the cut reaches the elements of `chunk`, and nothing else.
        unsafe { decoded.scatter(&whole) };
        Ok(())
    }

    /// Undoes the filters, except for a first shuffle and the byte order. Undoing those two costs nothing
    /// extra when the elements are copied to a destination.
    pub(super) fn decode<'a>(
        &'a mut self,
        coding: &FilterPipeline,
        mask: u32,
        stored: &'a [u8],
        bytes: u64,
    ) -> Checked<Decoded<'a>> {
        let planes = coding.place_of_planes(mask);
        let mut in_planes = planes.is_some();
        let [held, spare] = &mut self.buffers;
        // The bytes so far are at the start of `stored` until a filter makes new ones, and then at the start
        // of `held`.
        let (mut is_held, mut length) = (false, stored.len());
        for (place, filter) in coding.places(mask).rev().filter(|&(place, _)| Some(place) != planes) {
            let input = if is_held { &held[..length] } else { &stored[..length] };
            let exact = coding.size_after(mask, place, bytes);
            let sizes = exact.map_or(0..=FilterPipeline::bound(bytes), |exact| exact..=exact);
            // Our own decompressors are faster than those that Blosc calls, and Blosc's shuffle can be left
            // to the scatter too.
            let is_first_blosc =
                *filter == Filter::Blosc && coding.places(mask).all(|other| other.0 >= place);
            let head = is_first_blosc.then(|| blosc::read_blosc_head(input, length as u64, bytes, coding));
            let stream = head.transpose()?.flatten();
            in_planes |= stream.is_some_and(|stream| stream.in_planes);
            let (filter, input) = stream.map_or((filter, input), |one| (one.filter, &input[one.start..]));
            length = match undo_filter(filter, input, sizes, spare)? {
                Some(kept) => kept,
                None => {
                    std::mem::swap(held, spare);
                    is_held = true;
                    held.len()
                }
            };
        }
        check_length(length as u64, &(bytes..=bytes))?;
        let bytes = if is_held { &held[..length] } else { &stored[..length] };
        Ok(Decoded { bytes, in_planes, element_bytes: coding.element_bytes, swap: coding.swap })
    }
}

pub(crate) fn check_length(found: u64, sizes: &RangeInclusive<u64>) -> Checked {
    match found {
        _ if found > *sizes.end() => Err(format!("it decodes to more than {} bytes", sizes.end())),
        _ if found < *sizes.start() => Err(format!("it decodes to {found} bytes, not {}", sizes.start())),
        _ => Ok(()),
    }
}

/// Undoes one filter, whose result must have one of `sizes`. If the result is a prefix of `input`, as it is
/// for a checksum, this returns its length. Otherwise the result is in `output`.
pub(crate) fn undo_filter(
    filter: &Filter,
    input: &[u8],
    sizes: RangeInclusive<u64>,
    output: &mut Vec<u8>,
) -> Checked<Option<usize>> {
    let (most, exact) = (*sizes.end(), sizes.start() == sizes.end());
    let invalid = || format!("its {filter} stream is invalid");
    match filter {
        Filter::Lacking(name) => return Err(format!("gpuwrite lacks the filter {name}")),
        Filter::Fletcher32 => return strip_fletcher32(input).map(|bytes| Some(bytes.len())),
        Filter::Crc32c => {
            let (bytes, &found) = input.split_last_chunk().ok_or("it is too short to have its checksum")?;
            return check_crc32c(crc32c::crc32c(bytes), found).map(|()| Some(bytes.len()));
        }
        Filter::Shuffle(size) => unshuffle(input, *size as usize, output)?,
        Filter::Deflate | Filter::Gzip if exact => {
            resize(output, most)?;
            let found = match filter {
                Filter::Gzip => Decompressor::new().gzip_decompress(input, output),
                _ => Decompressor::new().zlib_decompress(input, output),
            };
            match found {
                Ok(found) => output.truncate(found),
                Err(DecompressionError::InsufficientSpace) => check_length(most + 1, &sizes)?,
                Err(_) => return Err(format!("{}, or its checksum is wrong", invalid())),
            }
        }
        Filter::Zstd if exact => {
            resize(output, most)?;
            let found = zstd::bulk::decompress_to_buffer(input, output);
            output.truncate(found.map_err(|error| format!("{} ({error})", invalid()))?);
        }
        Filter::Deflate | Filter::Gzip | Filter::Zstd => {
            output.clear();
            let decoded = streaming::decompressor(filter, Box::new(input))?;
            decoded.take(most.saturating_add(1)).read_to_end(output).map_err(|_| invalid())?;
        }
        Filter::Lz4 => *output = Plugin::Lz4.decompress(input, exact.then_some(most))?,
        Filter::Lz4Block => {
            let (&bytes, block) = input.split_first_chunk().ok_or_else(invalid)?;
            let bytes = u32::from_le_bytes(bytes).into();
            check_length(bytes, &sizes).and_then(|()| resize(output, bytes))?;
            let found = lz4_flex::block::decompress_into(block, output);
            found.ok().filter(|&found| found == output.len()).ok_or_else(invalid)?;
        }
        Filter::Blosc => {
            let bytes = blosc::decoded_bytes(input)?;
            check_length(bytes, &sizes).and_then(|()| resize(output, bytes))?;
            blosc::decompress(input, output)?;
        }
    }
    check_length(output.len() as u64, &sizes).map(|()| None)
}

pub(super) fn check_crc32c(sum: u32, found: [u8; 4]) -> Checked {
    match found == sum.to_le_bytes() {
        true => Ok(()),
        false => Err("its CRC-32C checksum is wrong".into()),
    }
}

/// Undoes HDF5's shuffle. Bytes after the last whole element stay where they are.
fn unshuffle(planes: &[u8], element_bytes: usize, bytes: &mut Vec<u8>) -> Checked {
    resize(bytes, planes.len() as u64)?;
    let elements = planes.len().checked_div(element_bytes).unwrap_or(0);
    let (planes, rest) = planes.split_at(elements * element_bytes);
    bytes[planes.len()..].copy_from_slice(rest);
    for (byte, plane) in planes.chunks(elements.max(1)).enumerate() {
        bytes[byte..].iter_mut().step_by(element_bytes).zip(plane).for_each(|(to, from)| *to = *from);
    }
    Ok(())
}
