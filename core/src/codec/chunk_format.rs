//! The description of a dataset's chunks that an encoder works from.

use serde::{Deserialize, Serialize};

use super::filter_order::{FilterOrder, Steps};
use super::{Checksum, Codec, Effort, Guard, Rounding};
use crate::dtype::DType;
use crate::layout::{Dims, volume};

/// The settings that all chunks of a dataset have in common.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChunkFormat {
    pub shape: Dims,
    pub dtype: DType,
    pub element_bytes: usize,
    /// The fill value, repeated.
    pub fill: [u8; 16],
    /// Whether the caller set the fill value, in which case it stands for missing data.
    pub has_fill_value: bool,
    pub codec: Codec,
    /// The filters around the codec, if they are not its own. [`with_filters`](Self::with_filters) sets them.
    pub order: Option<FilterOrder>,
    pub effort: Effort,
    /// The rounding, if there is one that can change values of this type.
    pub rounding: Option<Rounding>,
    /// The values that the rounding spares beyond the fill value.
    pub guard: Guard,
    pub statistics: bool,
}

impl ChunkFormat {
    /// Returns the format of chunks that are stored exactly, with the default codec, no fill value and no
    /// statistics.
    pub fn lossless(shape: Dims, dtype: DType) -> Self {
        Self {
            shape,
            dtype,
            element_bytes: dtype.size(),
            fill: [0; 16],
            has_fill_value: false,
            codec: Codec::default(),
            order: None,
            effort: Effort::default(),
            rounding: None,
            guard: Guard::default(),
            statistics: false,
        }
    }

    pub fn elements(&self) -> u64 {
        volume(&self.shape)
    }

    pub fn bytes(&self) -> u64 {
        self.elements() * self.element_bytes as u64
    }

    /// Returns what all chunks of one batch must have in common.
    pub fn batch_key(&self) -> (Codec, Option<FilterOrder>) {
        (self.codec, self.order)
    }

    /// Returns the filters that `order` puts after the codec.
    pub(super) fn later_steps(&self) -> Steps {
        self.order.map_or(Steps::NONE, |order| order.after)
    }

    /// Returns the most bytes that either encoder makes of one chunk.
    pub fn bound(&self) -> u64 {
        let codec = self.codec.implementation();
        let Some(FilterOrder { before, after }) = self.order else {
            let checksum = if self.codec.has_fletcher32() { Checksum::BYTES } else { 0 };
            return codec.bound(self.elements(), self.element_bytes) + checksum as u64;
        };
        // The bound for whole elements also covers the same bytes as one plane, which has no more segments.
        let elements = self.elements() + before.growth().div_ceil(self.element_bytes) as u64;
        codec.bound(elements, self.element_bytes) + after.growth() as u64
    }
}
