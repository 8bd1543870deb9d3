//! Creation property lists, which say how an object is stored.

use std::ffi::c_int;

use crate::call::{Handle, Result, c_string, check, run, sized_output, until_nul};
use crate::dataspace::{Dataspace, Extent, MAX_RANK};
use crate::datatype::Datatype;
use crate::ffi::{self, hid_t};
use crate::values::Values;

/// The creation properties of a file, a group, a dataset or a named type.
pub struct Properties(pub(crate) Handle);

/// The kind of thing that a property list is for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are HDF5's")]
pub enum Creating {
    File,
    Group,
    Dataset,
    Datatype,
}

/// The character set that a file records for the name of a link or an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are HDF5's")]
pub enum Encoding {
    Ascii,
    Utf8,
}

/// The place in which a dataset keeps its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The values are in the dataset's header.
    Compact,
    /// The values are in one block of the file.
    Contiguous,
    /// The values are in chunks, which an index lists.
    Chunked,
    /// The values are in raw files.
    External,
    /// The values are those of other datasets.
    Virtual,
}

/// One filter of a dataset's pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// The filter's number in HDF5's registry.
    pub number: i32,
    /// The filter's first parameter, or 0 if it has none.
    pub parameter: u32,
    /// The start of the name that the file or the library gives the filter.
    pub name: String,
}

impl Encoding {
    pub(crate) fn of(set: ffi::H5T_cset_t) -> Self {
        if set == ffi::H5T_CSET_UTF8 { Self::Utf8 } else { Self::Ascii }
    }

    pub(crate) fn for_link(self) -> Result<Handle> {
        // SAFETY: the call takes no pointers, and the global is read under the lock.
        self.set_in(Handle::new(|| unsafe { ffi::H5Pcreate(ffi::H5P_CLS_LINK_CREATE_ID_g) })?)
    }

    pub(crate) fn for_attribute(self) -> Result<Handle> {
        // SAFETY: the call takes no pointers, and the global is read under the lock.
        self.set_in(Handle::new(|| unsafe { ffi::H5Pcreate(ffi::H5P_CLS_ATTRIBUTE_CREATE_ID_g) })?)
    }

    fn set_in(self, list: Handle) -> Result<Handle> {
        let set = if self == Self::Utf8 { ffi::H5T_CSET_UTF8 } else { ffi::H5T_CSET_ASCII };
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Pset_char_encoding(list.id(), set) }).map(|()| list)
    }
}

const IN_ORDER: u32 = ffi::H5P_CRT_ORDER_TRACKED | ffi::H5P_CRT_ORDER_INDEXED;

impl Properties {
    /// Returns HDF5's defaults.
    pub fn new(creating: Creating) -> Result<Self> {
        // SAFETY: the call takes no pointers, and the globals are read under the lock.
        let list = Handle::new(|| unsafe {
            ffi::H5Pcreate(match creating {
                Creating::File => ffi::H5P_CLS_FILE_CREATE_ID_g,
                Creating::Group => ffi::H5P_CLS_GROUP_CREATE_ID_g,
                Creating::Dataset => ffi::H5P_CLS_DATASET_CREATE_ID_g,
                Creating::Datatype => ffi::H5P_CLS_DATATYPE_CREATE_ID_g,
            })
        });
        list.map(Self)
    }

    /// Returns the properties of an object that has no time stamps, and keeps its attributes and links in the
    /// order of their creation. Up to `most_in_header` of each stay in the object's header.
    pub fn ordered(creating: Creating, most_in_header: u32) -> Result<Self> {
        let properties = Self::new(creating)?;
        let id = properties.id();
        // SAFETY: none of the calls takes a pointer, and each is made under the lock.
        unsafe {
            run(|| ffi::H5Pset_obj_track_times(id, false))?;
            run(|| ffi::H5Pset_attr_creation_order(id, IN_ORDER))?;
            run(|| ffi::H5Pset_attr_phase_change(id, most_in_header, most_in_header / 2))?;
            if matches!(creating, Creating::File | Creating::Group) {
                run(|| ffi::H5Pset_link_creation_order(id, IN_ORDER))?;
                run(|| ffi::H5Pset_link_phase_change(id, most_in_header, most_in_header / 2))?;
            }
        }
        Ok(properties)
    }

    pub(crate) fn id(&self) -> hid_t {
        self.0.id()
    }

    /// Returns whether the object records the order in which its attributes were created.
    pub fn tracks_attribute_order(&self) -> Result<bool> {
        let mut flags = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Pget_attr_creation_order(self.id(), &mut flags) }).map(|()| flags != 0)
    }

    /// Makes a file pass every allocation straight to its driver, and never reuse freed space.
    pub fn set_no_free_space(&mut self) -> Result<()> {
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Pset_file_space_strategy(self.id(), ffi::H5F_FSPACE_STRATEGY_NONE, false, 1) })
    }

    /// Returns whether a file was made with [`Self::set_no_free_space`].
    pub fn has_no_free_space(&self) -> Result<bool> {
        let mut strategy = 0;
        // SAFETY: each pointer is to a live value.
        run(|| unsafe { ffi::H5Pget_file_space_strategy(self.id(), &mut strategy, &mut false, &mut 0) })?;
        Ok(strategy == ffi::H5F_FSPACE_STRATEGY_NONE)
    }

    /// Returns the number of bytes that come before a file's superblock.
    pub fn user_block(&self) -> Result<u64> {
        let mut size = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Pget_userblock(self.id(), &mut size) }).map(|()| size)
    }

    /// Returns a dataset's layout.
    pub fn layout(&self) -> Result<Layout> {
        // SAFETY: the call takes no pointers.
        Ok(match check(|| unsafe { ffi::H5Pget_layout(self.id()) })? {
            ffi::H5D_CHUNKED => Layout::Chunked,
            ffi::H5D_COMPACT => Layout::Compact,
            ffi::H5D_VIRTUAL => Layout::Virtual,
            _ if self.external_count()? > 0 => Layout::External,
            _ => Layout::Contiguous,
        })
    }

    /// Keeps a dataset's values in its header.
    pub fn set_compact(&mut self) -> Result<()> {
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Pset_layout(self.id(), ffi::H5D_COMPACT) })
    }

    /// Returns the shape of a dataset's chunks, or `None` if the dataset has no chunks.
    pub fn chunk(&self) -> Result<Option<Vec<u64>>> {
        if self.layout()? != Layout::Chunked {
            return Ok(None);
        }
        let mut shape = [0; MAX_RANK];
        // SAFETY: the list has as many entries as HDF5 is told.
        let rank = check(|| unsafe { ffi::H5Pget_chunk(self.id(), MAX_RANK as c_int, shape.as_mut_ptr()) })?;
        Ok(Some(shape.into_iter().take(rank as usize).collect()))
    }

    /// Stores a dataset in chunks of `shape`.
    pub fn set_chunk(&mut self, shape: &[u64]) -> Result<()> {
        // SAFETY: the list has at least as many entries as HDF5 is told.
        run(|| unsafe { ffi::H5Pset_chunk(self.id(), shape.len() as c_int, shape.as_ptr()) })
    }

    /// Returns a dataset's filters, in the order in which a writer applies them.
    pub fn filters(&self) -> Result<Vec<Filter>> {
        let mut filters = Vec::new();
        // SAFETY: the call takes no pointers.
        for index in 0..check(|| unsafe { ffi::H5Pget_nfilters(self.id()) })? as u32 {
            let mut parameter = 0;
            let mut name = [0u8; 64];
            // SAFETY: HDF5 is told that there is space for one parameter, and is told the size of the name.
            let number = check(|| unsafe {
                let (size, to) = (name.len(), name.as_mut_ptr().cast());
                ffi::H5Pget_filter2(self.id(), index, &mut 0, &mut 1, &mut parameter, size, to, &mut 0)
            })?;
            filters.push(Filter {
                number,
                parameter,
                name: String::from_utf8_lossy(until_nul(&name)).into(),
            });
        }
        Ok(filters)
    }

    /// Returns what [`add_filter`](Self::add_filter) needs for each of a dataset's filters. Of over 256
    /// parameters, only the first 256 are returned.
    pub fn filter_settings(&self) -> Result<Vec<(i32, bool, Vec<u32>)>> {
        let settings = |index| {
            let mut flags = 0;
            let mut parameters = vec![0; 256];
            let mut count = parameters.len();
            // SAFETY: HDF5 is told the number of parameters that there is space for, and of no space for a name.
            let number = check(|| unsafe {
                let to = parameters.as_mut_ptr();
                ffi::H5Pget_filter2(
                    self.id(),
                    index,
                    &mut flags,
                    &mut count,
                    to,
                    0,
                    std::ptr::null_mut(),
                    &mut 0,
                )
            })?;
            parameters.truncate(count);
            Ok((number, flags & ffi::H5Z_FLAG_OPTIONAL == 0, parameters))
        };
        (0..self.filters()?.len() as u32).map(settings).collect()
    }

    /// Appends the filter of this `number` to a dataset's pipeline. A writer may skip a filter that is not
    /// mandatory.
    pub fn add_filter(&mut self, number: i32, is_mandatory: bool, parameters: &[u32]) -> Result<()> {
        let flags = if is_mandatory { ffi::H5Z_FLAG_MANDATORY } else { ffi::H5Z_FLAG_OPTIONAL };
        // SAFETY: the list has as many entries as HDF5 is told.
        run(|| unsafe { ffi::H5Pset_filter(self.id(), number, flags, parameters.len(), parameters.as_ptr()) })
    }

    /// Returns whether a dataset's creator has given it a fill value.
    pub fn has_fill_value(&self) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Pfill_value_defined(self.id(), &mut status) })?;
        Ok(status == ffi::H5D_FILL_VALUE_USER_DEFINED)
    }

    /// Returns a dataset's fill value as `datatype`, or `None` if its creator has given it none.
    pub fn fill_value(&self, datatype: &Datatype) -> Result<Option<Values>> {
        // SAFETY: HDF5 writes one element of the type that it is given.
        let read =
            || unsafe { Values::read(datatype, 1, |as_, to| ffi::H5Pget_fill_value(self.id(), as_, to)) };
        self.has_fill_value()?.then(read).transpose()
    }

    /// Sets a dataset's fill value, which must be one element.
    pub fn set_fill_value(&mut self, value: &Values) -> Result<()> {
        // SAFETY: `write` passes one element of the type that it passes.
        value.write(1, |datatype, from| unsafe { ffi::H5Pset_fill_value(self.id(), datatype, from) })
    }

    /// Makes a virtual dataset show, in the selection `shown`, the selection `stored` of the dataset at `path`
    /// in `file`. Both names are taken literally.
    pub fn add_virtual(
        &mut self,
        shown: &Dataspace,
        file: &[u8],
        path: &[u8],
        stored: &Dataspace,
    ) -> Result<()> {
        // HDF5 treats these names as patterns, so `%` must be escaped.
        let escaped =
            |name: &[u8]| c_string(Vec::from_iter(name.split(|&byte| byte == b'%')).join(&b"%%"[..]));
        let (file, path) = (escaped(file)?, escaped(path)?);
        // SAFETY: both names are C strings.
        run(|| unsafe {
            ffi::H5Pset_virtual(self.id(), shown.0.id(), file.as_ptr(), path.as_ptr(), stored.0.id())
        })
    }

    /// Returns the number of a virtual dataset's mappings, and 0 for any other dataset.
    fn virtual_count(&self) -> Result<usize> {
        let mut count = 0;
        if self.layout()? == Layout::Virtual {
            // SAFETY: the pointer is to a live number.
            run(|| unsafe { ffi::H5Pget_virtual_count(self.id(), &mut count) })?;
        }
        Ok(count)
    }

    /// Returns the file and the path that were given to [`Self::add_virtual`], if the dataset is virtual and has
    /// exactly one mapping.
    pub fn sole_source(&self) -> Result<Option<[Vec<u8>; 2]>> {
        if self.virtual_count()? != 1 {
            return Ok(None);
        }
        // SAFETY: `sized_output` passes a buffer and its size.
        let names = unsafe {
            [
                sized_output(|to, size| ffi::H5Pget_virtual_filename(self.id(), 0, to, size))?,
                sized_output(|to, size| ffi::H5Pget_virtual_dsetname(self.id(), 0, to, size))?,
            ]
        };
        Ok(Some(names.map(|mut name| {
            let mut is_escaped = false;
            name.retain(|&byte| {
                is_escaped = byte == b'%' && !is_escaped;
                !is_escaped
            });
            name
        })))
    }

    /// Returns the extent that a virtual dataset had in its file when it was opened, or `None` for any other
    /// dataset. Asking the dataset itself would make HDF5 open its sources, and give it their length.
    pub fn virtual_extent(&self) -> Result<Option<Extent>> {
        if self.virtual_count()? == 0 {
            return Ok(None);
        }
        // SAFETY: the call takes no pointers.
        Dataspace(Handle::new(|| unsafe { ffi::H5Pget_virtual_vspace(self.id(), 0) })?).extent()
    }

    fn external_count(&self) -> Result<u32> {
        // SAFETY: the call takes no pointers.
        check(|| unsafe { ffi::H5Pget_external_count(self.id()) }).map(|count| count as u32)
    }

    /// Returns the names of the files of a virtual dataset's sources, or of a dataset's external storage. A
    /// source in the dataset's own file is named `.`.
    pub fn source_files(&self) -> Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for index in 0..self.virtual_count()? {
            // SAFETY: `sized_output` passes a buffer and its size.
            names.push(sized_output(|to, size| unsafe {
                ffi::H5Pget_virtual_filename(self.id(), index, to, size)
            })?);
        }
        for index in 0..self.external_count()? {
            let mut name = [0u8; libc::PATH_MAX as usize];
            // SAFETY: HDF5 is told the size of the buffer, and the other pointers are to live numbers.
            run(|| unsafe {
                ffi::H5Pget_external(self.id(), index, name.len(), name.as_mut_ptr().cast(), &mut 0, &mut 0)
            })?;
            names.push(until_nul(&name).to_vec());
        }
        Ok(names)
    }
}
