//! Gives our HDF5 the zstd and LZ4 filters. HDF5 needs them to read inputs, and to clear the rest of a chunk
//! when a dataset shrinks. A plugin from disk would be linked against another HDF5.

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

use hdf5_sys::h5::{H5allocate_memory, H5free_memory};
use hdf5_sys::h5z::{H5Z_CLASS_T_VERS, H5Z_FLAG_REVERSE, H5Z_class2_t, H5Z_func_t, H5Zregister};

use super::handle::h5;
use crate::codec::Plugin;
use crate::error::Result;

pub(crate) fn register_plugins() -> Result<()> {
    static REGISTERED: OnceLock<Result<()>> = OnceLock::new();
    REGISTERED.get_or_init(|| Plugin::ALL.into_iter().try_for_each(register)).clone()
}

fn register(plugin: Plugin) -> Result<()> {
    let (name, filter): (_, H5Z_func_t) = match plugin {
        Plugin::Zstd => (c"zstd", Some(filter::<{ Plugin::Zstd as usize }>)),
        Plugin::Lz4 => (c"lz4", Some(filter::<{ Plugin::Lz4 as usize }>)),
    };
    let class = H5Z_class2_t {
        version: H5Z_CLASS_T_VERS as i32,
        id: plugin.number(),
        encoder_present: 1,
        decoder_present: 1,
        name: name.as_ptr(),
        filter,
        ..H5Z_class2_t::default()
    };
    h5!(H5Zregister(std::ptr::from_ref(&class).cast())).map(drop)
}

fn apply(plugin: Plugin, flags: c_uint, input: &[u8]) -> Option<Vec<u8>> {
    if flags & H5Z_FLAG_REVERSE != 0 {
        return plugin.decompress(input, None).ok();
    }
    let mut stream = vec![0; plugin.bound(input.len() as u64) as usize];
    let size = plugin.compress(input, &mut stream).ok()?;
    stream.truncate(size);
    Some(stream)
}

/// Replaces the buffer with the filter's output. Returns the size of that output, or 0 for a failure.
///
/// # Safety
/// `*buffer` must come from HDF5's allocator and hold `bytes` bytes, as it does when HDF5 calls this.
unsafe extern "C" fn filter<const PLUGIN: usize>(
    flags: c_uint,
    _: usize,
    _: *const c_uint,
    bytes: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: the input is as promised, and the new buffer is as long as what is copied to it.
    unsafe {
        let input = std::slice::from_raw_parts((*buffer).cast(), bytes);
        let Some(output) = apply(Plugin::ALL[PLUGIN], flags, input) else { return 0 };
        let replacement = H5allocate_memory(output.len(), 0);
        if replacement.is_null() {
            return 0;
        }
        replacement.cast::<u8>().copy_from_nonoverlapping(output.as_ptr(), output.len());
        H5free_memory(buffer.replace(replacement));
        *capacity = output.len();
        output.len()
    }
}
