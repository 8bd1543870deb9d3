//! Which rank encodes which chunk of a write, given every rank's blocks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::search::Search;
use super::{Dims, Grid, Region};
use crate::error::{Error, Result};

/// The part of one chunk that one block holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockPiece {
    pub rank: usize,
    pub block: usize,
    pub region: Region,
}

/// A chunk that no single block covers.
#[derive(Debug)]
pub(crate) struct BorderChunk {
    pub number: u64,
    /// The chunk's coordinates in the grid.
    pub coords: Dims,
    pub region: Region,
    pub pieces: Vec<BlockPiece>,
}

impl BorderChunk {
    /// Returns whether this write gives all of the chunk's elements.
    pub fn is_complete(&self) -> bool {
        self.pieces.iter().map(|piece| piece.region.volume()).sum::<u64>() == self.region.volume()
    }

    /// Returns the rank that holds the most of the chunk, so that the least has to be sent. Ties are broken
    /// by the chunk's number, which shares out the chunks of an evenly cut border.
    fn owner(&self) -> Option<usize> {
        let mut held = BTreeMap::<usize, u64>::new();
        for piece in &self.pieces {
            *held.entry(piece.rank).or_default() += piece.region.volume();
        }
        let mut ranks: Vec<(usize, u64)> = held.into_iter().collect();
        ranks.sort_by_key(|&(_, elements)| Reverse(elements));
        let most = ranks.first()?.1;
        let tied = ranks.iter().take_while(|rank| rank.1 == most).count();
        Some(ranks[(self.number % tied as u64) as usize].0)
    }
}

/// One rank's share of a write. Every chunk that the write touches is in one rank's plan.
#[derive(Debug)]
pub(crate) struct WritePlan {
    /// The index of each of this rank's blocks that is not empty, with the coordinates of the chunks that the
    /// block covers.
    pub covered: Vec<(usize, Region)>,
    pub borders: Vec<BorderChunk>,
    /// Whether any rank has border chunks. All ranks agree on this.
    pub any_borders: bool,
}

impl WritePlan {
    /// Plans the share of `rank`. `blocks[r]` are the blocks of rank r, all inside the dataset. Fails if a
    /// block of `rank` overlaps any other block.
    pub fn new(grid: &Grid, blocks: &[Vec<Region>], rank: usize) -> Result<Self> {
        let all = blocks.iter().enumerate().flat_map(|(rank, regions)| {
            let pieces =
                regions.iter().enumerate().map(move |(block, &region)| BlockPiece { rank, block, region });
            pieces.filter(|piece| !piece.region.is_empty())
        });
        let mine: Vec<BlockPiece> = all.clone().filter(|block| block.rank == rank).collect();
        let reach =
            mine.iter().map(|block| grid.elements_in(&grid.touched(&block.region))).reduce(|a, b| a.hull(&b));
        let mut near: Vec<BlockPiece> =
            all.clone().filter(|block| reach.is_some_and(|reach| block.region.overlaps(&reach))).collect();
        let search = Search::of(&mut near);
        let within = |region: &Region| {
            let mut found = Vec::new();
            if let Some(search) = &search {
                search.find(region, &mut found);
            }
            found.sort_unstable_by_key(|piece| (piece.rank, piece.block));
            found
        };

        let mut borders = BTreeMap::new();
        for block in &mine {
            refuse_overlap(block, &within(&block.region))?;
            let (touched, covered) = (grid.touched(&block.region), grid.covered(&block.region));
            if touched != covered {
                for coords in touched.points().filter(|coords| !covered.contains(coords)) {
                    let chunk = || border(grid, &coords, &within(&grid.chunk_region(&coords)));
                    borders.entry(grid.number(&coords)).or_insert_with(chunk);
                }
            }
        }
        Ok(Self {
            covered: mine.iter().map(|block| (block.block, grid.covered(&block.region))).collect(),
            borders: borders.into_values().filter(|chunk| chunk.owner() == Some(rank)).collect(),
            any_borders: all
                .into_iter()
                .any(|block| grid.touched(&block.region) != grid.covered(&block.region)),
        })
    }
}

fn border(grid: &Grid, coords: &Dims, blocks: &[&BlockPiece]) -> BorderChunk {
    let region = grid.chunk_region(coords);
    let piece =
        |block: &&BlockPiece| Some(BlockPiece { region: block.region.intersection(&region)?, ..**block });
    BorderChunk {
        number: grid.number(coords),
        coords: *coords,
        region,
        pieces: blocks.iter().filter_map(piece).collect(),
    }
}

fn refuse_overlap(block: &BlockPiece, others: &[&BlockPiece]) -> Result<()> {
    for other in others.iter().filter(|other| (other.rank, other.block) != (block.rank, block.block)) {
        if let Some(common) = block.region.intersection(&other.region) {
            return Err(Error::invalid(format!(
                "block {} of rank {} and block {} of rank {} overlap in {common}; \
                 give each element once, without ghost cells",
                block.region, block.rank, other.region, other.rank
            )));
        }
    }
    Ok(())
}
