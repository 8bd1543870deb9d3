//! A bound that is a share of the range holds for every value, however the writes are cut, and no later write
//! changes an earlier one's values.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gpuwrite::job::{ConvertOptions, Job, JobOptions};
use gpuwrite::{
    Attribute, Block, Codec, DType, Dataset, DatasetSpec, Device, ErrorKind, File, Kind, Reader, Report,
    Rounding, SingleProcess, ValueRange,
};

use crate::backend::{Array, Backend};
use crate::ranks::on_ranks;
use crate::steps::appending;

on_every_backend!(
    the_values_do_not_depend_on_how_the_work_is_cut,
    a_part_of_a_chunk_is_rewritten_without_changing_the_rest,
    particles_keep_the_bound_of_their_own_write,
);

const SHARE: f64 = 3e-3;
const ROWS: u64 = 40;
const COLUMNS: u64 = 50;
const MEMORY: u64 = 1 << 24;
const FILL: f32 = -9999.0;

fn wave(count: u64, amplitude: f32) -> Vec<f32> {
    (0..count).map(|at| amplitude * (at as f32 / 97.0).sin() * (1.0 + at as f32 / 700.0)).collect()
}

fn spec(name: &str, predictor: bool) -> DatasetSpec {
    let spec = DatasetSpec::new(name, &[ROWS, COLUMNS], DType::Float32).chunks(&[16, 32]);
    spec.rounding(Rounding::RelError(SHARE)).predictor(predictor)
}

fn range_of(values: &[f32]) -> ValueRange {
    let counted =
        values.iter().filter(|value| value.is_finite() && **value != FILL).map(|&value| value.into());
    counted.map(|value| ValueRange { low: value, high: value }).fold(ValueRange::EMPTY, ValueRange::and)
}

fn bound_of(values: &[f32]) -> f64 {
    let ValueRange { low, high } = range_of(values);
    SHARE * (high - low)
}

fn largest_error(before: &[f32], after: &[f32]) -> f64 {
    assert_eq!(before.len(), after.len());
    let changed = before.iter().zip(after).filter(|(x, y)| x.to_bits() != y.to_bits());
    let errors = changed.map(|(&x, &y)| (f64::from(x) - f64::from(y)).abs());
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}

fn reader(path: &Path) -> Reader {
    Reader::open(&Backend::CpuBesideGpu.context(SingleProcess, MEMORY), path).unwrap()
}

fn stored(path: &Path, name: &str) -> Vec<f32> {
    let reader = reader(path);
    reader.read_all(&reader.dataset(name).unwrap()).unwrap()
}

/// Checks every chunk of a file, and its statistics against its values.
fn verify(path: &Path) {
    let verification = gpuwrite::inspect::verify(&SingleProcess, path).unwrap();
    assert!(!verification.is_damaged(), "{verification}");
}

/// Returns some rows of an array that has the whole dataset.
fn rows<'a>(array: &'a Array, rows: &Range<u64>) -> Block<'a> {
    let first = array.at(4 * (rows.start * COLUMNS) as usize);
    // SAFETY: the array has these rows, and outlives the block.
    unsafe { Block::from_pointer(first, &[rows.start, 0], &[rows.end - rows.start, COLUMNS]) }
}

fn the_values_do_not_depend_on_how_the_work_is_cut(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let mut field = wave(ROWS * COLUMNS, 7.0);
    field[100..300].fill(FILL);
    field[777..779].copy_from_slice(&[f32::NAN, f32::INFINITY]);
    let bound = bound_of(&field);
    for predictor in [false, true] {
        let path = directory.path().join(format!("{predictor}.h5"));
        let reference = path.with_extension("zarr");
        let spec = |name: &str| spec(name, predictor).fill_value(FILL);
        let on_cpu = Backend::CpuBesideGpu;
        on_ranks(3, |rank, group| {
            let context = backend.context(group, MEMORY);
            let mut file = File::create(&context, &path, &appending()).unwrap();
            let array = backend.array(bytemuck::cast_slice(&field));
            // The last rank has no rows.
            let cuts = [[0, 5, 19], [19, 30, ROWS], [0; 3]][rank];
            let parts = [cuts[0]..cuts[1], cuts[1]..cuts[2]];
            let [whole, given, widened, remote, unknown] = ["whole", "given", "widened", "remote", "unknown"]
                .map(|name| file.create_dataset(&spec(name)).unwrap());

            // Ghost cells hold a huge value, which must not count.
            let own = &field[(cuts[0] * COLUMNS) as usize..(cuts[2] * COLUMNS) as usize];
            let padded: Vec<f32> =
                own.chunks(COLUMNS as usize).flat_map(|row| [row, &[1e30]].concat()).collect();
            let padded = backend.array(bytemuck::cast_slice(&padded));
            // SAFETY: the array has these rows with one more element each, and outlives the write.
            let block =
                unsafe { Block::from_pointer(padded.at(0), &[cuts[0], 0], &[cuts[2] - cuts[0], COLUMNS]) };
            file.write_async(whole, &[block.strides(&[COLUMNS as i64 + 1, 1])]).unwrap();

            file.set_range(given, range_of(own)).unwrap();
            for part in &parts {
                file.widen_range(&[(widened, rows(&array, part))]).unwrap();
            }
            let recipe = file.recipe(remote).unwrap();
            assert!(recipe.needs_range());
            let early = context.compress(&recipe, &rows(&array, &parts[0])).unwrap();
            let ranges = parts.iter().map(|part| context.range(&recipe, &rows(&array, part)).unwrap());
            file.set_range(remote, ranges.fold(ValueRange::EMPTY, ValueRange::and)).unwrap();
            assert!(file.write_compressed(remote, &[early]).unwrap_err().to_string().contains("or range"));
            let recipe = file.recipe(remote).unwrap();
            assert!(!recipe.needs_range());
            for part in &parts {
                file.write_batch(&[given, widened, unknown].map(|dataset| (dataset, rows(&array, part))))
                    .unwrap();
                file.write_compressed(remote, &[context.compress(&recipe, &rows(&array, part)).unwrap()])
                    .unwrap();
            }
            file.set_range(remote, ValueRange::EMPTY).unwrap();
            assert!(file.recipe(remote).unwrap().needs_range());
            file.close().unwrap();
        });
        let mut file =
            File::create(&on_cpu.context(SingleProcess, MEMORY), &reference, &appending()).unwrap();
        let dataset = file.create_dataset(&spec("x").chunks(&[7, 50])).unwrap();
        file.write(dataset, &[Block::new(&field, &[0, 0], &[ROWS, COLUMNS])]).unwrap();
        file.close().unwrap();

        let expected = stored(&reference, "x");
        let least = if predictor { 0.9 } else { 0.45 };
        assert!((least * bound..=bound).contains(&largest_error(&field, &expected)));
        for name in ["whole", "given", "widened", "remote"] {
            assert_eq!(largest_error(&expected, &stored(&path, name)), 0.0, "{name}");
        }
        assert!((0.2 * bound..=bound).contains(&largest_error(&field, &stored(&path, "unknown"))));
        let info = reader(&path).dataset("whole").unwrap();
        assert_eq!(info.rounding(), Some(Rounding::RelError(SHARE)));
        assert_eq!((info.codec(), info.predictor()), (Some(Codec::Deflate), predictor));
        verify(&path);
    }
}

fn a_part_of_a_chunk_is_rewritten_without_changing_the_rest(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    let cases = [("a.h5", false, true), ("b.h5", true, false), ("c.zarr", true, true)];
    for (name, predictor, statistics) in cases {
        let path = directory.path().join(name);
        let mut before = Vec::new();
        // Each write is a job of its own, with a coarser or a finer bound than the one before it.
        for (part, amplitude) in [(0..ROWS, 1.0), (3..9, 900.0), (14..19, 0.01), (8..15, 33.0)] {
            let field = wave(ROWS * COLUMNS, amplitude);
            let reports = on_ranks(2, |rank, group| {
                let mut options = appending();
                options.statistics = statistics;
                let mut file = File::create(&backend.context(group, MEMORY), &path, &options).unwrap();
                let dataset = file.create_dataset(&spec("x", predictor)).unwrap();
                let array = backend.array(bytemuck::cast_slice(&field));
                let own = [part.start..part.start + 2, part.start + 2..part.end];
                file.write(dataset, &[rows(&array, &own[rank])]).unwrap();
                file.close().unwrap()
            });
            let after = stored(&path, "x");
            let new = (part.start * COLUMNS) as usize..(part.end * COLUMNS) as usize;
            let bound = bound_of(&field[new.clone()]);
            let error = largest_error(&field[new.clone()], &after[new.clone()]);
            assert!((0.45 * bound..=bound).contains(&error), "{name} {part:?}");
            assert_eq!(reports[0].datasets[0].max_error, error, "{name} {part:?}");
            before.resize(after.len(), 0.0);
            before[new.clone()].copy_from_slice(&after[new]);
            assert_eq!(before, after, "{name} {part:?}");
            verify(&path);
        }
    }
}

/// The rows and the amplitude of each step's particles, in each of two jobs.
const PARTICLES: [&[(u64, f32)]; 2] = [
    &[(10, 1.0), (20, 500.0), (8, 0.01), (90, 4000.0), (6, 1.0)],
    &[(12, 70.0), (4, 9e4), (60, 3.0), (6, 800.0), (2, 5.0)],
];

fn write_particles(backend: Backend, path: &Path, rounding: Option<Rounding>, predictor: bool) {
    let spec = DatasetSpec::new("p", &[0, 2], DType::Float32).kind(Kind::Particles).chunks(&[64, 2]);
    let spec = spec.rounding(rounding).predictor(predictor);
    for steps in PARTICLES {
        on_ranks(2, |rank, group| {
            let mut file = File::create(&backend.context(group, MEMORY), path, &appending()).unwrap();
            let dataset = file.create_dataset(&spec).unwrap();
            for &(count, amplitude) in steps {
                let array = backend.array(bytemuck::cast_slice(&wave(2 * count, amplitude)));
                let first = array.at(4 * count as usize * rank);
                // SAFETY: the array has both ranks' rows, and outlives the write.
                let half = unsafe { Block::from_pointer(first, &[0, 0], &[count / 2, 2]) };
                file.begin_step(file.state().steps as f64).unwrap();
                file.write(dataset, &[half]).unwrap();
                file.end_step().unwrap();
            }
            file.close().unwrap();
        });
    }
    verify(path);
}

/// Returns all particles, rounded to the power of two that suits the `bound` of their step's values.
fn rounded_particles(bound: impl Fn(&[f32]) -> f64) -> Vec<f32> {
    let mut expected = Vec::new();
    for (count, amplitude) in PARTICLES.concat() {
        let values = wave(2 * count, amplitude);
        let step = 2.0 * bound(&values).log2().floor().exp2() as f32;
        expected.extend(values.iter().map(|value| (value / step).round_ties_even() * step));
    }
    expected
}

fn particles_keep_the_bound_of_their_own_write(backend: Backend) {
    let directory = tempfile::tempdir().unwrap();
    for (name, predictor) in [("a.h5", true), ("b.zarr", false)] {
        let path = directory.path().join(name);
        write_particles(backend, &path, Some(Rounding::RelError(SHARE)), predictor);
        assert_eq!(stored(&path, "p"), rounded_particles(bound_of), "{name}");
    }
    let path = directory.path().join("absolute.h5");
    write_particles(backend, &path, Some(Rounding::AbsError(0.1)), false);
    assert_eq!(stored(&path, "p"), rounded_particles(|_| 0.1));
}

fn convert(from: &Path, to: &Path, rounding: Option<Rounding>, predictor: bool) {
    let mut settings = ConvertOptions::default();
    settings.device = Device::Cpu;
    settings.rounding = rounding;
    settings.predictor = predictor;
    Job::convert(SingleProcess, from, to, &settings, &JobOptions::default()).unwrap().run(|_| {}).unwrap();
}

#[test]
fn a_conversion_rounds_particles_as_their_writes_would_have() {
    let directory = tempfile::tempdir().unwrap();
    let exact = directory.path().join("exact.h5");
    write_particles(Backend::Cpu, &exact, None, false);
    for path in ["out.h5", "out.zarr"].map(|name| directory.path().join(name)) {
        convert(&exact, &path, Some(Rounding::RelError(SHARE)), true);
        assert_eq!(stored(&path, "p"), rounded_particles(bound_of));
        verify(&path);
    }
}

#[test]
fn a_conversion_stores_the_chunk_that_many_steps_of_particles_share_only_once() {
    let directory = tempfile::tempdir().unwrap();
    let [exact, rounded] = ["exact.h5", "rounded.h5"].map(|name| directory.path().join(name));
    // The first step is constant, so it stays exact beside rounded ones.
    let step_of = |step: u32| if step == 0 { vec![0.1; 600] } else { wave(600, step as f32) };
    let spec = DatasetSpec::new("p", &[0, 2], DType::Float32).kind(Kind::Particles);
    let steps = Vec::from_iter((0..30).map(step_of));
    job(&exact, &spec, |file, dataset| {
        for (time, values) in steps.iter().enumerate() {
            file.begin_step(time as f64).unwrap();
            file.write(dataset, &[Block::new(values, &[0, 0], &[300, 2])]).unwrap();
            file.end_step().unwrap();
        }
    })
    .unwrap();
    convert(&exact, &rounded, Some(Rounding::RelError(SHARE)), false);
    for (before, after) in steps.iter().zip(stored(&rounded, "p").chunks(600)) {
        let bound = bound_of(before);
        assert!((0.45 * bound..=bound).contains(&largest_error(before, after)));
    }
    assert!(rounded.metadata().unwrap().len() < 30 * 600 * 4);
}

/// Runs `work` on one rank in the file at `path`, with the dataset that `spec` asks for.
fn job(path: &Path, spec: &DatasetSpec, work: impl FnOnce(&mut File, Dataset)) -> gpuwrite::Result<Report> {
    let mut file = File::create(&Backend::Cpu.context(SingleProcess, MEMORY), path, &appending())?;
    let dataset = file.create_dataset(spec)?;
    work(&mut file, dataset);
    file.close()
}

fn write_all(file: &mut File, dataset: Dataset, values: &[f32]) {
    file.write(dataset, &[Block::new(values, &[0, 0], &[ROWS, COLUMNS])]).unwrap();
}

#[test]
fn each_step_has_its_own_range_and_a_later_job_keeps_the_settings() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("steps.h5");
    let fields = [1000.0, 1.0, 0.0, 0.001].map(|amplitude| wave(ROWS * COLUMNS, amplitude));
    let steps = |predictor| spec("x", predictor).kind(Kind::Steps);
    for (fields, predictor) in [(&fields[..2], true), (&fields[2..], false)] {
        let report = job(&path, &steps(predictor), |file, dataset| {
            for field in fields {
                file.begin_step(file.state().steps as f64).unwrap();
                if file.state().steps == 0 {
                    file.set_range(dataset, range_of(field)).unwrap();
                }
                write_all(file, dataset, field);
                file.end_step().unwrap();
            }
            let entry = file.contents().dataset("x").unwrap();
            assert_eq!((entry.rounding(), entry.predictor()), (Some(Rounding::RelError(SHARE)), true));
        });
        let dataset = &report.unwrap().datasets[0];
        assert_eq!((dataset.codec, dataset.predictor), (Codec::Deflate, true));
    }
    for (field, found) in fields.iter().zip(stored(&path, "x").chunks(fields[0].len())) {
        assert!((0.9 * bound_of(field)..=bound_of(field)).contains(&largest_error(field, found)));
    }
    let refusal = job(&path, &steps(true).rounding(Rounding::RelError(0.5)), |_, _| {}).unwrap_err();
    assert!(refusal.to_string().contains("rel_error = 0.003, not rel_error = 0.5"), "{refusal}");
}

#[test]
fn bad_settings_and_ranges_are_refused_on_every_rank() {
    let directory = tempfile::tempdir().unwrap();
    on_ranks(2, |rank, group| {
        let context = Backend::Cpu.context(group, MEMORY);
        let mut file = File::create(&context, directory.path().join("bad.h5"), &appending()).unwrap();
        let integers = DatasetSpec::new("x", &[9], DType::Int32);
        let mut refused = vec![
            (spec("x", true).codec(Codec::Zstd), "only with codec \"deflate\""),
            (integers.rounding(Rounding::RelError(SHARE)), "always stored exactly"),
        ];
        let shares = [0.0, -0.1, 1.0, f64::NAN];
        refused.extend(shares.map(|share| (spec("x", false).rounding(Rounding::RelError(share)), "below 1")));
        for (spec, words) in refused {
            assert!(file.create_dataset(&spec).unwrap_err().to_string().contains(words), "{words}");
        }
        let dataset = file.create_dataset(&spec("x", false)).unwrap();
        for (low, high) in [(2.0, 1.0), (f64::NAN, 1.0), (0.0, f64::INFINITY)] {
            let range = [ValueRange::EMPTY, ValueRange { low, high }][rank];
            assert_eq!(file.set_range(dataset, range).unwrap_err().kind(), ErrorKind::Invalid);
        }
    });
}

/// Copies the values and the attributes of "x" to a new file, as a restart or a script does.
fn copy(from: &Path, spec: &DatasetSpec, has_attributes_first: bool) -> PathBuf {
    let to = from.with_extension("copy.h5");
    let _ = std::fs::remove_file(&to);
    let copied = job(&to, spec, |file, dataset| {
        for is_attributes in [has_attributes_first, !has_attributes_first] {
            if !is_attributes {
                write_all(file, dataset, &stored(from, "x"));
                continue;
            }
            for attribute in reader(from).attributes("x").unwrap() {
                file.set_attribute("x", attribute.name(), attribute.value().unwrap().clone()).unwrap();
            }
        }
    });
    copied.map(|_| to).unwrap()
}

fn recorded(path: &Path, name: &str) -> f64 {
    let attributes = reader(path).attributes("x").unwrap();
    let found = attributes.iter().find(|attribute| attribute.name() == name).unwrap();
    bytemuck::pod_read_unaligned(found.value().ok().and_then(Attribute::numbers).unwrap().1)
}

#[test]
fn the_record_of_a_copy_holds_for_the_original_values() {
    let directory = tempfile::tempdir().unwrap();
    let field = wave(ROWS * COLUMNS, 7.0);
    let absolute = |predictor| spec("x", predictor).rounding(Rounding::AbsError(0.1));
    for first in [false, true] {
        let path = directory.path().join(format!("{first}.h5"));
        job(&path, &absolute(first), |file, dataset| write_all(file, dataset, &field)).unwrap();
        for second in [false, true] {
            let copy = copy(&path, &absolute(second), second);
            let bound = recorded(&copy, "quantization_maximum_absolute_error");
            assert_eq!(bound, if first == second { 0.1 } else { 0.2 });
            let error = largest_error(&field, &stored(&copy, "x"));
            assert!(error <= bound && (error > 0.1) == (first != second));
            assert_eq!(reader(&copy).dataset("x").unwrap().rounding(), Some(Rounding::AbsError(0.1)));
        }
    }

    // A continued dataset's own step must not be taken for the step of the new values.
    let [plain, continued] = ["false.h5", "true.h5"].map(|name| directory.path().join(name));
    let copied = job(&continued, &absolute(true), |file, dataset| {
        file.set_attribute("x", "quantization_maximum_absolute_error", 0.1).unwrap();
        write_all(file, dataset, &stored(&plain, "x"));
    });
    copied.unwrap();
    assert_eq!(recorded(&continued, "quantization_maximum_absolute_error"), 0.2);

    let path = directory.path().join("relative.h5");
    job(&path, &spec("x", true), |file, dataset| write_all(file, dataset, &field)).unwrap();
    let copy = copy(&path, &spec("x", false), true);
    let share = recorded(&copy, "quantization_maximum_error_of_range");
    let error = largest_error(&field, &stored(&copy, "x"));
    assert!((bound_of(&field)..=bound_of(&field) * share / SHARE).contains(&error));
    assert_eq!(reader(&copy).dataset("x").unwrap().rounding(), Some(Rounding::RelError(SHARE)));
}

#[test]
fn a_plain_conversion_of_predicted_values_is_continued_without_rounding_them_again() {
    let directory = tempfile::tempdir().unwrap();
    let [predicted, plain] = ["predicted.h5", "plain.h5"].map(|name| directory.path().join(name));
    let field = wave(ROWS * COLUMNS, 7.0);
    let spec = spec("x", true).rounding(Rounding::AbsError(0.1));
    job(&predicted, &spec, |file, dataset| write_all(file, dataset, &field)).unwrap();
    convert(&predicted, &plain, None, false);

    let row = Block::new(&field[..COLUMNS as usize], &[0, 0], &[1, COLUMNS]);
    job(&plain, &spec, |file, dataset| file.write(dataset, &[row]).unwrap()).unwrap();
    let found = stored(&plain, "x");
    assert_eq!(found[COLUMNS as usize..], stored(&predicted, "x")[COLUMNS as usize..]);
    assert!(largest_error(&field, &found) <= 0.1);
    assert_eq!(recorded(&plain, "quantization_step"), 0.0);
}
