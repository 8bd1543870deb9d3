//! Finds out whether writing an output would harm an input.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gpuwrite_core::format;
use gpuwrite_core::storage::fresh;
use gpuwrite_core::storage::target::unfinished;

/// Returns whether `inner`, which need not exist, is `outer` or lies inside it, through any links.
pub(super) fn is_within(inner: &Path, outer: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let Some((outer, inner)) = identity(outer).zip(std::path::absolute(inner).ok()) else { return false };
    let real = inner.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    real.ancestors().any(|path| identity(path) == Some(outer))
}

/// Returns whether writing `output` may remove or change `input`.
pub(super) fn is_replaced(input: &Path, output: &Path) -> bool {
    fresh::look_up(output);
    // A directory is refused as an output, unless the output's format is stored as one.
    is_within(input, output)
        && (format::for_output(output).is_ok_and(|format| format.is_directory()) || !output.is_dir())
        || unfinished(output).is_ok_and(|unfinished| is_within(input, &unfinished))
}
