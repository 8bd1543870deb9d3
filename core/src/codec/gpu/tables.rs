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
    pub fn of(sources: &[Readable<'_>]) -> Self {
        let mut tables = Self::default();
        for sources in sources.chunk_by(|a, b| std::ptr::eq(a.format, b.format)) {
            tables.start_format(sources[0].format);
            sources.iter().for_each(|source| tables.add(source));
        }
        tables.number_blocks();
        tables
    }

    /// Adds the format of the chunks that follow.
    pub(super) fn start_format(&mut self, format: &ChunkFormat) {
        self.descriptions.push(*format);
        self.formats.push(format.for_kernels());
        self.classes.push(KernelClass {
            planes: (format.element_bytes as u32).min(GW_MAX_PLANES),
            is_numeric: format.is_numeric(),
            is_rounded: format.rounding.is_some(),
            is_guarded: format.is_guarded(),
            is_on_lattice: format.lattice().is_some(),
        });
        if format.is_guarded() {
            self.guards.extend(format.guard.values());
        }
    }

    /// Adds a source's chunks. The caller waits while this runs, so it does little for each chunk.
    pub(super) fn add(&mut self, source: &Readable<'_>) {
        self.add_along(source, 0, source.view.address(), &mut source.view.shape());
    }

    /// Adds the chunks whose position along the axes before `axis` is already fixed. They start at the
    /// address `origin`, and have `present` elements along those axes.
    fn add_along(&mut self, source: &Readable<'_>, axis: usize, origin: u64, present: &mut Dims) {
        let (format, view) = (source.format, &source.view);
        let Some(axis) = (axis..present.len()).find(|&axis| present[axis] > format.shape[axis]) else {
            let (geometry, row) = self.geometries.index_of(format, present, &view.strides());
            let is_dense =
                row.stride == format.element_bytes as i64 && format.element_bytes <= GW_MAX_PLANES as usize;
            let is_whole = present.iter().eq(&format.shape);
            let index = self.formats.len() - 1;
            self.chunks.push(GwChunk {
                origin_dev: origin,
                geometry,
                format: index as u32,
                dense: if is_dense { row.present } else { 0 },
                first_block: 0,
                first_segment: self.segments,
                skips_fill: (format.has_fill_value || source.is_assembled || !is_whole).into(),
            });
            self.segments += self.formats[index].tiles_per_chunk * format.element_bytes as u32;
            return;
        };
        let (length, stride, chunk) = (present[axis], view.strides()[axis], format.shape[axis]);
        for start in (0..length).step_by(chunk as usize) {
            present[axis] = chunk.min(length - start);
            self.add_along(source, axis + 1, origin.wrapping_add_signed(start as i64 * stride), present);
        }
        present[axis] = length;
    }

    /// Returns the size of an output that has [`ChunkFormat::bound`] bytes for each chunk.
    pub(super) fn output_bytes(&self) -> u64 {
        let space = |chunks: &[GwChunk]| {
            self.descriptions[chunks[0].format as usize].bound().next_multiple_of(16) * chunks.len() as u64
        };
        self.chunks.chunk_by(|a, b| a.format == b.format).map(space).sum()
    }

    /// Gives each chunk its thread blocks, after the last chunk has been added.
    pub(super) fn number_blocks(&mut self) {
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
        (batch.chunk_count, batch.blocks_per_chunk) =
            (self.chunks.len() as u32, blocks_per_chunk(&self.formats[0]));
        let mut owners = Vec::new();
        if self.launches.len() > 1
            || self.formats.iter().any(|f| blocks_per_chunk(f) != batch.blocks_per_chunk)
        {
            owners.resize(self.blocks() as usize, 0u32);
            for (index, chunk) in self.chunks.iter().enumerate() {
                let blocks = blocks_per_chunk(&self.formats[chunk.format as usize]);
                owners[chunk.first_block as usize..][..blocks as usize].fill(index as u32);
            }
        }
        let (buffer, addresses) =
            gpu.upload_together([&self.chunks, &self.formats, &self.geometries.all, &owners])?;
        [batch.chunks_dev, batch.formats_dev, batch.geometries_dev, batch.owners_dev] = addresses;
        Ok([buffer].into_iter().chain(guards).collect())
    }
}
