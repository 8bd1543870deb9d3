//! Rank 0 hands out addresses in an HDF5 file, and has its chunks indexed.
//!
//! New chunks follow each other in new file space, as they do in their batch. A chunk that is written again
//! goes into one of its own slots if it can, as [`crate::format::writing::slots`] explains.

use std::ops::Range;
use std::sync::Arc;

use super::metadata::Hdf5Metadata;
use super::notes::chunk_notes;
use super::request::{Part, Placement, Request, Summaries};
use crate::codec::encode_fill;
use crate::error::Result;
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::queue::Run;
use crate::format::writing::slots::{Author, Rules, SHIFT, SavedSlots, Slot};
use crate::format::writing::stored::NumberedChunks;
use crate::format::writing::{DatasetRecord, MetadataThread, OnRoot};
use crate::model::definition::{Definition, Kind};
use crate::storage::{Extent, FileOptions, Io, stripes};
use crate::system::signals::HeldBack;

/// Batches are aligned to stripes only if their mean size is at least this many stripes, so that the gaps
/// stay small.
const STRIPES_WORTH_ALIGNING: u64 = 8;

/// A smaller chunk gets no slack when it is first rewritten, since slack costs it a write call of its own.
const WORTH_SLACK: u64 = 16 << 10;

/// The file-space allocator: all that placing chunks needs while the metadata thread is busy with the index.
pub(crate) struct Allocator {
    backing_store: Arc<BackingStore>,
    io: Io,
    stripe: Option<u64>,
}

/// The end of the file space, while one round of batches is placed.
struct Cursor {
    end: u64,
    /// The alignment of the next range.
    alignment: u64,
}

impl Cursor {
    fn align(&mut self, alignment: u64) {
        self.alignment = self.alignment.max(alignment);
    }

    fn take(&mut self, bytes: u64) -> Range<u64> {
        let start = self.end.next_multiple_of(std::mem::replace(&mut self.alignment, 1));
        self.end = start + bytes;
        start..self.end
    }
}

/// A chunk that was placed by itself.
struct PlacedChunk {
    number: u64,
    extent: Extent,
    /// The chunk's slots, if a later job can use them.
    slots: Option<SavedSlots>,
}

/// The work that the metadata thread has for one part of a batch.
struct Indexing {
    definition: Definition,
    rows: Range<u64>,
    chunks: Arc<NumberedChunks>,
    summaries: Summaries,
    /// The address from which the chunks follow each other, unless they are in `each`.
    packed_at: Option<u64>,
    each: Vec<PlacedChunk>,
}

impl Indexing {
    fn run(self, metadata: &mut Hdf5Metadata) -> Result<()> {
        let Self { definition, rows, chunks, summaries, packed_at, each } = self;
        let Definition { name, grid, .. } = &definition;
        if let Some(address) = packed_at {
            let dataset = metadata.dataset(name)?;
            for (number, extent) in chunks.packed_at(address) {
                dataset.index_chunk(&grid.chunk_origin(number), extent)?;
            }
        }
        for PlacedChunk { number, extent, slots } in each {
            let address = metadata.dataset(name)?.index_chunk(&grid.chunk_origin(number), extent)?;
            if let Some(slots) = slots {
                metadata.slot_table.set(name, number, Extent { address, ..extent }, slots);
            }
        }
        let summaries = summaries.into_list()?;
        metadata.note(chunk_notes(&definition, metadata.step(), rows, chunks.numbers(), &summaries))
    }
}

/// The state of the placing of all ranks' batches.
struct Round<'r> {
    cursor: Cursor,
    /// The rules for the part that is being placed.
    rules: Rules<'r>,
    work: Vec<Indexing>,
    /// The stored chunks that now hold only the fill value. Each has its place in `work`, its dataset and its
    /// number.
    emptied: Vec<(usize, usize, u64)>,
}

/// Returns how much larger than its `size` the new slot of a chunk should be. The chunk has had `growths` new
/// slots before, and the last write of particles added `rows`.
fn slack(definition: &Definition, rows: &Range<u64>, number: u64, size: u64, growths: u8) -> u64 {
    /// The number of further versions of a chunk of particles that make slack worth its space.
    const FEW_VERSIONS: u64 = 4;
    let Definition { kind, grid, format, .. } = definition;
    let wanted = match kind {
        _ if !format.codec.compresses() => return 0,
        Kind::Particles => {
            let present = rows.end.saturating_sub(grid.chunk_origin(number)[0]).max(1);
            let missing = grid.chunk[0].saturating_sub(present);
            if missing <= FEW_VERSIONS.saturating_mul(rows.end - rows.start) {
                return 0;
            }
            (size.saturating_mul(missing) / present + size / 16).min(3 * size)
        }
        _ if growths == 0 && (size < WORTH_SLACK || *kind == Kind::Steps) => return 0,
        // The slack doubles whenever two slots have been outgrown, so a growing chunk leaves few slots behind.
        _ => size >> (4 - (growths / 2).min(4)),
    };
    let bound = format.bound();
    wanted.min((bound + bound / 64).saturating_sub(size)) + 16 * SHIFT
}

/// Adds a run to a batch's `runs`, as part of the last one if it can.
fn push_run(runs: &mut Vec<Run>, run: Run) {
    match runs.last_mut() {
        Some(last) if last.address + last.bytes == run.address && last.is_new == run.is_new => {
            last.bytes += run.bytes
        }
        _ => runs.push(run),
    }
}

impl Round<'_> {
    /// Places one part of a batch, and adds the places of its bytes to `runs`.
    fn place_part(&mut self, record: &mut DatasetRecord, part: Part, runs: &mut Vec<Run>) {
        let Part { dataset, chunks, bytes, error, summaries } = part;
        let chunks = Arc::new(chunks);
        let mut packed_at = None;
        let mut each = Vec::new();
        record.note_error(error);
        if record.stored.touch(&chunks.numbers) {
            for (number, &size) in chunks.numbers().zip(&chunks.sizes) {
                if size > 0 {
                    let (chunk, is_new) = self.place_chunk(record, number, size);
                    push_run(runs, Run { address: chunk.extent.address, bytes: size.into(), is_new });
                    each.push(chunk);
                } else if record.stored.find(number).is_some() {
                    self.emptied.push((self.work.len(), dataset, number));
                }
            }
        } else if bytes > 0 {
            let address = self.cursor.take(bytes).start;
            record.stored.add_packed(chunks.clone(), address, bytes, self.rules.author);
            push_run(runs, Run { address, bytes, is_new: true });
            packed_at = Some(address);
        }
        let definition = record.definition.clone();
        self.work.push(Indexing {
            definition,
            rows: record.rows.clone(),
            chunks,
            summaries,
            packed_at,
            each,
        });
    }

    /// Places a chunk that may be stored already. Also returns whether its file space is new.
    fn place_chunk(&mut self, record: &mut DatasetRecord, number: u64, size: u32) -> (PlacedChunk, bool) {
        let Self { cursor, rules, .. } = self;
        let DatasetRecord { definition, stored, rows, .. } = record;
        let bytes = u64::from(size);
        rules.is_compressed = definition.format.codec.compresses();
        let allocate = |growths| {
            let slack = slack(definition, rows, number, bytes, growths);
            // Only a slot's whole pages can be used again, so a slot that is meant for that gets whole pages.
            let is_meant_for_reuse = slack > 0 || !rules.is_compressed && growths > 0;
            let page = if is_meant_for_reuse { rules.page } else { 1 };
            cursor.align(page);
            Slot::new(cursor.take((bytes + slack).next_multiple_of(page)))
        };
        if let Some((chunk, is_reused)) = stored.rewrite(number, size, rules, allocate) {
            let slots = (definition.kind == Kind::Fixed).then(|| chunk.save());
            return (PlacedChunk { number, extent: chunk.extent(), slots }, !is_reused);
        }
        let extent = Extent { address: cursor.take(bytes).start, size };
        stored.add(number, extent, rules.author);
        (PlacedChunk { number, extent, slots: None }, true)
    }

    /// Places a chunk of the fill value for each emptied chunk, because HDF5 cannot delete a chunk. Returns the
    /// addresses and the bytes, which rank 0 has to write.
    fn place_emptied(&mut self, records: &mut [DatasetRecord]) -> Result<Vec<(Vec<u64>, Vec<u8>)>> {
        self.rules.author.rank = None;
        self.cursor.align(self.rules.page);
        let mut fills = Vec::new();
        for of_part in std::mem::take(&mut self.emptied).chunk_by(|a, b| a.0 == b.0) {
            let (part, dataset, _) = of_part[0];
            let bytes = encode_fill(&records[dataset].definition.format)?;
            let mut addresses = Vec::new();
            for &(_, _, number) in of_part {
                let (chunk, _) = self.place_chunk(&mut records[dataset], number, bytes.len() as u32);
                addresses.push(chunk.extent.address);
                self.work[part].each.push(chunk);
            }
            fills.push((addresses, bytes));
        }
        Ok(fills)
    }
}

impl Allocator {
    pub fn new(metadata: &MetadataThread, options: &FileOptions) -> Result<Self> {
        let backing_store =
            metadata.now(|committer| Ok(committer.metadata_as::<Hdf5Metadata>()?.backing_store.clone()))?;
        let stripe = stripes::size(backing_store.disk(false).file, options);
        Ok(Self { backing_store, io: options.io, stripe })
    }

    /// Allocates file space for each rank's batches, and queues their indexing. Each request comes after its rank.
    /// A chunk may be in only one of
    /// the batches. No two ranks get parts of the same `page`, and a rank writes `transfer` bytes at a time.
    pub fn place(
        &self,
        root: &mut OnRoot<'_>,
        requests: Vec<(usize, Request)>,
        page: u64,
        transfer: u64,
    ) -> Result<Vec<Placement>> {
        let Self { backing_store, io, stripe } = self;
        let batches = requests.iter().map(|(_, request)| request.len()).sum::<usize>() as u64;
        let mean =
            requests.iter().flat_map(|(_, request)| request).flatten().map(|part| part.bytes).sum::<u64>()
                / batches.max(1);
        let stripe = stripe.filter(|stripe| mean / STRIPES_WORTH_ALIGNING >= *stripe);
        let alignment = stripe.map_or(page, |stripe| stripe.next_multiple_of(page));

        let metadata = root.metadata;
        let rules = Rules {
            author: Author { epoch: root.epoch, rank: None },
            committed: metadata.committed().0.number,
            page,
            is_compressed: true,
            pass_over: &|epochs| metadata.pass_over(epochs),
        };
        let mut end = backing_store.space.lock_end();
        let start = *end;
        let cursor = Cursor { end: start, alignment };
        let mut round = Round { cursor, rules, work: Vec::new(), emptied: Vec::new() };
        let mut placements = Vec::with_capacity(requests.len());
        for (rank, request) in requests {
            // With MPI-IO, a rank's bytes may be written by any rank.
            round.rules.author.rank = (*io != Io::MpiIo).then_some(rank as u32);
            let mut placement = Placement::default();
            for batch in request {
                let mut runs = Vec::new();
                for part in batch {
                    round.place_part(&mut root.datasets[part.dataset], part, &mut runs);
                }
                round.cursor.align(alignment);
                placement.batches.push(runs);
            }
            placements.push(placement);
        }
        let fills = round.place_emptied(root.datasets)?;
        if round.cursor.end > start {
            *end = round.cursor.end.next_multiple_of(round.cursor.alignment.max(page));
        }
        let bytes = *end - start;
        drop(end);

        let disk = backing_store.disk(false);
        let _limit = (*io == Io::MpiIo || !fills.is_empty()).then(HeldBack::file_size_signal);
        if *io == Io::MpiIo {
            // On a full disk, Open MPI's collective write may hang or report success.
            disk.preallocate(start, bytes)?;
            let calls = collective_calls(&placements, transfer);
            placements.iter_mut().for_each(|placement| placement.calls = calls);
        }
        for (addresses, bytes) in fills {
            addresses.into_iter().try_for_each(|address| disk.write(address, &bytes))?;
        }
        let work = round.work;
        metadata.later(move |committer| {
            let metadata = committer.metadata_as::<Hdf5Metadata>()?;
            work.into_iter().try_for_each(|indexing| indexing.run(metadata))
        });
        Ok(placements)
    }
}

/// Returns the largest number of collective writes that any rank needs, if each batch is one run of new file
/// space. MPI-IO may read and write back the gaps between the ranks' bytes, so no gap may hold anything else.
fn collective_calls(placements: &[Placement], transfer: u64) -> Option<u64> {
    let of_batch = |runs: &Vec<Run>| match runs[..] {
        [] => Some(0),
        [Run { bytes, is_new: true, .. }] => Some(bytes.div_ceil(transfer)),
        _ => None,
    };
    let of_rank = |placement: &Placement| placement.batches.iter().map(of_batch).sum::<Option<u64>>();
    placements.iter().try_fold(0, |most, placement| Some(of_rank(placement)?.max(most)))
}
