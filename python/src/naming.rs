//! The library's rules for the datasets that attributes and dimensions name.

use pyo3::prelude::*;

#[pyfunction]
pub fn names_in(attribute: &str, text: &str) -> Vec<String> {
    gpuwrite::names_in(attribute, text).into_iter().map(str::to_owned).collect()
}

/// Returns the one of `paths` that `dataset` means by `name`. `paths` is any container of strings.
#[pyfunction]
pub fn resolve_name(dataset: &str, name: &str, paths: &Bound<'_, PyAny>) -> Option<String> {
    gpuwrite::resolve_name(dataset, name, |path| paths.contains(path).unwrap_or(false))
}
