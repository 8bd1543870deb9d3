//! Walks an HDF5 file's links, and finds each object once.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, herr_t};
use hdf5_sys::h5g::H5Gget_create_plist;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5l::{
    H5L_info2_t, H5L_type_t, H5Lcreate_external, H5Lcreate_hard, H5Lcreate_soft, H5Lget_val, H5Literate2,
    H5Lunpack_elink_val,
};
use hdf5_sys::h5o::{H5O_INFO_BASIC, H5O_info2_t, H5O_token_t, H5O_type_t, H5Oget_info3, H5Oopen};
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pget_link_creation_order, H5Pset_char_encoding};
use hdf5_sys::h5t::H5T_cset_t;

use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, h5};
use crate::tools::convert::omissions::Omissions;

/// The identity of an object: its file's number, and its token in that file.
pub(super) type Identity = (u64, [u8; 16]);

pub(crate) struct Link {
    /// The link's path from the root, as the file spells it.
    pub(super) path: CString,
    /// The path as text, without a leading slash.
    pub name: String,
    pub target: Target,
    encoding: H5T_cset_t,
}

pub(crate) enum Target {
    Group,
    Dataset,
    Datatype,
    /// A further hard link to an object, with the index of the first link to that object.
    Again(usize),
    Soft(CString),
    External {
        file: CString,
        object: CString,
    },
}

/// The links of a file. A group's links keep their order, and come after the link to that group.
pub(crate) struct Links {
    pub(super) file: hdf5::File,
    pub all: Vec<Link>,
    /// The index of the first link to each object.
    pub(super) first: HashMap<Identity, usize>,
}

fn describe(object: hid_t) -> Result<(Identity, H5O_type_t)> {
    // SAFETY: the structure is plain numbers, and 0 is a valid kind of object.
    let mut info: H5O_info2_t = unsafe { std::mem::zeroed() };
    h5!(H5Oget_info3(object, &mut info, H5O_INFO_BASIC))?;
    // SAFETY: a token is 16 bytes.
    Ok(((info.fileno, unsafe { std::mem::transmute::<H5O_token_t, [u8; 16]>(info.token) }), info.type_))
}

pub(super) fn identity(object: hid_t) -> Result<Identity> {
    describe(object).map(|found| found.0)
}

/// Returns the order in which readers list links or attributes, given the flags of their creation order.
pub(super) fn listing_order(flags: u32) -> H5_index_t {
    if flags == 0 { H5_index_t::H5_INDEX_NAME } else { H5_index_t::H5_INDEX_CRT_ORDER }
}

/// Returns creation properties of `class` for a name in this `encoding`.
pub(super) fn encoded_as(class: hid_t, encoding: H5T_cset_t) -> Result<Handle> {
    let properties = Handle::properties(class)?;
    h5!(H5Pset_char_encoding(*properties, encoding))?;
    Ok(properties)
}

/// # Safety
/// Only HDF5 may call this, with the list that `members` passes.
unsafe extern "C" fn note(
    _: hid_t,
    name: *const c_char,
    link: *const H5L_info2_t,
    list: *mut c_void,
) -> herr_t {
    // SAFETY: HDF5 passes a C string, the link's information, and our own list.
    unsafe { (*list.cast::<Vec<(CString, H5L_info2_t)>>()).push((CStr::from_ptr(name).to_owned(), *link)) };
    0
}

fn members(group: &Handle) -> Result<Vec<(CString, H5L_info2_t)>> {
    let (properties, mut flags) = (Handle::new(h5!(H5Gget_create_plist(**group))?), 0);
    h5!(H5Pget_link_creation_order(*properties, &mut flags))?;
    let mut found = Vec::new();
    let (list, rising) = (std::ptr::from_mut(&mut found).cast(), H5_iter_order_t::H5_ITER_INC);
    h5!(H5Literate2(**group, listing_order(flags), rising, std::ptr::null_mut(), Some(note), list))?;
    Ok(found)
}

/// Returns the target of a link that is not hard, or `None` for a user-defined link.
fn symbolic(group: &Handle, name: &CStr, kind: H5L_type_t) -> Result<Option<Target>> {
    // The length of a link's value fits in 16 bits.
    let mut value = vec![0u8; 1 << 16];
    h5!(H5Lget_val(**group, name.as_ptr(), value.as_mut_ptr().cast(), value.len() - 1, H5P_DEFAULT))?;
    let text = |from: usize| CStr::from_bytes_until_nul(&value[from..]).unwrap_or_default().to_owned();
    Ok(match kind {
        H5L_type_t::H5L_TYPE_SOFT => Some(Target::Soft(text(0))),
        H5L_type_t::H5L_TYPE_EXTERNAL => {
            let (mut file, mut object) = (std::ptr::null(), std::ptr::null());
            h5!(H5Lunpack_elink_val(value.as_ptr().cast(), value.len(), &mut 0, &mut file, &mut object))?;
            let [file, object] = [file, object].map(|start| text(start.addr() - value.as_ptr().addr()));
            Some(Target::External { file, object })
        }
        _ => None,
    })
}

impl Link {
    pub(super) fn open(&self, file: hid_t) -> Result<Handle> {
        h5!(H5Oopen(file, self.path.as_ptr(), H5P_DEFAULT)).map(Handle::new)
    }

    pub(super) fn properties(&self) -> Result<Handle> {
        encoded_as(*hdf5::globals::H5P_LINK_CREATE, self.encoding)
    }

    pub fn is_object(&self) -> bool {
        matches!(self.target, Target::Group | Target::Dataset | Target::Datatype)
    }

    /// Returns whether the link's path is UTF-8, so that `name` spells it byte for byte.
    pub fn is_utf8(&self) -> bool {
        self.path.to_str().is_ok()
    }
}

impl Links {
    pub fn walk(file: hdf5::File, omissions: &mut Omissions) -> Result<Self> {
        let encoding = H5T_cset_t::H5T_CSET_ASCII;
        let root = Link { path: c"/".into(), name: String::new(), target: Target::Group, encoding };
        let first = HashMap::from([(identity(*root.open(file.id())?)?, 0)]);
        let (mut links, mut next) = (Self { file, all: vec![root], first }, 0);
        while let Some(link) = links.all.get(next) {
            if matches!(link.target, Target::Group) {
                let name = format!("/{}", link.name);
                let in_group = |error| Error::input(format!("group \"{name}\": {error}"));
                links.add_members(next, omissions).map_err(in_group)?;
            }
            next += 1;
        }
        Ok(links)
    }

    fn add_members(&mut self, index: usize, omissions: &mut Omissions) -> Result<()> {
        let group = self.all[index].open(self.file.id())?;
        let parent = if index == 0 { Vec::new() } else { self.all[index].path.to_bytes().to_vec() };
        for (member, facts) in members(&group)? {
            let path = [&parent[..], b"/", member.to_bytes()].concat();
            let name = String::from_utf8_lossy(&path[1..]).into_owned();
            if omissions.excludes(&name) {
                continue;
            }
            let target = match facts.type_ {
                H5L_type_t::H5L_TYPE_HARD => self.object(&group, &member)?,
                kind => symbolic(&group, &member, kind)?,
            };
            match target {
                Some(target) => {
                    let path = CString::new(path).map_err(Error::internal)?;
                    self.all.push(Link { path, name, target, encoding: facts.cset });
                }
                None => omissions.refuse(&name, "a kind of link or object that is not known here"),
            }
        }
        Ok(())
    }

    /// Returns the target of a hard link. A new object is recorded under the index of the link that is added
    /// next.
    fn object(&mut self, group: &Handle, member: &CStr) -> Result<Option<Target>> {
        let object = Handle::new(h5!(H5Oopen(**group, member.as_ptr(), H5P_DEFAULT))?);
        let (identity, kind) = describe(*object)?;
        let target = match (self.first.get(&identity), kind) {
            (Some(&first), _) => return Ok(Some(Target::Again(first))),
            (_, H5O_type_t::H5O_TYPE_GROUP) => Target::Group,
            (_, H5O_type_t::H5O_TYPE_DATASET) => Target::Dataset,
            (_, H5O_type_t::H5O_TYPE_NAMED_DATATYPE) => Target::Datatype,
            _ => return Ok(None),
        };
        self.first.insert(identity, self.all.len());
        Ok(Some(target))
    }

    /// Follows any links in `name` within the file, and returns the first name of the object that they lead
    /// to.
    pub fn first_name(&self, name: &str) -> Option<&str> {
        let name = CString::new(name).ok()?;
        let object = Handle::new(h5!(H5Oopen(self.file.id(), name.as_ptr(), H5P_DEFAULT)).ok()?);
        Some(&self.all[*self.first.get(&identity(*object).ok()?)?].name)
    }

    /// Creates `link` in `output`, unless it is the first link to an object.
    pub(super) fn recreate(&self, link: &Link, output: hid_t) -> Result<()> {
        let (path, properties) = (link.path.as_ptr(), link.properties()?);
        match &link.target {
            Target::Again(first) => {
                let first = self.all[*first].path.as_ptr();
                h5!(H5Lcreate_hard(output, first, output, path, *properties, H5P_DEFAULT))
            }
            Target::Soft(to) => h5!(H5Lcreate_soft(to.as_ptr(), output, path, *properties, H5P_DEFAULT)),
            Target::External { file, object } => {
                h5!(H5Lcreate_external(
                    file.as_ptr(),
                    object.as_ptr(),
                    output,
                    path,
                    *properties,
                    H5P_DEFAULT
                ))
            }
            _ => Ok(0),
        }
        .map(drop)
    }
}
