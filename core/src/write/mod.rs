//! Writing: from a call on a [`File`](file::File) to a committed epoch.
//!
//! - `file` has the public calls, and `engine` what a rank's files share.
//! - `pipeline` takes blocks through the encoder to the format's chunk writer, on every rank.
//! - `guest` sends a write through that pipeline into a file that another program has opened with its own HDF5.
//! - `commit` decides when epochs are sealed and committed.
//! - On rank 0, `root` passes each call by the file's conventions (`convention`), `namespace` checks its names,
//!   and `catalog` changes the metadata.

pub(crate) mod catalog;
pub(crate) mod commit;
mod convention;
pub(crate) mod engine;
pub mod file;
pub mod guest;
mod namespace;
pub(crate) mod pipeline;
mod root;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::convention::{Convention, DefinedDataset, Unsettled};
pub(crate) use self::namespace::{Addition, Limits, Namespace};
pub(crate) use self::root::{Conventions, recover};
