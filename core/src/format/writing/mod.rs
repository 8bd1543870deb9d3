//! What writing has in common in every format.
//!
//! A format implements three traits. [`OutputFormat`] says what the format can hold, and opens an output.
//! [`ChunkWriter`] stores each rank's encoded chunks, through the rank's background `queue`. [`Metadata`]
//! changes and commits the metadata, on rank 0 alone.
//!
//! An *epoch* is a state of the file that rank 0 has sealed. It is committed once every rank has reported that
//! its bytes for that epoch are in the file. `committer` does the sealing and committing, on the
//! `metadata_thread`, and `due` picks the epoch of each commit. `records` has what rank 0 remembers of each
//! dataset, `stored` where the dataset's chunks are, and `slots` which space a rewritten chunk may reuse.
//! `tally` counts the chunks, and `joint_commit` commits the several files of a set together.

pub(crate) mod chunk_writer;
mod committer;
mod due;
mod joint_commit;
mod metadata;
mod metadata_thread;
mod output_format;
pub(crate) mod queue;
mod records;
pub(crate) mod slots;
pub(crate) mod stored;
mod tally;

use serde::{Deserialize, Serialize};

pub(crate) use self::chunk_writer::{
    ChunkList, ChunkWriter, Defined, EncodedBatch, OnRoot, PartWriting, Partial, Ranks,
};
pub(crate) use self::committer::{CommitHook, Committer};
pub(crate) use self::joint_commit::JointCommit;
pub(crate) use self::metadata::Metadata;
pub(crate) use self::metadata_thread::MetadataThread;
pub use self::output_format::OutputFormat;
pub use self::output_format::Recovery;
pub(crate) use self::output_format::{Decomposition, Opened, WriterSetup};
pub(crate) use self::records::{DatasetRecord, Home};
pub(crate) use self::tally::{Tally, TallyChange};

/// A state of the file that can be committed. A job numbers its epochs from 1.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Epoch {
    pub number: u64,
    pub steps: u64,
}
