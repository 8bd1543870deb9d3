//! What a rank tells the allocator of its batches, and what it gets back.
//!
//! Each rank numbers and sums its own chunks, so that little work for each chunk is left to rank 0.

use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::Summary;
use crate::comm::{from_bytes, to_bytes};
use crate::error::Result;
use crate::format::writing::ChunkList;
use crate::format::writing::queue::Run;
use crate::format::writing::stored::NumberedChunks;
use crate::layout::{Dims, Region};

/// The batches of one rank. Each batch is a list of parts, in the order of their bytes.
pub(crate) type Request = Vec<Vec<Part>>;

/// A batch's chunks of one dataset.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub dataset: usize,
    pub chunks: NumberedChunks,
    pub bytes: u64,
    /// The largest change that rounding has made to a value.
    pub error: f64,
    pub summaries: Summaries,
}

/// The answer to a [`Request`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// For each batch, the places to which its bytes go.
    pub batches: Vec<Vec<Run>>,
    /// The largest number of write calls that any rank needs, if all batches can be written collectively.
    pub calls: Option<u64>,
}

/// The summaries of some chunks. Those from another rank stay encoded until the metadata thread needs them.
pub(crate) enum Summaries {
    Own(Vec<Summary>),
    Encoded(Vec<u8>),
}

impl Summaries {
    pub fn into_list(self) -> Result<Vec<Summary>> {
        match self {
            Self::Own(list) => Ok(list),
            Self::Encoded(bytes) => from_bytes(&bytes),
        }
    }
}

impl Serialize for Summaries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Own(list) => {
                serializer.serialize_bytes(&to_bytes(list).map_err(serde::ser::Error::custom)?)
            }
            Self::Encoded(bytes) => serializer.serialize_bytes(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Summaries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self::Encoded(bytes.to_vec()))
    }
}

/// Appends the numbers of the chunks in a box, from `axis` on. `outer` numbers the position along the earlier axes.
fn push_numbers(counts: &[u64], coords: &Region, axis: usize, outer: u64, numbers: &mut Vec<Range<u64>>) {
    let (first, count) = match counts.get(axis) {
        Some(along) => (outer * along + coords.start[axis], coords.shape[axis]),
        None => (0, 1),
    };
    if axis + 1 < counts.len() {
        return (first..first + count).for_each(|at| push_numbers(counts, coords, axis + 1, at, numbers));
    }
    match numbers.last_mut() {
        Some(last) if last.end == first => last.end += count,
        _ => numbers.push(first..first + count),
    }
}

/// Removes the last `count` elements of `list`, or all if it has no more, and returns them.
fn take_last<T>(list: &mut Vec<T>, count: usize) -> Vec<T> {
    if list.len() > count { list.split_off(list.len() - count) } else { std::mem::take(list) }
}

/// Returns the parts of a batch. `counts` has each dataset's number of chunks along each axis.
pub(crate) fn parts_of(list: ChunkList, counts: &[Dims]) -> Vec<Part> {
    let ChunkList { chunk_boxes, mut sizes, mut summaries } = list;
    let part = |(dataset, boxes): (usize, Vec<Region>)| {
        let mut numbers = Vec::with_capacity(boxes.len());
        boxes.iter().for_each(|coords| push_numbers(&counts[dataset], coords, 0, 0, &mut numbers));
        let count = numbers.iter().map(|range| range.end - range.start).sum::<u64>() as usize;
        let sizes = take_last(&mut sizes, count);
        let summaries = take_last(&mut summaries, count);
        Part {
            dataset,
            bytes: sizes.iter().copied().map(u64::from).sum(),
            chunks: NumberedChunks { numbers, sizes },
            error: summaries.iter().map(|summary| summary.error).fold(0.0, f64::max),
            summaries: Summaries::Own(summaries),
        }
    };
    let mut parts: Vec<Part> = chunk_boxes.into_iter().rev().map(part).collect();
    parts.reverse();
    parts
}
