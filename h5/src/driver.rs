//! Virtual file drivers (VFDs): one set of C callbacks that puts any [`Driver`] beneath the library.
//!
//! The VFDs declare no feature that buffers or aggregates, so every allocation, read and write of HDF5
//! reaches the driver unchanged.

use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, OsStr, c_char, c_uint, c_ulong, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::call::{Result, bytes_at, c_string, callback, check, run};
use crate::ffi::{self, H5FD_mem_t, H5FD_t, haddr_t, herr_t, hid_t};
use crate::object::Object;

/// The address by which a callback reports a failure.
const UNDEFINED: haddr_t = haddr_t::MAX;

/// What a block of the file holds, as far as HDF5 tells a VFD.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockKind {
    /// The block is the superblock.
    Superblock,
    /// The block is other metadata.
    Metadata,
    /// The block has a dataset's values, or is part of the global heap.
    RawData,
}

/// One file as a VFD serves it. HDF5 may open a file more than once, and gets a clone each time. No method can
/// call HDF5.
pub trait Driver: Clone + Send + 'static {
    /// The VFD's name, which is not stored in the file.
    const NAME: &'static CStr;
    /// The VFD's number, from the range 256 to 511 that HDF5 leaves to unregistered drivers.
    const NUMBER: i32;
    /// Whether the VFD can read a file while another program writes it in SWMR mode.
    const SUPPORTS_SWMR: bool = false;

    /// Opens a file that an external link or a virtual dataset names.
    fn open_by_name(_path: &Path, _is_swmr: bool) -> Option<Self> {
        None
    }

    /// Returns the end of the address space.
    fn end_of_addresses(&self) -> u64;

    /// Moves the end of the address space.
    fn set_end_of_addresses(&mut self, address: u64);

    /// Returns the file's length.
    fn length(&self) -> Result<u64>;

    /// Reads the block at `address` into `buffer`, which has been zeroed.
    fn read(&mut self, kind: BlockKind, address: u64, buffer: &mut [u8]) -> Result<()>;

    /// Returns the address of `size` bytes of new file space. Space that HDF5 frees is never given back.
    fn allocate(&mut self, _kind: BlockKind, _size: u64) -> Result<u64> {
        Err("the file is read-only".into())
    }

    /// Writes the block at `address`.
    fn write(&mut self, _kind: BlockKind, _address: u64, _bytes: &[u8]) -> Result<()> {
        Err("the file is read-only".into())
    }
}

/// A sentinel buffer. The VFDs skip a transfer to or from it, and only note the address in `TRANSFERRED`.
static NOWHERE: u8 = 0;

thread_local! {
    /// The driver that `open` clones whatever name it is given, since the name may lead to another file.
    static GIVEN: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
    static TRANSFERRED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// An open file. HDF5 sees only the first field.
#[repr(C)]
struct OpenFile<D> {
    public: H5FD_t,
    driver: D,
}

/// Runs `work`, during which HDF5 gets `driver` whenever it opens a file with the VFD that `work` is given.
pub(crate) fn opening<D: Driver, T>(driver: D, work: impl FnOnce(hid_t) -> Result<T>) -> Result<T> {
    let id = identifier::<D>()?;
    GIVEN.set(Some(Box::new(driver)));
    let outcome = work(id);
    GIVEN.set(None);
    outcome
}

/// Makes a raw `call` on `object` with a buffer that stands for any number of bytes, and which only the VFD
/// may be given. Returns the file address that HDF5 meant to read that buffer from or write it to, if any.
pub(crate) fn address_of_transfer(
    object: &Object,
    call: impl FnOnce(*mut c_void) -> herr_t,
) -> Result<Option<u64>> {
    if !object.has_driver {
        return Err("the file has one of HDF5's own drivers".into());
    }
    TRANSFERRED.set(None);
    run(|| call((&raw const NOWHERE).cast_mut().cast())).map(|()| TRANSFERRED.take())
}

/// Returns the identifier of the VFD for `D`, which is registered on its first use.
fn identifier<D: Driver>() -> Result<hid_t> {
    static REGISTERED: Mutex<Vec<(TypeId, hid_t)>> = Mutex::new(Vec::new());
    let class = ffi::H5FD_class_t {
        version: ffi::H5FD_CLASS_VERSION,
        value: D::NUMBER,
        name: D::NAME.as_ptr(),
        maxaddr: i64::MAX as u64,
        fc_degree: ffi::H5F_CLOSE_WEAK,
        open: Some(open::<D>),
        close: Some(close::<D>),
        query: Some(query::<D>),
        alloc: Some(allocate::<D>),
        free: Some(free),
        get_eoa: Some(end_of_addresses::<D>),
        set_eoa: Some(set_end_of_addresses::<D>),
        get_eof: Some(length::<D>),
        read: Some(read::<D>),
        write: Some(write::<D>),
        ..Default::default()
    };
    // The list is locked only under the library's lock, so a fork that finds one free finds both free.
    check(|| {
        let mut registered = REGISTERED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, id)) = registered.iter().find(|known| known.0 == TypeId::of::<D>()) {
            return id;
        }
        // SAFETY: HDF5 copies the table, whose name is static and whose callbacks all expect a `D`.
        let id = unsafe { ffi::H5FDregister(&class) };
        if id >= 0 {
            registered.push((TypeId::of::<D>(), id));
        }
        id
    })
}

/// Runs `work` on the driver of `file`. An error becomes the innermost message of HDF5's error stack.
///
/// # Safety
/// The caller must be a callback of the VFD for `D`, and `file` the file that HDF5 has passed to it.
unsafe fn serve<D, T>(file: *const H5FD_t, work: impl FnOnce(&mut D) -> Result<T>) -> Option<T> {
    // SAFETY: `open` made this pointer from an `OpenFile<D>`. HDF5 runs one callback at a time.
    let driver = unsafe { &mut (*file.cast::<OpenFile<D>>().cast_mut()).driver };
    let error = match callback(|| work(driver)) {
        Ok(Ok(value)) => return Some(value),
        Ok(Err(error)) | Err(error) => error,
    };
    let cause = c_string(error.message()).unwrap_or_default();
    let place = c"driver".as_ptr();
    // SAFETY: a callback runs under the lock, all texts are C strings, and the format takes one of them.
    unsafe {
        let (class, major, minor) = (ffi::H5E_ERR_CLS_g, ffi::H5E_VFL_g, ffi::H5E_CALLBACK_g);
        ffi::H5Epush2(ffi::DEFAULT, place, place, 0, class, major, minor, c"%s".as_ptr(), cause.as_ptr());
    }
    None
}

fn kind_of(memory: H5FD_mem_t) -> BlockKind {
    match memory {
        ffi::H5FD_MEM_SUPER => BlockKind::Superblock,
        ffi::H5FD_MEM_DRAW => BlockKind::RawData,
        _ => BlockKind::Metadata,
    }
}

fn status(outcome: Option<()>) -> herr_t {
    if outcome.is_some() { 0 } else { -1 }
}

unsafe extern "C" fn open<D: Driver>(
    name: *const c_char,
    flags: c_uint,
    _: hid_t,
    _: haddr_t,
) -> *mut H5FD_t {
    // SAFETY: HDF5 passes a C string.
    let path = Path::new(OsStr::from_bytes(unsafe { bytes_at(name) }));
    let driver = callback(|| {
        let given = GIVEN.with_borrow(|given| given.as_ref()?.downcast_ref::<D>().cloned());
        given.or_else(|| D::open_by_name(path, flags & ffi::H5F_ACC_SWMR_READ != 0))
    });
    match driver {
        Ok(Some(driver)) => Box::into_raw(Box::new(OpenFile { public: H5FD_t::default(), driver })).cast(),
        _ => std::ptr::null_mut(),
    }
}

unsafe extern "C" fn close<D>(file: *mut H5FD_t) -> herr_t {
    // SAFETY: `open` made this box, and HDF5 closes it once.
    let file = unsafe { Box::from_raw(file.cast::<OpenFile<D>>()) };
    status(callback(|| drop(file)).ok())
}

unsafe extern "C" fn query<D: Driver>(_: *const H5FD_t, features: *mut c_ulong) -> herr_t {
    let swmr = if D::SUPPORTS_SWMR { ffi::H5FD_FEAT_SUPPORTS_SWMR_IO } else { 0 };
    // SAFETY: HDF5 passes a place for the answer.
    unsafe { features.write(swmr.into()) };
    0
}

unsafe extern "C" fn allocate<D: Driver>(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    size: u64,
) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { serve(file, |driver: &mut D| driver.allocate(kind_of(kind), size)) }.unwrap_or(UNDEFINED)
}

/// Ignores freed space. Without this callback HDF5 would move the end of the address space back.
extern "C" fn free(_: *mut H5FD_t, _: H5FD_mem_t, _: hid_t, _: haddr_t, _: u64) -> herr_t {
    0
}

unsafe extern "C" fn end_of_addresses<D: Driver>(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { serve(file, |driver: &mut D| Ok(driver.end_of_addresses())) }.unwrap_or(UNDEFINED)
}

unsafe extern "C" fn set_end_of_addresses<D: Driver>(
    file: *mut H5FD_t,
    _: H5FD_mem_t,
    address: haddr_t,
) -> herr_t {
    let set = |driver: &mut D| {
        driver.set_end_of_addresses(address);
        Ok(())
    };
    // SAFETY: HDF5 passes an open file.
    status(unsafe { serve(file, set) })
}

unsafe extern "C" fn length<D: Driver>(file: *const H5FD_t, _: H5FD_mem_t) -> haddr_t {
    // SAFETY: HDF5 passes an open file.
    unsafe { serve(file, |driver: &mut D| driver.length()) }.unwrap_or(UNDEFINED)
}

unsafe extern "C" fn read<D: Driver>(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    address: haddr_t,
    size: usize,
    buffer: *mut c_void,
) -> herr_t {
    if std::ptr::eq(buffer.cast(), &NOWHERE) {
        TRANSFERRED.set(Some(address));
        return 0;
    }
    // SAFETY: HDF5 passes an open file and a buffer of `size` bytes, which is zeroed before it becomes a slice.
    status(unsafe {
        buffer.write_bytes(0, size);
        let buffer = std::slice::from_raw_parts_mut(buffer.cast(), size);
        serve(file, |driver: &mut D| driver.read(kind_of(kind), address, buffer))
    })
}

unsafe extern "C" fn write<D: Driver>(
    file: *mut H5FD_t,
    kind: H5FD_mem_t,
    _: hid_t,
    address: haddr_t,
    size: usize,
    buffer: *const c_void,
) -> herr_t {
    if std::ptr::eq(buffer.cast(), &NOWHERE) {
        TRANSFERRED.set(Some(address));
        return 0;
    }
    // SAFETY: HDF5 passes an open file, and any buffer but the sentinel holds `size` bytes.
    status(unsafe {
        let bytes = std::slice::from_raw_parts(buffer.cast(), size);
        serve(file, |driver: &mut D| driver.write(kind_of(kind), address, bytes))
    })
}
