//! Damaged streams. The GPU must accept exactly the streams that zlib accepts, and touch no other memory.
//!
//! GPUWRITE_FUZZ multiplies the number of cases.

use fastrand::Rng;
use flate2::{Decompress, FlushDecompress, Status};
use gpuwrite::{Codec, DType, Reader, SingleProcess};

use super::samples::{self, Zlib, mixture};
use super::{UNTOUCHED, read_box};
use crate::backend::Backend;
use crate::reading::{self, assert_same};

on_gpus!(damage_to_our_streams_is_never_a_wrong_value, damage_to_other_streams_is_never_a_wrong_value);

pub(super) fn times() -> usize {
    std::env::var("GPUWRITE_FUZZ").map_or(1, |times| times.parse().unwrap())
}

pub(super) fn mutant(random: &mut Rng, stream: &[u8]) -> Vec<u8> {
    let (mut bytes, length) = (stream.to_vec(), stream.len());
    // The headers and the padding have the most to go wrong.
    let at = match random.u32(..4) {
        0 => random.usize(..length.min(48)),
        1 => random.usize(..length.min(150)),
        2 => length - 1 - random.usize(..length.min(56)),
        _ => random.usize(..length),
    };
    let end = length.min(at + (1 << random.u32(..10)));
    match random.u32(..12) {
        0 => bytes.truncate(at.max(1)),
        1 => bytes.truncate((at / 16 * 16).max(16)),
        2 => bytes[at..end].fill([0, 0xff][random.usize(..2)]),
        3 => random.fill(&mut bytes[at..end]),
        4 => random.fill(&mut bytes[at..]),
        5 => bytes.copy_within(at..end, random.usize(..=length - (end - at))),
        6 => drop(bytes.splice(at..at, stream[at..length.min(at + 16)].iter().copied())),
        _ => bytes[at] ^= 1 << random.u32(..8),
    }
    bytes
}

fn by_zlib(stream: &[u8], length: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length + 1);
    let status = Decompress::new(true).decompress_vec(stream, &mut bytes, FlushDecompress::Finish);
    (status.ok() == Some(Status::StreamEnd) && bytes.len() == length).then_some(bytes)
}

/// Tries mutants of `stream`, which holds `length` bytes. Returns how many were refused.
fn try_mutants(
    backend: Backend,
    context: &gpuwrite::Context,
    random: &mut Rng,
    stream: &[u8],
    length: usize,
) -> usize {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mutants.h5");
    // A valid chunk of ours before each mutant makes the reader send both to the GPU, even in so small a
    // read.
    samples::write_flat(context, &path, DType::UInt8, Codec::Deflate, &vec![7; length], length);
    let ours = reading::chunks(&path, "x").remove(0);
    let mutants: Vec<Vec<u8>> = (0..24).map(|_| mutant(random, stream)).collect();
    samples::store_chunks(
        &path,
        length,
        &mutants.iter().flat_map(|bytes| [ours.clone(), bytes.clone()]).collect::<Vec<_>>(),
    );

    let reader = Reader::open(context, &path).unwrap();
    let is_refused = |&(index, mutant): &(usize, &Vec<u8>)| {
        let (start, case) = ((2 * index * length) as u64, format!("mutant {index} of {length} bytes"));
        let (outcome, found) = read_box(backend, &reader, "x", (&[start], &[2 * length as u64], &[1]), 0);
        match (outcome, by_zlib(mutant, length)) {
            (Ok(took), Some(expected)) => {
                assert_eq!(took.cpu, 0, "{case}");
                assert!(took.segments == 1 || has_same_framing(mutant, stream), "{case}");
                assert_same(&found[length..], &expected, &case);
            }
            // libdeflate lets a few faults in a header pass, but not a wrong checksum.
            (Ok(took), None) => {
                assert_eq!(took.cpu, 1, "{case}");
                assert_same(&found[length..], &by_zlib(stream, length).unwrap(), &case);
            }
            (Err(error), expected) => {
                assert!(expected.is_none(), "{case}: {error}");
                assert!(
                    error.to_string().contains(&format!("[{}]", start + length as u64)),
                    "{case}: {error}"
                );
                assert!(found[length..].iter().all(|&byte| byte == UNTOUCHED), "{case}");
                return true;
            }
        }
        false
    };
    mutants.iter().enumerate().filter(is_refused).count()
}

/// Returns whether the framing at both ends is unchanged. `verify` relies on no other stream being decoded by
/// segments.
fn has_same_framing(mutant: &[u8], stream: &[u8]) -> bool {
    let ends =
        |bytes: &[u8]| (bytes.len(), bytes.first_chunk::<32>().copied(), bytes.last_chunk::<20>().copied());
    ends(mutant) == ends(stream)
}

/// `encode` makes a stream of some bytes.
fn fuzz(backend: Backend, seed: u64, mut encode: impl FnMut(&gpuwrite::Context, &mut Rng, &[u8]) -> Vec<u8>) {
    let rounds = times() * if backend == Backend::Gpu { 40 } else { 10 };
    let (context, mut random) = (backend.context(SingleProcess, 64 << 20), Rng::with_seed(seed));
    let mut refused = 0;
    for round in 0..rounds {
        let length = random.usize(if round % 5 == 4 { 32_000..70_000 } else { 1..3000 });
        let bytes = mixture(&mut random, length);
        let stream = encode(&context, &mut random, &bytes);
        refused += try_mutants(backend, &context, &mut random, &stream, length);
    }
    assert!((12 * rounds..24 * rounds).contains(&refused), "{refused} were refused");
}

fn damage_to_our_streams_is_never_a_wrong_value(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("sound.h5");
    fuzz(backend, 1, |context, random, bytes| {
        if bytes.len() > 1500 && random.bool() {
            return samples::with_our_framing(bytes, Zlib::USUAL);
        }
        samples::write_flat(context, &path, DType::UInt8, Codec::Deflate, bytes, bytes.len());
        reading::chunks(&path, "x").remove(0)
    });
}

fn damage_to_other_streams_is_never_a_wrong_value(backend: Backend) {
    fuzz(backend, 2, |_, random, bytes| Zlib::any(random).compress(bytes));
}
