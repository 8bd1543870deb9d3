//! gpuwrite's virtual file driver (VFD) for reading HDF5.
//!
//! With HDF5's own VFD, two openings of a file would share one cache, so the second would miss later
//! commits; and the missing part of a truncated file would read as zeros. This VFD also lets us find a
//! chunk's address in one descent of the index, whereas `H5Dget_chunk_info_by_coord` goes through the whole
//! index.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, OsStr, OsString, c_char, c_uint, c_ulong, c_void};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use hdf5::globals::{H5E_ERR_CLS, H5E_READERROR, H5E_VFL};
use hdf5_sys::h5e::{H5E_DEFAULT, H5Epush2};
use hdf5_sys::h5f::H5F_ACC_SWMR_READ;

use super::heap::Collection;
use super::object::{Hdf5Result, SIGNATURE, ask, c_string, h5};
use crate::format::hdf5::vfd::driver_ffi as ffi;
use crate::format::hdf5::vfd::driver_ffi::{H5FD_class_t, H5FD_mem_t, H5FD_t, haddr_t, herr_t, hid_t};

/// The number that identifies this VFD, which is one above that of the VFD for writing.
const DRIVER_NUMBER: i32 = 488;
const SUPPORTS_SWMR: c_ulong = 0x1000;

/// A sentinel buffer. The VFD skips a read into it, and only notes the read's address in `ASKED`.
static NOWHERE: u8 = 0;

thread_local! {
    /// The file that `open` uses whatever name it is given, since the name may lead to another file by now.
    static GIVEN: RefCell<Option<Arc<File>>> = const { RefCell::new(None) };
    static ASKED: Cell<Option<u64>> = const { Cell::new(None) };
    /// The last file that HDF5 has looked for by name.
    static SOUGHT: Cell<Option<OsString>> = const { Cell::new(None) };
    /// The sizes of the global heap's collections by their addresses, while they are being counted.
    static HEAPS: RefCell<Option<HashMap<u64, u64>>> = const { RefCell::new(None) };
}

/// A file that is open in this VFD. HDF5 sees only the first field.
#[repr(C)]
struct OpenFile {
    public: H5FD_t,
    file: Arc<File>,
    end_of_addresses: haddr_t,
    /// Whether another program's writer may have recorded a length that the file does not have yet.
    is_growing: bool,
    /// The width of lengths in the file, once HDF5 has read the superblock.
    length_bytes: usize,
    /// The address and bytes of the rest of the heap collection that was just checked. HDF5 reads that
    /// next, and must get the same bytes even if a writer has changed them since.
    rest_of_heap: Option<(u64, Vec<u8>)>,
}

pub(super) fn identifier() -> Hdf5Result<hid_t> {
    static DRIVER: OnceLock<Hdf5Result<hid_t>> = OnceLock::new();
    let class = H5FD_class_t {
        version: ffi::H5FD_CLASS_VERSION,
        value: DRIVER_NUMBER,
        name: c"gpuwrite-read".as_ptr(),
        maxaddr: i64::MAX as u64,
        fc_degree: ffi::H5F_close_degree_t_H5F_CLOSE_WEAK,
        open: Some(open),
        close: Some(close),
        query: Some(query),
        get_eoa: Some(end_of_addresses),
        set_eoa: Some(set_end_of_addresses),
        get_eof: Some(end_of_file),
        read: Some(read),
        write: Some(write),
        ..H5FD_class_t::default()
    };
    DRIVER.get_or_init(|| h5!(ffi::H5FDregister(&class))).clone()
}

/// Runs `work`, during which the VFD uses `file` whenever HDF5 opens a file.
pub(super) fn opening<T>(file: &Arc<File>, work: impl FnOnce() -> T) -> T {
    GIVEN.set(Some(file.clone()));
    let outcome = work();
    GIVEN.set(None);
    outcome
}

/// Lends `work` a buffer that is never written. Also returns the file address of any read into that buffer.
pub(super) fn address_read_by<T>(work: impl FnOnce(*mut c_void) -> T) -> (T, Option<u64>) {
    ASKED.set(None);
    (work((&raw const NOWHERE).cast_mut().cast()), ASKED.take())
}

/// Runs `work`, and also returns the name of the last other file that HDF5 has looked for meanwhile.
pub(super) fn file_sought_by<T>(work: impl FnOnce() -> T) -> (T, Option<OsString>) {
    SOUGHT.set(None);
    (work(), SOUGHT.take())
}

/// Runs `work`, and also returns the total size of the global heap's collections that HDF5 has read
/// meanwhile.
pub(crate) fn heap_bytes_read_by<T>(work: impl FnOnce() -> T) -> (T, u64) {
    HEAPS.set(Some(HashMap::new()));
    (work(), HEAPS.take().unwrap_or_default().into_values().sum())
}

/// Opens the file in `GIVEN`. Without one, as for external links and virtual datasets, this opens the file
/// by name.
unsafe extern "C" fn open(name: *const c_char, flags: c_uint, _: hid_t, _: haddr_t) -> *mut H5FD_t {
    // SAFETY: HDF5 passes a C string.
    let name = std::path::Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
    let by_name = || {
        SOUGHT.set(name.file_name().map(OsStr::to_owned));
        super::open_regular(name).ok()
    };
    let Some(file) = GIVEN.with_borrow(Clone::clone).or_else(by_name) else { return std::ptr::null_mut() };
    let is_growing = flags & H5F_ACC_SWMR_READ != 0;
    let opened = OpenFile {
        public: H5FD_t::default(),
        file,
        end_of_addresses: 0,
        is_growing,
        length_bytes: size_of::<u64>(),
        rest_of_heap: None,
    };
    Box::into_raw(Box::new(opened)).cast()
}

unsafe extern "C" fn close(file: *mut H5FD_t) -> herr_t {
    // SAFETY: `open` made this box, and HDF5 closes it once.
    drop(unsafe { Box::from_raw(file.cast::<OpenFile>()) });
    0
}

unsafe extern "C" fn query(_: *const H5FD_t, features: *mut c_ulong) -> herr_t {
    // SAFETY: HDF5 passes a place for the answer.
    unsafe { features.write(SUPPORTS_SWMR) };
    0
}

unsafe extern "C" fn end_of_addresses(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes what `open` made.
    unsafe { (*file.cast::<OpenFile>()).end_of_addresses }
}

unsafe extern "C" fn set_end_of_addresses(file: *mut H5FD_t, _: H5FD_mem_t, address: haddr_t) -> herr_t {
    // SAFETY: HDF5 passes what `open` made.
    unsafe { (*file.cast::<OpenFile>()).end_of_addresses = address };
    0
}

unsafe extern "C" fn end_of_file(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes what `open` made.
    unsafe { &(*file.cast::<OpenFile>()).file }.metadata().map_or(haddr_t::MAX, |found| found.len())
}

unsafe extern "C" fn read(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    address: haddr_t,
    bytes: usize,
    buffer: *mut c_void,
) -> herr_t {
    if std::ptr::eq(buffer.cast(), &NOWHERE) {
        ASKED.set(Some(address));
        return 0;
    }
    // SAFETY: HDF5 passes what `open` made, and a buffer of `bytes`, which is zeroed before it becomes a
    // slice.
    let (file, buffer) = unsafe {
        buffer.write_bytes(0, bytes);
        (&mut *file.cast::<OpenFile>(), std::slice::from_raw_parts_mut(buffer.cast::<u8>(), bytes))
    };
    match file.read(kind, address, buffer) {
        Ok(()) => 0,
        Err(cause) => {
            report(&cause);
            -1
        }
    }
}

/// Makes `cause` the innermost message of the error that HDF5 is about to return.
fn report(cause: &str) {
    let cause = c_string(cause.as_bytes()).unwrap_or_default();
    let (place, format) = (c"gpuwrite".as_ptr(), c"%s".as_ptr());
    ask!(H5Epush2(
        H5E_DEFAULT,
        place,
        place,
        0,
        *H5E_ERR_CLS,
        *H5E_VFL,
        *H5E_READERROR,
        format,
        cause.as_ptr()
    ));
}

fn read_failure(address: u64, error: &std::io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof => format!("the block at byte {address} reaches beyond the end of the file"),
        _ => format!("the block at byte {address} cannot be read: {error}"),
    }
}

impl OpenFile {
    fn read(&mut self, kind: H5FD_mem_t, address: u64, buffer: &mut [u8]) -> Hdf5Result<()> {
        if let Some((start, rest)) = self.rest_of_heap.take()
            && (start, rest.len()) == (address, buffer.len())
        {
            buffer.copy_from_slice(&rest);
            return Ok(());
        }
        let is_raw_data = kind == ffi::H5F_mem_t_H5FD_MEM_DRAW;
        match self.file.read_exact_at(buffer, address) {
            Ok(()) => {}
            // HDF5 reads past the end of metadata whose length it does not know yet. A short read is safe,
            // since all metadata of a growing file has checksums.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.is_growing && !is_raw_data => {}
            Err(error) => return Err(read_failure(address, &error)),
        }
        if is_raw_data {
            return self.check_heap(address, buffer);
        }
        if kind == ffi::H5F_mem_t_H5FD_MEM_SUPER && buffer.len() >= 16 && buffer.starts_with(SIGNATURE) {
            let version = buffer[SIGNATURE.len()];
            self.length_bytes = usize::from(if version < 2 { buffer[14] } else { buffer[10] });
        }
        Ok(())
    }

    /// Fails if `bytes` start a collection of the global heap that is damaged.
    fn check_heap(&mut self, address: u64, bytes: &[u8]) -> Hdf5Result<()> {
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

extern "C" fn write(
    _: *mut H5FD_t,
    _: H5FD_mem_t,
    _: hid_t,
    _: haddr_t,
    _: usize,
    _: *const c_void,
) -> herr_t {
    -1
}
