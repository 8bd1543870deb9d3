//! Rank 0's side of a file: it hands out addresses, and has HDF5 index the chunks in the background.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::hdf5::{Hdf5Dataset, Hdf5File, Medium};
use super::output::Output;
use super::{ChunkList, Extent, Io, Mode};
use crate::attribute::Attribute;
use crate::codec::encode_fill;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::worker::{Outcome, Worker, lock};

pub(crate) struct Catalog {
    // Fields are dropped in order: the indexer ends before the file closes, and then it is deleted.
    indexer: Worker,
    datasets: Vec<Entry>,
    file: Hdf5File,
    output: Output,
    io: Io,
    indexed: Outcome,
    index_time: Arc<Mutex<Duration>>,
}

struct Entry {
    definition: Definition,
    handle: Arc<Hdf5Dataset>,
    /// By chunk number. HDF5 could be asked instead, but only once the indexer has caught up, and
    /// it finds a chunk's address by walking the whole index.
    stored: HashMap<u64, Extent>,
}

impl Catalog {
    pub fn create(path: &Path, mode: Mode, io: Io) -> Result<Self> {
        let (output, file) = Output::create(path, mode)?;
        Ok(Self {
            indexer: Worker::start("gpuwrite-index")?,
            datasets: Vec::new(),
            file: Hdf5File::create(Medium::new(file))?,
            output,
            io,
            indexed: Outcome::default(),
            index_time: Arc::default(),
        })
    }

    /// Where the other ranks find the file while it is written.
    pub fn path(&self) -> &Path {
        self.output.path()
    }

    pub fn add_dataset(&mut self, definition: &Definition) -> Result<()> {
        let handle = Arc::new(self.file.create_dataset(definition)?);
        self.datasets.push(Entry { definition: definition.clone(), handle, stored: HashMap::new() });
        Ok(())
    }

    pub fn set_attribute(&self, object: &str, name: &str, value: &Attribute) -> Result<()> {
        self.file.set_attribute(object, name, value)
    }

    pub fn write_scalar(&self, dataset: usize, value: &[u8]) -> Result<()> {
        self.datasets[dataset].handle.write_scalar(value)
    }

    pub fn find(&self, dataset: usize, number: u64) -> Option<Extent> {
        self.datasets[dataset].stored.get(&number).copied()
    }

    /// The number of a dataset's stored chunks, and their bytes.
    pub fn stored(&self, dataset: usize) -> (u64, u64) {
        let stored = &self.datasets[dataset].stored;
        (stored.len() as u64, stored.values().map(|extent| u64::from(extent.size)).sum())
    }

    /// Finds room for each rank's chunks, and queues their indexing. The ranks' ranges follow each
    /// other from the address returned, each rounded up to `alignment`.
    pub fn place(&mut self, dataset: usize, ranks: &[ChunkList], alignment: u64) -> Result<u64> {
        self.indexed.check()?;
        let range = |chunks: &ChunkList| chunks.bytes().next_multiple_of(alignment);
        let medium = self.file.medium();
        let bytes = ranks.iter().map(range).sum();
        let base = medium.reserve(bytes, alignment);
        if self.io == Io::MpiIo {
            // On a full disk, Open MPI's collective write may hang or report success.
            medium.preallocate(base, bytes)?;
        }

        let entry = &mut self.datasets[dataset];
        let mut placed = Vec::with_capacity(ranks.iter().map(|chunks| chunks.sizes.len()).sum());
        let mut fill_chunk = None;
        let mut start = base;
        for chunks in ranks {
            let mut address = start;
            for (cell, &size) in chunks.cells.iter().flat_map(|cells| cells.points()).zip(&chunks.sizes) {
                let number = entry.definition.grid.number(&cell);
                if size > 0 {
                    placed.push((number, Extent { address, size }));
                    address += u64::from(size);
                } else if entry.stored.contains_key(&number) {
                    // HDF5 cannot delete a chunk, so one that has become all fill must be stored.
                    let bytes = fill_chunk.get_or_insert_with(|| encode_fill(&entry.definition.format));
                    placed.push((number, medium.append(bytes.as_ref().map_err(Error::clone)?)?));
                }
            }
            start += range(chunks);
        }
        entry.stored.extend(placed.iter().copied());

        let (handle, grid, index_time) =
            (entry.handle.clone(), entry.definition.grid, self.index_time.clone());
        self.indexer.submit(&self.indexed, move || {
            let started = Instant::now();
            placed
                .into_iter()
                .try_for_each(|(number, extent)| handle.index_chunk(&grid.origin(number), extent))?;
            *lock(&index_time) += started.elapsed();
            Ok(())
        });
        Ok(base)
    }

    /// Finishes the file and gives it its name. Every rank's bytes must be in it. Returns its size,
    /// and the time that indexing took.
    pub fn close(self) -> Result<(u64, Duration)> {
        drop(self.indexer);
        drop(self.datasets);
        self.indexed.check()?;
        let bytes = self.file.close()?;
        self.output.publish()?;
        Ok((bytes, *lock(&self.index_time)))
    }
}
