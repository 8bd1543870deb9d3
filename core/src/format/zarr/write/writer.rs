//! A rank's own writes to a store. Each chunk is compressed on the rank that has it, and is then sent to the
//! rank that owns its shard.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::appending::{Appender, Arrival};
use super::commit::{sync_file, sync_together};
use super::open_shards::{Directories, OpenShard, OpenShards};
use super::owners::{Claims, Earlier, Owners, ShardAssignment, ShardId};
use super::shard_messages::{Outgoing, ShardMessage};
use super::sharding::Sharding;
use super::tree::Tree;
use crate::codec::Payload;
use crate::codec::cpu::HostPayload;
use crate::comm::{Communicator, from_bytes, to_bytes};
use crate::error::{Error, Result};
use crate::format::writing::chunk_writer::{ChunkWriter, EncodedBatch, Partial, Ranks};
use crate::format::writing::queue::Queue;
use crate::format::writing::{ChunkList, Defined, TallyChange, WriterSetup};
use crate::format::zarr::{framing, if_there, inside, key};
use crate::model::definition::{Definition, Kind};
use crate::storage::fresh::Caching;
use crate::storage::same_file::not_shared;
use crate::storage::{Io, fresh};
use crate::system::lock;
use crate::system::profile::ProfileRange;

const DOING: &str = "placing chunks";

pub(crate) struct ShardWriter {
    queue: Queue,
    at: Arc<Directories>,
    open_shards: Arc<Mutex<OpenShards>>,
    /// The assignment of shards to ranks. Only rank 0 uses it.
    owners: Owners,
    datasets: Vec<ShardedArray>,
    /// The step that is being written.
    step: u64,
    io: Io,
    sync: bool,
}

struct ShardedArray {
    definition: Definition,
    sharding: Sharding,
    /// Whether the store may have shards of this array that no rank knows of.
    may_be_stored: bool,
}

impl ShardedArray {
    /// Returns whether a later epoch can write to the same shards.
    fn lasts(&self) -> bool {
        self.definition.kind != Kind::Steps
    }

    /// Returns a shard's path in the store.
    fn path(&self, step: u64, shard: u64) -> String {
        let step = (!self.lasts()).then_some(step);
        inside(&self.definition.name, &key(step.into_iter().chain(self.sharding.coords(shard))))
    }
}

impl ShardWriter {
    /// Opens the store's directories on every rank. The call is collective.
    pub fn open(comm: &Communicator, setup: WriterSetup<'_>) -> Result<Self> {
        let WriterSetup { paths, queue, options, steps, .. } = setup;
        // The lock has proved that all ranks see the same directory, and these lookups bypass the host's
        // caches.
        let staging = PathBuf::from(paths.staging);
        let root = fresh::open(&staging).and_then(|_| fresh::open(paths.at_first.as_ref()));
        let root: File = comm.all_succeed("opening the file", root.map_err(not_shared))?;
        Ok(Self {
            queue,
            at: Arc::new(Directories { root, target: paths.target.into(), staging }),
            open_shards: Arc::default(),
            owners: Owners::new(),
            datasets: Vec::new(),
            step: steps,
            io: options.io,
            sync: options.sync,
        })
    }

    /// Returns a shard's path in the store, for the current step.
    fn path(&self, (dataset, shard): ShardId) -> String {
        self.datasets[dataset].path(self.step, shard)
    }

    /// Has rank 0 find owners for the claimed shards, and opens the shards that this rank owns. The call is
    /// collective.
    fn assign(&mut self, ranks: &mut Ranks<'_>, mine: Result<Vec<Claims>>) -> Result<ShardAssignment> {
        let comm = ranks.comm;
        let most = ranks.budget.batch() / 2;
        let assignment = comm.reduce_on_root(DOING, self.queue.check().and(mine), |claims| {
            // Rank 0 alone changes the store, so what it finds there stays true.
            let find = |(dataset, shard): ShardId| {
                let array = &self.datasets[dataset];
                if !array.may_be_stored || !array.lasts() {
                    return Ok(Earlier::None);
                }
                let path = self.at.target.join(array.path(self.step, shard));
                let directory = path.parent().unwrap_or(&path);
                let caching = Caching::at(directory);
                caching.revalidate_directory(directory);
                let size = if_there(caching.size(&path)).map_err(|error| Error::io("open a shard", error))?;
                Ok(size.map_or(Earlier::None, |size| Earlier::InStore { size }))
            };
            let assignment = self.owners.assign(&claims, most, find)?;
            let new = assignment.versions.iter().filter(|(_, (_, is_new))| *is_new);
            let new: Vec<_> = new.map(|(&shard, (version, _))| (self.path(shard), version.serial)).collect();
            if !new.is_empty() {
                ranks.on_root()?.metadata.later(|committer| {
                    let tree = committer.metadata_as::<Tree>()?;
                    new.into_iter().for_each(|(path, serial)| tree.put_shard(path, serial));
                    Ok(())
                });
            }
            Ok(assignment)
        })?;
        let mut opened = Vec::new();
        for (&shard, &(version, is_new)) in &assignment.versions {
            if is_new && version.owner == comm.rank() {
                let array = &self.datasets[shard.0];
                let open = OpenShard {
                    dataset: shard.0,
                    format: array.definition.format,
                    slots: array.sharding.slots(),
                    lasting_path: array.lasts().then(|| self.path(shard)),
                    earlier: version.earlier,
                    end: 0,
                    chunks: BTreeMap::new(),
                };
                opened.push((version.serial, open));
            }
        }
        let open_shards = self.open_shards.clone();
        self.queue.submit(move |_| {
            lock(&open_shards).open.extend(opened);
            Ok(())
        });
        Ok(assignment)
    }

    /// Returns a batch's chunks, each with its shard. The serials are not known yet, and are left as 0.
    fn arrivals(&self, list: &ChunkList) -> Vec<(ShardId, Arrival)> {
        let mut arrivals = Vec::with_capacity(list.sizes.len());
        let mut summaries = list.summaries.iter();
        for ((dataset, coords), &size) in list.chunks().zip(&list.sizes) {
            let ShardedArray { definition: Definition { grid, format, .. }, sharding, .. } =
                &self.datasets[dataset];
            let (shard, slot) = sharding.find(&coords);
            let summary = summaries.next();
            let statistics = summary.filter(|_| format.statistics).map(|summary| {
                summary.statistics.filled_to(grid.chunk_region(&coords).volume(), format.has_fill_value)
            });
            let error = summary.map_or(0.0, |summary| summary.error);
            arrivals.push(((dataset, shard), Arrival { serial: 0, slot, size, statistics, error }));
        }
        arrivals
    }

    fn append(&mut self, arrivals: Vec<Arrival>, mut payload: Box<dyn Payload>, io: Io) {
        payload.hand_to_background();
        let at = self.at.clone();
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

    /// Sends each of a batch's chunks to its owner, an equal share in each of the `exchanges`. The call is
    /// collective.
    fn send(&mut self, ranks: &Ranks<'_>, batch: Option<Outgoing>, exchanges: u64) -> Result<()> {
        let comm = ranks.comm;
        let _stage = ProfileRange::begin("exchange chunks");
        let mut shard_messages = HashMap::new();
        let sorted = batch.map_or(Ok(()), |batch| batch.sort(exchanges, &mut shard_messages));
        comm.all_succeed(DOING, sorted)?;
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

    fn define(&mut self, _: usize, Defined { definition, shard, rows, .. }: &Defined) {
        let sharding = Sharding::new(&definition.grid, *shard);
        self.datasets.push(ShardedArray {
            definition: definition.clone(),
            sharding,
            may_be_stored: rows.is_some(),
        });
    }

    fn grow(&mut self, dataset: usize, rows: u64) {
        let grid = &mut self.datasets[dataset].definition.grid;
        *grid = grid.with_length(rows);
    }

    fn place(&mut self, mut ranks: Ranks<'_>, batches: Result<Vec<EncodedBatch>>) -> Result<()> {
        let located = |(list, payload): EncodedBatch| (self.arrivals(&list), payload);
        let batches: Result<Vec<_>> = batches.map(|batches| batches.into_iter().map(located).collect());
        let claims = |(arrivals, _): &(Vec<(ShardId, Arrival)>, _)| {
            let mut claims = Claims::new();
            for (shard, chunk) in arrivals {
                let claim = claims.entry(*shard).or_default();
                (claim.chunks, claim.bytes) = (claim.chunks + 1, claim.bytes + u64::from(chunk.size));
            }
            claims
        };
        let mine = batches.as_ref().map(|batches| batches.iter().map(claims).collect()).map_err(Error::clone);
        let ShardAssignment { versions, exchanges } = self.assign(&mut ranks, mine)?;
        let mut batches = batches?.into_iter().map(|(arrivals, payload)| {
            let addressed = |(shard, chunk)| {
                let (version, _) = versions[&shard];
                (version.owner, Arrival { serial: version.serial, ..chunk })
            };
            Outgoing { chunks: arrivals.into_iter().map(addressed).collect(), payload }
        });
        for exchanges in exchanges {
            let mut batch = batches.next();
            let stays = |batch: &mut Outgoing| batch.chunks.iter().all(|chunk| chunk.0 == ranks.comm.rank());
            if let Some(Outgoing { chunks, payload }) = batch.take_if(stays) {
                self.append(chunks.into_iter().map(|chunk| chunk.1).collect(), payload, self.io);
            }
            if exchanges > 0 {
                self.send(&ranks, batch, exchanges)?;
            }
        }
        Ok(())
    }

    /// Fetches chunks for a read-modify-write. The owner of a chunk's shard reads and sends the chunk, so no
    /// rank opens a file that another is writing. The shard is opened for writing here, since it is about to
    /// be written in any case.
    fn read_back(
        &mut self,
        mut ranks: Ranks<'_>,
        wanted: &[Partial],
    ) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        let find = |chunk: &Partial| {
            let (shard, slot) = self.datasets[chunk.dataset].sharding.find(&chunk.coords);
            ((chunk.dataset, shard), slot)
        };
        let comm = ranks.comm;
        let places = wanted.iter().map(find).collect::<Vec<_>>();
        let mut claims = Claims::new();
        places.iter().for_each(|place| claims.entry(place.0).or_default().chunks += 1);
        let versions = self.assign(&mut ranks, Ok(vec![claims]))?.versions;
        if versions.is_empty() {
            return Ok(Ok(Vec::new()));
        }
        let mut questions = vec![Vec::new(); comm.size()];
        places.iter().for_each(|(shard, slot)| {
            questions[versions[shard].0.owner].push((versions[shard].0.serial, *slot))
        });
        let asked = comm.exchange(questions.iter().map(to_bytes).collect::<Result<_>>()?)?;
        let asked: Vec<Vec<(u64, u64)>> =
            asked.iter().map(|bytes| from_bytes(bytes)).collect::<Result<_>>()?;
        if asked.iter().any(|chunks| !chunks.is_empty()) {
            self.queue.wait();
        }
        let answer = |chunks: &Vec<_>| match chunks.is_empty() {
            true => Ok(Vec::new()),
            false => lock(&self.open_shards).read_chunks(&self.at, chunks).map(join_chunks),
        };
        let answers = self.queue.check().and_then(|()| asked.iter().map(answer).collect());
        let answers = comm.exchange(comm.all_succeed(DOING, answers)?)?;
        let mut answers = Vec::from_iter(answers.iter().map(Vec::as_slice));
        let read = |(chunk, (shard, _)): (&Partial, &(ShardId, u64))| {
            let stored = next_chunk(&mut answers[versions[shard].0.owner])?;
            stored.map(|stored| framing::decode(&chunk.format, stored.to_vec())).transpose()
        };
        Ok(wanted.iter().zip(&places).map(read).collect())
    }

    fn note_resumed(&mut self) {
        self.owners.forget();
        for array in &mut self.datasets {
            array.may_be_stored = true;
        }
    }

    fn seal(&mut self, steps: u64) {
        self.step = steps;
        self.owners.seal(|dataset| self.datasets[dataset].lasts());
        let at = self.at.clone();
        let open_shards = self.open_shards.clone();
        self.queue.submit(move |progress| {
            let started = Instant::now();
            lock(&open_shards).finish(&at)?;
            lock(&progress.seconds).write += started.elapsed().as_secs_f64();
            Ok(())
        });
    }

    fn mark(&mut self, number: u64, _is_last: bool) {
        let at = self.at.clone();
        let open_shards = self.open_shards.clone();
        let sync = self.sync;
        self.queue.submit(move |progress| {
            let started = Instant::now();
            let _stage = ProfileRange::begin("sync");
            let unsynced = std::mem::take(&mut lock(&open_shards).unsynced);
            if sync {
                sync_together(
                    &Vec::from_iter(unsynced.into_iter().map(|serial| at.staged(serial))),
                    sync_file,
                )?;
            }
            lock(&progress.seconds).sync += started.elapsed().as_secs_f64();
            progress.set_written(number);
            Ok(())
        });
    }

    fn changes(&self) -> Vec<(usize, TallyChange)> {
        lock(&self.open_shards).changes.iter().map(|(&dataset, &change)| (dataset, change)).collect()
    }
}
