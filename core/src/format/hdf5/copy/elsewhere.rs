//! Finds the other files in which an HDF5 file has values.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use h5::{Kind, Layout, Target};

use super::dataset::Original;
use super::links::{InputLink, Links};
use crate::error::Result;
use crate::format::copying::Omissions;
use crate::format::hdf5::read::Parts;
use crate::storage::fresh;

fn path_in(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Returns the places where HDF5 looks for a file that `input` refers to as `name`.
fn places(input: &Path, name: &Path) -> [PathBuf; 4] {
    let beside = |file: &Path, name: &Path| file.parent().unwrap_or(file).join(name);
    let last = Path::new(name.file_name().unwrap_or_default());
    let real = input.canonicalize().unwrap_or_default();
    [name.to_owned(), beside(input, name), beside(&real, name), beside(input, last)]
}

/// Returns whether HDF5 would fail to find a virtual dataset's source. A name with a percent sign is a
/// pattern, and never counts as missing.
fn is_missing(input: &Path, name: &Path) -> bool {
    let prefixes = std::env::var_os("HDF5_VDS_PREFIX").unwrap_or_default();
    let mut places = places(input, name).to_vec();
    for mut prefix in std::env::split_paths(&prefixes) {
        if let Ok(rest) = prefix.strip_prefix("${ORIGIN}") {
            prefix = input.parent().unwrap_or(input).join(rest);
        }
        places.extend([prefix.join(name), prefix.join(name.file_name().unwrap_or_default())]);
    }
    !name.as_os_str().as_bytes().contains(&b'%') && places.iter().all(|place| fresh::metadata(place).is_err())
}

/// Returns the source files of a virtual dataset, or the files of a dataset's external storage. Also warns of
/// such a dataset, or refuses it if a source is missing, for which HDF5 would give the fill value.
fn files_of_dataset(links: &Links, link: &InputLink, omissions: &mut Omissions) -> Result<BTreeSet<PathBuf>> {
    if links.in_parts(link)?.is_some() {
        return Ok(BTreeSet::new());
    }
    let original = Original::open(&links.file, &link.path)?;
    let mut files = BTreeSet::from_iter(original.properties.source_files()?.iter().map(|name| path_in(name)));
    files.remove(Path::new("."));
    if original.layout == Layout::Virtual
        && let Some(missing) = files.iter().find(|name| is_missing(&links.path, name))
    {
        let fault = format!(
            "a virtual dataset whose source {} is missing; put that back, or set HDF5_VDS_PREFIX",
            missing.display()
        );
        omissions.refuse(&link.name, fault);
    } else if original.is_elsewhere() {
        log::warn!(
            "dataset \"{}\" is virtual or external; the output gets its values as they read now",
            link.name
        );
    }
    Ok(files)
}

/// Returns every path at which the input may refer to another file, each with the name of the link that leads
/// there.
pub(super) fn other_files(links: &Links, omissions: &mut Omissions) -> Result<Vec<(String, PathBuf)>> {
    links.source.parts().map_or(Ok(()), Parts::check_all)?;
    let mut all = Vec::new();
    for link in &links.all {
        let files = match &link.target {
            Target::External { file, .. } => BTreeSet::from([path_in(file)]),
            _ if link.kind() == Some(Kind::Dataset) => files_of_dataset(links, link, omissions)?,
            _ => continue,
        };
        all.extend(
            files.iter().flat_map(|name| places(&links.path, name)).map(|file| (link.name.clone(), file)),
        );
    }
    Ok(all)
}
