//! The pieces that a rank keeps of incomplete chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::buffer::Kept;
use crate::codec::Rounding;
use crate::layout::{Census, Coverage, Grid};

pub(super) struct KeptPiece {
    /// See [`ChunkPiece::first`](crate::buffer::ChunkPiece::first).
    pub first: u64,
    /// The copies that one write has made, and the piece's index among them.
    pub copy: (Arc<Kept>, usize),
    /// The rounding that the piece's write would have applied.
    pub rounding: Option<Rounding>,
}

/// What a rank holds of one chunk.
#[derive(Default)]
pub(super) struct KeptChunk {
    /// The elements that lie beneath the pieces, as the file has them, if they are known.
    pub before: Option<Vec<u8>>,
    /// The pieces, of which a later one wins where they overlap.
    pub pieces: Vec<KeptPiece>,
    /// The elements that have been given, in the dataset's coordinates.
    pub coverage: Coverage,
    /// Whether the file has all of this. The last chunk of particles is kept even so, because the next step then need
    /// not wait for the chunk to reach the file and read it back.
    pub is_stored: bool,
}

/// The chunks of one dataset that a rank keeps pieces of, by their numbers.
#[derive(Default)]
pub(crate) struct KeptChunks(pub(super) BTreeMap<u64, KeptChunk>);

impl KeptChunks {
    /// Returns the rising numbers of the kept chunks that the blocks of a `census` may reach.
    pub(super) fn numbers_near(&self, grid: &Grid, census: &Census) -> Vec<u64> {
        let Some(hull) = census.hull.as_ref().filter(|_| !self.0.is_empty()) else { return Vec::new() };
        let near = grid.touched(hull);
        if near.volume() < self.0.len() as u64 {
            near.points()
                .map(|coords| grid.number(&coords))
                .filter(|number| self.0.contains_key(number))
                .collect()
        } else {
            self.0.keys().copied().filter(|&number| near.contains(&grid.coords(number))).collect()
        }
    }

    /// Drops the pieces of chunks that a write replaces.
    pub(super) fn drop_replaced(&mut self, numbers: &[u64]) {
        for number in numbers {
            self.0.remove(number);
        }
    }
}
