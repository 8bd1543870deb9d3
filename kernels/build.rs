//! Compiles the kernels into one fatbin.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The oldest architecture is Volta, because the kernels need its independent thread scheduling and
/// `match.any`.
const OLDEST_ARCHITECTURE: u32 = 70;

fn main() {
    let fatbin = PathBuf::from(env::var("OUT_DIR").expect("Cargo sets OUT_DIR")).join("kernels.fatbin");
    println!("cargo::rerun-if-changed=.");
    let description = if let Some(nvcc) = find_nvcc() {
        println!("cargo::metadata=built=yes");
        compile_kernels(&nvcc, &fatbin)
    } else {
        println!("cargo::warning=nvcc was not found, so this build is CPU-only; set NVCC to its path");
        fs::write(&fatbin, []).expect("OUT_DIR is writable");
        String::new()
    };
    println!("cargo::rustc-env=GPUWRITE_KERNELS={description}");
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

/// Returns the path of nvcc. The variable `NVCC` overrides the search, and an empty value asks for a CPU-only
/// build.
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

/// Returns the architectures to compile for. `CUDAARCHS` lists them in CMake's form, such as `80;90`. The
/// default is the first of each major version that this nvcc knows, because machine code also runs on the
/// later GPUs of its major version.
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

/// Compiles the kernels, and returns a line that says what was built.
fn compile_kernels(nvcc: &Path, fatbin: &Path) -> String {
    let architectures = architectures(nvcc);
    let newest = architectures.iter().max().expect("nvcc supports no GPU from Volta up");
    let mut command = Command::new(nvcc);
    command
        .args(["--fatbin", "-std=c++17", "-O3", "--fmad=false", "-Xfatbin=-compress-all"])
        .args(["--threads", &env::var("NUM_JOBS").unwrap_or("1".into())])
        .args(architectures.iter().map(|n| format!("-gencode=arch=compute_{n},code=sm_{n}")))
        // The driver compiles this PTX for GPUs that are newer than all of those.
        .arg(format!("-gencode=arch=compute_{newest},code=compute_{newest}"))
        .args(["kernels.cu", "-o"])
        .arg(fatbin);
    output_of(&mut command);

    let version = output_of(Command::new(nvcc).arg("--version"));
    let release = version.split("release ").nth(1).and_then(|rest| rest.split(',').next());
    let names: Vec<String> = architectures.iter().map(|n| format!("sm_{n}")).collect();
    format!("{} and PTX, from CUDA {}", names.join(" "), release.unwrap_or("of unknown version"))
}
