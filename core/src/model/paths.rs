//! The paths of groups and datasets. A path has no leading slash, and the root's is empty.

use crate::error::{Error, Result};

/// The dataset in which CF's conventions name the method of rounding.
pub const QUANTIZATION: &str = "quantization_info";

/// Returns the last component of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Checks the path of a group or a dataset, and returns it without its leading slash. The root's path is
/// empty.
pub fn object_path(name: &str) -> Result<String> {
    let path = name.strip_prefix('/').unwrap_or(name);
    let is_bad = |part: &str| ["", ".", ".."].contains(&part) || part.contains('\0') || part.len() > 32_768;
    if !path.is_empty() && path.split('/').any(is_bad) {
        return Err(Error::invalid(format!(
            "{name:?} is not a name: each part between slashes must have 1 to 32768 bytes, no NUL, and not be . or .."
        )));
    }
    Ok(path.to_owned())
}
