//! Undoes the filters of a chunk that is too large to hold, a piece at a time.

use std::io::{self, Cursor, Read};

use super::byte_stream::{ByteStream, buffered, checking, read_at_most, to_error, to_fault};
use super::decoder::ChunkSize;
use super::filter::{Filter, FilterPipeline};
use super::inflate::inflating;
use super::{Task, blosc, check_length};
use crate::buffer::Cut;
use crate::codec::Checked;
use crate::codec::zlib::Framing;
use crate::storage::Stored;

struct FromFile<'a> {
    stored: Stored<'a>,
    done: u64,
}

impl Read for FromFile<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let bytes = to.len().min((self.stored.size() - self.done) as usize);
        self.stored.read_at(&mut to[..bytes], self.done).map_err(to_error)?;
        self.done += bytes as u64;
        Ok(bytes)
    }
}

/// The decoded bytes of a chunk, still in planes if its first filter is a shuffle. They can be trusted only
/// once the whole chunk has been read and checked.
pub(crate) struct DecodedBytes<'a> {
    stream: ByteStream<'a>,
    bytes: u64,
    done: u64,
}

impl<'a> DecodedBytes<'a> {
    /// Starts to decode `stored`, which has to give `bytes` bytes.
    pub fn new(pipeline: &FilterPipeline, mask: u32, stored: impl Read + 'a, bytes: u64) -> Checked<Self> {
        let planes = pipeline.place_of_planes(mask);
        let mut stream = buffered(stored);
        for (place, filter) in pipeline.places(mask).rev().filter(|&(place, _)| Some(place) != planes) {
            stream = if let Filter::Codec(codec) = filter
                && let Some(decompressing) = codec.implementation().streaming()
            {
                decompressing(stream)?
            } else if *filter == Filter::Gzip {
                inflating(Framing::Gzip, stream)
            } else if let Some(checksum) = filter.checksum() {
                checking(checksum, stream)
            } else {
                // The other filters can only be undone on the whole chunk.
                let most = FilterPipeline::bound(bytes);
                let (mut input, mut output) = (Vec::new(), Vec::new());
                read_at_most(stream, most, &mut input).map_err(to_fault)?;
                check_length(input.len() as u64, &(0..=most))?;
                if *filter == Filter::Blosc {
                    blosc::read_head(&input, input.len() as u64, bytes, pipeline)?;
                }
                filter.undo(&input, &ChunkSize::Exactly(bytes).before(pipeline, mask, place), &mut output)?;
                Box::new(Cursor::new(output))
            };
        }
        Ok(Self { stream, bytes, done: 0 })
    }

    /// Puts the next bytes at the start of `buffer`, and returns their number. A result of 0 says that the
    /// chunk has ended, and is sound.
    pub fn next(&mut self, mut buffer: &mut [u8]) -> Checked<usize> {
        let sizes = self.bytes..=self.bytes;
        if self.done == self.bytes {
            let more = self.stream.read(&mut [0]).map_err(to_fault)?;
            return check_length(self.done + more as u64, &sizes).map(|()| 0);
        }
        let length = (self.bytes - self.done).min(buffer.len() as u64);
        let found = io::copy(&mut (&mut self.stream).take(length), &mut buffer).map_err(to_fault)?;
        self.done += found;
        if found < length {
            check_length(self.done, &sizes)?;
        }
        Ok(length as usize)
    }
}

/// A task's chunk, as a series of small unfiltered chunks.
pub(crate) struct Pieces<'a> {
    task: Task<'a>,
    decoded: DecodedBytes<'a>,
    in_planes: bool,
    /// The pipeline that describes each piece. It has no filters.
    pub pipeline: FilterPipeline,
}

impl<'a> Pieces<'a> {
    pub fn new(task: Task<'a>) -> Checked<Self> {
        let stored = FromFile { stored: task.stored, done: 0 };
        let decoded = DecodedBytes::new(task.pipeline, task.mask, stored, task.bytes)?;
        let in_planes = task.pipeline.place_of_planes(task.mask).is_some();
        let pipeline = match in_planes {
            true => FilterPipeline::unfiltered(1),
            false => FilterPipeline { filters: Vec::new(), ..*task.pipeline },
        };
        Ok(Self { task, decoded, in_planes, pipeline })
    }

    /// Puts the next piece at the start of `buffer`, and returns the piece's length and cuts. The length of
    /// `buffer` is a multiple of 16. `None` says that the chunk has ended, and is sound.
    pub fn next(&mut self, buffer: &mut [u8]) -> Checked<Option<(usize, Vec<Cut<'a>>)>> {
        let Task { bytes, cuts, pipeline, .. } = self.task;
        // A piece lies within one plane. A chunk that is not shuffled counts as a single plane.
        let planes = if self.in_planes { pipeline.element_bytes as u64 } else { 1 };
        let plane_bytes = bytes / planes;
        let (plane, start) = (self.decoded.done / plane_bytes, self.decoded.done % plane_bytes);
        let most = buffer.len().min((plane_bytes - start) as usize);
        let length = self.decoded.next(&mut buffer[..most])?;
        if length == 0 {
            return Ok(None);
        }
        let parts = cuts.iter().flat_map(|cut| cut.within(start * planes..(start + length as u64) * planes));
        let byte = plane as usize ^ pipeline.swap.saturating_sub(1);
        let of_piece = |cut: Cut<'a>| if self.in_planes { cut.of_plane(byte) } else { cut };
        Ok(Some((length, parts.map(of_piece).collect())))
    }
}
