//! Chunks that are larger than the working memory allows.

use std::path::Path;

use gpuwrite::{
    Block, Codec, Context, DType, DatasetSpec, File, FileOptions, Kind, Mode, Reader, Rounding, SingleProcess,
};

use crate::backend::Backend;
use crate::ranks::on_ranks;
use crate::reading::{self, assert_same};

on_every_backend!(
    large_chunks_keep_every_value_through_partial_writes_and_appends,
    large_chunks_have_steps_rounding_and_statistics
);

const MEMORY: u64 = 1 << 20;

/// Returns a dataset's values. An HDF5 file is read with HDF5 itself.
pub fn values(path: &Path, name: &str) -> Vec<u8> {
    if path.is_file() {
        return reading::values(path, name);
    }
    let reader = Reader::open(&Backend::CpuBesideGpu.context(SingleProcess, 1 << 26), path).unwrap();
    bytemuck::cast_slice(&reader.read_all::<f32>(&reader.dataset(name).unwrap()).unwrap()).to_vec()
}

fn append(context: &Context, path: &Path) -> File {
    let mut options = FileOptions::default();
    (options.mode, options.sync) = (Mode::Append, false);
    File::create(context, path, &options).unwrap()
}

fn large_chunks_keep_every_value_through_partial_writes_and_appends(backend: Backend) {
    // No sub-chunk divides the second chunk's rows, and the shapes end within chunks.
    let cases = [
        ([200, 431], [150, 307], Codec::Deflate),
        ([2, 60_000], [1, 45_007], Codec::Deflate),
        ([230, 310], [211, 300], Codec::None),
    ];
    let directory = tempfile::tempdir().unwrap();
    for (number, (shape, chunk, codec)) in cases.into_iter().enumerate() {
        for ending in ["h5", "zarr"] {
            let path = directory.path().join(format!("{number}.{ending}"));
            let spec =
                DatasetSpec::new("x", &shape, DType::Float32).chunks(&chunk).codec(codec).fill_value(-1);
            let mut models = on_ranks(number + 1, |rank, group| {
                let (context, ranks) = (backend.context(group, MEMORY), number as u64 + 1);
                let (mut random, mut model) =
                    (fastrand::Rng::with_seed(3), vec![-1f32; (shape[0] * shape[1]) as usize]);
                for job in 0..2 {
                    let mut file = append(&context, &path);
                    let dataset = file.create_dataset(&spec).unwrap();
                    for write in 0..3 {
                        let start = shape.map(|length| random.u64(0..length / 2));
                        let end = shape.map(|length| random.u64(length / 2 + 1..=length));
                        for row in start[0]..end[0] {
                            let value =
                                || if (job, write) == (1, 1) { -1.0 } else { f32::from(random.u8(..)) };
                            model[(row * shape[1]) as usize..][start[1] as usize..end[1] as usize]
                                .fill_with(value);
                        }
                        let cut = |rank: u64| start[1] + (end[1] - start[1]) * rank / ranks;
                        let (offset, width) =
                            ([start[0], cut(rank as u64)], cut(rank as u64 + 1) - cut(rank as u64));
                        let array = backend.array(bytemuck::cast_slice(&model));
                        let first = array.at(4 * (offset[0] * shape[1] + offset[1]) as usize);
                        // SAFETY: the array has the whole dataset, and outlives the write.
                        let block =
                            unsafe { Block::from_pointer(first, &offset, &[end[0] - start[0], width]) };
                        file.write(dataset, &[block.strides(&[shape[1] as i64, 1])]).unwrap();
                        if (job, write) == (0, 1) {
                            file.flush().unwrap();
                        }
                    }
                    let chunks = file.close().unwrap().datasets.remove(0).chunks.unwrap();
                    assert_eq!(chunks == chunk, ending == "h5");
                }
                model
            });
            assert_same(&values(&path, "x"), bytemuck::cast_slice(&models.remove(0)), &format!("{path:?}"));
        }
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 2 * cases.len());
}

fn large_chunks_have_steps_rounding_and_statistics(backend: Backend) {
    let (directory, context) = (tempfile::tempdir().unwrap(), backend.context(SingleProcess, MEMORY));
    for ending in ["h5", "zarr"] {
        let path = directory.path().join(format!("out.{ending}"));
        let mut file = append(&context, &path);
        let spec = DatasetSpec::new("x", &[100_000], DType::Float32)
            .kind(Kind::Steps)
            .rounding(Rounding::KeepBits(1));
        let large = file.create_dataset(&spec.chunks(&[50_000])).unwrap();
        let small =
            file.create_dataset(&DatasetSpec::new("y", &[2], DType::Float32).kind(Kind::Steps)).unwrap();
        for (step, value) in [2.25f32, 8.5].into_iter().enumerate() {
            file.begin_step(step as f64).unwrap();
            let half = [vec![0.0; 50_000], vec![value; 50_000]].concat();
            file.write_batch(&[
                (large, Block::new(&half, &[0], &[100_000])),
                (small, Block::new(&[value; 2], &[0], &[2])),
            ])
            .unwrap();
            file.end_step().unwrap();
        }
        assert_eq!(file.close().unwrap().datasets[0].max_error, 0.5);
        let expected = [0f32, 2.0, 0.0, 8.0].map(|value| vec![value; 50_000]).concat();
        assert_same(&values(&path, "x"), bytemuck::cast_slice(&expected), ending);
        assert_same(&values(&path, "y"), bytemuck::cast_slice(&[2.25f32, 2.25, 8.5, 8.5]), ending);

        let reader = Reader::open(&context, &path).unwrap();
        let dataset = reader.dataset("x").unwrap();
        assert_eq!(dataset.shards().or(dataset.chunks()), Some(&[1, 50_000][..]));
        let matching = reader.chunks_matching(&dataset, 7.0..=9.0).unwrap();
        assert_eq!(matching.iter().map(|chunk| chunk.shape()[1]).sum::<u64>(), 50_000, "{ending}");
        assert!(matching.iter().all(|chunk| chunk.offset()[0] == 1 && chunk.range() == Some((8.0, 8.0))));
    }
}
