//! The facts about a codec that the rest of the library needs: its names, its limits, and the filters that
//! stand for it in HDF5 and in Zarr.

use super::stage::ArrayStage;
use super::{ChunkFormat, Codec};
use crate::cuda::abi::GW_PREDICTOR_VERSION;
use crate::error::{Error, Result};

/// The number of HDF5's Fletcher-32 filter.
pub(super) const HDF5_FLETCHER32: i32 = 3;

pub(super) struct Properties {
    /// The name in configs, on the command line, in Python and in reports.
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// Whether the codec follows [`Effort`](super::Effort).
    pub has_effort: bool,
    /// The stage that rearranges a chunk before the codec gets it.
    pub stage: Option<&'static dyn ArrayStage>,
    /// The codec's own filter in HDF5. A codec without one does not compress.
    pub hdf5: Option<Hdf5Filter>,
    /// Whether a Fletcher-32 follows the stream, which has no checksum that readers would check.
    pub has_fletcher32: bool,
    pub zarr: InZarr,
    /// Whether an encoder must be prepared before it gets such chunks, which can fail on some ranks.
    pub must_be_prepared: bool,
    pub most_chunk_bytes: u64,
    /// The function that lowers the size limit for automatic chunks, given that limit and the dataset's size.
    /// Only a codec that is fast on many small chunks has one.
    pub automatic_limit: Option<fn(u64, u64) -> u64>,
}

/// An entry of an HDF5 filter pipeline.
#[derive(Clone, Copy)]
pub(crate) struct Hdf5Filter {
    /// The filter's number in HDF5's registry.
    pub number: i32,
    /// The function that gives the parameters that the file records, which only encoders use.
    pub parameters: fn(&ChunkFormat) -> Vec<u32>,
    pub is_mandatory: bool,
}

/// The way in which Zarr stores a codec's chunks.
pub(super) enum InZarr {
    Plain,
    Blosc(BloscForm),
    /// The chunks are the same bytes as in HDF5, under a Zarr codec of this name that takes the array itself.
    Own(&'static str),
    /// Zarr cannot hold the chunks. The text completes "Zarr, ...".
    Refused(&'static str),
}

/// A Zarr codec of gpuwrite's own, which turns an array into bytes.
#[derive(Clone, Copy)]
pub(crate) struct OwnZarrCodec {
    pub name: &'static str,
    /// The only version of the codec's format that gpuwrite knows.
    pub version: u32,
}

/// The framing of a codec's stream as a Blosc chunk of one block.
pub(crate) struct BloscForm {
    /// The compressor's name, in Blosc's settings and as a Zarr codec of its own.
    pub name: &'static str,
    /// The compressor's bits in the flags of Blosc's header.
    pub flags: u8,
    /// Whether a CRC-32C follows the Blosc chunk.
    pub has_crc32c: bool,
    pub lengthening: Lengthening,
}

/// A change that makes a stream longer and leaves its meaning. Blosc needs one for a stream that is exactly
/// as long as its block, which it would take for uncompressed bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lengthening {
    /// The bytes that replace the stream's first `replaced` bytes.
    pub start: &'static [u8],
    pub replaced: usize,
    /// The bytes that are appended.
    pub end: &'static [u8],
}

impl Codec {
    pub(super) fn properties(self) -> &'static Properties {
        self.implementation().properties()
    }

    /// Returns the codec's name, as a config gives it.
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    /// Returns the other names that a config may give, such as `gzip` for deflate.
    pub fn aliases(self) -> &'static [&'static str] {
        self.properties().aliases
    }

    /// Returns every name and alias, each with its codec.
    pub fn names() -> Vec<(&'static str, Self)> {
        let mut names = Vec::new();
        for &codec in Self::ALL {
            names.push((codec.name(), codec));
            names.extend(codec.aliases().iter().map(|&alias| (alias, codec)));
        }
        names
    }

    /// Returns the codec with this name or alias, in lower case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|codec| codec.name() == name || codec.aliases().contains(&name))
    }

    /// Returns whether the codec compresses at all.
    pub fn compresses(self) -> bool {
        self.properties().hdf5.is_some()
    }

    /// Returns whether [`Effort`](crate::Effort) makes a difference to the codec.
    pub fn has_effort(self) -> bool {
        self.properties().has_effort
    }

    pub(crate) fn stage(self) -> Option<&'static dyn ArrayStage> {
        self.properties().stage
    }

    pub(crate) fn has_fletcher32(self) -> bool {
        self.properties().has_fletcher32
    }

    pub(crate) fn must_be_prepared(self) -> bool {
        self.properties().must_be_prepared
    }

    pub(crate) fn most_chunk_bytes(self) -> u64 {
        self.properties().most_chunk_bytes
    }

    #[doc(hidden)]
    pub fn prefers_small_chunks(self) -> bool {
        self.properties().automatic_limit.is_some()
    }

    /// Returns whether the codec predicts values from their neighbours, so that its chunks should be near cubes.
    #[doc(hidden)]
    pub fn predicts(self) -> bool {
        self == Self::Predictor
    }

    /// Returns the size limit for automatic chunks in a dataset of `total` bytes, where the memory allows
    /// `most`.
    pub(crate) fn automatic_limit(self, most: u64, total: u64) -> u64 {
        // Beside a predicted chunk's output, the memory holds its symbols, its escapes and their byte planes.
        let most = if self.predicts() { most / 3 } else { most };
        self.properties().automatic_limit.map_or(most, |limit| limit(most, total))
    }

    /// Returns the filter pipeline of an HDF5 dataset that has this codec.
    pub(crate) fn hdf5_filters(self) -> Vec<Hdf5Filter> {
        let fletcher32 =
            Hdf5Filter { number: HDF5_FLETCHER32, parameters: |_| Vec::new(), is_mandatory: true };
        let stage = self.stage().map(|stage| Hdf5Filter {
            number: stage.hdf5_number(),
            parameters: |_| Vec::new(),
            is_mandatory: false,
        });
        [stage, self.properties().hdf5, self.has_fletcher32().then_some(fletcher32)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Returns the codec whose HDF5 pipeline has exactly the filters with these numbers.
    pub(crate) fn with_hdf5_filters(numbers: &[i32]) -> Option<Self> {
        let has_them = |codec: &Self| codec.hdf5_filters().iter().map(|filter| &filter.number).eq(numbers);
        Self::STORED.iter().copied().find(has_them)
    }

    /// Returns the codecs that HDF5 lacks, each after its filter's number.
    pub(crate) fn hdf5_plugins() -> impl Iterator<Item = (i32, Self)> {
        /// HDF5 keeps the lower numbers for its own filters.
        const FIRST_PLUGIN: i32 = 256;
        let numbered =
            Self::STORED.iter().filter_map(|&codec| Some((codec.properties().hdf5?.number, codec)));
        numbered.filter(|&(number, _)| number >= FIRST_PLUGIN)
    }

    /// Returns the name that an HDF5 file records with the codec's filter.
    pub(crate) fn name_in_hdf5(self) -> &'static str {
        self.implementation().name_in_hdf5()
    }

    /// Describes the filters of an HDF5 dataset, for people to read.
    pub(crate) fn describe_in_hdf5(self) -> String {
        if !self.compresses() {
            return "not compressed".into();
        }
        if self.predicts() {
            return format!("{} + {}", self.name(), Self::Deflate.name());
        }
        let stage = self.stage().map(|stage| format!("{} + ", stage.name())).unwrap_or_default();
        format!("{stage}{}{}", self.name(), if self.has_fletcher32() { " + fletcher32" } else { "" })
    }

    /// Returns the framing of the codec's streams in Zarr, unless its chunks are stored as they are.
    pub(crate) fn blosc(self) -> Option<&'static BloscForm> {
        match &self.properties().zarr {
            InZarr::Blosc(form) => Some(form),
            InZarr::Plain | InZarr::Own(_) | InZarr::Refused(_) => None,
        }
    }

    /// Returns the Zarr codec of the codec's chunks, if Zarr has them as HDF5 does.
    pub(crate) fn own_in_zarr(self) -> Option<OwnZarrCodec> {
        let InZarr::Own(name) = self.properties().zarr else { return None };
        Some(OwnZarrCodec { name, version: GW_PREDICTOR_VERSION })
    }

    /// Returns the codec that has its own Zarr codec of this name, with that Zarr codec.
    pub(crate) fn with_own_zarr_name(name: &str) -> Option<(Self, OwnZarrCodec)> {
        let mut owners = Self::STORED.iter().filter_map(|&codec| Some((codec, codec.own_in_zarr()?)));
        owners.find(|(_, own)| own.name == name)
    }

    /// Fails if Zarr cannot hold the codec's chunks.
    pub(crate) fn check_zarr(self) -> Result<()> {
        let InZarr::Refused(why) = self.properties().zarr else { return Ok(()) };
        let others = Self::ALL.iter().filter(|codec| !matches!(codec.properties().zarr, InZarr::Refused(_)));
        let mut others: Vec<String> = others.map(|codec| format!("{:?}", codec.name())).collect();
        let last = others.pop().unwrap_or_default();
        Err(Error::invalid(format!(
            "codec {:?} is not written to Zarr, {why}; use {} or {last}",
            self.name(),
            others.join(", ")
        )))
    }

    /// Describes the codecs of a Zarr array, for people to read.
    pub(crate) fn describe_in_zarr(self) -> String {
        let Some(form) = self.blosc() else { return self.describe_in_hdf5() };
        format!("blosc with shuffle + {}{}", self.name(), if form.has_crc32c { ", crc32c" } else { "" })
    }
}

impl ChunkFormat {
    /// Returns the name of the values' lattice, which a file records for other programs' encoders.
    pub(crate) fn lattice_hint(&self) -> Option<i32> {
        self.lattice()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::decode::Filter;

    #[test]
    fn each_name_and_pipeline_leads_back_to_its_codec() {
        for (name, codec) in Codec::names() {
            assert_eq!(Codec::from_name(name), Some(codec));
            assert_eq!(serde_json::to_value(codec).unwrap(), codec.name());
            let numbers: Vec<i32> = codec.hdf5_filters().iter().map(|filter| filter.number).collect();
            assert_eq!(Codec::with_hdf5_filters(&numbers), Some(codec));
            if let Some(form) = codec.blosc() {
                assert_eq!(Filter::from_zarr(form.name), Some(Filter::Codec(codec)));
            }
        }
    }
}
