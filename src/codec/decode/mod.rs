//! Decodes stored chunks, and puts their elements in their destinations.
//!
//! This file has the tasks that the CPU's and the GPU's decoders both take. `stored`, `filter` and `cut` say
//! where a chunk is, how it was encoded, and where its elements go. `cpu` runs tasks on threads, with
//! `decoder` to undo the filters and `scatter` to place the elements. `streaming` is for chunks that are too
//! large to hold.

mod blosc;
mod cpu;
mod cut;
mod decoder;
mod filter;
mod inflate;
mod scatter;
mod streaming;

pub(crate) use self::blosc::{OneStream, read_blosc_head};
pub(crate) use self::cpu::CpuDecoder;
pub(crate) use self::cut::{Cut, Fate};
pub(crate) use self::decoder::{Decoder, check_length, undo_filter};
pub(crate) use self::filter::{Filter, FilterPipeline};
pub(crate) use self::inflate::{Framing, Inflater, Stop};
pub(crate) use self::streaming::Pieces;
use crate::error::Error;
use crate::storage::Stored;

/// A stored chunk, and where its elements go.
#[derive(Clone, Debug)]
pub(crate) struct Task<'a> {
    pub coding: &'a FilterPipeline,
    pub stored: Stored<'a>,
    /// The chunk's filter mask, whose bit i says that filter i was skipped.
    pub mask: u32,
    /// The size of the decoded chunk.
    pub bytes: u64,
    pub cuts: &'a [Cut],
}

/// Elements of a destination that no stored chunk has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fill {
    /// One element, repeated.
    pub pattern: [u8; 16],
    pub element_bytes: usize,
    /// The elements to fill. The cut's `from` means nothing here.
    pub cut: Cut,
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

/// A result whose error says what is wrong with a chunk.
pub(crate) type Checked<T = ()> = Result<T, String>;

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
