//! The arrays of a conversion that go through the read and write pipelines.

use serde::{Deserialize, Serialize};

use crate::codec::{ChunkFormat, Codec, Effort, Guard, Rounding};
use crate::dtype::{DType, Number, repeated};
use crate::layout::{Region, volume};
use crate::model::definition::DatasetSpec;
use crate::model::rounding::Verdict;

/// An array that the ranks read and write together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// The array's name in the output.
    pub name: String,
    /// The array's name in the input.
    pub source: String,
    pub shape: Vec<u64>,
    pub dtype: DType,
    /// The boxes for which the input stores values. All other elements are the fill value.
    pub stored: Vec<Region>,
    pub chunks: Option<Vec<u64>>,
    pub codec: Codec,
    pub effort: Effort,
    pub fill: Option<Vec<u8>>,
    /// The rounding that is applied to the input's values.
    pub rounding: Option<Rounding>,
    /// The rounding that the output records. Its bound may include the error of an earlier rounding.
    pub recorded: Option<Rounding>,
    pub guard: Guard,
    /// The slowest remedy that may be used if the array would be larger in the output than in the input.
    pub last_remedy: Remedy,
}

/// A way to keep an array from growing in a conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    None,
    HighEffort,
    /// The array has no transfer after all, and the importer copies its chunks as they are stored.
    InputChunks,
}

impl Transfer {
    pub fn spec(&self) -> DatasetSpec {
        let mut spec = DatasetSpec::new(&self.name, &self.shape, self.dtype)
            .codec(self.codec)
            .effort(self.effort)
            .rounding(self.rounding);
        spec.rounding.verdict = Some(Verdict { spared: None, guard: self.guard });
        if let Some(chunks) = &self.chunks {
            spec = spec.chunks(chunks);
        }
        if let Some(fill) = &self.fill {
            spec = spec.fill_value(Number::from_bytes(self.dtype, fill));
        }
        spec
    }

    /// Returns the format of the output's chunks, as far as a file records it.
    pub fn format(&self) -> ChunkFormat {
        ChunkFormat {
            fill: repeated(self.fill.as_deref()),
            has_fill_value: self.fill.is_some(),
            codec: self.codec,
            rounding: self.rounding,
            ..ChunkFormat::lossless(self.chunks.iter().flatten().copied().collect(), self.dtype)
        }
    }

    pub fn stored_elements(&self) -> u64 {
        self.stored.iter().map(Region::volume).sum()
    }

    pub fn is_sparse(&self) -> bool {
        self.stored_elements() < volume(&self.shape) / 2
    }

    /// Returns the number of chunks in the grid if the array is sparse, and otherwise 0. Only for a sparse
    /// array is it worth changing the kind of chunk index.
    pub fn sparse_chunks(&self) -> u64 {
        let counts =
            self.shape.iter().zip(self.chunks.iter().flatten()).map(|(length, &part)| length.div_ceil(part));
        if self.is_sparse() { counts.product() } else { 0 }
    }
}
