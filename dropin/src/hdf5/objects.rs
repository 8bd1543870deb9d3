//! Identifies objects, and lists the members of groups and the files that are open.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use gpuwrite_core::{Error, Result};

use super::library::{DEFAULT, Hid, Id, Library, VisitName};

pub(super) const BY_NAME: c_int = 0;
pub(super) const NATIVE_ORDER: c_int = 2;

/// The place of an object.
#[derive(Clone, Copy)]
pub struct Identity {
    /// A number that HDF5 gives a file each time that it opens it anew.
    pub file: u64,
    pub address: u64,
}

pub(super) fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid(format!("{text:?} has a NUL character")))
}

impl Library {
    /// Returns the first of a function's versions that this release has.
    ///
    /// # Safety
    /// `F` must be a pointer of each version's type.
    unsafe fn versioned<F: Copy>(&self, names: [&CStr; 2]) -> Result<F> {
        // SAFETY: passed on from the caller.
        let found = names.into_iter().find_map(|name| unsafe { self.symbols.own(name) });
        found.ok_or_else(|| Error::invalid(format!("this HDF5 lacks {:?}", names[0])))
    }

    pub fn file_of(&self, object: Hid) -> Result<Id<'_>> {
        // SAFETY: the call takes no pointers.
        self.owned(unsafe { (self.functions.H5Iget_file_id)(object) })
    }

    pub fn identity(&self, object: Hid) -> Result<Identity> {
        type GetInfo = unsafe extern "C" fn(Hid, *mut u64, c_uint) -> c_int;
        const BASIC: c_uint = 1;
        let mut info = [0; 64];
        // SAFETY: both versions fill a struct that is smaller than `info`, and starts with these two fields.
        unsafe {
            let get: GetInfo = self.versioned([c"H5Oget_info3", c"H5Oget_info2"])?;
            self.checked(get(object, info.as_mut_ptr(), BASIC))?;
        }
        Ok(Identity { file: info[0], address: info[1] })
    }

    pub fn exists(&self, location: Hid, path: &str) -> bool {
        // SAFETY: the path is a C string.
        c_text(path)
            .is_ok_and(|path| unsafe { (self.functions.H5Lexists)(location, path.as_ptr(), DEFAULT) } > 0)
    }

    /// Returns the names of a group's hard links, as far as they are UTF-8.
    pub fn members(&self, location: Hid, group: &str) -> Result<Vec<String>> {
        type Iterate = unsafe extern "C" fn(
            Hid,
            *const c_char,
            c_int,
            c_int,
            *mut u64,
            VisitName,
            *mut c_void,
            Hid,
        ) -> c_int;
        unsafe extern "C" fn list(
            _: Hid,
            name: *const c_char,
            link: *const c_void,
            names: *mut c_void,
        ) -> c_int {
            const HARD: c_int = 0;
            // SAFETY: HDF5 passes a C string and a struct that starts with the link's kind. `names` is the list below.
            unsafe {
                if *link.cast::<c_int>() == HARD {
                    (*names.cast::<Vec<String>>()).extend(CStr::from_ptr(name).to_str().map(str::to_owned));
                }
            }
            0
        }
        let (group, mut names) = (c_text(group)?, Vec::<String>::new());
        // SAFETY: both versions have this type, and the visitor gets a live list.
        unsafe {
            let iterate: Iterate = self.versioned([c"H5Literate_by_name2", c"H5Literate_by_name"])?;
            let state = (&raw mut names).cast();
            self.checked(iterate(
                location,
                group.as_ptr(),
                BY_NAME,
                NATIVE_ORDER,
                null_mut(),
                list,
                state,
                DEFAULT,
            ))?;
        }
        Ok(names)
    }

    /// Returns the names of the files that are open, or in which a dataset or a group is.
    pub fn open_files(&self) -> Result<Vec<String>> {
        const EVERY_FILE: Hid = 0x1f;
        const FILES_DATASETS_AND_GROUPS: c_uint = 7;
        let functions = &self.functions;
        // SAFETY: HDF5 writes no more identifiers than the number given.
        let ids = unsafe {
            let count = self.checked((functions.H5Fget_obj_count)(EVERY_FILE, FILES_DATASETS_AND_GROUPS))?;
            let mut ids = vec![DEFAULT; count as usize];
            let get = functions.H5Fget_obj_ids;
            self.checked(get(EVERY_FILE, FILES_DATASETS_AND_GROUPS, ids.len(), ids.as_mut_ptr()))?;
            ids
        };
        Ok(ids.into_iter().filter_map(|id| self.file_name_of(id).ok()).collect())
    }

    pub fn has_storage(&self, dataset: Hid) -> bool {
        // SAFETY: the call takes no pointers.
        unsafe { (self.functions.H5Dget_storage_size)(dataset) > 0 }
    }
}
