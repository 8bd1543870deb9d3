//! What groups, datasets and named types have in common: an identity, a comment, and references to them.

use crate::call::{Handle, Result, c_string, run, sized_output, until_nul};
use crate::datatype::{Datatype, OBJECT_REFERENCE, REGION_REFERENCE};
use crate::ffi::{self, DEFAULT, hid_t};
use crate::properties::{Encoding, Properties};

/// An open group, dataset or named type. It keeps its file open.
pub struct Object {
    pub(crate) handle: Handle,
    /// Whether the object's file is served by a [`Driver`](crate::Driver). HDF5 opens the files that a file
    /// refers to with the same driver.
    pub(crate) has_driver: bool,
}

/// The kinds of objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are HDF5's")]
pub enum Kind {
    Group,
    Dataset,
    Datatype,
    Unknown,
}

/// What tells an object from all others that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The number that HDF5 has given this opening of the object's file.
    pub file: u64,
    /// The address of the object's header, which is also the value of a reference to the object.
    pub address: u64,
}

/// The kind and the identity of an object.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the types say it all")]
pub struct ObjectInfo {
    pub kind: Kind,
    pub identity: Identity,
}

impl ObjectInfo {
    /// Describes the object at `path` from `start`, without opening that object.
    pub(crate) fn of(start: &Handle, path: &[u8]) -> Result<Self> {
        let name = c_string(path)?;
        let mut info = ffi::H5O_info2_t::default();
        // SAFETY: the name is a C string, and `info` is live.
        run(|| unsafe {
            match path {
                b"." => ffi::H5Oget_info3(start.id(), &mut info, ffi::H5O_INFO_BASIC),
                _ => ffi::H5Oget_info_by_name3(
                    start.id(),
                    name.as_ptr(),
                    &mut info,
                    ffi::H5O_INFO_BASIC,
                    DEFAULT,
                ),
            }
        })?;
        let kind = match info.type_ {
            ffi::H5O_TYPE_GROUP => Kind::Group,
            ffi::H5O_TYPE_DATASET => Kind::Dataset,
            ffi::H5O_TYPE_NAMED_DATATYPE => Kind::Datatype,
            _ => Kind::Unknown,
        };
        Ok(Self { kind, identity: Identity { file: info.fileno, address: address_of(info.token) } })
    }
}

/// The token of an object in HDF5's native format is its address.
pub(crate) fn address_of(token: ffi::H5O_token_t) -> u64 {
    u128::from_le_bytes(token.__data) as u64
}

fn kind_of(reference: &[u8]) -> Result<ffi::H5R_type_t> {
    match reference.len() {
        OBJECT_REFERENCE => Ok(ffi::H5R_OBJECT1),
        REGION_REFERENCE => Ok(ffi::H5R_DATASET_REGION1),
        size => Err(format!("no reference has {size} bytes").into()),
    }
}

impl Object {
    pub(crate) fn id(&self) -> hid_t {
        self.handle.id()
    }

    /// Owns the object that a raw `call` has reached from this one.
    pub(crate) fn reach(&self, call: impl FnOnce() -> hid_t) -> Result<Self> {
        Ok(Self { handle: Handle::new(call)?, has_driver: self.has_driver })
    }

    /// Opens the object at `path`, which starts from this group unless it has a leading slash. An empty path
    /// opens the root group.
    pub fn open(&self, path: impl AsRef<[u8]>) -> Result<Self> {
        let path = c_string(if path.as_ref().is_empty() { b"/" } else { path.as_ref() })?;
        // SAFETY: the path is a C string.
        self.reach(|| unsafe { ffi::H5Oopen(self.id(), path.as_ptr(), DEFAULT) })
    }

    /// Creates a group at `path`, whose parent must exist.
    pub fn create_group(
        &self,
        path: impl AsRef<[u8]>,
        encoding: Encoding,
        properties: &Properties,
    ) -> Result<Self> {
        let path = c_string(path)?;
        let link = encoding.for_link()?;
        // SAFETY: the path is a C string.
        self.reach(|| unsafe {
            ffi::H5Gcreate2(self.id(), path.as_ptr(), link.id(), properties.id(), DEFAULT)
        })
    }

    /// Returns the object's kind and identity.
    pub fn info(&self) -> Result<ObjectInfo> {
        ObjectInfo::of(&self.handle, b".")
    }

    /// Returns the properties with which the object was created.
    pub fn properties(&self) -> Result<Properties> {
        let get = match self.info()?.kind {
            Kind::Dataset => ffi::H5Dget_create_plist,
            Kind::Datatype => ffi::H5Tget_create_plist,
            Kind::Group | Kind::Unknown => ffi::H5Gget_create_plist,
        };
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { get(self.id()) }).map(Properties)
    }

    /// Returns the type that this object is. Fails unless the object is a named type.
    pub fn to_datatype(&self) -> Result<Datatype> {
        match self.info()?.kind {
            Kind::Datatype => self.handle.share().map(Datatype),
            _ => Err("it is not a named type".into()),
        }
    }

    /// Returns the object's comment, which is empty if there is none.
    pub fn comment(&self) -> Result<Vec<u8>> {
        // SAFETY: `sized_output` passes a buffer and its size.
        let text = sized_output(|to, size| unsafe { ffi::H5Oget_comment(self.id(), to, size) })?;
        Ok(until_nul(&text).to_vec())
    }

    /// Replaces the object's comment.
    pub fn set_comment(&self, text: impl AsRef<[u8]>) -> Result<()> {
        let text = c_string(text)?;
        // SAFETY: the text is a C string.
        run(|| unsafe { ffi::H5Oset_comment(self.id(), text.as_ptr()) })
    }

    /// Returns the size of the object's header, indexes and heaps, apart from the global heap.
    pub fn metadata_bytes(&self) -> Result<u64> {
        let mut info = ffi::H5O_native_info_t::default();
        // SAFETY: `info` is live.
        run(|| unsafe { ffi::H5Oget_native_info(self.id(), &mut info, ffi::H5O_NATIVE_INFO_ALL) })?;
        let (own, attributes) = (info.meta_size.obj, info.meta_size.attr);
        let sizes = [own.index_size, own.heap_size, attributes.index_size, attributes.heap_size];
        Ok(sizes.into_iter().fold(info.hdr.space.total, u64::saturating_add))
    }

    /// Opens the object in this file that a reference to an object or to a region leads to.
    pub fn dereference(&self, reference: &[u8]) -> Result<Self> {
        let kind = kind_of(reference)?;
        let aligned = aligned(reference);
        // SAFETY: the buffer has at least the size of a reference of this kind.
        self.reach(|| unsafe { ffi::H5Rdereference2(self.id(), DEFAULT, kind, aligned.as_ptr().cast()) })
    }

    /// Makes `reference`, which leads into the file of `source`, lead to `path` in this file instead. A
    /// reference to a region keeps its selection.
    pub fn redirect(&self, reference: &mut [u8], source: &Self, path: impl AsRef<[u8]>) -> Result<()> {
        let kind = kind_of(reference)?;
        let path = c_string(path)?;
        let mut aligned = aligned(reference);
        let buffer = aligned.as_mut_ptr().cast();
        // SAFETY: the buffer has at least the size of a reference of this kind.
        let region = || Handle::new(|| unsafe { ffi::H5Rget_region(source.id(), kind, buffer) });
        let region = (kind == ffi::H5R_DATASET_REGION1).then(region).transpose()?;
        let space = region.as_ref().map_or(-1, Handle::id);
        // SAFETY: the buffer is as above, and the path is a C string.
        run(|| unsafe { ffi::H5Rcreate(buffer, self.id(), path.as_ptr(), kind, space) })?;
        reference.copy_from_slice(&bytemuck::bytes_of(&aligned)[..reference.len()]);
        Ok(())
    }
}

/// Copies a reference to memory that is aligned for the address in it.
fn aligned(reference: &[u8]) -> [u64; 2] {
    let mut copy = [0; 2];
    bytemuck::bytes_of_mut(&mut copy)[..reference.len()].copy_from_slice(reference);
    copy
}
