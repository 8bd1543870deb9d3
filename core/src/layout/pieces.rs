//! The pieces of blocks from which a chunk is assembled.

use serde::{Deserialize, Serialize};

use super::Region;

/// A block, or the part of it that lies in one chunk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BlockPiece {
    pub rank: usize,
    pub block: usize,
    pub region: Region,
}

/// A chunk that no single block covers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BorderChunk {
    pub number: u64,
    /// The pieces, in the order of the ranks and then of their blocks.
    pub pieces: Vec<BlockPiece>,
    /// Whether the write gives all of the chunk's elements.
    pub is_complete: bool,
    /// If every piece is a whole block of the chunk's owner, the owner's plan has here the index of each block, and
    /// its [first element](super::Grid::offset_in_chunk). A write reads this list far quicker than `pieces`.
    #[serde(skip)]
    pub whole_blocks: Vec<(usize, u64)>,
}

/// A piece of a block that goes to the rank that owns the piece's chunk.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OwedPiece {
    /// The number of the chunk.
    pub number: u64,
    pub block: usize,
    pub owner: usize,
    pub region: Region,
}
