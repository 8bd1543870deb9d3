//! Tells the kernels what a batch's chunks are, where their elements lie, and which thread blocks encode
//! them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::geometry::Geometries;
use crate::buffer::View;
use crate::codec::ChunkFormat;
use crate::cuda::abi::{GW_MAX_PLANES, GwBatch, GwChunk, GwFormat};
use crate::cuda::{DeviceBuffer, Gpu};
use crate::error::Result;
use crate::layout::Dims;
use crate::system::pool::Lease;

/// Chunks that the kernels can read where they are: all that `view` reaches into, in C order.
pub(in crate::codec) struct Readable<'a> {
    pub format: &'a ChunkFormat,
    pub view: View<'a>,
    /// Whether the view is an assembled copy, in which padding looks like any other element.
    pub is_assembled: bool,
}

/// The properties that choose a chunk's kernels. Chunks of one class share their launches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::codec) struct KernelClass {
    /// The number of byte planes that one thread block encodes.
    pub planes: u32,
    pub is_numeric: bool,
    pub is_rounded: bool,
    pub is_guarded: bool,
    pub is_on_lattice: bool,
}

impl KernelClass {
    /// Returns the suffix in the names of the kernels that round this class, if it is rounded.
    pub fn rounding_suffix(self) -> Option<&'static str> {
        self.is_rounded.then_some(if self.is_guarded { "_guarded" } else { "_rounded" })
    }
}

#[derive(Default)]
pub(in crate::codec) struct Tables {
    pub chunks: Vec<GwChunk>,
    pub formats: Vec<GwFormat>,
    /// The same formats, as the library describes them.
    pub descriptions: Vec<ChunkFormat>,
    /// The values of the formats' guards, one after another.
    guards: Vec<f64>,
    /// The class of each format.
    pub classes: Vec<KernelClass>,
    geometries: Geometries,
    pub segments: u32,
    /// The range of thread blocks for each class.
    pub launches: Vec<(KernelClass, Range<u32>)>,
}

fn blocks_per_chunk(format: &GwFormat) -> u32 {
    format.tiles_per_chunk * format.element_bytes.div_ceil(GW_MAX_PLANES)
}

impl Tables {
    /// Builds the tables for a batch. The caller waits while this runs, so it does little for each chunk.
    pub fn of(sources: &[Readable<'_>]) -> Self {
        let mut tables = Self::default();
        for sources in sources.chunk_by(|a, b| std::ptr::eq(a.format, b.format)) {
            let format = sources[0].format;
            tables.descriptions.push(*format);
            tables.formats.push(format.for_kernels());
            tables.classes.push(KernelClass {
                planes: (format.element_bytes as u32).min(GW_MAX_PLANES),
                is_numeric: format.is_numeric(),
                is_rounded: format.rounding.is_some(),
                is_guarded: format.is_guarded(),
                is_on_lattice: format.lattice().is_some(),
            });
            if format.is_guarded() {
                tables.guards.extend(format.guard.values());
            }
            for source in sources {
                tables.add(source, 0, source.view.address(), source.view.shape());
            }
        }
        tables.number_blocks();
        tables
    }

    /// Adds the chunks whose position along the axes before `axis` is already fixed. They start at the
    /// address `origin`, and have `present` elements along those axes.
    fn add(&mut self, source: &Readable<'_>, axis: usize, origin: u64, mut present: Dims) {
        let (format, view) = (source.format, &source.view);
        let Some(&chunk) = format.shape.get(axis) else {
            let (geometry, row) = self.geometries.index_of(format, present, view.strides());
            let is_dense =
                row.stride == format.element_bytes as i64 && format.element_bytes <= GW_MAX_PLANES as usize;
            let index = self.formats.len() - 1;
            self.chunks.push(GwChunk {
                origin_dev: origin,
                geometry,
                format: index as u32,
                dense: if is_dense { row.present } else { 0 },
                first_block: 0,
                first_segment: self.segments,
                skips_fill: (format.has_fill_value || source.is_assembled || present != format.shape).into(),
            });
            self.segments += self.formats[index].tiles_per_chunk * format.element_bytes as u32;
            return;
        };
        let (length, stride) = (present[axis], view.strides()[axis]);
        for start in (0..length).step_by(chunk as usize) {
            present[axis] = chunk.min(length - start);
            self.add(source, axis + 1, origin.wrapping_add_signed(start as i64 * stride), present);
        }
    }

    fn number_blocks(&mut self) {
        let mut of_class = BTreeMap::<KernelClass, Vec<&mut [GwChunk]>>::new();
        for chunks in self.chunks.chunk_by_mut(|a, b| a.format == b.format) {
            of_class.entry(self.classes[chunks[0].format as usize]).or_default().push(chunks);
        }
        let mut next = 0;
        for (class, chunks) in of_class {
            let first = next;
            for chunk in chunks.into_iter().flatten() {
                chunk.first_block = next;
                next += blocks_per_chunk(&self.formats[chunk.format as usize]);
            }
            self.launches.push((class, first..next));
        }
    }

    pub fn blocks(&self) -> u32 {
        self.launches.last().map_or(0, |launch| launch.1.end)
    }

    pub fn is_numeric(&self) -> bool {
        self.launches.iter().any(|launch| launch.0.is_numeric)
    }

    pub fn is_guarded(&self) -> bool {
        !self.guards.is_empty()
    }

    /// Uploads the tables, and points `batch` at them. The tables are valid as long as the returned buffers
    /// live.
    pub fn upload(&mut self, gpu: &Gpu, batch: &mut GwBatch) -> Result<Vec<Lease<DeviceBuffer>>> {
        let guards = self.is_guarded().then(|| gpu.upload(&self.guards)).transpose()?;
        if let Some(guards) = &guards {
            let mut address = guards.address();
            for format in &mut self.formats {
                format.guard_dev = address;
                address += u64::from(format.missing_values + format.fences) * size_of::<f64>() as u64;
            }
        }
        let mut buffers =
            vec![gpu.upload(&self.chunks)?, gpu.upload(&self.formats)?, gpu.upload(&self.geometries.all)?];
        [batch.chunks_dev, batch.formats_dev, batch.geometries_dev] = [0, 1, 2].map(|i| buffers[i].address());
        (batch.chunk_count, batch.blocks_per_chunk) =
            (self.chunks.len() as u32, blocks_per_chunk(&self.formats[0]));
        if self.launches.len() > 1
            || self.formats.iter().any(|f| blocks_per_chunk(f) != batch.blocks_per_chunk)
        {
            let mut owners = vec![0u32; self.blocks() as usize];
            for (index, chunk) in self.chunks.iter().enumerate() {
                let blocks = blocks_per_chunk(&self.formats[chunk.format as usize]);
                owners[chunk.first_block as usize..][..blocks as usize].fill(index as u32);
            }
            buffers.push(gpu.upload(&owners)?);
            batch.owners_dev = buffers[3].address();
        }
        buffers.extend(guards);
        Ok(buffers)
    }
}
