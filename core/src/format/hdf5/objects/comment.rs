//! The records that gpuwrite keeps in HDF5's comments: the file's writer, and each dataset's role.

use crate::model::definition::Role;

/// The formats that docs/format.md describes: that of one file, and that of the files of a set. Each file
/// records its format.
pub(crate) const ONE_FILE_FORMAT: u32 = 1;
pub(crate) const SET_FORMAT: u32 = 2;

pub(super) fn text_of(object: &h5::Object) -> h5::Result<String> {
    Ok(String::from_utf8_lossy(&object.comment()?).into_owned())
}

pub(crate) fn role_of(dataset: &h5::Object) -> h5::Result<Role> {
    Ok(Role::from_comment(&text_of(dataset)?))
}

pub(super) fn record_writer(root: &h5::Object, format: u32) -> h5::Result<()> {
    root.set_comment(format!("gpuwrite {}, format {format}", env!("CARGO_PKG_VERSION")))
}

/// Returns the gpuwrite version and the format version in the root group's comment, if gpuwrite wrote that
/// comment.
pub(crate) fn writer(comment: &str) -> Option<(String, u32)> {
    let (version, format) = comment.strip_prefix("gpuwrite ")?.split_once(", format ")?;
    Some((version.to_owned(), format.parse().ok()?))
}

/// Works like [`writer`], on the comment of `root`.
pub(crate) fn writer_of(root: &h5::Object) -> h5::Result<Option<(String, u32)>> {
    Ok(writer(&text_of(root)?))
}
