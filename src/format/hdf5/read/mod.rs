//! Reads HDF5 and netCDF-4 files. The HDF5 library reads the metadata, and tells us where the chunks are.
//!
//! `object` wraps HDF5's handles, `driver` is the VFD, and `stamp` notices changes to the file. `dataset`,
//! `datatype`, `attributes`, `dimensions` and `index` describe what the file holds. `heap`,
//! `variable_length` and `netcdf` look for faults, and `space` measures the metadata.

mod attributes;
mod dataset;
mod datatype;
mod dimensions;
mod driver;
pub(crate) mod heap;
mod index;
pub(crate) mod inspection;
mod netcdf;
mod object;
mod space;
mod stamp;
mod variable_length;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use self::dimensions::ScaleNames;
pub(crate) use self::driver::heap_bytes_read_by;
pub(crate) use self::index::Index;
use self::netcdf::{MemberPaths, NetcdfFault};
pub(crate) use self::object::{Hdf5Result, Kind, Object, is_hdf5};
pub(crate) use self::stamp::Stamp;
use super::objects::writer;
use super::statistics;
use crate::codec::Statistics;
use crate::error::{Error, Result};
use crate::format::reading::{
    Container, Description, Entry, Found, Heading, Identity, Layout, Located, Member, Source,
    StoredAttribute, unreadable,
};
use crate::layout::Selection;
use crate::storage::{StoredFile, fresh};
use crate::system::worker::lock;

/// The most attempts at something that fails while the file keeps changing.
pub(crate) const ATTEMPTS: usize = 20;

pub(crate) struct Hdf5Source {
    heading: Heading,
    path: PathBuf,
    file: Arc<File>,
    stored: Arc<StoredFile>,
    opening: Mutex<Option<Opening>>,
}

/// HDF5's view of the file at one time. The metadata that HDF5 has cached may not match a later commit.
struct Opening {
    stamp: Stamp,
    /// The number of committed steps. It is read first, so that every dataset has at least that many steps.
    steps: Option<u64>,
    file: Object,
    datasets: HashMap<String, Object>,
    scales: ScaleNames,
    members: MemberPaths,
}

/// Opens the file that is at `path` now, whatever this host has cached.
pub(crate) fn open_regular(path: &Path) -> Result<Arc<File>> {
    let file = fresh::open(path).map_err(unreadable)?;
    match file.metadata().map_err(unreadable)?.is_file() {
        true => Ok(Arc::new(file)),
        false => Err(unreadable("it is not a regular file")),
    }
}

fn damaged(cause: String) -> Error {
    Error::input(format!("the file's metadata is damaged or cut short: {cause}"))
}

impl Opening {
    fn dataset(&mut self, name: &str) -> Result<&Object> {
        if !self.datasets.contains_key(name) {
            self.datasets.insert(name.to_owned(), self.file.open(name.as_bytes()).map_err(damaged)?);
        }
        Ok(&self.datasets[name])
    }

    /// Returns the open dataset. Fails if its shape no longer includes all of the shape in `dataset`.
    fn unchanged(&mut self, dataset: &Description) -> Result<&Object> {
        let object = self.dataset(&dataset.name)?;
        let shape = object.extent().map_err(damaged)?.map_or(vec![0], |(shape, _)| shape);
        match shape.len() == dataset.shape.len()
            && shape.iter().zip(&dataset.shape).all(|(now, then)| now >= then)
        {
            true => Ok(object),
            false => Err(Error::input(format!(
                "its shape has become {shape:?} since the file was opened; open it again"
            ))),
        }
    }
}

impl Hdf5Source {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let (file, path) = (open_regular(path)?, std::path::absolute(path).map_err(unreadable)?);
        let mut source = Self {
            heading: Heading { container: Container::Hdf5, writer: None, steps: None },
            stored: Arc::new(StoredFile::open(path.clone(), file.clone())),
            opening: Mutex::new(None),
            path,
            file,
        };
        (source.heading.steps, source.heading.writer) = source.with(|Opening { steps, file, .. }| {
            Ok((*steps, writer(&file.open(b"").and_then(|root| root.comment()).map_err(damaged)?)))
        })?;
        Ok(source)
    }

    /// Runs `work` on the file as it was at the last read of values, or later. Listing a file makes many
    /// such calls, so they do not each ask the file server.
    fn with<T>(&self, work: impl Fn(&mut Opening) -> Result<T>) -> Result<T> {
        self.with_stamp(Stamp::renew_if_noticed, work)
    }

    /// Runs `work` on the file as it is now, whichever host has changed it.
    fn with_latest<T>(&self, work: impl Fn(&mut Opening) -> Result<T>) -> Result<T> {
        self.with_stamp(Stamp::renew, work)
    }

    /// Runs `work` on the file, which is opened again if `renew` finds a change. A commit that lands during
    /// `work`, or a stale page, can look like damage. So a failure leads to another attempt that bypasses
    /// the host's caches, and only real damage fails again.
    fn with_stamp<T>(
        &self,
        renew: fn(Stamp, &File) -> Result<Stamp>,
        work: impl Fn(&mut Opening) -> Result<T>,
    ) -> Result<T> {
        let mut slot = lock(&self.opening);
        let mut before = match &*slot {
            Some(opening) => renew(opening.stamp, &self.file)?,
            None => Stamp::take(&self.file)?,
        };
        let mut attempt = |stamp| {
            let mut opening = match slot.take().filter(|opening| opening.stamp == stamp) {
                Some(opening) => opening,
                None => {
                    let (file, _) = Object::open_file(&self.path, &self.file, false)?;
                    let steps = file.committed_steps().map_err(damaged)?;
                    Opening {
                        stamp,
                        steps,
                        file,
                        datasets: HashMap::new(),
                        scales: HashMap::new(),
                        members: HashMap::new(),
                    }
                }
            };
            let value = work(&mut opening)?;
            *slot = Some(opening);
            Ok(value)
        };
        let mut outcome = attempt(before);
        for again in 1..ATTEMPTS {
            let Err(_) = outcome else { break };
            let now = Stamp::take(&self.file)?;
            // The first retry is made even if the stamp is unchanged, since the clock that stamps files is
            // coarse.
            if std::mem::replace(&mut before, now) == now && again > 1 {
                break;
            }
            outcome = attempt(now);
        }
        outcome
    }

    /// Has HDF5 itself read the selected elements, little-endian and in C order.
    pub fn read(&self, dataset: &Description, selection: &Selection) -> Result<Vec<u8>> {
        let failed = |cause| Error::input(format!("HDF5 cannot read its values: {cause}"));
        self.with_latest(|opening| opening.unchanged(dataset)?.read(selection).map_err(failed))
    }

    /// Fails if any variable-length value of the object at `path` is damaged. The attributes that
    /// `is_skipped` picks are not checked.
    pub fn check_heap(&self, path: &str, is_skipped: impl Fn(&str) -> bool) -> Result<()> {
        self.with(|opening| {
            let object = opening.file.open(path.as_bytes()).map_err(damaged)?;
            let attributes = object.check_attributes(|name| is_skipped(&name.to_string_lossy()));
            attributes.map_err(|cause| damaged(format!("in its attribute {cause}")))?;
            if object.identify().map_err(damaged)?.0 == Kind::Dataset
                && let Ok(dataset) = object.describe(path)
            {
                object.check_values(&dataset).map_err(damaged)?;
            }
            Ok(())
        })
    }

    /// Returns what keeps netCDF's library from opening the link at `path`, apart from names and types.
    pub fn netcdf_fault(&self, path: &str) -> Result<Option<NetcdfFault>> {
        self.with(|opening| opening.file.netcdf_fault(path, &mut opening.members).map_err(damaged))
    }

    /// Returns whether the object at `path` has the attribute `name`. Unlike the list of attributes, this
    /// also finds those that record dimensions.
    pub fn has_attribute(&self, path: &str, name: &str) -> Result<bool> {
        let name = object::c_string(name.as_bytes()).map_err(Error::internal)?;
        self.with(|opening| {
            let object = opening.file.open(path.as_bytes()).map_err(damaged)?;
            Ok(object.open_attribute(&name).map_err(damaged)?.is_some())
        })
    }

    /// Returns the `hdf5` crate's handle of the file.
    pub fn file(&self) -> Result<hdf5::File> {
        self.with(|opening| opening.file.as_file().map_err(damaged))
    }
}

impl Source for Hdf5Source {
    fn heading(&self) -> &Heading {
        &self.heading
    }

    fn member(&self, path: &str) -> Result<Option<(Member, Identity)>> {
        self.with(|opening| {
            let Some(object) = opening.file.find(path).map_err(damaged)? else { return Ok(None) };
            Ok(match object.identify().map_err(damaged)? {
                (Kind::Group, identity) => Some((Member::Group, identity)),
                (Kind::Dataset, identity) if object.is_bare_dimension() => {
                    Some((Member::Dimension, identity))
                }
                (Kind::Dataset, identity) => Some((Member::Dataset, identity)),
                (Kind::Other, _) => None,
            })
        })
    }

    fn names(&self, group: &str) -> Result<Vec<String>> {
        let links = self.with(|opening| {
            opening.file.open(group.as_bytes()).and_then(|group| group.links(true)).map_err(damaged)
        })?;
        let mut names = Vec::new();
        for (name, _) in links {
            match String::from_utf8(name) {
                Ok(name) => names.push(name),
                Err(error) => log::warn!(
                    "{}: \"{}\" is not listed, since its name is not UTF-8",
                    self.path.display(),
                    error.as_bytes().escape_ascii()
                ),
            }
        }
        Ok(names)
    }

    fn attributes(&self, path: &str) -> Result<Vec<StoredAttribute>> {
        self.with(|opening| {
            opening.file.open(path.as_bytes()).and_then(|object| object.attributes()).map_err(damaged)
        })
    }

    fn describe(&self, path: &str) -> Result<Description> {
        self.with(|opening| {
            let file_of = |object: &Object| object.identify().map(|(_, (file, _))| file).map_err(damaged);
            let (ours, object) = (file_of(&opening.file)?, opening.dataset(path)?);
            let found = object.describe(path).map_err(damaged)?;
            // The addresses that an external link leads to are in another file.
            Ok(Description { needs_library: found.needs_library || file_of(object)? != ours, ..found })
        })
    }

    fn dimensions(&self, dataset: &Description) -> Result<Vec<Option<String>>> {
        let rank = dataset.shape.len();
        self.with(|opening| {
            opening.file.dimensions(&dataset.name, rank, &mut opening.scales).map_err(damaged)
        })
    }

    fn locate(&self, dataset: &Description, wanted: &[&Selection], _: &rayon::ThreadPool) -> Result<Located> {
        let grid = dataset.cells()?;
        let (chunks, stamp) = self.with_latest(|opening| {
            self.heading.check_steps(dataset, || Ok(opening.steps))?;
            let stamp = opening.stamp;
            let object = opening.unchanged(dataset)?;
            if dataset.layout == Layout::Chunked {
                let found = Index::new(object).and_then(|index| match index.chunk == dataset.chunk {
                    true => index.locate(&grid, wanted),
                    false => Err("its chunks have changed their shape".into()),
                });
                return found.map(|chunks| (chunks, stamp)).map_err(|cause| {
                    Error::input(format!("its chunk index is damaged or cut short: {cause}"))
                });
            }
            let (size, address) = object.storage();
            let is_stored = dataset.layout != Layout::Contiguous || size > 0;
            let entry = Entry { address: address.unwrap_or(u64::MAX), size, mask: 0 };
            let numbers = Selection::numbers_of(wanted, &grid).into_iter().filter(|_| is_stored);
            Ok((numbers.map(|number| Found { number, file: 0, entry }).collect(), stamp))
        })?;
        // A commit may have landed during the search. The pages of its chunks may then be cached from before
        // they were written, and renewing the stamp drops those.
        stamp.renew(&self.file)?;
        Ok(Located { files: vec![self.stored.clone()], chunks, ..Located::default() }.sorted())
    }

    fn texts(&self, dataset: &Description, _: &rayon::ThreadPool) -> Result<Vec<Vec<u8>>> {
        let failed = |cause| Error::input(format!("HDF5 cannot read its strings: {cause}"));
        self.with_latest(|opening| opening.unchanged(dataset)?.texts(&dataset.shape).map_err(failed))
    }

    fn statistics(&self, dataset: &Description, _: &Located) -> Result<HashMap<u64, Statistics>> {
        // No value depends on the log, so a damaged one only means that nothing is known.
        let log = self.heading.writer.as_ref().and_then(|_| statistics::read(&self.file, true).ok());
        let per_step = dataset.cells()?.counts.iter().skip(1).product();
        Ok(log.and_then(|mut log| log.remove(&dataset.name)).unwrap_or_default().by_number(per_step))
    }

    fn as_hdf5(&self) -> Option<&Self> {
        Some(self)
    }
}
