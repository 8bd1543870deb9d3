//! The guard that makes `fork` wait until no thread is using HDF5.

pub use h5::ForkDelay;
