//! Lists of the chunks that a dataset has stored.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::{DatasetInfo, Reader};
use crate::codec::Statistics;
use crate::error::{Error, Result};
use crate::format::reading::LocatedChunk;
use crate::layout::Selection;

/// A chunk that is stored in the file. Where no chunk is stored, elements read as the fill value.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredChunk {
    offset: Vec<u64>,
    shape: Vec<u64>,
    stored_bytes: u64,
    statistics: Option<Statistics>,
}

impl StoredChunk {
    /// Returns the position of the chunk's first element in the dataset.
    pub fn offset(&self) -> &[u64] {
        &self.offset
    }

    /// Returns the shape of the part of the chunk that lies inside the dataset.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Returns the number of bytes that the chunk takes in the file.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_bytes
    }

    /// Returns bounds of the chunk's values, ignoring NaN and a fill value that was set. Bounds are known
    /// only for chunks from [`Reader::chunks_matching`] that gpuwrite wrote with statistics.
    pub fn range(&self) -> Option<(f64, f64)> {
        self.statistics.map(|found| (found.min, found.max))
    }
}

impl Reader {
    /// Lists a dataset's stored chunks, in C order. Values that are stored without chunks count as one
    /// chunk.
    pub fn chunks(&self, dataset: &DatasetInfo) -> Result<Vec<StoredChunk>> {
        dataset.placed(self.list(dataset, &Selection::whole(dataset.shape()), false))
    }

    /// Lists the stored chunks that overlap a box.
    pub fn chunks_in(
        &self,
        dataset: &DatasetInfo,
        offset: &[u64],
        shape: &[u64],
    ) -> Result<Vec<StoredChunk>> {
        dataset.placed(
            Selection::inside(dataset.shape(), offset, shape, None)
                .and_then(|part| self.list(dataset, &part, false)),
        )
    }

    /// Lists the stored chunks whose statistics allow a value in `range`, and all chunks without
    /// statistics. NaN, and a fill value that was set, match no range. No chunk is read.
    pub fn chunks_matching(
        &self,
        dataset: &DatasetInfo,
        range: RangeInclusive<f64>,
    ) -> Result<Vec<StoredChunk>> {
        self.chunks_matching_in(dataset, &vec![0; dataset.shape().len()], dataset.shape(), range)
    }

    /// Works like [`chunks_matching`](Self::chunks_matching), for the chunks that overlap a box.
    pub fn chunks_matching_in(
        &self,
        dataset: &DatasetInfo,
        offset: &[u64],
        shape: &[u64],
        range: RangeInclusive<f64>,
    ) -> Result<Vec<StoredChunk>> {
        let (low, high) = range.into_inner();
        if low.is_nan() || high.is_nan() {
            return dataset
                .placed(Err(Error::invalid("a range cannot end at NaN; use an infinity for no limit")));
        }
        let part = Selection::inside(dataset.shape(), offset, shape, None);
        let mut chunks = dataset.placed(part.and_then(|part| self.list(dataset, &part, true)))?;
        let may_match = |found: Statistics| found.count > 0 && found.min <= high && low <= found.max;
        chunks.retain(|chunk| low <= high && chunk.statistics.is_none_or(may_match));
        Ok(chunks)
    }

    fn list(
        &self,
        dataset: &DatasetInfo,
        part: &Selection,
        with_statistics: bool,
    ) -> Result<Vec<StoredChunk>> {
        let (source, stored) = (dataset.source_in(self)?, dataset.stored());
        let located = source.locate(stored, &[part], self.decoders.threads()?)?.whole()?;
        let statistics = if with_statistics { source.statistics(stored, &located)? } else { HashMap::new() };
        let grid = stored.grid()?;
        let describe = |found: &LocatedChunk| {
            let offset = grid.chunk_origin(found.number);
            let lengths = dataset.shape().iter().zip(&offset).zip(&grid.chunk);
            let shape: Vec<u64> =
                lengths.map(|((length, start), &chunk)| chunk.min(length - start)).collect();
            // Rows that were added without statistics leave their chunk's statistics out of date.
            let is_of_all = |known: &Statistics| known.elements() >= shape.iter().product();
            let statistics = statistics.get(&found.number).copied().filter(is_of_all);
            StoredChunk { offset, shape, stored_bytes: found.entry.size, statistics }
        };
        Ok(located.chunks.iter().map(describe).collect())
    }
}
