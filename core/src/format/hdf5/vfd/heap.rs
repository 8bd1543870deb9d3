//! Checks a collection of HDF5's global heap before HDF5 parses it.
//!
//! The heap holds all data of variable length, such as strings and dimension lists, and has no checksum.
//! HDF5 steps through a collection by its objects' lengths, so it loops for ever on a length of zero.
//!
//! <https://support.hdfgroup.org/documentation/hdf5/latest/_f_m_t3.html#subsec_fmt3_infra_globalheap>

/// The signature and the version.
const START: &[u8] = b"GCOL\x01";
/// The size of HDF5's first read of a collection, which is that of the smallest one. A second read gets the
/// rest.
pub(crate) const FIRST_READ_BYTES: usize = 4096;
/// The size of a collection's header, and of each object's header. Both have a length at `LENGTH_OFFSET`.
const HEADER_BYTES: u64 = 16;
const LENGTH_OFFSET: usize = 8;
const ALIGNMENT: u64 = 8;

/// A collection that HDF5 has begun to read.
pub(crate) struct Collection {
    address: u64,
    /// The collection's size, according to its header.
    pub bytes: u64,
    /// The width of lengths in this file, which the superblock gives.
    length_bytes: usize,
}

fn length_in(header: &[u8], length_bytes: usize) -> u64 {
    let mut length = [0; 8];
    let width = length_bytes.min(length.len());
    length[..width].copy_from_slice(&header[LENGTH_OFFSET..][..width]);
    u64::from_le_bytes(length)
}

impl Collection {
    /// Recognises the first read of a collection by its bytes, since HDF5 tells a VFD only that it reads
    /// raw data.
    pub fn starting_with(address: u64, bytes: &[u8], length_bytes: usize) -> Option<Self> {
        let is_start = bytes.len() == FIRST_READ_BYTES && bytes.starts_with(START);
        is_start.then(|| Self { address, bytes: length_in(bytes, length_bytes), length_bytes })
    }

    fn damaged(&self, fault: &str) -> String {
        format!("the global heap at byte {}, which holds strings and dimension lists, {fault}", self.address)
    }

    /// Returns the whole collection if HDF5 can step through it. `start` is what HDF5 has read, and
    /// `read` fills a buffer from an address of the file, which has `file_bytes`.
    pub fn load(
        &self,
        start: &[u8],
        file_bytes: u64,
        read: impl FnOnce(u64, &mut [u8]) -> Result<(), String>,
    ) -> Result<Vec<u8>, String> {
        let has_rest = self.bytes > start.len() as u64;
        if self.bytes < start.len() as u64 || has_rest && self.address.saturating_add(self.bytes) > file_bytes
        {
            return Err(self.damaged("has an impossible size"));
        }
        let mut whole = Vec::new();
        crate::codec::decode::resize(&mut whole, self.bytes)?;
        let (first, rest) = whole.split_at_mut(start.len());
        first.copy_from_slice(start);
        if has_rest {
            read(self.address + start.len() as u64, rest)?;
        }
        self.visit_objects(&whole, |_, _| {})?;
        Ok(whole)
    }

    /// Passes the index and the bytes of each object in the `whole` collection to `visit`.
    pub fn visit_objects(&self, whole: &[u8], mut visit: impl FnMut(u16, &[u8])) -> Result<(), String> {
        let mut offset = HEADER_BYTES;
        // Space at the end that is too small for a header is free.
        while self.bytes - offset >= HEADER_BYTES {
            let header = &whole[offset as usize..];
            let index = u16::from_le_bytes([header[0], header[1]]);
            let length = length_in(header, self.length_bytes);
            // Object 0 is the free space, whose length includes its header.
            let span = match index {
                0 => length,
                _ => length.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT).saturating_add(HEADER_BYTES),
            };
            if span < HEADER_BYTES || span > self.bytes - offset {
                return Err(self.damaged(&format!("is damaged {offset} bytes from its start")));
            }
            if index != 0 {
                visit(index, &header[HEADER_BYTES as usize..][..length as usize]);
            }
            offset += span;
        }
        Ok(())
    }
}
