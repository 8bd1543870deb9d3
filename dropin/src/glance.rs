//! Finds the writes that HDF5 does better itself, and remembers enough to pass them on at once.

use std::cell::Cell;

use gpuwrite_core::Result;

use crate::call::{Call, Transfer};
use crate::candidate::Candidate;
use crate::hdf5::{ALL, Hid, IN_PROPERTIES};
use crate::report;

/// A serial write of less than this share of a chunk is left to HDF5, whose cache collects such writes.
const SMALL_SHARE: u64 = 8;
/// The size of the chunks of a write under which HDF5 compresses them in less time than taking the write costs.
const TINY_BYTES: u64 = 16 << 10;
/// The number of a dataset's tiny or partial writes that are taken. A few cost little, but a program that goes on,
/// such as one that appends records, would have the same chunks decoded and encoded again and again.
const WASTEFUL_WRITES: u32 = 8;

/// What this thread knows of a dataset that it has met.
#[derive(Clone, Copy)]
struct Known {
    /// The library's address, its count of closings, and the dataset's identifier.
    dataset: (usize, u64, Hid),
    /// The fewest elements of a write that is worth a closer look.
    least: u64,
    wasteful_writes: u32,
}

thread_local!(static KNOWN: [Cell<Option<Known>>; 256] = const { [const { Cell::new(None) }; 256] });

fn known(call: Call, id: Hid) -> Known {
    let dataset = (std::ptr::from_ref(call.hdf5) as usize, call.hdf5.closings(), id);
    let found = KNOWN.with(|all| all[id as usize % all.len()].get());
    found.filter(|known| known.dataset == dataset).unwrap_or(Known { dataset, least: 0, wasteful_writes: 0 })
}

fn remember(known: Known) {
    KNOWN.with(|all| all[known.dataset.2 as usize % all.len()].set(Some(known)));
}

/// Notes that gpuwrite never writes a dataset.
pub fn leave_always(call: Call, id: Hid) {
    remember(Known { least: u64::MAX, ..known(call, id) });
}

/// Returns whether a write is known to be HDF5's, without a look at its dataset.
pub fn is_left(call: Call, transfer: &Transfer) -> bool {
    let has_space = ![ALL, IN_PROPERTIES].contains(&transfer.file);
    let count =
        || call.hdf5.is_valid(transfer.file).then(|| call.hdf5.selected_count(transfer.file).ok()).flatten();
    match known(call, transfer.dataset).least {
        0 => false,
        _ if report::is_wanted() => false,
        u64::MAX => true,
        least => has_space && count().is_some_and(|count| count < least),
    }
}

/// Returns the reason, if any, why a write to a serial file is too small to take.
pub fn reason_if_small(
    call: Call,
    candidate: &Candidate,
    transfer: &Transfer,
) -> Result<Option<&'static str>> {
    let (grid, format) = (&candidate.guest.grid, &candidate.guest.format);
    let space = if [ALL, IN_PROPERTIES].contains(&transfer.file) {
        candidate.dataset.space.id
    } else {
        transfer.file
    };
    let (Ok(count @ 1..), Ok(hull)) = (call.hdf5.selected_count(space), call.hdf5.hull(space, &grid.shape))
    else {
        return Ok(None);
    };
    let (cache_bytes, touched) = (candidate.dataset.cache_bytes()?, grid.touched(&hull));
    let touched_bytes = touched.volume().saturating_mul(format.bytes());
    let is_partial = touched_bytes <= cache_bytes && count < grid.elements_in(&touched).volume() / 4 * 3;

    let mut known = known(call, transfer.dataset);
    if format.bytes() <= cache_bytes {
        known.least = known.least.max(format.elements() / SMALL_SHARE);
    }
    if is_partial || touched_bytes < TINY_BYTES {
        known.wasteful_writes = known.wasteful_writes.saturating_add(1);
        known.least = known.least.max(if known.wasteful_writes > WASTEFUL_WRITES { count + 1 } else { 0 });
    }
    remember(known);
    Ok((count < known.least).then_some("it is a small part of its chunks, which HDF5's cache serves better"))
}
