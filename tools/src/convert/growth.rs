//! Keeps a lossless conversion from making a compressed array larger.
//!
//! That happens where the input has a high level of deflate, or values that repeat as a whole, which the shuffle
//! tears apart. The ranks compress a sample of each array on their own devices, to find such arrays.

use std::collections::BTreeSet;

use crate::ranks::JobRanks;
use crate::sample::Sample;
use gpuwrite_core::buffer::Block;
use gpuwrite_core::codec::{ChunkFormat, Effort};
use gpuwrite_core::error::Result;
use gpuwrite_core::format::copying::{Remedy, Transfer};
use gpuwrite_core::layout::{Region, checked_shape};
use gpuwrite_core::model::definition::Definition;
use gpuwrite_core::read::{DatasetInfo, Destination, Reader};

/// The limits on a sample, which has at least one chunk.
const SAMPLE_CHUNKS: u64 = 8;
const SAMPLE_BYTES: u64 = 4 << 20;
/// The size of a chunk's entry in an index, which a conversion saves where it joins chunks.
const INDEX_BYTES: f64 = 16.0;
/// The growth that is accepted at normal effort, and at high effort. Each remedy is slower than the one before.
const NORMAL_GROWTH: f64 = 1.02;
const HIGH_GROWTH: f64 = 1.04;

/// Returns some evenly spaced chunks of the output, cut to the input's shape.
fn sample_regions(reader: &Reader, input: &DatasetInfo, output: &Definition) -> Result<Vec<Region>> {
    let grid = &output.grid;
    let count = (SAMPLE_BYTES / output.format.bytes()).clamp(1, SAMPLE_CHUNKS) as usize;
    let stored = reader.chunks(input)?;
    let picked = (0..count).filter_map(|number| stored.get((2 * number + 1) * stored.len() / (2 * count)));
    let numbers = BTreeSet::from_iter(picked.map(|chunk| grid.number_at(chunk.offset())));
    let whole = Region::whole(checked_shape(input.shape(), 1)?);
    let region = |number| grid.chunk_region(&grid.coords(number)).intersection(&whole);
    Ok(numbers.into_iter().filter_map(region).collect())
}

/// Returns the number of bytes in which the input stores `region`.
fn input_bytes(reader: &Reader, input: &DatasetInfo, region: &Region) -> Result<f64> {
    let mut bytes = 0.0;
    for chunk in reader.chunks_in(input, &region.start, &region.shape)? {
        let whole = Region::inside(input.shape(), chunk.offset(), chunk.shape())?;
        let share = whole.intersection(region).map_or(0, |part| part.volume()) as f64 / whole.volume() as f64;
        bytes += share * (chunk.stored_bytes() as f64 + INDEX_BYTES);
    }
    Ok(bytes)
}

/// Returns the remedy that a transfer needs, among those that it allows.
pub(super) fn remedy(ranks: &JobRanks, reader: &Reader, transfer: &Transfer) -> Result<Remedy> {
    let output = Definition::new(&transfer.spec(), &[], ranks.budget)?;
    let input = reader.dataset(&transfer.source)?;
    let regions = sample_regions(reader, &input, &output)?;
    if regions.is_empty() || !output.fits(ranks.budget) {
        return Ok(Remedy::None);
    }
    let mut before = 0.0;
    let mut values = Vec::new();
    for region in &regions {
        before += input_bytes(reader, &input, region)?;
        let mut bytes = vec![0; region.volume() as usize * transfer.dtype.size()];
        let destination = Destination::from_bytes(&mut bytes, &region.start, &region.shape);
        reader.read_independent(&[(&input, destination)])?;
        values.push(bytes);
    }
    let blocks =
        regions.iter().zip(&values).map(|(at, bytes)| Block::from_bytes(bytes, &at.start, &at.shape));
    let sample = Sample::new(ranks, &output, blocks)?;
    let normal = output.format;
    let high = ChunkFormat { effort: Effort::High, ..normal };
    let growth = |format| {
        let after = sample.encode(format)?.bytes as f64;
        Result::<f64>::Ok((after + INDEX_BYTES * regions.len() as f64) / before)
    };
    Ok(if growth(normal)? <= NORMAL_GROWTH {
        Remedy::None
    } else if transfer.last_remedy == Remedy::HighEffort || growth(high)? <= HIGH_GROWTH {
        Remedy::HighEffort
    } else {
        Remedy::InputChunks
    })
}
