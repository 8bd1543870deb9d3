//! Blosc's chunks: <https://github.com/Blosc/c-blosc/blob/main/README_CHUNK_FORMAT.rst>.

use blosc_src::blosc_decompress_ctx;

use super::Checked;

const HEAD_BYTES: usize = 16;
/// Of the flags: shuffled, not split, and compressed with zlib.
const SHUFFLED_ZLIB: u8 = 0x71;
/// By bytes, or by bits.
const SHUFFLES: u8 = 1 | 4;
const COPIED: u8 = 2;
const SNAPPY: u8 = 2;

fn number(stored: &[u8], at: usize) -> Option<u64> {
    Some(u32::from_le_bytes(*stored.get(at..)?.first_chunk()?).into())
}

/// What it decodes to, if it is as long as it says.
pub(super) fn decoded_bytes(stored: &[u8]) -> Checked<u64> {
    let (bytes, size) = number(stored, 4).zip(number(stored, 12)).ok_or("it has no whole Blosc header")?;
    if size != stored.len() as u64 {
        return Err(format!("its Blosc header gives it {size} bytes, but it has {}", stored.len()));
    }
    if stored[2] >> 5 == SNAPPY && stored[2] & COPIED == 0 {
        return Err("gpuwrite lacks Blosc's compressor snappy".into());
    }
    Ok(bytes)
}

/// No checksum covers the header, and a wrong shuffle would give wrong values. Some writers that may
/// have changed a store of ours take its elements for bytes.
pub(crate) fn check_shuffle(stored: &[u8], element_bytes: usize) -> Checked {
    match stored {
        [_, _, flags, size, ..]
            if flags & SHUFFLES != 1 || ![1, element_bytes].contains(&usize::from(*size)) =>
        {
            Err("its Blosc header has the wrong shuffle".into())
        }
        _ => Ok(()),
    }
}

/// The stream, with the size of the elements, if the chunk is one zlib stream of byte planes. Ours are.
pub(crate) fn zlib_of_planes(stored: &[u8]) -> Option<(&[u8], usize)> {
    let (head, stream) = stored.split_at_checked(HEAD_BYTES + 8)?;
    let [bytes, block_bytes, size, start, stream_bytes] = [4, 8, 12, 16, 20].map(|at| number(head, at));
    let is_one = head[..3] == [2, 1, SHUFFLED_ZLIB]
        && (block_bytes, size, start) == (bytes, Some(stored.len() as u64), Some(20))
        && stream_bytes == Some(stream.len() as u64)
        // Such a stream is the block itself.
        && stream_bytes != bytes;
    is_one.then_some((stream, head[3].into()))
}

/// `decoded` has the size that `decoded_bytes` gives.
pub(super) fn decompress(stored: &[u8], decoded: &mut [u8]) -> Checked {
    decoded_bytes(stored)?;
    let fits = i32::try_from(stored.len().max(decoded.len() + HEAD_BYTES)).is_ok();
    // SAFETY: Blosc reads no more than its header's size, which is the slice's, and writes no more than
    // it is told. Both fit its integers. This call shares no state with other threads.
    let found = fits.then(|| unsafe {
        blosc_decompress_ctx(stored.as_ptr().cast(), decoded.as_mut_ptr().cast(), decoded.len(), 1)
    });
    match found == Some(decoded.len() as i32) {
        true => Ok(()),
        false => Err("its Blosc stream is invalid".into()),
    }
}
