//! Sends each dataset of a call its way: to gpuwrite, or on to HDF5 with any device memory staged.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use gpuwrite_core::Result;
use gpuwrite_core::cuda::DeviceMemory;
use gpuwrite_core::system::shield::shielded;

use crate::call::{Call, Transfer};
use crate::configured::{self, Creation};
use crate::glance::{is_left, leave_always};
use crate::hdf5::{DEFAULT, Hid, Quiet};
use crate::shim::Site;
use crate::staging::Staged;
use crate::{opened, read, report, write};

pub const FAILED: c_int = -1;

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// Runs `ours`, unless the call comes from within another, as from a filter or a VOL connector.
pub fn enter<T>(site: &'static Site, ours: impl FnOnce(Call) -> T) -> Option<T> {
    let call = Call::at(site).filter(|_| !IS_INSIDE.replace(true))?;
    call.hdf5.register_predictor();
    let outcome = ours(call);
    IS_INSIDE.set(false);
    Some(outcome)
}

/// Runs our own `work` for HDF5's `function`, with no reports of the errors that it expects. If it fails, the
/// error is left as HDF5 would leave it. No other thread's call comes between our reading a chunk and writing it back.
fn own_work<T>(call: Call, function: &'static CStr, work: impl FnOnce() -> Result<T>) -> Option<T> {
    report::is_wanted();
    let quiet = Quiet::new(call.hdf5);
    // netCDF hides HDF5's error stack, so its users have only the log.
    let outcome = call.hdf5.exclusively(|| shielded(work)).inspect_err(|error| log::error!("{error}"));
    outcome.map_err(|error| quiet.fail(function, &error)).ok()
}

/// Runs `work` for HDF5's `function` if there is a config, and returns false if that fails.
pub fn config_allows(
    site: &'static Site,
    function: &'static CStr,
    work: impl FnOnce(Call) -> Result<()>,
) -> bool {
    !configured::exists()
        || enter(site, |call| own_work(call, function, || work(call)).is_some()).unwrap_or(true)
}

fn is_known_to_cuda(buffer: *const c_void) -> bool {
    DeviceMemory::at(buffer as u64).is_some()
}

/// Replaces each buffer of device memory by a copy on the host.
fn stage(call: Call, transfers: &mut [Transfer]) -> Result<Vec<Staged>> {
    let mut all = Vec::new();
    for transfer in transfers {
        if let Some(mut staged) = Staged::of_transfer(call, transfer)? {
            transfer.buffer = staged.pointer();
            all.push(staged);
        }
    }
    Ok(all)
}

/// Copies staged memory back after a read that has given `status`.
fn copy_back(call: Call, function: &'static CStr, status: c_int, staged: &[Staged]) -> c_int {
    if status < 0 || staged.is_empty() {
        return status;
    }
    own_work(call, function, || staged.iter().try_for_each(Staged::copy_back)).map_or(FAILED, |()| status)
}

/// HDF5's own way to do some transfers. Its flag says that the buffers do not outlast the call, so that an
/// asynchronous call must be made at once.
pub type Onward<'o> = &'o dyn Fn(&[Transfer], bool) -> c_int;

pub fn write(call: Call, transfers: &[Transfer], properties: Hid, onward: Onward<'_>) -> c_int {
    const NAME: &CStr = c"H5Dwrite";
    if transfers.iter().all(|transfer| is_left(call, transfer) && !is_known_to_cuda(transfer.buffer)) {
        return onward(transfers, false);
    }
    let sorted = own_work(call, NAME, || {
        let mut left = Vec::new();
        for transfer in transfers {
            if is_left(call, transfer) || !write::try_to_take(call, transfer, properties)? {
                left.push(*transfer);
            }
        }
        stage(call, &mut left).map(|staged| (left, staged))
    });
    match sorted {
        None => FAILED,
        Some((left, _)) if left.is_empty() => 0,
        Some((left, staged)) => onward(&left, !staged.is_empty()),
    }
}

pub fn read(call: Call, transfers: &[Transfer], properties: Hid, onward: Onward<'_>) -> c_int {
    const NAME: &CStr = c"H5Dread";
    if !transfers.iter().any(|transfer| is_known_to_cuda(transfer.buffer)) {
        return onward(transfers, false);
    }
    let sorted = own_work(call, NAME, || {
        // Other ranks may have host memory, and wait in HDF5's collective read. This rank joins it for nothing.
        let is_collective = call.hdf5.is_collective(properties);
        let (mut left, mut spaces) = (Vec::new(), Vec::new());
        for transfer in transfers {
            if !read::try_to_take(call, transfer, properties) {
                left.push(*transfer);
            } else if is_collective {
                let nothing = call.hdf5.emptied(call.hdf5.space_of_dataset(transfer.dataset)?.id)?;
                left.push(Transfer { memory: nothing.id, file: nothing.id, ..*transfer });
                spaces.push(nothing);
            }
        }
        stage(call, &mut left).map(|staged| (left, staged, spaces))
    });
    let Some((left, staged, spaces)) = sorted else { return FAILED };
    let status = if left.is_empty() { 0 } else { onward(&left, true) };
    if status < 0 {
        // Closing them would clear the error stack.
        std::mem::forget(spaces);
    }
    copy_back(call, NAME, status, &staged)
}

/// Does a call on an attribute or a whole chunk, whose buffer has the number of bytes that `size` gives. The flag
/// of `onward` is that of [`Onward`].
pub fn on_buffer(
    call: Call,
    function: &'static CStr,
    buffer: *mut c_void,
    size: impl FnOnce() -> Result<u64>,
    onward: impl FnOnce(*mut c_void, bool) -> c_int,
) -> c_int {
    if !is_known_to_cuda(buffer) {
        return onward(buffer, false);
    }
    let span = || size().map(|end| Range { start: 0, end });
    // SAFETY: the program vouches that the buffer has that size.
    match own_work(call, function, || unsafe { Staged::new(call, buffer, span) }) {
        None => FAILED,
        Some(None) => onward(buffer, false),
        Some(Some(mut staged)) => {
            let status = onward(staged.pointer(), true);
            let is_read = function.to_bytes().windows(4).any(|word| word == b"read");
            if is_read { copy_back(call, function, status, &[staged]) } else { status }
        }
    }
}

/// Creates a dataset, with other creation properties if the config asks for them.
pub fn create(call: Call, creation: &Creation<'_>, onward: impl FnOnce(Hid) -> Hid) -> Hid {
    let changed = match configured::exists() {
        true => own_work(call, c"H5Dcreate", || configured::creation_properties(call, creation)),
        false => Some(None),
    };
    let Some(changed) = changed else { return FAILED.into() };
    let properties = changed.as_ref().map_or(creation.properties, |changed| changed.id);
    let id = onward(properties);
    if id < 0 {
        // Closing them would clear the error stack.
        std::mem::forget(changed);
        return id;
    }
    opened::note(call, id);
    if configured::exists() {
        // Without the note, the dataset is taken for one that an earlier job has left.
        let _quiet = Quiet::new(call.hdf5);
        let _ = configured::created(call, id, changed.is_some());
    }
    if properties == DEFAULT || call.hdf5.filters(properties).is_ok_and(|filters| filters.is_empty()) {
        leave_always(call, id);
    }
    id
}
