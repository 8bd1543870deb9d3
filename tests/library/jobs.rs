//! Jobs, where a test must act at an exact point of their progress.

use gpuwrite::job::{ConvertOptions, Job, JobOptions};
use gpuwrite::{Device, Reader, SingleProcess};

use crate::backend::Backend;

/// No other test in this program catches signals, so no other test notices this test's signal.
#[test]
fn sigterm_in_the_last_batch_of_a_conversion_keeps_the_old_output() {
    // This loads the emulator, which must come before anything in this program looks for the driver.
    let context = Backend::Cpu.context(SingleProcess, 1 << 24);
    let directory = tempfile::tempdir().unwrap();
    let input = |name: &str| {
        let path = directory.path().join(format!("{name}.h5"));
        let file = hdf5::File::create(&path).unwrap();
        file.new_dataset_builder().with_data(&[1.5f32; 5000][..]).create(name).unwrap();
        path
    };
    let (old, new) = (input("old"), input("new"));
    let mut settings = ConvertOptions::default();
    settings.overwrite = true;
    settings.device = Device::Cpu;
    let mut options = JobOptions::default();
    options.catch_signals = true;
    for output in ["out.h5", "out.zarr"].map(|name| directory.path().join(name)) {
        let convert = |input| Job::convert(SingleProcess, input, &output, &settings, &options).unwrap();
        convert(&old).run(|_| {}).unwrap();
        let outcome = convert(&new).run(|progress| {
            assert_eq!(progress.done, progress.total);
            // SAFETY: the job has a handler for this signal while it runs.
            unsafe { libc::raise(libc::SIGTERM) };
        });
        assert!(outcome.unwrap_err().to_string().contains("SIGTERM"));
        let reader = Reader::open(&context, &output).unwrap();
        assert_eq!(reader.datasets().unwrap(), ["old"]);
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 4);
}
