//! Finds the parts of an HDF5 file that cannot be carried over.

use std::ffi::CString;

use hdf5_sys::h5a::H5Aexists;
use hdf5_sys::h5d::H5Dget_type;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::H5Oget_comment;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::{H5R_type_t, H5Rdereference2};
use hdf5_sys::h5t::H5Tcommitted;

use super::dataset::Original;
use super::element::{Element, OBJECT_REFERENCE, has_labels, is_plain_number, is_stored_as};
use super::links::{Link, Links, Target, identity};
use super::values::{RawAttribute, Values, attribute_names};
use crate::dtype::DType;
use crate::error::{Error, ErrorKind, Result};
use crate::format::hdf5::objects::{Handle, h5, writer};
use crate::model::definition::Role;
use crate::tools::convert::omissions::{Omissions, attribute_path};

/// The attribute in which a dimension scale lists the datasets that use it. Deleting such a dataset leaves a
/// stale entry in the list.
pub(super) const USERS: &str = "REFERENCE_LIST";

/// The names under which these parts of a file are refused or excluded.
const USER_BLOCK: &str = "(user block)";
const COMMENT: &str = "(comment)";

pub(super) fn comment(object: hid_t) -> Result<CString> {
    let mut bytes = vec![0u8; h5!(H5Oget_comment(object, std::ptr::null_mut(), 0))? as usize + 1];
    h5!(H5Oget_comment(object, bytes.as_mut_ptr().cast(), bytes.len()))?;
    bytes.truncate(bytes.iter().position(|&byte| byte == 0).unwrap_or(0));
    CString::new(bytes).map_err(Error::internal)
}

pub(super) fn kind_of(reference: &[u8]) -> H5R_type_t {
    if reference.len() == OBJECT_REFERENCE {
        H5R_type_t::H5R_OBJECT1
    } else {
        H5R_type_t::H5R_DATASET_REGION1
    }
}

/// Turns an error of kind `Invalid` into a refusal of `name`.
fn judge(name: &str, outcome: Result<()>, omissions: &mut Omissions) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Invalid => omissions.refuse(name, error),
        Err(error) => return Err(Error::input(format!("\"{name}\": {error}"))),
        Ok(()) => {}
    }
    Ok(())
}

impl Links {
    /// Returns the first link to the target of a reference in the input, if that target is carried over.
    pub(super) fn follow(&self, reference: &[u8], omissions: &Omissions) -> Option<&Link> {
        let object =
            h5!(H5Rdereference2(self.file.id(), H5P_DEFAULT, kind_of(reference), reference.as_ptr().cast()));
        let link = &self.all[*self.first.get(&identity(*Handle::new(object.ok()?)).ok()?)?];
        (!omissions.omits(&link.name)).then_some(link)
    }

    fn check_references(&self, mut values: Values<'_>, omissions: &Omissions) -> Result<()> {
        match values
            .visit_references(|reference| Ok(self.follow(reference, omissions).is_some()))?
            .contains(&false)
        {
            true => Err(Error::invalid("it refers to an object that is left out, or was deleted")),
            false => Ok(()),
        }
    }

    /// Returns whether reading a dataset as `dtype` loses nothing of its type but the byte order.
    pub fn suits_pipeline(&self, index: usize, dtype: DType) -> Result<bool> {
        let link = &self.all[index];
        let object = link.open(self.file.id())?;
        let datatype = Handle::new(h5!(H5Dget_type(*object))?);
        let is_anonymous = h5!(H5Tcommitted(*datatype))? == 0;
        Ok(link.is_utf8() && (is_stored_as(*datatype, dtype)? || is_anonymous && is_plain_number(*datatype)))
    }

    pub fn has_filters_of(&self, index: usize) -> Result<bool> {
        Ok(Original::new(&self.all[index].open(self.file.id())?, None)?.check_filters().is_ok())
    }

    pub fn has_class(&self, index: usize) -> bool {
        let has = |object: Handle| h5!(H5Aexists(*object, c"CLASS".as_ptr()));
        self.all[index].open(self.file.id()).and_then(has).is_ok_and(|answer| answer > 0)
    }

    pub fn is_netcdf(&self) -> bool {
        h5!(H5Aexists(self.file.id(), c"_NCProperties".as_ptr())).is_ok_and(|answer| answer > 0)
    }

    /// Refuses what no output can hold. With `for_zarr`, also refuses what only HDF5 can hold.
    pub fn survey_structure(&self, for_zarr: bool, omissions: &mut Omissions) -> Result<()> {
        if self.file.userblock() > 0 && !omissions.excludes(USER_BLOCK) {
            omissions.refuse(USER_BLOCK, "the bytes before HDF5's own, which the output has no room for");
        }
        for link in &self.all {
            if link.is_object() && (for_zarr || link.name.is_empty()) {
                let text = comment(*link.open(self.file.id())?)?.to_string_lossy().into_owned();
                let is_ours =
                    text.is_empty() || writer(&text).is_some() || Role::from_comment(&text) != Role::Fixed;
                let name = attribute_path(&link.name, COMMENT);
                if !is_ours && !omissions.excludes(&name) {
                    omissions.refuse(&name, "an HDF5 comment, which the output has no room for");
                }
            }
            if for_zarr && link.is_object() {
                self.survey_attributes_for_zarr(link, omissions)?;
            }
            let what = match &link.target {
                _ if !for_zarr => continue,
                Target::Again(first) => format!("a second name of \"/{}\"", self.all[*first].name),
                Target::Soft(_) => "a soft link".into(),
                Target::External { .. } => "an external link".into(),
                Target::Datatype => "a named type".into(),
                _ if !link.is_utf8() => "a name that is not UTF-8".into(),
                _ => continue,
            };
            omissions.refuse(&link.name, format!("{what}, which Zarr cannot hold"));
        }
        Ok(())
    }

    /// Refuses the attributes that the reader gives only in part: enums, and those whose names are not UTF-8.
    fn survey_attributes_for_zarr(&self, link: &Link, omissions: &mut Omissions) -> Result<()> {
        let object = link.open(self.file.id())?;
        for found in attribute_names(*object, &link.target)? {
            let attribute = RawAttribute::open(*object, found)?;
            let what = match attribute.name.to_str() {
                Err(_) => "a name that is not UTF-8",
                Ok(_) if has_labels(*attribute.datatype)? => "an enum",
                Ok(_) => continue,
            };
            let name = attribute_path(&link.name, &attribute.name.to_string_lossy());
            if !omissions.excludes(&name) {
                omissions.refuse(&name, format!("{what}, which Zarr cannot hold"));
            }
        }
        Ok(())
    }

    /// Refuses what an HDF5 output cannot hold. `is_copied` says which datasets HDF5 itself is to read.
    pub fn survey_contents(&self, is_copied: impl Fn(&str) -> bool, omissions: &mut Omissions) -> Result<()> {
        let objects = || self.all.iter().filter(|link| link.is_object());
        // References are judged last, when it is known what else is left out.
        let mut referring = Vec::new();
        for link in objects() {
            let outcome = self.check_object(link, is_copied(&link.name));
            referring.extend((outcome == Ok(true)).then_some(link));
            judge(&link.name, outcome.map(drop), omissions)?;
        }
        while let Some((link, error)) = (referring.iter().filter(|link| !omissions.omits(&link.name)))
            .find_map(|link| Some((link, self.check_referring(link, omissions).err()?)))
        {
            judge(&link.name, Err(error), omissions)?;
        }
        for link in &self.all {
            if let Target::Again(first) = link.target
                && omissions.omits(&self.all[first].name)
                && !omissions.omits(&link.name)
            {
                omissions.leave_out(&link.name, &format!("a second name of \"{}\"", self.all[first].name));
            }
        }
        for link in objects() {
            let object = link.open(self.file.id())?;
            for found in attribute_names(*object, &link.target)? {
                let is_users = found.0.to_bytes() == USERS.as_bytes();
                let name = attribute_path(&link.name, &found.0.to_string_lossy());
                if omissions.omits(&link.name) || omissions.excludes(&name) {
                    continue;
                }
                let outcome = RawAttribute::open(*object, found).and_then(|attribute| {
                    let element = Element::of(*attribute.datatype)?;
                    let values = attribute.read(&element)?;
                    if is_users { Ok(()) } else { self.check_references(values, omissions) }
                });
                judge(&name, outcome, omissions)?;
            }
        }
        Ok(())
    }

    /// Checks that an object's type and filters can be copied. Returns whether the object is a copied dataset
    /// with references.
    fn check_object(&self, link: &Link, is_copied: bool) -> Result<bool> {
        let object = link.open(self.file.id())?;
        match link.target {
            Target::Datatype => Element::of(*object).map(|_| false),
            Target::Dataset if is_copied => {
                Original::new(&object, None)?.check_filters()?;
                Ok(Element::of(*Handle::new(h5!(H5Dget_type(*object))?))?.has_references())
            }
            _ => Ok(false),
        }
    }

    fn check_referring(&self, link: &Link, omissions: &Omissions) -> Result<()> {
        let object = link.open(self.file.id())?;
        let element = Element::of(*Handle::new(h5!(H5Dget_type(*object))?))?;
        let original = Original::new(&object, None)?;
        if let Some(mut fill) = original.fill(&element)?
            && fill.visit_references(|_| Ok(false))?.contains(&false)
        {
            return Err(Error::invalid("its fill value is a reference"));
        }
        original.visit(&element, |_, values| self.check_references(values, omissions))
    }
}
