//! Shares out a write's chunks without any rank seeing all the blocks.
//!
//! The grid is cut into tiles, and each tile has a rank as its *arbiter*. A rank sends each block to the arbiters
//! of the tiles that the block touches. Blocks that share a chunk thus meet at that chunk's arbiter, which refuses
//! overlaps, chooses the owner of each border chunk, and tells the ranks concerned.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::pieces::OwedPiece;
use super::search::Search;
use super::{BlockPiece, BorderChunk, Census, Dims, Grid, Region, Regions};
use crate::error::{Error, Result};

/// Tiles are made larger than blocks if each rank still arbitrates this many. Larger tiles mean fewer messages,
/// and more of them an even load.
const TILES_PER_RANK: u64 = 16;

/// Returns a number below `count` that follows from `numbers` alone. Regular patterns are spread evenly.
pub(crate) fn spread(numbers: impl IntoIterator<Item = u64>, count: usize) -> usize {
    let mix = |hash: u64, number: u64| (hash.rotate_left(29) ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(numbers.into_iter().fold(0, mix)) * count as u128) >> 64) as usize
}

/// The assignment of a grid's chunks to arbiters, on which all ranks agree.
pub(crate) struct Arbiters {
    /// The shape of a tile, counted in chunks.
    tile: Dims,
    ranks: usize,
    seed: u64,
}

impl Arbiters {
    /// Chooses tiles of at least the blocks' mean shape. Different `seed`s give a tile to different ranks.
    pub fn new(grid: &Grid, census: &Census, ranks: usize, seed: u64) -> Self {
        let mut scale = 1u64;
        let mut tiles = census.blocks;
        while tiles >> grid.ndim().max(1) >= TILES_PER_RANK * ranks as u64 {
            tiles >>= grid.ndim().max(1);
            scale *= 2;
        }
        let length = |(sum, &chunk): (&u64, &u64)| (sum / census.blocks.max(1)).div_ceil(chunk).max(1);
        let tile = census.lengths.iter().zip(&grid.chunk).map(length).map(|n| n.saturating_mul(scale));
        Self { tile: tile.collect(), ranks, seed }
    }

    fn of_tile(&self, tile: impl Iterator<Item = u64>) -> usize {
        if self.ranks == 1 { 0 } else { spread([self.seed].into_iter().chain(tile), self.ranks) }
    }

    pub(super) fn of_chunk(&self, coords: &[u64]) -> usize {
        self.of_tile(coords.iter().zip(&self.tile).map(|(at, length)| at / length))
    }

    /// Sets `found` to distinct ranks that include the arbiter of every chunk in a box of chunk coordinates.
    pub(super) fn of_chunks(&self, chunks: &Region, found: &mut Vec<usize>) {
        found.clear();
        let tiles = (self.ranks > 1).then(|| {
            Region::from_bounds(chunks.ndim(), |axis| {
                (chunks.start[axis] / self.tile[axis], chunks.end(axis).div_ceil(self.tile[axis]))
            })
        });
        match tiles.filter(|tiles| tiles.volume() < 4 * self.ranks as u64) {
            Some(tiles) => found.extend(tiles.points().map(|tile| self.of_tile(tile.into_iter()))),
            None => found.extend(0..self.ranks),
        }
        found.sort_unstable();
        found.dedup();
    }
}

/// What one rank tells one arbiter.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Claims {
    blocks: Regions,
    /// The index of each of `blocks` among all of the rank's blocks.
    indices: Vec<usize>,
    /// The number of each of the arbiter's chunks of which a block has only a part, with that block's place in
    /// `blocks`.
    borders: Vec<(u64, usize)>,
    /// The numbers of the arbiter's chunks of which the rank keeps pieces from earlier writes.
    pub(super) kept: Vec<u64>,
}

impl Claims {
    pub(super) fn add_block(&mut self, index: usize, block: &Region) {
        self.blocks.push(block);
        self.indices.push(index);
    }

    /// Notes that the block which was added last has a part of the chunk with this number.
    pub(super) fn add_border(&mut self, number: u64) {
        self.borders.push((number, self.indices.len() - 1));
    }
}

/// What one arbiter tells one rank. `WritePlan` describes the fields.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verdicts {
    pub(super) owned: Vec<BorderChunk>,
    pub(super) owed: Vec<OwedPiece>,
    pub(super) replaced: Vec<u64>,
}

/// Does an arbiter's work on the `claims` that it has received, which are in the order of their senders. Returns
/// the verdicts by rank, or fails if any two blocks overlap.
pub(crate) fn arbitrate(
    grid: &Grid,
    claims: &[(usize, Claims)],
    ranks: usize,
) -> Result<BTreeMap<usize, Verdicts>> {
    let mut blocks = Vec::with_capacity(claims.iter().map(|claims| claims.1.indices.len()).sum());
    let mut borders = Vec::new();
    let mut keepers = BTreeMap::new();
    for &(rank, ref claims) in claims {
        borders.extend(claims.borders.iter().map(|&(number, place)| (number, blocks.len() + place)));
        let theirs = claims.blocks.iter().zip(&claims.indices);
        blocks.extend(theirs.map(|(region, &block)| BlockPiece { rank, block, region }));
        keepers.extend(claims.kept.iter().map(|&number| (number, rank)));
    }
    if !are_plainly_apart(grid, &blocks) {
        refuse_overlaps(&blocks, ranks)?;
    }

    let mut verdicts = BTreeMap::<usize, Verdicts>::new();
    borders.sort_unstable();
    for sharers in borders.chunk_by(|a, b| a.0 == b.0) {
        let number = sharers[0].0;
        let region = grid.chunk_region(&grid.coords(number));
        let piece = |&(_, place): &(u64, usize)| {
            Some(BlockPiece { region: blocks[place].region.intersection(&region)?, ..blocks[place] })
        };
        let pieces: Vec<BlockPiece> = sharers.iter().filter_map(piece).collect();
        let is_complete = pieces.iter().map(|piece| piece.region.volume()).sum::<u64>() == region.volume();
        // The rank that keeps earlier pieces stays the owner for as long as they are needed.
        let keeper = keepers.remove(&number);
        let owner = keeper.filter(|_| !is_complete).unwrap_or_else(|| main_holder(number, &pieces));
        if let Some(keeper) = keeper.filter(|&keeper| keeper != owner) {
            verdicts.entry(keeper).or_default().replaced.push(number);
        }
        for &BlockPiece { rank, block, region } in pieces.iter().filter(|piece| piece.rank != owner) {
            verdicts.entry(rank).or_default().owed.push(OwedPiece { number, block, owner, region });
        }
        verdicts.entry(owner).or_default().owned.push(BorderChunk {
            number,
            pieces,
            is_complete,
            whole_blocks: Vec::new(),
        });
    }
    // Any block that reaches into one of the remaining kept chunks covers it.
    if !keepers.is_empty()
        && let Some(search) = Search::of(&mut blocks)
    {
        for (number, keeper) in keepers {
            let mut found = Vec::new();
            search.find(&grid.chunk_region(&grid.coords(number)), &mut found);
            if !found.is_empty() {
                verdicts.entry(keeper).or_default().replaced.push(number);
            }
        }
    }
    Ok(verdicts)
}

/// Returns the rank that holds the most of a chunk, so that the least has to be sent. Ties are broken by the
/// chunk's number, which shares out the chunks of an evenly cut border.
fn main_holder(number: u64, pieces: &[BlockPiece]) -> usize {
    let holders = pieces.chunk_by(|a, b| a.rank == b.rank);
    let held =
        holders.map(|pieces| (pieces[0].rank, pieces.iter().map(|piece| piece.region.volume()).sum::<u64>()));
    let most = held.clone().map(|holder| holder.1).max();
    let mut tied = held.filter(|holder| Some(holder.1) == most);
    let turn = number % tied.clone().count().max(1) as u64;
    tied.nth(turn as usize).map_or(0, |holder| holder.0)
}

/// Returns true if sorting the blocks by their chunks shows that none overlap. That is much quicker than a search,
/// but is tried only if blocks and chunks are of similar sizes.
fn are_plainly_apart(grid: &Grid, blocks: &[BlockPiece]) -> bool {
    const MOST_CHUNKS_PER_BLOCK: u64 = 27;
    const MOST_BLOCKS_PER_CHUNK: usize = 64;
    if blocks.len() < 2 {
        return true;
    }
    let mut touches = Vec::with_capacity(blocks.len());
    for (place, block) in blocks.iter().enumerate() {
        let touched = grid.touched(&block.region);
        if touched.volume() > MOST_CHUNKS_PER_BLOCK {
            return false;
        }
        touches.extend(touched.points().map(|coords| (grid.number(&coords), place)));
    }
    touches.sort_unstable();
    touches.chunk_by(|a, b| a.0 == b.0).all(|sharers| {
        let overlap = |a: usize, b: usize| blocks[sharers[a].1].region.overlaps(&blocks[sharers[b].1].region);
        sharers.len() <= MOST_BLOCKS_PER_CHUNK && !(1..sharers.len()).any(|a| (0..a).any(|b| overlap(a, b)))
    })
}

fn refuse_overlaps(blocks: &[BlockPiece], ranks: usize) -> Result<()> {
    let mut sorted = blocks.to_vec();
    let Some(search) = Search::of(&mut sorted) else { return Ok(()) };
    let mut found = Vec::new();
    let name = |piece: &BlockPiece| (piece.rank, piece.block);
    for block in blocks {
        found.clear();
        search.find(&block.region, &mut found);
        let others = found.iter().filter(|other| name(other) != name(block));
        if let Some(other) = others.min_by_key(|other| name(other))
            && let Some(common) = block.region.intersection(&other.region)
        {
            let error = Error::invalid(format!(
                "block {} of rank {} and block {} of rank {} overlap in {common}; \
                 give each element once, without ghost cells",
                block.region, block.rank, other.region, other.rank
            ));
            // The fault is with the block's rank, and not with the arbiter.
            return Err(if ranks > 1 { error.on_rank(block.rank) } else { error });
        }
    }
    Ok(())
}
