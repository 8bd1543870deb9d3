//! Times zstd and LZ4 through us, beside nvCOMP alone on the same bytes, already shuffled.
//!
//!     cargo bench --bench codecs -- FOLDER_OF_NPY_FILES SCRATCH_FOLDER [MIB]
//!
//! Each array is repeated to MIB (1024) on the device. Our time is that of all kernels, from the
//! shuffle to the checksum, with room to take the array as one batch. Every figure is a median.

#[allow(dead_code, reason = "this takes the arrays flat")]
mod common;

use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Instant;

use common::{Array, MIB, Result, context, median, shuffled};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr};
use gpuwrite::{Block, Codec, Context, ContextOptions, DatasetSpec, File};
use nvcomp_sys::{NvcOptions, Nvcomp};

const REPEATS: usize = 3;

/// The size of input that nvCOMP recommends, which is also that of our LZ4 blocks.
const FAVOURITE: usize = 64 << 10;

/// A codec, the bytes of a chunk, and the bytes that we give nvCOMP as one input.
const CASES: [(Codec, usize, usize); 3] =
    [(Codec::Zstd, FAVOURITE, FAVOURITE), (Codec::Zstd, MIB, MIB), (Codec::Lz4, MIB, FAVOURITE)];

const COLUMNS: [&str; 7] =
    ["Ratio", "Ours", "nvCOMP, same pieces", "Share", "nvCOMP, 64 KiB", "Share", "Ours, default memory"];

fn address<T>(slice: &CudaSlice<T>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

/// GB/s of nvCOMP alone, on `input` in pieces of `piece` bytes.
fn alone(codec: Codec, input: &CudaSlice<u8>, piece: usize) -> Result<f64> {
    let (library, stream, options) = (Nvcomp::get()?, input.stream(), NvcOptions::default());
    let functions = if codec == Codec::Zstd { &library.zstd } else { &library.lz4 };
    let (count, mut scratch_bytes, mut bound) = (input.len() / piece, 0, 0);
    stream.context().bind_to_thread()?;
    // SAFETY: each writes one number.
    unsafe {
        library.check((functions.scratch_bytes)(
            count,
            piece,
            options,
            &mut scratch_bytes,
            input.len(),
            null_mut(),
        ))?;
        library.check((functions.output_bound)(piece, options, &mut bound))?;
    }
    let pitch = bound.next_multiple_of(16);
    let (scratch, output) =
        (stream.alloc_zeros::<u8>(scratch_bytes)?, stream.alloc_zeros::<u8>(pitch * count)?);
    let series = |first: u64, step: usize| {
        stream.clone_htod(&(0..count).map(|i| first + (i * step) as u64).collect::<Vec<u64>>())
    };
    let (inputs, input_bytes) = (series(address(input), piece)?, series(piece as u64, 0)?);
    let (outputs, output_bytes) = (series(address(&output), pitch)?, series(0, 0)?);

    let run = || {
        stream.synchronize()?;
        let started = Instant::now();
        // SAFETY: the arrays have `count` entries, and the buffers the sizes that nvCOMP asked for.
        library.check(unsafe {
            (functions.compress)(
                address(&inputs) as _,
                address(&input_bytes) as _,
                piece,
                count,
                address(&scratch) as _,
                scratch_bytes,
                address(&outputs) as _,
                address(&output_bytes) as _,
                options,
                null_mut(),
                stream.cu_stream().cast(),
            )
        })?;
        stream.synchronize()?;
        Ok(input.len() as f64 / started.elapsed().as_secs_f64() / 1e9)
    };
    Ok(median((0..REPEATS).map(|_| run()).collect::<Result<Vec<_>>>()?))
}

/// The ratio and the kernels' GB/s.
fn ours(context: &Context, spec: &DatasetSpec, block: &Block<'_>, path: &Path) -> Result<(f64, f64)> {
    let write = || {
        let mut file = File::create(context, path, &common::unsynced())?;
        let dataset = file.create_dataset(spec)?;
        file.write(dataset, std::slice::from_ref(block))?;
        Ok(file.close()?)
    };
    let reports = (0..REPEATS).map(|_| write()).collect::<Result<Vec<_>>>()?;
    let (bytes, seconds) =
        (reports[0].bytes_in as f64, median(reports.iter().map(|run| run.seconds.kernels)));
    Ok((bytes / reports[0].bytes_out as f64, bytes / seconds / 1e9))
}

fn measure(
    array: &Array,
    (codec, chunk, piece): (Codec, usize, usize),
    [roomy, usual]: &[Context; 2],
    stream: &Arc<CudaStream>,
    path: &Path,
) -> Result<[f64; COLUMNS.len()]> {
    let (size, device) = (array.dtype.size(), stream.clone_htod(&array.bytes)?);
    let shape = [(array.bytes.len() / size) as u64];
    let spec = DatasetSpec::new("array", &shape, array.dtype).chunks(&[(chunk / size) as u64]).codec(codec);
    // SAFETY: the device array has this shape, and outlives the writes.
    let block = unsafe { Block::from_pointer(address(&device) as *const _, &[0], &shape) };
    let ((ratio, rate), (_, in_batches)) =
        (ours(roomy, &spec, &block, path)?, ours(usual, &spec, &block, path)?);

    let planes = stream.clone_htod(&shuffled(array, chunk))?;
    let same = alone(codec, &planes, piece)?;
    let favourite = if piece == FAVOURITE { same } else { alone(codec, &planes, FAVOURITE)? };
    Ok([ratio, rate, same, rate / same, favourite, rate / favourite, in_batches])
}

fn main() -> Result<()> {
    let [data, scratch, size @ ..] = &common::arguments()[..] else {
        return Err("give a folder of .npy files and a scratch folder".into());
    };
    let total = size.first().map_or(Ok(1024), |mib| mib.parse::<usize>())? * MIB;
    let paths = common::arrays_in(data)?;
    let (scratch, stream) = (tempfile::tempdir_in(scratch)?, CudaContext::new(0)?.default_stream());

    let contexts = [context(20 * total as u64 + (2 << 30))?, context(ContextOptions::default().memory)?];
    println!(
        "{}, nvCOMP {}; rates are GB/s of uncompressed data",
        contexts[0].device(),
        Nvcomp::get()?.version
    );
    println!("| Array | Codec | Chunk | {} |\n|{}", COLUMNS.join(" | "), " --- |".repeat(COLUMNS.len() + 3));
    let mut logarithms = [[0.0; COLUMNS.len()]; CASES.len()];
    for path in &paths {
        let array = Array::tiled(path, total)?;
        for (case, sums) in CASES.into_iter().zip(&mut logarithms) {
            let row = measure(&array, case, &contexts, &stream, &scratch.path().join("bench.h5"))?;
            print_row(&path.file_stem().unwrap_or_default().to_string_lossy(), case, row);
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value.ln());
        }
    }
    for (case, sums) in CASES.into_iter().zip(logarithms) {
        print_row("geometric mean", case, sums.map(|sum| (sum / paths.len() as f64).exp()));
    }
    Ok(())
}

fn print_row(name: &str, (codec, chunk, _): (Codec, usize, usize), row: [f64; COLUMNS.len()]) {
    let cells = row.map(|value| format!("{value:.2}"));
    println!("| {name} | {codec:?} | {} KiB | {} |", chunk >> 10, cells.join(" | "));
}
