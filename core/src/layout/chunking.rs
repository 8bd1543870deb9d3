//! Choosing a chunk shape.

use super::{Dims, volume};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The number of elements of a byte plane that the GPU encodes at a time. A smaller chunk takes about as long.
pub(super) const SEGMENT_ELEMENTS: u64 = 1 << 15;

/// Returns the shape of chunks of about 1 MiB, and of at most `max_bytes`. Small datasets get smaller chunks,
/// so that several ranks have work, and huge datasets get larger ones, so that indexing stays quick.
///
/// The fastest axes are kept whole. A chunk is then one stretch of a C-ordered slab, which is the
/// quickest to gather and, with the longest rows, compresses best.
pub fn automatic_chunks(shape: &[u64], element_bytes: usize, max_bytes: u64) -> Dims {
    chunks_of(shape, wanted_elements(shape, element_bytes, max_bytes))
}

/// Returns the least chunk size that keeps indexing a dataset of `total` bytes quick.
pub(crate) fn bytes_for_a_short_index(total: u64) -> u64 {
    (total >> 18).next_power_of_two().min(64 * MIB)
}

pub(super) fn wanted_elements(shape: &[u64], element_bytes: usize, max_bytes: u64) -> u64 {
    let total = volume(shape) * element_bytes as u64;
    // With fewer elements, the bytes that the encoder adds to each byte plane would begin to matter.
    let smallest = 64 * KIB * element_bytes.max(4) as u64;
    let usual = (total / 16).next_power_of_two().clamp(smallest, MIB);
    (usual.max(bytes_for_a_short_index(total)).min(max_bytes) / element_bytes as u64).max(1)
}

/// Returns the chunk shape for rows that are added step by step, about `shape[0]` at a time. Each step writes
/// the previous step's last chunk again, so chunks are small compared with a step.
pub(crate) fn particle_chunks(shape: &[u64], element_bytes: usize, max_bytes: u64) -> Dims {
    let limit = match volume(shape) * element_bytes as u64 {
        0 => 256 * KIB,
        step => (step / 16).next_power_of_two().max(4 * KIB),
    };
    let endless: Dims = std::iter::once(1 << 40).chain(shape[1..].iter().copied()).collect();
    chunks_of(&endless, wanted_elements(shape, element_bytes, max_bytes.min(limit)))
}

/// Returns the chunk shape for particles whose first write has this `shape`. Later steps may be far larger, so
/// the chunks are not as small as those for an estimate.
pub(crate) fn chunks_for_first_rows(shape: &[u64], element_bytes: usize, max_bytes: u64) -> Dims {
    const LEAST_STEP: u64 = 512 * KIB;
    let mut step: Dims = shape.iter().copied().collect();
    step[0] = step[0].max(LEAST_STEP / (volume(&shape[1..]) * element_bytes as u64));
    particle_chunks(&step, element_bytes, max_bytes)
}

fn chunks_of(shape: &[u64], mut most: u64) -> Dims {
    let mut chunk: Dims = shape.iter().map(|_| 1).collect();
    for (axis, &length) in shape.iter().enumerate().rev() {
        if length > most {
            chunk[axis] = even_part(length, most);
            break;
        }
        chunk[axis] = length.max(1);
        most /= chunk[axis];
    }
    chunk
}

/// Returns a chunk length between half of `most` and `most` that leaves little padding in the last chunk of
/// an axis of `length`.
fn even_part(length: u64, most: u64) -> u64 {
    let padding = |part: u64| length.next_multiple_of(part) - length;
    // Long parts are a multiple of 16 elements, so that every chunk starts aligned in memory.
    let multiple = if most >= 4096 { 16 } else { 1 };
    let fewest = length.div_ceil(most);
    let even = (fewest..=2 * fewest).take(4096).map(|n| length.div_ceil(n).next_multiple_of(multiple));
    // Of all lengths whose padding is negligible, `min_by_key` keeps the first, which is the longest.
    std::iter::once(most / multiple * multiple)
        .chain(even.filter(|&part| part <= most))
        .min_by_key(|&part| padding(part).max(length / 2000))
        .unwrap_or(most)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunks(shape: &[u64], element_bytes: usize) -> Vec<u64> {
        automatic_chunks(shape, element_bytes, u64::MAX).to_vec()
    }

    #[test]
    fn fast_axes_stay_whole() {
        assert_eq!(chunks(&[512, 512, 512], 4), [1, 512, 512]);
        assert_eq!(chunks(&[1000, 1000, 1000], 8), [1, 125, 1000]);
        assert_eq!(chunks(&[1 << 30], 4), [1 << 18]);
        assert_eq!(chunks(&[5, 7], 8), [5, 7]);
    }

    #[test]
    fn chunks_grow_with_a_huge_dataset() {
        assert_eq!(volume(&chunks(&[8192, 8192, 16384], 4)) * 4, 16 * MIB);
    }

    #[test]
    fn any_shape_gets_chunks_within_the_limit_and_little_padding() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let ndim = random.usize(1..5);
            let shape: Vec<u64> = (0..ndim).map(|_| random.u64(1..1 << (36 / ndim))).collect();
            let limit = random.u64(16..4 * MIB);
            let chunk = automatic_chunks(&shape, 4, limit);
            assert!(volume(&chunk) * 4 <= limit, "{shape:?}: {chunk:?}");
            for (length, chunk) in shape.iter().zip(chunk) {
                assert!(chunk <= *length && length.next_multiple_of(chunk) <= length + length / 8 + 1);
            }
        }
    }
}
