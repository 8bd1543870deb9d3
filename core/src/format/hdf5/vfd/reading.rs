//! The VFD for reading.
//!
//! With HDF5's own VFD, two openings of a file would share one cache, so the second would miss later
//! commits; and the missing part of a truncated file would read as zeros.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use h5::BlockKind;

use super::heap::Collection;
use crate::error::Result;
use crate::format::reading::unreadable;
use crate::storage::fresh;

/// The first bytes of a superblock.
pub(crate) const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";

thread_local! {
    /// The last file that HDF5 has looked for by name.
    static SOUGHT: Cell<Option<OsString>> = const { Cell::new(None) };
    /// The sizes of the global heap's collections by their addresses, while they are being counted.
    static HEAPS: RefCell<Option<HashMap<u64, u64>>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub(crate) struct ReadingDriver {
    file: Arc<File>,
    end_of_addresses: u64,
    /// Whether another program's writer may have recorded a length that the file does not have yet.
    is_growing: bool,
    /// The width of lengths in the file, once HDF5 has read the superblock.
    length_bytes: usize,
    /// The address and bytes of the rest of the heap collection that was just checked. HDF5 reads that
    /// next, and must get the same bytes even if a writer has changed them since.
    rest_of_heap: Option<(u64, Vec<u8>)>,
}

/// Opens the file that is at `path` now, whatever this host has cached.
pub(crate) fn open_regular(path: &Path) -> Result<Arc<File>> {
    let file = fresh::open(path).map_err(unreadable)?;
    match file.metadata().map_err(unreadable)?.is_file() {
        true => Ok(Arc::new(file)),
        false => Err(unreadable("it is not a regular file")),
    }
}

/// Runs `work`, and also returns the name of the last other file that HDF5 has looked for meanwhile.
pub(crate) fn file_sought_by<T>(work: impl FnOnce() -> T) -> (T, Option<OsString>) {
    SOUGHT.set(None);
    (work(), SOUGHT.take())
}

/// Runs `work`, and also returns the total size of the global heap's collections that HDF5 has read
/// meanwhile.
pub(crate) fn heap_bytes_read_by<T>(work: impl FnOnce() -> T) -> (T, u64) {
    HEAPS.set(Some(HashMap::new()));
    (work(), HEAPS.take().unwrap_or_default().into_values().sum())
}

fn read_failure(address: u64, error: &std::io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof => format!("the block at byte {address} reaches beyond the end of the file"),
        _ => format!("the block at byte {address} cannot be read: {error}"),
    }
}

impl ReadingDriver {
    pub fn new(file: Arc<File>, is_growing: bool) -> Self {
        Self { file, end_of_addresses: 0, is_growing, length_bytes: size_of::<u64>(), rest_of_heap: None }
    }

    /// Fails if `bytes` start a collection of the global heap that is damaged.
    fn check_heap(&mut self, address: u64, bytes: &[u8]) -> h5::Result<()> {
        let Some(collection) = Collection::starting_with(address, bytes, self.length_bytes) else {
            return Ok(());
        };
        let file_bytes = self.file.metadata().map_err(|error| read_failure(address, &error))?.len();
        let read =
            |at, rest: &mut [u8]| self.file.read_exact_at(rest, at).map_err(|error| read_failure(at, &error));
        let mut whole = collection.load(bytes, file_bytes, read)?;
        HEAPS.with_borrow_mut(|heaps| heaps.as_mut().map(|heaps| heaps.insert(address, collection.bytes)));
        whole.drain(..bytes.len());
        self.rest_of_heap = Some((address + bytes.len() as u64, whole));
        Ok(())
    }
}

impl h5::Driver for ReadingDriver {
    const NAME: &CStr = c"gpuwrite-read";
    const NUMBER: i32 = 488;
    const SUPPORTS_SWMR: bool = true;

    fn open_by_name(path: &Path, is_swmr: bool) -> Option<Self> {
        SOUGHT.set(path.file_name().map(OsStr::to_owned));
        Some(Self::new(open_regular(path).ok()?, is_swmr))
    }

    fn end_of_addresses(&self) -> u64 {
        self.end_of_addresses
    }

    fn set_end_of_addresses(&mut self, address: u64) {
        self.end_of_addresses = address;
    }

    fn length(&self) -> h5::Result<u64> {
        Ok(self.file.metadata().map_err(|error| error.to_string())?.len())
    }

    fn read(&mut self, kind: BlockKind, address: u64, buffer: &mut [u8]) -> h5::Result<()> {
        if let Some((start, rest)) = self.rest_of_heap.take()
            && (start, rest.len()) == (address, buffer.len())
        {
            buffer.copy_from_slice(&rest);
            return Ok(());
        }
        let is_raw_data = kind == BlockKind::RawData;
        match self.file.read_exact_at(buffer, address) {
            Ok(()) => {}
            // HDF5 reads past the end of metadata whose length it does not know yet. A short read is safe,
            // since all metadata of a growing file has checksums.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.is_growing && !is_raw_data => {}
            Err(error) => return Err(read_failure(address, &error).into()),
        }
        if is_raw_data {
            return self.check_heap(address, buffer);
        }
        if kind == BlockKind::Superblock && buffer.len() >= 16 && buffer.starts_with(SIGNATURE) {
            let version = buffer[SIGNATURE.len()];
            self.length_bytes = usize::from(if version < 2 { buffer[14] } else { buffer[10] });
        }
        Ok(())
    }
}
