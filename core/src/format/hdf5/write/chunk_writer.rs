//! A rank's own writes to an HDF5 file.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::parts::{PartFiles, PartsWriter};
use super::placing::Allocator;
use super::request::{Placement, Request, parts_of};
use super::sub_chunks::SubChunks;
use crate::codec::{Payload, decode};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::writing::chunk_writer::{ChunkWriter, EncodedBatch, Partial, Ranks};
use crate::format::writing::queue::{Queue, Run, WriteProgress};
use crate::format::writing::{ChunkList, Defined, PartWriting, TallyChange, WriterSetup};
use crate::layout::{Dims, Grid, Region};
use crate::model::definition::Definition;
use crate::storage::fresh::Caching;
use crate::storage::posix::check_close;
use crate::storage::same_file::not_shared;
use crate::storage::{ByteSink, CollectiveSink, Disk, Extent, FileOptions, Io, PosixSink, fresh, same_file};
use crate::system::lock;
use crate::system::profile::ProfileRange;
use crate::system::signals::HeldBack;

/// The longest time for which syncs are put off. When epochs queue up, one sync serves many of them.
const LONGEST_UNSYNCED: Duration = Duration::from_secs(1);

/// The state that the writer shares with the background thread.
struct SyncState {
    file: Arc<File>,
    /// The files of a set, which then take the place of `file`.
    parts: Option<Arc<PartFiles>>,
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
        match &self.parts {
            Some(parts) => parts.sync()?,
            None => Disk { file: &self.file, sync: true }.barrier()?,
        }
        lock(&progress.seconds).sync += started.elapsed().as_secs_f64();
        *lock(&self.last_sync) = Instant::now();
        Ok(())
    }
}

pub(crate) struct FileWriter {
    queue: Queue,
    /// The file-space allocator, which only rank 0 has.
    allocator: Option<Allocator>,
    /// This rank's side of the parts, if the output is a set.
    parts: Option<PartsWriter>,
    /// Each dataset's number of stored chunks along each axis.
    counts: Vec<Dims>,
    sub_chunks: SubChunks,
    shared: Arc<SyncState>,
    /// The file's paths before and after its first commit, if this host can have stale caches of the file.
    cached_at: Option<[PathBuf; 2]>,
    sink: Arc<dyn ByteSink>,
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
        let options = setup.options;
        let io = if setup.has_parts && options.io == Io::MpiIo { Io::Pwrite } else { options.io };
        let options = &FileOptions { io, ..options.clone() };
        let setup = WriterSetup { options, ..setup };
        let parts = setup.has_parts.then(|| PartsWriter::open(comm, &setup)).transpose()?;
        let WriterSetup { node, paths, queue, metadata, .. } = setup;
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
        let part_files = parts.as_ref().map(|parts| parts.files.clone());
        let sink: Arc<dyn ByteSink> = match &part_files {
            Some(files) => files.clone(),
            None => Arc::new(PosixSink::new(file.clone(), options.sync, comm.size())),
        };
        let shared = SyncState {
            file,
            parts: part_files,
            queued: AtomicU64::new(0),
            last_sync: Mutex::new(Instant::now()),
        };
        Ok(Self {
            allocator: allocator?,
            parts,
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
        let list = |(list, payload): EncodedBatch| {
            payloads.push(payload);
            list
        };
        let lists: Result<Vec<ChunkList>> =
            self.queue.check().and(batches).map(|batches| batches.into_iter().map(list).collect());
        if let Some(parts) = &mut self.parts {
            match parts.place(ranks, self.allocator.as_ref(), &self.counts, lists)? {
                Ok(batches) => self.submit(payloads.into_iter().zip(batches).collect(), None),
                // The other ranks hear of a leader's failure in their next call.
                Err(error) => self.queue.outcome.record(Err(error)),
            }
            return Ok(());
        }
        let mine: Result<Request> =
            lists.map(|lists| lists.into_iter().map(|list| parts_of(list, &self.counts)).collect());
        let Placement { batches, calls } = comm.scatter_from_root(mine, |requests| {
            let allocator =
                self.allocator.as_ref().ok_or_else(|| Error::internal("only rank 0 allocates"))?;
            allocator.place(ranks.on_root()?, requests.into_iter().enumerate().collect(), page, transfer)
        })?;
        self.submit(payloads.into_iter().zip(batches).collect(), calls);
        Ok(())
    }

    /// Collective. Returns where the file has each chunk in `mine`, which lists dataset indices and chunk
    /// numbers. The chunks can then be read through `holder_of`.
    fn find(&mut self, ranks: &mut Ranks<'_>, mine: Vec<(usize, u64)>) -> Result<Vec<Option<Extent>>> {
        const DOING: &str = "reading chunks back";
        let comm = ranks.comm;
        let (extents, is_any_stored) = match &mut self.parts {
            Some(parts) => parts.find(ranks, &mine),
            None => comm.scatter_from_root(Ok(mine), |all| {
                let records = &mut ranks.on_root()?.datasets;
                let mut find = |&(dataset, number): &(usize, u64)| records[dataset].stored.find(number);
                let found: Vec<Vec<_>> =
                    all.iter().map(|chunks| chunks.iter().map(&mut find).collect()).collect();
                let is_any_stored = found.iter().flatten().any(Option::is_some);
                Ok(found.into_iter().map(|extents| (extents, is_any_stored)).collect())
            }),
        }?;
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

    /// Returns the file in which a published `chunk` can be read, and the chunk's extent there. `reopened` keeps
    /// the file for the next chunk, if it has to be opened again in order to read what other hosts have written.
    fn holder_of(&self, chunk: Extent, reopened: &mut Option<Arc<File>>) -> Result<(Arc<File>, Extent)> {
        if let Some(parts) = &self.shared.parts {
            return parts.open_to_read(chunk).map(|(file, extent)| (Arc::new(file), extent));
        }
        if let (Some([at_first, target]), None) = (&self.cached_at, &reopened) {
            // Rank 0 may be renaming the file at this moment, so the temporary path is tried first.
            let file = fresh::open(at_first).or_else(|_| fresh::open(target));
            *reopened = Some(Arc::new(file.map_err(|error| Error::io("read a chunk back", error))?));
        }
        Ok((reopened.as_ref().unwrap_or(&self.shared.file).clone(), chunk))
    }
}

impl ChunkWriter for FileWriter {
    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn parts(&mut self) -> Option<&mut dyn PartWriting> {
        Some(self.parts.as_mut()?)
    }

    fn define(&mut self, dataset: usize, defined: &Defined) {
        let Defined { definition, large, .. } = defined;
        if let Some(parts) = &mut self.parts {
            self.queue.outcome.record(parts.define(defined));
        }
        self.counts
            .push(large.map_or(definition.grid, |chunk| Grid::new(definition.grid.shape, chunk)).counts);
        large.iter().for_each(|chunk| self.sub_chunks.add(dataset, definition, *chunk));
    }

    fn change_chunks(&mut self, dataset: usize, definition: &Definition, _shard: Dims) {
        self.counts[dataset] = definition.grid.counts;
        if let Some(parts) = &mut self.parts {
            parts.change_chunks(dataset, definition);
        }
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
        let mut reopened = None;
        let read = |chunk: &Partial| {
            if self.sub_chunks.has(chunk.dataset) {
                return self.sub_chunks.read_back(chunk);
            }
            let Some(extent) = extents.next().flatten() else { return Ok(None) };
            let (file, extent) = self.holder_of(extent, &mut reopened)?;
            decode(&chunk.format, Disk { file: &file, sync: false }.read_chunk(extent)?).map(Some)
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
                let stored = stored.map(|extent| self.holder_of(extent, &mut None)).transpose()?;
                let stored = stored.as_ref().map(|(file, extent)| (&**file, *extent));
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
                shared.parts.as_ref().map_or_else(|| check_close(&shared.file), |parts| parts.close())?;
            }
            progress.set_written(number);
            Ok(())
        });
    }

    fn changes(&self) -> Vec<(usize, TallyChange)> {
        self.parts.as_ref().map(PartsWriter::changes).unwrap_or_default()
    }

    fn bytes_added(&self) -> i64 {
        self.parts.as_ref().map_or(0, PartsWriter::bytes_added) as i64
    }

    fn close_collective(&mut self) {
        self.waiting = Default::default();
        self.queue.outcome.record(self.collective.take().map_or(Ok(()), CollectiveSink::close));
    }
}
