//! A rank's own writes to a store. Each chunk is compressed on the rank that has it, and is then sent to the
//! rank that owns its shard.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::appending::{Appender, Arrival};
use super::arrays::{Route, ShardedArray, ShardedArrays};
use super::commit::Content;
use super::directories::Directories;
use super::open_shards::{OpenShard, OpenShards};
use super::owners::{Claims, Earlier, Owners, ShardId, deliver};
use super::shard_messages::{Outgoing, ShardMessage};
use super::tree::Tree;
use crate::codec::Payload;
use crate::codec::cpu::HostPayload;
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::writing::chunk_writer::{ChunkWriter, EncodedBatch, Partial, Ranks};
use crate::format::writing::queue::Queue;
use crate::format::writing::{ChunkList, Defined, TallyChange, WriterSetup};
use crate::format::zarr::framing;
use crate::layout::Dims;
use crate::model::definition::Definition;
use crate::storage::same_file::not_shared;
use crate::storage::{Io, fresh};
use crate::system::profile::ProfileRange;
use crate::system::{lock, unique_number};

const DOING: &str = "placing chunks";

pub(crate) struct ShardWriter {
    queue: Queue,
    arrays: ShardedArrays,
    open_shards: Arc<Mutex<OpenShards>>,
    owners: Owners,
    /// The shards that this rank has opened in the current epoch.
    versions: BTreeMap<ShardId, Version>,
    /// The serial of this rank's next shard. The ranks take the numbers in turn.
    next_serial: u64,
    ranks: u64,
    traffic: Traffic,
    /// The last epoch that readers see, as rank 0's metadata thread records it.
    published: Arc<Mutex<Option<u64>>>,
    io: Io,
    sync: bool,
}

/// The version of a shard that its owner writes during one epoch.
struct Version {
    /// The name of the shard's file in the staging directory.
    serial: u64,
    is_first: bool,
    /// The slots that this version has been given chunks for, other than chunks of the fill value.
    filled: BTreeSet<u64>,
    /// The route that rank 0 has been told of.
    route: Route,
}

/// The numbers of chunks of datasets with steps that a rank sends to other ranks. The shards of those datasets
/// keep their owners from step to step, until blocks move so that some rank sends more than at first.
#[derive(Default)]
struct Traffic {
    in_this_step: u64,
    in_first_step: Option<u64>,
    /// Whether any rank has sent more in this step than in the first.
    has_grown: bool,
}

impl ShardWriter {
    /// Opens the store's directories on every rank. The call is collective.
    pub fn open(comm: &Communicator, setup: WriterSetup<'_>) -> Result<Self> {
        let WriterSetup { paths, queue, options, steps, metadata, .. } = setup;
        // The lock has proved that all ranks see the same directory, and these lookups bypass the host's
        // caches.
        let staging = PathBuf::from(paths.staging);
        let root = fresh::open(&staging).and_then(|_| fresh::open(paths.at_first.as_ref()));
        let root: Result<File> = root.map_err(not_shared);
        let mut published = Arc::default();
        let job = comm.if_same("opening the file", root.as_ref().map(drop).map_err(Error::clone), || {
            if let Some(metadata) = metadata {
                published =
                    metadata.now(|committer| Ok(committer.metadata_as::<Tree>()?.published.clone()))?;
            }
            // No host can have cached anything about a name that no earlier job has used.
            Ok(unique_number() / 2)
        })?;
        let at = Directories {
            root: root?,
            target: paths.target.into(),
            staging,
            job,
            published: OnceLock::new(),
        };
        Ok(Self {
            queue,
            arrays: ShardedArrays::new(at, steps),
            open_shards: Arc::default(),
            owners: Owners::default(),
            versions: BTreeMap::new(),
            next_serial: job + comm.rank() as u64,
            ranks: comm.size() as u64,
            traffic: Traffic::default(),
            published,
            io: options.io,
            sync: options.sync,
        })
    }

    /// Collective. Makes sure that all ranks know the owners of their `shards`, which has an entry for each
    /// chunk. Then returns the greatest values that `measure` gives on any rank. If no owner is new to any
    /// rank, this takes one all-reduce.
    fn with_owners(
        &mut self,
        comm: &Communicator,
        mine: Result<()>,
        shards: impl Iterator<Item = ShardId>,
        measure: impl Fn(&Owners) -> [u64; 2],
    ) -> Result<[u64; 2]> {
        let mut claims = Claims::new();
        for shard in shards.filter(|&shard| self.owners.get(shard).is_none()) {
            *claims.entry(shard).or_default() += 1;
        }
        let maxima = |mine: Result<()>, owners: &Owners, unknown: usize| {
            let [first, second] = measure(owners);
            let mine = mine.map(|()| [unknown as u64, first, second].map(|value| -(value as i64)));
            comm.minima(DOING, mine).map(|least| least.map(i64::unsigned_abs))
        };
        let [unknown, mut values @ ..] = maxima(self.queue.check().and(mine), &self.owners, claims.len())?;
        if unknown > 0 {
            let asked = self.owners.ask(comm, claims, &self.arrays)?;
            [_, values[0], values[1]] = maxima(asked, &self.owners, 0)?;
        }
        Ok(values)
    }

    /// Returns this epoch's version of a shard that this rank owns, and opens it if necessary.
    fn version(&mut self, shard: ShardId) -> &mut Version {
        self.versions.entry(shard).or_insert_with(|| {
            let array = &self.arrays[shard.0];
            let earlier = if array.lasts() { self.owners.begin_version(shard) } else { Earlier::None };
            let serial = self.next_serial;
            self.next_serial += self.ranks;
            let open = OpenShard {
                serial,
                format: array.definition.format,
                slots: array.sharding.slots(),
                path: self.arrays.path(shard),
                lasts: array.lasts(),
                earlier,
                end: 0,
                chunks: BTreeMap::new(),
            };
            let open_shards = self.open_shards.clone();
            self.queue.submit(move |_| {
                lock(&open_shards).open.insert(shard, open);
                Ok(())
            });
            Version {
                serial,
                is_first: earlier == Earlier::None,
                filled: BTreeSet::new(),
                route: Route::ByRoot,
            }
        })
    }

    /// Returns a batch's chunks, each with its place in its shard.
    fn arrivals(&self, list: &ChunkList) -> Vec<Arrival> {
        let mut arrivals = Vec::with_capacity(list.sizes.len());
        let mut summaries = list.summaries.iter();
        for ((dataset, coords), &size) in list.chunks().zip(&list.sizes) {
            let ShardedArray { definition: Definition { grid, format, .. }, sharding, .. } =
                &self.arrays[dataset];
            let (shard, slot) = sharding.find(&coords);
            let summary = summaries.next();
            let statistics = summary.filter(|_| format.statistics).map(|summary| {
                summary.statistics.filled_to(grid.chunk_region(&coords).volume(), format.has_fill_value)
            });
            let error = summary.map_or(0.0, |summary| summary.error);
            arrivals.push(Arrival { shard: (dataset, shard), slot, size, statistics, error });
        }
        arrivals
    }

    fn append(&mut self, arrivals: Vec<Arrival>, mut payload: Box<dyn Payload>, io: Io) {
        for chunk in &arrivals {
            let filled = &mut self.version(chunk.shard).filled;
            _ = if chunk.size > 0 { filled.insert(chunk.slot) } else { filled.remove(&chunk.slot) };
        }
        payload.hand_to_background();
        let at = self.arrays.at.clone();
        let open_shards = self.open_shards.clone();
        let sync = self.sync;
        self.queue.submit(move |progress| {
            let mut appender = Appender::new(&at, &mut lock(&open_shards), &arrivals, sync)?;
            if io != Io::CuFile || !appender.write_directly(progress, &*payload)? {
                progress.drain(&*payload, |bytes| appender.write(bytes))?;
            }
            appender.finish()
        });
    }

    /// Collective. Returns the number of exchanges in which each batch must be sent, so that no owner receives
    /// much more than half a batch's memory at once. No rank sends over `most_sent` bytes of any batch.
    fn exchanges(&self, ranks: &Ranks<'_>, batches: &[Located], most_sent: u64) -> Result<u64> {
        let comm = ranks.comm;
        let most = (ranks.budget.batch() / 2).max(1);
        if most_sent.saturating_mul(self.ranks - 1) <= most {
            return Ok(1);
        }
        let sizes = batches.iter().enumerate().flat_map(|(number, (arrivals, _))| {
            let sent = bytes_for_others(&self.owners, comm.rank(), arrivals);
            sent.into_iter().map(move |(owner, bytes)| (owner, (number, bytes)))
        });
        let mut arriving = HashMap::<usize, u64>::new();
        for (_, (number, bytes)) in deliver(comm, sizes)? {
            *arriving.entry(number).or_default() += bytes;
        }
        let mine = arriving.into_values().max().unwrap_or(0).div_ceil(most);
        comm.minima(DOING, Ok([-(mine as i64)])).map(|[least]| least.unsigned_abs())
    }

    /// Sends each of a batch's chunks to its owner, an equal share in each of the `exchanges`. The call is
    /// collective.
    fn send(&mut self, ranks: &Ranks<'_>, batch: Option<Outgoing>, exchanges: u64) -> Result<()> {
        let comm = ranks.comm;
        let _stage = ProfileRange::begin("exchange chunks");
        let mut shard_messages = HashMap::new();
        if let Some(Err(error)) = batch.map(|batch| batch.sort(exchanges, &mut shard_messages)) {
            // As after a failed write, this rank never reports the epoch as written, and the next call fails.
            shard_messages.clear();
            self.queue.submit(|_| Err(error));
        }
        for exchange in 0..exchanges {
            let mut message = |owner| shard_messages.remove(&(exchange, owner)).unwrap_or_default();
            let own = message(comm.rank());
            let messages =
                (0..comm.size()).map(|owner| message(owner).into_message()).collect::<Result<_>>()?;
            let mut held = 0;
            for message in
                comm.exchange(messages)?.into_iter().map(ShardMessage::from_message).chain([Ok(own)])
            {
                let ShardMessage { arrivals, bytes } = message?;
                held += bytes.len() as u64;
                if !arrivals.is_empty() {
                    self.append(
                        arrivals,
                        Box::new(HostPayload::new(Arc::new(bytes), None, ranks.budget)),
                        Io::Pwrite,
                    );
                }
            }
            self.queue.keep_pace(held, ranks.budget.batch());
        }
        Ok(())
    }
}

/// A batch whose chunks have their places in their shards.
type Located = (Vec<Arrival>, Box<dyn Payload>);

/// Returns the number of bytes that this `rank` has to send to each other rank, as far as it knows the owners.
fn bytes_for_others(owners: &Owners, rank: usize, chunks: &[Arrival]) -> BTreeMap<usize, u64> {
    let mut sent = BTreeMap::new();
    for chunk in chunks {
        if let Some(owner) = owners.get(chunk.shard).filter(|&owner| owner != rank) {
            *sent.entry(owner).or_default() += u64::from(chunk.size) + size_of::<Arrival>() as u64;
        }
    }
    sent
}

/// Joins stored chunks into one message, each preceded by its length. A chunk that is not stored has length
/// 0.
fn join_chunks(chunks: Vec<Option<Vec<u8>>>) -> Vec<u8> {
    let mut message = Vec::new();
    for chunk in chunks.into_iter().map(Option::unwrap_or_default) {
        message.extend(chunk.len().to_le_bytes());
        message.extend(chunk);
    }
    message
}

/// Takes the first chunk off a message that `join_chunks` has made.
fn next_chunk<'m>(message: &mut &'m [u8]) -> Result<Option<&'m [u8]>> {
    let split = message
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(usize::from_le_bytes(*length)));
    let (chunk, rest) = split.ok_or_else(|| Error::internal("a shard's owner has sent too few chunks"))?;
    *message = rest;
    Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
}

impl ChunkWriter for ShardWriter {
    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn define(&mut self, _: usize, defined: &Defined) {
        self.arrays.define(defined);
    }

    fn change_chunks(&mut self, dataset: usize, definition: &Definition, shard: Dims) {
        self.arrays.change_chunks(dataset, definition, shard);
    }

    fn grow(&mut self, dataset: usize, rows: u64) {
        self.arrays.grow(dataset, rows);
    }

    fn place(&mut self, ranks: Ranks<'_>, batches: Result<Vec<EncodedBatch>>) -> Result<()> {
        let rank = ranks.comm.rank();
        let mine = batches.as_ref().map(drop).map_err(Error::clone);
        let located = |(list, payload): EncodedBatch| (self.arrivals(&list), payload);
        let batches: Vec<Located> = batches.into_iter().flatten().map(located).collect();
        let shards = batches.iter().flat_map(|batch| &batch.0).map(|chunk| chunk.shard);
        let [most_sent, batches_sent] = self.with_owners(ranks.comm, mine, shards, |owners| {
            let sent = batches.iter().map(|batch| bytes_for_others(owners, rank, &batch.0).values().sum());
            let sent: Vec<u64> = sent.collect();
            let count = sent.iter().rposition(|&bytes| bytes > 0).map_or(0, |last| last + 1);
            [sent.into_iter().max().unwrap_or(0), count as u64]
        })?;
        let exchanges = self.exchanges(&ranks, &batches, most_sent)?;
        let count = batches_sent.max(batches.len() as u64);
        let mut batches = batches.into_iter();
        for number in 0..count {
            let mut outgoing = None;
            if let Some((arrivals, payload)) = batches.next() {
                let owner = |chunk: &Arrival| self.owners.get(chunk.shard).unwrap_or(rank);
                if arrivals.iter().all(|chunk| owner(chunk) == rank) {
                    self.append(arrivals, payload, self.io);
                } else {
                    let is_counted =
                        |chunk: &&Arrival| owner(chunk) != rank && !self.arrays[chunk.shard.0].lasts();
                    self.traffic.in_this_step += arrivals.iter().filter(is_counted).count() as u64;
                    let chunks = arrivals.into_iter().map(|chunk| (owner(&chunk), chunk)).collect();
                    outgoing = Some(Outgoing { chunks, payload });
                }
            }
            if number < batches_sent {
                self.send(&ranks, outgoing, exchanges)?;
            }
        }
        Ok(())
    }

    /// Fetches chunks for a read-modify-write. The owner of a chunk's shard reads and sends the chunk, so no
    /// rank opens a file that another is writing. The shard is opened for writing here, since it is about to
    /// be written in any case.
    fn read_back(&mut self, ranks: Ranks<'_>, wanted: &[Partial]) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        let find = |chunk: &Partial| {
            let (shard, slot) = self.arrays[chunk.dataset].sharding.find(&chunk.coords);
            ((chunk.dataset, shard), slot)
        };
        let comm = ranks.comm;
        let places = wanted.iter().map(find).collect::<Vec<_>>();
        let shards = places.iter().map(|place| place.0);
        if let [0, _] = self.with_owners(comm, Ok(()), shards, |_| [places.len() as u64, 0])? {
            return Ok(Ok(Vec::new()));
        }
        let owners =
            Vec::from_iter(places.iter().map(|place| self.owners.get(place.0).unwrap_or(comm.rank())));
        let asked = deliver(comm, owners.iter().copied().zip(places))?;
        for (_, (shard, _)) in &asked {
            self.version(*shard);
        }
        if !asked.is_empty() {
            self.queue.wait();
        }
        let answers = self.queue.check().and_then(|()| {
            let mut answers = vec![Vec::new(); comm.size()];
            for of_rank in asked.chunk_by(|a, b| a.0 == b.0) {
                let chunks = Vec::from_iter(of_rank.iter().map(|question| question.1));
                answers[of_rank[0].0] =
                    join_chunks(lock(&self.open_shards).read_chunks(&self.arrays.at, &chunks)?);
            }
            Ok(answers)
        });
        let answers = comm.exchange(comm.all_succeed(DOING, answers)?)?;
        let mut answers = Vec::from_iter(answers.iter().map(Vec::as_slice));
        let read = |(chunk, owner): (&Partial, usize)| {
            let stored = next_chunk(&mut answers[owner])?;
            stored.map(|stored| framing::decode(&chunk.format, stored.to_vec())).transpose()
        };
        Ok(wanted.iter().zip(owners).map(read).collect())
    }

    fn note_resumed(&mut self) {
        self.owners.forget(|_| true);
        self.arrays.note_all_stored();
        self.traffic = Traffic::default();
    }

    /// Tells rank 0 the epoch's shards, which it must list, and their routes.
    fn join_sub_chunks(&mut self, mut ranks: Ranks<'_>) -> Result<()> {
        let mut shards = Vec::with_capacity(self.versions.len());
        for (&shard, version) in &self.versions {
            shards.push((shard, version.serial, version.is_first, version.filled.is_empty()));
        }
        let has_grown = self.traffic.in_first_step.is_some_and(|first| self.traffic.in_this_step > first);
        let comm = ranks.comm;
        let answer = comm.reduce_on_root("listing the shards", Ok((shards, has_grown)), |all| {
            self.arrays.published = *lock(&self.published);
            let mut files = Vec::new();
            for &(shard, serial, is_first, is_empty) in all.iter().flat_map(|rank| &rank.0) {
                let content = match if is_first { self.arrays.route(shard) } else { Route::ByRoot } {
                    Route::ByRoot => Some(Content::Staged { name: serial.to_string(), size: None }),
                    _ if is_empty => None,
                    Route::WithNewArray => Some(Content::InNewArray(self.arrays.at.new_array_name(shard.0))),
                    Route::BeyondShape => Some(Content::InPlace),
                };
                files.push((self.arrays.path(shard), content));
            }
            if !files.is_empty() {
                ranks.on_root()?.metadata.later(|committer| {
                    let tree = committer.metadata_as::<Tree>()?;
                    files.into_iter().for_each(|(path, content)| tree.put_shard(path, content));
                    Ok(())
                });
            }
            Ok((self.arrays.published, all.iter().any(|rank| rank.1)))
        })?;
        (self.arrays.published, self.traffic.has_grown) = answer;
        if self.arrays.published.is_some() {
            self.arrays.at.note_published();
        }
        for (&shard, version) in self.versions.iter_mut().filter(|(_, version)| version.is_first) {
            version.route = self.arrays.route(shard);
        }
        Ok(())
    }

    fn seal(&mut self, steps: u64) {
        if steps > self.arrays.step {
            let Traffic { in_this_step, in_first_step, has_grown } = std::mem::take(&mut self.traffic);
            if has_grown {
                self.owners.forget(|dataset| !self.arrays[dataset].lasts());
            } else {
                self.traffic.in_first_step = in_first_step.or(Some(in_this_step));
            }
        }
        self.arrays.seal(steps);
        let versions = std::mem::take(&mut self.versions).into_iter();
        let routes = Vec::from_iter(versions.map(|(shard, version)| (shard, version.route)));
        let at = self.arrays.at.clone();
        let open_shards = self.open_shards.clone();
        self.queue.submit(move |progress| {
            let started = Instant::now();
            let mut open_shards = lock(&open_shards);
            routes.into_iter().try_for_each(|(shard, route)| open_shards.finish(&at, shard, route))?;
            lock(&progress.seconds).write += started.elapsed().as_secs_f64();
            Ok(())
        });
    }

    fn mark(&mut self, number: u64, _is_last: bool) {
        self.arrays.marked = number;
        let at = self.arrays.at.clone();
        let open_shards = self.open_shards.clone();
        let sync = self.sync;
        self.queue.submit(move |progress| {
            let started = Instant::now();
            let _stage = ProfileRange::begin("sync");
            lock(&open_shards).outbox.send(&at, &progress.lock, sync)?;
            lock(&progress.seconds).sync += started.elapsed().as_secs_f64();
            progress.set_written(number);
            Ok(())
        });
    }

    fn changes(&self) -> Vec<(usize, TallyChange)> {
        lock(&self.open_shards).changes.iter().map(|(&dataset, &change)| (dataset, change)).collect()
    }

    fn bytes_added(&self) -> i64 {
        lock(&self.open_shards).growth
    }
}
