//! zstd and LZ4. Values are read back through HDF5, whose own code checks each Fletcher-32. The
//! command's tests read with hdf5plugin.

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, ErrorKind, File, FileOptions, SingleProcess};

use crate::backend::Backend;
use crate::decompositions::random_case_among;
use crate::ranks::on_ranks;
use crate::reading::{self, assert_same};
use crate::steps::random_histories_among;

const CODECS: [Codec; 2] = [Codec::Zstd, Codec::Lz4];
const BLOCK: usize = 65536;

on_every_backend!(
    random_decompositions,
    random_histories,
    streams_of_every_length_have_the_right_checksum,
    lz4_blocks_that_do_not_shrink_are_stored_raw,
    chunks_of_fill_leave_no_gap_among_the_others,
    a_chunk_may_be_larger_than_nvcomps_pieces,
    a_chunk_of_two_gib_is_refused_on_every_rank,
    a_codec_that_one_rank_cannot_run_leaves_the_file_usable,
);

fn random_decompositions(backend: Backend) {
    let seeds = if backend == Backend::Emulated { 12 } else { 40 };
    (0..seeds).for_each(|seed| random_case_among(&CODECS, backend, seed, 3000.0));
    (100..100 + seeds / 4).for_each(|seed| random_case_among(&CODECS, backend, seed, 200_000.0));
}

fn random_histories(backend: Backend) {
    let seeds = if backend == Backend::Cpu { 10 } else { 3 };
    random_histories_among(CODECS, backend, seeds);
    random_histories_among([Codec::Lz4, Codec::Deflate], backend, seeds);
}

/// Writes each case in chunks of at most `chunk` bytes, checks it, and returns its stored chunks.
fn encode(backend: Backend, codec: Codec, chunk: usize, cases: &[Vec<u8>]) -> Vec<Vec<Vec<u8>>> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plugins.h5");
    let context = backend.context(SingleProcess, backend.memory_for(codec, (1 << 20) + 8 * chunk as u64));
    let mut file = File::create(&context, &path, &FileOptions::default()).unwrap();
    for (index, bytes) in cases.iter().enumerate() {
        let (array, shape) = (backend.array(bytes), [bytes.len() as u64]);
        let spec = DatasetSpec::new(&index.to_string(), &shape, DType::UInt8);
        let dataset = file.create_dataset(&spec.chunks(&[chunk as u64]).codec(codec)).unwrap();
        // SAFETY: the array holds the elements, and outlives the write.
        file.write(dataset, &[unsafe { Block::from_pointer(array.at(0), &[0], &shape) }]).unwrap();
    }
    file.close().unwrap();

    let check = |(index, bytes): (usize, &Vec<u8>)| {
        assert_same(&reading::values(&path, &index.to_string()), bytes, &format!("{codec:?} case {index}"));
        let chunks = reading::chunks(&path, &index.to_string());
        for stored in chunks.iter().filter(|_| codec == Codec::Zstd) {
            assert_eq!(zstd::zstd_safe::find_frame_compressed_size(stored), Ok(stored.len() - 4));
            let stated = zstd::zstd_safe::get_frame_content_size(stored).unwrap();
            assert_eq!(stated, Some(chunk.min(bytes.len()) as u64));
        }
        chunks
    };
    cases.iter().enumerate().map(check).collect()
}

fn noise(random: &mut Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| random.u8(1..)).collect()
}

fn streams_of_every_length_have_the_right_checksum(backend: Backend) {
    let mut random = Rng::with_seed(1);
    let lengths = (1..20).chain([127, 128, 129, 255, 256, 1025]).chain(BLOCK - 14..BLOCK + 3);
    let mut cases: Vec<Vec<u8>> = lengths.map(|length| noise(&mut random, length)).collect();
    cases.push((0..40 * BLOCK + 1).map(|i| 255 - random.u8(..=(i / BLOCK % 9 * 31) as u8)).collect());
    for codec in CODECS {
        let chunks = encode(backend, codec, 41 * BLOCK, &cases).concat();
        assert!([0, 1].iter().all(|&parity| chunks.iter().any(|chunk| chunk.len() % 2 == parity)));
    }
    // The last word of a raw block can bring the first sum to a multiple of 65535, which is not 0.
    let near: Vec<Vec<u8>> = (0xf0..=0xff).map(|low| vec![0xff, low]).collect();
    assert!(encode(backend, Codec::Lz4, 2, &near).concat().iter().any(|chunk| chunk[18..20] == [0xff; 2]));
}

fn lz4_blocks_that_do_not_shrink_are_stored_raw(backend: Backend) {
    // Each extra byte in the run saves about one byte, so some block compresses to exactly its own size.
    let with_run = |run: usize| {
        let mut bytes = noise(&mut Rng::with_seed(2), 200);
        bytes[..run].fill(7);
        bytes
    };
    let cases: Vec<Vec<u8>> = (0..80).map(with_run).collect();
    let chunks = encode(backend, Codec::Lz4, 200, &[cases.concat()]).concat();
    for (chunk, case) in chunks.iter().zip(&cases) {
        let (head, block) = chunk[..chunk.len() - 4].split_at(16);
        assert_eq!(head, [0, 0, 0, 0, 0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, block.len() as u8]);
        assert!(block.len() < 200 || block == case);
    }
    assert!(chunks[0].len() == 220 && chunks[79].len() < 220);
}

fn chunks_of_fill_leave_no_gap_among_the_others(backend: Backend) {
    let mut random = Rng::with_seed(3);
    for (chunk, count) in [(33, 700), (BLOCK + 77, 30)] {
        let kept: Vec<bool> = (0..count).map(|_| random.bool()).collect();
        let mut bytes = vec![0; chunk * count];
        for (part, _) in bytes.chunks_mut(chunk).zip(&kept).filter(|(_, kept)| **kept) {
            let length = random.usize(1..=chunk);
            part[chunk - length..].copy_from_slice(&noise(&mut random, length));
        }
        for codec in CODECS {
            let stored = encode(backend, codec, chunk, &[bytes.clone(), vec![0; 3 * chunk]]);
            assert_eq!((stored[0].len(), stored[1].len()), (kept.iter().filter(|&&kept| kept).count(), 0));
        }
    }
}

fn a_chunk_may_be_larger_than_nvcomps_pieces(backend: Backend) {
    // Automatic chunks reach 64 MiB, and nvCOMP's LZ4 takes at most 16 MiB at once.
    let length = if backend == Backend::Gpu { 70 << 20 } else { 3 << 20 } + 5;
    let mut random = Rng::with_seed(4);
    let case = [(0..length).map(|i| if i / 50_000 % 2 == 0 { random.u8(..) } else { 255 }).collect()];
    for codec in CODECS {
        assert!(encode(backend, codec, length, &case)[0][0].len() < length / 10 * 6);
    }
}

fn a_chunk_of_two_gib_is_refused_on_every_rank(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("refused.h5");
    on_ranks(2, |_, group| {
        let mut file =
            File::create(&backend.context(group, 8 << 20), &path, &FileOptions::default()).unwrap();
        let spec = DatasetSpec::new("x", &[1 << 29], DType::Float32);
        for codec in CODECS {
            let error = file.create_dataset(&spec.clone().chunks(&[1 << 29]).codec(codec)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(error.to_string().contains("less than 2 GiB; use smaller chunks"), "{error}");
        }
        file.create_dataset(&spec.codec(Codec::Lz4)).unwrap();
        file.close().unwrap();
    });
}

fn a_codec_that_one_rank_cannot_run_leaves_the_file_usable(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("usable.h5");
    on_ranks(2, |rank, group| {
        // Rank 0 has no use for nvCOMP, whose zstd takes more scratch space than there is.
        let cpu = if backend == Backend::Gpu { Backend::CpuBesideGpu } else { Backend::Cpu };
        let context = [cpu, backend][rank].context(group, 1 << 20);
        let mut file = File::create(&context, &path, &FileOptions::default()).unwrap();
        let spec = |codec| DatasetSpec::new("x", &[2], DType::UInt8).chunks(&[1]).codec(codec);
        let dataset = file.create_dataset(&spec(Codec::Zstd));
        assert_eq!(dataset.is_ok(), backend == Backend::Cpu);
        let dataset = dataset.unwrap_or_else(|error| {
            assert!(error.rank() == Some(1) && error.to_string().contains("scratch space"), "{error}");
            file.create_dataset(&spec(Codec::Lz4)).unwrap()
        });
        file.write(dataset, &[Block::new(&[7 + rank as u8], &[rank as u64], &[1])]).unwrap();
        file.close().unwrap();
    });
    assert_eq!(reading::values(&path, "x"), [7, 8]);
}

#[test]
#[cfg_attr(not(cuda_kernels), ignore = "this build is CPU-only")]
fn a_batch_whose_scratch_would_not_fit_takes_several_calls() {
    // The stand-in wants 4 KiB of scratch space for each of these chunks, and refuses a call that has less.
    let case = [noise(&mut Rng::with_seed(5), 8 * 1000)];
    for codec in CODECS {
        assert_eq!(encode(Backend::Emulated, codec, 8, &case)[0].len(), 1000);
    }
}
