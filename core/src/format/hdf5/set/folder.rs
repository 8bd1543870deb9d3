//! The folder of a set's parts.
//!
//! Each set has a folder of a new name, so an old set stays whole until a rename replaces its main file. A
//! folder that seems unused may belong to a main file that the user has renamed. So a job removes only the
//! folders in the *note* beside the output, which names a new set's folder and that of the set that it replaces.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::SetRecord;
use crate::error::{Error, Result};
use crate::storage::fresh;
use crate::storage::target::{beside, remove_leftover};

/// The most threads that remove parts. Freeing the cached pages of large files takes most of the time.
const REMOVERS: usize = 8;

pub(crate) fn part_name(part: u32) -> String {
    format!("{part}.h5")
}

/// Returns the name of the folder of set `id`, whose main file is `target`.
pub(crate) fn name_for(target: &Path, id: u64) -> String {
    let working = beside(target, "");
    format!("{}.{:08x}.parts", working.file_stem().unwrap_or_default().to_string_lossy(), id as u32)
}

/// Returns the folder of the set whose main file is at `main`, which may be a symbolic link.
pub(crate) fn locate(main: &Path, record: &SetRecord) -> PathBuf {
    fs::canonicalize(main).unwrap_or_else(|_| main.to_owned()).with_file_name(&record.folder)
}

/// Makes `error` name the part at `path`.
pub(crate) fn in_part(path: &Path, error: Error) -> Error {
    Error::new(error.kind(), format!("its part {}: {}", path.display(), error.message()))
}

/// Returns the error for a part that cannot be opened.
pub(crate) fn unopenable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::input(
            "this file is missing; put it back, and keep the folder of parts beside the main file",
        ),
        _ => Error::io("open it", error),
    }
}

/// Returns the folder that becomes unused if the `old` file at `target` is replaced. A file that is a copy of
/// another main file, or has a second name, shares its parts, so they are kept.
pub(crate) fn owned_by(target: &Path, old: &File) -> Option<String> {
    let record = SetRecord::read(old).ok()??;
    let is_only_name = old.metadata().ok()?.nlink() == 1;
    (is_only_name && record.part.is_none() && record.folder == name_for(target, record.id))
        .then_some(record.folder)
}

/// Writes the note for a job that makes the folder `new`, and replaces the set in the folder `old`. The job's
/// unfinished main file must exist.
pub(crate) fn write_note(target: &Path, new: Option<&str>, old: Option<&str>) -> Result<()> {
    let text = format!("{}/{}", new.unwrap_or_default(), old.unwrap_or_default());
    let path = beside(target, "note");
    let _ = remove_leftover(&path);
    let written = File::create_new(&path).and_then(|mut note| note.write_all(text.as_bytes()));
    written.map_err(|error| Error::io("create a file beside the output", error))
}

/// Removes the note beside `target`, if there is one, and the folder in it that has become unused.
/// `is_published` is asked whether the job that wrote the note has given its main file the final name.
pub(crate) fn remove_unused(target: &Path, is_published: impl FnOnce() -> bool) {
    let path = beside(target, "note");
    let Ok(note) = fresh::read(&path) else { return };
    let note = String::from_utf8_lossy(&note);
    let (new, old) = note.split_once('/').unwrap_or_default();
    let is_published = is_published();
    let unused = if is_published { old } else { new };
    let is_needed = match fresh::open(target) {
        Ok(file) => SetRecord::read(&file).map_or(true, |now| now.is_some_and(|now| now.folder == unused)),
        Err(error) => is_published || error.kind() != io::ErrorKind::NotFound,
    };
    // Anyone who can write to the directory can write a note, so only this output's own folders count.
    let id = unused.rsplit('.').nth(1).and_then(|digits| u64::from_str_radix(digits, 16).ok());
    if !is_needed && id.is_some_and(|id| name_for(target, id) == unused) {
        let folder = target.with_file_name(unused);
        if let Err(error) = remove(&folder).or_else(|error| if folder.exists() { Err(error) } else { Ok(()) })
        {
            log::warn!("cannot remove {}, which is no longer needed: {error}", folder.display());
        }
    }
    let _ = fs::remove_file(path);
}

/// Removes the parts in `folder`, and then the folder. Other files are left, as is a link to a folder.
fn remove(folder: &Path) -> io::Result<()> {
    fresh::look_up(folder);
    if !fs::symlink_metadata(folder)?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let is_part = |path: &PathBuf| {
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        number.is_some_and(|number| path.ends_with(part_name(number)))
    };
    let parts = Vec::from_iter(fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_part));
    std::thread::scope(|scope| {
        for share in parts.chunks(parts.len().div_ceil(REMOVERS).max(1)) {
            let remove_all = move || share.iter().for_each(|part| drop(fs::remove_file(part)));
            if std::thread::Builder::new().spawn_scoped(scope, remove_all).is_err() {
                remove_all();
            }
        }
    });
    fs::remove_dir(folder)
}
