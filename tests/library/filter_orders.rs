//! Chunks for the filter pipelines that other programs choose. HDF5's own filters must undo them.

use std::io::Write;
use std::path::Path;

use fastrand::Rng;
use gpuwrite::{Codec, DType, Effort, Reader, Rounding, SingleProcess};
use gpuwrite_core::codec::decode::{ChunkSize, Filter, FilterPipeline};
use gpuwrite_core::codec::{
    Budget, ChunkFormat, ChunkSource, ChunkToVerify, Encoder, Part, Verifier, encode_fill,
};
use gpuwrite_core::layout::Order;
use gpuwrite_core::storage::Stored;
use gpuwrite_core::system::memory::HostBudget;
use hdf5_sys::{h5d, h5p, h5s, h5t};

use crate::backend::Backend;
use crate::decoding::{Took, read_all};
use crate::reading::{self, assert_same};

on_every_backend!(
    hdf5_undoes_every_order_for_every_element_size,
    fletcher32_is_right_for_sums_that_are_multiples_of_its_modulus,
    fletcher32_follows_the_predictor,
    unshuffled_chunks_are_about_as_small_as_zlibs,
);

/// The pipelines with deflate (D), the shuffle (S) and Fletcher-32 (F).
const ORDERS: [&str; 11] = ["D", "SD", "DS", "FD", "DF", "FSD", "SFD", "SDF", "FDS", "DFS", "DSF"];

fn filters(order: &str, element_bytes: usize) -> Vec<Filter> {
    let filter = |letter| match letter {
        'S' => Filter::Shuffle(element_bytes as u32),
        'F' => Filter::Fletcher32,
        'P' => Filter::Codec(Codec::Predictor),
        _ => Filter::Codec(Codec::Deflate),
    };
    order.chars().map(filter).collect()
}

fn format_of(order: &str, shape: &[u64], dtype: DType) -> ChunkFormat {
    let filters = filters(order, dtype.size());
    let format =
        ChunkFormat::lossless(shape.iter().copied().collect(), dtype).with_filters(&filters).unwrap();
    assert_eq!(FilterPipeline::of_encoder(&format).filters, filters);
    format
}

/// Returns an encoder whose transfers are short enough to end within chunks.
fn encoder(backend: Backend) -> Box<dyn Encoder> {
    backend.processor().encoder(Budget(1 << 20), HostBudget::new(Some(0), 1), 2).unwrap()
}

/// Encodes arrays, each with its format and its shape, as one batch. Returns the stored chunks.
fn encode(
    backend: Backend,
    encoder: &mut dyn Encoder,
    arrays: &[(ChunkFormat, &[u64], &[u8])],
) -> Vec<Vec<u8>> {
    let copies: Vec<_> = arrays.iter().map(|array| backend.array(array.2)).collect();
    let mut parts = Vec::new();
    for (&(format, shape, _), copy) in arrays.iter().zip(&copies) {
        let size = format.element_bytes;
        // SAFETY: the array has this shape.
        let view = unsafe { copy.view(0, shape, &Order::C.strides(shape, size), size) };
        parts.push(Part { format, sources: vec![ChunkSource::Direct(view)] });
    }
    let encoded = encoder.start(&parts).unwrap()().unwrap();
    let mut bytes = Vec::new();
    let mut sink = |piece: &[u8]| {
        bytes.extend_from_slice(piece);
        Ok(())
    };
    encoded.payload.drain(&mut sink).unwrap();
    let chunks = encoded.sizes.iter().map(|&size| bytes.drain(..size as usize).collect()).collect();
    assert!(bytes.is_empty());
    chunks
}

/// Makes a file whose dataset "x" has one axis and these stored chunks, of `elements` elements each.
fn store(path: &Path, order: &str, element_bytes: usize, elements: u64, chunks: &[Vec<u8>]) {
    let file = hdf5::File::create(path).unwrap();
    // SAFETY: each pointer is to as many values as its call reads, and the lock makes this the only thread in
    // HDF5.
    hdf5::sync::sync(|| unsafe {
        let datatype = match element_bytes {
            1 => h5t::H5Tcopy(*h5t::H5T_STD_U8LE),
            4 => h5t::H5Tcopy(*h5t::H5T_STD_U32LE),
            _ => h5t::H5Tcreate(h5t::H5T_class_t::H5T_OPAQUE, element_bytes),
        };
        let creation = h5p::H5Pcreate(*h5p::H5P_CLS_DATASET_CREATE);
        h5p::H5Pset_chunk(creation, 1, &elements);
        for letter in order.chars() {
            match letter {
                'S' => h5p::H5Pset_shuffle(creation),
                'F' => h5p::H5Pset_fletcher32(creation),
                _ => h5p::H5Pset_deflate(creation, 1),
            };
        }
        let space = h5s::H5Screate_simple(1, &(elements * chunks.len() as u64), std::ptr::null());
        let dataset = h5d::H5Dcreate2(file.id(), c"x".as_ptr(), datatype, space, 0, creation, 0);
        for (index, chunk) in (0..).zip(chunks) {
            let status =
                h5d::H5Dwrite_chunk(dataset, 0, 0, &(index * elements), chunk.len(), chunk.as_ptr().cast());
            assert_eq!(status, 0);
        }
        h5d::H5Dclose(dataset);
        h5s::H5Sclose(space);
        h5p::H5Pclose(creation);
        h5t::H5Tclose(datatype);
    });
}

/// Returns the elements that HDF5's filters make of stored chunks.
fn undone_by_hdf5(order: &str, format: &ChunkFormat, chunks: &[Vec<u8>]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    store(file.path(), order, format.element_bytes, format.elements(), chunks);
    reading::values(file.path(), "x")
}

/// Returns elements with noise, runs and repeats.
fn varied(random: &mut Rng, elements: usize, element_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < elements * element_bytes {
        let pattern: Vec<u8> = (0..random.usize(1..4) * element_bytes).map(|_| random.u8(..120)).collect();
        let repeats = if random.bool() { 1 } else { random.usize(..40) };
        bytes.extend(pattern.repeat(repeats));
    }
    bytes.truncate(elements * element_bytes);
    bytes
}

fn hdf5_undoes_every_order_for_every_element_size(backend: Backend) {
    const DTYPES: [DType; 5] =
        [DType::UInt8, DType::Float16, DType::Float32, DType::Float64, DType::Complex128];
    let mut encoder = encoder(backend);
    let verifier = Verifier::new(0, 1).unwrap();
    let mut random = Rng::with_seed(1);
    for (turn, order) in ORDERS.into_iter().enumerate() {
        // Each array has a chunk of values, one of the fill value, one of zeros, and one that it ends in.
        let mut arrays = Vec::new();
        for (index, dtype) in DTYPES.into_iter().enumerate() {
            let size = dtype.size();
            // Among these are chunks that just fill a segment, so that their checksum starts another.
            let rows = [1, 7, 32768 / 16 / size, 2100 / size + 1, 3][(turn + index) % 5];
            let columns = [1, 33, 16, 17, 101][(turn + index) % 5];
            let elements = rows * columns;
            let mut format = format_of(order, &[rows as u64, columns as u64], dtype);
            format.fill = std::array::from_fn(|byte| 1 + (byte % size) as u8);
            format.has_fill_value = true;
            format.rounding = (size > 1 && (turn + index) % 2 == 0).then_some(Rounding::KeepBits(5));
            format.effort = if (turn + index) % 3 == 0 { Effort::High } else { Effort::Normal };
            let last_rows = rows.div_ceil(2);
            let bytes = [
                varied(&mut random, elements, size),
                format.fill[..size].repeat(elements),
                vec![0; elements * size],
                varied(&mut random, last_rows * columns, size),
            ];
            arrays.push((format, [(3 * rows + last_rows) as u64, columns as u64], bytes.concat()));
        }
        let batch: Vec<_> =
            arrays.iter().map(|(format, shape, bytes)| (*format, &shape[..], &bytes[..])).collect();
        let mut stored = encode(backend, &mut *encoder, &batch);
        for ((format, _, mut expected), chunks) in arrays.into_iter().zip(stored.chunks_mut(4)) {
            let case = format!("{order} of {} in {:?}", format.dtype, format.shape);
            let is_empty: Vec<bool> = chunks.iter().map(Vec::is_empty).collect();
            assert_eq!(is_empty, [false, true, false, false], "{case}");
            chunks[1] = encode_fill(&format).unwrap();
            assert!(chunks.iter().all(|chunk| chunk.len() as u64 <= format.bound()), "{case}");
            let pipeline = FilterPipeline::of_encoder(&format);
            let size = ChunkSize::Exactly(format.bytes());
            let to_verify =
                ChunkToVerify { pipeline: &pipeline, stored: Stored::Memory(&chunks[0]), mask: 0, size };
            assert_eq!(verifier.verify(&[Ok(to_verify)]).unwrap(), [Ok(true)], "{case}");
            let padding = 4 * format.bytes() as usize - expected.len();
            expected.extend(format.fill.iter().cycle().take(padding));
            format.process(&mut expected, true);
            assert_same(&undone_by_hdf5(order, &format, chunks), &expected, &case);
        }
    }
}

fn fletcher32_is_right_for_sums_that_are_multiples_of_its_modulus(backend: Backend) {
    const ELEMENTS: usize = 32768 + 5;
    let mut encoder = encoder(backend);
    let mut random = Rng::with_seed(2);
    for (order, dtype) in [("FD", DType::UInt16), ("FSD", DType::UInt32), ("FSD", DType::UInt64)] {
        let format = format_of(order, &[ELEMENTS as u64], dtype);
        let length = format.bytes() as usize;
        let bytes = [vec![0xff; length], (0..length).map(|_| random.u8(..)).collect()].concat();
        let chunks = encode(backend, &mut *encoder, &[(format, &[2 * ELEMENTS as u64], &bytes)]);
        assert!(chunks[1].len() as u64 <= format.bound());
        assert_same(&undone_by_hdf5(order, &format, &chunks), &bytes, order);
    }
}

fn fletcher32_follows_the_predictor(backend: Backend) {
    let mut encoder = encoder(backend);
    let field: Vec<f32> = (0..40 * 50).map(|at| (at as f32 / 90.0).sin()).collect();
    let [alone, checked] = ["P", "PF"].map(|order| {
        let format = format_of(order, &[40, 50], DType::Float32);
        let format = ChunkFormat { rounding: Some(Rounding::AbsError(1e-3)), ..format };
        encode(backend, &mut *encoder, &[(format, &[40, 50], bytemuck::cast_slice(&field))])
    });
    let as_bytes = format_of("D", &[alone[0].len() as u64], DType::UInt8);
    assert_same(&undone_by_hdf5("F", &as_bytes, &checked), &alone[0], "the predictor's chunk");
}

fn unshuffled_chunks_are_about_as_small_as_zlibs(backend: Backend) {
    const SHAPE: [u64; 2] = [100, 250];
    let mut encoder = encoder(backend);
    let mut random = Rng::with_seed(3);
    let wave = |y: f32, x: f32| 280.0 + 20.0 * (y / 17.0).sin() * (x / 23.0).cos();
    // The GPU's matches stay within a segment, so each segment may repeat `per_segment` bytes that zlib does not.
    let mut check = |name: &str, per_segment: usize, value: &mut dyn FnMut(f32, f32) -> [u8; 4]| {
        let bytes: Vec<u8> = (0..SHAPE[0] * SHAPE[1])
            .flat_map(|at| value((at / SHAPE[1]) as f32, (at % SHAPE[1]) as f32))
            .collect();
        let chunks =
            encode(backend, &mut *encoder, &[(format_of("D", &SHAPE, DType::UInt32), &SHAPE, &bytes)]);
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(1));
        zlib.write_all(&bytes).unwrap();
        let theirs = zlib.finish().unwrap().len();
        let ours = chunks[0].len();
        assert!(
            ours <= theirs + theirs / 8 + bytes.len().div_ceil(32768) * per_segment,
            "{name}: {ours} bytes against {theirs}"
        );

        let file = tempfile::NamedTempFile::new().unwrap();
        store(file.path(), "D", 4, SHAPE[0] * SHAPE[1], &chunks);
        assert_same(&reading::values(file.path(), "x"), &bytes, name);
        if backend != Backend::Cpu {
            let reader = Reader::open(&backend.context(SingleProcess, 64 << 20), file.path()).unwrap();
            let (took, found) = read_all(backend, &reader, "x");
            assert_eq!(took.unwrap(), Took { segments: 1, ..Took::default() }, "{name}");
            assert_same(&found, &bytes, name);
        }
    };
    check("constant", 64, &mut |_, _| 273.15f32.to_le_bytes());
    check("smooth", 0, &mut |y, x| wave(y, x).to_le_bytes());
    check("masked", 0, &mut |y, x| if wave(x, y) > 283.0 { 1e20 } else { wave(y, x) }.to_le_bytes());
    check("equal rows", 1000, &mut |_, x| wave(9.0, x).to_le_bytes());
    check("labels", 0, &mut |y, x| (wave(y, x) as i32 / 4).to_le_bytes());
    check("counts", 0, &mut |_, _| random.i32(0..50).to_le_bytes());
}

#[test]
fn other_pipelines_are_refused() {
    let format = ChunkFormat::lossless([8].into_iter().collect(), DType::Float32);
    for order in ["", "S", "F", "DD", "SDS", "FDF", "FFD", "SFSD", "SP", "FP", "PS", "PD"] {
        assert!(format.with_filters(&filters(order, 4)).is_none(), "{order}");
    }
    assert!(format.with_filters(&filters("SD", 8)).is_none());
    assert!(format.with_filters(&[Filter::Lacking("szip".into()), Filter::Codec(Codec::Deflate)]).is_none());
    assert_eq!(format.with_filters(&filters("SD", 4)).unwrap().batch_key(), format.batch_key());
}
