//! Gives HDF5 filters that are written in safe Rust.

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::call::{Result, c_string, callback, check, run};
use crate::ffi;

/// One direction of a filter. It takes the dataset's parameters and its input, and returns its output, or
/// `None` for a failure.
type Transform = Box<dyn Fn(&[u32], &[u8]) -> Option<Vec<u8>> + Send + Sync>;

/// HDF5 does not tell a callback which filter it is, so each filter takes a slot with a callback of its own.
const CALLBACKS: [ffi::H5Z_func_t; 8] = [
    Some(apply::<0>),
    Some(apply::<1>),
    Some(apply::<2>),
    Some(apply::<3>),
    Some(apply::<4>),
    Some(apply::<5>),
    Some(apply::<6>),
    Some(apply::<7>),
];

/// The encoder and the decoder in each slot.
static SLOTS: [OnceLock<[Transform; 2]>; CALLBACKS.len()] = [const { OnceLock::new() }; CALLBACKS.len()];

/// Registers the filter of this `number` for the rest of the process. Files record its `name`. `encode` and
/// `decode` take the dataset's parameters and their input, and return their output, or `None` for a failure.
pub fn register_filter(
    number: i32,
    name: &str,
    encode: impl Fn(&[u32], &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    decode: impl Fn(&[u32], &[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
) -> Result<()> {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    let slot = TAKEN.fetch_add(1, Ordering::Relaxed);
    SLOTS
        .get(slot)
        .ok_or("too many filters are registered")?
        .get_or_init(|| [Box::new(encode), Box::new(decode)]);
    let class = ffi::H5Z_class2_t {
        version: ffi::H5Z_CLASS_T_VERS as i32,
        id: number,
        encoder_present: 1,
        decoder_present: 1,
        name: c_string(name)?.into_raw(),
        filter: CALLBACKS[slot],
        ..Default::default()
    };
    // SAFETY: HDF5 copies the table, and the name that it keeps pointing to is never freed.
    run(|| unsafe { ffi::H5Zregister((&raw const class).cast()) })
}

/// Returns whether HDF5 has the filter of this `number`.
pub fn has_filter(number: i32) -> bool {
    // SAFETY: the call takes no pointers.
    check(|| unsafe { ffi::H5Zfilter_avail(number) }).is_ok_and(|answer| answer > 0)
}

/// Replaces the buffer with the filter's output. Returns the size of that output, or 0 for a failure.
unsafe extern "C" fn apply<const SLOT: usize>(
    flags: c_uint,
    count: usize,
    parameters: *const c_uint,
    size: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: HDF5 passes a buffer that holds `size` bytes.
    let input = unsafe { std::slice::from_raw_parts((*buffer).cast(), size) };
    // SAFETY: HDF5 passes `count` parameters.
    let parameters = if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(parameters, count) } };
    let direction = usize::from(flags & ffi::H5Z_FLAG_REVERSE != 0);
    let Ok(Some(output)) = callback(|| SLOTS[SLOT].get()?[direction](parameters, input)) else { return 0 };
    // SAFETY: a callback runs under the lock. The new buffer is as long as what is copied to it, and the old
    // one is from HDF5's allocator.
    unsafe {
        let replacement = ffi::H5allocate_memory(output.len(), false);
        if replacement.is_null() {
            return 0;
        }
        replacement.copy_from_nonoverlapping(output.as_ptr().cast(), output.len());
        ffi::H5free_memory(buffer.replace(replacement));
        *capacity = output.len();
    }
    output.len()
}
