//! Decodes stored chunks on the CPU, and defines the tasks that the CPU's and the GPU's decoders both take.
//!
//! `filter` says how a chunk was encoded. `decoder` undoes the filters of a chunk in memory, and `streaming`
//! those of a chunk that is too large to hold, through the readers in `byte_stream`. `inflate` and `blosc`
//! have the framings that other writers use too. `cpu` runs tasks on threads.

#[allow(unsafe_code)]
mod blosc;
mod byte_stream;
mod cpu;
mod decoder;
mod filter;
mod inflate;
mod streaming;

use std::ops::RangeInclusive;

pub(crate) use self::blosc::head as blosc_head;
pub(super) use self::blosc::read_head as read_blosc_head;
pub(super) use self::byte_stream::{ByteStream, buffered, read_at_most, to_fault};
pub(super) use self::cpu::CpuDecoder;
pub use self::decoder::ChunkSize;
pub(super) use self::decoder::Expected;
pub(crate) use self::decoder::{DecodedChunk, Decoder};
pub use self::filter::Filter;
pub use self::filter::FilterPipeline;
pub(super) use self::inflate::{inflate, inflating};
pub(crate) use self::streaming::{DecodedBytes, Pieces};
pub use super::Checked;
use crate::buffer::Cut;
use crate::error::Error;
use crate::storage::Stored;

/// A stored chunk, and where its elements go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task<'a> {
    pub pipeline: &'a FilterPipeline,
    pub stored: Stored<'a>,
    /// The chunk's filter mask, whose bit i says that filter i was skipped.
    pub mask: u32,
    /// The size of the decoded chunk.
    pub bytes: u64,
    pub cuts: &'a [Cut<'a>],
}

/// Elements of a destination that no stored chunk has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fill<'a> {
    /// One element, repeated.
    pub pattern: [u8; 16],
    /// The elements to fill, all taken from the start of the pattern.
    pub cut: Cut<'a>,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The task with this index has a chunk that cannot be read. `fault` is a clause about the chunk, such as
    /// "its checksum is wrong".
    Chunk {
        task: usize,
        fault: String,
    },
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(super) fn check_length(found: u64, sizes: &RangeInclusive<u64>) -> Checked {
    match found {
        _ if found > *sizes.end() => Err(format!("it decodes to more than {} bytes", sizes.end())),
        _ if found < *sizes.start() => Err(format!("it decodes to {found} bytes, not {}", sizes.start())),
        _ => Ok(()),
    }
}

/// Gives `buffer` this length, with any content.
pub(crate) fn resize(buffer: &mut Vec<u8>, bytes: u64) -> Checked {
    if (buffer.capacity() as u64) < bytes {
        // Growing the buffer would hold the old and the new allocation at once.
        *buffer = Vec::new();
        let refused = |_| format!("there is no memory for its {}", bytesize::ByteSize(bytes));
        buffer.try_reserve_exact(bytes as usize).map_err(refused)?;
    }
    buffer.resize(bytes as usize, 0);
    Ok(())
}
