//! One rank's share of a write: the chunks that it encodes, and the pieces that it sends to other ranks.

use std::collections::BTreeMap;

use super::pieces::OwedPiece;
use super::rendezvous::{Arbiters, Claims, Verdicts};
use super::{BlockPiece, BorderChunk, Census, Grid, Region, Regions};

/// A block that covers whole chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cover {
    pub block: usize,
    pub chunks: u64,
    /// Whether the block has no elements outside those chunks.
    pub is_exact: bool,
}

/// One rank's share of a write to one grid. Every chunk that the write touches is in one rank's plan.
#[derive(Debug)]
pub(crate) struct WritePlan {
    pub grid: Grid,
    /// The totals of all ranks' blocks.
    pub census: Census,
    pub blocks: Regions,
    pub covers: Vec<Cover>,
    /// The coordinates of the chunks of each entry in `covers`.
    pub covered: Regions,
    /// The number of chunks in `covered`.
    pub whole_chunks: u64,
    /// The border chunks that this rank owns, by rising number.
    pub borders: Vec<BorderChunk>,
    /// The number of those border chunks that are not complete, and of the elements in their pieces.
    pub partial_chunks: usize,
    pub partial_elements: u64,
    /// The pieces that this rank sends, by rising chunk number and block.
    pub owed: Vec<OwedPiece>,
    /// The rising numbers of the chunks of which this rank was keeping earlier pieces when the plan was made.
    kept: Vec<u64>,
    /// Those of the `kept` chunks that the write replaces, and that are not among `borders`.
    pub replaced: Vec<u64>,
    /// The blocks of every rank, if the format has asked for them.
    pub all_blocks: Option<Vec<Vec<Region>>>,
}

impl WritePlan {
    /// Starts the plan of a rank that has `blocks`, all inside the grid, and that keeps earlier pieces of the
    /// chunks numbered in `kept`. Also returns the claims that the rank must send to each arbiter. The plan is
    /// complete once it has [accepted](Self::accept) their verdicts.
    pub fn start(
        grid: Grid,
        census: Census,
        blocks: Regions,
        kept: Vec<u64>,
        arbiters: &Arbiters,
    ) -> (Self, BTreeMap<usize, Claims>) {
        let mut claims = BTreeMap::<usize, Claims>::new();
        let mut covers = Vec::with_capacity(blocks.len());
        let mut all_covered = Regions::with_capacity(blocks.len(), grid.ndim());
        let mut concerned = Vec::new();
        for (index, block) in blocks.iter().enumerate().filter(|(_, block)| !block.is_empty()) {
            let touched = grid.touched(&block);
            let covered = if census.has_borders { grid.covered(&block) } else { touched };
            arbiters.of_chunks(&touched, &mut concerned);
            for &arbiter in &concerned {
                claims.entry(arbiter).or_default().add_block(index, &block);
            }
            let is_exact = !census.has_borders || touched == covered;
            if !is_exact {
                for coords in touched.points().filter(|coords| !covered.contains(coords)) {
                    claims.entry(arbiters.of_chunk(&coords)).or_default().add_border(grid.number(&coords));
                }
            }
            // A scalar has no chunks.
            if !covered.is_empty() && grid.ndim() > 0 {
                covers.push(Cover { block: index, chunks: covered.volume(), is_exact });
                all_covered.push(&covered);
            }
        }
        for &number in &kept {
            claims.entry(arbiters.of_chunk(&grid.coords(number))).or_default().kept.push(number);
        }
        let plan = Self {
            grid,
            census,
            blocks,
            whole_chunks: covers.iter().map(|cover| cover.chunks).sum(),
            covers,
            covered: all_covered,
            borders: Vec::new(),
            partial_chunks: 0,
            partial_elements: 0,
            owed: Vec::new(),
            kept,
            replaced: Vec::new(),
            all_blocks: None,
        };
        (plan, claims)
    }

    /// Completes the plan of this `rank` with the verdicts of all arbiters.
    pub fn accept(&mut self, rank: usize, verdicts: Vec<Verdicts>) {
        for Verdicts { owned, owed, replaced } in verdicts {
            self.borders.extend(owned);
            self.owed.extend(owed);
            self.replaced.extend(replaced);
        }
        self.borders.sort_unstable_by_key(|chunk| chunk.number);
        for chunk in &mut self.borders {
            let is_whole = |piece: &BlockPiece| {
                piece.rank == rank && piece.region.shape[..] == *self.blocks.shape(piece.block)
            };
            if chunk.pieces.iter().all(is_whole) {
                let place =
                    |piece: &BlockPiece| (piece.block, self.grid.offset_in_chunk(&piece.region.start));
                chunk.whole_blocks = chunk.pieces.iter().map(place).collect();
            }
        }
        self.owed.sort_unstable_by_key(|piece| (piece.number, piece.block));
        let partial = self.borders.iter().filter(|chunk| !chunk.is_complete);
        self.partial_chunks = partial.clone().count();
        self.partial_elements =
            partial.flat_map(|chunk| &chunk.pieces).map(|piece| piece.region.volume()).sum();
    }

    /// Returns whether the plan still holds if this rank keeps earlier pieces of the chunk with this number.
    pub fn allows_kept(&self, number: u64) -> bool {
        self.kept.binary_search(&number).is_ok()
            || self.borders.binary_search_by_key(&number, |chunk| chunk.number).is_ok()
    }

    /// Returns about how much memory the plan takes.
    pub fn bytes(&self) -> usize {
        let pieces = self.borders.iter().map(|chunk| chunk.pieces.len()).sum::<usize>() + self.owed.len();
        let foreign = self.all_blocks.iter().flatten().map(Vec::len).sum::<usize>();
        let for_a_block = size_of::<Cover>() + 4 * self.grid.ndim() * size_of::<u64>();
        size_of::<Self>() + self.blocks.len() * for_a_block + (pieces + foreign) * size_of::<OwedPiece>()
    }
}
