//! The tree walker, which visits every link of a file and goes on past damage.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};

use crate::call::{Error, Result};
use crate::link::{LinkKind, Order};
use crate::object::{Identity, Kind, Object, ObjectInfo};
use crate::properties::Encoding;

/// An iterator over a file's root group and all links below it. A group comes before its members, and is
/// entered only once. Soft and external links are not followed.
pub struct Walk<'f> {
    file: &'f Object,
    order: Order,
    /// The links that have yet to be visited, each with its path and, if it is hard, its object's address.
    pending: VecDeque<(Vec<u8>, LinkKind, Encoding, Option<u64>)>,
    /// The group that was visited last, if its links have yet to be listed.
    unlisted: Option<Vec<u8>>,
    first_paths: HashMap<Identity, Vec<u8>>,
}

/// One step of a [`Walk`].
pub struct Visit {
    /// The link's path, with a leading slash. The root group's path is `/`.
    pub path: Vec<u8>,
    /// The character set that the file records for the link's name.
    pub encoding: Encoding,
    /// What the link leads to.
    pub target: Target,
}

/// What a link leads to.
pub enum Target {
    /// The link is the first hard link to this object.
    Object(ObjectInfo),
    /// The link is a further hard link to this object, which was first visited at this path.
    Again(ObjectInfo, Vec<u8>),
    /// The link is a soft link to this path.
    Soft(Vec<u8>),
    /// The link leads into another file.
    External {
        /// The name of the other file.
        file: Vec<u8>,
        /// The object's path in the other file.
        object: Vec<u8>,
    },
    /// The link is of a kind that some program has defined.
    UserDefined,
    /// The link's target cannot be read.
    Damaged(Error),
    /// The group that has just been visited at this path cannot be listed.
    Unlistable(Error),
}

impl Visit {
    /// Returns the path as text, without its leading slash.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.path[1..]).into_owned()
    }
}

impl Object {
    /// Walks the file that this object is in. [`Order::ByName`] goes depth first, as a sorted listing does.
    /// [`Order::AsCreated`] goes breadth first, so an object's first path is one of its shallowest.
    pub fn walk(&self, order: Order) -> Walk<'_> {
        let pending = VecDeque::from([(b"/".to_vec(), LinkKind::Hard, Encoding::Ascii, None)]);
        Walk { file: self, order, pending, unlisted: None, first_paths: HashMap::new() }
    }
}

impl Walk<'_> {
    /// Works like `next`, but passes over each link that `is_skipped` picks, and over all that is below such a
    /// link. `is_skipped` gets the link's path and, if the link is hard, the address of its object's header. The
    /// target of a skipped link is not read. The root group is never skipped.
    pub fn next_except(&mut self, mut is_skipped: impl FnMut(&[u8], Option<u64>) -> bool) -> Option<Visit> {
        if let Some(path) = self.unlisted.take()
            && let Err(error) = self.list(&path)
        {
            return Some(Visit { path, encoding: Encoding::Ascii, target: Target::Unlistable(error) });
        }
        loop {
            let (path, kind, encoding, address) = self.pending.pop_front()?;
            if path == b"/" || !is_skipped(&path, address) {
                let target = self.follow(&path, kind).unwrap_or_else(Target::Damaged);
                return Some(Visit { path, encoding, target });
            }
        }
    }

    fn list(&mut self, group: &[u8]) -> Result<()> {
        let parent = group.strip_suffix(b"/").unwrap_or(group);
        let links = self.file.open(group)?.links(self.order)?.into_iter();
        let members =
            links.map(|link| ([parent, b"/", &link.name].concat(), link.kind, link.encoding, link.address));
        match self.order {
            Order::ByName => members.rev().for_each(|member| self.pending.push_front(member)),
            Order::AsCreated => self.pending.extend(members),
        }
        Ok(())
    }

    fn follow(&mut self, path: &[u8], kind: LinkKind) -> Result<Target> {
        Ok(match kind {
            LinkKind::Hard => {
                let info = ObjectInfo::of(&self.file.handle, path)?;
                match self.first_paths.entry(info.identity) {
                    Entry::Occupied(first) => Target::Again(info, first.get().clone()),
                    Entry::Vacant(first) => {
                        first.insert(path.to_vec());
                        self.unlisted = (info.kind == Kind::Group).then(|| path.to_vec());
                        Target::Object(info)
                    }
                }
            }
            LinkKind::Soft => Target::Soft(self.file.soft_target(path)?),
            LinkKind::External => {
                let [file, object] = self.file.external_target(path)?;
                Target::External { file, object }
            }
            LinkKind::UserDefined => Target::UserDefined,
        })
    }
}

impl Iterator for Walk<'_> {
    type Item = Visit;

    fn next(&mut self) -> Option<Visit> {
        self.next_except(|_, _| false)
    }
}
