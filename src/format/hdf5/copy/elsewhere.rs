//! Finds the other files in which an HDF5 file has values.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hdf5_sys::h5p::{H5Pget_external, H5Pget_external_count, H5Pget_virtual_count, H5Pget_virtual_filename};

use super::dataset::Original;
use super::links::{Links, Target};
use crate::error::Result;
use crate::format::hdf5::objects::h5;
use crate::storage::fresh;
use crate::tools::convert::omissions::Omissions;

fn path_in(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_bytes()).into()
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

impl Original {
    /// Returns the source files of a virtual dataset, or the files of external storage.
    fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let (properties, mut name) = (*self.properties, vec![0u8; 4096]);
        let (mut files, mut sources, room) = (BTreeSet::new(), 0, name.len() - 1);
        if self.is_virtual() {
            h5!(H5Pget_virtual_count(properties, &mut sources))?;
        }
        for source in 0..sources {
            h5!(H5Pget_virtual_filename(properties, source, name.as_mut_ptr().cast(), room))?;
            files.insert(path_in(&name));
        }
        for file in 0..h5!(H5Pget_external_count(properties))? as u32 {
            h5!(H5Pget_external(properties, file, room, name.as_mut_ptr().cast(), &mut 0, &mut 0))?;
            files.insert(path_in(&name));
        }
        files.remove(Path::new("."));
        Ok(files)
    }
}

impl Links {
    /// Returns every path at which the input may refer to another file, each with the name of the link that
    /// leads there. Also warns of datasets whose values are elsewhere, and refuses those with a missing
    /// source, for which HDF5 would give the fill value.
    pub fn other_files(&self, input: &Path, omissions: &mut Omissions) -> Result<Vec<(&str, PathBuf)>> {
        let mut all = Vec::new();
        for link in &self.all {
            let files = match &link.target {
                Target::External { file, .. } => BTreeSet::from([path_in(file.as_bytes_with_nul())]),
                Target::Dataset => {
                    let original = Original::new(&link.open(self.file.id())?, None)?;
                    let files = original.files()?;
                    let is_missing = |name: &&PathBuf| original.is_virtual() && is_missing(input, name);
                    if let Some(missing) = files.iter().find(is_missing) {
                        let fault = format!(
                            "a virtual dataset whose source {} is missing; put that back, or set HDF5_VDS_PREFIX",
                            missing.display()
                        );
                        omissions.refuse(&link.name, fault);
                    } else if original.is_elsewhere()? {
                        log::warn!(
                            "dataset \"{}\" is virtual or external; the output gets its values as they read now",
                            link.name
                        );
                    }
                    files
                }
                _ => continue,
            };
            all.extend(files.iter().flat_map(|name| places(input, name)).map(|file| (&link.name[..], file)));
        }
        Ok(all)
    }
}
