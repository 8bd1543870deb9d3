//! Times the decoder and the whole read, beside their peers on the same bytes.
//!
//!     cargo bench --bench read -- FOLDER_OF_NPY_FILES SCRATCH_FOLDER [MIB] [kernels|file|others|cufile]...
//!     python benches/read/peer.py FOLDER_OF_NPY_FILES SCRATCH_FOLDER
//!
//! Each array is repeated to MIB (1024), and stored flat in chunks of 1 MiB. Files are in the page cache,
//! every result is compared with the array, and every figure is a median. `file` leaves its files for
//! the Python peer.

#[allow(dead_code, reason = "this takes the arrays flat")]
#[path = "../common/mod.rs"]
mod common;
mod kernels;

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use common::{Array, MIB, Result, context, median};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, result};
use gpuwrite::{
    Block, Codec, Context, ContextOptions, DatasetSpec, Destination, Device, File, Io, Reader, SingleProcess,
};
use rayon::prelude::*;

const REPEATS: usize = 5;

fn address<T>(slice: &CudaSlice<T>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

struct Bench {
    context: Context,
    stream: Arc<CudaStream>,
    /// The destination of every read.
    output: CudaSlice<u8>,
    /// Pinned memory of the same size as `output`, which is never freed.
    pinned: &'static mut [u8],
    scratch: PathBuf,
}

impl Bench {
    /// Returns the GB/s of `work`, which has to leave `expected` in the output each time.
    fn rate(&mut self, expected: &[u8], mut work: impl FnMut(&mut Self) -> Result<()>) -> Result<f64> {
        let mut seconds = Vec::new();
        for _ in 0..REPEATS {
            // SAFETY: the range is within the output.
            unsafe { result::memset_d8_sync(address(&self.output), 0xee, expected.len()) }?;
            self.stream.synchronize()?;
            let started = Instant::now();
            work(self)?;
            self.stream.synchronize()?;
            seconds.push(started.elapsed().as_secs_f64());
        }
        let found = &mut self.pinned[..expected.len()];
        // SAFETY: the range is within the output.
        unsafe { result::memcpy_dtoh_sync(found, address(&self.output)) }?;
        assert!(found.par_chunks(MIB).zip(expected.par_chunks(MIB)).all(|(a, b)| a == b), "wrong values");
        Ok(expected.len() as f64 / median(seconds) / 1e9)
    }

    /// Writes the array, and returns the compression ratio.
    fn write(context: &Context, array: &Array, codec: Codec, path: &Path) -> Result<f64> {
        Self::write_from(context, array, array.bytes.as_ptr() as u64, (codec, Io::default()), path)?;
        Ok(array.bytes.len() as f64 / path.metadata()?.len() as f64)
    }

    /// `copy` is the address of the array's bytes, on the host or the device.
    fn write_from(
        context: &Context,
        array: &Array,
        copy: u64,
        (codec, io): (Codec, Io),
        path: &Path,
    ) -> Result<()> {
        let (size, mut options) = (array.dtype.size(), common::unsynced());
        options.io = io;
        let shape = [(array.bytes.len() / size) as u64];
        let spec = DatasetSpec::new("array", &shape, array.dtype).chunks(&[(MIB / size) as u64]).codec(codec);
        let mut file = File::create(context, path, &options)?;
        let dataset = file.create_dataset(&spec)?;
        // SAFETY: the copy is as large as the array.
        file.write(dataset, &[unsafe { Block::from_pointer(copy as _, &[0], &shape) }])?;
        Ok(file.close().map(drop)?)
    }

    /// Returns the GB/s from opening the file until the array is on the device.
    fn read(&mut self, array: &Array, path: &Path, io: Io) -> Result<f64> {
        self.rate(&array.bytes, |bench| {
            let reader = Reader::open(&bench.context, path)?.with_io(io);
            let dataset = reader.dataset("array")?;
            // SAFETY: the output is as large as the dataset.
            let all =
                unsafe { Destination::from_pointer(address(&bench.output) as _, &[0], dataset.shape()) };
            Ok(reader.read(&dataset, &[all])?)
        })
    }

    /// Reads the uncompressed array into pinned memory, with `piece` bytes for each thread. Each 32 MiB is
    /// copied to the device while the next is read.
    fn read_plainly(&mut self, array: &Array, path: &Path, piece: usize) -> Result<f64> {
        self.rate(&array.bytes, |bench| {
            let file = std::fs::File::open(path)?;
            for (start, part) in (0..).step_by(32 * MIB).zip(bench.pinned.chunks_mut(32 * MIB)) {
                let read =
                    |(index, to): (usize, &mut [u8])| file.read_exact_at(to, start + (index * piece) as u64);
                part.par_chunks_mut(piece).enumerate().try_for_each(read)?;
                // SAFETY: the output is as large as the pinned memory, and `rate` waits for the stream.
                unsafe {
                    result::memcpy_htod_async(address(&bench.output) + start, part, bench.stream.cu_stream())
                }?;
            }
            Ok(())
        })
    }

    /// Returns the microseconds that it takes to read `count` whole chunks from all over an open file.
    fn latency(&mut self, array: &Array, path: &Path, count: usize) -> Result<f64> {
        let reader = Reader::open(&self.context, path)?;
        let (dataset, chunks) = (reader.dataset("array")?, array.bytes.len() / MIB);
        let chosen: Vec<usize> = (0..count.min(chunks)).map(|i| (i * 37 + 1) % chunks).collect();
        let expected =
            chosen.iter().map(|chunk| &array.bytes[chunk * MIB..][..MIB]).collect::<Vec<_>>().concat();
        let (elements, output) = ((MIB / array.dtype.size()) as u64, address(&self.output));
        // SAFETY: each chunk has a part of the output to itself.
        let place = |(index, &chunk): (usize, &usize)| unsafe {
            Destination::from_pointer(
                (output + (index * MIB) as u64) as _,
                &[chunk as u64 * elements],
                &[elements],
            )
        };
        let blocks: Vec<_> = chosen.iter().enumerate().map(place).collect();
        Ok(expected.len() as f64 / self.rate(&expected, |_| Ok(reader.read(&dataset, &blocks)?))? / 1e3)
    }

    fn file(&mut self, array: &Array, name: &Path) -> Result<[f64; 8]> {
        let path = self.scratch.join(name.with_extension("h5").file_name().unwrap_or_default());
        let (ratio, raw) =
            (Self::write(&self.context, array, Codec::Deflate, &path)?, self.scratch.join("raw"));
        std::fs::write(&raw, &array.bytes)?;
        let ours = self.read(array, &path, Io::default())?;
        let (alone, together) =
            (self.read_plainly(array, &raw, 32 * MIB)?, self.read_plainly(array, &raw, MIB / 2)?);
        std::fs::remove_file(raw)?;
        let (one, many) = (self.latency(array, &path, 1)?, self.latency(array, &path, 32)?);
        Ok([ratio, ours, alone, ours / ratio / alone, together, ours / ratio / together, one, many])
    }

    /// Times writing and reading with the default I/O and with cuFile. Each file is read as its write has
    /// left it, which for cuFile may be outside the page cache.
    fn cufile(&mut self, array: &Array) -> Result<[f64; 4]> {
        let (path, mut rates) = (self.scratch.join("cufile.h5"), [0.0; 4]);
        self.stream.memcpy_htod(&array.bytes, &mut self.output)?;
        for (index, io) in [Io::default(), Io::CuFile].into_iter().enumerate() {
            let mut seconds = Vec::new();
            for _ in 0..3 {
                let _ = std::fs::remove_file(&path);
                let started = Instant::now();
                Self::write_from(&self.context, array, address(&self.output), (Codec::Deflate, io), &path)?;
                seconds.push(started.elapsed().as_secs_f64());
            }
            rates[index] = array.bytes.len() as f64 / median(seconds) / 1e9;
            rates[2 + index] = self.read(array, &path, io)?;
        }
        std::fs::remove_file(path)?;
        Ok(rates)
    }

    fn others(&mut self, array: &Array, on_cpu: &Context) -> Result<[f64; 5]> {
        let (path, on_gpu) = (self.scratch.join("other.h5"), self.context.clone());
        let mut rates = [0.0; 5];
        let cases =
            [(&on_gpu, Codec::None), (on_cpu, Codec::Zstd), (on_cpu, Codec::Lz4), (on_cpu, Codec::Deflate)];
        for (rate, (context, codec)) in rates.iter_mut().zip(cases) {
            Self::write(context, array, codec, &path)?;
            *rate = self.read(array, &path, Io::default())?;
        }
        rates[4] = self.rate(&array.bytes, |bench| {
            let reader = Reader::open(on_cpu, &path)?;
            let dataset = reader.dataset("array")?;
            reader.read(&dataset, &[Destination::from_bytes(bench.pinned, &[0], dataset.shape())])?;
            // SAFETY: the output is as large as the pinned memory.
            Ok(unsafe { result::memcpy_htod_sync(address(&bench.output), bench.pinned) }?)
        })?;
        std::fs::remove_file(path)?;
        Ok(rates)
    }
}

fn main() -> Result<()> {
    let [data, scratch, rest @ ..] = &common::arguments()[..] else {
        return Err("give a folder of .npy files and a scratch folder".into());
    };
    let total = rest.first().map_or(Ok(1024), |mib| mib.parse::<usize>())? * MIB;
    let is_wanted = |part: &str| rest.len() <= 1 || rest.iter().any(|word| word == part);
    let stream = CudaContext::new(0)?.default_stream();
    let (context, output) = (context(ContextOptions::default().memory)?, stream.alloc_zeros(total)?);
    // SAFETY: the memory is ours, and is set before it is read.
    let pinned = unsafe { std::slice::from_raw_parts_mut(result::malloc_host(total, 0)?.cast(), total) };
    println!("{}; rates are GB/s of uncompressed data", context.device());
    let mut bench = Bench { context, stream, output, pinned, scratch: scratch.into() };

    if is_wanted("kernels") {
        common::table(data, kernels::COLUMNS, |path| bench.kernels(&Array::tiled(path, total)?))?;
    }
    if is_wanted("file") {
        let columns = [
            "Ratio",
            "Ours",
            "Plain, one thread",
            "Share",
            "Plain, all threads",
            "Share",
            "1 chunk, µs",
            "32, µs",
        ];
        common::table(data, columns, |path| bench.file(&Array::tiled(path, total)?, path))?;
    }
    if is_wanted("others") {
        let mut options = ContextOptions::default();
        options.device = Device::Cpu;
        let on_cpu = Context::new(SingleProcess, &options)?;
        let columns = ["Not compressed", "zstd", "LZ4", "Ordinary deflate", "The same on the CPU"];
        common::table(data, columns, |path| bench.others(&Array::tiled(path, total)?, &on_cpu))?;
    }
    if is_wanted("cufile") {
        let columns = ["Write", "With cuFile", "Read", "With cuFile"];
        common::table(data, columns, |path| bench.cufile(&Array::tiled(path, total)?))?;
    }
    Ok(())
}
