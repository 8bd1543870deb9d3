//! Facts about this build and this machine.

use crate::cuda;
use crate::cuda::Gpu;

/// Returns what `gpuwrite doctor` shows: pairs of a topic and a line for people to read. The call tries the
/// GPU, but does not start MPI.
pub fn environment() -> Vec<(&'static str, String)> {
    let (major, minor, release) = h5::version();
    let kernels = match cuda::KERNELS {
        "" => "none: this build is CPU-only, because nvcc was not found when it was made",
        built => built,
    };
    let mut facts = vec![
        ("gpuwrite", env!("CARGO_PKG_VERSION").to_owned()),
        ("HDF5", format!("{major}.{minor}.{release}, bundled; files need a reader of 1.10 or later")),
        ("MPI", mpi_library()),
        ("kernels", kernels.to_owned()),
        (
            "driver",
            cuda::driver_version()
                .map_or("not installed".into(), |(major, minor)| format!("supports CUDA {major}.{minor}")),
        ),
        ("nvCOMP", cuda::describe_nvcomp()),
        ("cuFile", cuda::describe_cufile()),
    ];
    for ordinal in 0..cuda::device_count().unwrap_or(0) {
        facts.push((
            "GPU",
            format!("{ordinal}: {}", cuda::describe(ordinal).unwrap_or_else(|why| why.to_string())),
        ));
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    facts.push(("CPU", format!("{cores} of this machine's cores may be used")));
    let verdict = Gpu::open(0).map_or_else(|why| format!("takes the CPU: {why}"), |_| "takes the GPU".into());
    facts.push(("auto", verdict));
    facts
}

#[cfg(feature = "mpi")]
fn mpi_library() -> String {
    let version = mpi::environment::library_version().unwrap_or_default();
    let first = version.split([',', '\n', '\0']).next().unwrap_or_default();
    first.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(not(feature = "mpi"))]
fn mpi_library() -> String {
    "none: built without the mpi feature".into()
}
