//! What the config has done to each open file. HDF5's calls that change this are collective, so all of a file's
//! ranks know the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Mutex;

use gpuwrite_core::Result;
use gpuwrite_core::model::rounding::{Hosted, References};
use gpuwrite_core::system::lock;

use crate::hdf5::{Hid, Library};

#[derive(Default)]
pub struct OpenFile {
    name: String,
    /// The datasets, by their paths without a leading slash.
    pub datasets: HashMap<String, KnownDataset>,
    /// The names that the file's attributes list as coordinates, as far as those have been read or written.
    pub references: References,
    /// The groups whose members' attributes are among the `references`.
    pub scanned: HashSet<String>,
}

#[derive(Default)]
pub struct KnownDataset {
    address: u64,
    /// Whether the dataset has been created since the file was opened.
    pub is_new: bool,
    /// Whether the dataset has other chunks or filters than the program asked for.
    pub is_changed: bool,
    pub rounding: Option<Box<Hosted>>,
}

/// A library's address, its count of closings, and its number for a file.
type Key = (usize, u64, u64);

/// The lock is never held over calls of HDF5, which may have a lock of its own.
static FILES: Mutex<BTreeMap<Key, OpenFile>> = Mutex::new(BTreeMap::new());

/// An object in an open file.
pub struct Place {
    file: Key,
    address: u64,
}

impl Place {
    /// Finds an object. The first object of a file also makes this module forget the files that are closed.
    pub fn of(hdf5: &Library, object: Hid) -> Result<Self> {
        let identity = hdf5.identity(object)?;
        let file = (std::ptr::from_ref(hdf5) as usize, hdf5.closings(), identity.file);
        let known = {
            let files = lock(&FILES);
            (!files.contains_key(&file)).then(|| Vec::from_iter(files.keys().copied()))
        };
        if let Some(known) = known {
            let (name, open) = (hdf5.file_name_of(object)?, hdf5.open_files()?);
            let mut files = lock(&FILES);
            files.retain(|key, other| {
                key.0 != file.0 || !known.contains(key) || (other.name != name && open.contains(&other.name))
            });
            files.entry(file).or_default().name = name;
        }
        Ok(Self { file, address: identity.address })
    }

    pub fn with_file<T>(&self, work: impl FnOnce(&mut OpenFile) -> T) -> T {
        work(lock(&FILES).entry(self.file).or_default())
    }

    /// Gives `work` what is known of this object, which is the dataset at `path`.
    pub fn with_dataset<T>(&self, path: &str, work: impl FnOnce(&mut KnownDataset) -> T) -> T {
        self.with_file(|file| {
            let known = file.datasets.entry(path.to_owned()).or_default();
            // The program may have moved another dataset to the path.
            if known.address != self.address {
                *known = KnownDataset { address: self.address, ..KnownDataset::default() };
            }
            work(known)
        })
    }
}
