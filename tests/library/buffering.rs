//! Chunks that are written a part at a time.

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, File, Kind, Rounding, SingleProcess};
use gpuwrite_core::layout::Region;

use crate::backend::Backend;
use crate::ranks::on_ranks;
use crate::steps::{appending, numbers};

on_every_backend!(later_writes_win_in_any_order_of_known_writes, slices_make_the_file_of_one_call);

const SHAPE: [u64; 2] = [12, 15];

/// Returns a box that is cut into blocks, each with its rank.
fn random_write(random: &mut Rng, ranks: usize) -> Vec<(usize, Region)> {
    let bounds = SHAPE.map(|length| {
        let start = random.u64(..length);
        if random.u8(..4) == 0 { (0, length) } else { (start, random.u64(start + 1..=length)) }
    });
    let mut blocks = vec![Region::from_bounds(2, |axis| bounds[axis])];
    for _ in 0..random.usize(..4) {
        let block = blocks.swap_remove(random.usize(..blocks.len()));
        let axis = random.usize(..2);
        let cut = random.u64(block.start[axis]..=block.end(axis));
        blocks.extend([block.along(axis, block.start[axis]..cut), block.along(axis, cut..block.end(axis))]);
    }
    blocks.into_iter().map(|block| (random.usize(..ranks), block)).collect()
}

/// A few writes come again and again, so their plans are reused while other ranks keep other pieces.
fn later_writes_win_in_any_order_of_known_writes(backend: Backend) {
    for (seed, ranks) in [(1, 1), (2, 2), (3, 3), (4, 3), (5, 4)] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("parts.h5");
        let models = on_ranks(ranks, |rank, group| {
            let mut random = Rng::with_seed(seed);
            let writes: Vec<_> = (0..5).map(|_| random_write(&mut random, ranks)).collect();
            let mut file = File::create(&backend.context(group, 1 << 26), &path, &appending()).unwrap();
            let datasets = ["a", "b"].map(|name| {
                let spec = DatasetSpec::new(name, &SHAPE, DType::UInt32).kind(Kind::Steps).chunks(&[4, 6]);
                file.create_dataset(&spec.codec(Codec::None)).unwrap()
            });
            let mut models = [Vec::new(), Vec::new()];
            let mut arrays = Vec::new();
            for step in 0..8 {
                file.begin_step(step.into()).unwrap();
                let mut now = [[0u32; (SHAPE[0] * SHAPE[1]) as usize]; 2];
                for _ in 0..random.usize(1..8) {
                    let write = &writes[random.usize(..writes.len())];
                    let mut blocks = Vec::new();
                    for &which in [&[0, 1][..], &[0, 1], &[0], &[1]][random.usize(..4)] {
                        for &(holder, region) in write {
                            let values = Vec::from_iter(region.points().map(|_| random.u32(1..)));
                            for (at, &value) in region.points().zip(&values) {
                                now[which][(at[0] * SHAPE[1] + at[1]) as usize] = value;
                            }
                            if holder == rank {
                                let array = backend.array(bytemuck::cast_slice(&values));
                                // SAFETY: the array has the block's elements, and outlives the file.
                                let block =
                                    unsafe { Block::from_pointer(array.at(0), &region.start, &region.shape) };
                                blocks.push((datasets[which], block));
                                arrays.push(array);
                            }
                        }
                    }
                    if seed % 2 == 0 { file.write_batch_async(&blocks) } else { file.write_batch(&blocks) }
                        .unwrap();
                }
                file.end_step().unwrap();
                models.iter_mut().zip(now).for_each(|(model, now)| model.extend(now));
            }
            file.close().unwrap();
            models
        });
        assert_eq!(["a", "b"].map(|name| numbers::<u32>(&path, name)), models[0], "seed {seed}");
    }
}

fn slices_make_the_file_of_one_call(backend: Backend) {
    // The padding of metadata to pages varies from run to run. At this size, it is well within 2% of the file.
    const SIDE: u64 = 72;
    let mut random = Rng::with_seed(9);
    let values = Vec::from_iter((0..SIDE.pow(3)).map(|_| random.f32()));
    let directory = tempfile::tempdir().unwrap();
    let context = backend.context(SingleProcess, 1 << 28);
    let array = backend.array(bytemuck::cast_slice(&values));
    let strides = [SIDE * SIDE, SIDE, 1];
    for (kind, axis) in [(Kind::Steps, 0), (Kind::Steps, 2), (Kind::Particles, 0)] {
        let [whole, sliced] = [SIDE, 1].map(|thickness| {
            let path = directory.path().join(format!("{kind:?}-{axis}-{thickness}.h5"));
            let mut file = File::create(&context, &path, &appending()).unwrap();
            let spec = DatasetSpec::new("u", &[SIDE; 3], DType::Float32).kind(kind).chunks(&[16, SIDE, SIDE]);
            let dataset = file.create_dataset(&spec.rounding(Rounding::AbsError(1e-4))).unwrap();
            file.begin_step(0.0).unwrap();
            for start in (0..SIDE).step_by(thickness as usize) {
                let mut offset = [0; 3];
                let mut shape = [SIDE; 3];
                offset[axis] = if kind == Kind::Particles { 0 } else { start };
                shape[axis] = thickness;
                // SAFETY: the array has the slice.
                let block = unsafe {
                    Block::from_pointer(array.at(4 * (start * strides[axis]) as usize), &offset, &shape)
                };
                file.write(dataset, &[block.strides(&strides.map(|stride| stride as i64))]).unwrap();
            }
            file.end_step().unwrap();
            let max_error = file.close().unwrap().datasets[0].max_error;
            (std::fs::metadata(&path).unwrap().len(), max_error, numbers::<u32>(&path, "u"))
        });
        assert!(
            sliced.0 <= whole.0 + whole.0 / 50,
            "{kind:?} along {axis}: {} bytes for {}",
            sliced.0,
            whole.0
        );
        assert!((sliced.1, sliced.2) == (whole.1, whole.2), "{kind:?} along {axis}");
    }
}

#[test]
fn pieces_beyond_the_budget_are_written_and_read_back() {
    const ROWS: u64 = 24;
    const COLUMNS: u64 = 8192;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tight.h5");
    let values = Vec::from_iter(1..=ROWS * COLUMNS);
    let reports = on_ranks(2, |rank, group| {
        let mut file = File::create(&Backend::Cpu.context(group, 1 << 20), &path, &appending()).unwrap();
        let spec =
            DatasetSpec::new("u", &[ROWS, COLUMNS], DType::UInt64).chunks(&[ROWS, 256]).codec(Codec::None);
        let dataset = file.create_dataset(&spec).unwrap();
        for row in 0..ROWS {
            let block =
                Block::new(&values[(row * COLUMNS) as usize..][..COLUMNS as usize], &[row, 0], &[1, COLUMNS]);
            file.write(dataset, &Vec::from_iter((row as usize % 2 == rank).then_some(block))).unwrap();
        }
        file.close().unwrap()
    });
    assert!(numbers::<u64>(&path, "u") == values);
    assert!(reports[0].bytes_out > reports[0].bytes_in * 3 / 2, "no chunk was written twice");
}
