//! The HDF5 format: reading, writing and committing.
//!
//! `write` writes a file, `read` reads one, and `copy` is HDF5's part of `convert`. They build on the other
//! modules:
//!
//! - `objects` stores datasets, attributes and dimensions as HDF5 objects.
//! - `vfd` has the drivers through which the HDF5 library reaches a file's bytes.
//! - `commit` writes the changes that were held back, in an order that keeps the file consistent.
//! - `statistics` is the log of statistics, which lies in space that HDF5 does not use.
//! - `set` has the records and the virtual datasets that join several files into one output.
//! - `output` manages the file's path, and gives a new file its name at the first commit.

pub(crate) mod commit;
pub(crate) mod copy;
pub(crate) mod objects;
pub(crate) mod output;
pub(crate) mod read;
pub(crate) mod set;
pub(crate) mod statistics;
pub(crate) mod vfd;
pub(crate) mod write;
