//! A *set*: an output that is a small main file and a folder of *parts*, which hold the chunks. This module
//! has what writing and reading a set both need. docs/format.md describes the files.
//!
//! - `record` is the private block that says which set a file belongs to, and which commit it has.
//! - `folder` names the parts, and removes those that no main file needs any more.
//! - `virtual_datasets` makes the datasets through which other readers reach the parts.
//! - `recovery` decides whether a commit that a kill has interrupted is finished or given up.

pub(crate) mod folder;
mod record;
pub(crate) mod recovery;
pub(crate) mod virtual_datasets;

pub(crate) use self::record::SetRecord;
