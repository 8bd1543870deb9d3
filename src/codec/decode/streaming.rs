//! Undoes the filters of a chunk that is too large to hold, a piece at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::decoder::{check_crc32c, check_length};
use super::{
    Checked, Cut, Filter, FilterPipeline, Framing, Inflater, Stop, Task, read_blosc_head, undo_filter,
};
use crate::codec::plugin::Fletcher32;
use crate::layout::view::CopyAxis;
use crate::storage::Stored;

/// The number of bytes of its input that each filter buffers.
const BUFFER_BYTES: usize = 64 << 10;
const CHECKSUM_BYTES: usize = 4;

type Stream<'a> = Box<dyn BufRead + 'a>;

/// A fault that our own checks have found and worded, as opposed to a decompressor's error.
#[derive(Debug)]
struct Fault(String);

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

fn to_error(fault: String) -> io::Error {
    io::Error::other(Fault(fault))
}

fn to_fault(error: io::Error) -> String {
    match error.downcast::<Fault>() {
        Ok(fault) => fault.0,
        Err(error) => format!("its stream is invalid or cut short, or its checksum is wrong ({error})"),
    }
}

fn buffered<'a>(reader: impl Read + 'a) -> Stream<'a> {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, reader))
}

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

/// A reader that gives its input without the checksum at the end, and fails there if the checksum is wrong.
struct Checksummed<'a> {
    input: Stream<'a>,
    /// Buffered input. The bytes from `given` to `summed` are summed but not yet given out, and those after
    /// them may be the checksum.
    held: Vec<u8>,
    given: usize,
    summed: usize,
    /// The Fletcher-32 sums, or `None` if the checksum is CRC-32C.
    fletcher: Option<Fletcher32>,
    crc: u32,
    has_ended: bool,
}

impl Checksummed<'_> {
    fn refill(&mut self) -> io::Result<()> {
        self.held.drain(..self.summed);
        // The buffer's size is even, as Fletcher-32 needs of every piece but the last.
        let room = BUFFER_BYTES + CHECKSUM_BYTES - self.held.len();
        self.has_ended = (&mut self.input).take(room as u64).read_to_end(&mut self.held)? < room;
        let short = || to_error("it is too short to have its checksum".into());
        let (bytes, &found) = self.held.split_last_chunk::<CHECKSUM_BYTES>().ok_or_else(short)?;
        (self.given, self.summed) = (0, bytes.len());
        let verdict = match &mut self.fletcher {
            Some(sums) => {
                sums.update(bytes);
                sums.check(found)
            }
            None => {
                self.crc = crc32c::crc32c_append(self.crc, bytes);
                check_crc32c(self.crc, found)
            }
        };
        if self.has_ended { verdict.map_err(to_error) } else { Ok(()) }
    }
}

impl Read for Checksummed<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.given == self.summed && !self.has_ended {
            self.refill()?;
        }
        let bytes = (&self.held[self.given..self.summed]).read(to)?;
        self.given += bytes;
        Ok(bytes)
    }
}

struct Inflated<'a> {
    input: Stream<'a>,
    inflater: Inflater,
}

impl Read for Inflated<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while !to.is_empty() {
            let (used, made, stop) = self.inflater.advance(self.input.fill_buf()?, to);
            self.input.consume(used);
            match stop {
                Stop::Invalid => {
                    return Err(to_error("its deflate stream is invalid, or its checksum is wrong".into()));
                }
                _ if made > 0 => return Ok(made),
                Stop::Starved => return Err(to_error("its deflate stream is cut short".into())),
                // The checksum of a later filter is checked at the end of the input.
                Stop::End => return io::copy(&mut self.input, &mut io::sink()).map(|_| 0),
                Stop::Border { .. } | Stop::Within => {}
            }
        }
        Ok(0)
    }
}

/// Returns a stream that decompresses `input`. The filter must be deflate, gzip or zstd.
pub(super) fn decompressor<'a>(filter: &Filter, input: Stream<'a>) -> Checked<Stream<'a>> {
    Ok(match filter {
        Filter::Deflate => buffered(Inflated { input, inflater: Inflater::new(Framing::Zlib) }),
        Filter::Gzip => buffered(Inflated { input, inflater: Inflater::new(Framing::Gzip) }),
        _ => buffered(zstd::Decoder::with_buffer(input).map_err(to_fault)?),
    })
}

/// A task's chunk, as a series of small unfiltered chunks. Their values can be trusted only once the whole
/// chunk has been read and checked.
pub(crate) struct Pieces<'a> {
    task: Task<'a>,
    decoded: Stream<'a>,
    in_planes: bool,
    done: u64,
    /// The pipeline that describes each piece. It has no filters.
    pub coding: FilterPipeline,
}

impl<'a> Pieces<'a> {
    pub fn new(task: &Task<'a>) -> Checked<Self> {
        let Task { coding, mask, bytes, .. } = *task;
        let planes = coding.place_of_planes(mask);
        let mut stream = buffered(FromFile { stored: task.stored, done: 0 });
        for (place, filter) in coding.places(mask).rev().filter(|&(place, _)| Some(place) != planes) {
            stream = match filter {
                Filter::Deflate | Filter::Gzip | Filter::Zstd => decompressor(filter, stream)?,
                Filter::Fletcher32 | Filter::Crc32c => buffered(Checksummed {
                    input: stream,
                    held: Vec::new(),
                    given: 0,
                    summed: 0,
                    fletcher: (*filter == Filter::Fletcher32).then(Fletcher32::default),
                    crc: 0,
                    has_ended: false,
                }),
                // The other filters can only be undone on the whole chunk.
                _ => {
                    let (mut input, mut output, most) =
                        (Vec::new(), Vec::new(), FilterPipeline::bound(bytes));
                    stream.take(most + 1).read_to_end(&mut input).map_err(to_fault)?;
                    check_length(input.len() as u64, &(0..=most))?;
                    let sizes = coding.size_after(mask, place, bytes).map_or(0..=most, |exact| exact..=exact);
                    if *filter == Filter::Blosc {
                        read_blosc_head(&input, input.len() as u64, bytes, coding)?;
                    }
                    undo_filter(filter, &input, sizes, &mut output)?;
                    Box::new(Cursor::new(output))
                }
            };
        }
        let coding = match planes {
            Some(_) => FilterPipeline { element_bytes: 1, ..FilterPipeline::default() },
            None => FilterPipeline { filters: Vec::new(), ..*coding },
        };
        Ok(Self { task: task.clone(), decoded: stream, in_planes: planes.is_some(), done: 0, coding })
    }

    /// Puts the next piece at the start of `buffer`, and returns the piece's length and cuts. The length of
    /// `buffer` is a multiple of 16. `None` says that the chunk has ended, and is sound.
    pub fn next(&mut self, buffer: &mut [u8]) -> Checked<Option<(usize, Vec<Cut>)>> {
        let Task { bytes, cuts, coding, .. } = self.task;
        if self.done == bytes {
            let more = self.decoded.read(&mut [0]).map_err(to_fault)?;
            return check_length(bytes + more as u64, &(bytes..=bytes)).map(|()| None);
        }
        let size = coding.element_bytes;
        let plane_bytes = if self.in_planes { bytes / size as u64 } else { bytes };
        let (plane, start) = (self.done / plane_bytes, self.done % plane_bytes);
        let length = (plane_bytes - start).min(buffer.len() as u64);
        let found = io::copy(&mut (&mut self.decoded).take(length), &mut &mut *buffer).map_err(to_fault)?;
        if found < length {
            check_length(self.done + found, &(bytes..=bytes))?;
        }
        self.done += length;

        let scale = if self.in_planes { size as u64 } else { 1 };
        let parts = cuts.iter().flat_map(|cut| cut.within(start * scale..(start + length) * scale, size));
        let byte = if coding.swap > 0 && self.in_planes { plane ^ (coding.swap as u64 - 1) } else { plane };
        let of_piece = |cut: Cut| {
            let axes = cut.axes.into_iter().map(|axis| CopyAxis { from: axis.from / scale as i64, ..axis });
            Cut::new(cut.from / scale, cut.to + byte, axes)
        };
        Ok(Some((length as usize, parts.map(of_piece).collect())))
    }
}
