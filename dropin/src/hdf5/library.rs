//! One HDF5 library in the process. Python wheels may bring several.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use gpuwrite_core::{Error, ErrorKind, Result};

use crate::symbols::{Symbols, functions};

pub type Hid = i64;

/// `H5P_DEFAULT`, which is also `H5E_DEFAULT`.
pub const DEFAULT: Hid = 0;

/// The start of `H5E_error2_t`, whose last field is the description.
#[repr(C)]
pub struct StackEntry {
    _ids: [Hid; 3],
    _line: c_uint,
    _names: [*const c_char; 2],
    description: *const c_char,
}

type Visit = unsafe extern "C" fn(c_uint, *const StackEntry, *mut c_void) -> c_int;

/// The visitor of HDF5's iterations over links and attributes.
pub(super) type VisitName = unsafe extern "C" fn(Hid, *const c_char, *const c_void, *mut c_void) -> c_int;

functions!(Functions {
    H5free_memory(*mut c_void) -> c_int;
    H5open() -> c_int;
    H5Acreate2(Hid, *const c_char, Hid, Hid, Hid, Hid) -> Hid;
    H5Aget_name(Hid, usize, *mut c_char) -> isize;
    H5Aget_space(Hid) -> Hid;
    H5Aget_type(Hid) -> Hid;
    H5Aiterate_by_name(Hid, *const c_char, c_int, c_int, *mut u64, VisitName, *mut c_void, Hid) -> c_int;
    H5Aopen_by_name(Hid, *const c_char, *const c_char, Hid, Hid) -> Hid;
    H5Aread(Hid, Hid, *mut c_void) -> c_int;
    H5Awrite(Hid, Hid, *const c_void) -> c_int;
    H5Dget_access_plist(Hid) -> Hid;
    H5Dget_chunk_storage_size(Hid, *const u64, *mut u64) -> c_int;
    H5Dget_create_plist(Hid) -> Hid;
    H5Dget_space(Hid) -> Hid;
    H5Dget_storage_size(Hid) -> u64;
    H5Dget_type(Hid) -> Hid;
    H5Dread(Hid, Hid, Hid, Hid, Hid, *mut c_void) -> c_int;
    H5Dwrite_chunk(Hid, Hid, u32, *const u64, usize, *const c_void) -> c_int;
    H5Eauto_is_v2(Hid, *mut c_uint) -> c_int;
    H5Ewalk2(Hid, c_int, Visit, *mut c_void) -> c_int;
    H5FDdriver_query(Hid, *mut u64) -> c_int;
    H5Fget_access_plist(Hid) -> Hid;
    H5Fget_intent(Hid, *mut c_uint) -> c_int;
    H5Fget_name(Hid, *mut c_char, usize) -> isize;
    H5Fget_obj_count(Hid, c_uint) -> isize;
    H5Fget_obj_ids(Hid, c_uint, usize, *mut Hid) -> isize;
    H5Fget_vfd_handle(Hid, Hid, *mut *const *const c_void) -> c_int;
    H5Idec_ref(Hid) -> c_int;
    H5Iget_file_id(Hid) -> Hid;
    H5Iget_name(Hid, *mut c_char, usize) -> isize;
    H5Iis_valid(Hid) -> c_int;
    H5Lexists(Hid, *const c_char, Hid) -> c_int;
    H5Pcopy(Hid) -> Hid;
    H5Pcreate(Hid) -> Hid;
    H5Pfill_value_defined(Hid, *mut c_int) -> c_int;
    H5Pget_chunk(Hid, c_int, *mut u64) -> c_int;
    H5Pget_chunk_cache(Hid, *mut usize, *mut usize, *mut f64) -> c_int;
    H5Pget_chunk_opts(Hid, *mut c_uint) -> c_int;
    H5Pget_data_transform(Hid, *mut c_char, usize) -> isize;
    H5Pget_driver(Hid) -> Hid;
    H5Pget_external_count(Hid) -> c_int;
    H5Pget_fill_value(Hid, Hid, *mut c_void) -> c_int;
    H5Pget_filter2(Hid, c_uint, *mut c_uint, *mut usize, *mut c_uint, usize, *mut c_char, *mut c_uint) -> c_int;
    H5Pget_layout(Hid) -> c_int;
    H5Pget_nfilters(Hid) -> c_int;
    H5Pget_type_conv_cb(Hid, *mut *const c_void, *mut *const c_void) -> c_int;
    H5Pisa_class(Hid, Hid) -> c_int;
    H5Premove_filter(Hid, c_int) -> c_int;
    H5Pset_chunk(Hid, c_int, *const u64) -> c_int;
    H5Pset_filter(Hid, c_int, c_uint, usize, *const c_uint) -> c_int;
    H5Scopy(Hid) -> Hid;
    H5Screate_simple(c_int, *const u64, *const u64) -> Hid;
    H5Sget_regular_hyperslab(Hid, *mut u64, *mut u64, *mut u64, *mut u64) -> c_int;
    H5Sget_select_bounds(Hid, *mut u64, *mut u64) -> c_int;
    H5Sget_select_hyper_blocklist(Hid, u64, u64, *mut u64) -> c_int;
    H5Sget_select_hyper_nblocks(Hid) -> i64;
    H5Sget_select_npoints(Hid) -> i64;
    H5Sget_select_type(Hid) -> c_int;
    H5Sget_simple_extent_dims(Hid, *mut u64, *mut u64) -> c_int;
    H5Sis_regular_hyperslab(Hid) -> c_int;
    H5Sselect_hyperslab(Hid, c_int, *const u64, *const u64, *const u64, *const u64) -> c_int;
    H5Sselect_none(Hid) -> c_int;
    H5Sselect_valid(Hid) -> c_int;
    H5Tequal(Hid, Hid) -> c_int;
    H5Tget_class(Hid) -> c_int;
    H5Tget_member_class(Hid, c_uint) -> c_int;
    H5Tget_nmembers(Hid) -> c_int;
    H5Tget_size(Hid) -> usize;
    H5Tis_variable_str(Hid) -> c_int;
    H5Piterate(Hid, *mut c_int, unsafe extern "C" fn(Hid, *const c_char, *mut c_void) -> c_int, *mut c_void) -> c_int;
    H5Pget_fill_time(Hid, *mut c_int) -> c_int;
    H5Iget_type(Hid) -> c_int;
    H5is_library_threadsafe(*mut bool) -> c_int;
    H5Zregister(*const c_void) -> c_int;
});

pub struct Library {
    pub symbols: Symbols,
    pub functions: Functions,
    /// Whether the executable's own calls reach this library. Only then can it hold copies of the variables.
    is_global: bool,
    /// The number of times that the program has closed the library. Identifiers start afresh each time.
    closings: AtomicU64,
    /// One more than `closings` was when the library was given the predictor's filter.
    has_filter: AtomicU64,
}

/// An identifier of our own, which is closed when it is dropped.
pub struct Id<'l> {
    library: &'l Library,
    pub id: Hid,
}

impl Drop for Id<'_> {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointers.
        unsafe { (self.library.functions.H5Idec_ref)(self.id) };
    }
}

impl Library {
    /// Returns the library, unless it is too old.
    pub fn new(symbols: Symbols) -> Option<Self> {
        let functions = Functions::find(symbols)?;
        // SAFETY: the address is only compared.
        let is_global = unsafe { symbols.bound::<*const c_void>(c"H5open") == symbols.own(c"H5open") };
        Some(Self {
            symbols,
            functions,
            is_global,
            closings: AtomicU64::new(0),
            has_filter: AtomicU64::new(0),
        })
    }

    pub fn closings(&self) -> u64 {
        self.closings.load(Ordering::Relaxed)
    }

    pub fn note_closing(&self) {
        self.closings.fetch_add(1, Ordering::Relaxed);
    }

    /// Gives the library the predictor's filter, so that the calls that it does itself can use that too.
    pub fn register_predictor(&self) {
        unsafe extern "C" {
            safe fn H5PLget_plugin_info() -> *const c_void;
        }
        let now = self.closings() + 1;
        if self.has_filter.load(Ordering::Relaxed) != now {
            // SAFETY: the pointer is to a filter's static description.
            unsafe { (self.functions.H5Zregister)(H5PLget_plugin_info()) };
            self.has_filter.store(now, Ordering::Relaxed);
        }
    }

    /// Returns one of HDF5's predefined identifiers by the name of its variable, such as `H5T_IEEE_F32LE_g`.
    /// A name that this release lacks gives an invalid identifier.
    pub fn predefined(&self, name: &CStr) -> Hid {
        // SAFETY: such a variable is an identifier, which `H5open` has set.
        unsafe {
            (self.functions.H5open)();
            let variable = if self.is_global { self.symbols.bound(name) } else { self.symbols.own(name) };
            variable.map_or(-1, |variable: *const Hid| *variable)
        }
    }

    /// Runs `work`, which must not panic, under the lock of a thread-safe HDF5. HDF5 offers its lock only to
    /// callbacks, so `work` runs as the visitor of one property. A lock of our own could deadlock with HDF5's.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        unsafe extern "C" fn visit(_: Hid, _: *const c_char, run: *mut c_void) -> c_int {
            const STOP: c_int = 1;
            // SAFETY: this is the pointer to `run` below.
            unsafe { (*run.cast::<&mut dyn FnMut()>())() };
            STOP
        }
        // Some releases define HDF5's boolean as an integer.
        let mut is_locked = [0u32];
        // SAFETY: the call writes one boolean.
        unsafe { (self.functions.H5is_library_threadsafe)(is_locked.as_mut_ptr().cast()) };
        if is_locked == [0] {
            return work();
        }
        let (mut work, mut outcome) = (Some(work), None);
        let mut run: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| work());
        let list = self.predefined(c"H5P_LST_LINK_CREATE_ID_g");
        // SAFETY: HDF5 passes the pointer to `visit` before it returns.
        unsafe { (self.functions.H5Piterate)(list, &mut 0, visit, std::ptr::from_mut(&mut run).cast()) };
        outcome.unwrap_or_else(|| Err(Error::internal("HDF5's lock cannot be had")))
    }

    /// Returns a function's result, unless that is negative. The error then has the cause from HDF5's stack.
    pub fn checked<T: PartialOrd + Default>(&self, result: T) -> Result<T> {
        unsafe extern "C" fn innermost(depth: c_uint, entry: *const StackEntry, cause: *mut c_void) -> c_int {
            // SAFETY: HDF5 passes an entry whose description is null or a C string, and `cause` is the text below.
            unsafe {
                if depth == 0 && !(*entry).description.is_null() {
                    *cause.cast::<String>() =
                        CStr::from_ptr((*entry).description).to_string_lossy().into_owned();
                }
            }
            0
        }
        const UPWARD: c_int = 0;
        if result >= T::default() {
            return Ok(result);
        }
        let mut cause = String::from("no cause is given");
        // SAFETY: the visitor has the signature that HDF5 calls it by, and gets a live `String`.
        unsafe { (self.functions.H5Ewalk2)(DEFAULT, UPWARD, innermost, (&raw mut cause).cast()) };
        Err(Error::new(ErrorKind::Io, format!("HDF5 has failed: {cause}")))
    }

    /// Takes over an identifier that a function has just returned.
    pub fn owned(&self, id: Hid) -> Result<Id<'_>> {
        self.checked(id).map(|id| Id { library: self, id })
    }

    pub fn is_dataset(&self, id: Hid) -> bool {
        const DATASET: c_int = 5;
        // SAFETY: the call takes no pointers.
        unsafe { (self.functions.H5Iget_type)(id) == DATASET }
    }

    /// Returns a copy of a property list.
    pub fn copied(&self, properties: Hid) -> Result<Id<'_>> {
        // SAFETY: the call takes no pointers.
        self.owned(unsafe { (self.functions.H5Pcopy)(properties) })
    }

    /// Returns a dataset's creation properties. This may read the dataset's header.
    pub fn creation_of(&self, dataset: Hid) -> Result<Id<'_>> {
        // SAFETY: the call takes no pointers.
        self.owned(unsafe { (self.functions.H5Dget_create_plist)(dataset) })
    }

    pub fn is_valid(&self, id: Hid) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { (self.functions.H5Iis_valid)(id) > 0 }
    }

    fn text(&self, get: unsafe extern "C" fn(Hid, *mut c_char, usize) -> isize, id: Hid) -> Result<String> {
        // SAFETY: both of HDF5's functions of this kind return the length, and write at most the size given.
        unsafe {
            let length = self.checked(get(id, std::ptr::null_mut(), 0))? as usize;
            let mut bytes = vec![0u8; length + 1];
            self.checked(get(id, bytes.as_mut_ptr().cast(), bytes.len()))?;
            Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
        }
    }

    /// Returns the path of an object in its file, which is empty if it has none.
    pub fn path_of(&self, object: Hid) -> Result<String> {
        self.text(self.functions.H5Iget_name, object)
    }

    /// Returns the name under which an object's file was opened.
    pub fn file_name_of(&self, object: Hid) -> Result<String> {
        self.text(self.functions.H5Fget_name, object)
    }
}
