//! Joins sub-chunks into one stored chunk on the CPU, a few sub-chunks at a time.
//!
//! A shuffled chunk starts with the first bytes of all its elements, so every sub-chunk adds to every byte
//! plane. The parts of the planes go to an unnamed spill file, from which they are then read in order.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rayon::prelude::*;

use super::{Large, SubChunks};
use crate::codec::decode::{Framing, Inflater, Stop};
use crate::codec::deflating::Adler;
use crate::codec::{Budget, ChunkFormat, Codec, Payload, Statistics, Summary, cpu, deflating};
use crate::error::{Error, Result};
use crate::format::writing::ChunkList;
use crate::format::writing::chunk_writer::Batch;
use crate::layout::view::offset_of;
use crate::layout::{Dims, Region, View, volume};
use crate::storage::{Extent, fresh};

fn failed(error: std::io::Error) -> Error {
    Error::io("join the sub-chunks of a chunk", error)
}

/// The uncompressed bytes that a chunk held before, as a file and an address in that file.
struct Before(File, u64);

/// One sub-chunk's share of a chunk.
struct Stretch {
    /// The compressed bytes and the checksum for each byte plane. Without a codec, one part holds all the
    /// bytes.
    parts: Vec<(Vec<u8>, Adler)>,
    statistics: Statistics,
    is_fill: bool,
}

struct Chunk<'c> {
    large: &'c Large,
    sub_chunks: &'c File,
    /// The chunk's region of the dataset, including any padding past the dataset's edge.
    region: Region,
    written: Vec<Region>,
    before: Option<Before>,
}

impl SubChunks {
    fn spill(&self) -> Result<File> {
        tempfile::tempfile_in(self.path.parent().unwrap_or(&self.path)).map_err(failed)
    }

    /// Joins one chunk, and returns it as a batch. `stored` is where the output has the chunk already, if it
    /// does. This call is not collective.
    pub fn join(
        &self,
        (dataset, number): (usize, u64),
        stored: Option<(&File, Extent)>,
        budget: Budget,
        threads: usize,
    ) -> Result<Batch> {
        let (large, sub_chunks) = (&self.datasets[&dataset], self.file.as_deref());
        let (format, grid) = (&large.format, &large.chunks);
        let region = Region { start: grid.origin(number), shape: grid.chunk };
        let cell: Dims = region.start.iter().zip(grid.chunk).map(|(at, length)| at / length).collect();
        let written: Vec<Region> =
            large.written.iter().filter_map(|block| block.intersection(&region)).collect();
        let needed = stored.filter(|_| !written.contains(&grid.chunk_region(&cell)));
        let before = needed.map(|(file, extent)| self.unpack(format, &region, file, extent)).transpose()?;
        let sub_chunks = sub_chunks.ok_or_else(|| Error::internal("no sub-chunk has been set aside"))?;
        let chunk = Chunk { large, sub_chunks, region, written, before };

        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|error| Error::io("start the encoder's threads", error))?;
        let at_once = ((budget.batch() / format.bytes() / 2) as usize).clamp(1, 4 * threads);
        let (mut spill, mut cells) =
            (Spill::new(self.spill()?, budget), large.sub_chunks.touched(&region).points());
        let (mut planes, mut statistics, mut is_fill) = (Vec::<Vec<_>>::new(), Statistics::default(), true);
        loop {
            let now: Vec<Dims> = cells.by_ref().take(at_once).collect();
            let stretches: Vec<Stretch> =
                pool.install(|| now.par_iter().map(|cell| chunk.stretch(cell)).collect::<Result<_>>())?;
            if stretches.is_empty() {
                break;
            }
            for stretch in stretches {
                (statistics, is_fill) = (statistics.and(stretch.statistics), is_fill && stretch.is_fill);
                planes.resize(stretch.parts.len(), Vec::new());
                for (plane, (bytes, adler)) in planes.iter_mut().zip(stretch.parts) {
                    plane.push((spill.add(&bytes)?, adler));
                }
            }
        }
        let (ranges, adlers): (Vec<_>, Vec<Adler>) = planes.into_iter().flatten().unzip();
        spill.order = match format.codec {
            // A chunk of fill values is left out only if it is new, because HDF5 cannot delete a chunk.
            _ if is_fill && stored.is_none() => Vec::new(),
            Codec::None => ranges,
            _ => {
                let tail = adlers.into_iter().fold(Adler::of(&[]), Adler::and).tail();
                [vec![spill.add(&deflating::HEAD)?], ranges, vec![spill.add(&tail)?]].concat()
            }
        };
        let size = u32::try_from(spill.order.iter().map(|range| range.end - range.start).sum::<u64>())
            .map_err(|_| {
                Error::io(
                    "store a chunk",
                    "it has grown to 4 GiB, which HDF5 cannot hold; use smaller chunks",
                )
            })?;
        let cells =
            vec![(dataset, vec![Region::from_bounds(cell.len(), |axis| (cell[axis], cell[axis] + 1))])];
        let summaries = vec![Summary { statistics, error: large.error }];
        Ok((ChunkList { cells, sizes: vec![size], summaries }, Box::new(spill)))
    }

    fn unpack(&self, format: &ChunkFormat, region: &Region, output: &File, extent: Extent) -> Result<Before> {
        // Once the chunk's last byte can be read, this host knows that the file holds all of the chunk.
        fresh::read_exact_at(output, &mut [0], extent.address + u64::from(extent.size) - 1)
            .map_err(failed)?;
        let mut output = output.try_clone().map_err(failed)?;
        if format.codec == Codec::None {
            return Ok(Before(output, extent.address));
        }
        // All other reads and writes of the output give an address, so this code may move the file position.
        output.seek(SeekFrom::Start(extent.address)).map_err(failed)?;
        let mut stream = BufReader::with_capacity(1 << 16, output.take(extent.size.into()));
        let (mut planes, mut inflater, mut buffer) =
            (self.spill()?, Inflater::new(Framing::Zlib), vec![0; 1 << 16]);
        let mut left = region.volume() * format.element_bytes as u64;
        loop {
            let (used, made, stop) = inflater.advance(stream.fill_buf().map_err(failed)?, &mut buffer);
            stream.consume(used);
            planes.write_all(&buffer[..made]).map_err(failed)?;
            match (stop, left.checked_sub(made as u64)) {
                (Stop::End, Some(0)) => return Ok(Before(planes, 0)),
                (Stop::Within, Some(rest)) => left = rest,
                (Stop::Border { .. }, Some(rest)) if !stream.fill_buf().map_err(failed)?.is_empty() => {
                    left = rest
                }
                _ => {
                    return Err(Error::damaged_chunk("it does not inflate to its size"));
                }
            }
        }
    }
}

impl Chunk<'_> {
    fn stretch(&self, cell: &[u64]) -> Result<Stretch> {
        let (Large { sub_chunks, format, .. }, size) = (self.large, self.large.format.element_bytes);
        let sub_chunk = Region {
            start: cell.iter().zip(format.shape).map(|(at, length)| at * length).collect(),
            shape: format.shape,
        };
        let stretch = sub_chunk
            .intersection(&self.region)
            .ok_or_else(|| Error::internal("a sub-chunk is not in its chunk"))?;
        let is_inside = Region::whole(sub_chunks.counts).contains(cell);
        let given = if is_inside { self.large.read(self.sub_chunks, sub_chunks.number(cell))? } else { None };
        let given = given.unwrap_or_else(|| format.fill[..size].repeat(format.elements() as usize));
        let part = |region: &Region| {
            View::packed(&given, format.shape, size).part(&region.relative_to(&sub_chunk.start))
        };

        let mut elements = Vec::new();
        if let Some(before) = &self.before {
            elements = self.read_before(before, &stretch)?;
            for block in self.written.iter().filter_map(|block| block.intersection(&stretch)) {
                part(&block).copy_into(
                    &mut elements,
                    &stretch.shape,
                    &block.relative_to(&stretch.start).start,
                );
            }
        } else {
            part(&stretch).append_to(&mut elements);
        }
        let statistics = ChunkFormat { rounding: None, ..*format }.process(&mut elements, true).statistics;
        let is_fill = cpu::holds_only(&elements, &format.fill);
        if format.codec == Codec::None {
            return Ok(Stretch { parts: vec![(elements, Adler::of(&[]))], statistics, is_fill });
        }
        let mut planes = vec![0; elements.len()];
        cpu::shuffle(size, &elements, &mut planes);
        let parts =
            planes.chunks(planes.len() / size).map(|plane| Ok((deflating::part(plane)?, Adler::of(plane))));
        Ok(Stretch { parts: parts.collect::<Result<_>>()?, statistics, is_fill })
    }

    fn read_before(&self, Before(file, address): &Before, stretch: &Region) -> Result<Vec<u8>> {
        let (size, count) = (self.large.format.element_bytes, stretch.volume() as usize);
        let strides = crate::layout::Order::C.strides(&self.region.shape, 1);
        let first = offset_of(&stretch.relative_to(&self.region.start).start, &strides) as u64;
        let mut bytes = vec![0; count * size];
        if self.large.format.codec == Codec::None {
            return file
                .read_exact_at(&mut bytes, address + first * size as u64)
                .map_err(failed)
                .map(|()| bytes);
        }
        for (plane, part) in (0..).zip(bytes.chunks_mut(count)) {
            file.read_exact_at(part, address + plane * volume(&self.region.shape) + first).map_err(failed)?;
        }
        Ok(cpu::unshuffle(size, &bytes))
    }
}

/// A chunk's stored bytes, as an ordered list of ranges in a spill file.
struct Spill {
    file: File,
    end: u64,
    order: Vec<Range<u64>>,
    transfer_bytes: usize,
}

impl Spill {
    fn new(file: File, budget: Budget) -> Self {
        Self { file, end: 0, order: Vec::new(), transfer_bytes: budget.transfer() }
    }

    fn add(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.file.write_all_at(bytes, self.end).map_err(failed)?;
        self.end += bytes.len() as u64;
        Ok(self.end - bytes.len() as u64..self.end)
    }
}

impl Payload for Spill {
    fn hand_to_background(&mut self) {}

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let (mut buffer, mut filled) = (vec![0; self.transfer_bytes], 0);
        for Range { mut start, end } in self.order.iter().cloned() {
            while start < end {
                let count = ((end - start) as usize).min(buffer.len() - filled);
                self.file.read_exact_at(&mut buffer[filled..][..count], start).map_err(failed)?;
                (start, filled) = (start + count as u64, filled + count);
                if filled == buffer.len() {
                    sink(&buffer[..std::mem::take(&mut filled)])?;
                }
            }
        }
        if filled > 0 {
            sink(&buffer[..filled])?;
        }
        Ok(Duration::ZERO)
    }
}
