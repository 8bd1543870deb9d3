//! Writes encoded chunks to an HDF5 file.

pub(crate) mod chunk_writer;
pub(crate) mod index;
pub(crate) mod opening;
pub(crate) mod placing;
pub(crate) mod sub_chunks;
