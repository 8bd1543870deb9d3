//! The links of a group: listing, creating and deleting them.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use crate::call::{Result, bytes_at, c_string, check, run, until_nul};
use crate::datatype::Datatype;
use crate::ffi::{self, DEFAULT, herr_t, hid_t};
use crate::object::{Object, address_of};
use crate::properties::Encoding;

/// The order in which links are listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Links are sorted by name.
    ByName,
    /// Links are in the order of their creation if their group records it, and otherwise sorted by name.
    AsCreated,
}

/// The kinds of links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are HDF5's")]
pub enum LinkKind {
    Hard,
    Soft,
    External,
    UserDefined,
}

/// One link of a group.
#[derive(Clone, Debug)]
pub struct Link {
    /// The link's name in its group.
    pub name: Vec<u8>,
    /// The link's kind.
    pub kind: LinkKind,
    /// The character set that the file records for the name.
    pub encoding: Encoding,
    /// The address of the object's header, if the link is hard.
    pub(crate) address: Option<u64>,
    creation_order: Option<i64>,
}

impl Link {
    fn new(name: &[u8], info: &ffi::H5L_info2_t) -> Self {
        let kind = match info.type_ {
            ffi::H5L_TYPE_HARD => LinkKind::Hard,
            ffi::H5L_TYPE_SOFT => LinkKind::Soft,
            ffi::H5L_TYPE_EXTERNAL => LinkKind::External,
            _ => LinkKind::UserDefined,
        };
        let creation_order = info.corder_valid.then_some(info.corder);
        // SAFETY: the union holds a token if the link is hard.
        let address = (kind == LinkKind::Hard).then(|| address_of(unsafe { info.u.token }));
        Self { name: name.to_vec(), kind, encoding: Encoding::of(info.cset), address, creation_order }
    }
}

impl Object {
    /// Lists the links of this group.
    pub fn links(&self, order: Order) -> Result<Vec<Link>> {
        unsafe extern "C" fn note(
            _: hid_t,
            name: *const c_char,
            info: *const ffi::H5L_info2_t,
            links: *mut c_void,
        ) -> herr_t {
            // SAFETY: HDF5 passes a C string, the link's description, and the list below.
            unsafe { (*links.cast::<Vec<Link>>()).push(Link::new(bytes_at(name), &*info)) };
            0
        }
        let mut links = Vec::<Link>::new();
        let list = (&raw mut links).cast();
        // SAFETY: the list is what `note` expects, and the position to start from may be null.
        run(|| unsafe {
            ffi::H5Literate2(self.id(), ffi::H5_INDEX_NAME, ffi::H5_ITER_NATIVE, null_mut(), Some(note), list)
        })?;
        links.sort_by(|a, b| a.name.cmp(&b.name));
        if order == Order::AsCreated {
            links.sort_by_key(|link| link.creation_order);
        }
        Ok(links)
    }

    /// Returns this group's link `name`, if there is one.
    pub fn link(&self, name: impl AsRef<[u8]>) -> Result<Option<Link>> {
        let name = c_string(name)?;
        // SAFETY: the name is a C string.
        if check(|| unsafe { ffi::H5Lexists(self.id(), name.as_ptr(), DEFAULT) })? == 0 {
            return Ok(None);
        }
        let mut info = ffi::H5L_info2_t::default();
        // SAFETY: the name is a C string, and `info` is live.
        run(|| unsafe { ffi::H5Lget_info2(self.id(), name.as_ptr(), &mut info, DEFAULT) })?;
        Ok(Some(Link::new(name.as_bytes(), &info)))
    }

    /// Returns the stored value of the soft or external link at `path`, followed by zeros.
    fn link_value(&self, path: &[u8]) -> Result<Vec<u8>> {
        let path = c_string(path)?;
        // The length of a link's value fits in 16 bits.
        let mut value = vec![0u8; (1 << 16) + 1];
        // SAFETY: the path is a C string, and HDF5 is told the size of the buffer.
        run(|| unsafe {
            ffi::H5Lget_val(self.id(), path.as_ptr(), value.as_mut_ptr().cast(), value.len(), DEFAULT)
        })?;
        Ok(value)
    }

    /// Returns the path that the soft link at `path` leads to.
    pub(crate) fn soft_target(&self, path: &[u8]) -> Result<Vec<u8>> {
        Ok(until_nul(&self.link_value(path)?).to_vec())
    }

    /// Returns the file and the object that the external link at `path` leads to.
    pub(crate) fn external_target(&self, path: &[u8]) -> Result<[Vec<u8>; 2]> {
        // A byte of flags comes first, and then two C strings.
        let value = self.link_value(path)?;
        let mut names = value[1..].split(|&byte| byte == 0);
        Ok(std::array::from_fn(|_| names.next().unwrap_or_default().to_vec()))
    }

    /// Creates a hard link at `path` to the object at `target`.
    pub fn link_hard(&self, path: impl AsRef<[u8]>, encoding: Encoding, target: &[u8]) -> Result<()> {
        let (path, target) = (c_string(path)?, c_string(target)?);
        let link = encoding.for_link()?;
        // SAFETY: both paths are C strings.
        run(|| unsafe {
            ffi::H5Lcreate_hard(self.id(), target.as_ptr(), self.id(), path.as_ptr(), link.id(), DEFAULT)
        })
    }

    /// Creates a soft link at `path` to `target`.
    pub fn link_soft(&self, path: impl AsRef<[u8]>, encoding: Encoding, target: &[u8]) -> Result<()> {
        let (path, target) = (c_string(path)?, c_string(target)?);
        let link = encoding.for_link()?;
        // SAFETY: both paths are C strings.
        run(|| unsafe { ffi::H5Lcreate_soft(target.as_ptr(), self.id(), path.as_ptr(), link.id(), DEFAULT) })
    }

    /// Creates an external link at `path` to the object `target` in `file`.
    pub fn link_external(
        &self,
        path: impl AsRef<[u8]>,
        encoding: Encoding,
        file: &[u8],
        target: &[u8],
    ) -> Result<()> {
        let (path, file, target) = (c_string(path)?, c_string(file)?, c_string(target)?);
        let link = encoding.for_link()?;
        // SAFETY: all three names are C strings.
        run(|| unsafe {
            ffi::H5Lcreate_external(
                file.as_ptr(),
                target.as_ptr(),
                self.id(),
                path.as_ptr(),
                link.id(),
                DEFAULT,
            )
        })
    }

    /// Creates a hard link at `path` to a type that has been committed to this file.
    pub fn link_datatype(
        &self,
        path: impl AsRef<[u8]>,
        encoding: Encoding,
        datatype: &Datatype,
    ) -> Result<()> {
        let path = c_string(path)?;
        let link = encoding.for_link()?;
        // SAFETY: the path is a C string.
        run(|| unsafe { ffi::H5Olink(datatype.id(), self.id(), path.as_ptr(), link.id(), DEFAULT) })
    }

    /// Makes this group's hard link `name` anew, so that it is the last in the order of creation.
    pub fn relink(&self, name: &[u8]) -> Result<()> {
        let link = self.link(name)?.filter(|link| link.kind == LinkKind::Hard).ok_or("not a hard link")?;
        let properties = link.encoding.for_link()?;
        // An object lasts for as long as it is open, even without a link.
        let object = self.open(name)?;
        self.unlink(name)?;
        let name = c_string(name)?;
        // SAFETY: the name is a C string.
        run(|| unsafe { ffi::H5Olink(object.id(), self.id(), name.as_ptr(), properties.id(), DEFAULT) })
    }

    /// Returns whether this group keeps its links in its header, and not in a heap and B-trees.
    pub fn has_links_in_header(&self) -> Result<bool> {
        let mut info = ffi::H5G_info_t::default();
        // SAFETY: `info` is live.
        run(|| unsafe { ffi::H5Gget_info(self.id(), &mut info) })?;
        Ok(info.storage_type == ffi::H5G_STORAGE_TYPE_COMPACT)
    }

    /// Deletes the link at `path`.
    pub fn unlink(&self, path: impl AsRef<[u8]>) -> Result<()> {
        let path = c_string(path)?;
        // SAFETY: the path is a C string.
        run(|| unsafe { ffi::H5Ldelete(self.id(), path.as_ptr(), DEFAULT) })
    }
}
