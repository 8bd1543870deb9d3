//! Names that go once their last users have moved on.

#![allow(dead_code, unused_imports)]

pub(crate) use super::{BlockPiece as Piece, WideGrid as Cells, WritePlan as Plan};
pub(crate) use crate::buffer::View;

pub(crate) mod view {
    pub(crate) use crate::layout::offset_of;
}

impl Cells {
    pub fn count(&self) -> u64 {
        self.chunk_count()
    }
    pub fn cell(&self, number: u64) -> Vec<u64> {
        self.coords(number)
    }
    pub fn origin(&self, coords: &[u64]) -> Vec<u64> {
        coords.iter().zip(&self.chunk).map(|(at, chunk)| at * chunk).collect()
    }
}

impl super::Grid {
    pub fn origin(&self, number: u64) -> super::Dims {
        self.chunk_origin(number)
    }
}
