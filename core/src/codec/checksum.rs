//! The checksums that follow a chunk's bytes, and the one inside a zlib stream.

use super::Checked;

/// A checksum of the bytes so far. In a file it follows the bytes, little-endian.
#[derive(Clone, Copy)]
pub enum Checksum {
    /// The two sums of HDF5's variant of Fletcher-32, in which words are big-endian, and a sum is 0 only if
    /// every word was 0.
    Fletcher32 {
        low: u64,
        high: u64,
    },
    Crc32c(u32),
}

impl Checksum {
    pub const BYTES: usize = 4;
    pub const FLETCHER32: Self = Self::Fletcher32 { low: 0, high: 0 };
    pub const CRC32C: Self = Self::Crc32c(0);

    /// Returns the checksum with `bytes` added. Only the last call may pass an odd number of bytes.
    #[must_use]
    pub fn and(self, bytes: &[u8]) -> Self {
        let (mut low, mut high) = match self {
            Self::Crc32c(sum) => return Self::Crc32c(crc32c::crc32c_append(sum, bytes)),
            Self::Fletcher32 { low, high } => (low, high),
        };
        let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
        for block in bytes.chunks(1 << 16) {
            let (words, odd) = block.as_chunks::<2>();
            for word in words.iter().copied().chain(odd.iter().map(|&byte| [byte, 0])) {
                // Neither sum can wrap within a block.
                low = low.wrapping_add(u16::from_be_bytes(word).into());
                high = high.wrapping_add(low);
            }
            (low, high) = (reduce(low), reduce(high));
        }
        Self::Fletcher32 { low, high }
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        match self {
            Self::Fletcher32 { low, high } => ((high << 16 | low) as u32).to_le_bytes(),
            Self::Crc32c(sum) => sum.to_le_bytes(),
        }
    }

    /// Writes the checksum of the first `size` bytes of `buffer` after them, and returns the size with it.
    pub fn append(self, buffer: &mut [u8], size: usize) -> usize {
        let checksum = self.and(&buffer[..size]).to_bytes();
        buffer[size..][..Self::BYTES].copy_from_slice(&checksum);
        size + Self::BYTES
    }

    pub fn check(self, found: [u8; Self::BYTES]) -> Checked {
        let [a, b, c, d] = self.to_bytes();
        match self {
            _ if found == [a, b, c, d] => Ok(()),
            // HDF5 before 1.6.3 wrote this form.
            Self::Fletcher32 { .. } if found == [b, a, d, c] => Ok(()),
            Self::Fletcher32 { .. } => Err("its Fletcher-32 checksum is wrong".into()),
            Self::Crc32c(_) => Err("its CRC-32C checksum is wrong".into()),
        }
    }

    /// Splits stored bytes into the data and the checksum after it.
    pub fn split(stored: &[u8]) -> Checked<(&[u8], [u8; Self::BYTES])> {
        let (bytes, &found) = stored.split_last_chunk().ok_or("it is too short to have its checksum")?;
        Ok((bytes, found))
    }

    /// Checks the checksum at the end of `stored`, and returns the bytes before it.
    pub fn strip(self, stored: &[u8]) -> Checked<&[u8]> {
        let (bytes, found) = Self::split(stored)?;
        self.and(bytes).check(found).map(|()| bytes)
    }
}

/// The Adler-32 of some bytes, and the number of those bytes.
#[derive(Clone, Copy)]
pub(crate) struct Adler(u32, u64);

impl Adler {
    pub fn of(bytes: &[u8]) -> Self {
        Self(libdeflater::adler32(bytes), bytes.len() as u64)
    }

    /// Returns the checksum of the bytes of `self` followed by those of `next`.
    #[must_use]
    pub fn and(self, next: Self) -> Self {
        const MODULUS: u64 = 65_521;
        let halves = |sums: u32| (u64::from(sums & 0xffff), u64::from(sums >> 16));
        let ((low, high), (next_low, next_high)) = (halves(self.0), halves(next.0));
        // The low sum of `next` started from 1, but in the joined stream it starts from `low`.
        let head_start = (low + MODULUS - 1) % MODULUS;
        let (low, high) = (head_start + next_low, high + next_high + head_start * (next.1 % MODULUS));
        Self((((high % MODULUS) << 16) | (low % MODULUS)) as u32, self.1 + next.1)
    }

    pub fn sum(self) -> u32 {
        self.0
    }
}
