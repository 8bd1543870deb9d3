//! Joins sub-chunks into one stored chunk on the CPU, a few sub-chunks at a time.
//!
//! A shuffled chunk starts with the first bytes of all its elements, so every sub-chunk adds to every byte
//! plane. The parts of the planes go to an unnamed spill file, from which they are then read in order.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rayon::prelude::*;

use super::{Large, SubChunks};
use crate::buffer::View;
use crate::codec::decode::{DecodedBytes, FilterPipeline};
use crate::codec::{Adler, Budget, ChunkFormat, Joiner, Payload, Statistics, Summary, cpu};
use crate::error::{Error, Result};
use crate::format::writing::ChunkList;
use crate::format::writing::chunk_writer::EncodedBatch;
use crate::layout::{Dims, Region, offset_of, volume};
use crate::storage::{Extent, fresh};

fn failed(error: std::io::Error) -> Error {
    Error::io("join the sub-chunks of a chunk", error)
}

/// The uncompressed bytes that a chunk held before, as a file and an address in that file.
struct Before(File, u64);

/// One sub-chunk's share of a chunk.
struct Stretch {
    /// The compressed bytes and the checksum for each byte plane. Without a shuffle, one part holds all
    /// the bytes.
    parts: Vec<(Vec<u8>, Adler)>,
    statistics: Statistics,
    is_fill: bool,
}

struct Chunk<'c> {
    large: &'c Large,
    sub_chunks: &'c File,
    joiner: &'c dyn Joiner,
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
    ) -> Result<EncodedBatch> {
        let large = &self.datasets[&dataset];
        let sub_chunks = self.file.as_deref();
        let format = &large.format;
        let grid = &large.chunks;
        let region = Region { start: grid.chunk_origin(number), shape: grid.chunk };
        let coords = grid.coords(number);
        let written: Vec<Region> =
            large.written.iter().filter_map(|block| block.intersection(&region)).collect();
        let needed = stored.filter(|_| !written.contains(&grid.chunk_region(&coords)));
        let before = needed.map(|(file, extent)| self.unpack(format, &region, file, extent)).transpose()?;
        let sub_chunks = sub_chunks.ok_or_else(|| Error::internal("no sub-chunk has been set aside"))?;
        let joiner =
            format.codec.joiner().ok_or_else(|| Error::internal("the codec cannot join sub-chunks"))?;
        let chunk = Chunk { large, sub_chunks, joiner, region, written, before };

        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.map_err(|error| Error::io("start the encoder's threads", error))?;
        let at_once = ((budget.batch() / format.bytes() / 2) as usize).clamp(1, 4 * threads);
        let mut spill = Spill::new(self.spill()?, budget);
        let mut remaining = large.sub_chunks.touched(&region).points();
        let mut planes = Vec::<Vec<_>>::new();
        let mut statistics = Statistics::default();
        let mut is_fill = true;
        loop {
            let now: Vec<Dims> = remaining.by_ref().take(at_once).collect();
            let stretches: Vec<Stretch> =
                pool.install(|| now.par_iter().map(|coords| chunk.stretch(coords)).collect::<Result<_>>())?;
            if stretches.is_empty() {
                break;
            }
            for stretch in stretches {
                statistics = statistics.and(stretch.statistics);
                is_fill &= stretch.is_fill;
                planes.resize(stretch.parts.len(), Vec::new());
                for (plane, (bytes, adler)) in planes.iter_mut().zip(stretch.parts) {
                    plane.push((spill.add(&bytes)?, adler));
                }
            }
        }
        let (ranges, adlers): (Vec<_>, Vec<Adler>) = planes.into_iter().flatten().unzip();
        // A chunk of fill values is left out only if it is new, because HDF5 cannot delete a chunk.
        if !is_fill || stored.is_some() {
            let [head, tail] = joiner.ends(adlers.into_iter().fold(Adler::of(&[]), Adler::and));
            spill.order = [vec![spill.add(&head)?], ranges, vec![spill.add(&tail)?]].concat();
        }
        let size = u32::try_from(spill.order.iter().map(|range| range.end - range.start).sum::<u64>())
            .map_err(|_| {
                Error::io(
                    "store a chunk",
                    "it has grown to 4 GiB, which HDF5 cannot hold; use smaller chunks",
                )
            })?;
        let chunk_boxes =
            vec![(dataset, vec![Region::from_bounds(coords.len(), |axis| (coords[axis], coords[axis] + 1))])];
        let summaries = vec![Summary { statistics, error: large.error }];
        Ok((ChunkList { chunk_boxes, sizes: vec![size], summaries }, Box::new(spill)))
    }

    fn unpack(&self, format: &ChunkFormat, region: &Region, output: &File, extent: Extent) -> Result<Before> {
        // Once the chunk's last byte can be read, this host knows that the file holds all of the chunk.
        fresh::read_exact_at(output, &mut [0], extent.address + u64::from(extent.size) - 1)
            .map_err(failed)?;
        let mut output = output.try_clone().map_err(failed)?;
        if !format.codec.compresses() {
            return Ok(Before(output, extent.address));
        }
        // All other reads and writes of the output give an address, so this code may move the file position.
        output.seek(SeekFrom::Start(extent.address)).map_err(failed)?;
        let stored = output.take(extent.size.into());
        let bytes = region.volume() * format.element_bytes as u64;
        let decoded = DecodedBytes::new(&FilterPipeline::of_encoder(format), 0, stored, bytes);
        let mut decoded = decoded.map_err(Error::damaged_chunk)?;
        let mut planes = self.spill()?;
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = decoded.next(&mut buffer).map_err(Error::damaged_chunk)? {
            planes.write_all(&buffer[..length]).map_err(failed)?;
        }
        Ok(Before(planes, 0))
    }
}

impl Chunk<'_> {
    fn stretch(&self, coords: &[u64]) -> Result<Stretch> {
        let Large { sub_chunks, format, .. } = self.large;
        let size = format.element_bytes;
        let sub_chunk = Region {
            start: coords.iter().zip(format.shape).map(|(at, length)| at * length).collect(),
            shape: format.shape,
        };
        let stretch = sub_chunk
            .intersection(&self.region)
            .ok_or_else(|| Error::internal("a sub-chunk is not in its chunk"))?;
        let is_inside = Region::whole(sub_chunks.counts).contains(coords);
        let given =
            if is_inside { self.large.read(self.sub_chunks, sub_chunks.number(coords))? } else { None };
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
        let mut planes = Vec::new();
        match format.codec.stage() {
            Some(shuffle) => shuffle.apply(&stretch.shape, format.dtype, &elements, &mut planes),
            None => planes = elements,
        }
        let parts = planes.chunks(planes.len() / self.plane_count()).map(|plane| self.joiner.part(plane));
        Ok(Stretch { parts: parts.collect::<Result<_>>()?, statistics, is_fill })
    }

    /// Returns the number of byte planes in the chunk. The stage of a codec that joins sub-chunks can only be
    /// the shuffle, and a chunk without it counts as one plane.
    fn plane_count(&self) -> usize {
        self.large.format.codec.stage().map_or(1, |_| self.large.format.element_bytes)
    }

    fn read_before(&self, Before(file, address): &Before, stretch: &Region) -> Result<Vec<u8>> {
        let format = &self.large.format;
        // Each element has this many bytes in each plane.
        let share = format.element_bytes / self.plane_count();
        let strides = crate::layout::Order::C.strides(&self.region.shape, share);
        let first = address + offset_of(&stretch.relative_to(&self.region.start).start, &strides) as u64;
        let mut planes = vec![0; stretch.volume() as usize * format.element_bytes];
        for (plane, part) in (0..).zip(planes.chunks_mut(stretch.volume() as usize * share)) {
            file.read_exact_at(part, first + plane * volume(&self.region.shape)).map_err(failed)?;
        }
        let Some(shuffle) = format.codec.stage() else { return Ok(planes) };
        let mut elements = Vec::new();
        shuffle.undo(&stretch.shape, format.dtype, &planes, &mut elements);
        Ok(elements)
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
        let mut buffer = vec![0; self.transfer_bytes];
        let mut filled = 0;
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
