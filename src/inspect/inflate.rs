//! zlib's inflate, a block at a time. It is what HDF5's readers use, and it refuses some streams
//! that faster inflaters take.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use libz_sys as zlib;

/// Output passes through a buffer of this size, however much of it there is.
const WINDOW_BYTES: usize = 256 << 10;

/// Why [`Inflater::advance`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// A block has ended at this bit of the input.
    Border {
        bit: usize,
        is_last: bool,
    },
    /// The buffer is full, or the input is used up within a block.
    Within,
    /// There is no more input.
    Starved,
    Invalid,
}

pub(super) struct Inflater {
    /// Boxed, because zlib's state points back to it.
    stream: Box<zlib::z_stream>,
    window: Vec<u8>,
}

extern "C" fn allocate(_: *mut c_void, items: c_uint, size: c_uint) -> *mut c_void {
    // SAFETY: calloc takes any sizes.
    unsafe { libc::calloc(items as usize, size as usize) }
}

unsafe extern "C" fn free(_: *mut c_void, address: *mut c_void) {
    // SAFETY: zlib frees once what `allocate` gave it.
    unsafe { libc::free(address) }
}

impl Inflater {
    pub fn new() -> Self {
        let mut stream = Box::new(zlib::z_stream {
            next_in: null_mut(),
            avail_in: 0,
            total_in: 0,
            next_out: null_mut(),
            avail_out: 0,
            total_out: 0,
            msg: null_mut(),
            state: null_mut(),
            zalloc: allocate,
            zfree: free,
            opaque: null_mut(),
            data_type: 0,
            adler: 0,
            reserved: 0,
        });
        const RAW_DEFLATE: c_int = -15;
        let size = size_of::<zlib::z_stream>() as c_int;
        // SAFETY: the stream is set up as zlib asks, and stays at its address.
        let status = unsafe { zlib::inflateInit2_(&mut *stream, RAW_DEFLATE, zlib::zlibVersion(), size) };
        assert_eq!(status, zlib::Z_OK, "no memory for an inflater");
        Self { stream, window: vec![0; WINDOW_BYTES] }
    }

    /// Starts on new input, with no earlier output for matches to refer to.
    pub fn reset(&mut self) {
        // SAFETY: `new` has initialised the stream.
        unsafe { zlib::inflateReset(&mut *self.stream) };
    }

    /// Inflates more of `input`, which is the same from one reset to the next.
    pub fn advance(&mut self, input: &[u8]) -> (&[u8], Stop) {
        let stream = &mut *self.stream;
        let rest = &input[stream.total_in as usize..];
        (stream.next_in, stream.avail_in) = (rest.as_ptr().cast_mut(), rest.len().min(1 << 30) as c_uint);
        (stream.next_out, stream.avail_out) = (self.window.as_mut_ptr(), WINDOW_BYTES as c_uint);
        // SAFETY: both buffers are as long as the stream says, and zlib only reads the input.
        let status = unsafe { zlib::inflate(stream, zlib::Z_BLOCK) };
        // zlib.h describes these bits of `data_type`.
        let (unused, is_last, at_border) =
            (stream.data_type & 63, stream.data_type & 64 != 0, stream.data_type & 128 != 0);
        let stop = match status {
            zlib::Z_OK | zlib::Z_BUF_ERROR if at_border => {
                Stop::Border { bit: 8 * stream.total_in as usize - unused as usize, is_last }
            }
            zlib::Z_OK => Stop::Within,
            zlib::Z_BUF_ERROR => Stop::Starved,
            _ => Stop::Invalid,
        };
        (&self.window[..WINDOW_BYTES - stream.avail_out as usize], stop)
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: `new` has initialised the stream, and this is its last use.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}
