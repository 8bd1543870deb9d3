//! Divides the transfers into *passes* of the copy loop.
//!
//! A transfer treats a dataset with steps as one array. A relative bound is a share of each step's range,
//! though, so such a dataset is cut into steps, and each step gets a pass. The steps of particles share
//! chunks, which each pass would store again, so they all go in the first pass with the other transfers.

use gpuwrite_core::buffer::Block;
use gpuwrite_core::codec::{Rounding, ValueRange};
use gpuwrite_core::error::Result;
use gpuwrite_core::format::copying::Transfer;
use gpuwrite_core::layout::{Region, checked_shape};
use gpuwrite_core::model::definition::Kind;
use gpuwrite_core::read::DatasetInfo;
use gpuwrite_core::write::file::{Dataset, File};

/// A part of a transfer that has one range.
pub(super) struct Slice {
    /// The index of the transfer.
    pub transfer: usize,
    pub pass: usize,
    pub region: Region,
    /// The boxes in `region` for which the input stores values.
    pub stored: Vec<Region>,
}

pub(super) fn is_relative(transfer: &Transfer) -> bool {
    transfer.rounding.is_some_and(Rounding::is_relative)
}

/// Returns the slices of the transfer with this `index`, in the order of their rows.
pub(super) fn slices(index: usize, transfer: &Transfer, input: &DatasetInfo) -> Result<Vec<Slice>> {
    let whole = Region::whole(checked_shape(&transfer.shape, 1)?);
    if !is_relative(transfer) || input.kind() == Kind::Fixed {
        return Ok(vec![Slice { transfer: index, pass: 0, region: whole, stored: transfer.stored.clone() }]);
    }
    let length = whole.shape[0];
    let mut borders = vec![0, length];
    borders.extend((0..).map_while(|step| input.part_of_step(step).ok()).map(|part| part.end.min(length)));
    borders.sort_unstable();
    borders.dedup();
    // The boxes are chunks of one grid, so their starts and their ends have the same order.
    let mut stored = transfer.stored.clone();
    stored.sort_by_key(|region| region.start[0]);
    let slice = |(step, ends): (usize, &[u64])| {
        let region = whole.along(0, ends[0]..ends[1]);
        let later = &stored[stored.partition_point(|found| found.end(0) <= ends[0])..];
        let touched = later.iter().take_while(|found| found.start[0] < ends[1]);
        let stored = touched.filter_map(|found| found.intersection(&region)).collect();
        let pass = if input.kind() == Kind::Particles { 0 } else { step };
        Slice { transfer: index, pass, region, stored }
    };
    Ok(borders.windows(2).enumerate().map(slice).collect())
}

impl Slice {
    /// Collective. Starts a new range for the slice's relative bound, if it has one.
    pub fn start_range(
        &self,
        file: &mut File,
        handle: Dataset,
        transfer: &Transfer,
        rank: usize,
    ) -> Result<()> {
        if !is_relative(transfer) {
            return Ok(());
        }
        file.set_range(handle, ValueRange::EMPTY)?;
        let is_dense = self.stored.iter().map(Region::volume).sum::<u64>() == self.region.volume();
        if is_dense || transfer.fill.is_some() {
            return Ok(());
        }
        // What the input does not store reads as 0. Only the output's chunks decide whether any of it is
        // loaded.
        let zero = vec![0; transfer.dtype.size()];
        let block = Block::from_bytes(&zero, &self.region.start, &vec![1; self.region.ndim()]);
        file.widen_range(&[(handle, block)][rank.min(1)..])
    }
}
