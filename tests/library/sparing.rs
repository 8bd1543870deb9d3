//! When a dataset's rounding is decided, which attributes come too late for it, and how a later job continues
//! it.

use std::path::{Path, PathBuf};

use gpuwrite::job::Settings;
use gpuwrite::{
    Attribute, Block, Context, DType, Dataset, DatasetSpec, ErrorKind, File, FileOptions, Kind, Reader,
    Result, Rounding, SingleProcess,
};

use crate::backend::Backend;
use crate::logs;
use crate::ranks::on_ranks;
use crate::steps::appending;

on_every_backend!(a_vector_is_judged_by_all_its_blocks);

const BITS: Rounding = Rounding::KeepBits(3);
const SHAPE: [u64; 2] = [2, 2];
const VALUES: [f32; 4] = [-999.9, 1.01, 31.9, 5.1];
const PLAIN: [f32; 4] = [-1024.0, 1.0, 32.0, 5.0];
/// The stored values if the first one is declared a missing value.
const GUARDED: [f32; 4] = [-999.9, 1.0, 32.0, 5.0];

fn context() -> Context {
    Backend::Cpu.context(SingleProcess, 1 << 24)
}

fn in_both_formats(test: impl Fn(PathBuf)) {
    for name in ["out.h5", "out.zarr"] {
        let directory = tempfile::tempdir().unwrap();
        test(directory.path().join(name));
    }
}

fn open(path: &Path) -> File {
    File::create(&context(), path, &appending()).unwrap()
}

fn field(name: &str) -> DatasetSpec {
    DatasetSpec::new(name, &SHAPE, DType::Float32).file_wide_rounding(BITS)
}

fn write(file: &mut File, dataset: Dataset) {
    file.write(dataset, &[Block::new(&VALUES, &[0, 0], &SHAPE)]).unwrap();
}

fn add(file: &mut File, spec: &DatasetSpec) {
    let dataset = file.create_dataset(spec).unwrap();
    write(file, dataset);
}

/// Returns a dataset's values, and the rounding that the file records for it.
fn stored(path: &Path, name: &str) -> (Vec<f32>, Option<Rounding>) {
    read_through(&context(), path, name)
}

fn read_through(context: &Context, path: &Path, name: &str) -> (Vec<f32>, Option<Rounding>) {
    let reader = Reader::open(context, path).unwrap();
    let info = reader.dataset(name).unwrap();
    let mut values = vec![0f32; info.shape().iter().product::<u64>() as usize];
    let whole = gpuwrite::Destination::new(&mut values, &vec![0; info.shape().len()], info.shape());
    reader.read_independent(&[(&info, whole)]).unwrap();
    (values, info.rounding())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
}

fn a_vector_is_judged_by_all_its_blocks(backend: Backend) {
    const LENGTH: usize = 9000;
    let ramp: Vec<f32> = (0..LENGTH).map(|at| 1000.0 + at as f32 / 7.0).collect();
    // Each case but the first has one value that equals its neighbour: at a block's border, or deep within one.
    let repeats = [None, Some(1), Some(1500), Some(4499), Some(LENGTH - 1)];
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("out.h5");
    on_ranks(3, |rank, group| {
        let mut file = File::create(&backend.context(group, 1 << 24), &path, &appending()).unwrap();
        for (case, repeat) in repeats.into_iter().enumerate() {
            let mut values = ramp.clone();
            if let Some(at) = repeat {
                values[at] = values[at - 1];
            }
            let spec = DatasetSpec::new(&format!("v{case}"), &[1, LENGTH as u64], DType::Float32);
            let dataset = file.create_dataset(&spec.file_wide_rounding(BITS)).unwrap();
            let array = backend.array(bytemuck::cast_slice(&values));
            // SAFETY: each block lies within the array, which outlives the write.
            let block = |start: usize| unsafe {
                Block::from_pointer(array.at(4 * start), &[0, start as u64], &[1, 1500])
            };
            file.write(dataset, &[block(4500 + 1500 * rank), block(1500 * (2 - rank))]).unwrap();
        }
        let report = file.close().unwrap();
        let roundings = Vec::from_iter(report.datasets.iter().map(|dataset| dataset.rounding));
        assert_eq!(roundings, repeats.map(|repeat| repeat.map(|_| BITS)));
    });
    let context = backend.context(SingleProcess, 1 << 24);
    assert_eq!(read_through(&context, &path, "v0"), (ramp, None));
    assert_eq!(read_through(&context, &path, "v4").0[0], 1024.0);
}

#[test]
fn what_would_have_spared_rounded_values_is_refused_and_changes_nothing() {
    in_both_formats(|path| {
        let mut file = open(&path);
        add(&mut file, &field("g/a"));
        add(&mut file, &field("own").rounding(BITS));
        let vector = DatasetSpec::new("n", &[4], DType::Float32).file_wide_rounding(BITS);
        let vector = file.create_dataset(&vector).unwrap();
        file.write(vector, &[Block::new(&VALUES, &[0], &[4])]).unwrap();
        let late: [(&str, &str, Attribute); 9] = [
            ("g/a", "missing_value", (-999.9).into()),
            ("g/a", "flag_values", [1.0, 2.0][..].into()),
            ("g/a", "valid_max", 31.95.into()),
            ("g/a", "units", "hours since 2000-01-01".into()),
            ("g/a", "add_offset", 273.0.into()),
            ("g", "axes", "a".into()),
            ("own", "coordinates", "g/a".into()),
            ("own", "valid_range", [0.0, 31.95][..].into()),
            ("own", "missing_value", "-999.9".into()),
        ];
        for (object, name, value) in &late {
            assert_refused(file.set_attribute(object, name, value.clone()), "set it before the first write");
        }
        assert_refused(
            file.create_dataset(&DatasetSpec::new("b", &[4], DType::Int8).dims(&["n"])),
            "too late",
        );

        // None of these attributes would spare a value that has been rounded.
        file.set_attribute("g/a", "units", "K").unwrap();
        file.set_attribute("g/a", "missing_value", f32::NAN).unwrap();
        file.set_attribute("g/a", "valid_min", 0.0).unwrap();
        file.set_attribute("g/a", "scale_factor", 1.0).unwrap();
        file.set_attribute("g/a", "coordinates", "/own").unwrap();
        file.set_attribute("own", "axis", "X").unwrap();
        file.close().unwrap();
        let reader = Reader::open(&context(), &path).unwrap();
        assert!(
            reader
                .attributes("own")
                .unwrap()
                .iter()
                .all(|found| late.iter().all(|one| one.1 != found.name()))
        );
        assert_eq!(stored(&path, "g/a"), (PLAIN.to_vec(), Some(BITS)));
    });
}

#[test]
fn a_later_job_honours_what_the_file_has() {
    in_both_formats(|path| {
        let names = ["marked", "northing", "unwritten"];
        for job in 0..2 {
            let mut file = open(&path);
            let datasets = names.map(|name| file.create_dataset(&field(name).kind(Kind::Steps)).unwrap());
            let axis = DatasetSpec::new("levels", &[4], DType::Float32).kind(Kind::Steps);
            let axis = file.create_dataset(&axis.file_wide_rounding(BITS)).unwrap();
            if job == 0 {
                file.set_attribute("marked", "missing_value", -999.9).unwrap();
                file.set_attribute("marked", "coordinates", "aux").unwrap();
                file.set_attribute("northing", "units", "degrees_north").unwrap();
            } else {
                file.set_attribute("unwritten", "missing_value", -999.9).unwrap();
                assert_refused(file.set_attribute("marked", "valid_max", 31.95), "write a new file");
                assert_refused(file.set_attribute("marked", "axis", "X"), "write a new file");
                file.set_attribute("marked", "missing_value", -999.9f32).unwrap();
                add(&mut file, &field("aux"));
            }
            file.begin_step(job as f64).unwrap();
            for &dataset in &datasets[..2 + job] {
                write(&mut file, dataset);
            }
            file.write(axis, &[Block::new(&[[1.01, 1.02, 1.03, 1.04], VALUES][job], &[0], &[4])]).unwrap();
            file.end_step().unwrap();
            file.close().unwrap();
        }
        assert_eq!(stored(&path, "marked"), (GUARDED.repeat(2), Some(BITS)));
        assert_eq!(stored(&path, "northing"), (VALUES.repeat(2), None));
        assert_eq!(stored(&path, "unwritten"), ([[0.0; 4], GUARDED].concat(), Some(BITS)));
        assert_eq!(stored(&path, "levels"), ([[1.01, 1.02, 1.03, 1.04], VALUES].concat(), None));
        assert_eq!(stored(&path, "aux"), (VALUES.to_vec(), None));

        let mut file = open(&path);
        assert_refused(file.set_attribute("marked", "flag_values", 1.0), "write a new file");
        assert_refused(
            file.create_dataset(&field("marked").kind(Kind::Steps).exact(true)),
            "with rounding keep_bits",
        );
    });
}

#[test]
fn a_file_wide_setting_goes_on_from_any_rounding_that_is_recorded_but_starts_none_halfway() {
    in_both_formats(|path| {
        // Releases without this rule left such a file: a coordinate that the file-wide setting has rounded.
        let mut file = open(&path);
        add(&mut file, &field("lat").rounding(BITS));
        add(&mut file, &field("lossless").rounding(None));
        file.close().unwrap();

        let mut file = open(&path);
        assert_refused(file.create_dataset(&field("lossless")), "with rounding none");
        add(&mut file, &field("lat"));
        file.close().unwrap();
        assert_eq!(stored(&path, "lat"), (VALUES.to_vec(), Some(BITS)));
    });
}

#[test]
fn a_recipe_settles_the_rounding_and_carries_the_guard() {
    in_both_formats(|path| {
        let mut file = open(&path);
        let dataset = file.create_dataset(&field("a")).unwrap();
        file.set_attribute("a", "missing_value", -999.9).unwrap();
        let recipe = gpuwrite::Recipe::from_bytes(&file.recipe(dataset).unwrap().to_bytes()).unwrap();
        assert_refused(file.set_attribute("a", "valid_max", 31.95), "too late");
        let block = context().compress(&recipe, &Block::new(&VALUES, &[0, 0], &SHAPE)).unwrap();
        file.write_compressed(dataset, &[block]).unwrap();

        let vector = DatasetSpec::new("v", &[4], DType::Float32).file_wide_rounding(BITS);
        let vector = file.create_dataset(&vector).unwrap();
        let block =
            context().compress(&file.recipe(vector).unwrap(), &Block::new(&VALUES, &[0], &[4])).unwrap();
        file.write_compressed(vector, &[block]).unwrap();
        file.close().unwrap();
        assert_eq!(stored(&path, "a"), (GUARDED.to_vec(), Some(BITS)));
        assert_eq!(stored(&path, "v"), (VALUES.to_vec(), None));
    });
}

#[test]
fn particles_and_scalars_get_the_rule_too() {
    in_both_formats(|path| {
        let mut file = open(&path);
        let rows = file.create_dataset(&field("rows").kind(Kind::Particles)).unwrap();
        let dt = DatasetSpec::new("dt", &[], DType::Float32).kind(Kind::Steps).file_wide_rounding(BITS);
        let dt = file.create_dataset(&dt).unwrap();
        for step in 0..3 {
            file.begin_step(step.into()).unwrap();
            file.write(dt, &[Block::new(&[1.01f32], &[], &[])]).unwrap();
            if step == 0 {
                // A write without elements settles nothing.
                file.write(rows, &[Block::new(&[0f32; 0], &[0, 0], &[0, 2])]).unwrap();
                file.set_attribute("rows", "missing_value", -999.9).unwrap();
            } else {
                write(&mut file, rows);
            }
            file.end_step().unwrap();
        }
        file.resume_at_step(2).unwrap();
        file.begin_step(2.0).unwrap();
        write(&mut file, rows);
        file.end_step().unwrap();
        file.close().unwrap();
        assert_eq!(stored(&path, "rows"), (GUARDED.repeat(2), Some(BITS)));
        assert_eq!(stored(&path, "dt"), (vec![1.01, 1.01, 0.0], None));
    });
}

#[test]
fn a_config_rounds_nothing_that_is_exact_and_rank_0_logs_what_it_does() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("settings.toml");
    let text = "compression.keep_bits = 3
        dataset = [{ name = 'named', compression.keep_bits = 3 }, { name = 'chekpoint', compression.keep_bits = 'all' }]";
    std::fs::write(&config, text).unwrap();
    let [plots, restart] = ["plots.h5", "restart.h5"].map(|name| directory.path().join(name));
    let job = |rank: usize, group| {
        let settings = Settings::read(&group, Some(&config)).unwrap();
        let context = Backend::Cpu.context(group, 1 << 24);
        for path in [&plots, &restart] {
            let mut options = FileOptions::default();
            options.exact = path == &restart;
            let mut file = File::create(&context, path, &settings.file(options)).unwrap();
            for (name, is_exact) in [("u", false), ("lat", false), ("state", true), ("named", path == &plots)]
            {
                let spec = DatasetSpec::new(name, &SHAPE, DType::Float32).exact(is_exact);
                let dataset = file.create_dataset(&settings.dataset(spec)).unwrap();
                file.write(dataset, &[Block::new(&VALUES[2 * rank..][..2], &[rank as u64, 0], &[1, 2])])
                    .unwrap();
            }
            let both = field("both").rounding(BITS).exact(path == &plots);
            assert_refused(file.create_dataset(&both), "marked exact");
            file.close().unwrap();
        }
    };
    let logged = on_ranks(2, |rank, group| logs::of(|| job(rank, group)).1);
    let about_rounding = |messages: &Vec<String>| {
        Vec::from_iter(messages.iter().filter(|line| line.contains("round") || line.contains("[[")).cloned())
    };
    let expected = [
        "keep_bits = 3 rounds the floats of all files that the program has not marked exact",
        "dataset \"u\" is rounded with keep_bits = 3",
        "dataset \"lat\" is not rounded: it is named like an axis",
        "the program has defined no dataset \"chekpoint\"",
    ];
    let found = about_rounding(&logged[0]);
    assert!(
        found.len() == 4 && found.iter().zip(expected).all(|(line, words)| line.contains(words)),
        "{found:?}"
    );
    assert_eq!(about_rounding(&logged[1]), [""; 0]);
    assert_eq!(stored(&plots, "u"), (PLAIN.to_vec(), Some(BITS)));
    for (path, name) in [(&plots, "state"), (&plots, "named"), (&restart, "u"), (&restart, "named")] {
        assert_eq!(stored(path, name), (VALUES.to_vec(), None), "{name}");
    }
}
