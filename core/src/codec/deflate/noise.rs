//! Deflate on the CPU that does not try to compress noise. The low bytes of floats, which the shuffle puts
//! first, are often random. libdeflate would store them uncompressed too, but only after its slowest search
//! for matches.

use libdeflater::Compressor;

use super::HEAD;
use crate::error::{Error, Result};

/// The most bytes that a stored (uncompressed) deflate block holds.
const PIECE: usize = u16::MAX as usize;
/// The least entropy of noise, in bits per byte. A Huffman code could save under 1% of such bytes.
const LEAST_BITS: f64 = 7.93;
/// The byte at which repeats are looked for. It stands at one place in 256 of anything that may be noise.
const ANCHOR: u8 = 0xa7;
/// The most repeats in a piece of noise. Each stands for 256 bytes, so together they are under 1% of a piece.
const MOST_REPEATS: usize = 2;

fn entropy(piece: &[u8]) -> f64 {
    let mut counts = [0u32; 256];
    piece.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    let shares =
        counts.iter().filter(|&&count| count > 0).map(|&count| f64::from(count) / piece.len() as f64);
    -shares.map(|share| share * share.log2()).sum::<f64>()
}

/// Counts the anchors that are followed by the same three bytes as an earlier anchor.
fn repeats(piece: &[u8]) -> usize {
    let mut words: Vec<&[u8; 4]> =
        memchr::memchr_iter(ANCHOR, piece).filter_map(|at| piece[at..].first_chunk()).collect();
    words.sort_unstable();
    words.windows(2).filter(|pair| pair[0] == pair[1]).count()
}

fn is_noise(piece: &[u8]) -> bool {
    entropy(piece) >= LEAST_BITS && repeats(piece) <= MOST_REPEATS
}

/// Writes `planes` as a zlib stream, and returns the stream's size. Only noise at the start is stored without
/// a try, since libdeflate ends every stream that it makes.
pub(super) fn compress(compressor: &mut Compressor, planes: &[u8], stream: &mut [u8]) -> Result<usize> {
    let (mut size, mut rest) = (HEAD.len(), planes);
    stream[..size].copy_from_slice(&HEAD);
    for piece in planes.chunks_exact(PIECE).take_while(|piece| is_noise(piece)) {
        // The header says that the block is stored and not final, and gives its length and the length's
        // complement.
        for part in [&[0, 0xff, 0xff, 0, 0], piece] {
            stream[size..][..part.len()].copy_from_slice(part);
            size += part.len();
        }
        rest = &rest[PIECE..];
    }
    size += compressor.deflate_compress(rest, &mut stream[size..]).map_err(Error::internal)?;
    stream[size..][..4].copy_from_slice(&libdeflater::adler32(planes).to_be_bytes());
    Ok(size + 4)
}

#[cfg(test)]
mod tests {
    use libdeflater::{CompressionLvl, Decompressor};

    use super::*;
    use crate::codec::deflate::cpu_bound;

    fn noise(bytes: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(bytes as u64);
        (0..bytes).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn random_bytes_are_noise() {
        assert!(noise(50 * PIECE).chunks(PIECE).all(is_noise));
    }

    #[test]
    fn streams_inflate_and_are_within_a_hundredth_of_libdeflates_own() {
        let mut cases: Vec<Vec<u8>> = [1, PIECE - 1, PIECE, PIECE + 1, 3 * PIECE].map(noise).into();
        for period in [100, 1000, 4000, 30_000] {
            cases.push(noise(period).repeat(4 * PIECE / period));
        }
        cases.push(noise(PIECE).iter().flat_map(|&byte| [byte; 8]).collect());
        cases.push(noise(2 * PIECE).chunks(64).flat_map(|row| row.repeat(2)).collect());
        cases.push(noise(3 * PIECE).iter().map(|byte| byte | 1).collect());
        cases.push([noise(2 * PIECE + 9), vec![0; PIECE], noise(PIECE)].concat());

        let mut compressor = Compressor::new(CompressionLvl::new(1).unwrap());
        for (index, planes) in cases.iter().enumerate() {
            let mut stream = vec![0; cpu_bound(planes.len() as u64) as usize];
            let plain = compressor.zlib_compress(planes, &mut stream).unwrap();
            let size = compress(&mut compressor, planes, &mut stream).unwrap();
            assert!(size <= plain + plain / 100, "case {index}: {size} against {plain}");
            let mut found = vec![0; planes.len()];
            assert_eq!(Decompressor::new().zlib_decompress(&stream[..size], &mut found), Ok(planes.len()));
            assert!(found == *planes, "case {index}");
        }
    }
}
