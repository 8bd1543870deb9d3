//! Where nvCOMP may be. Python is not asked, since a process under MPI should not fork.

use std::env;
use std::path::{Path, PathBuf};

use crate::NVC_MAJOR;

/// The environment variable that names the library, or its folder. Nothing else is then tried.
pub const VARIABLE: &str = "GPUWRITE_NVCOMP";

/// What to give the loader, best first: its own path, then Python's packages.
pub(crate) fn candidates() -> Vec<PathBuf> {
    let name = PathBuf::from(format!("libnvcomp.so.{NVC_MAJOR}"));
    if let Some(chosen) = paths_in(VARIABLE).next() {
        return vec![if chosen.is_dir() { chosen.join(name) } else { chosen }];
    }
    let programs = env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let prefixes = paths_in("VIRTUAL_ENV")
        .chain(paths_in("CONDA_PREFIX"))
        .chain(paths_in("HOME").map(|home| home.join(".local")))
        .chain(programs.into_iter().chain(paths_in("PATH")).filter_map(|bin| Some(bin.parent()?.to_owned())));
    let packages = paths_in("PYTHONPATH").chain(prefixes.flat_map(|prefix| package_folders(&prefix)));
    let wheels = packages.map(|folder| folder.join("nvidia/libnvcomp/lib64").join(&name));
    let conda = paths_in("CONDA_PREFIX").map(|prefix| prefix.join("lib").join(&name));
    [name.clone()].into_iter().chain(wheels.chain(conda).filter(|path| path.is_file())).collect()
}

fn paths_in(variable: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let paths: Vec<PathBuf> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    paths.into_iter().filter(|path| !path.as_os_str().is_empty())
}

/// Of each Python that is installed under `prefix`.
fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let entries =
        ["lib", "lib64"].into_iter().flat_map(|lib| prefix.join(lib).read_dir()).flatten().flatten();
    let mut folders: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|folder| python.path().join(folder)))
        .collect();
    folders.sort();
    folders
}
