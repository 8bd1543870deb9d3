//! Steps and particles over several jobs: the file holds what plain lists would.

use std::path::Path;

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, ErrorKind, File, FileOptions, Kind, Mode, SingleProcess};

use crate::backend::Backend;
use crate::ranks::on_ranks;
use crate::reading::{self, assert_same};

on_every_backend!(random_histories, stream_ordered_writes_beyond_the_budget_keep_their_order);

const ROWS: u64 = 23;
const COLUMNS: u64 = 11;
const FILL: u32 = 7;

pub fn appending() -> FileOptions {
    let mut options = FileOptions::default();
    (options.mode, options.sync) = (Mode::Append, false);
    options
}

pub fn numbers<T: bytemuck::Pod>(path: &Path, name: &str) -> Vec<T> {
    reading::values(path, name).chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

#[derive(Clone)]
struct Step {
    time: f64,
    /// Where each rank's rows of the field start and end. The rows before the first cut are not written.
    cuts: Vec<u64>,
    field: Vec<u32>,
    /// The pairs that each rank has in each of the step's writes.
    particles: Vec<Vec<Vec<u32>>>,
    scalar: Option<u32>,
    then_flush: bool,
}

fn random_step(random: &mut Rng, time: f64, ranks: usize) -> Step {
    let mut cuts: Vec<u64> = (0..ranks).map(|_| random.u64(..=ROWS)).chain([ROWS]).collect();
    cuts.sort_unstable();
    cuts[0] *= u64::from(random.u8(..4) == 0);
    let is_blank = random.u8(..5) == 0;
    let value = |index: u64| if is_blank || index < cuts[0] * COLUMNS { FILL } else { random.u32(..50) };
    let field = (0..ROWS * COLUMNS).map(value).collect();
    let (writes, most) = (random.usize(..3), [1, 3, 40][random.usize(..3)]);
    let mut pairs =
        || (0..2 * random.usize(..most)).map(|_| if is_blank { 0 } else { random.u32(..) }).collect();
    let particles = (0..writes).map(|_| (0..ranks).map(|_| pairs()).collect()).collect();
    Step {
        time,
        cuts,
        field,
        particles,
        scalar: random.bool().then(|| random.u32(..)),
        then_flush: random.u8(..4) == 0,
    }
}

/// Runs one job, which keeps `kept` steps, adds `steps`, and begins the step `unfinished`.
fn run_job(
    backend: Backend,
    path: &Path,
    (codec, memory): (Codec, u64),
    kept: usize,
    steps: &[Step],
    unfinished: Option<&Step>,
    ranks: usize,
) {
    on_ranks(ranks, |rank, group| {
        let mut file = File::create(&backend.context(group, memory), path, &appending()).unwrap();
        let spec =
            |name, shape: &[u64], kind| DatasetSpec::new(name, shape, DType::UInt32).kind(kind).codec(codec);
        let specs = [
            spec("g/field", &[ROWS, COLUMNS], Kind::Steps).chunks(&[5, 4]).fill_value(FILL),
            spec("pairs", &[0, 2], Kind::Particles).chunks(&[16, 1 + ranks as u64 % 2]),
            spec("scalar", &[], Kind::Steps).fill_value(FILL),
            spec("empty", &[0, 3], Kind::Steps),
        ];
        // Steps can be dropped before the datasets are defined, or after.
        if ranks > 2 {
            file.resume_at_step(kept as u64).unwrap();
        }
        let [field, pairs, scalar, _] = specs.map(|spec| file.create_dataset(&spec).unwrap());
        if file.state().steps > kept as u64 {
            file.resume_after_time(kept as f64 - 0.75).unwrap();
        }
        assert_eq!((file.state().steps, file.state().committed_steps), (kept as u64, kept as u64));

        for (index, step) in steps.iter().chain(unfinished).enumerate() {
            file.begin_step(step.time).unwrap();
            let (first, end) = (step.cuts[rank], step.cuts[rank + 1]);
            let array = backend.array(bytemuck::cast_slice(&step.field));
            // SAFETY: the array holds every row, and lasts until the flush or the step's end.
            let rows = unsafe {
                Block::from_pointer(
                    array.at((first * COLUMNS * 4) as usize),
                    &[first, 0],
                    &[end - first, COLUMNS],
                )
            };
            file.write_async(field, &[rows]).unwrap();
            for mine in step.particles.iter().map(|write| &write[rank]) {
                file.write_async(pairs, &[Block::new(mine, &[0, 0], &[mine.len() as u64 / 2, 2])]).unwrap();
            }
            let value = step.scalar.filter(|_| rank + 1 == ranks).map(|value| [value]);
            file.write(scalar, value.as_ref().map(|value| Block::new(value, &[], &[])).as_slice()).unwrap();
            if index < steps.len() {
                file.end_step().unwrap();
            }
            if step.then_flush {
                file.flush().unwrap();
                assert_eq!(file.poll().unwrap().committed_steps as usize, kept + steps.len().min(index + 1));
            }
        }
        match (file.close(), unfinished) {
            (Ok(report), None) => assert_eq!(report.steps as usize, kept + steps.len()),
            (closed, _) => assert_eq!(closed.unwrap_err().kind(), ErrorKind::Invalid),
        }
    });
}

fn random_histories(backend: Backend) {
    random_histories_among(
        [Codec::Deflate, Codec::None],
        backend,
        if backend == Backend::Emulated { 6 } else { 30 },
    );
}

pub fn random_histories_among(codecs: [Codec; 2], backend: Backend, seeds: u64) {
    // A dataset keeps the codec of the first job.
    let memory = backend.memory_for(codecs[0], 4 << 20);
    for seed in 0..seeds {
        let (mut random, directory) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (path, mut history) = (directory.path().join("run.h5"), Vec::<Step>::new());
        for job in 0..4 {
            let (ranks, codec) = (random.usize(1..5), codecs[random.usize(..2)]);
            let kept = if random.bool() { history.len() } else { random.usize(..=history.len()) };
            let count = random.usize(..6);
            let mut steps: Vec<Step> =
                (kept..=kept + count).map(|i| random_step(&mut random, i as f64, ranks)).collect();
            let unfinished = steps.pop().filter(|_| random.u8(..3) == 0);
            run_job(backend, &path, (codec, memory), kept, &steps, unfinished.as_ref(), ranks);
            history.splice(kept.., steps);

            let case = format!("seed {seed}, job {job}");
            let rows = |step: &Step| step.particles.concat().concat();
            let counts: Vec<u64> = history.iter().map(|step| rows(step).len() as u64 / 2).collect();
            let offsets: Vec<u64> = (0..counts.len()).map(|step| counts[..step].iter().sum()).collect();
            let check = |name: &str, of: &dyn Fn(&Step) -> Vec<u32>| {
                let expected: Vec<u32> = history.iter().flat_map(of).collect();
                assert_same(
                    &reading::values(&path, name),
                    bytemuck::cast_slice(&expected),
                    &format!("{case}: {name}"),
                );
            };
            check("g/field", &|step| step.field.clone());
            check("pairs", &rows);
            check("scalar", &|step| vec![step.scalar.unwrap_or(FILL)]);
            assert_eq!(
                (numbers(&path, "pairs_offset"), numbers(&path, "pairs_count")),
                (offsets, counts),
                "{case}"
            );
            assert_eq!(
                numbers::<f64>(&path, "time"),
                history.iter().map(|step| step.time).collect::<Vec<_>>()
            );
            assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1, "{case}");
        }
    }
}

fn stream_ordered_writes_beyond_the_budget_keep_their_order(backend: Backend) {
    const LENGTH: u64 = 100_000;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("queued.h5");
    let values =
        |version: u32| (0..LENGTH as u32).map(|i| i.wrapping_mul(version * 2 + 1)).collect::<Vec<_>>();
    on_ranks(2, |rank, group| {
        let mut file = File::create(&backend.context(group, 2 << 20), &path, &appending()).unwrap();
        let datasets = ["a", "b", "c", "d", "e"]
            .map(|name| file.create_dataset(&DatasetSpec::new(name, &[LENGTH], DType::UInt32)).unwrap());
        // The higher rank writes first, so that the order of the ranks is not that of the writes.
        for (version, dataset) in (0..10).zip(datasets.iter().cycle()) {
            let mine = (rank == usize::from(version < 5)).then(|| values(version));
            file.write_async(
                *dataset,
                mine.as_ref().map(|mine| Block::new(mine, &[0], &[LENGTH])).as_slice(),
            )
            .unwrap();
        }
        file.close().unwrap();
    });
    for (version, name) in (5..).zip(["a", "b", "c", "d", "e"]) {
        assert_same(&reading::values(&path, name), bytemuck::cast_slice(&values(version)), name);
    }
}

#[test]
fn a_dataset_is_continued_only_as_what_it_is() {
    let directory = tempfile::tempdir().unwrap();
    let (path, context) = (directory.path().join("run.h5"), Backend::Cpu.context(SingleProcess, 8 << 20));
    let spec = |shape: &[u64], dtype| DatasetSpec::new("x", shape, dtype).kind(Kind::Steps);
    let fixed = DatasetSpec::new("fixed", &[4], DType::UInt8);
    let mut file = File::create(&context, &path, &appending()).unwrap();
    file.create_dataset(&spec(&[4], DType::Int32).fill_value(3)).unwrap();
    let dataset = file.create_dataset(&fixed).unwrap();
    file.write(dataset, &[Block::new(&[1u8, 2, 3, 4], &[0], &[4])]).unwrap();
    file.close().unwrap();

    let mut file = File::create(&context, &path, &appending()).unwrap();
    let cases = [
        (spec(&[5], DType::Int32), "shape [4], not [5]"),
        (spec(&[4], DType::Float32), "are not float32"),
        (spec(&[4], DType::Int32).kind(Kind::Fixed), "kind Steps, not Fixed"),
        (spec(&[4], DType::Int32).fill_value(4), "fill value"),
        (DatasetSpec::new("time", &[0], DType::Float64), "writes by itself"),
    ];
    for (spec, words) in cases {
        let error = file.create_dataset(&spec).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    let dataset = file.create_dataset(&fixed).unwrap();
    file.write(dataset, &[Block::new(&[9u8], &[1], &[1])]).unwrap();
    file.close().unwrap();
    assert_eq!(reading::values(&path, "fixed"), [1, 9, 3, 4]);
}

#[test]
fn a_dropped_file_keeps_its_commits_and_a_second_writer_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (path, context) = (directory.path().join("run.h5"), Backend::Cpu.context(SingleProcess, 8 << 20));
    let mut file = File::create(&context, &path, &appending()).unwrap();
    let dataset = file.create_dataset(&DatasetSpec::new("x", &[2], DType::UInt8).kind(Kind::Steps)).unwrap();
    for step in 0..3 {
        file.begin_step(step.into()).unwrap();
        file.write(dataset, &[Block::new(&[step + 1u8; 2], &[0], &[2])]).unwrap();
        if step < 2 {
            file.end_step().unwrap();
        }
    }
    while file.poll().unwrap().committed_steps < 2 {
        std::thread::yield_now();
    }
    assert_eq!(reading::values(&path, "x"), [1, 1, 2, 2]);
    assert_eq!(File::create(&context, &path, &appending()).err().unwrap().kind(), ErrorKind::Busy);
    assert_eq!(gpuwrite::recover(&path).unwrap_err().kind(), ErrorKind::Busy);

    file.flush().unwrap();
    drop(file);
    assert_eq!(reading::values(&path, "x"), [1, 1, 2, 2]);
    assert_eq!(File::create(&context, &path, &appending()).unwrap().state().time, Some(1.0));
}

#[test]
fn a_flush_within_a_step_commits_all_before_it_and_a_poll_does_not() {
    let directory = tempfile::tempdir().unwrap();
    let (path, context) = (directory.path().join("run.h5"), Backend::Cpu.context(SingleProcess, 8 << 20));
    let mut file = File::create(&context, &path, &appending()).unwrap();
    for (step, name) in [(0, "first"), (1, "second")] {
        let dataset = file.create_dataset(&DatasetSpec::new(name, &[1], DType::UInt8)).unwrap();
        file.write(dataset, &[Block::new(&[7u8], &[0], &[1])]).unwrap();
        file.begin_step(step.into()).unwrap();
        (0..100).for_each(|_| assert_eq!(file.poll().unwrap().steps, step as u64));
        assert!(step > 0 || !path.exists());
        file.write(dataset, &[Block::new(&[8u8], &[0], &[1])]).unwrap();
        file.flush().unwrap();
        assert_eq!(reading::values(&path, name), [7]);
        file.end_step().unwrap();
    }
    file.close().unwrap();
    assert_eq!([reading::values(&path, "first"), reading::values(&path, "second")], [[8], [8]]);
}
