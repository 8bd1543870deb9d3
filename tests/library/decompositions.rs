//! Whatever the shapes, types, blocks and layouts in memory, the file holds what a plain array would.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, File, FileOptions, SingleProcess};

use crate::backend::{Array, Backend};
use crate::ranks::on_ranks;
use crate::reading::{self, assert_same};

on_every_backend!(
    small_random_cases,
    large_random_cases,
    uneven_rows_of_many_variables,
    a_chunk_rewritten_at_the_same_size_has_the_new_values,
    a_stored_chunk_can_become_all_fill,
);

const TYPES: [DType; 7] = [
    DType::Int8,
    DType::UInt16,
    DType::Float32,
    DType::Int32,
    DType::Float64,
    DType::Complex64,
    DType::Complex128,
];

/// A box of a dataset, and the rank that holds it.
#[derive(Clone, Debug)]
struct Part {
    offset: Vec<u64>,
    shape: Vec<u64>,
    rank: usize,
}

impl Part {
    /// Returns each element's position in the part, in C order.
    fn positions(&self) -> impl Iterator<Item = Vec<u64>> {
        (0..self.shape.iter().product()).map(|mut index: u64| {
            let mut position = self.shape.clone();
            for at in position.iter_mut().rev() {
                (*at, index) = (index % *at, index / *at);
            }
            position
        })
    }

    fn index_in(&self, shape: &[u64], position: &[u64]) -> usize {
        (0..shape.len()).fold(0, |index, axis| index * shape[axis] + self.offset[axis] + position[axis])
            as usize
    }
}

/// Makes one write: parts that do not overlap and may leave holes, and the values of the whole dataset.
fn random_write(random: &mut Rng, shape: &[u64], size: usize, ranks: usize) -> (Vec<Part>, Vec<u8>) {
    let mut parts = vec![Part { offset: vec![0; shape.len()], shape: shape.to_vec(), rank: 0 }];
    for _ in 0..if shape.is_empty() { 0 } else { random.usize(..9) } {
        let (index, axis) = (random.usize(..parts.len()), random.usize(..shape.len()));
        let mut rest = parts[index].clone();
        let cut = random.u64(..=rest.shape[axis]);
        parts[index].shape[axis] = cut;
        (rest.offset[axis], rest.shape[axis]) = (rest.offset[axis] + cut, rest.shape[axis] - cut);
        parts.push(rest);
    }
    parts.retain(|_| random.u8(..6) > 0);
    parts.iter_mut().for_each(|part| part.rank = random.usize(..ranks));

    let (elements, mut values) = (shape.iter().product::<u64>() as usize, Vec::new());
    while values.len() < elements * size {
        let (kind, length) = (random.u8(..3), random.usize(1..=elements.div_ceil(3)) * size);
        values.extend((0..length).map(|i| [0, random.u8(..), random.u8(..=(i % size) as u8)][kind as usize]));
    }
    (parts, values)
}

/// Lays a part out in a random way: axes in any order and direction, with ghost cells, at any address.
fn lay_out(
    random: &mut Rng,
    backend: Backend,
    part: &Part,
    shape: &[u64],
    size: usize,
    values: &[u8],
) -> (Array, usize, Vec<i64>) {
    let mut axes: Vec<usize> = (0..shape.len()).rev().collect();
    let plain = random.bool();
    if !plain && random.bool() {
        random.shuffle(&mut axes);
    }
    let (mut strides, mut first, mut length) = (vec![0; shape.len()], 0, 1);
    for axis in axes {
        let ghosts = if plain || shape.len() > 4 { 0 } else { random.i64(0..3) };
        let extent = part.shape[axis] as i64 + 2 * ghosts;
        let backwards = !plain && random.u8(..8) == 0;
        strides[axis] = if backwards { -length } else { length };
        first += length * if backwards { (extent - 1 - ghosts).max(0) } else { ghosts };
        length *= extent.max(1);
    }
    let skew = if random.u8(..4) == 0 { random.usize(..32) } else { 0 };
    let mut bytes = vec![0xdd; skew + length as usize * size];
    for position in part.positions() {
        let at = first + position.iter().zip(&strides).map(|(&at, stride)| at as i64 * stride).sum::<i64>();
        bytes[skew + at as usize * size..][..size]
            .copy_from_slice(&values[part.index_in(shape, &position) * size..][..size]);
    }
    let array = if random.u8(..4) == 0 { Array::Host(bytes) } else { backend.array(&bytes) };
    (array, skew + first as usize * size, strides)
}

fn random_case(backend: Backend, seed: u64, elements: f64) {
    random_case_among(
        &[Codec::None, Codec::Deflate, Codec::Deflate, Codec::Deflate],
        backend,
        seed,
        elements,
    );
}

pub fn random_case_among(codecs: &[Codec], backend: Backend, seed: u64, elements: f64) {
    let mut random = Rng::with_seed(seed);
    let ndim = [0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 8][random.usize(..13)];
    let side = elements.powf(1.0 / ndim.max(1) as f64) as u64 + 1;
    let shape: Vec<u64> =
        (0..ndim).map(|_| if random.u8(..60) == 0 { 0 } else { random.u64(side / 2..=side) }).collect();
    let chunks: Vec<u64> =
        shape.iter().map(|&n| if random.bool() { n + 1 } else { random.u64(n / 4..=n) }.max(1)).collect();
    let (dtype, ranks) = (TYPES[random.usize(..TYPES.len())], random.usize(1..=5));
    let codec = codecs[random.usize(..codecs.len())];
    let size = dtype.size();
    // The memory is near the least that works, so that there are many rounds.
    let memory = (8 * chunks.iter().product::<u64>() * size as u64 + (1 << 20)) << random.u32(..3);
    let memory = backend.memory_for(codec, memory);
    let writes: Vec<_> =
        (0..random.usize(1..=3)).map(|_| random_write(&mut random, &shape, size, ranks)).collect();
    let case = format!("seed {seed}: {dtype} {shape:?} in {chunks:?}, {codec:?}, {ranks} ranks");

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("case.h5");
    let reports = on_ranks(ranks, |rank, group| {
        let mut random = Rng::with_seed(seed << 8 | rank as u64);
        let mut file = File::create(&backend.context(group, memory), &path, &FileOptions::default()).unwrap();
        let dataset = file
            .create_dataset(&DatasetSpec::new("x", &shape, dtype).chunks(&chunks).codec(codec))
            .expect(&case);
        for (parts, values) in &writes {
            let mine = parts.iter().filter(|part| part.rank == rank);
            let arrays: Vec<_> =
                mine.map(|part| (part, lay_out(&mut random, backend, part, &shape, size, values))).collect();
            let blocks = arrays.iter().map(|(part, (array, first, strides))| {
                // SAFETY: `lay_out` made the array for these strides, and it outlives the write.
                unsafe { Block::from_pointer(array.at(*first), &part.offset, &part.shape) }.strides(strides)
            });
            file.write(dataset, &blocks.collect::<Vec<_>>()).expect(&case);
        }
        file.close().expect(&case)
    });

    let mut expected = vec![0; shape.iter().product::<u64>() as usize * size];
    let mut ever_held_a_value = HashSet::new();
    let mut chunks_of_values = HashMap::new();
    for (parts, values) in &writes {
        for (part, position) in
            parts.iter().flat_map(|part| part.positions().map(move |position| (part, position)))
        {
            let element =
                part.index_in(&shape, &position) * size..(part.index_in(&shape, &position) + 1) * size;
            expected[element.clone()].copy_from_slice(&values[element.clone()]);
            chunks_of_values.remove(&element.start);
            if ndim > 0 && values[element.clone()].iter().any(|&byte| byte != 0) {
                let chunk =
                    Vec::from_iter((0..ndim).map(|axis| (part.offset[axis] + position[axis]) / chunks[axis]));
                ever_held_a_value.insert(chunk.clone());
                chunks_of_values.insert(element.start, chunk);
            }
        }
    }
    assert_same(&reading::values(&path, "x"), &expected, &case);
    // A chunk whose values were overwritten with zeros while they were buffered is never stored.
    let holds_a_value: HashSet<_> = chunks_of_values.into_values().collect();
    let stored = reports[ranks - 1].datasets[0].chunks_stored as usize;
    assert!((holds_a_value.len()..=ever_held_a_value.len()).contains(&stored), "{case}: {stored} chunks");
}

fn small_random_cases(backend: Backend) {
    (0..150).for_each(|seed| random_case(backend, seed, 600.0));
}

fn large_random_cases(backend: Backend) {
    (1000..1040).for_each(|seed| random_case(backend, seed, 150_000.0));
}

fn uneven_rows_of_many_variables(backend: Backend) {
    const FIRST_ROWS: [u64; 5] = [0, 3, 7, 7, 9];
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rows.h5");
    let values = |variable: u64, rows: std::ops::Range<u64>| {
        (rows.start * 50..rows.end * 50).map(move |i| (i * variable + 1) as f32)
    };
    let reports = on_ranks(4, |rank, group| {
        let mut file =
            File::create(&backend.context(group, 8 << 20), &path, &FileOptions::default()).unwrap();
        let rows = FIRST_ROWS[rank]..FIRST_ROWS[rank + 1];
        for variable in 0..80 {
            let spec = DatasetSpec::new(&format!("v{variable}"), &[9, 50], DType::Float32).chunks(&[2, 50]);
            let dataset = file.create_dataset(&spec).unwrap();
            let mine: Vec<f32> = values(variable, rows.clone()).collect();
            file.write(dataset, &[Block::new(&mine, &[rows.start, 0], &[rows.end - rows.start, 50])])
                .unwrap();
        }
        file.close().unwrap()
    });
    for variable in 0..80 {
        let expected: Vec<f32> = values(variable, 0..9).collect();
        assert_same(
            &reading::values(&path, &format!("v{variable}")),
            bytemuck::cast_slice(&expected),
            "rows",
        );
    }
    assert!(reports[0].datasets.iter().all(|dataset| dataset.chunks_stored == 5));
}

/// Writes each of `versions` over the last, with either codec, and checks that the last remains.
fn rewrite(backend: Backend, versions: &[Vec<u8>]) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("rewritten.h5");
    let mut file =
        File::create(&backend.context(SingleProcess, 8 << 20), &path, &FileOptions::default()).unwrap();
    let cases = [
        ("a", Codec::Deflate, 1000),
        ("b", Codec::None, 1000),
        ("c", Codec::Deflate, 4000),
        ("d", Codec::None, 4000),
    ];
    for (name, codec, chunk) in cases {
        let spec = DatasetSpec::new(name, &[4000], DType::UInt8).chunks(&[chunk]).codec(codec).fill_value(5);
        let dataset = file.create_dataset(&spec).unwrap();
        versions.iter().for_each(|values| file.write(dataset, &[Block::new(values, &[0], &[4000])]).unwrap());
    }
    file.close().unwrap();
    for (name, ..) in cases {
        assert_same(&reading::values(&path, name), versions.last().unwrap(), name);
    }
}

fn a_chunk_rewritten_at_the_same_size_has_the_new_values(backend: Backend) {
    let mut random = Rng::with_seed(8);
    rewrite(backend, &[(); 3].map(|()| (0..4000).map(|_| random.u8(..)).collect()));
}

fn a_stored_chunk_can_become_all_fill(backend: Backend) {
    rewrite(backend, &[vec![1; 4000], vec![5; 4000]]);
}
