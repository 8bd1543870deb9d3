//! Encodes a sample of a dataset, and measures the size, the time and the error.

use std::time::Instant;

use crate::ranks::JobRanks;
use gpuwrite_core::buffer::{Block, Streams, View};
use gpuwrite_core::codec::{
    ChunkFormat, ChunkSource, Codec, Part, Rounding, Statistics, Summary, ValueRange,
};
use gpuwrite_core::dtype::Class;
use gpuwrite_core::error::Result;
use gpuwrite_core::model::definition::Definition;

const KEEP_BITS: [u32; 7] = [32, 23, 16, 12, 10, 7, 4];
/// The absolute errors to try, as powers of ten below the values' standard deviation.
const DIGITS: [i32; 3] = [3, 2, 1];

/// Some chunks of a dataset, in the memory of the device that compresses them.
pub(super) struct Sample<'a> {
    ranks: &'a JobRanks,
    chunks: Vec<View<'a>>,
}

pub(super) struct Measurement {
    pub bytes: u64,
    pub seconds: f64,
    summaries: Vec<Summary>,
}

impl Measurement {
    pub fn error(&self) -> f64 {
        self.summaries.iter().map(|summary| summary.error).fold(0.0, f64::max)
    }
}

impl<'a> Sample<'a> {
    pub fn new(
        ranks: &'a JobRanks,
        definition: &Definition,
        blocks: impl Iterator<Item = Block<'a>>,
    ) -> Result<Self> {
        let mut chunks = Vec::new();
        for block in blocks {
            // The loader has waited for its own work, so there is no stream to follow.
            chunks.push(block.resolve(definition, ranks.processor.gpu(), &mut Streams::default())?.1);
        }
        Ok(Self { ranks, chunks })
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|view| view.bytes() as u64).sum()
    }

    /// Encodes the sample and brings the result to the host, as a write does, but writes no file.
    pub fn encode(&self, format: ChunkFormat) -> Result<Measurement> {
        let part = Part { format, sources: self.chunks.iter().copied().map(ChunkSource::Direct).collect() };
        self.ranks.with_encoder(|encoder| {
            encoder.prepare(&format)?;
            let started = Instant::now();
            let encoded = encoder.start(&[part])?()?;
            encoded.payload.drain(&mut |_| Ok(()))?;
            let seconds = started.elapsed().as_secs_f64();
            Ok(Measurement {
                bytes: encoded.sizes.into_iter().map(u64::from).sum(),
                seconds,
                summaries: encoded.summaries,
            })
        })
    }

    /// Returns the range of the sample's values, which is empty for integers.
    pub fn range(&self, format: &ChunkFormat) -> Result<ValueRange> {
        if !Rounding::applies_to(format.dtype) {
            return Ok(ValueRange::EMPTY);
        }
        self.ranks.with_encoder(|encoder| encoder.range(format, &self.chunks))
    }

    /// Returns a measure of how much the sample's values vary, or 0 if that cannot be told.
    fn scale(&self, format: &ChunkFormat) -> Result<f64> {
        let statistics = format.dtype.class() != Class::Complex;
        let plain = ChunkFormat { codec: Codec::Deflate, rounding: None, statistics, ..*format };
        let chunks = self.encode(plain)?.summaries.into_iter().map(|summary| summary.statistics);
        let all =
            chunks.filter(|chunk| chunk.spread.is_finite()).fold(Statistics::default(), Statistics::and);
        let deviation = (all.spread / all.count as f64).sqrt();
        if deviation.is_normal() {
            // The statistics count every missing value but the fill value. One such as 1e20 swamps the rest.
            let ValueRange { low, high } = self.range(format)?;
            return Ok(if deviation > high - low { (high - low).max(0.0) / 4.0 } else { deviation });
        }
        // Complex numbers and chunks with an infinity have no standard deviation. The error of keeping one
        // bit stands in for it, and is up to a quarter of the largest finite value.
        Ok(self.encode(ChunkFormat { rounding: Some(Rounding::KeepBits(1)), ..plain })?.error())
    }

    /// Returns the roundings to try, which include the configured one.
    pub fn roundings(&self, format: &ChunkFormat) -> Result<Vec<Option<Rounding>>> {
        let mut roundings = vec![None];
        if Rounding::applies_to(format.dtype) {
            let scale = Some(self.scale(format)?).filter(|scale| scale.is_normal());
            // The number is parsed from text, since `powi` may miss the double that prints as a power of ten.
            let below = |digits: i32| format!("1e{}", scale?.log10().floor() as i32 - digits).parse().ok();
            let errors = DIGITS.into_iter().filter_map(below).map(Rounding::AbsError);
            let ladder = KEEP_BITS.into_iter().map(Rounding::KeepBits).chain(errors);
            roundings.extend(ladder.filter_map(|rounding| rounding.for_type(format.dtype).ok()?).map(Some));
        }
        if !roundings.contains(&format.rounding) {
            roundings.push(format.rounding);
        }
        Ok(roundings)
    }
}
