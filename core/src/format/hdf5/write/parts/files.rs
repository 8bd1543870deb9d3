//! A rank's view of all files of a set as one range of addresses, whose top bits say which file is meant.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::cuda::DeviceBuffer;
use crate::error::Result;
use crate::format::hdf5::set::folder::part_name;
use crate::storage::posix::check_close;
use crate::storage::same_file::not_shared;
use crate::storage::{ByteSink, DevicePiece, Disk, Extent, PosixSink, fresh};
use crate::system::lock;

/// The number of bits of an address within one file.
const OFFSET_BITS: u32 = 48;
/// The most files that a rank holds open. Particles take a rank to other parts at each step.
const MOST_OPEN: usize = 32;

/// Returns the address in the set of an `address` in `part`.
pub(super) fn address_in(part: u32, address: u64) -> u64 {
    u64::from(part) << OFFSET_BITS | address
}

/// Returns the part that an address in the set lies in, and the address within that part.
fn split(address: u64) -> (u32, u64) {
    ((address >> OFFSET_BITS) as u32, address & ((1 << OFFSET_BITS) - 1))
}

pub(crate) struct PartFiles {
    folder: PathBuf,
    /// The number of parts, which also stands for the main file.
    parts: u32,
    /// The main file's paths before and after its first commit.
    main: [PathBuf; 2],
    will_sync: bool,
    /// The number of ranks that write the set.
    ranks: usize,
    /// The files that this rank has open for writing.
    written: Mutex<BTreeMap<u32, Arc<PosixSink>>>,
}

impl PartFiles {
    pub(super) fn new(
        folder: PathBuf,
        parts: u32,
        main: [PathBuf; 2],
        will_sync: bool,
        ranks: usize,
    ) -> Self {
        Self { folder, parts, main, will_sync, ranks, written: Mutex::default() }
    }

    fn open_with(&self, part: u32, open: impl Fn(&PathBuf) -> std::io::Result<File>) -> Result<File> {
        // Rank 0 may be renaming the main file at this moment, so its temporary path is tried first.
        let opened = match part == self.parts {
            true => open(&self.main[0]).or_else(|_| open(&self.main[1])),
            false => open(&self.folder.join(part_name(part))),
        };
        opened.map_err(not_shared)
    }

    /// Opens the file that holds `chunk`, so that reads find what other hosts have synced. Also returns the chunk's
    /// extent in that file.
    pub fn open_to_read(&self, chunk: Extent) -> Result<(File, Extent)> {
        let (part, address) = split(chunk.address);
        Ok((self.open_with(part, |path| fresh::open(path))?, Extent { address, ..chunk }))
    }

    fn sink(&self, part: u32) -> Result<Arc<PosixSink>> {
        if let Some(sink) = lock(&self.written).get(&part) {
            return Ok(sink.clone());
        }
        if lock(&self.written).len() >= MOST_OPEN {
            if self.will_sync {
                self.sync()?;
            }
            self.close()?;
        }
        let file = self.open_with(part, |path| {
            fresh::look_up(path);
            File::options().read(true).write(true).open(path)
        })?;
        let sink = Arc::new(PosixSink::new(Arc::new(file), self.will_sync, self.ranks / self.parts as usize));
        lock(&self.written).insert(part, sink.clone());
        Ok(sink)
    }

    /// Syncs the files that this rank has written.
    pub fn sync(&self) -> Result<()> {
        lock(&self.written).values().try_for_each(|sink| Disk { file: &sink.file, sync: true }.barrier())
    }

    /// Closes the files that this rank has written, and reports any error.
    pub fn close(&self) -> Result<()> {
        std::mem::take(&mut *lock(&self.written)).values().try_for_each(|sink| check_close(&sink.file))
    }
}

impl ByteSink for PartFiles {
    fn will_write(&self, address: u64, bytes: u64) {
        // A file that cannot be opened fails the write that follows.
        let (part, address) = split(address);
        if let Ok(sink) = self.sink(part) {
            sink.will_write(address, bytes);
        }
    }

    fn write_at(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let (part, address) = split(address);
        self.sink(part)?.write_at(address, bytes)
    }

    fn write_from_device(&self, buffer: &DeviceBuffer, pieces: &[DevicePiece]) -> bool {
        pieces.chunk_by(|a, b| split(a.address).0 == split(b.address).0).all(|of_part| {
            let within = |piece: &DevicePiece| DevicePiece {
                in_buffer: piece.in_buffer.clone(),
                address: split(piece.address).1,
            };
            let pieces = Vec::from_iter(of_part.iter().map(within));
            self.sink(split(of_part[0].address).0).is_ok_and(|sink| sink.write_from_device(buffer, &pieces))
        })
    }
}
