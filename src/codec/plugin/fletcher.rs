//! HDF5 filter 3: a chunk's bytes, and then their Fletcher-32.

pub(super) const BYTES: usize = 4;

/// HDF5's variant: big-endian words, and sums in which only nothing at all is 0.
pub(super) fn fletcher32(bytes: &[u8]) -> u32 {
    let reduce = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65535 + 1 };
    let (mut low, mut high) = (0, 0);
    for block in bytes.chunks(1 << 16) {
        for word in block.chunks(2) {
            low += u64::from(word[0]) << 8 | u64::from(word.get(1).copied().unwrap_or(0));
            high += low;
        }
        (low, high) = (reduce(low), reduce(high));
    }
    (high << 16 | low) as u32
}

/// What comes before the checksum, if that is right.
pub(crate) fn strip_fletcher32(stored: &[u8]) -> Result<&[u8], String> {
    let (bytes, &found) = stored.split_last_chunk::<BYTES>().ok_or("it is too short to have its checksum")?;
    let [a, b, c, d] = fletcher32(bytes).to_le_bytes();
    // HDF5 before 1.6.3 wrote the second form.
    if found != [a, b, c, d] && found != [b, a, d, c] {
        return Err("its Fletcher-32 checksum is wrong".into());
    }
    Ok(bytes)
}
