//! Lists an HDF5 file, and has HDF5 check all of its metadata on the way.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::{ATTEMPTS, Hdf5Result, Index, Kind, Object, Stamp, heap_bytes_read_by, open_regular};
use crate::codec::decode::Filter;
use crate::error::Result;
use crate::format::hdf5::objects::writer;
use crate::format::reading::contents::{Contents, Dataset, Fault};
use crate::format::reading::{Layout, unreadable};
use crate::storage::fresh;

impl Contents {
    pub fn of_hdf5(path: &Path, with_chunks: bool) -> Result<Self> {
        let file = open_regular(path)?;
        let is_whole = |outcome: &Result<Self>| outcome.as_ref().is_ok_and(|found| found.faults.is_empty());
        let mut before = Stamp::take(&file)?;
        let mut outcome = Self::read_once(path, &file, with_chunks, false);
        // A commit that lands during a listing can look like damage. Real damage stays.
        for _ in 1..ATTEMPTS {
            if is_whole(&outcome) {
                break;
            }
            // The pause is longer than a tick of the clock that stamps files.
            std::thread::sleep(std::time::Duration::from_millis(20));
            let now = Stamp::take(&file)?;
            if std::mem::replace(&mut before, now) == now {
                break;
            }
            outcome = Self::read_once(path, &file, with_chunks, true);
        }
        outcome
    }

    fn read_once(path: &Path, file: &Arc<File>, with_chunks: bool, growing: bool) -> Result<Self> {
        let (contents, heap_bytes) = heap_bytes_read_by(|| Self::list(path, file, with_chunks, growing));
        let mut contents = contents?;
        contents.add_metadata(Some(heap_bytes));
        // The pages of the listed chunks may be cached from before another host wrote them.
        fresh::refresh(file);
        contents.bytes = file.metadata().map_err(unreadable)?.len();
        Ok(contents)
    }

    fn list(path: &Path, file: &Arc<File>, with_chunks: bool, growing: bool) -> Result<Self> {
        let (root, recorded) = Object::open_file(path, file, growing)?;
        let found = file.metadata().map_err(unreadable)?;
        let mut contents =
            Self { file: Some(file.clone()), bytes: found.len(), inode: found.ino(), ..Self::default() };
        if contents.bytes < recorded {
            let fault = format!("the file is truncated: it has {} of {recorded} bytes", contents.bytes);
            contents.faults.push(Fault { object: None, fault });
        }
        contents.metadata_bytes = root.file_metadata_bytes().ok().filter(|_| !with_chunks);
        // If `time` is damaged, the walk below finds and reports that.
        contents.steps = root.committed_steps().ok().flatten();

        let (mut pending, mut seen) = (vec![Vec::new()], HashSet::new());
        while let Some(path) = pending.pop() {
            let name = if path.is_empty() { "/".into() } else { String::from_utf8_lossy(&path[1..]) };
            let mut visit = || {
                let object = root.open(&path)?;
                let (kind, identity) = object.identify()?;
                if !seen.insert(identity) {
                    return Ok(());
                }
                if path.is_empty() {
                    contents.writer = writer(&object.comment()?);
                }
                if contents.metadata_bytes.is_some() {
                    contents.add_metadata(object.metadata_bytes().ok());
                }
                match kind {
                    Kind::Group => {
                        // Only hard links lead to data in this file.
                        let members = object.links(false)?.into_iter().rev().filter(|&(_, is_hard)| is_hard);
                        pending.extend(members.map(|(name, _)| [&path[..], b"/", &name].concat()));
                    }
                    Kind::Dataset => contents.add(&object, &name, with_chunks)?,
                    Kind::Other => {}
                }
                object.check_attributes(|_| false).map_err(|cause| format!("in its attributes: {cause}"))
            };
            if let Err(cause) = visit() {
                let fault = format!("its metadata is damaged: {cause}");
                contents.faults.push(Fault { object: Some(name.into_owned()), fault });
            }
        }
        Ok(contents)
    }

    /// Adds a dataset. If its chunk index is damaged, the chunks that come before the damage are kept.
    fn add(&mut self, object: &Object, name: &str, with_chunks: bool) -> Hdf5Result<()> {
        let mut description = object.describe(name)?;
        // gpuwrite writes no Blosc in HDF5, so another program has added any dataset that has it.
        description.coding.ours = self.writer.as_ref().is_some_and(|writer| writer.1 == 1)
            && !description.coding.filters.contains(&Filter::Blosc);
        if description.is_bare_dimension && self.writer.is_some() {
            return Ok(());
        }
        let mut dataset = Dataset::new(description);
        // gpuwrite's series are not compressed, so no sound series has more values than the file has bytes.
        if dataset.is_series() && dataset.shape[0] < self.bytes {
            dataset.series = object.as_dataset()?.read_raw().ok();
        }
        let outcome = match dataset.layout {
            Layout::Chunked => list_chunks(&mut dataset, object, with_chunks),
            Layout::External | Layout::Virtual => Ok(()),
            Layout::Compact | Layout::Contiguous => {
                let (size, address) = object.storage();
                dataset.stored_bytes = size;
                if size > 0 {
                    dataset.covered_elements = dataset.elements();
                }
                if dataset.layout == Layout::Compact {
                    // The values lie in the header, which has been counted.
                    self.metadata_bytes = self.metadata_bytes.map(|bytes| bytes.saturating_sub(size));
                }
                if address.is_some_and(|address| address.saturating_add(size) > self.bytes) {
                    let fault = "its values reach beyond the end of the file".into();
                    self.faults.push(Fault { object: Some(name.to_owned()), fault });
                }
                Ok(())
            }
        };
        let outcome = outcome.and_then(|()| if with_chunks { object.check_values(&dataset) } else { Ok(()) });
        self.datasets.push(dataset);
        outcome
    }
}

fn list_chunks(dataset: &mut Dataset, object: &Object, keep: bool) -> Hdf5Result<()> {
    let index = Index::new(object)?;
    let listed = index.each(&mut |origin, entry| {
        match index.is_inside(origin) {
            true => dataset.add(origin, 0, entry, keep),
            false => dataset.chunks_beyond += 1,
        }
        true
    });
    listed.map(drop).map_err(|cause| format!("in its chunk index: {cause}"))
}

impl super::Hdf5Source {
    /// Works like `open`, but leaves the heading empty if it cannot be read. A listing reports the damage.
    pub(crate) fn open_despite_damage(path: &Path) -> Result<Self> {
        Self::open(path).or_else(|_| {
            let (file, path) = (open_regular(path)?, std::path::absolute(path).map_err(unreadable)?);
            Ok(Self {
                heading: super::Heading { container: super::Container::Hdf5, writer: None, steps: None },
                stored: Arc::new(super::StoredFile::open(path.clone(), file.clone())),
                opening: Default::default(),
                path,
                file,
            })
        })
    }
}
