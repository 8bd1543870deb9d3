//! The predictor's kernels, against the CPU's codec. GPUWRITE_FUZZ multiplies the number of cases.

use std::path::Path;

use fastrand::Rng;
use gpuwrite::{
    Block, Context, DType, DatasetSpec, Destination, File, Reader, Report, Rounding, SingleProcess,
};

use super::fields::{self, Field, floats};
use super::fuzz::{mutant, times};
use super::samples::{self, overwriting};
use super::{Took, UNTOUCHED, many, read_all, read_box};
use crate::backend::Backend;
use crate::reading::{self, assert_same};

on_gpus!(
    any_field_comes_back_the_same_from_either_encoder_and_decoder,
    residuals_that_the_samples_miss_still_fit,
    chunks_from_the_cpu_are_decoded_on_the_gpu,
    damage_is_treated_as_the_cpu_treats_it
);

const HEADER_BYTES: usize = 96;

/// Writes the fields in one call. Every second one has ghost cells along its fastest axis.
fn write(backend: Backend, path: &Path, fields: &[Field], predictor: bool) -> Report {
    let mut file = File::create(&backend.context(SingleProcess, 1 << 30), path, &overwriting()).unwrap();
    let mut arrays = Vec::new();
    let mut items = Vec::new();
    for (index, Field { spec, shape, dtype, bytes, .. }) in fields.iter().enumerate() {
        let (ghosts, row) = (index % 2 * 3, shape[shape.len() - 1] as usize);
        let ghost_bytes = vec![0x7f; ghosts * dtype.size()];
        let rows = bytes.chunks(row * dtype.size()).flat_map(|row| [&ghost_bytes, row].concat());
        arrays.push(backend.array(&rows.collect::<Vec<_>>()));
        let mut strides = vec![1, (row + ghosts) as i64];
        strides.extend(shape.iter().rev().skip(1).scan(strides[1], |stride, &length| {
            *stride *= length as i64;
            Some(*stride)
        }));
        strides.truncate(shape.len());
        strides.reverse();
        // SAFETY: the array has these rows after their ghost cells, and outlives the write.
        let block =
            unsafe { Block::from_pointer(arrays[index].at(ghost_bytes.len()), &vec![0; shape.len()], shape) };
        items.push((
            file.create_dataset(&spec.clone().predictor(predictor)).unwrap(),
            block.strides(&strides),
        ));
    }
    file.write_batch(&items).unwrap();
    file.close().unwrap()
}

fn on_host(reader: &Reader, name: &str, offset: &[u64], shape: &[u64]) -> gpuwrite::Result<Vec<u8>> {
    let dataset = reader.dataset(name)?;
    let mut bytes = vec![0; shape.iter().product::<u64>() as usize * dataset.dtype().unwrap().size()];
    reader.read(&dataset, &[Destination::from_bytes(&mut bytes, offset, shape)])?;
    Ok(bytes)
}

fn assert_within_bound(field: &Field, found: &[u8], case: &str) {
    let Some(rounding) = field.rounding else { return assert_same(found, &field.bytes, case) };
    for (found, given) in floats(field.dtype, found).into_iter().zip(floats(field.dtype, &field.bytes)) {
        let bound = match rounding {
            Rounding::AbsError(error) => error,
            _ => given.abs() / 128.0,
        };
        let is_same = found.to_bits() == given.to_bits();
        assert!(
            is_same || (given != 0.0 && (found - given).abs() <= bound),
            "{case}: {given} became {found}"
        );
    }
}

fn stored_bytes(path: &Path, name: &str) -> Vec<usize> {
    reading::chunks(path, name).iter().map(Vec::len).collect()
}

fn check_fields(backend: Backend, fields: &[Field], seed: u64) {
    let directory = tempfile::tempdir().unwrap();
    let [by_gpu, by_cpu, plain] = ["gpu.h5", "cpu.h5", "plain.h5"].map(|name| directory.path().join(name));
    let reports =
        [write(backend, &by_gpu, fields, true), write(Backend::CpuBesideGpu, &by_cpu, fields, true)];
    write(backend, &plain, fields, false);
    let context = backend.context(SingleProcess, 1 << 30);
    let [gpus, cpus] = [&by_gpu, &by_cpu].map(|path| Reader::open(&context, path).unwrap());

    for (index, field @ Field { name, shape, .. }) in fields.iter().enumerate() {
        let (case, start) = (format!("seed {seed}: {:?}", field.spec), vec![0; shape.len()]);
        let expected = on_host(&cpus, name, &start, shape).unwrap();
        assert_within_bound(field, &expected, &case);
        assert_same(&on_host(&gpus, name, &start, shape).unwrap(), &expected, &case);
        let [on_gpu, on_cpu] = reports.each_ref().map(|report| &report.datasets[index]);
        assert_eq!(on_gpu.max_error, on_cpu.max_error, "{case}");

        let sizes = stored_bytes(&by_gpu, name);
        let (took, found) = read_all(backend, &gpus, name);
        assert_eq!(took.unwrap(), Took { segments: sizes.len(), ..Took::default() }, "{case}");
        assert_same(&found, &expected, &case);

        let unpredicted: usize = stored_bytes(&plain, name).iter().sum();
        // A lattice has other values than the rounding of a plain file, so there the sizes are only close.
        let is_on_lattice = matches!(field.rounding, Some(Rounding::AbsError(_)));
        let allowed = if is_on_lattice { unpredicted / 4 + 512 * sizes.len() } else { 16 * sizes.len() };
        let total: usize = sizes.iter().sum();
        assert!(total <= unpredicted + allowed, "{case}: {total} bytes against {unpredicted}");
    }
}

fn any_field_comes_back_the_same_from_either_encoder_and_decoder(backend: Backend) {
    let (rounds, most) = if backend == Backend::Gpu { (6, 300_000) } else { (1, 80_000) };
    for seed in 0..rounds * times() as u64 {
        let mut random = Rng::with_seed(seed);
        let fields: Vec<Field> = (0..48).map(|index| fields::any(&mut random, index, most)).collect();
        check_fields(backend, &fields, seed);
    }
}

/// Here the symbols and the escapes together would outgrow the chunk, if the samples see only the zeros.
fn residuals_that_the_samples_miss_still_fit(backend: Backend) {
    let mut random = Rng::with_seed(1);
    let field = |index: usize| {
        let (name, count) = (format!("v{index}"), 20_000);
        let mut bytes = vec![0; 4 * count];
        random.fill(&mut bytes[4 * count * (index + 1) / 5..]);
        let rounding = index.is_multiple_of(2).then_some(Rounding::AbsError(1e-30));
        let shape = vec![count as u64];
        let spec = DatasetSpec::new(&name, &shape, DType::Float32).rounding(rounding);
        Field { name, spec, dtype: DType::Float32, shape, rounding, bytes }
    };
    check_fields(backend, &(0..4).map(field).collect::<Vec<_>>(), 1);
}

/// Writes waves with some noise as "x", in `count` chunks of 6 x 20 x 40.
fn write_waves(context: &Context, path: &Path, count: u64, noise: f32) -> Vec<u64> {
    let mut random = Rng::with_seed(count);
    let shape = vec![6 * count, 20, 40];
    let wave =
        |i: u64| ((i % 40) as f32 * 0.2).sin() * ((i / 40) as f32 * 0.1).cos() + noise * random.f32().powi(9);
    let bytes: Vec<u8> = (0..shape.iter().product()).map(wave).flat_map(f32::to_le_bytes).collect();
    let spec =
        DatasetSpec::new("x", &shape, DType::Float32).chunks(&[6, 20, 40]).rounding(Rounding::AbsError(1e-3));
    samples::write(context, path, spec.predictor(true), &shape, &bytes, overwriting());
    shape
}

fn chunks_from_the_cpu_are_decoded_on_the_gpu(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cpu.h5");
    let shape =
        write_waves(&Backend::CpuBesideGpu.context(SingleProcess, 64 << 20), &path, many() as u64, 2.0);
    let reader = Reader::open(&backend.context(SingleProcess, 256 << 20), &path).unwrap();
    let (took, found) = read_all(backend, &reader, "x");
    assert_eq!(took.unwrap(), Took { streams: many(), ..Took::default() });
    assert_same(&found, &on_host(&reader, "x", &[0; 3], &shape).unwrap(), "x");
}

/// Changes one field of the header, and mends the header's checksum, so that the kernels get to see it.
fn with_other_header(random: &mut Rng, chunk: &[u8]) -> Vec<u8> {
    let mut chunk = chunk.to_vec();
    let word = [0, 1, 2, 4, 39, 40, 41, 4096, 4800, 1 << 31, u32::MAX, random.u32(..)][random.usize(..12)];
    match random.u8(..8) {
        0 => chunk[[1, 3][random.usize(..2)]] = [0, 1, 2, 3, 4, 8][random.usize(..6)],
        1 => chunk[8] ^= 1 << random.u32(..8),
        2 => chunk[random.usize(16..36)] = random.u8(..),
        _ => chunk[36 + 4 * random.usize(..6)..][..4].copy_from_slice(&word.to_le_bytes()),
    }
    chunk[12..16].fill(0);
    let sums = chunk[..HEADER_BYTES]
        .iter()
        .fold((1, 0), |(low, high), &byte| (low + u32::from(byte), high + low + u32::from(byte)));
    chunk[12..16].copy_from_slice(&(((sums.1 % 65521) << 16) | (sums.0 % 65521)).to_le_bytes());
    chunk
}

fn damage_is_treated_as_the_cpu_treats_it(backend: Backend) {
    const MUTANTS: u64 = 32;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("mutants.h5");
    let (context, mut random) = (backend.context(SingleProcess, 64 << 20), Rng::with_seed(3));
    let rounds = times() * if backend == Backend::Gpu { 30 } else { 3 };
    let (mut refused, mut on_gpu) = (0, 0);
    for round in 0..rounds {
        write_waves(&context, &path, 1, [0.0, 0.1, 50.0][round % 3]);
        let sound = reading::chunks(&path, "x").remove(0);
        write_waves(&Backend::CpuBesideGpu.context(SingleProcess, 64 << 20), &path, 2 * MUTANTS, 0.0);
        // A sound chunk before each mutant makes the reader send both to the GPU.
        let pair = |_| {
            let change = if random.bool() { mutant } else { with_other_header };
            [sound.clone(), change(&mut random, &sound)]
        };
        samples::replace_chunks(&path, 6, &(0..MUTANTS).flat_map(pair).collect::<Vec<_>>());

        let reader = Reader::open(&context, &path).unwrap();
        for index in 0..MUTANTS {
            let (case, start, shape) =
                (format!("round {round}, mutant {index}"), [12 * index, 0, 0], [12, 20, 40]);
            let (outcome, found) = read_box(backend, &reader, "x", (&start, &shape, &[1; 3]), 0);
            match on_host(&reader, "x", &start, &shape) {
                Ok(expected) => {
                    on_gpu += usize::from(outcome.expect(&case).cpu == 0);
                    assert_same(&found, &expected, &case);
                }
                Err(_) => {
                    assert!(outcome.is_err(), "{case}");
                    assert!(found[found.len() / 2..].iter().all(|&byte| byte == UNTOUCHED), "{case}");
                    refused += 1;
                }
            }
        }
    }
    assert!(refused > 8 * rounds && on_gpu > 4 * rounds, "{refused} were refused, and the GPU took {on_gpu}");
}
