//! Our HDF5 virtual file driver (VFD): the C callbacks that put a [`BackingStore`] beneath the library.
//!
//! The VFD declares no features, so HDF5 neither aggregates small allocations nor buffers writes. Every
//! allocation and every write arrives here unchanged.

use std::ffi::{c_char, c_uint, c_void};
use std::sync::{Arc, OnceLock};

use hdf5_sys::h5p::{H5Pget_driver_info, H5Pset_driver};

use self::ffi::{H5FD_class_t, H5FD_mem_t, H5FD_t, H5FDregister, haddr_t, herr_t, hid_t, hsize_t};
use super::backing_store::{ALREADY_WRITTEN, BackingStore};
use crate::error::Result;
use crate::format::hdf5::objects::handle::{Handle, h5};

/// Bindings generated from HDF5's own header, because hdf5-sys has an older form of the driver table.
#[allow(
    dead_code,
    non_camel_case_types,
    non_upper_case_globals,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    reason = "generated"
)]
pub(crate) mod ffi {
    include!(concat!(env!("OUT_DIR"), "/hdf5_driver.rs"));
}

/// The VFD's number, from the range that HDF5 leaves to unregistered drivers. The number is not stored in the
/// file.
const DRIVER_NUMBER: i32 = 487;

const RAW_DATA: H5FD_mem_t = ffi::H5F_mem_t_H5FD_MEM_DRAW;

/// The VFD's state for an open file. HDF5 sees only the first field.
#[repr(C)]
struct OpenFile {
    public: H5FD_t,
    backing_store: Arc<BackingStore>,
}

/// Returns file access properties that open `backing_store`, whatever name HDF5 is given. The properties
/// point to the backing store without owning it, so they must be dropped first.
pub(crate) fn access_properties(backing_store: &Arc<BackingStore>) -> Result<Handle> {
    static DRIVER: OnceLock<Result<hid_t>> = OnceLock::new();
    let driver = DRIVER.get_or_init(register).clone()?;
    let properties = Handle::properties(*hdf5::globals::H5P_FILE_ACCESS)?;
    let pointer = Arc::as_ptr(backing_store);
    h5!(H5Pset_driver(*properties, driver, std::ptr::from_ref(&pointer).cast()))?;
    Ok(properties)
}

fn register() -> Result<hid_t> {
    let class = H5FD_class_t {
        version: ffi::H5FD_CLASS_VERSION,
        value: DRIVER_NUMBER,
        name: c"gpuwrite".as_ptr(),
        maxaddr: i64::MAX as u64,
        fc_degree: ffi::H5F_close_degree_t_H5F_CLOSE_WEAK,
        fapl_size: size_of::<*const BackingStore>(),
        open: Some(open),
        close: Some(close),
        alloc: Some(allocate),
        free: Some(free),
        get_eoa: Some(end_of_addresses),
        set_eoa: Some(set_end_of_addresses),
        get_eof: Some(end_of_file),
        read: Some(read),
        write: Some(write),
        ..H5FD_class_t::default()
    };
    h5!(H5FDregister(&class))
}

/// Returns the backing store of an open file.
///
/// # Safety
/// `file` must have come from `open`, and not have been closed. HDF5 passes no other file to a callback.
unsafe fn backing_store<'a>(file: *const H5FD_t) -> &'a BackingStore {
    // SAFETY: `open` made this pointer from an `OpenFile`.
    unsafe { &(*file.cast::<OpenFile>()).backing_store }
}

unsafe extern "C" fn open(
    _name: *const c_char,
    _flags: c_uint,
    access: hid_t,
    _limit: haddr_t,
) -> *mut H5FD_t {
    // SAFETY: the properties are from `access_properties`, so they hold the pointer of a live `Arc`.
    let backing_store = unsafe {
        let pointer = *H5Pget_driver_info(access).cast::<*const BackingStore>();
        Arc::increment_strong_count(pointer);
        Arc::from_raw(pointer)
    };
    Box::into_raw(Box::new(OpenFile { public: H5FD_t::default(), backing_store })).cast()
}

unsafe extern "C" fn close(file: *mut H5FD_t) -> herr_t {
    // SAFETY: `open` made this box, and HDF5 closes it once.
    drop(unsafe { Box::from_raw(file.cast::<OpenFile>()) });
    0
}

unsafe extern "C" fn allocate(file: *mut H5FD_t, kind: H5FD_mem_t, _: hid_t, bytes: hsize_t) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { backing_store(file) }.allocate(kind == RAW_DATA, bytes)
}

/// Ignores freed space. Without this callback HDF5 would move the end of the address space back.
extern "C" fn free(_: *mut H5FD_t, _: H5FD_mem_t, _: hid_t, _: haddr_t, _: hsize_t) -> herr_t {
    0
}

unsafe extern "C" fn end_of_addresses(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { backing_store(file) }.end_for_hdf5()
}

unsafe extern "C" fn set_end_of_addresses(file: *mut H5FD_t, _: H5FD_mem_t, address: haddr_t) -> herr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { backing_store(file) }.space.set_end(address);
    0
}

unsafe extern "C" fn end_of_file(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { backing_store(file) }.length()
}

unsafe extern "C" fn read(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    address: haddr_t,
    bytes: usize,
    buffer: *mut c_void,
) -> herr_t {
    // SAFETY: HDF5 passes an open file and a buffer of `bytes` bytes, which is zeroed before it becomes a
    // slice.
    unsafe {
        buffer.write_bytes(0, bytes);
        backing_store(file).read(
            kind == RAW_DATA,
            address,
            std::slice::from_raw_parts_mut(buffer.cast(), bytes),
        );
    }
    0
}

unsafe extern "C" fn write(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    address: haddr_t,
    bytes: usize,
    buffer: *const c_void,
) -> herr_t {
    // SAFETY: HDF5 passes an open file.
    let backing_store = unsafe { backing_store(file) };
    if std::ptr::eq(buffer.cast(), &ALREADY_WRITTEN) {
        backing_store.note_chunk_address(address);
    } else {
        // SAFETY: any other buffer is HDF5's own, and holds `bytes` bytes.
        backing_store
            .write(kind == RAW_DATA, address, unsafe { std::slice::from_raw_parts(buffer.cast(), bytes) });
    }
    0
}
