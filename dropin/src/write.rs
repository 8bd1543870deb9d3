//! Decides whether gpuwrite takes a write, and then does it.

use std::time::Instant;

use gpuwrite_core::buffer::{Block, View};
use gpuwrite_core::codec::{PackPiece, PackedArray};
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::cuda::Memory;
use gpuwrite_core::guest::{Guest, GuestOutcome};
use gpuwrite_core::layout::Strides;
use gpuwrite_core::{ContextOptions, DType, Error, Result, SingleProcess};

use crate::call::{Call, Transfer};
use crate::candidate::{Candidate, Selections};
use crate::chunks::{Chunks, check_sole_chunk};
use crate::configured::{self, Configured};
use crate::glance::{leave_always, reason_if_small};
use crate::guests::Guests;
use crate::hdf5::Hid;
use crate::report;
use crate::selection::Placed;

/// One rank's elements, ready for the pipeline.
struct Prepared {
    guest: &'static Guest,
    /// The boxes, by their positions from `address` on.
    boxes: Vec<Placed>,
    address: u64,
    is_on_device: bool,
    count: u64,
    /// The copy that `address` points to, if the program's memory could not be read in place.
    _packed: Option<PackedArray>,
}

impl Prepared {
    fn new(
        call: Call,
        guests: &mut Guests,
        candidate: &Candidate,
        transfer: &Transfer,
        properties: Hid,
        options: &ContextOptions,
    ) -> Result<Self> {
        let (hdf5, dtype) = (call.hdf5, candidate.guest.format.dtype);
        let narrows = !hdf5.are_equal_types(transfer.datatype, candidate.dataset.datatype.id);
        if narrows && (hdf5.number_type(transfer.datatype), dtype) != (Some(DType::Float64), DType::Float32) {
            return Err(Error::invalid("it converts between types other than float64 and float32"));
        }
        hdf5.check_unchanging(properties, narrows)?;
        let selections = candidate.selections(transfer)?;
        let count = selections.count;
        let memory = if count == 0 { None } else { call.ready(transfer.buffer)? };
        let (guest, is_on_device) =
            guests.for_write(memory.as_ref(), count * dtype.size() as u64, options)?;
        let mut prepared = Self {
            guest,
            boxes: Vec::new(),
            address: transfer.buffer as u64,
            is_on_device,
            count,
            _packed: None,
        };
        match selections.memory.positions_of(&selections.boxes).filter(|_| !narrows) {
            _ if count == 0 => {}
            Some(boxes) => prepared.boxes = boxes,
            None => prepared.pack(selections, dtype.size() << u32::from(narrows), narrows)?,
        }
        Ok(prepared)
    }

    /// Copies the selected elements, which have `size` bytes each, into an array of their own.
    fn pack(&mut self, selections: Selections, size: usize, narrows: bool) -> Result<()> {
        let memory = if self.is_on_device { Memory::Device } else { Memory::Host };
        let piece = |[from, to]: [Placed; 2]| {
            let strides: Strides = from.strides.iter().map(|stride| stride * size as i64).collect();
            // SAFETY: the program vouches for the selected elements during its call.
            let from = unsafe {
                View::new(self.address + from.first * size as u64, from.region.shape, strides, size, memory)
            };
            PackPiece { from, offset: to.first, strides: to.strides }
        };
        let pieces: Vec<_> =
            selections.memory.packing(selections.most_blocks)?.into_iter().map(piece).collect();
        let packed = self.guest.processor().pack(selections.count, &pieces, narrows)?;
        (self.boxes, self.address, self._packed) = (selections.boxes, packed.address(), Some(packed));
        Ok(())
    }

    fn blocks(&self, call: Call, size: u64) -> Vec<Block<'_>> {
        let block = |each: &Placed| {
            let (first, Placed { region, strides, .. }) =
                ((self.address + each.first * size) as *const u8, each);
            // SAFETY: the elements are the program's, which it vouches for during its call together with its stream,
            // or those of the packed copy.
            let block = unsafe {
                match self.is_on_device {
                    true => Block::from_pointer(first.cast(), &region.start, &region.shape)
                        .stream(call.site.stream().unwrap_or_default()),
                    false => Block::from_bytes(
                        std::slice::from_raw_parts(first, (each.reach() * size) as usize),
                        &region.start,
                        &region.shape,
                    ),
                }
            };
            block.strides(strides)
        };
        self.boxes.iter().map(block).collect()
    }
}

/// Returns the reason, if any, why a write is left to HDF5 that needs no word with the other ranks.
fn quick_reason(
    call: Call,
    candidate: &Candidate,
    configured: &Configured,
    transfer: &Transfer,
    properties: Hid,
) -> Result<Option<&'static str>> {
    if !candidate.is_writable {
        return Ok(Some("the file is not open for writing"));
    }
    if candidate.ranks.is_some() {
        let is_collective = call.hdf5.is_collective(properties) || configured.is_collective();
        return if is_collective {
            Ok(None)
        } else {
            configured.check_independent(None).map(|()| Some("it is independent"))
        };
    }
    Ok(if configured.may_round() { None } else { reason_if_small(call, candidate, transfer)? })
}

/// Does a write, and returns true, or else leaves the file as it is and returns false. Collective, if the write is.
/// All ranks then get the same result.
pub fn try_to_take(call: Call, transfer: &Transfer, properties: Hid) -> Result<bool> {
    let started = Instant::now();
    let left = |reason: &str| {
        report::left_write(call, transfer.dataset, reason);
        Ok(false)
    };
    let mut candidate = match Candidate::new(call, transfer.dataset) {
        Ok(candidate) => candidate,
        Err(why) => {
            configured::check(None)?;
            leave_always(call, transfer.dataset);
            return left(why.message());
        }
    };
    let comm =
        || candidate.ranks.map_or(Box::new(SingleProcess) as Box<Communicator>, |ranks| Box::new(ranks));
    let (comm, for_pipeline) = (comm(), comm());
    let is_collective = call.hdf5.is_collective(properties);
    configured::check(is_collective.then_some(&*comm))?;
    let configured = Configured::of(&candidate.dataset)?;
    if let Some(reason) = quick_reason(call, &candidate, &configured, transfer, properties)? {
        return left(reason);
    }

    let is_only_declared = candidate.ranks.is_some() && !is_collective;
    let left = |reason: &str| {
        if is_only_declared {
            configured.check_independent(Some(reason))?;
        }
        left(reason)
    };
    let mut guests = Guests::lock();
    guests.survey(&*comm)?;
    let prepared = Prepared::new(call, &mut guests, &candidate, transfer, properties, &configured::options());
    // Every rank makes this check, since it may read metadata collectively.
    let prepared = check_sole_chunk(&candidate).and(prepared);
    let prepared = match comm.all_succeed("taking a write", prepared) {
        Ok(prepared) => prepared,
        Err(why) => return left(why.message()),
    };
    configured.prepare(&*comm, &candidate.dataset, &mut candidate.guest.format)?;
    if candidate.guest.format.rounding.is_none() && !candidate.dataset.is_filled()? {
        // HDF5 leaves zeros in the unwritten parts of such a dataset's chunks.
        candidate.guest.format.fill = [0; 16];
        candidate.guest.format.has_fill_value = false;
    }
    let size = candidate.guest.format.element_bytes as u64;
    let blocks = prepared.blocks(call, size);
    let mut chunks = Chunks::new(call.site, &candidate);
    match prepared.guest.write(for_pipeline, &candidate.guest, (&blocks, prepared.count * size), &mut chunks)
    {
        GuestOutcome::Written { bytes_in, bytes_out } => {
            report::taken_write(
                call,
                transfer.dataset,
                || prepared.guest.device(),
                [bytes_in, bytes_out],
                started.elapsed(),
            );
            Ok(true)
        }
        GuestOutcome::Untouched(why) => left(why.message()),
        GuestOutcome::Failed(error) => Err(error),
    }
}
