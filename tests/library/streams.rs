//! The encoders' output for difficult bytes. Every chunk must satisfy three inflaters that share no code. A
//! chunk from the GPU must also have the layout that docs/format.md promises a parallel decoder, and must
//! come back through our own decoder.

use fastrand::Rng;
use flate2::{Decompress, FlushDecompress, Status};
use gpuwrite::{Block, DType, DatasetSpec, Effort, File, FileOptions, Reader, SingleProcess};

use crate::backend::Backend;
use crate::decoding;
use crate::reading::{self, assert_same};

const SEGMENT: usize = 32768;
const TYPES: [DType; 5] = [DType::UInt8, DType::Float16, DType::Float32, DType::Int64, DType::Complex128];

on_every_backend!(
    one_symbol,
    two_symbols,
    all_256_symbols,
    fibonacci_counts_force_the_length_limit,
    one_symbol_dominates_all_others,
    runs_of_every_length,
    runs_at_every_border,
    runs_with_few_literals_between,
    chunks_end_at_every_offset,
    random_mixtures,
    the_largest_bytes_do_not_overflow_the_checksum,
    noise_grows_by_under_a_fifth_of_a_percent,
    one_value_among_the_fill_keeps_its_chunk,
    high_effort_finds_repeats_along_every_axis,
    high_effort_with_matches_of_every_length_and_place,
);

fn inflate_everywhere(stream: &[u8], length: usize) -> Vec<u8> {
    let mut by_zlib = Vec::with_capacity(length + 1);
    let mut zlib = Decompress::new(true);
    assert_eq!(
        zlib.decompress_vec(stream, &mut by_zlib, FlushDecompress::Finish).unwrap(),
        Status::StreamEnd
    );
    assert_eq!(zlib.total_in(), stream.len() as u64, "some readers refuse bytes after the stream");

    let mut by_libdeflate = vec![0; length];
    assert_eq!(libdeflater::Decompressor::new().zlib_decompress(stream, &mut by_libdeflate), Ok(length));
    assert_same(&by_libdeflate, &by_zlib, "libdeflate");
    assert_same(&miniz_oxide::inflate::decompress_to_vec_zlib(stream).unwrap(), &by_zlib, "miniz");
    by_zlib
}

/// Finds the segments as a parallel decoder would, and inflates each by itself.
fn inflate_by_segments(stream: &[u8], elements: usize, element_bytes: usize) -> Vec<u8> {
    let format = (1 | element_bytes.ilog2() << 4) as u8;
    assert_eq!(stream[..16], [0x78, 1, 2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0, format << 1, 0, 0, 0xff, 0xff]);
    let (mut at, mut planes) = (16, Vec::new());
    for start in (0..element_bytes).flat_map(|_| (0..elements).step_by(SEGMENT)) {
        let head = &stream[at..at + 16];
        let units =
            usize::from(head[0] >> 3) | usize::from(head[6] >> 5) << 5 | usize::from(head[11] >> 3) << 8;
        let mut bytes = Vec::with_capacity(SEGMENT + 1);
        Decompress::new(false)
            .decompress_vec(&stream[at..][..16 * units], &mut bytes, FlushDecompress::Sync)
            .unwrap();
        assert_eq!(bytes.len(), SEGMENT.min(elements - start));
        planes.extend(bytes);
        at += 16 * units;
    }
    assert_eq!(stream[at..stream.len() - 4], [2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0x80, 0, 3, 0]);
    planes
}

fn unshuffled(planes: &[u8], size: usize) -> Vec<u8> {
    let elements = planes.len() / size;
    (0..planes.len()).map(|i| planes[i % size * elements + i / size]).collect()
}

/// Writes each case, given as its byte planes, as one chunk. Checks it, and returns the sizes.
fn encode(backend: Backend, dtype: DType, cases: &[Vec<u8>]) -> Vec<usize> {
    encode_at_both_efforts(backend, dtype, &[], cases).iter().map(|[normal, _]| *normal).collect()
}

/// Does what `encode` does, for chunks whose last axes are `inner`. Returns the sizes at normal and at high
/// effort.
fn encode_at_both_efforts(
    backend: Backend,
    dtype: DType,
    inner: &[u64],
    cases: &[Vec<u8>],
) -> Vec<[usize; 2]> {
    let [normal, high] =
        [Effort::Normal, Effort::High].map(|effort| encode_at(effort, backend, dtype, inner, cases));
    let sizes: Vec<_> = normal.into_iter().zip(high).map(<[usize; 2]>::from).collect();
    assert!(backend == Backend::Cpu || sizes.iter().all(|[normal, high]| high <= normal), "{sizes:?}");
    sizes
}

fn encode_at(effort: Effort, backend: Backend, dtype: DType, inner: &[u64], cases: &[Vec<u8>]) -> Vec<usize> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("streams.h5");
    let context = backend.context(SingleProcess, 512 << 20);
    let mut file = File::create(&context, &path, &FileOptions::default()).unwrap();
    let size = dtype.size();
    for (index, planes) in cases.iter().enumerate() {
        let array = backend.array(&unshuffled(planes, size));
        let shape = [&[(planes.len() / size) as u64 / inner.iter().product::<u64>()], inner].concat();
        let origin = vec![0; shape.len()];
        let spec = DatasetSpec::new(&index.to_string(), &shape, dtype).chunks(&shape).fill_value(99);
        let dataset = file.create_dataset(&spec.effort(effort)).unwrap();
        // SAFETY: the array holds the elements, and outlives the write.
        file.write(dataset, &[unsafe { Block::from_pointer(array.at(0), &origin, &shape) }]).unwrap();
    }
    file.close().unwrap();

    let reader = Reader::open(&context, &path).unwrap();
    let check = |(index, planes): (usize, &Vec<u8>)| {
        let case = format!("case {index} of {dtype} at {effort:?} effort");
        let [stream] = &reading::chunks(&path, &index.to_string())[..] else { panic!("{case} has no chunk") };
        assert_same(&inflate_everywhere(stream, planes.len()), planes, &case);
        if backend != Backend::Cpu {
            assert_same(&inflate_by_segments(stream, planes.len() / size, size), planes, &case);
            decoding::assert_decodes(backend, &reader, &index.to_string(), &unshuffled(planes, size));
        }
        stream.len()
    };
    cases.iter().enumerate().map(check).collect()
}

/// Encodes `plane` as every plane of each type, and returns the size per plane for each type.
fn encode_as_every_type(backend: Backend, plane: &[u8]) -> Vec<usize> {
    TYPES
        .iter()
        .map(|dtype| encode(backend, *dtype, &[plane.repeat(dtype.size())])[0] / dtype.size())
        .collect()
}

fn noise(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(..)).collect()
}

/// Returns each symbol as often as `counts` says, in random order.
fn with_counts(counts: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut bytes: Vec<u8> =
        counts.into_iter().enumerate().flat_map(|(symbol, n)| vec![symbol as u8; n]).collect();
    Rng::with_seed(3).shuffle(&mut bytes);
    bytes
}

fn one_symbol(backend: Backend) {
    for symbol in [0, 7, 255] {
        assert!(encode_as_every_type(backend, &[symbol; 2 * SEGMENT]).iter().all(|&size| size < 512));
    }
}

fn two_symbols(backend: Backend) {
    encode_as_every_type(backend, &[0, 255].repeat(SEGMENT / 2));
    assert!(
        encode_as_every_type(backend, &with_counts([SEGMENT / 2; 2])).iter().all(|&size| size < SEGMENT / 3)
    );
}

fn all_256_symbols(backend: Backend) {
    encode_as_every_type(backend, &with_counts([128; 256]));
    encode_as_every_type(backend, &with_counts(1..=256));
    let sizes =
        encode_as_every_type(backend, &with_counts((0..256).map(|n| if n % 16 == 0 { 1800 } else { 1 })));
    assert!(sizes.iter().all(|&size| size < 17_000), "{sizes:?}");
}

fn fibonacci_counts_force_the_length_limit(backend: Backend) {
    let fibonacci = std::iter::successors(Some((1, 1)), |&(a, b)| Some((b, a + b))).map(|pair| pair.0);
    let cases = [
        with_counts(fibonacci.clone().take(21)),
        with_counts(fibonacci.take(21).chain([1; 235])),
        with_counts((0..15).map(|power| 1 << power)),
    ];
    // The entropy is about 2.5 bits a byte.
    assert!(encode(backend, DType::UInt8, &cases).iter().all(|&size| size < 12_500));

    // A whole piece of the rarest symbols takes the most bits that a piece can.
    let mut worst: Vec<u8> = (0..SEGMENT).map(|i| (i | 32).trailing_zeros() as u8).collect();
    worst[2048..3072].iter_mut().enumerate().for_each(|(i, byte)| *byte = 6 + (i % 250) as u8);
    encode_as_every_type(backend, &worst);
}

fn one_symbol_dominates_all_others(backend: Backend) {
    let dominated = |share: usize| with_counts([share].into_iter().chain([(SEGMENT - share) / 255; 255]));
    encode(backend, DType::UInt8, &[8000, 14_000, 16_384, 24_000, 32_000, 32_513].map(dominated));
}

fn runs_of_every_length(backend: Backend) {
    let plane: Vec<u8> =
        (1..=600).chain([1023, 1024, 1025, 40_000]).flat_map(|n| vec![(n % 251) as u8; n]).collect();
    assert!(encode(backend, DType::UInt8, std::slice::from_ref(&plane))[0] < plane.len() / 20);
    encode(backend, DType::Float32, &[plane.repeat(4)]);
}

fn runs_at_every_border(backend: Backend) {
    // The runs lie at the borders of a lane's bytes, a longest match, a warp's bytes, a thread block's bytes
    // and a segment.
    let mut cases = Vec::new();
    for (before, after) in (0..=5).flat_map(|before| (0..=5).map(move |after| (before, after))) {
        let mut plane: Vec<u8> = (0..SEGMENT + 2048).map(|i| (i % 3) as u8).collect();
        for border in [32, 96, 256, 1024, 4096, SEGMENT] {
            plane[border - before..border + after].fill(9);
        }
        plane[8192 - before..12_288 + after].fill(8);
        cases.push(plane);
    }
    encode(backend, DType::UInt8, &cases);
}

fn runs_with_few_literals_between(backend: Backend) {
    let mut random = Rng::with_seed(4);
    let sparse = |one_in: usize| {
        (0..SEGMENT).map(|_| if random.usize(..one_in) == 0 { random.u8(..) } else { 0 }).collect()
    };
    let mut cases: Vec<Vec<u8>> = [4, 16, 40, 100, 300, 2000].map(sparse).into();
    cases.extend((3..40).map(|period| (0..8192).map(|i| (i / period) as u8).collect()));
    encode(backend, DType::UInt8, &cases);
}

fn chunks_end_at_every_offset(backend: Backend) {
    let mut random = Rng::with_seed(5);
    for dtype in TYPES {
        let near_borders = [1023, 1025, 4095, 4097, SEGMENT - 1, SEGMENT + 1, SEGMENT + 17];
        let lengths = (1..if dtype.size() == 1 { 200 } else { 20 }).chain(near_borders);
        let plane = |random: &mut Rng, n: usize| match random.u8(..3) {
            0 => noise(random, n),
            1 => vec![0; n],
            _ => (0..n).map(|_| random.u8(..3)).collect(),
        };
        let cases: Vec<Vec<u8>> =
            lengths.map(|n| (0..dtype.size()).flat_map(|_| plane(&mut random, n)).collect()).collect();
        encode(backend, dtype, &cases);
    }
}

fn random_mixtures(backend: Backend) {
    let mut random = Rng::with_seed(6);
    for dtype in TYPES {
        let mut case = || {
            let length = random.usize(1..200_000 / dtype.size()) * dtype.size();
            let mut bytes = Vec::new();
            while bytes.len() < length {
                let (symbols, longest_run) = (1 << random.u32(..=8), 1 << random.u32(..10));
                let end = bytes.len() + (1 << random.u32(..16));
                while bytes.len() < end {
                    let symbol = random.u32(..symbols).min(random.u32(..symbols)) as u8;
                    bytes.resize(bytes.len() + random.usize(1..=longest_run), symbol);
                }
            }
            bytes[..length].to_vec()
        };
        encode(backend, dtype, &(0..12).map(|_| case()).collect::<Vec<_>>());
    }
}

fn the_largest_bytes_do_not_overflow_the_checksum(backend: Backend) {
    encode(backend, DType::Complex128, &[vec![255; 24 << 20]]);
}

fn noise_grows_by_under_a_fifth_of_a_percent(backend: Backend) {
    for dtype in TYPES {
        let cases = [50_003, 65_550, 250_000]
            .map(|elements| noise(&mut Rng::with_seed(7), elements * dtype.size().max(2)));
        for (size, case) in encode(backend, dtype, &cases).into_iter().zip(cases) {
            assert!(size < case.len() + case.len() / 500, "{dtype}: {} bytes became {size}", case.len());
        }
    }
}

fn one_value_among_the_fill_keeps_its_chunk(backend: Backend) {
    // Each byte of the fill value, 99, is wrong in turn, in the first, a middle and the last element.
    let elements = SEGMENT + 100;
    let fill: Vec<u8> = [99f64, 0.0]
        .iter()
        .flat_map(|part| part.to_le_bytes())
        .flat_map(|byte| vec![byte; elements])
        .collect();
    let changed = |plane: usize| {
        let mut planes = fill.clone();
        planes[plane * elements + [0, 12_345, elements - 1][plane % 3]] ^= 0x80;
        planes
    };
    encode(backend, DType::Complex128, &(0..16).map(changed).collect::<Vec<_>>());
}

fn high_effort_finds_repeats_along_every_axis(backend: Backend) {
    let random = &mut Rng::with_seed(8);
    for (dtype, inner) in TYPES.into_iter().zip([&[5, 6, 7][..], &[33, 3], &[1001], &[20, 1, 64], &[257]]) {
        let slice = inner.iter().product::<u64>() as usize;
        let elements = (SEGMENT + 5000).next_multiple_of(slice);
        let periods = (0..inner.len()).map(|axis| inner[axis..].iter().product::<u64>() as usize);
        let mut plane = |period| noise(random, period).repeat(elements / period);
        let cases: Vec<Vec<u8>> =
            periods.map(|period| (0..dtype.size()).flat_map(|_| plane(period)).collect()).collect();
        for [_, high] in encode_at_both_efforts(backend, dtype, inner, &cases) {
            assert!(high < elements * dtype.size() / 10, "{high} bytes for {dtype} in {inner:?}");
        }
    }
}

fn high_effort_with_matches_of_every_length_and_place(backend: Backend) {
    let random = &mut Rng::with_seed(9);
    for row in [2, 3, 31, 32, 33, 255, 256, 259, 4097, 16383, SEGMENT - 1, SEGMENT] {
        let mut case = |longest: usize| {
            let length = random.usize(row + 1..2 * SEGMENT).next_multiple_of(row);
            let mut bytes = noise(random, 1);
            while bytes.len() < length {
                let distance = [1, 2, row - 1, row, row + 1, 2 * row][random.usize(..6)];
                for _ in 0..if distance <= bytes.len() { random.usize(..longest) } else { 0 } {
                    bytes.push(bytes[bytes.len() - distance]);
                }
                bytes.extend((0..random.usize(..3)).map(|_| random.u8(..)));
            }
            bytes.truncate(length);
            bytes
        };
        let sizes =
            encode_at_both_efforts(backend, DType::UInt8, &[row as u64], &[6, 40, 600].map(&mut case));
        let [normal, high] = sizes[1];
        assert!(backend == Backend::Cpu || high < normal, "{sizes:?} in rows of {row}");
    }
}
