//! The HDF5 calls that open a file, which may be damaged, and find its objects.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::Arc;

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::{h5f, h5i, h5l, h5o, h5p, h5s};

use super::driver;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::register_plugins;
use crate::format::reading::Identity;
use crate::model::definition::Role;

/// The result of an HDF5 call. The error is HDF5's own account of the cause.
pub(crate) type Hdf5Result<T> = Result<T, String>;

/// Calls HDF5, which checks identifiers itself. Each pointer that these modules pass is to a live
/// local of the size that the function takes or is told.
macro_rules! h5 {
    ($call:expr) => {
        // SAFETY: the lock makes this the only thread in HDF5, and the pointers are as said above.
        hdf5::sync::sync(|| hdf5::h5check(unsafe { $call }))
            .map_err(|error| $crate::format::hdf5::objects::cause_of(&error))
    };
}
pub(super) use h5;

/// Works like `h5`, for a function that returns no status.
macro_rules! ask {
    ($call:expr) => {
        // SAFETY: as for `h5`.
        hdf5::sync::sync(|| unsafe { $call })
    };
}
pub(super) use ask;

pub(super) const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";
pub(super) const MAX_RANK: usize = 32;
/// A part of HDF5's error message for a file whose superblock is marked as open for writing.
const MARKED: &str = "already open for write";

unsafe extern "C" {
    // hdf5-sys lacks this function.
    fn H5Fget_eoa(file: hid_t, end: *mut u64) -> c_int;
}

/// An open file, group, dataset, attribute, type, dataspace or property list.
pub(crate) struct Object(pub(super) hid_t);

impl Drop for Object {
    fn drop(&mut self) {
        let _ = h5!(h5i::H5Idec_ref(self.0));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Group,
    Dataset,
    Other,
}

pub(super) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn c_string(text: &[u8]) -> Hdf5Result<CString> {
    CString::new(text).map_err(|error| error.to_string())
}

/// Looks for HDF5's signature, which is at the start or after a user block of 512 bytes times a power of
/// two.
pub(crate) fn is_hdf5(file: &File) -> bool {
    let mut signature = [0; 8];
    let places = std::iter::once(0).chain((9..32).map(|power| 1 << power));
    places
        .map_while(|at| file.read_exact_at(&mut signature, at).ok().map(|()| signature))
        .any(|found| &found == SIGNATURE)
}

fn unopenable(cause: String) -> Error {
    match cause.contains(MARKED) {
        true => Error::input(
            "it is marked as open for writing; if its writer has died, `h5clear -s` removes the mark",
        ),
        false => Error::input(format!("the file's first metadata is damaged or cut short: {cause}")),
    }
}

impl Object {
    /// Opens `file`, even if it is truncated, and also returns the length that it should have. With
    /// `growing`, HDF5 follows addresses beyond the end that the file had when opened, and reads again any
    /// metadata that it finds half written.
    pub fn open_file(path: &Path, file: &Arc<File>, growing: bool) -> Result<(Self, u64)> {
        if !is_hdf5(file) {
            let mut start = [0; 3];
            if file.read_exact_at(&mut start, 0).is_ok() && start == *b"CDF" {
                return Err(Error::input("this is classic netCDF; convert it with `nccopy -k nc4` first"));
            }
            return Err(Error::input("this is not an HDF5 or netCDF-4 file, or its start is damaged"));
        }
        register_plugins()?;
        let open = |growing| driver::opening(file, || Self::open_with_flags(path, growing));
        match open(false) {
            // HDF5's own SWMR writers mark a file, and record a length that it may not have yet.
            Err(cause) if cause.contains(MARKED) => Ok((open(true).map_err(|_| unopenable(cause))?, 0)),
            opened => {
                let (file, mut recorded) = (opened.map_err(unopenable)?, 0);
                h5!(H5Fget_eoa(file.0, &mut recorded)).map_err(unopenable)?;
                Ok((if growing { open(true).map_err(unopenable)? } else { file }, recorded))
            }
        }
    }

    fn open_with_flags(path: &Path, growing: bool) -> Hdf5Result<Self> {
        let (path, driver) = (c_string(path.as_os_str().as_bytes())?, driver::identifier()?);
        let access = Self(h5!(h5p::H5Pcreate(*hdf5::globals::H5P_FILE_ACCESS))?);
        h5!(h5p::H5Pset_driver(access.0, driver, std::ptr::null()))?;
        h5!(h5p::H5Pset_metadata_read_attempts(access.0, 10))?;
        // Few chunks pass through HDF5, so a cache for each dataset would only take memory.
        h5!(h5p::H5Pset_cache(access.0, 0, 0, 0, 1.0))?;
        let mut yes = true;
        h5!(h5p::H5Pset(access.0, c"skip_eof_check".as_ptr(), (&raw mut yes).cast()))?;
        let flags = if growing { h5f::H5F_ACC_SWMR_READ } else { h5f::H5F_ACC_RDONLY };
        h5!(h5f::H5Fopen(path.as_ptr(), flags, access.0)).map(Self)
    }

    /// Opens the object at `path`, which starts from the root, with or without a leading slash.
    pub fn open(&self, path: &[u8]) -> Hdf5Result<Self> {
        let path = c_string(&[b"/", path].concat())?;
        h5!(h5o::H5Oopen(self.0, path.as_ptr(), H5P_DEFAULT)).map(Self)
    }

    /// Opens the object at `path`. Returns None if there is no such link, or if a soft or external link
    /// leads nowhere.
    pub(super) fn find(&self, path: &str) -> Hdf5Result<Option<Self>> {
        let cause = match self.open(path.as_bytes()) {
            Ok(object) => return Ok(Some(object)),
            Err(cause) if path.is_empty() => return Err(cause),
            Err(cause) => cause,
        };
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (Some(parent), name) = (self.find(parent)?, c_string(name.as_bytes())?) else { return Ok(None) };
        if parent.identify()?.0 != Kind::Group
            || h5!(h5l::H5Lexists(parent.0, name.as_ptr(), H5P_DEFAULT))? == 0
        {
            return Ok(None);
        }
        let mut link = std::mem::MaybeUninit::<h5l::H5L_info2_t>::zeroed();
        h5!(h5l::H5Lget_info2(parent.0, name.as_ptr(), link.as_mut_ptr(), H5P_DEFAULT))?;
        // SAFETY: HDF5 has filled in `link`.
        if unsafe { is_hard(link.as_ptr()) } { Err(cause) } else { Ok(None) }
    }

    pub fn identify(&self) -> Hdf5Result<(Kind, Identity)> {
        let mut info = std::mem::MaybeUninit::<h5o::H5O_info2_t>::zeroed();
        h5!(h5o::H5Oget_info3(self.0, info.as_mut_ptr(), h5o::H5O_INFO_BASIC))?;
        // SAFETY: HDF5 has filled in `info`, and a token is 16 plain bytes.
        let (kind, file, token) = unsafe {
            let info = info.assume_init();
            (info.type_, info.fileno, std::mem::transmute::<h5o::H5O_token_t, [u8; 16]>(info.token))
        };
        let kind = match kind {
            h5o::H5O_type_t::H5O_TYPE_GROUP => Kind::Group,
            h5o::H5O_type_t::H5O_TYPE_DATASET => Kind::Dataset,
            _ => Kind::Other,
        };
        Ok((kind, (file, u128::from_le_bytes(token))))
    }

    /// Returns the start of the object's comment, which is empty if there is no comment.
    pub fn comment(&self) -> Hdf5Result<String> {
        let mut buffer = [0u8; 256];
        h5!(h5o::H5Oget_comment(self.0, buffer.as_mut_ptr().cast(), buffer.len() - 1))?;
        Ok(text(&buffer))
    }

    pub(super) fn role(&self) -> Hdf5Result<Role> {
        Ok(Role::from_comment(&self.comment()?))
    }

    /// Returns the length of gpuwrite's `time` in this file, if the file has that dataset. `time` is
    /// committed last, so if it is read first, it counts no step that another dataset lacks.
    pub fn committed_steps(&self) -> Hdf5Result<Option<u64>> {
        match self.find(crate::model::definition::TIME)? {
            Some(time) if time.role()? == Role::Time => {
                Ok(time.extent()?.and_then(|found| found.0.first().copied()))
            }
            _ => Ok(None),
        }
    }

    /// Returns the names of this group's links, each with whether the link is a hard one. The links are in
    /// the order of their creation if `as_created` is set and that order is known, and otherwise sorted.
    pub fn links(&self, as_created: bool) -> Hdf5Result<Vec<(Vec<u8>, bool)>> {
        type Links = Vec<(Option<i64>, Vec<u8>, bool)>;
        extern "C" fn note(
            _: hid_t,
            name: *const c_char,
            link: *const h5l::H5L_info2_t,
            links: *mut c_void,
        ) -> c_int {
            // SAFETY: HDF5 passes a C string and a link, and `links` is the vector below.
            unsafe {
                let order = ((*link).corder_valid != 0).then_some((*link).corder);
                (*links.cast::<Links>()).push((
                    order,
                    CStr::from_ptr(name).to_bytes().to_vec(),
                    is_hard(link),
                ));
            }
            0
        }
        let mut links = Links::new();
        let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE);
        h5!(h5l::H5Literate2(self.0, index, order, null_mut(), Some(note), (&raw mut links).cast()))?;
        links.iter_mut().for_each(|link| link.0 = link.0.filter(|_| as_created));
        links.sort();
        Ok(links.into_iter().map(|(_, name, is_hard)| (name, is_hard)).collect())
    }

    /// Returns this dataspace's shape and maximum shape, or None if it is null. `u64::MAX` is unlimited.
    pub(super) fn shape_of_space(&self) -> Hdf5Result<Option<(Vec<u64>, Vec<u64>)>> {
        let (mut shape, mut limits) = ([0; MAX_RANK], [0; MAX_RANK]);
        let rank = h5!(h5s::H5Sget_simple_extent_dims(self.0, shape.as_mut_ptr(), limits.as_mut_ptr()))?;
        let is_null = rank == 0 && h5!(h5s::H5Sget_simple_extent_npoints(self.0))? == 0;
        Ok((!is_null).then(|| (shape[..rank as usize].to_vec(), limits[..rank as usize].to_vec())))
    }

    /// Returns the `hdf5` crate's handle of this dataset.
    pub fn as_dataset(&self) -> Hdf5Result<hdf5::Dataset> {
        h5!(h5i::H5Iinc_ref(self.0))?;
        // SAFETY: the identifier is open, and the reference that was just added is handed over.
        unsafe { hdf5::from_id(self.0) }.map_err(|error| error.to_string())
    }

    /// Returns the `hdf5` crate's handle of this file.
    pub(super) fn as_file(&self) -> Hdf5Result<hdf5::File> {
        h5!(h5i::H5Iinc_ref(self.0))?;
        // SAFETY: the identifier is open, and the reference that was just added is handed over.
        unsafe { hdf5::from_id(self.0) }.map_err(|error| error.to_string())
    }
}

/// # Safety
/// HDF5 must have filled in `link`. Its type may be one that Rust's enum lacks.
pub(super) unsafe fn is_hard(link: *const h5l::H5L_info2_t) -> bool {
    // SAFETY: passed on from the caller.
    unsafe { (&raw const (*link).type_).cast::<c_int>().read() == h5l::H5L_type_t::H5L_TYPE_HARD as c_int }
}
