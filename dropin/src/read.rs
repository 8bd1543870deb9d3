//! Reads into device memory, and decodes on the GPU.

use gpuwrite_core::cuda::MemoryKind;
use gpuwrite_core::{Destination, Device, Error, Result};

use crate::call::{Call, Transfer};
use crate::candidate::Candidate;
use crate::chunks::Chunks;
use crate::configured;
use crate::guests::Guests;
use crate::hdf5::Hid;
use crate::report;
use crate::selection::Placed;

/// Does a read into device or managed memory on this rank alone, and returns whether it has. Otherwise the read is
/// left to HDF5, which also finds any fault in the file for itself.
pub fn try_to_take(call: Call, transfer: &Transfer, properties: Hid) -> bool {
    let outcome = read(call, transfer, properties);
    match &outcome {
        Ok(true) => report::taken_read(call, transfer.dataset),
        Ok(false) => {}
        Err(why) => report::left_read(call, transfer.dataset, why.message()),
    }
    outcome.unwrap_or(false)
}

fn read(call: Call, transfer: &Transfer, properties: Hid) -> Result<bool> {
    let Some(memory) = call.ready(transfer.buffer)?.filter(|memory| memory.kind() != MemoryKind::Pinned)
    else {
        return Ok(false);
    };
    let candidate = Candidate::new(call, transfer.dataset)?;
    let options = configured::options();
    if memory.kind() == MemoryKind::Managed && options.device == Device::Cpu {
        return Ok(false);
    }
    if !call.hdf5.are_equal_types(transfer.datatype, candidate.dataset.datatype.id) {
        return Err(Error::invalid("it converts between types"));
    }
    call.hdf5.check_unchanging(properties, false)?;
    let selections = candidate.selections(transfer)?;
    let irregular = || Error::invalid("its selection in memory has another shape than that in the file");
    let boxes = selections.memory.positions_of(&selections.boxes).ok_or_else(irregular)?;

    let destination = |Placed { region, first, strides }: &Placed| {
        let first = transfer.buffer.wrapping_byte_add(*first as usize * candidate.guest.format.element_bytes);
        // SAFETY: the program vouches for the selected elements during its call, and for its stream.
        let destination = unsafe {
            Destination::from_pointer(first, &region.start, &region.shape)
                .stream(call.site.stream().unwrap_or_default())
        };
        destination.strides(strides)
    };
    let destinations: Vec<_> = boxes.iter().map(destination).collect();
    let mut guests = Guests::lock();
    let guest = guests.on(Some(memory.ordinal()), &options)?;
    guest.read(&candidate.guest, &destinations, &mut Chunks::new(call.site, &candidate)).map(|()| true)
}
