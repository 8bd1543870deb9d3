//! Blocks that are compressed separately from the file that they go to.

use gpuwrite::{
    Block, Codec, Compressed, DType, DatasetSpec, ErrorKind, File, FileOptions, Kind, Recipe, Rounding,
    SingleProcess,
};

use crate::backend::Backend;
use crate::ranks::on_ranks;
use crate::reading::assert_same;
use crate::sub_chunks::values;

on_every_backend!(blocks_in_any_order_and_repeated_give_what_a_write_does);

const SHAPE: [u64; 2] = [190, 250];

fn blocks_in_any_order_and_repeated_give_what_a_write_does(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    // The first rows hold only the fill value.
    let field: Vec<f32> =
        (0..SHAPE[0] * SHAPE[1]).map(|at| if at < 9000 { 7.0 } else { random.f32() }).collect();
    let (rows, columns) = ([0, 30, 64, 65, 190], [0, 100, 133, 250]);
    let mut boxes: Vec<_> = rows
        .windows(2)
        .flat_map(|y| columns.windows(2).map(|x| ([y[0], x[0]], [y[1] - y[0], x[1] - x[0]])))
        .collect();
    random.shuffle(&mut boxes);
    let spec = |name: &str| {
        DatasetSpec::new(name, &SHAPE, DType::Float32).fill_value(7).rounding(Rounding::KeepBits(9))
    };
    let specs = [
        spec("small").chunks(&[32, 50]),
        spec("plain").chunks(&[32, 50]).codec(Codec::None).kind(Kind::Steps),
        spec("large").chunks(&SHAPE),
    ];
    for (ending, ranks) in [("h5", 1), ("zarr", 2)] {
        let path = directory.path().join(format!("out.{ending}"));
        on_ranks(ranks, |rank, group| {
            let mut file =
                File::create(&backend.context(group, 1 << 20), &path, &FileOptions::default()).unwrap();
            let (worker, array) =
                (backend.context(SingleProcess, 1 << 20), backend.array(bytemuck::cast_slice(&field)));
            let direct = file.create_dataset(&spec("direct")).unwrap();
            file.write(direct, &[Block::new(&field, &[0, 0], &SHAPE)][rank..]).unwrap();
            file.begin_step(0.0).unwrap();
            for spec in &specs {
                let dataset = file.create_dataset(spec).unwrap();
                let recipe = Recipe::from_bytes(&file.recipe(dataset).unwrap().to_bytes()).unwrap();
                let compress = |(offset, shape): &([u64; 2], [u64; 2])| {
                    // SAFETY: the array has the whole dataset, and outlives the call.
                    let block = unsafe {
                        Block::from_pointer(
                            array.at(4 * (offset[0] * SHAPE[1] + offset[1]) as usize),
                            offset,
                            shape,
                        )
                    };
                    let sent = worker.compress(&recipe, &block.strides(&[SHAPE[1] as i64, 1])).unwrap();
                    Compressed::from_bytes(sent.as_bytes().to_vec()).unwrap()
                };
                let mine: Vec<Compressed> = boxes.iter().skip(rank).step_by(ranks).map(compress).collect();
                for blocks in [&mine[..1], &[&mine[1..4], &mine[..2]].concat(), &mine[3..]] {
                    file.write_compressed(dataset, blocks).unwrap();
                }
            }
            file.end_step().unwrap();
            let report = file.close().unwrap();
            assert!(report.datasets.iter().all(|dataset| dataset.max_error == report.datasets[0].max_error));
        });
        for name in ["small", "plain", "large"] {
            assert_same(&values(&path, name), &values(&path, "direct"), &format!("{name} in {ending}"));
        }
    }
}

#[test]
fn blocks_that_are_damaged_or_misplaced_are_refused() {
    let (directory, context) =
        (tempfile::tempdir().unwrap(), Backend::CpuBesideGpu.context(SingleProcess, 1 << 20));
    let path = directory.path().join("out.zarr");
    let mut file = File::create(&context, &path, &FileOptions::default()).unwrap();
    let mut define =
        |name, shape: &[u64]| file.create_dataset(&DatasetSpec::new(name, shape, DType::Float32)).unwrap();
    let [x, y, scalar] = [define("x", &[4]), define("y", &[4]), define("scalar", &[])];
    let recipe = file.recipe(x).unwrap();
    let compress = |at: u64| context.compress(&recipe, &Block::new(&[1f32; 3], &[at], &[3]));
    let (first, second) = (compress(0).unwrap(), compress(1).unwrap());
    let bytes = first.as_bytes();
    let refusals = [
        (compress(2).map(drop), "does not lie inside"),
        (file.recipe(scalar).map(drop), "write them directly"),
        (file.write_compressed(y, std::slice::from_ref(&first)), "for another dataset"),
        (file.write_compressed(x, &[first.clone(), second]), "overlap"),
        (Compressed::from_bytes(bytes[1..].to_vec()).map(drop), "lost or gained"),
        (Compressed::from_bytes(bytes[..bytes.len() - 1].to_vec()).map(drop), "damaged"),
        (Recipe::from_bytes(bytes).map(drop), "not the bytes of a recipe"),
    ];
    for (outcome, words) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    file.close().unwrap();
    assert_eq!(values(&path, "x"), [0; 16]);
}

#[test]
fn a_file_that_is_dropped_with_writes_under_way_leaves_its_name_free() {
    let (directory, context) =
        (tempfile::tempdir().unwrap(), Backend::CpuBesideGpu.context(SingleProcess, 1 << 28));
    let (spec, ones) =
        (DatasetSpec::new("x", &[1 << 22], DType::UInt8).codec(Codec::None), vec![1u8; 1 << 22]);
    for name in ["out.h5", "out.zarr"] {
        let mut file = File::create(&context, directory.path().join(name), &FileOptions::default()).unwrap();
        let dataset = file.create_dataset(&spec).unwrap();
        let block =
            context.compress(&file.recipe(dataset).unwrap(), &Block::new(&ones, &[0], &[1 << 22])).unwrap();
        (0..8).for_each(|_| file.write_compressed(dataset, std::slice::from_ref(&block)).unwrap());
        drop(file);
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}
