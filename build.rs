//! Compiles and embeds the CUDA kernels, and generates bindings for the two C interfaces that have
//! none: our own `kernels/abi.h` and HDF5's file driver table.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Volta. The kernels need its independent thread scheduling and `match.any`.
const OLDEST_ARCHITECTURE: u32 = 70;

fn main() {
    let out = PathBuf::from(env::var("OUT_DIR").expect("Cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rustc-check-cfg=cfg(cuda_kernels)");

    generate_bindings(&out);
    cc::Build::new()
        .cpp(true)
        .cpp_link_stdlib(None)
        .std("c++17")
        .opt_level(3)
        .flag("-ffp-contract=off")
        .flag("-Wno-unknown-pragmas")
        .flag("-fno-exceptions")
        .files(["kernels/field_host.cpp", "kernels/numbers_host.cpp"])
        .compile("gw_host");

    let fatbin = out.join("kernels.fatbin");
    let description = if let Some(nvcc) = find_nvcc() {
        println!("cargo::rustc-cfg=cuda_kernels");
        compile_kernels(&nvcc, &fatbin)
    } else {
        println!("cargo::warning=nvcc was not found, so this build is CPU-only; set NVCC to its path");
        fs::write(&fatbin, []).expect("OUT_DIR is writable");
        String::new()
    };
    println!("cargo::rustc-env=GPUWRITE_KERNELS={description}");

    // An MPI that set-up fetched is not on the loader's path.
    if let Some(directory) = setting("GPUWRITE_RPATH") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
    }
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn generate_bindings(out: &Path) {
    let hdf5 = env::var("DEP_HDF5_INCLUDE").expect("hdf5-sys says where its headers are");
    let kernels =
        bindgen::builder().header("kernels/abi.h").allowlist_item("G[wW].*").prepend_enum_name(false);
    let driver = bindgen::builder()
        .header_contents("driver.h", "#include <hdf5.h>\n#include <H5FDdevelop.h>")
        .clang_arg(format!("-I{hdf5}"))
        .allowlist_item("H5FD_class_t|H5FD_CLASS_VERSION|H5FDregister");
    for (builder, name) in [(kernels, "kernel_abi.rs"), (driver, "hdf5_driver.rs")] {
        builder
            .derive_default(true)
            .generate_comments(false)
            .generate()
            .unwrap_or_else(|error| panic!("cannot generate {name}: {error}"))
            .write_to_file(out.join(name))
            .expect("OUT_DIR is writable");
    }
}

/// `NVCC` decides if it is set; empty asks for a CPU-only build.
fn find_nvcc() -> Option<PathBuf> {
    if let Some(chosen) = setting("NVCC") {
        return (!chosen.is_empty()).then(|| chosen.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits = [setting("CUDA_HOME"), setting("CUDA_PATH"), Some("/usr/local/cuda".into())];
    env::split_paths(&path)
        .chain(toolkits.into_iter().flatten().map(|root| Path::new(&root).join("bin")))
        .map(|directory| directory.join("nvcc"))
        .find(|nvcc| nvcc.is_file())
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed (an empty NVCC= builds without CUDA):\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Machine code runs on every later GPU of the same major version, so the first of each major
/// version covers all that this nvcc knows. `CUDAARCHS` takes CMake's form, such as `80;90`.
fn architectures(nvcc: &Path) -> Vec<u32> {
    let chosen = setting("CUDAARCHS").unwrap_or_default();
    if !["", "all", "all-major"].contains(&chosen.as_str()) {
        let number = |word: &str| {
            let digits = word.trim_matches(|c: char| !c.is_ascii_digit());
            let number = digits.parse().ok().filter(|&number| number >= OLDEST_ARCHITECTURE);
            number.unwrap_or_else(|| {
                panic!("CUDAARCHS has `{word}`; it takes numbers from 70 up, such as \"80;90\"")
            })
        };
        return chosen.split([';', ',', ' ']).filter(|word| !word.is_empty()).map(number).collect();
    }
    let mut known: Vec<u32> = output_of(Command::new(nvcc).arg("--list-gpu-code"))
        .lines()
        .filter_map(|line| line.trim().strip_prefix("sm_")?.parse().ok())
        .filter(|&number| number >= OLDEST_ARCHITECTURE)
        .collect();
    known.sort_unstable();
    if chosen != "all" {
        known.dedup_by_key(|number| *number / 10);
    }
    known
}

/// Returns a line that says what was built.
fn compile_kernels(nvcc: &Path, fatbin: &Path) -> String {
    let architectures = architectures(nvcc);
    let newest = architectures.iter().max().expect("nvcc supports no GPU from Volta up");
    let mut command = Command::new(nvcc);
    command
        .args(["--fatbin", "-std=c++17", "-O3", "--fmad=false", "-Xfatbin=-compress-all"])
        .args(["--threads", &env::var("NUM_JOBS").unwrap_or("1".into())])
        .args(architectures.iter().map(|n| format!("-gencode=arch=compute_{n},code=sm_{n}")))
        // The driver compiles this for GPUs that are newer still.
        .arg(format!("-gencode=arch=compute_{newest},code=compute_{newest}"))
        .args(["kernels/kernels.cu", "-o"])
        .arg(fatbin);
    output_of(&mut command);

    let version = output_of(Command::new(nvcc).arg("--version"));
    let release = version.split("release ").nth(1).and_then(|rest| rest.split(',').next());
    let names: Vec<String> = architectures.iter().map(|n| format!("sm_{n}")).collect();
    format!("{} and PTX, from CUDA {}", names.join(" "), release.unwrap_or("of unknown version"))
}
