//! Rounding that minds more than the fill value: marks of missing data, and the limits of what is valid.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::codec::ChunkFormat;
use crate::dtype::{Class, DType};

/// A thread rounds this many bytes at a time.
const PIECE_BYTES: usize = 1 << 16;

/// Values that rounding must not change, make or cross.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Guard {
    pub marks: Vec<f64>,
    pub lows: Vec<f64>,
    pub highs: Vec<f64>,
}

/// The real numbers in `bytes`.
pub(super) fn numbers(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.chunks_exact(dtype.part().size()).map(move |bytes| match (dtype.class(), bytes.len()) {
        (Class::Float | Class::Complex, 2) => {
            half::f16::from_bits(bytemuck::pod_read_unaligned(bytes)).to_f64()
        }
        (Class::Float | Class::Complex, 4) => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        (Class::Float | Class::Complex, _) => bytemuck::pod_read_unaligned(bytes),
        (class, size) => {
            let mut wide = [if class == Class::Signed && bytes[size - 1] > 127 { 255 } else { 0 }; 16];
            wide[..size].copy_from_slice(bytes);
            i128::from_le_bytes(wide) as f64
        }
    })
}

/// As an element of `dtype` has it.
pub(super) fn narrowed(dtype: DType, number: f64) -> Option<f64> {
    dtype.pattern(number.into()).ok().and_then(|bytes| numbers(dtype, &bytes).next())
}

impl Guard {
    pub fn is_empty(&self) -> bool {
        self.marks.is_empty() && self.lows.is_empty() && self.highs.is_empty()
    }

    fn allows(&self, before: f64, after: f64) -> bool {
        self.marks.iter().all(|&mark| before != mark && after != mark)
            && self.lows.iter().all(|&low| (before < low) == (after < low))
            && self.highs.iter().all(|&high| (before > high) == (after > high))
    }

    /// Rounds `elements` as `format` says, but for those whose meaning would change. Returns the largest error.
    pub fn round(&self, format: &ChunkFormat, elements: &mut [u8]) -> f64 {
        let format = ChunkFormat { statistics: false, ..*format };
        let piece = |rounded: &mut Vec<u8>, piece: &mut [u8]| {
            piece.clone_into(rounded);
            format.process(rounded, false);
            match format.dtype.part().size() {
                2 => self.take(piece, rounded, |bytes| half::f16::from_le_bytes(bytes).to_f64()),
                4 => self.take(piece, rounded, |bytes| f32::from_le_bytes(bytes).into()),
                _ => self.take(piece, rounded, f64::from_le_bytes),
            }
        };
        elements.par_chunks_mut(PIECE_BYTES).map_init(Vec::new, piece).reduce(|| 0.0, f64::max)
    }

    fn take<const N: usize>(&self, piece: &mut [u8], rounded: &[u8], value: impl Fn([u8; N]) -> f64) -> f64 {
        let mut largest = 0f64;
        for (own, rounded) in piece.as_chunks_mut().0.iter_mut().zip(rounded.as_chunks().0) {
            let (before, after) = (value(*own), value(*rounded));
            if self.allows(before, after) {
                (*own, largest) = (*rounded, largest.max((before - after).abs()));
            }
        }
        largest
    }
}
