//! A rank's own writes to an HDF5 file.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::placing::Allocator;
use super::request::{Placement, Request, parts_of};
use super::sub_chunks::SubChunks;
use crate::codec::{Payload, decode};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::writing::chunk_writer::{ChunkWriter, EncodedBatch, Partial, Ranks};
use crate::format::writing::queue::{Queue, Run, WriteProgress};
use crate::format::writing::{Defined, WriterSetup};
use crate::layout::{Dims, Grid, Region};
use crate::storage::fresh::Caching;
use crate::storage::posix::check_close;
use crate::storage::same_file::not_shared;
use crate::storage::{CollectiveSink, Disk, Extent, Io, PosixSink, fresh, same_file};
use crate::system::lock;
use crate::system::profile::ProfileRange;
use crate::system::signals::HeldBack;

/// The longest time for which syncs are put off. When epochs queue up, one sync serves many of them.
const LONGEST_UNSYNCED: Duration = Duration::from_secs(1);

/// The state that the writer shares with the background thread.
struct SyncState {
    file: Arc<File>,
    /// The number of the last epoch that is queued.
    queued: AtomicU64,
    last_sync: Mutex<Instant>,
}

/// A batch's bytes, with their places in the file.
type Placed = (Box<dyn Payload>, Vec<Run>);

impl SyncState {
    fn sync(&self, progress: &WriteProgress) -> Result<()> {
        let started = Instant::now();
        let _stage = ProfileRange::begin("sync");
        self.file.sync_data().map_err(|error| Error::io("sync the file", error))?;
        lock(&progress.seconds).sync += started.elapsed().as_secs_f64();
        *lock(&self.last_sync) = Instant::now();
        Ok(())
    }
}

pub(crate) struct FileWriter {
    queue: Queue,
    /// The file-space allocator, which only rank 0 has.
    allocator: Option<Allocator>,
    /// Each dataset's number of stored chunks along each axis.
    counts: Vec<Dims>,
    sub_chunks: SubChunks,
    shared: Arc<SyncState>,
    /// The file's paths before and after its first commit, if this host can have stale caches of the file.
    cached_at: Option<[PathBuf; 2]>,
    sink: Arc<PosixSink>,
    /// The file as MPI-IO has it open, which then takes the place of `sink`.
    collective: Option<CollectiveSink>,
    /// The batches that wait for the next collective write, with the number of calls that the busiest rank
    /// needs.
    waiting: (Vec<Placed>, u64),
    io: Io,
    sync: bool,
}

/// Collective. Returns whether any rank reaches the file over NFS, where `pwrite` takes the place of MPI-IO.
/// Open MPI locks the whole file for each write there, and would wait for ever for the job's own lock on it.
fn is_on_nfs(comm: &Communicator, file: &File) -> Result<bool> {
    let mine = Caching::of(file) == Caching::ByDirectory;
    comm.any("opening the file", Ok([mine])).map(|[any]| any)
}

impl FileWriter {
    /// Collective. Opens the file on every rank, and proves that all ranks have the same file.
    pub fn open(comm: &Communicator, setup: WriterSetup<'_>) -> Result<Self> {
        let WriterSetup { node, paths, queue, options, metadata, .. } = setup;
        let allocator = metadata.map(|metadata| Allocator::new(metadata, options)).transpose();
        let path = PathBuf::from(paths.at_first);
        fresh::look_up(&path);
        let file = File::options().read(true).write(true).open(&path).map_err(not_shared);
        let file = same_file::prove(comm, node, allocator.as_ref().map_err(Error::clone).and(file))?;
        let is_cached = node.spans_machines() && Caching::of(&file).can_be_stale();
        let file = Arc::new(file);
        let collective = match options.io {
            Io::Pwrite | Io::CuFile => None,
            Io::MpiIo if is_on_nfs(comm, &file)? => None,
            Io::MpiIo => Some(comm.all_succeed("opening the file", comm.open_collective(&path))?),
        };
        let collective = collective.map(|collective| CollectiveSink::new(collective, file.clone()));
        let sink = Arc::new(PosixSink { file: file.clone(), will_sync: options.sync });
        let shared = SyncState { file, queued: AtomicU64::new(0), last_sync: Mutex::new(Instant::now()) };
        Ok(Self {
            allocator: allocator?,
            counts: Vec::new(),
            sink,
            queue,
            sub_chunks: SubChunks::new(paths.staging.into()),
            shared: Arc::new(shared),
            cached_at: is_cached.then(|| [path, paths.target.into()]),
            collective,
            waiting: (Vec::new(), 0),
            io: options.io,
            sync: options.sync,
        })
    }

    fn place_whole(&mut self, ranks: &mut Ranks<'_>, batches: Result<Vec<EncodedBatch>>) -> Result<()> {
        let comm = ranks.comm;
        let page = ranks.node.alignment;
        let transfer = ranks.budget.transfer() as u64;
        let mut payloads = Vec::new();
        let parts = |(list, payload): EncodedBatch| {
            payloads.push(payload);
            parts_of(list, &self.counts)
        };
        let mine: Result<Request> =
            self.queue.check().and(batches).map(|batches| batches.into_iter().map(parts).collect());
        let Placement { batches, calls } = comm.scatter_from_root(mine, |requests| {
            let allocator =
                self.allocator.as_ref().ok_or_else(|| Error::internal("only rank 0 allocates"))?;
            allocator.place(ranks.on_root()?, requests, page, transfer)
        })?;
        self.submit(payloads.into_iter().zip(batches).collect(), calls);
        Ok(())
    }

    /// Collective. Returns where the file has each chunk in `mine`, which lists dataset indices and chunk
    /// numbers. The chunks can then be read through `reopen`.
    fn find(&mut self, ranks: &mut Ranks<'_>, mine: Vec<(usize, u64)>) -> Result<Vec<Option<Extent>>> {
        const DOING: &str = "reading chunks back";
        let comm = ranks.comm;
        let (extents, is_any_stored) = comm.scatter_from_root(Ok(mine), |all| {
            let records = &mut ranks.on_root()?.datasets;
            let mut find = |&(dataset, number): &(usize, u64)| records[dataset].stored.find(number);
            let found: Vec<Vec<_>> =
                all.iter().map(|chunks| chunks.iter().map(&mut find).collect()).collect();
            let is_any_stored = found.iter().flatten().any(Option::is_some);
            Ok(found.into_iter().map(|extents| (extents, is_any_stored)).collect())
        })?;
        if is_any_stored {
            comm.all_succeed(DOING, self.publish())?;
        }
        Ok(extents)
    }

    /// Collective. Queues batches for writing. All ranks pass the same `calls`, as [`Placement`] has it.
    fn submit(&mut self, all: Vec<Placed>, calls: Option<u64>) {
        self.write_waiting();
        if let Some(calls) = calls.filter(|_| self.collective.is_some()) {
            self.waiting = (all, calls);
            return;
        }
        for (payload, runs) in all {
            self.queue.write(payload, self.sink.clone(), runs, self.io);
        }
    }

    /// Collective. Waits until other ranks can read this rank's bytes.
    fn publish(&mut self) -> Result<()> {
        self.write_waiting();
        self.queue.wait();
        if self.cached_at.is_some() {
            self.queue.outcome.record(self.shared.sync(&self.queue.progress));
        }
        self.queue.check()
    }

    /// Opens the file again, if that is needed to read what other hosts have published. Rank 0 may be
    /// renaming the file at this moment, so the temporary path must be tried before the final one.
    fn reopen(&self) -> Result<Option<File>> {
        let Some([at_first, target]) = &self.cached_at else { return Ok(None) };
        let file = fresh::open(at_first).or_else(|_| fresh::open(target));
        file.map(Some).map_err(|error| Error::io("read a chunk back", error))
    }
}

impl ChunkWriter for FileWriter {
    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn define(&mut self, dataset: usize, Defined { definition, large, .. }: &Defined) {
        self.counts
            .push(large.map_or(definition.grid, |chunk| Grid::new(definition.grid.shape, chunk)).counts);
        large.iter().for_each(|chunk| self.sub_chunks.add(dataset, definition, *chunk));
    }

    fn note_written(&mut self, dataset: usize, layout: &[Vec<Region>]) {
        self.sub_chunks.note_written(dataset, layout);
    }

    fn place(&mut self, mut ranks: Ranks<'_>, batches: Result<Vec<EncodedBatch>>) -> Result<()> {
        let batches = self.sub_chunks.divert(&ranks, &mut self.queue, batches);
        self.place_whole(&mut ranks, batches)
    }

    fn read_back(
        &mut self,
        mut ranks: Ranks<'_>,
        wanted: &[Partial],
    ) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        self.sub_chunks.publish(&ranks, &mut self.queue)?;
        let whole = wanted.iter().filter(|chunk| !self.sub_chunks.has(chunk.dataset));
        let mut extents =
            self.find(&mut ranks, whole.map(|chunk| (chunk.dataset, chunk.number)).collect())?.into_iter();
        let reopened = if extents.as_slice().iter().any(Option::is_some) { self.reopen() } else { Ok(None) };
        let read = |chunk: &Partial| {
            if self.sub_chunks.has(chunk.dataset) {
                return self.sub_chunks.read_back(chunk);
            }
            let file = reopened.as_ref().map_err(Error::clone)?.as_ref().unwrap_or(&self.shared.file);
            let stored = extents.next().flatten().map(|extent| Disk { file, sync: false }.read_chunk(extent));
            stored.map(|bytes| decode(&chunk.format, bytes?)).transpose()
        };
        Ok(wanted.iter().map(read).collect())
    }

    /// Deals the chunks out to the ranks, one chunk to each rank in each round.
    fn join_sub_chunks(&mut self, mut ranks: Ranks<'_>) -> Result<()> {
        let touched = self.sub_chunks.touched();
        let _limit = HeldBack::file_size_signal();
        self.sub_chunks.publish(&ranks, &mut self.queue)?;
        for round in touched.chunks(ranks.comm.size()) {
            let mine = round.get(ranks.comm.rank()).copied();
            let _stage = ProfileRange::begin("join sub-chunks");
            let stored = self.find(&mut ranks, Vec::from_iter(mine))?.pop().flatten();
            let joined = mine.map(|chunk| {
                let reopened = if stored.is_some() { self.reopen()? } else { None };
                let stored = stored.map(|extent| (reopened.as_ref().unwrap_or(&self.shared.file), extent));
                self.sub_chunks.join(chunk, stored, ranks.budget, ranks.node.threads)
            });
            self.place_whole(&mut ranks, joined.into_iter().collect())?;
            // Until a joined chunk has been written, it takes its disk space twice, so only a few may be
            // queued.
            self.queue.keep_pace(ranks.budget.0, ranks.budget.0);
        }
        if !touched.is_empty() {
            self.sub_chunks.clear(ranks.comm.rank() == 0);
        }
        Ok(())
    }

    fn write_waiting(&mut self) {
        let Some(file) = &self.collective else { return };
        let (all, calls) = std::mem::take(&mut self.waiting);
        let _limit = HeldBack::file_size_signal();
        let write = |(payload, runs): &Placed| self.queue.progress.write(&**payload, file, runs);
        self.queue.outcome.record(file.in_step(calls, || all.iter().try_for_each(write)));
    }

    fn mark(&mut self, number: u64, is_last: bool) {
        self.write_waiting();
        if is_last {
            self.close_collective();
        }
        let shared = self.shared.clone();
        let sync = self.sync;
        shared.queued.store(number, Ordering::Relaxed);
        self.queue.submit(move |progress| {
            let is_overtaken = shared.queued.load(Ordering::Relaxed) > number;
            if sync && is_overtaken && lock(&shared.last_sync).elapsed() < LONGEST_UNSYNCED {
                return Ok(());
            }
            if sync {
                shared.sync(progress)?;
            }
            if is_last {
                check_close(&shared.file)?;
            }
            progress.set_written(number);
            Ok(())
        });
    }

    fn close_collective(&mut self) {
        self.waiting = Default::default();
        self.queue.outcome.record(self.collective.take().map_or(Ok(()), CollectiveSink::close));
    }
}
