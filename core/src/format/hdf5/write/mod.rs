//! Writes an HDF5 file. Chunks are placed first and indexed afterwards.
//!
//! Every rank writes its own bytes (`chunk_writer`), at addresses that it asks for (`request`) and rank 0 hands
//! out (`placing`). Meanwhile rank 0 alone runs HDF5, and tells HDF5 where each chunk already is (`metadata`).
//! `opening` creates or continues the file, `notes` feeds the log of statistics, `slot_table` leaves reusable
//! space to the next job, and `sub_chunks` handles chunks that are too large for the working memory.
//!
//! In a set of files, `parts` gives each part an allocator and metadata of its own, and `membership` is what a
//! file's metadata knows of its set.

mod chunk_writer;
pub(crate) mod membership;
pub(crate) mod metadata;
mod notes;
mod opening;
mod parts;
mod placing;
mod request;
mod slot_table;
mod sub_chunks;

use std::path::{Path, PathBuf};

use self::chunk_writer::FileWriter;
use crate::comm::Communicator;
use crate::error::Result;
use crate::format::writing::{ChunkWriter, Opened, OutputFormat, Recovery, WriterSetup};
use crate::storage::{FileOptions, Mode};

/// HDF5, as a format that is written.
pub(crate) struct Hdf5;

impl OutputFormat for Hdf5 {
    fn check_target(&self, path: &Path, mode: Mode) -> Result<PathBuf> {
        super::output::check_target(path, mode)
    }

    fn has_dimension_attributes(&self) -> bool {
        true
    }

    fn ranks_share_a_file(&self) -> bool {
        true
    }

    fn open(&self, path: &Path, options: &FileOptions) -> Result<Opened> {
        opening::open(path, options)
    }

    fn recover(&self, path: &Path) -> Result<(Opened, Recovery)> {
        let (mut opened, mut recovery) = opening::recover(path)?;
        recovery.bytes_removed += parts::recover(&mut opened)?;
        Ok((opened, recovery))
    }

    fn open_writer(&self, comm: &Communicator, setup: WriterSetup<'_>) -> Result<Box<dyn ChunkWriter>> {
        Ok(Box::new(FileWriter::open(comm, setup)?))
    }
}
