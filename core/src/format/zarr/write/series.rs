//! A series: an array with one number for each step, which rank 0 keeps whole in memory.

use crate::format::zarr::array::SERIES_CHUNK;
use crate::format::zarr::key;

pub(super) struct Series {
    pub fill: Vec<u8>,
    pub values: Vec<u8>,
}

impl Series {
    /// Returns the value at `step`, or zeros past the end. The series must have 8-byte elements.
    pub fn get(&self, step: u64) -> [u8; 8] {
        self.values.as_chunks().0.get(step as usize).copied().unwrap_or_default()
    }

    pub fn set_length(&mut self, length: u64) {
        let bytes = length as usize * self.fill.len();
        self.values.truncate(bytes);
        self.values.extend(self.fill.iter().cycle().take(bytes - self.values.len()));
    }

    pub fn set_last(&mut self, value: &[u8]) {
        self.values.truncate(self.values.len().saturating_sub(value.len()));
        self.values.extend(value);
    }

    /// Returns the key and the bytes of the chunk that contains `step`.
    pub fn chunk(&self, step: u64) -> (String, Vec<u8>) {
        let number = step / SERIES_CHUNK;
        let bytes = SERIES_CHUNK as usize * self.fill.len();
        let values = self.values[number as usize * bytes..].iter().chain(self.fill.iter().cycle());
        (key([number]), values.take(bytes).copied().collect())
    }
}
