//! The chunks and filters that a config gives a dataset which a program makes with its own HDF5.

use super::{ChunkFormat, Codec, fit_chunks};
use crate::codec::Budget;
use crate::error::Result;
use crate::layout::{Dims, Outline, automatic_chunks, cubic_chunks};

/// An entry of an HDF5 filter pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PipelineEntry {
    pub number: i32,
    pub is_mandatory: bool,
    pub parameters: Vec<u32>,
}

impl ChunkFormat {
    /// Returns the filters that gpuwrite's own files have for such chunks.
    #[doc(hidden)]
    pub fn hdf5_pipeline(&self) -> Vec<PipelineEntry> {
        let entries = self.codec.hdf5_filters().into_iter().map(|filter| PipelineEntry {
            number: filter.number,
            is_mandatory: filter.is_mandatory,
            parameters: (filter.parameters)(self),
        });
        entries.collect()
    }
}

/// Returns the `given` chunks, or automatic ones, for a dataset that can grow to the shape `limits`.
pub fn hosted_chunks(
    given: Option<&[u64]>,
    limits: &[u64],
    element_bytes: usize,
    codec: Codec,
    budget: Budget,
) -> Result<Dims> {
    let most = codec.automatic_limit(budget.batch() / 2, u64::MAX);
    match given {
        Some(given) => fit_chunks(given, limits),
        None if codec.predicts() => Ok(cubic_chunks(limits, element_bytes, most, &Outline::default())),
        None => Ok(automatic_chunks(limits, element_bytes, most)),
    }
}
