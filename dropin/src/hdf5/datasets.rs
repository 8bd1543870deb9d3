//! Datasets: their types, chunks and filters, and the calls that move whole chunks.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use gpuwrite_core::dtype::Class;
use gpuwrite_core::layout::Region;
use gpuwrite_core::{DType, Error, Result};

use super::library::{DEFAULT, Hid, Id, Library};

/// An entry of a filter pipeline.
pub struct StoredFilter {
    pub number: i32,
    /// The first of the filter's parameters, or 0.
    pub parameter: u32,
}

impl Library {
    pub fn type_size(&self, datatype: Hid) -> Result<usize> {
        // SAFETY: the call takes no pointers.
        let size = unsafe { (self.functions.H5Tget_size)(datatype) };
        self.checked(size as isize - 1).map(|_| size)
    }

    pub fn are_equal_types(&self, one: Hid, other: Hid) -> bool {
        // SAFETY: the call takes no pointers.
        other >= 0 && unsafe { (self.functions.H5Tequal)(one, other) } > 0
    }

    /// Returns the type of the numbers, if they are little-endian integers or IEEE floats.
    pub fn number_type(&self, datatype: Hid) -> Option<DType> {
        let size = self.type_size(datatype).ok()?;
        let kinds = [("IEEE_F", Class::Float), ("STD_I", Class::Signed), ("STD_U", Class::Unsigned)];
        kinds.into_iter().find_map(|(kind, class)| {
            let name = format!("H5T_{kind}{}LE_g\0", 8 * size);
            let is_it = self
                .are_equal_types(datatype, self.predefined(CStr::from_bytes_with_nul(name.as_bytes()).ok()?));
            DType::of(class, size).filter(|_| is_it)
        })
    }

    /// Returns whether elements of this type are stored just as they lie in memory, with no pointers in them.
    pub fn is_plain_type(&self, datatype: Hid) -> bool {
        // These are integers, floats, bit fields, enumerations and complex numbers.
        const PLAIN: [c_int; 5] = [0, 1, 4, 8, 11];
        const COMPOUND: c_int = 6;
        let functions = &self.functions;
        // SAFETY: the calls take no pointers.
        unsafe {
            match (functions.H5Tget_class)(datatype) {
                COMPOUND => (0..(functions.H5Tget_nmembers)(datatype).max(1))
                    .all(|member| PLAIN.contains(&(functions.H5Tget_member_class)(datatype, member as u32))),
                class => PLAIN.contains(&class),
            }
        }
    }

    /// Returns the filters of creation properties, in the order in which they are applied.
    pub fn filters(&self, creation: Hid) -> Result<Vec<StoredFilter>> {
        if creation == DEFAULT {
            return Ok(Vec::new());
        }
        // SAFETY: HDF5 writes at most the `count` parameters that there is space for, and no name.
        unsafe {
            let filter = |index: c_int| {
                let (mut flags, mut count, mut parameter) = (0, 1, 0);
                let get = self.functions.H5Pget_filter2;
                let number = get(
                    creation,
                    index as u32,
                    &mut flags,
                    &mut count,
                    &mut parameter,
                    0,
                    null_mut(),
                    null_mut(),
                );
                self.checked(number).map(|number| StoredFilter { number, parameter })
            };
            (0..self.checked((self.functions.H5Pget_nfilters)(creation))?).map(filter).collect()
        }
    }

    /// Returns the chunk shape of creation properties, and fails if they have none.
    pub fn chunk_shape(&self, creation: Hid) -> Result<Vec<u64>> {
        let mut lengths = [0; 32];
        // SAFETY: HDF5 writes no more lengths than there is space for.
        let ndim =
            unsafe { (self.functions.H5Pget_chunk)(creation, lengths.len() as c_int, lengths.as_mut_ptr()) };
        Ok(lengths[..self.checked(ndim)? as usize].to_vec())
    }

    /// Returns the fill value of creation properties as an element of `datatype`, if the program has set one.
    /// `datatype` must be [plain](Self::is_plain_type).
    pub fn fill_value(&self, creation: Hid, datatype: Hid) -> Result<Option<Vec<u8>>> {
        const USER_DEFINED: c_int = 2;
        let (mut state, mut value) = (0, vec![0u8; self.type_size(datatype)?]);
        // SAFETY: the pointers are to an integer, and to one element of the type.
        unsafe {
            self.checked((self.functions.H5Pfill_value_defined)(creation, &mut state))?;
            if state != USER_DEFINED {
                return Ok(None);
            }
            self.checked((self.functions.H5Pget_fill_value)(creation, datatype, value.as_mut_ptr().cast()))?;
        }
        Ok(Some(value))
    }

    /// Returns the stored size of a dataset's chunk, or 0 if HDF5 gives none.
    ///
    /// # Safety
    /// `origin` must have the dataset's axes.
    pub unsafe fn stored_size(&self, dataset: Hid, origin: *const u64) -> usize {
        let mut size = 0;
        // SAFETY: passed on from the caller.
        let status = unsafe { (self.functions.H5Dget_chunk_storage_size)(dataset, origin, &mut size) };
        if status < 0 { 0 } else { size as usize }
    }
}

/// A dataset that the program has open.
pub struct Dataset<'l> {
    pub library: &'l Library,
    pub id: Hid,
    pub creation: Id<'l>,
    /// The type of the stored elements.
    pub datatype: Id<'l>,
    pub space: Id<'l>,
    pub extent: Vec<u64>,
}

impl<'l> Dataset<'l> {
    pub fn new(library: &'l Library, id: Hid, creation: Id<'l>) -> Result<Self> {
        let space = library.space_of_dataset(id)?;
        // SAFETY: the call takes no pointers.
        let datatype = library.owned(unsafe { (library.functions.H5Dget_type)(id) })?;
        Ok(Self { library, id, creation, datatype, extent: library.extent(space.id)?, space })
    }

    /// Returns whether the chunks at the dataset's edge are filtered like the others.
    pub fn filters_edges(&self) -> Result<bool> {
        let mut options = 0;
        // SAFETY: the call writes one integer.
        let status = unsafe { (self.library.functions.H5Pget_chunk_opts)(self.creation.id, &mut options) };
        self.library.checked(status).map(|_| options == 0)
    }

    /// Returns whether HDF5 gives unwritten elements the fill value.
    pub fn is_filled(&self) -> Result<bool> {
        const NEVER: c_int = 1;
        let mut time = 0;
        // SAFETY: the call writes one integer.
        let status = unsafe { (self.library.functions.H5Pget_fill_time)(self.creation.id, &mut time) };
        self.library.checked(status).map(|_| time != NEVER)
    }

    /// See [`Library::stored_size`].
    pub fn stored_size(&self, origin: &[u64]) -> usize {
        assert_eq!(origin.len(), self.extent.len());
        // SAFETY: the origin has the dataset's axes, as just checked.
        unsafe { self.library.stored_size(self.id, origin.as_ptr()) }
    }

    /// Returns the filter mask of the first chunk, which is 0 if that is not stored. HDF5 may search all chunks.
    pub fn mask_of_first_chunk(&self) -> Result<u32> {
        type Get = unsafe extern "C" fn(Hid, *const u64, *mut u32, *mut u64, *mut u64) -> c_int;
        let origin = vec![0; self.extent.len()];
        if self.stored_size(&origin) == 0 {
            return Ok(0);
        }
        let (mut mask, mut address, mut size) = (0, 0, 0);
        // SAFETY: the function has this type, the origin has the dataset's axes, and the rest are live variables.
        unsafe {
            let get = self.library.symbols.own::<Get>(c"H5Dget_chunk_info_by_coord");
            let get = get.ok_or_else(|| Error::invalid("this HDF5 cannot describe a chunk"))?;
            self.library.checked(get(self.id, origin.as_ptr(), &mut mask, &mut address, &mut size))?;
        }
        Ok(mask)
    }

    /// Returns the size of the dataset's chunk cache.
    pub fn cache_bytes(&self) -> Result<u64> {
        let (library, mut bytes) = (self.library, 0);
        // SAFETY: HDF5 writes the one size, and skips the null pointers.
        unsafe {
            let access = library.owned((library.functions.H5Dget_access_plist)(self.id))?;
            library.checked((library.functions.H5Pget_chunk_cache)(
                access.id,
                null_mut(),
                &mut bytes,
                null_mut(),
            ))?;
        }
        Ok(bytes as u64)
    }

    pub fn write_chunk(&self, origin: &[u64], bytes: &[u8]) -> Result<()> {
        assert_eq!(origin.len(), self.extent.len());
        let write = self.library.functions.H5Dwrite_chunk;
        // SAFETY: the origin has the dataset's axes, and the size is the buffer's.
        let status =
            unsafe { write(self.id, DEFAULT, 0, origin.as_ptr(), bytes.len(), bytes.as_ptr().cast()) };
        self.library.checked(status).map(drop)
    }

    /// Replaces `bytes` with a stored chunk, and returns its filter mask. Returns None if HDF5 gives the chunk no
    /// size, which usually means that it is not stored.
    pub fn read_chunk(&self, origin: &[u64], bytes: &mut Vec<u8>) -> Result<Option<u32>> {
        type Read = unsafe extern "C" fn(Hid, Hid, *const u64, *mut u32, *mut c_void, *mut usize) -> c_int;
        assert_eq!(origin.len(), self.extent.len());
        let (library, mut mask) = (self.library, 0);
        // SAFETY: the origin has the dataset's axes, and the buffer gets the size that HDF5 has just given. The
        // older of the two functions differs only in ignoring its last argument.
        unsafe {
            let mut size = library.stored_size(self.id, origin.as_ptr());
            if size == 0 {
                return Ok(None);
            }
            bytes
                .try_reserve(size.saturating_sub(bytes.len()))
                .map_err(|error| Error::io("read a chunk", error))?;
            bytes.resize(size, 0);
            let read = library
                .symbols
                .own::<Read>(c"H5Dread_chunk2")
                .or_else(|| library.symbols.own(c"H5Dread_chunk"));
            let read = read.ok_or_else(|| Error::invalid("this HDF5 cannot read whole chunks"))?;
            library.checked(read(
                self.id,
                DEFAULT,
                origin.as_ptr(),
                &mut mask,
                bytes.as_mut_ptr().cast(),
                &mut size,
            ))?;
        }
        Ok(Some(mask))
    }

    /// Has HDF5 read `part` of the dataset to the start of `array`, which has `shape` and the stored type.
    pub fn read_part(&self, part: &Region, shape: &[u64], array: &mut [u8]) -> Result<()> {
        let library = self.library;
        assert_eq!(
            array.len() as u64,
            shape.iter().product::<u64>() * library.type_size(self.datatype.id)? as u64
        );
        let memory = library.space_with(shape, &Region::whole(part.shape))?;
        let file = library.space_with(&self.extent, part)?;
        let to = array.as_mut_ptr().cast();
        // SAFETY: the array has the memory's extent, as just checked.
        let status = unsafe {
            (library.functions.H5Dread)(self.id, self.datatype.id, memory.id, file.id, DEFAULT, to)
        };
        library.checked(status).map(drop)
    }
}
