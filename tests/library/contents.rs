//! What a file that is being written says that it holds.

use gpuwrite::{
    Block, DType, DatasetSpec, Destination, Error, ErrorKind, File, FileOptions, Kind, Mode, Reader,
};

use crate::backend::Backend;
use crate::ranks::on_ranks;

fn appending() -> FileOptions {
    let mut options = FileOptions::default();
    options.mode = Mode::Append;
    options.sync = false;
    options
}

fn field() -> DatasetSpec {
    DatasetSpec::new("g/u", &[2], DType::UInt8).kind(Kind::Steps).dims(&["x"]).fill_value(9u8)
}

/// Checks the objects of the first job, whether this job has made them or has found them.
fn check_objects(file: &File) {
    let contents = file.contents();
    let mut paths = Vec::from_iter(contents.paths());
    paths.sort_unstable();
    assert_eq!(paths, ["g", "g/inner", "g/u", "p", "p_count", "p_offset", "time"]);
    assert_eq!(contents.members("g").count(), 2);
    assert!(contents.contains("g") && contents.dataset("g").is_none() && !contents.contains("u"));

    let field = contents.dataset("g/u").unwrap();
    assert_eq!((field.kind(), field.dtype, &field.shape[..]), (Kind::Steps, Some(DType::UInt8), &[2][..]));
    assert_eq!((field.chunks.as_deref(), field.fill_value.as_deref()), (Some(&[2][..]), Some(&[9][..])));
    assert!(field.dimensions[0].as_ref().unwrap().ends_with('x'));
    assert_eq!(contents.dataset("p").unwrap().shape, [0, 3]);
    let note = contents.attribute("g/inner", "note").unwrap();
    assert_eq!(note.value().unwrap().texts().unwrap(), ["second"]);
    assert_eq!(contents.attributes("g/inner").len(), 1);
}

#[test]
fn every_rank_knows_the_objects_and_steps_of_this_job_and_of_earlier_ones() {
    let directory = tempfile::tempdir().unwrap();
    for path in ["out.h5", "out.zarr"].map(|name| directory.path().join(name)) {
        on_ranks(2, |rank, comm| {
            let context = Backend::Cpu.context(comm, 4 << 20);
            let mut file = File::create(&context, &path, &appending()).unwrap();
            file.create_dataset(&field()).unwrap();
            file.create_dataset(&DatasetSpec::new("p", &[100, 3], DType::Float32).kind(Kind::Particles))
                .unwrap();
            file.set_attribute("/g/inner", "note", "first").unwrap();
            file.set_attribute("g/inner", "note", "second").unwrap();
            file.create_group("p/refused").unwrap_err();
            check_objects(&file);
            file.begin_step(0.0).unwrap();
            file.end_step().unwrap();
            file.close().unwrap();

            let mut file = File::create(&context, &path, &appending()).unwrap();
            file.load_contents().unwrap();
            check_objects(&file);
            assert_eq!(file.contents().unopened().count(), 2);
            file.open_datasets([&[][..], &["g/u", "time"]][rank]).unwrap();
            assert_eq!(Vec::from_iter(file.contents().unopened()), ["p"]);
            assert!(file.dataset("time").is_none());

            file.begin_step(1.0).unwrap();
            file.flush().unwrap();
            let shapes = ["g/u", "time", "p"].map(|path| file.contents().shape(path));
            assert_eq!(shapes, [Some(vec![2, 2]), Some(vec![1]), None]);
            assert!(!file.contents().has_unflushed_changes() && !file.contents().is_changed_in_step("g/u"));
            let blocks = [(file.dataset("g/u").unwrap(), Block::new(&[1u8, 2], &[0], &[2]))];
            file.write_batch(&blocks[..rank]).unwrap();
            assert!(file.contents().has_unflushed_changes() && file.contents().is_changed_in_step("g/u"));
            file.end_step().unwrap();
            assert!(!file.contents().is_changed_in_step("g/u"));

            // An opened dataset can still be asked for, but only as it is, and only once.
            let error = file.create_dataset(&field().fill_value(8u8)).unwrap_err();
            assert!(error.to_string().contains("with another fill value"), "{error}");
            file.create_dataset(&field()).unwrap();
            assert_eq!(file.create_dataset(&field()).unwrap_err().kind(), ErrorKind::Invalid);
            assert_eq!(file.load_contents().unwrap_err().kind(), ErrorKind::Invalid);
            file.close().unwrap();

            let reader = Reader::open(&context, &path).unwrap();
            let mut values = [0u8; 4];
            let whole = Destination::new(&mut values, &[0, 0], &[2, 2]);
            reader.read(&reader.dataset("g/u").unwrap(), &[whole]).unwrap();
            assert_eq!(values, [9, 9, 1, 2]);
        });
    }
}

#[test]
fn a_rank_that_abandons_a_file_gives_its_error_to_all() {
    for others_discard in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out.h5");
        let errors = on_ranks(3, |rank, comm| {
            let context = Backend::Cpu.context(comm, 4 << 20);
            let mut file = File::create(&context, &path, &appending()).unwrap();
            file.begin_step(0.0).unwrap();
            file.end_step().unwrap();
            let error = match rank {
                1 => file.abandon(Error::new(ErrorKind::Device, "its own").with_payload(Some(vec![7]))),
                _ if others_discard => file.discard().unwrap_err(),
                _ => file.flush().unwrap_err(),
            };
            // If all ranks leave the file together, the step that has ended is committed.
            assert!(!others_discard || Reader::open(&context, &path).unwrap().steps() == 1);
            error
        });
        for error in errors {
            assert_eq!(error.payload(), Some(&[7][..]));
            assert!(error.to_string().contains("rank 1: "), "{error}");
            assert_eq!(error.kind() == ErrorKind::Communication, !others_discard);
        }
    }
}
