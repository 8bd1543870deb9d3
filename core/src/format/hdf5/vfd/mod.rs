//! The virtual file drivers (VFDs), through which the HDF5 library reaches a file's bytes.
//!
//! `writing` puts a `backing_store` beneath HDF5, which holds changes back until their commit. `reading` serves
//! a file that may be damaged or growing. Both use `heap` to check the global heap before HDF5 parses it.

pub(crate) mod backing_store;
pub(crate) mod heap;
pub(crate) mod reading;
mod writing;

pub(crate) use self::backing_store::BackingStore;
pub(crate) use self::writing::WritingDriver;
