//! Many arrays in one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, File, Group, Kind, Result, Rounding, SingleProcess};

use crate::backend::Backend;
use crate::ranks::on_ranks;
use crate::reading::{self, assert_same};
use crate::steps::appending;

on_every_backend!(
    mixed_arrays_in_one_write_are_as_if_written_one_by_one,
    collectives_do_not_grow_with_the_arrays
);

struct Case {
    spec: DatasetSpec,
    kind: Kind,
    shape: Vec<u64>,
    size: usize,
    bytes: Vec<u8>,
    /// Where each rank's rows start and end.
    cuts: Vec<u64>,
}

fn random_case(random: &mut Rng, index: usize, ranks: usize) -> Case {
    use DType::*;
    let dtype = [UInt8, Int16, Float16, Float32, Int32, Float64, Complex64, Complex128][random.usize(..8)];
    let shape: Vec<u64> = match random.u8(..12) {
        0 => Vec::new(),
        1 => vec![random.u64(30_000..80_000)],
        _ => (0..random.usize(1..4)).map(|_| random.u64(1..14)).collect(),
    };
    let kind =
        [Kind::Fixed, Kind::Steps, Kind::Particles][random.usize(..if shape.is_empty() { 2 } else { 3 })];
    let mut spec = DatasetSpec::new(&format!("v{index}"), &shape, dtype).kind(kind);
    spec = spec.codec(if random.u8(..4) == 0 { Codec::None } else { Codec::Deflate });
    if random.bool() {
        spec = spec
            .chunks(&shape.iter().map(|&length| random.u64(length / 3..=length).max(1)).collect::<Vec<_>>());
    }
    if ![UInt8, Int16, Int32].contains(&dtype) && random.bool() {
        spec = spec.rounding([Rounding::KeepBits(3), Rounding::AbsError(0.5)][random.usize(..2)]);
    }
    let (rows, most) = (shape.first().copied().unwrap_or(1), [0, 3, 255][random.usize(..3)]);
    let bytes =
        (0..shape.iter().product::<u64>() as usize * dtype.size()).map(|_| random.u8(..=most)).collect();
    let mut cuts: Vec<u64> = (1..ranks).map(|_| random.u64(..=rows)).chain([0, rows]).collect();
    cuts.sort_unstable();
    Case { spec, kind, shape, size: dtype.size(), bytes, cuts }
}

fn mixed_arrays_in_one_write_are_as_if_written_one_by_one(backend: Backend) {
    for (seed, ranks, memory) in [(1, 1, 1 << 28), (2, 3, 1 << 28), (3, 4, 12 << 20)] {
        let mut random = Rng::with_seed(seed);
        let cases: Vec<Case> = (0..60).map(|index| random_case(&mut random, index, ranks)).collect();
        let directory = tempfile::tempdir().unwrap();
        let write = |backend: Backend, name: &str, batched: bool| {
            let path = directory.path().join(name);
            let reports = on_ranks(ranks, |rank, group| {
                let mut file = File::create(&backend.context(group, memory), &path, &appending()).unwrap();
                let arrays: Vec<_> = cases.iter().map(|case| backend.array(&case.bytes)).collect();
                let mut items = Vec::new();
                for (case, array) in cases.iter().zip(&arrays) {
                    let (first, end) = (case.cuts[rank], case.cuts[rank + 1]);
                    let (mut offset, mut shape) = (vec![0; case.shape.len()], case.shape.clone());
                    if let (Some(offset), Some(rows)) = (offset.first_mut(), shape.first_mut()) {
                        (*offset, *rows) =
                            (if case.kind == Kind::Particles { 0 } else { first }, end - first);
                    }
                    let skip =
                        first as usize * case.shape.iter().skip(1).product::<u64>() as usize * case.size;
                    // SAFETY: the array has these rows, and outlives the file.
                    let block = unsafe { Block::from_pointer(array.at(skip), &offset, &shape) };
                    items.push((file.create_dataset(&case.spec).unwrap(), (end > first).then_some(block)));
                }
                let mut held: Vec<_> =
                    items.iter().filter_map(|(at, block)| Some((*at, block.clone()?))).collect();
                held.reverse();
                for step in 0..2 {
                    file.begin_step(step.into()).unwrap();
                    match (batched, step) {
                        (true, 0) => file.write_batch(&held).unwrap(),
                        (true, _) => file.write_batch_async(&held).unwrap(),
                        _ => items.iter().for_each(|(at, block)| file.write(*at, block.as_slice()).unwrap()),
                    }
                    file.end_step().unwrap();
                }
                file.close().unwrap()
            });
            (
                path,
                reports[0]
                    .datasets
                    .iter()
                    .map(|found| (found.chunks_stored, found.max_error))
                    .collect::<Vec<_>>(),
            )
        };
        let (batched, single) =
            (write(backend, "batched.h5", true), write(Backend::CpuBesideGpu, "single.h5", false));
        assert_eq!(batched.1, single.1, "seed {seed}");
        for (index, case) in cases.iter().enumerate() {
            let (name, times) = (format!("v{index}"), if case.kind == Kind::Fixed { 1 } else { 2 });
            let exact = (single.1[index].1 == 0.0).then(|| case.bytes.repeat(times));
            let expected = exact.unwrap_or_else(|| reading::values(&single.0, &name));
            assert_same(
                &reading::values(&batched.0, &name),
                &expected,
                &format!("seed {seed}: {:?}", case.spec),
            );
        }
    }
}

/// A communicator of one process that counts its gathers. Every collective decision makes a gather.
struct Counting(Arc<AtomicUsize>);

impl Group for Counting {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        SingleProcess.gather(mine)
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn prefix_sum(&self, _: u64) -> Result<u64> {
        Ok(0)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(outgoing)
    }
}

fn collectives_do_not_grow_with_the_arrays(backend: Backend) {
    let gathers_for = |arrays: usize| {
        let (count, directory) = (Arc::new(AtomicUsize::new(0)), tempfile::tempdir().unwrap());
        let context = backend.context(Counting(count.clone()), 1 << 28);
        let mut file = File::create(&context, directory.path().join("many.h5"), &appending()).unwrap();
        let mut item = |index: usize| {
            // The cases are a whole chunk, part of a chunk, a scalar and particles.
            let (kind, shape, held): (_, &[u64], &[u64]) = [
                (Kind::Steps, &[4][..], &[4][..]),
                (Kind::Steps, &[9], &[4]),
                (Kind::Steps, &[], &[]),
                (Kind::Particles, &[0], &[4]),
            ][index % 4];
            let dataset =
                file.create_dataset(&DatasetSpec::new(&format!("v{index}"), shape, DType::UInt8).kind(kind));
            (
                dataset.unwrap(),
                Block::new(&[1u8; 4][..held.iter().product::<u64>() as usize], &[0][..held.len()], held),
            )
        };
        let items: Vec<_> = (0..arrays).map(&mut item).collect();
        file.begin_step(0.0).unwrap();
        let before = count.load(Ordering::Relaxed);
        file.write_batch(&items).unwrap();
        count.load(Ordering::Relaxed) - before
    };
    assert_eq!(gathers_for(4), gathers_for(200));
}
