//! Handles chunks that are too large for the working memory. The pipeline sees smaller ones, *sub-chunks*.
//!
//! In Zarr, the sub-chunks become the chunks of a shard. In HDF5, they wait in a staging file beside the
//! output until the epoch ends, and are then joined ([`joining`]).

mod joining;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::FallocateFlags;

use crate::codec::{ChunkFormat, cpu};
use crate::error::{Error, Result};
use crate::format::writing::ChunkList;
use crate::format::writing::chunk_writer::{EncodedBatch, Partial, Ranks};
use crate::format::writing::queue::{Queue, Run};
use crate::layout::{Dims, Grid, Region};
use crate::model::definition::Definition;
use crate::storage::fresh::Caching;
use crate::storage::{Disk, Extent, Io, PosixSink, fresh, same_file};

const DOING: &str = "setting sub-chunks of chunks aside";

/// A dataset whose chunks are written as sub-chunks. All ranks hold the same state for it.
pub(super) struct Large {
    chunks: Grid,
    sub_chunks: Grid,
    /// The format of a sub-chunk.
    format: ChunkFormat,
    /// The extents of the sub-chunks staged since the last epoch, by number. `written` has the blocks written
    /// since then. `error` is the largest change that rounding has made in the whole job.
    stored: HashMap<u64, Extent>,
    written: Vec<Region>,
    error: f64,
}

impl Large {
    fn read(&self, file: &File, number: u64) -> Result<Option<Vec<u8>>> {
        let Some(extent) = self.stored.get(&number) else { return Ok(None) };
        cpu::decode(&self.format, Disk { file, sync: false }.read_chunk(*extent)?).map(Some)
    }
}

/// The staging file and the datasets that use it. All ranks call each method together, unless its comment
/// says otherwise.
pub(super) struct SubChunks {
    path: PathBuf,
    file: Option<Arc<File>>,
    /// The end of the staging file's used space. No address is used twice, because another host may have the
    /// old bytes in its cache.
    end: u64,
    datasets: BTreeMap<usize, Large>,
}

impl SubChunks {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, end: 0, datasets: BTreeMap::new() }
    }

    pub fn add(&mut self, dataset: usize, Definition { grid, format, .. }: &Definition, chunk: Dims) {
        let chunks = Grid::new(grid.shape, chunk);
        let stored = HashMap::new();
        let written = Vec::new();
        self.datasets.insert(
            dataset,
            Large { chunks, sub_chunks: *grid, format: *format, stored, written, error: 0.0 },
        );
    }

    pub fn has(&self, dataset: usize) -> bool {
        self.datasets.contains_key(&dataset)
    }

    pub fn note_written(&mut self, dataset: usize, layout: &[Vec<Region>]) {
        if let Some(large) = self.datasets.get_mut(&dataset) {
            large.written.extend(layout.iter().flatten().filter(|block| !block.is_empty()));
        }
    }

    fn is_idle(&self) -> bool {
        self.datasets.values().all(|large| large.written.is_empty())
    }

    /// Collective. Returns the staging file, and opens it first if it is not open yet.
    fn file(&mut self, ranks: &Ranks<'_>) -> Result<Arc<File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        fresh::look_up_name(&self.path);
        let mut options = File::options();
        // Only the owner may read the staging file, because the output may be private.
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file =
            options.open(&self.path).map_err(|error| Error::io("create a file beside the output", error));
        Ok(self.file.insert(Arc::new(same_file::prove(ranks.comm, ranks.node, file)?)).clone())
    }

    /// Starts to write the batches of sub-chunks to the staging file, and returns the other batches.
    pub fn divert(
        &mut self,
        ranks: &Ranks<'_>,
        queue: &mut Queue,
        batches: Result<Vec<EncodedBatch>>,
    ) -> Result<Vec<EncodedBatch>> {
        if self.is_idle() {
            return batches;
        }
        let mut payloads = Vec::new();
        let mut others = Vec::new();
        let sink = Arc::new(PosixSink::new(self.file(ranks)?, false, 1));
        let mine = batches.map(|batches| {
            let mut lists = Vec::new();
            for (list, payload) in batches {
                if list.chunk_boxes.iter().any(|part| self.has(part.0)) {
                    lists.push(list);
                    payloads.push(payload);
                } else {
                    others.push((list, payload));
                }
            }
            lists
        });
        let mut payloads = payloads.into_iter();
        for (rank, lists) in ranks.comm.share(DOING, mine)?.into_iter().enumerate() {
            for list in lists {
                let address = self.enter(&list, ranks.node.alignment);
                if rank == ranks.comm.rank()
                    && let Some(payload) = payloads.next()
                {
                    let run = Run { address, bytes: list.bytes(), is_new: true };
                    queue.write(payload, sink.clone(), vec![run], Io::Pwrite);
                }
            }
        }
        Ok(others)
    }

    /// Allocates space in the staging file for a batch, records its sub-chunks, and returns the batch's
    /// address.
    fn enter(&mut self, list: &ChunkList, alignment: u64) -> u64 {
        let start = self.end.next_multiple_of(alignment);
        self.end = start;
        for (index, ((dataset, coords), &size)) in list.chunks().zip(&list.sizes).enumerate() {
            let Some(large) = self.datasets.get_mut(&dataset) else { continue };
            match size {
                0 => large.stored.remove(&large.sub_chunks.number(&coords)),
                _ => {
                    large.stored.insert(large.sub_chunks.number(&coords), Extent { address: self.end, size })
                }
            };
            large.error = list.summaries.get(index).map_or(0.0, |summary| summary.error).max(large.error);
            self.end += u64::from(size);
        }
        start
    }

    /// Waits until every rank can read all sub-chunks.
    pub fn publish(&mut self, ranks: &Ranks<'_>, queue: &mut Queue) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        queue.wait();
        let file = self.file(ranks)?;
        let is_cached = ranks.node.spans_machines() && Caching::of(&file).can_be_stale();
        let synced = Disk { file: &file, sync: is_cached }.barrier();
        ranks.comm.all_succeed(DOING, queue.check().and(synced))?;
        if is_cached {
            fresh::refresh(&file);
        }
        Ok(())
    }

    /// Returns the elements of a sub-chunk that has been published, if it is stored. This call is not
    /// collective.
    pub fn read_back(&self, sub_chunk: &Partial) -> Result<Option<Vec<u8>>> {
        let found = self.datasets.get(&sub_chunk.dataset).zip(self.file.as_ref());
        found.map_or(Ok(None), |(large, file)| large.read(file, sub_chunk.number))
    }

    /// Returns the dataset index and chunk number of each large chunk that has been written to.
    pub fn touched(&self) -> Vec<(usize, u64)> {
        let mut all = BTreeSet::new();
        for (&dataset, Large { chunks, written, .. }) in &self.datasets {
            let chunk_boxes = written.iter().flat_map(|block| chunks.touched(block).points());
            all.extend(chunk_boxes.map(|coords| (dataset, chunks.number(&coords))));
        }
        all.into_iter().collect()
    }

    /// Forgets the sub-chunks and frees their disk space. Call this once all chunks have been joined.
    pub fn clear(&mut self, is_root: bool) {
        for large in self.datasets.values_mut() {
            (large.stored, large.written) = Default::default();
        }
        if let Some(file) = self.file.as_ref().filter(|_| is_root) {
            // If the file system cannot punch holes, the space comes back when the output is closed.
            let _ = rustix::fs::fallocate(
                file,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                0,
                self.end,
            );
        }
    }
}
