//! Lists an HDF5 file for `info` and `verify`, and has HDF5 check all of its metadata on the way.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::{ATTEMPTS, Hdf5Result, Hdf5Source, Index, Kind, Object, Stamp, heap_bytes_read_by, open_regular};
use crate::codec::decode::Filter;
use crate::error::Result;
use crate::format::hdf5::objects::writer;
use crate::format::hdf5::statistics;
use crate::format::reading::listing::{Fault, Inspect, ListedDataset, Listing, Purpose};
use crate::format::reading::{StorageLayout, unreadable};
use crate::layout::Selection;
use crate::storage::fresh;

impl Inspect for Hdf5Source {
    fn list(&self, purpose: Purpose, _: &rayon::ThreadPool) -> Result<Listing> {
        let mut listing = self.list_until_settled(purpose)?;
        for dataset in &mut listing.datasets {
            dataset.files.push(self.stored.clone());
        }
        // The log of statistics is read after the metadata, so that it has every step that is listed.
        let log_bytes = statistics::size(&self.file);
        let Purpose::Describe { with_chunks } = purpose else {
            if let Err(error) = log_bytes {
                listing.faults.push(Fault { object: None, fault: error.to_string() });
            }
            return Ok(listing);
        };
        if listing.writer.is_some() {
            listing.add_metadata(log_bytes.ok());
        }
        // Values of variable length lie in parts of the global heap that only reading them would find.
        if listing.datasets.iter().any(|dataset| dataset.points_to_heap && dataset.stored_bytes > 0) {
            listing.metadata_bytes = None;
        }
        match statistics::read(&self.file, with_chunks) {
            Ok(mut log) => {
                for dataset in &mut listing.datasets {
                    dataset.statistics = log.remove(&dataset.name);
                }
            }
            Err(error) => listing.statistics_fault = Some(error.to_string()),
        }
        Ok(listing)
    }

    fn is_replaced(&self) -> Result<bool> {
        let opened = self.file.metadata().map_err(unreadable)?;
        Ok(fresh::metadata(&self.path).map_err(unreadable)?.ino() != opened.ino())
    }
}

impl Hdf5Source {
    /// Lists the file, again if need be. A commit that lands during a listing can look like damage, but real
    /// damage stays.
    fn list_until_settled(&self, purpose: Purpose) -> Result<Listing> {
        let mut before = Stamp::take(&self.file)?;
        let mut outcome = self.list_once(purpose, false);
        for _ in 1..ATTEMPTS {
            if outcome.as_ref().is_ok_and(|listing| listing.faults.is_empty()) {
                break;
            }
            // The pause is longer than a tick of the clock that stamps files.
            std::thread::sleep(std::time::Duration::from_millis(20));
            let now = Stamp::take(&self.file)?;
            if std::mem::replace(&mut before, now) == now {
                break;
            }
            outcome = self.list_once(purpose, true);
        }
        outcome
    }

    fn list_once(&self, purpose: Purpose, growing: bool) -> Result<Listing> {
        let (listing, heap_bytes) = heap_bytes_read_by(|| self.list_objects(purpose, growing));
        let mut listing = listing?;
        listing.add_metadata(Some(heap_bytes));
        // The pages of the listed chunks may be cached from before another host wrote them.
        fresh::refresh(&self.file);
        listing.bytes = self.file.metadata().map_err(unreadable)?.len();
        Ok(listing)
    }

    /// Walks the file. HDF5 opens the file anew for this, so that it checks and counts what it had cached.
    fn list_objects(&self, purpose: Purpose, growing: bool) -> Result<Listing> {
        let (root, recorded) = Object::open_file(&self.path, &self.file, growing)?;
        let mut listing = Listing::new(purpose);
        listing.bytes = self.file.metadata().map_err(unreadable)?.len();
        if listing.bytes < recorded {
            let fault = format!("the file is truncated: it has {} of {recorded} bytes", listing.bytes);
            listing.faults.push(Fault { object: None, fault });
        }
        listing.add_metadata(root.file_metadata_bytes().ok());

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
                    listing.writer = writer(&object.comment()?);
                }
                if listing.metadata_bytes.is_some() {
                    listing.add_metadata(object.metadata_bytes().ok());
                }
                match kind {
                    Kind::Group => {
                        // Only hard links lead to data in this file.
                        let members = object.links(false)?.into_iter().rev().filter(|&(_, is_hard)| is_hard);
                        pending.extend(members.map(|(name, _)| [&path[..], b"/", &name].concat()));
                    }
                    Kind::Dataset => add_dataset(&mut listing, &object, &name)?,
                    Kind::Other => {}
                }
                object.check_attributes(|_| false).map_err(|cause| format!("in its attributes: {cause}"))
            };
            if let Err(cause) = visit() {
                listing.add_fault(&name, &format!("its metadata is damaged: {cause}"));
            }
        }
        Ok(listing)
    }
}

/// Adds a dataset. If its chunk index is damaged, the chunks that come before the damage are kept.
fn add_dataset(listing: &mut Listing, object: &Object, name: &str) -> Hdf5Result<()> {
    let mut description = object.describe(name)?;
    // gpuwrite writes no Blosc in HDF5, so another program has added any dataset that has it.
    description.coding.ours = listing.writer.as_ref().is_some_and(|writer| writer.1 == 1)
        && !description.coding.filters.contains(&Filter::Blosc);
    if description.is_bare_dimension && listing.writer.is_some() {
        return Ok(());
    }
    let mut dataset = ListedDataset::new(description);
    dataset.points_to_heap = dataset.element.bytes.is_none();
    let outcome = match dataset.layout {
        StorageLayout::Chunked => list_chunks(&mut dataset, object, listing.purpose),
        StorageLayout::External | StorageLayout::Virtual => Ok(()),
        StorageLayout::Compact | StorageLayout::Contiguous => {
            let (size, address) = object.storage();
            dataset.stored_bytes = size;
            if size > 0 {
                dataset.covered_elements = Selection::whole(&dataset.shape).elements();
            }
            if dataset.layout == StorageLayout::Compact {
                // The values lie in the header, which has been counted.
                listing.metadata_bytes = listing.metadata_bytes.map(|bytes| bytes.saturating_sub(size));
            }
            if address.is_some_and(|address| address.saturating_add(size) > listing.bytes) {
                listing.add_fault(name, "its values reach beyond the end of the file");
            }
            Ok(())
        }
    };
    let outcome = outcome.and_then(|()| {
        if listing.purpose == Purpose::Verify { object.check_values(&dataset) } else { Ok(()) }
    });
    listing.datasets.push(dataset);
    outcome
}

fn list_chunks(dataset: &mut ListedDataset, object: &Object, purpose: Purpose) -> Hdf5Result<()> {
    let index = Index::new(object)?;
    let listed = index.each(&mut |origin, entry| {
        match index.is_inside(origin) {
            true => dataset.add_chunk(origin, 0, entry, purpose),
            false => dataset.chunks_beyond += 1,
        }
        true
    });
    listed.map(drop).map_err(|cause| format!("in its chunk index: {cause}"))
}

impl Hdf5Source {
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
