//! Links as the site's MPI compiler wrapper does. The build scripts of the command and the C library share
//! this module.
//!
//! rsmpi takes only `-l` and `-L` from the wrapper. This module adds two things. Without the wrapper's run
//! paths, a program would find another MPI or none. Without Cray's GPU transport library, `MPI_Init` would
//! abort if `MPICH_GPU_SUPPORT_ENABLED` is 1.

use std::env;
use std::path::Path;
use std::process::Command;

/// Tells Cargo the linker arguments.
pub fn link_as_the_wrapper_does() {
    let words = split(&wrapper_command());
    for argument in run_path_arguments(&words).into_iter().chain(gpu_transport_arguments(&words)) {
        println!("cargo::rustc-link-arg={argument}");
    }
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns the wrapper's command line for the MPI that rsmpi uses. rsmpi looks at the same three variables,
/// in the same order.
fn wrapper_command() -> String {
    let mpicc = setting("MPICC");
    if let Some(package) = setting("MPI_PKG_CONFIG") {
        return output_of("pkg-config", &["--libs", &package]).unwrap_or_default();
    }
    let shown = output_of(mpicc.as_deref().unwrap_or("mpicc"), &["-show"]);
    let Some(cray) = setting("CRAY_MPICH_DIR") else { return shown.unwrap_or_default() };
    if !Path::new(&cray).join("lib/pkgconfig/mpich.pc").exists() {
        return shown.unwrap_or_default();
    }
    // Cray's own wrapper, `cc`, has no `-show`.
    if let (Some(mpicc), Some(shown)) = (&mpicc, shown) {
        assert!(
            shown.contains(&cray),
            "MPICC is {mpicc}, but the MPI bindings would be made for the Cray MPICH that CRAY_MPICH_DIR names. \
             Build with `make`, or unset CRAY_MPICH_DIR, or unset MPICC"
        );
        return shown;
    }
    output_of(mpicc.as_deref().unwrap_or("cc"), &["--cray-print-opts=libs"]).unwrap_or_default()
}

/// Splits a command line at the spaces that are outside quotes.
fn split(line: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut open_quote = None;
    for character in line.chars() {
        match open_quote {
            Some(quote) if character == quote => open_quote = None,
            None if character == '"' || character == '\'' => open_quote = Some(character),
            None if character.is_whitespace() => words.push(String::new()),
            _ => words.last_mut().expect("there is always a word").push(character),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Returns the arguments that the compiler passes on to the linker, from `-Wl,A,B` and from `-Xlinker A`.
fn linker_words(words: &[String]) -> Vec<&str> {
    let mut passed = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if let Some(list) = word.strip_prefix("-Wl,") {
            passed.extend(list.split(','));
        } else if word == "-Xlinker"
            && let Some(next) = words.next()
        {
            passed.push(next);
        }
    }
    passed
}

fn run_path_arguments(words: &[String]) -> Vec<String> {
    let mut arguments = Vec::new();
    let mut words = linker_words(words).into_iter();
    while let Some(word) = words.next() {
        let folder = match word.split_once('=') {
            Some(("-rpath" | "--rpath", folder)) => Some(folder),
            None if ["-rpath", "--rpath", "-R"].contains(&word) => words.next(),
            _ => None,
        };
        if let Some(folder) = folder {
            arguments.push(format!("-Wl,-rpath,{folder}"));
        } else if word == "--enable-new-dtags" || word == "--disable-new-dtags" {
            // These flags decide whether `LD_LIBRARY_PATH` comes before the run paths.
            arguments.push(format!("-Wl,{word}"));
        }
    }
    arguments
}

fn gpu_transport_arguments(words: &[String]) -> Vec<String> {
    let Some(library) = words.iter().find(|word| word.starts_with("-lmpi_gtl_")) else { return Vec::new() };
    let mut arguments: Vec<String> = words.iter().filter(|word| word.starts_with("-L")).cloned().collect();
    // Only MPI calls this library, so the linker would drop it as unused.
    arguments.push(format!("-Wl,--push-state,--no-as-needed,{library},--pop-state"));
    arguments
}
