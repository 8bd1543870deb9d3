//! The log of statistics in an HDF5 file. It lies in space that HDF5 does not use, so no other reader sees
//! it.
//!
//! A slot after the superblock points to the newest record, and each record points to the one before. The
//! slot changes with a commit, like any other block.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;

use serde::{Deserialize, Serialize};

use super::commit::{SLOT_BYTES, is_intact, number_at, set_checksum};
use super::vfd::BackingStore;
use crate::codec::Statistics;
use crate::error::{Error, Result};
use crate::format::reading::RecordedStatistics;
use crate::storage::Disk;

/// The address of the slot, which holds `MARK`, a record's address and length, four zero bytes and a checksum.
const SLOT: u64 = 48;
const MARK: &[u8; 8] = b"GPUWSTA1";

/// The number of chunks at which a record is written. A record is also written at the end of each epoch.
const RECORD_CHUNKS: usize = 1 << 14;

/// An entry in the log. This is a stored format: variants may be added at the end, and nothing else may
/// change.
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    /// Statistics by chunk number, which replace those of any earlier note for the same chunks. `step` is
    /// None unless the dataset has steps.
    Chunks { name: String, step: Option<u64>, chunks: Vec<(u64, Statistics)> },
    /// The statistics of some of a step's particles.
    Rows { name: String, step: u64, statistics: Statistics },
    /// A fixed dataset has been written without statistics.
    Unknown { name: String },
    /// The step `step` and all later steps have been dropped.
    Dropped { step: u64 },
}

/// The address and length of a record, or zeros if there is no record.
type Link = (u64, u64);

pub(super) struct Log {
    /// The link to the newest record, or None in a file without the slot.
    newest: Option<Link>,
    notes: Vec<Note>,
    chunks: usize,
}

fn read_slot(disk: Disk<'_>) -> Result<Option<Link>> {
    let slot = disk.read(SLOT, SLOT_BYTES as usize)?;
    Ok((slot.starts_with(MARK) && is_intact(&slot)).then(|| (number_at(&slot, 8), number_at(&slot, 16))))
}

impl Log {
    /// Starts the log of a new file, in which the backing store has reserved space for the slot.
    pub fn create(backing_store: &BackingStore) -> Self {
        Self::point_to(backing_store, (0, 0));
        Self { newest: Some((0, 0)), notes: Vec::new(), chunks: 0 }
    }

    pub fn open(backing_store: &BackingStore) -> Result<Self> {
        Ok(Self { newest: read_slot(backing_store.disk(false))?, notes: Vec::new(), chunks: 0 })
    }

    fn point_to(backing_store: &BackingStore, (address, length): Link) {
        let mut slot = [&MARK[..], &address.to_le_bytes(), &length.to_le_bytes(), &[0; 8]].concat();
        set_checksum(&mut slot);
        backing_store.write(true, SLOT, &slot);
    }

    pub fn add(&mut self, backing_store: &BackingStore, note: Note) -> Result<()> {
        self.chunks += if let Note::Chunks { chunks, .. } = &note { chunks.len() } else { 1 };
        self.notes.push(note);
        if self.chunks < RECORD_CHUNKS { Ok(()) } else { self.flush(backing_store) }
    }

    pub fn flush(&mut self, backing_store: &BackingStore) -> Result<()> {
        let notes = std::mem::take(&mut self.notes);
        self.chunks = 0;
        let Some(newest) = self.newest.as_mut().filter(|_| !notes.is_empty()) else { return Ok(()) };
        let mut record = postcard::to_stdvec(&(*newest, notes)).map_err(Error::internal)?;
        record.extend([0; 4]);
        set_checksum(&mut record);
        *newest = (backing_store.space.reserve(record.len() as u64, 1), record.len() as u64);
        Self::point_to(backing_store, *newest);
        backing_store.disk(false).write(newest.0, &record)
    }
}

/// One dataset's statistics while the log is replayed.
#[derive(Default)]
struct Replayed {
    recorded: RecordedStatistics,
    /// The last step that was noted, with the statistics of its chunks.
    open: Option<(u64, BTreeMap<u64, Statistics>)>,
}

impl Replayed {
    fn close_step(&mut self, keep_chunks: bool) {
        if let Some((step, chunks)) = self.open.take() {
            self.recorded.add_step(step, chunks, keep_chunks);
        }
    }
}

fn damaged() -> Error {
    Error::input("the log of statistics is damaged; no value depends on it")
}

/// Returns the link to the newest record. A file without the slot has an empty log.
fn newest_record(disk: Disk<'_>) -> Result<Link> {
    // A concurrent commit can make the slot look damaged in one read, but not in several reads in a row.
    for _ in 0..3 {
        if let Some(link) = read_slot(disk)? {
            return Ok(link);
        }
    }
    let slot = disk.read(SLOT, SLOT_BYTES as usize)?;
    let is_ours = slot.starts_with(MARK) || is_intact(&[MARK, &slot[MARK.len()..]].concat());
    if is_ours { Err(damaged()) } else { Ok((0, 0)) }
}

fn read_record(disk: Disk<'_>, (address, length): Link, before: u64) -> Result<(Link, Vec<Note>)> {
    // Each record lies before the next, so a damaged chain cannot loop or ask for much memory.
    if address.saturating_add(length) > before {
        return Err(damaged());
    }
    let record = disk.read(address, length as usize)?;
    let parsed = is_intact(&record).then(|| postcard::from_bytes(&record).ok());
    parsed.flatten().ok_or_else(damaged)
}

/// Returns the links to all records, the newest first, and checks each record.
fn links(disk: Disk<'_>) -> Result<Vec<Link>> {
    let mut link = newest_record(disk)?;
    let mut before = disk.length()?;
    let mut links = Vec::new();
    while link.1 > 0 {
        links.push(link);
        (link, before) = (read_record(disk, link, before)?.0, link.0);
    }
    Ok(links)
}

/// Returns the number of bytes that a file's log takes, including the slot. Fails if the log is damaged.
pub(crate) fn size(file: &File) -> Result<u64> {
    Ok(SLOT_BYTES + links(Disk { file, sync: false })?.iter().map(|(_, length)| length).sum::<u64>())
}

/// Returns the statistics in a file, by each dataset's name without a leading slash.
pub(crate) fn read(file: &File, with_step_chunks: bool) -> Result<HashMap<String, RecordedStatistics>> {
    let disk = Disk { file, sync: false };
    let mut all = HashMap::new();
    for link in links(disk)?.into_iter().rev() {
        for note in read_record(disk, link, u64::MAX)?.1 {
            apply(&mut all, note, with_step_chunks);
        }
    }
    all.values_mut().for_each(|dataset| dataset.close_step(with_step_chunks));
    Ok(all.into_iter().map(|(name, dataset)| (name, dataset.recorded)).collect())
}

fn apply(all: &mut HashMap<String, Replayed>, note: Note, keep_chunks: bool) {
    match note {
        Note::Chunks { name, step: None, chunks } => {
            all.entry(name).or_default().recorded.chunks.extend(chunks)
        }
        Note::Chunks { name, step: Some(step), chunks } => {
            let dataset = all.entry(name).or_default();
            if dataset.open.as_ref().is_some_and(|open| open.0 != step) {
                dataset.close_step(keep_chunks);
            }
            dataset.open.get_or_insert((step, BTreeMap::new())).1.extend(chunks);
        }
        Note::Rows { name, step, statistics } => {
            let so_far = all.entry(name).or_default().recorded.steps.entry(step).or_default();
            *so_far = so_far.and(statistics);
        }
        Note::Unknown { name } => {
            *all.entry(name).or_default() =
                Replayed { recorded: RecordedStatistics { has_gaps: true, ..Default::default() }, open: None }
        }
        Note::Dropped { step } => all.values_mut().for_each(|dataset| {
            dataset.close_step(keep_chunks);
            dataset.recorded.steps.split_off(&step);
            dataset.recorded.step_chunks.split_off(&step);
        }),
    }
}
