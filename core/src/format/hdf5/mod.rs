//! The HDF5 format: reading, writing and committing.

pub(crate) mod commit;
pub(crate) mod copy;
pub(crate) mod objects;
pub(crate) mod output;
pub(crate) mod read;
pub(crate) mod statistics;
pub(crate) mod vfd;
pub(crate) mod write;
