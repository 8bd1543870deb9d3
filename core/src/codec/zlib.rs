//! Safe calls into zlib, for what libdeflate cannot do: inflating a piece at a time, and deflating without
//! ending the stream. HDF5's readers use zlib too, and it refuses some streams that faster inflaters take.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use libz_sys as zlib;

use crate::error::{Error, Result};

extern "C" fn allocate(_: *mut c_void, items: c_uint, size: c_uint) -> *mut c_void {
    // SAFETY: calloc takes any sizes.
    unsafe { libc::calloc(items as usize, size as usize) }
}

unsafe extern "C" fn free(_: *mut c_void, address: *mut c_void) {
    // SAFETY: zlib frees once what `allocate` gave it.
    unsafe { libc::free(address) }
}

/// Returns a stream that has no input and no output yet.
fn blank() -> zlib::z_stream {
    zlib::z_stream {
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
    }
}

/// Compresses `bytes` into deflate blocks that end on a byte boundary, none of them final. As on the GPU, the
/// blocks hold only literals and runs.
pub(super) fn deflate_part(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut blocks = vec![0; bytes.len() + bytes.len() / 8 + 256];
    let mut stream = zlib::z_stream {
        next_in: bytes.as_ptr().cast_mut(),
        avail_in: c_uint::try_from(bytes.len()).map_err(Error::internal)?,
        next_out: blocks.as_mut_ptr(),
        avail_out: c_uint::try_from(blocks.len()).map_err(Error::internal)?,
        ..blank()
    };
    let (at, size) = (&raw mut stream, size_of::<zlib::z_stream>() as c_int);
    // SAFETY: the stream stays at its address until it is ended, its buffers are as long as it says,
    // and zlib only reads the input.
    let status = unsafe {
        let mut status =
            zlib::deflateInit2_(at, 1, zlib::Z_DEFLATED, -15, 8, zlib::Z_RLE, zlib::zlibVersion(), size);
        if status == zlib::Z_OK {
            status = zlib::deflate(at, zlib::Z_SYNC_FLUSH);
            zlib::deflateEnd(at);
        }
        status
    };
    if status != zlib::Z_OK || stream.avail_in > 0 || stream.avail_out == 0 {
        return Err(Error::internal(format!("zlib could not compress (status {status})")));
    }
    blocks.truncate(stream.total_out as usize);
    Ok(blocks)
}

/// The header and trailer around a stream's blocks. Each value is zlib's `windowBits` for that framing.
#[derive(Clone, Copy)]
pub(super) enum Framing {
    None = -15,
    Zlib = 15,
    Gzip = 31,
}

/// Why [`Inflater::advance`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InflateStatus {
    /// A block has ended, `unused_bits` before the end of the input that has been used.
    Border {
        unused_bits: usize,
        is_last: bool,
    },
    /// The output buffer is full, or the input is used up within a block.
    Within,
    /// The stream has ended, and any checksum is right.
    End,
    /// There is no more input.
    Starved,
    Invalid,
}

pub(super) struct Inflater {
    /// zlib's stream, which is boxed because zlib's state points back to it.
    stream: Box<zlib::z_stream>,
}

impl Inflater {
    pub fn new(framing: Framing) -> Self {
        let mut stream = Box::new(blank());
        let size = size_of::<zlib::z_stream>() as c_int;
        // SAFETY: the stream is set up as zlib asks, and stays at its address.
        let status =
            unsafe { zlib::inflateInit2_(&mut *stream, framing as c_int, zlib::zlibVersion(), size) };
        assert_eq!(status, zlib::Z_OK, "no memory for an inflater");
        Self { stream }
    }

    /// Starts on new input, with no earlier output for matches to refer to.
    pub fn reset(&mut self) {
        // SAFETY: `new` has initialised the stream.
        unsafe { zlib::inflateReset(&mut *self.stream) };
    }

    /// Inflates up to the end of a block at most. Returns the numbers of bytes used and made, and why it
    /// stopped.
    pub fn advance(&mut self, input: &[u8], output: &mut [u8]) -> (usize, usize, InflateStatus) {
        let stream = &mut *self.stream;
        let [offered, space] = [input.len(), output.len()].map(|bytes| bytes.min(1 << 30));
        (stream.next_in, stream.avail_in) = (input.as_ptr().cast_mut(), offered as c_uint);
        (stream.next_out, stream.avail_out) = (output.as_mut_ptr(), space as c_uint);
        // SAFETY: both buffers are as long as the stream says, and zlib only reads the input.
        let status = unsafe { zlib::inflate(stream, zlib::Z_BLOCK) };
        // zlib.h describes these bits of `data_type`.
        let (unused, is_last, at_border) =
            (stream.data_type & 63, stream.data_type & 64 != 0, stream.data_type & 128 != 0);
        let stop = match status {
            zlib::Z_STREAM_END => InflateStatus::End,
            zlib::Z_OK | zlib::Z_BUF_ERROR if at_border => {
                InflateStatus::Border { unused_bits: unused as usize, is_last }
            }
            zlib::Z_OK => InflateStatus::Within,
            zlib::Z_BUF_ERROR => InflateStatus::Starved,
            _ => InflateStatus::Invalid,
        };
        (offered - stream.avail_in as usize, space - stream.avail_out as usize, stop)
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: `new` has initialised the stream, and this is its last use.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}
