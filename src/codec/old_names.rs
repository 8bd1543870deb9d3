//! Names that go once their last users have moved on.

#![allow(non_upper_case_globals, dead_code)]

use std::ops::RangeInclusive;

use super::Codec;
use super::decode::Filter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Plugin {
    Zstd,
    Lz4,
}

impl Filter {
    pub const Deflate: Self = Self::Codec(Codec::Deflate);
    pub const Zstd: Self = Self::Codec(Codec::Zstd);
    pub const Lz4: Self = Self::Codec(Codec::Lz4);
}

pub(crate) fn undo_filter(
    filter: &Filter,
    input: &[u8],
    sizes: RangeInclusive<u64>,
    output: &mut Vec<u8>,
) -> super::Checked<Option<usize>> {
    filter.undo(input, &sizes, output)
}

impl Codec {
    pub(crate) fn plugin(self) -> Option<Plugin> {
        Plugin::ALL.into_iter().find(|plugin| plugin.codec() == self)
    }
}

impl Plugin {
    pub const ALL: [Self; 2] = [Self::Zstd, Self::Lz4];
    pub const MOST_BYTES: u64 = i32::MAX as u64;
    pub fn codec(self) -> Codec {
        if self == Self::Zstd { Codec::Zstd } else { Codec::Lz4 }
    }
    pub fn number(self) -> i32 {
        self.codec().hdf5_filters()[1].number
    }
    pub fn with_number(number: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|plugin| plugin.number() == number)
    }
    pub fn parameter(self) -> u32 {
        self.codec().hdf5_filters()[1].parameters[0]
    }
    pub fn automatic_limit(self, most: u64, total: u64) -> u64 {
        self.codec().automatic_limit(most, total)
    }
    pub fn bound(self, bytes: u64) -> u64 {
        self.codec().implementation().bound(bytes, 1)
    }
    pub fn compress(self, bytes: &[u8], stream: &mut [u8]) -> crate::Result<usize> {
        self.codec().implementation().compressor(super::Effort::Normal)(bytes, stream)
    }
    pub fn decompress(self, stream: &[u8], _: Option<u64>) -> Result<Vec<u8>, ()> {
        self.codec().run_plugin(stream, true).ok_or(())
    }
}

impl std::fmt::Display for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.codec().name())
    }
}
