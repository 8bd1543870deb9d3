//! Lists the links and objects of an HDF5 file that is converted.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5::{Class, Encoding, Identity, Kind, Order, Target};

use crate::error::{Error, Result};
use crate::format::copying::{InputObject, Omissions, Survey, attribute_path};
use crate::format::hdf5::objects::comment::writer;
use crate::format::hdf5::read::{Hdf5Source, Parts};
use crate::model::definition::Role;

/// The names under which these parts of a file are refused or excluded.
pub(super) const NOT_UTF8: &str = "a name that is not UTF-8";
const COMMENT: &str = "(comment)";

pub(crate) struct InputLink {
    /// The link's path from the root, as the file spells it.
    pub path: Vec<u8>,
    /// The path as text, without a leading slash.
    pub name: String,
    pub encoding: Encoding,
    pub target: Target,
}

/// The links of a file, starting with its root. A group's links keep their order, and come after the link to
/// that group.
pub(crate) struct Links {
    pub(super) source: Arc<Hdf5Source>,
    pub(super) path: PathBuf,
    pub(super) file: h5::File,
    pub(super) all: Vec<InputLink>,
    /// The index of the first link to each object.
    first: HashMap<Identity, usize>,
}

impl InputLink {
    /// Returns the kind of object that the link leads to, if it is the first hard link to that object.
    pub fn kind(&self) -> Option<Kind> {
        if let Target::Object(info) = &self.target { Some(info.kind) } else { None }
    }

    /// Returns whether the link's path is UTF-8, so that `name` spells it byte for byte.
    pub(crate) fn is_utf8(&self) -> bool {
        str::from_utf8(&self.path).is_ok()
    }

    /// Returns the survey's description of the link's object, if there is one.
    pub fn surveyed<'s>(&self, survey: &'s Survey) -> Option<&'s InputObject> {
        survey.object(&self.name).filter(|_| self.is_utf8())
    }
}

/// Returns the names of an object's attributes, in the order in which readers list them.
pub(super) fn attribute_names(object: &h5::Object) -> Result<Vec<Vec<u8>>> {
    let mut names = object.attribute_names()?;
    if !object.properties()?.tracks_attribute_order()? {
        names.sort();
    }
    Ok(names)
}

impl Links {
    /// Walks the file at `path`, apart from what the user excludes.
    pub fn walk(source: Arc<Hdf5Source>, path: &Path, omissions: &mut Omissions) -> Result<Self> {
        let file = source.share_file()?;
        let mut all = Vec::new();
        let mut first = HashMap::new();
        let mut walk = file.walk(Order::AsCreated);
        while let Some(visit) =
            walk.next_except(|path, _| omissions.excludes(&String::from_utf8_lossy(&path[1..])))
        {
            let name = visit.name();
            let damaged =
                |group: &str, cause| Error::input(format!("group \"/{group}\": {}", Error::from(cause)));
            match visit.target {
                Target::Unlistable(cause) => return Err(damaged(&name, cause)),
                Target::Damaged(cause) => {
                    return Err(damaged(name.rsplit_once('/').unwrap_or_default().0, cause));
                }
                Target::UserDefined
                | Target::Object(h5::ObjectInfo { kind: Kind::Unknown, .. })
                | Target::Again(h5::ObjectInfo { kind: Kind::Unknown, .. }, _) => {
                    omissions.refuse(&name, "a kind of link or object that is not known here");
                }
                target => {
                    if let Target::Object(info) = &target {
                        first.insert(info.identity, all.len());
                    }
                    all.push(InputLink { path: visit.path, name, encoding: visit.encoding, target });
                }
            }
        }
        Ok(Self { source, path: path.to_owned(), file, all, first })
    }

    /// See [`Hdf5Source::in_parts`]. `link` must lead to a dataset.
    pub(super) fn in_parts(&self, link: &InputLink) -> Result<Option<(&Parts, String)>> {
        if link.is_utf8() { self.source.in_parts(&link.name) } else { Ok(None) }
    }

    /// Returns the first hard link to each object.
    pub(super) fn first_links(&self) -> impl Iterator<Item = &InputLink> {
        self.all.iter().filter(|link| link.kind().is_some())
    }

    pub(super) fn first_link(&self, identity: Identity) -> Option<&InputLink> {
        self.first.get(&identity).map(|&index| &self.all[index])
    }

    /// Returns the first link to the target of a reference in the input, if that target is carried over.
    pub(super) fn follow(&self, reference: &[u8], omissions: &Omissions) -> Option<&InputLink> {
        let link = self.first_link(self.file.dereference(reference).ok()?.info().ok()?.identity)?;
        (!omissions.omits(&link.name)).then_some(link)
    }

    /// Refuses a comment that is not one of gpuwrite's records.
    pub(crate) fn refuse_comment(&self, link: &InputLink, omissions: &mut Omissions) -> Result<()> {
        let text = String::from_utf8_lossy(&self.file.open(&link.path)?.comment()?).into_owned();
        if !text.is_empty() && writer(&text).is_none() && Role::from_comment(&text) == Role::Fixed {
            let path = attribute_path(&link.name, COMMENT);
            omissions.refuse(&path, "an HDF5 comment, which the output has no room for");
        }
        Ok(())
    }

    /// Refuses whatever only HDF5 can hold of a link. `format` is the name of the output's format.
    pub(crate) fn refuse_untranslatable(
        &self,
        link: &InputLink,
        format: &str,
        omissions: &mut Omissions,
    ) -> Result<()> {
        if link.kind().is_some() {
            self.refuse_comment(link, omissions)?;
            // The reader gives these attributes only in part.
            let object = self.file.open(&link.path)?;
            for name in attribute_names(&object)? {
                let what = match str::from_utf8(&name) {
                    Err(_) => NOT_UTF8,
                    Ok(_) if has_labels(&object.open_attribute(&name)?.datatype()?)? => "an enum",
                    Ok(_) => continue,
                };
                let path = attribute_path(&link.name, &String::from_utf8_lossy(&name));
                omissions.refuse(&path, format!("{what}, which {format} cannot hold"));
            }
        }
        let what = match &link.target {
            Target::Again(_, first) => &format!("a second name of \"{}\"", String::from_utf8_lossy(first)),
            Target::Soft(_) => "a soft link",
            Target::External { .. } => "an external link",
            _ if link.kind() == Some(Kind::Datatype) => "a named type",
            _ if !link.is_utf8() => NOT_UTF8,
            _ => return Ok(()),
        };
        omissions.refuse(&link.name, format!("{what}, which {format} cannot hold"));
        Ok(())
    }
}

/// Returns whether a type is an enumeration other than h5py's boolean.
fn has_labels(datatype: &h5::Datatype) -> Result<bool> {
    Ok(datatype.class() == Class::Enum && datatype.member_names()? != [&b"FALSE"[..], b"TRUE"])
}
