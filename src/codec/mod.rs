//! Encodes chunks to bytes and decodes them again, on the GPU or on the CPU. It knows no file formats
//! or ranks.
//!
//! This file has what both encoders share, and `decode` has what both decoders share, with the CPU's decoder.
//! `cpu` is the CPU's encoder, and `gpu` has the GPU's encoder and decoder. `numbers` and `guard` are for
//! rounding and statistics, and `plugin` is for zstd and LZ4.

pub(crate) mod cpu;
pub(crate) mod decode;
pub(crate) mod deflating;
mod gpu;
mod guard;
mod noise;
mod numbers;
mod plugin;
mod zlib_stream;

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::cpu::{CpuEncoder, decode, encode_fill};
pub(crate) use self::gpu::{GpuDecoder, GpuEncoder};
pub(crate) use self::guard::Guard;
pub use self::numbers::Rounding;
pub(crate) use self::numbers::{Statistics, Summary, real_numbers};
pub(crate) use self::plugin::{Plugin, strip_fletcher32};
pub(crate) use self::zlib_stream::is_zlib_header;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Dims, Grid, Region, View, volume};

/// How chunks are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Codec {
    /// HDF5's shuffle and deflate filters, which every reader has.
    #[default]
    Deflate,
    /// No compression.
    None,
    /// Shuffle, Zstandard (HDF5 filter 32015) and Fletcher-32. Readers need a plugin, such as `hdf5plugin`.
    /// Encoding on a GPU needs nvCOMP, which takes over 1 GiB of the working memory on a large GPU.
    Zstd,
    /// Shuffle, LZ4 (HDF5 filter 32004) and Fletcher-32. Readers need a plugin, and encoding on a GPU needs
    /// nvCOMP.
    Lz4,
}

/// How hard [`Codec::Deflate`] tries. Any reader opens the result of either effort, and the file does not
/// record which was used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effort {
    /// Files of about the size that zlib's level 4 makes. A GPU finds runs, but no other repeats.
    #[default]
    Normal,
    /// Files of about the size that zlib's level 9 makes. Encoding takes several times as long, and so
    /// does decoding on a GPU.
    High,
}

/// What all chunks of a dataset have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ChunkFormat {
    pub shape: Dims,
    pub dtype: DType,
    pub element_bytes: usize,
    /// The fill value, repeated.
    pub fill: [u8; 16],
    /// Whether the caller set the fill value, in which case it stands for missing data.
    pub has_fill_value: bool,
    pub codec: Codec,
    pub effort: Effort,
    /// The rounding, if there is one that can change values of this type.
    pub rounding: Option<Rounding>,
    /// What the rounding spares beyond the fill value.
    pub guard: Guard,
    pub statistics: bool,
}

impl ChunkFormat {
    /// Returns the format of chunks that are stored exactly, with the default codec, no fill value and no
    /// statistics.
    pub fn lossless(shape: Dims, dtype: DType) -> Self {
        Self {
            shape,
            dtype,
            element_bytes: dtype.size(),
            fill: [0; 16],
            has_fill_value: false,
            codec: Codec::default(),
            effort: Effort::default(),
            rounding: None,
            guard: Guard::default(),
            statistics: false,
        }
    }

    pub fn elements(&self) -> u64 {
        volume(&self.shape)
    }

    pub fn bytes(&self) -> u64 {
        self.elements() * self.element_bytes as u64
    }

    /// Returns the most bytes that either encoder makes of one chunk.
    pub fn bound(&self) -> u64 {
        match self.codec {
            Codec::Deflate => gpu::stream_bound(self).max(cpu::stream_bound(self.bytes())),
            Codec::None => self.bytes(),
            Codec::Zstd => Plugin::Zstd.bound(self.bytes()),
            Codec::Lz4 => Plugin::Lz4.bound(self.bytes()),
        }
    }

    /// Returns the memory that one chunk of a batch takes: its output, its scratch space and its
    /// descriptions.
    pub fn footprint(&self) -> u64 {
        const DESCRIPTIONS: u64 = 1024;
        self.bound() + gpu::scratch_bytes(self) + DESCRIPTIONS
    }

    /// Returns the least working memory in which whole chunks go through the pipeline.
    pub fn least_memory(&self) -> u64 {
        self.footprint() * Budget::BATCHES
    }
}

/// Where the elements of chunks are. Elements that a source does not give have the fill value.
#[derive(Clone, Debug)]
pub(crate) enum Source<'a> {
    /// A view that starts at a chunk's first element. It gives every chunk that it reaches into,
    /// in C order.
    Direct(View<'a>),
    /// One chunk: views that do not overlap, each with its position, laid over what the whole
    /// chunk held before.
    Pieces { before: Option<View<'a>>, pieces: Vec<(Dims, View<'a>)> },
}

impl ChunkFormat {
    /// Splits `sources` so that each chunk has a source of its own.
    fn one_by_one<'a>(&self, sources: &[Source<'a>]) -> Vec<Source<'a>> {
        let mut chunks = Vec::new();
        for source in sources {
            let Source::Direct(view) = source else {
                chunks.push(source.clone());
                continue;
            };
            let grid = Grid::new(view.shape(), self.shape);
            let cells = Region::whole(grid.counts).points();
            chunks.extend(cells.map(|cell| Source::Direct(view.part(&grid.chunk_region(&cell)))));
        }
        chunks
    }
}

/// A batch's chunks of one dataset. All parts of a batch have the same codec.
pub(crate) struct Part<'a> {
    pub format: ChunkFormat,
    pub sources: Vec<Source<'a>>,
}

impl Part<'_> {
    fn chunk_count(&self) -> usize {
        let count = |source: &Source<'_>| match source {
            Source::Direct(view) => Grid::new(view.shape(), self.format.shape).chunk_count() as usize,
            Source::Pieces { .. } => 1,
        };
        self.sources.iter().map(count).sum()
    }
}

/// A batch of encoded chunks. It does not depend on any file: its sizes and bytes are all that
/// is needed to store it, in this process or another.
pub(crate) struct Encoded {
    /// The stored size of each chunk, which is 0 for a chunk that holds only the fill value.
    pub sizes: Vec<u32>,
    /// The summary of each chunk. The list is empty if no part of the batch is numeric.
    pub summaries: Vec<Summary>,
    /// The chunks' bytes, one after another.
    pub payload: Box<dyn Payload>,
    /// The time from the first kernel's start to the last kernel's end.
    pub kernel_time: Duration,
}

/// Encoded bytes, on the host or on the device.
pub(crate) trait Payload: Send {
    /// Notes that another thread will drain and drop this payload.
    fn hand_to_background(&mut self);

    /// Passes the bytes to `sink` in host memory, [`Budget::transfer`] at a time. Returns the time spent on
    /// copying them.
    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration>;

    /// Writes ranges of the bytes with cuFile, each at its address in the file. If that cannot be done, it
    /// logs the reason once and returns false, and the caller has to drain the payload instead.
    fn write_directly(&self, _file: &std::fs::File, _pieces: &[(Range<u64>, u64)]) -> bool {
        crate::cuda::do_without_cufile("the chunks are not on a GPU");
        false
    }
}

/// A function that waits for a batch and returns it. The encoder may read the batch's sources until the
/// function has been called or dropped.
pub(crate) type Encoding = Box<dyn FnOnce() -> Result<Encoded> + Send>;

pub(crate) trait Encoder: Send {
    /// Gets ready for chunks whose codec is a plugin, or says why this rank cannot encode them.
    fn prepare(&mut self, _: &ChunkFormat) -> Result<()> {
        Ok(())
    }

    /// Returns the footprint beyond which a batch of such chunks is better split, however much memory there
    /// is.
    fn ample_batch(&self, _: &ChunkFormat) -> u64 {
        u64::MAX
    }

    /// Starts on a batch, which is not empty. Waits first if earlier batches fill the budget.
    fn start(&mut self, parts: &[Part<'_>]) -> Result<Encoding>;

    /// Returns whether batches of this footprint can be started beside the unfinished ones.
    fn has_room(&self, footprint: u64) -> bool;

    /// Appends the elements of each view to `bytes`, in C order.
    fn download(&mut self, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()>;
}

/// How a rank's working memory is divided.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget(pub u64);

impl Budget {
    pub const MINIMUM: u64 = 1 << 20;

    /// The number of batches that the budget is divided into. A rank holds at once the output of up to
    /// [`QUEUED`](Self::QUEUED) batches, and one batch's input where that has to be copied. The sixth share
    /// covers buffers whose sizes are rounded up.
    pub const BATCHES: u64 = 6;
    pub const QUEUED: u64 = 4;

    /// Returns the most that the footprints of one batch's chunks may add up to. Past 2 GiB nothing is
    /// gained.
    pub fn batch(self) -> u64 {
        (self.0 / Self::BATCHES).min(2 << 30)
    }

    /// Returns the most chunks of this format in one batch.
    pub fn batch_chunks(self, format: &ChunkFormat, ranks: usize) -> usize {
        ((self.batch() / format.footprint()) as usize).clamp(1, Self::most_chunks(ranks))
    }

    /// Returns the most chunks in one batch, however small they are. There is a limit because rank 0 is told
    /// about every rank's chunks.
    pub fn most_chunks(ranks: usize) -> usize {
        ((1 << 22) / ranks).clamp(1, 1 << 15)
    }

    /// Returns the number of bytes that go to the host, and to the file, at a time.
    pub fn transfer(self) -> usize {
        1 << (self.0 / 32).min(8 << 20).ilog2()
    }
}
