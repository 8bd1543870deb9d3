//! Valid chunks of every kind, and which decoder takes them.

use std::os::unix::fs::FileExt;
use std::path::Path;

use cudarc::driver::result;
use fastrand::Rng;
use gpuwrite::{Codec, DType, DatasetSpec, Destination, Io, Reader, SingleProcess};
use rayon::prelude::*;

use super::samples::{self, Zlib, mixture};
use super::{Took, UNTOUCHED, many, read_all, read_box};
use crate::backend::Backend;
use crate::reading::{self, assert_same};

on_gpus!(
    boxes_of_every_type_reach_any_address,
    codes_of_nearly_one_length_are_decoded,
    segments_may_have_matches_at_any_distance,
    many_ordinary_streams_go_to_the_gpu_and_few_to_the_cpu,
    big_endian_gzip_chunks_are_decoded_and_checked,
    plugins_give_nvcomp_only_chunks_that_pass_their_checksum,
    a_read_far_over_the_memory_goes_in_stages,
    threads_of_another_pool_read_at_once,
    a_read_waits_for_the_callers_stream,
    cufile_writes_and_reads_the_same,
);

const NONE: Took = Took { segments: 0, streams: 0, nvcomp: 0, cpu: 0 };

#[track_caller]
fn assert_reads(backend: Backend, reader: &Reader, expected: &[u8], took: Took) {
    let (outcome, found) = read_all(backend, reader, "x");
    assert_eq!(outcome.unwrap(), took);
    assert_same(&found, expected, "x");
}

fn boxes_of_every_type_reach_any_address(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let (context, path) = (backend.context(SingleProcess, 64 << 20), directory.path().join("x.h5"));
    let (shape, chunk) = ([5, 12, 48], [3, 7, 32]);
    for dtype in [DType::UInt8, DType::Float16, DType::Float32, DType::Complex64, DType::Complex128] {
        for codec in [Codec::Deflate, Codec::None] {
            // The second half is the fill value, so that some chunks are not stored.
            let (size, elements) = (dtype.size(), 5 * 12 * 48);
            let mut bytes = mixture(&mut random, elements * size / 2);
            bytes.resize(elements * size, 0);
            let spec = DatasetSpec::new("x", &shape, dtype).chunks(&chunk).codec(codec);
            samples::write(&context, &path, spec, &shape, &bytes, samples::overwriting());
            let reader = Reader::open(&context, &path).unwrap();
            for case in 0..8 {
                let mut any = |most: u64| if case == 0 { 0 } else { random.u64(..most) };
                let (offset, every) = (shape.map(|length| any(length / 2)), shape.map(|_| 1 + any(4) / 2));
                let count = [0, 1, 2].map(|i| (shape[i] - offset[i] - any(2)).div_ceil(every[i]));
                let skew = any(16) as usize;
                let (took, found) = read_box(backend, &reader, "x", (&offset, &count, &every), skew);
                let element = |i: u64| {
                    let at = [i / count[2] / count[1], i / count[2] % count[1], i % count[2]];
                    let index = (0..3).fold(0, |index, d| index * shape[d] + offset[d] + at[d] * every[d]);
                    &bytes[index as usize * size..][..size]
                };
                let expected = (0..count.iter().product()).map(element).collect::<Vec<_>>().concat();
                assert_same(&found, &expected, &format!("{dtype} {codec:?} {offset:?} {count:?} {skew}"));
                assert_eq!(Took { segments: 0, ..took.unwrap() }, NONE);
            }
        }
    }
}

/// A decoder that starts at a wrong bit of such a stream stays wrong for long, or for ever.
fn codes_of_nearly_one_length_are_decoded(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
    let (context, path) = (backend.context(SingleProcess, 64 << 20), directory.path().join("x.h5"));
    let noise = |symbols| (0..32768).map(|_| random.u8(..symbols)).collect::<Vec<_>>();
    let mut bytes = [7, 31, 64, 127, 128, 230].map(noise).concat();
    bytes.extend((0..32768).map(|i| (i % 127) as u8));
    samples::write_flat(&context, &path, DType::UInt8, Codec::Deflate, &bytes, 32768);
    assert!(reading::chunks(&path, "x")[..5].iter().all(|chunk| chunk.len() < 30_000));
    assert_reads(backend, &Reader::open(&context, &path).unwrap(), &bytes, Took { segments: 7, ..NONE });
}

fn segments_may_have_matches_at_any_distance(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(3));
    let (context, path) = (backend.context(SingleProcess, 64 << 20), directory.path().join("x.h5"));
    // The first case has the distance code of our own streams, but uses that code's second symbol.
    let pairs = (0..200).flat_map(|i| [[i; 160], [[i, 255 - i]; 80].concat().try_into().unwrap()].concat());
    let rows = mixture(&mut random, 500).repeat(128);
    let chunks = [pairs.collect(), rows, mixture(&mut random, 64_000)];
    let streams = chunks.each_ref().map(|bytes| samples::with_our_framing(bytes, Zlib::USUAL));
    samples::store_chunks(&path, 64_000, &streams);
    assert_reads(
        backend,
        &Reader::open(&context, &path).unwrap(),
        &chunks.concat(),
        Took { segments: 3, ..NONE },
    );
}

fn many_ordinary_streams_go_to_the_gpu_and_few_to_the_cpu(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(4));
    let (context, path) = (backend.context(SingleProcess, 256 << 20), directory.path().join("x.h5"));
    let (count, length) = (many().max(24), 70_001);
    let mut chunks: Vec<Vec<u8>> = (0..count).map(|_| mixture(&mut random, length)).collect();
    // These chunks have the longest matches, the farthest matches that zlib makes, and the longest codes.
    chunks[0].fill(5);
    chunks[1] = (0..32_500).map(|_| random.u8(..)).collect::<Vec<_>>().repeat(3)[..length].to_vec();
    chunks[2].fill_with(|| random.u32(1..).trailing_zeros() as u8);
    let encode = |(index, bytes): (usize, &Vec<u8>)| match index {
        0 | 1 => Zlib::USUAL.compress(bytes),
        2 => Zlib { strategy: libz_sys::Z_HUFFMAN_ONLY, memory: 9, ..Zlib::USUAL }.compress(bytes),
        3..6 => miniz_oxide::deflate::compress_to_vec_zlib(bytes, index as u8),
        _ => Zlib::any(&mut random).compress(bytes),
    };
    samples::store_chunks(&path, length, &chunks.iter().enumerate().map(encode).collect::<Vec<_>>());
    let reader = Reader::open(&context, &path).unwrap();
    assert_reads(backend, &reader, &chunks.concat(), Took { streams: count, ..NONE });
    let (took, found) = read_box(backend, &reader, "x", (&[length as u64], &[length as u64], &[1]), 0);
    assert_eq!(took.unwrap(), Took { cpu: 1, ..NONE });
    assert_same(&found, &chunks[1], "one chunk");
}

fn big_endian_gzip_chunks_are_decoded_and_checked(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(5));
    let (context, count) = (backend.context(SingleProcess, 64 << 20), many());
    for (dtype, size, number, shuffled) in [("i2", 2, 2, false), ("c8", 8, 4, true), ("c16", 16, 8, false)] {
        let (store, elements) = (directory.path().join(format!("{dtype}.zarr")), 301);
        std::fs::create_dir_all(store.join("x")).unwrap();
        let filters = shuffled.then(|| serde_json::json!([{"id": "shuffle", "elementsize": size}]));
        let array = serde_json::json!({
            "zarr_format": 2, "shape": [count * elements], "chunks": [elements], "dtype": format!(">{dtype}"),
            "compressor": {"id": "gzip", "level": 6}, "filters": filters, "fill_value": null, "order": "C",
        });
        std::fs::write(store.join(".zgroup"), r#"{"zarr_format": 2}"#).unwrap();
        std::fs::write(store.join("x/.zarray"), array.to_string()).unwrap();
        let (mut bytes, mut stream) = (mixture(&mut random, count * elements * size), Vec::new());
        for (index, chunk) in bytes.chunks(elements * size).enumerate() {
            let planes: Vec<u8> =
                (0..chunk.len()).map(|i| chunk[i % elements * size + i / elements]).collect();
            stream = Zlib { window: 31, ..Zlib::USUAL }.compress(if shuffled { &planes } else { chunk });
            std::fs::write(store.join(format!("x/{index}")), &stream).unwrap();
        }
        bytes.chunks_mut(number).for_each(<[u8]>::reverse);
        assert_reads(
            backend,
            &Reader::open(&context, &store).unwrap(),
            &bytes,
            Took { streams: count, ..NONE },
        );

        *stream.iter_mut().nth_back(6).unwrap() ^= 1;
        std::fs::write(store.join(format!("x/{}", count - 1)), &stream).unwrap();
        let error = read_all(backend, &Reader::open(&context, &store).unwrap(), "x").0.unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }
}

fn flip_byte_of_last_chunk(path: &Path) {
    let mut address = 0;
    let note = |chunk: hdf5::dataset::ChunkInfoRef<'_>| {
        address = chunk.addr + chunk.size / 2;
        0
    };
    hdf5::File::open(path).unwrap().dataset("x").unwrap().chunks_visit(note).unwrap();
    let flipped = !std::fs::read(path).unwrap()[address as usize];
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(&[flipped], address).unwrap();
}

fn plugins_give_nvcomp_only_chunks_that_pass_their_checksum(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(6));
    let (count, length, path) = (many(), 80_000, directory.path().join("x.h5"));
    let mut bytes = mixture(&mut random, count * length);
    // LZ4 stores this as it is.
    random.fill(&mut bytes[..length]);
    for codec in [Codec::Zstd, Codec::Lz4] {
        let context = backend.context(SingleProcess, backend.memory_for(codec, 256 << 20));
        samples::write_flat(&context, &path, DType::Float32, codec, &bytes, length);
        assert_reads(
            backend,
            &Reader::open(&context, &path).unwrap(),
            &bytes,
            Took { nvcomp: count, ..NONE },
        );
        flip_byte_of_last_chunk(&path);
        let error = read_all(backend, &Reader::open(&context, &path).unwrap(), "x").0.unwrap_err();
        assert!(error.to_string().contains("Fletcher-32"), "{error}");
    }
}

fn a_read_far_over_the_memory_goes_in_stages(backend: Backend) {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(7));
    let (bytes, path) = (mixture(&mut random, 2_400_000), directory.path().join("x.h5"));
    let (roomy, tight) = (backend.context(SingleProcess, 64 << 20), backend.context(SingleProcess, 1 << 20));
    // In the first case several chunks are decoded together, and in the second each chunk exceeds the usual
    // share of memory.
    for length in [30_000, 200_000] {
        samples::write_flat(&roomy, &path, DType::Int16, Codec::Deflate, &bytes, length);
        let took = Took { segments: bytes.len() / length, ..NONE };
        assert_reads(backend, &Reader::open(&tight, &path).unwrap(), &bytes, took);
    }
}

fn threads_of_another_pool_read_at_once(backend: Backend) {
    let (directory, mut bytes) = (tempfile::tempdir().unwrap(), vec![0; 300_000]);
    let (context, path) = (backend.context(SingleProcess, 64 << 20), directory.path().join("x.h5"));
    Rng::with_seed(8).fill(&mut bytes);
    samples::write_flat(&context, &path, DType::UInt8, Codec::Deflate, &bytes, 100_000);
    let reader = Reader::open_independent(&context, &path).unwrap();
    let (dataset, array) = (reader.dataset("x").unwrap(), backend.array(&vec![0; 8 * bytes.len()]));
    let address = array.at(0) as usize;
    let read = |copy: usize| {
        // SAFETY: each copy has a part of the array to itself.
        let to =
            unsafe { Destination::from_pointer((address + copy * bytes.len()) as _, &[0], dataset.shape()) };
        reader.read_independent(&[(&dataset, to)]).unwrap();
    };
    rayon::ThreadPoolBuilder::new()
        .num_threads(2)
        .build()
        .unwrap()
        .install(|| (0..8).into_par_iter().for_each(read));
    assert_same(&super::download(&array, 8 * bytes.len()), &bytes.repeat(8), "x");
}

/// The emulator cannot reorder work between streams, so this test can fail only on a real GPU.
fn a_read_waits_for_the_callers_stream(backend: Backend) {
    let (directory, bytes) = (tempfile::tempdir().unwrap(), mixture(&mut Rng::with_seed(9), 100_000));
    let (context, path) = (backend.context(SingleProcess, 64 << 20), directory.path().join("x.h5"));
    samples::write_flat(&context, &path, DType::UInt8, Codec::Deflate, &bytes, 50_000);
    let reader = Reader::open(&context, &path).unwrap();
    assert_reads(backend, &reader, &bytes, Took { segments: 2, ..NONE });
    let (dataset, room) =
        (reader.dataset("x").unwrap(), if backend == Backend::Gpu { 256 << 20 } else { bytes.len() });
    let array = backend.array(&vec![0; room]);
    // SAFETY: the array is large enough, and the stream is live until its work is done.
    unsafe {
        result::stream::synchronize(std::ptr::null_mut()).unwrap();
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        (0..200).for_each(|_| result::memset_d8_async(array.at(0) as u64, UNTOUCHED, room, stream).unwrap());
        let to =
            Destination::from_pointer(array.at(0).cast_mut(), &[0], dataset.shape()).stream(stream.cast());
        reader.read(&dataset, &[to]).unwrap();
        result::stream::synchronize(stream).unwrap();
        result::stream::destroy(stream).unwrap();
    }
    assert_same(&super::download(&array, bytes.len()), &bytes, "x");
}

/// On a GPU, this test uses the real cuFile, or the fallback if cuFile is missing.
fn cufile_writes_and_reads_the_same(backend: Backend) {
    let (directory, mut bytes) = (tempfile::tempdir().unwrap(), mixture(&mut Rng::with_seed(10), 600_000));
    // A chunk in the middle is not stored.
    bytes[150_000..300_000].fill(0);
    let context = backend.context(SingleProcess, 64 << 20);
    let stand_in = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("emulator/libcufile.so.0");
    // SAFETY: the stand-in has no initialisers. Once it is loaded, loading cuFile by name finds it.
    let stand_in =
        (backend == Backend::Emulated).then(|| unsafe { libloading::Library::new(stand_in) }.unwrap());
    let moved = || {
        stand_in.as_ref().map(|library| {
            // SAFETY: the function has this type.
            unsafe { library.get::<extern "C" fn() -> i64>("stand_in_bytes_moved") }.unwrap()()
        })
    };
    for (name, codec, segments) in
        [("x.h5", Codec::Deflate, 3), ("x.h5", Codec::None, 0), ("x.zarr", Codec::Deflate, 3)]
    {
        let (path, mut options, before) = (directory.path().join(name), samples::overwriting(), moved());
        options.io = Io::CuFile;
        let spec = DatasetSpec::new("x", &[150_000], DType::Int32).chunks(&[37_500]).codec(codec);
        samples::write(&context, &path, spec, &[150_000], &bytes, options);
        let (reader, written) = (Reader::open(&context, &path).unwrap(), moved());
        assert_reads(backend, &reader, &bytes, Took { segments, ..NONE });
        assert_eq!(moved(), written, "cuFile is the default nowhere");
        assert_reads(backend, &reader.with_io(Io::CuFile), &bytes, Took { segments, ..NONE });
        assert!(stand_in.is_none() || (before < written && written < moved()), "{name}: cuFile was not used");
    }
}
