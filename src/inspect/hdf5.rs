//! The HDF5 calls that read the metadata of a file, which may be damaged.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::H5T_class_t;
use hdf5_sys::{h5a, h5d, h5f, h5i, h5l, h5o, h5p, h5s, h5t};

use super::filters::Filter;
use crate::store::hdf5::cause_of;

/// The error is HDF5's own account of the cause.
pub(super) type Outcome<T> = Result<T, String>;

/// Calls HDF5, which checks identifiers itself. Each pointer that this module passes is to a live
/// local of the size that the function takes or is told.
macro_rules! h5 {
    ($call:expr) => {
        // SAFETY: the lock makes this the only thread in HDF5, and the pointers are as said above.
        hdf5::sync::sync(|| hdf5::h5check(unsafe { $call })).map_err(|error| cause_of(&error))
    };
}

/// The same, for a function that returns no status.
macro_rules! ask {
    ($call:expr) => {
        // SAFETY: as for `h5`.
        hdf5::sync::sync(|| unsafe { $call })
    };
}

const MAX_RANK: usize = 32;
const EXTENSIBLE_ARRAY: c_int = 4;
const DONT_FILTER_PARTIAL_CHUNKS: c_uint = 2;

unsafe extern "C" {
    // hdf5-sys lacks these two.
    fn H5Dget_chunk_index_type(dataset: hid_t, kind: *mut c_int) -> c_int;
    fn H5Fget_eoa(file: hid_t, end: *mut u64) -> c_int;
}

/// An open file, group, dataset, type, dataspace or property list.
pub(super) struct Object(hid_t);

impl Drop for Object {
    fn drop(&mut self) {
        let _ = h5!(h5i::H5Idec_ref(self.0));
    }
}

pub(super) enum Kind {
    Group,
    Dataset,
    Other,
}

pub(super) enum Layout {
    Compact,
    Contiguous,
    External,
    Virtual,
    Chunked { shape: Vec<u64>, filters: Vec<Filter>, filters_edges: bool },
}

pub(super) struct ElementType {
    pub name: String,
    /// None if elements point into the file's heap. HDF5 then tells only their size in memory.
    pub bytes: Option<u64>,
}

/// An entry of a chunk index.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Entry {
    pub address: u64,
    pub size: u64,
    /// Bit i says that filter i was passed over.
    pub mask: u32,
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

impl Object {
    /// Opens even a truncated file. With `growing`, HDF5 follows addresses beyond the end that the
    /// file had when opened, and reads again what it catches half written.
    pub fn open_file(path: &Path, growing: bool) -> Outcome<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        let access = Self(h5!(h5p::H5Pcreate(*hdf5::globals::H5P_FILE_ACCESS))?);
        h5!(h5p::H5Pset_file_locking(access.0, 0, 1))?;
        h5!(h5p::H5Pset_metadata_read_attempts(access.0, 10))?;
        let mut yes = true;
        h5!(h5p::H5Pset(access.0, c"skip_eof_check".as_ptr(), (&raw mut yes).cast()))?;
        let flags = if growing { h5f::H5F_ACC_SWMR_READ } else { h5f::H5F_ACC_RDONLY };
        h5!(h5f::H5Fopen(path.as_ptr(), flags, access.0)).map(Self)
    }

    /// The length that a file's superblock gives it.
    pub fn recorded_length(&self) -> Outcome<u64> {
        let mut end = 0;
        h5!(H5Fget_eoa(self.0, &mut end))?;
        Ok(end)
    }

    pub fn open(&self, path: &[u8]) -> Outcome<Self> {
        let path = CString::new(path).map_err(|error| error.to_string())?;
        h5!(h5o::H5Oopen(self.0, path.as_ptr(), h5p::H5P_DEFAULT)).map(Self)
    }

    /// What it is, and what tells it from the file's other objects.
    pub fn identify(&self) -> Outcome<(Kind, [u8; 16])> {
        let mut info = std::mem::MaybeUninit::<h5o::H5O_info2_t>::zeroed();
        h5!(h5o::H5Oget_info3(self.0, info.as_mut_ptr(), h5o::H5O_INFO_BASIC))?;
        // SAFETY: HDF5 has filled it in, and a token is 16 plain bytes.
        let (kind, token) = unsafe {
            let info = info.assume_init();
            (info.type_, std::mem::transmute::<h5o::H5O_token_t, [u8; 16]>(info.token))
        };
        let kind = match kind {
            h5o::H5O_type_t::H5O_TYPE_GROUP => Kind::Group,
            h5o::H5O_type_t::H5O_TYPE_DATASET => Kind::Dataset,
            _ => Kind::Other,
        };
        Ok((kind, token))
    }

    /// The start of its comment, or nothing.
    pub fn comment(&self) -> Outcome<String> {
        let mut buffer = [0u8; 256];
        h5!(h5o::H5Oget_comment(self.0, buffer.as_mut_ptr().cast(), buffer.len() - 1))?;
        Ok(text(&buffer))
    }

    /// Has HDF5 decode every attribute, and so check the checksums of where they are kept.
    pub fn touch_attributes(&self) -> Outcome<()> {
        extern "C" fn pass(_: hid_t, _: *const c_char, _: *const h5a::H5A_info_t, _: *mut c_void) -> c_int {
            0
        }
        let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE);
        h5!(h5a::H5Aiterate2(self.0, index, order, null_mut(), Some(pass), null_mut())).map(drop)
    }

    /// The names of a group's hard links, sorted. Other links hold no data.
    pub fn members(&self) -> Outcome<Vec<Vec<u8>>> {
        extern "C" fn note(
            _: hid_t,
            name: *const c_char,
            link: *const h5l::H5L_info2_t,
            names: *mut c_void,
        ) -> c_int {
            // SAFETY: HDF5 passes a C string and a link, and `names` is the vector below.
            unsafe {
                if (&raw const (*link).type_).cast::<c_int>().read()
                    == h5l::H5L_type_t::H5L_TYPE_HARD as c_int
                {
                    (*names.cast::<Vec<Vec<u8>>>()).push(CStr::from_ptr(name).to_bytes().to_vec());
                }
            }
            0
        }
        let mut names: Vec<Vec<u8>> = Vec::new();
        let (index, order) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE);
        h5!(h5l::H5Literate2(self.0, index, order, null_mut(), Some(note), (&raw mut names).cast()))?;
        names.sort();
        Ok(names)
    }

    /// A dataset's shape and its limits, unless its dataspace is null. `u64::MAX` is no limit.
    pub fn extent(&self) -> Outcome<Option<(Vec<u64>, Vec<u64>)>> {
        let space = Self(h5!(h5d::H5Dget_space(self.0))?);
        let (mut shape, mut limits) = ([0; MAX_RANK], [0; MAX_RANK]);
        let rank = h5!(h5s::H5Sget_simple_extent_dims(space.0, shape.as_mut_ptr(), limits.as_mut_ptr()))?;
        let is_null = rank == 0 && h5!(h5s::H5Sget_simple_extent_npoints(space.0))? == 0;
        Ok((!is_null).then(|| (shape[..rank as usize].to_vec(), limits[..rank as usize].to_vec())))
    }

    pub fn element_type(&self) -> Outcome<ElementType> {
        let datatype = Self(h5!(h5d::H5Dget_type(self.0))?);
        let bytes = ask!(h5t::H5Tget_size(datatype.0)) as u64;
        let bits = bytes.saturating_mul(8);
        let name = match datatype.class() {
            H5T_class_t::H5T_INTEGER => match ask!(h5t::H5Tget_sign(datatype.0)) {
                h5t::H5T_sign_t::H5T_SGN_NONE => format!("uint{bits}"),
                _ => format!("int{bits}"),
            },
            H5T_class_t::H5T_FLOAT => format!("float{bits}"),
            H5T_class_t::H5T_COMPOUND if datatype.is_complex()? => format!("complex{bits}"),
            other => format!("{other:?}").trim_start_matches("H5T_").to_lowercase(),
        };
        Ok(ElementType { name, bytes: (!datatype.points_to_heap()?).then_some(bytes) })
    }

    fn class(&self) -> H5T_class_t {
        ask!(h5t::H5Tget_class(self.0))
    }

    fn fields(&self) -> Outcome<Vec<Self>> {
        let count = h5!(h5t::H5Tget_nmembers(self.0))? as c_uint;
        (0..count).map(|index| h5!(h5t::H5Tget_member_type(self.0, index)).map(Self)).collect()
    }

    /// Whether a compound is h5py's complex number.
    fn is_complex(&self) -> Outcome<bool> {
        let index = |name: &CStr| h5!(h5t::H5Tget_member_index(self.0, name.as_ptr())).ok();
        let are_floats = self.fields()?.iter().map(Self::class).eq([H5T_class_t::H5T_FLOAT; 2]);
        Ok(are_floats && index(c"r") == Some(0) && index(c"i") == Some(1))
    }

    fn points_to_heap(&self) -> Outcome<bool> {
        match self.class() {
            H5T_class_t::H5T_VLEN | H5T_class_t::H5T_REFERENCE => Ok(true),
            H5T_class_t::H5T_STRING => Ok(h5!(h5t::H5Tis_variable_str(self.0))? > 0),
            H5T_class_t::H5T_ARRAY => Self(h5!(h5t::H5Tget_super(self.0))?).points_to_heap(),
            H5T_class_t::H5T_COMPOUND => {
                self.fields()?.iter().try_fold(false, |any, field| Ok(any || field.points_to_heap()?))
            }
            _ => Ok(false),
        }
    }

    pub fn layout(&self) -> Outcome<Layout> {
        let properties = Self(h5!(h5d::H5Dget_create_plist(self.0))?);
        match ask!(h5p::H5Pget_layout(properties.0)) {
            h5d::H5D_layout_t::H5D_CHUNKED => {}
            h5d::H5D_layout_t::H5D_COMPACT => return Ok(Layout::Compact),
            h5d::H5D_layout_t::H5D_VIRTUAL => return Ok(Layout::Virtual),
            _ if h5!(h5p::H5Pget_external_count(properties.0))? > 0 => return Ok(Layout::External),
            _ => return Ok(Layout::Contiguous),
        }
        let (mut shape, mut options) = ([0; MAX_RANK], 0);
        let rank = h5!(h5p::H5Pget_chunk(properties.0, MAX_RANK as c_int, shape.as_mut_ptr()))?;
        h5!(h5p::H5Pget_chunk_opts(properties.0, &mut options))?;
        let filters = 0..h5!(h5p::H5Pget_nfilters(properties.0))? as c_uint;
        Ok(Layout::Chunked {
            shape: shape.into_iter().take(rank as usize).collect(),
            filters: filters.map(|index| properties.filter(index)).collect::<Outcome<_>>()?,
            filters_edges: options & DONT_FILTER_PARTIAL_CHUNKS == 0,
        })
    }

    fn filter(&self, index: c_uint) -> Outcome<Filter> {
        let (mut flags, mut values, mut first, mut name) = (0, 1, 0, [0u8; 64]);
        let number = h5!(h5p::H5Pget_filter2(
            self.0,
            index,
            &mut flags,
            &mut values,
            &mut first,
            name.len() - 1,
            name.as_mut_ptr().cast(),
            null_mut()
        ))?;
        Ok(Filter::new(number, first, &text(&name)))
    }

    /// The bytes of a dataset without chunks, and their address if they have one.
    pub fn storage(&self) -> (u64, Option<u64>) {
        let address = ask!(h5d::H5Dget_offset(self.0));
        (ask!(h5d::H5Dget_storage_size(self.0)), (address != u64::MAX).then_some(address))
    }

    /// A dataset as the `hdf5` crate has it, for reading values and attributes.
    pub fn as_dataset(&self) -> Outcome<hdf5::Dataset> {
        h5!(h5i::H5Iinc_ref(self.0))?;
        // SAFETY: the identifier is open, and the reference that was just added is handed over.
        unsafe { hdf5::from_id(self.0) }.map_err(|error| cause_of(&error))
    }

    /// Whether a dataset's maker has set one.
    pub fn has_fill_value(&self) -> Outcome<bool> {
        let properties = Self(h5!(h5d::H5Dget_create_plist(self.0))?);
        let mut status = h5d::H5D_fill_value_t::H5D_FILL_VALUE_UNDEFINED;
        h5!(h5p::H5Pfill_value_defined(properties.0, &mut status))?;
        Ok(status == h5d::H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED)
    }

    pub fn is_indexed_by_extensible_array(&self) -> Outcome<bool> {
        let mut kind = 0;
        h5!(H5Dget_chunk_index_type(self.0, &mut kind))?;
        Ok(kind == EXTENSIBLE_ARRAY)
    }

    /// Shows `visit` the origin and entry of each chunk, in one pass over the index. `visit` must
    /// not panic, since it is called from C.
    pub fn each_chunk(&self, visit: &mut dyn FnMut(&mut [u64], Entry)) -> Outcome<()> {
        type Visitor<'v> = (usize, &'v mut dyn FnMut(&mut [u64], Entry));
        extern "C" fn call(
            origin: *const u64,
            mask: c_uint,
            address: u64,
            size: u64,
            to: *mut c_void,
        ) -> c_int {
            let mut copy = [0; MAX_RANK];
            // SAFETY: `to` is the pair below, and HDF5 passes a coordinate for each axis of a chunk.
            let (rank, visit) = unsafe {
                let (rank, visit) = &mut *to.cast::<Visitor<'_>>();
                copy[..*rank].copy_from_slice(std::slice::from_raw_parts(origin, *rank));
                (*rank, visit)
            };
            visit(&mut copy[..rank], Entry { address, size, mask });
            0
        }
        let Layout::Chunked { shape, .. } = self.layout()? else { return Ok(()) };
        let mut visitor: Visitor<'_> = (shape.len(), visit);
        h5!(h5d::H5Dchunk_iter(self.0, h5p::H5P_DEFAULT, Some(call), (&raw mut visitor).cast())).map(drop)
    }
}
