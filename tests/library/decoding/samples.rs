//! Bytes to compress, streams of them, and files with any bytes as chunks.

use std::ffi::c_int;
use std::path::Path;

use fastrand::Rng;
use gpuwrite::{Block, Codec, Context, DType, DatasetSpec, File, FileOptions, Mode};
use libz_sys as z;

/// Returns noise of a random alphabet, with runs and with repeats from any distance.
pub fn mixture(random: &mut Rng, length: usize) -> Vec<u8> {
    let (symbols, repeats) = (1 << random.u32(1..=8), random.u32(..40));
    let mut bytes = vec![random.u8(..)];
    while bytes.len() < length {
        let start = bytes.len();
        if random.u32(..100) < repeats {
            let (farthest, longest) = (start.min(1 << random.u32(..16)), 4 << random.u32(..8));
            let distance = random.usize(1..=farthest);
            (start..start + random.usize(3..longest)).for_each(|at| bytes.push(bytes[at - distance]));
        } else {
            bytes.extend(
                (0..random.usize(1..20)).map(|_| random.u32(..symbols).min(random.u32(..symbols)) as u8),
            );
        }
    }
    bytes.truncate(length);
    bytes
}

/// zlib's settings.
#[derive(Clone, Copy)]
pub struct Zlib {
    pub level: c_int,
    pub strategy: c_int,
    /// zlib's memory level, from 1 to 9. A lower level makes shorter blocks.
    pub memory: c_int,
    /// zlib's window bits: 15 for a zlib stream, 31 for gzip, and -15 for deflate blocks that do not end the
    /// stream.
    pub window: c_int,
}

impl Zlib {
    pub const USUAL: Self = Self { level: 6, strategy: z::Z_DEFAULT_STRATEGY, memory: 8, window: 15 };

    pub fn any(random: &mut Rng) -> Self {
        let strategy = [z::Z_DEFAULT_STRATEGY, z::Z_FILTERED, z::Z_HUFFMAN_ONLY, z::Z_RLE, z::Z_FIXED];
        let strategy = strategy[random.usize(..8).saturating_sub(3)];
        Self { level: random.i32(0..=9), strategy, memory: random.i32(4..=9), window: 15 }
    }

    pub fn compress(self, bytes: &[u8]) -> Vec<u8> {
        let mut output = vec![0; 2 * bytes.len() + 1000];
        let flush = if self.window < 0 { z::Z_SYNC_FLUSH } else { z::Z_FINISH };
        // SAFETY: zlib fills in what is zero, and the stream does not move while it points to the buffers.
        unsafe {
            let mut stream = std::mem::MaybeUninit::<z::z_stream>::zeroed();
            let (stream, size) = (stream.as_mut_ptr(), size_of::<z::z_stream>() as c_int);
            let Self { level, strategy, memory, window } = self;
            let status = z::deflateInit2_(
                stream,
                level,
                z::Z_DEFLATED,
                window,
                memory,
                strategy,
                z::zlibVersion(),
                size,
            );
            assert_eq!(status, z::Z_OK);
            ((*stream).next_in, (*stream).avail_in) = (bytes.as_ptr().cast_mut(), bytes.len() as u32);
            ((*stream).next_out, (*stream).avail_out) = (output.as_mut_ptr(), output.len() as u32);
            assert!(z::deflate(stream, flush) >= z::Z_OK);
            output.truncate((*stream).total_out as usize);
            z::deflateEnd(stream);
        }
        output
    }
}

/// Writes `bytes` as a dataset "x" through gpuwrite.
pub fn write(
    context: &Context,
    path: &Path,
    spec: DatasetSpec,
    shape: &[u64],
    bytes: &[u8],
    options: FileOptions,
) {
    let mut file = File::create(context, path, &options).unwrap();
    let dataset = file.create_dataset(&spec).unwrap();
    file.write(dataset, &[Block::from_bytes(bytes, &vec![0; shape.len()], shape)]).unwrap();
    file.close().unwrap();
}

pub fn overwriting() -> FileOptions {
    let mut options = FileOptions::default();
    (options.mode, options.sync) = (Mode::Overwrite, false);
    options
}

/// Writes a flat dataset "x" in chunks of `chunk_bytes`.
pub fn write_flat(
    context: &Context,
    path: &Path,
    dtype: DType,
    codec: Codec,
    bytes: &[u8],
    chunk_bytes: usize,
) {
    let (shape, chunk) = ([(bytes.len() / dtype.size()) as u64], [(chunk_bytes / dtype.size()) as u64]);
    let spec = DatasetSpec::new("x", &shape, dtype).chunks(&chunk).codec(codec).fill_value(99);
    write(context, path, spec, &shape, bytes, overwriting());
}

/// Makes a file whose dataset "x" has these deflated chunks, each said to hold `chunk_bytes` bytes.
pub fn store_chunks(path: &Path, chunk_bytes: usize, chunks: &[Vec<u8>]) {
    let file = hdf5::File::create(path).unwrap();
    let dataset = file.new_dataset::<u8>().shape(chunk_bytes * chunks.len()).chunk(chunk_bytes).deflate(4);
    put_chunks(&dataset.create("x").unwrap(), chunk_bytes, chunks);
}

/// Replaces the chunks of a file's dataset "x", which lie `length` apart along its first axis.
pub fn replace_chunks(path: &Path, length: usize, chunks: &[Vec<u8>]) {
    put_chunks(&hdf5::File::open_rw(path).unwrap().dataset("x").unwrap(), length, chunks);
}

fn put_chunks(dataset: &hdf5::Dataset, length: usize, chunks: &[Vec<u8>]) {
    let mut offset = vec![0; dataset.ndim()];
    for (first, chunk) in (0u64..).step_by(length).zip(chunks) {
        offset[0] = first;
        // SAFETY: the offset has the dataset's axes, and the lock makes this the only thread in HDF5.
        let write = || unsafe {
            hdf5_sys::h5d::H5Dwrite_chunk(
                dataset.id(),
                0,
                0,
                offset.as_ptr(),
                chunk.len(),
                chunk.as_ptr().cast(),
            )
        };
        hdf5::sync::sync(|| hdf5::h5check(write())).unwrap();
    }
}

/// Returns a stream of 1-byte elements in the layout of docs/format.md, but with zlib's blocks in its
/// segments.
pub fn with_our_framing(bytes: &[u8], zlib: Zlib) -> Vec<u8> {
    let mut stream = vec![0x78, 1, 2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0, 2, 0, 0, 0xff, 0xff];
    for segment in bytes.chunks(32768) {
        // The flush ends in an empty stored block, whose head is zeros.
        let flushed = Zlib { window: -15, memory: 9, ..zlib }.compress(segment);
        let (data, lengths) = flushed.split_at(flushed.len() - 4);
        let padded = |(end, blocks): (usize, usize)| {
            let mut body = data.to_vec();
            body.resize((end + 10 * blocks + 3).div_ceil(8), 0);
            (0..blocks).map(|block| end + 10 * block + 1).for_each(|bit| body[bit / 8] |= 1 << (bit % 8));
            [&body, lengths].concat()
        };
        // The end-of-block code may end in zeros too, so only an inflater can tell where the block ends.
        let is_right = |body: &Vec<u8>| {
            let ended = [body, &[3, 0][..]].concat();
            body.len().is_multiple_of(16)
                && miniz_oxide::inflate::decompress_to_vec(&ended).is_ok_and(|found| found == segment)
        };
        let ends = 8 * data.len() - 10..=8 * data.len() - 3;
        let body =
            ends.flat_map(|end| (0..27).map(move |blocks| (end, blocks))).map(padded).find(is_right).unwrap();
        let units = body.len() / 16 + 1;
        let [low, middle, high] = [units << 3, units >> 5 << 5, units >> 8 << 3].map(|bits| bits as u8);
        stream.extend([low, 0, 0, 0xff, 0xff, 2, middle, 0, 0, 0xff, 0xff, high, 0, 0, 0xff, 0xff]);
        stream.extend(body);
    }
    stream.extend([2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0x80, 0, 3, 0]);
    stream.extend(libdeflater::adler32(bytes).to_be_bytes());
    stream
}
