//! Filters and their pipelines: what has been done to a chunk's elements to store them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::filter_order::{FilterOrder, Step, Steps};
use crate::codec::properties::HDF5_FLETCHER32;
use crate::codec::stage::{ArrayStage, Shuffle};
use crate::codec::{Checked, Checksum, ChunkFormat, Codec};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// The byte shuffle, for elements of this many bytes.
    Shuffle(u32),
    /// One of our codecs, in the framing of its HDF5 filter.
    Codec(Codec),
    /// Deflate in gzip's framing.
    Gzip,
    /// LZ4 as numcodecs frames it: the decoded size in four bytes, and one block.
    Lz4Block,
    Blosc,
    Fletcher32,
    Crc32c,
    /// The name of a filter that we cannot undo.
    Lacking(String),
}

impl Filter {
    /// Returns the filter with this number in HDF5's registry and this first parameter, if we can undo it.
    pub fn from_hdf5(number: i32, parameter: u32) -> Option<Self> {
        const BLOSC: i32 = 32001;
        let is_it = |codec: &&Codec| codec.properties().hdf5.is_some_and(|filter| filter.number == number);
        match number {
            HDF5_FLETCHER32 => Some(Self::Fletcher32),
            BLOSC => Some(Self::Blosc),
            _ if number == Shuffle.hdf5_number() => Some(Self::Shuffle(parameter)),
            _ => Codec::STORED.iter().find(is_it).copied().map(Self::Codec),
        }
    }

    /// Returns the filter of the codec that Zarr and Blosc know by this name, if it is one of ours.
    pub fn from_zarr(name: &str) -> Option<Self> {
        let is_it = |codec: &&Codec| codec.blosc().is_some_and(|form| form.name == name);
        Codec::ALL.iter().find(is_it).copied().map(Self::Codec)
    }

    /// Returns the empty checksum, if the filter appends one.
    pub fn checksum(&self) -> Option<Checksum> {
        match self {
            Self::Fletcher32 => Some(Checksum::FLETCHER32),
            Self::Crc32c => Some(Checksum::CRC32C),
            _ => None,
        }
    }

    /// Returns the number of bytes that the filter adds, if that does not depend on the values.
    fn growth(&self) -> Option<u64> {
        match self {
            Self::Shuffle(_) => Some(0),
            _ => self.checksum().map(|_| Checksum::BYTES as u64),
        }
    }

    pub fn compresses(&self) -> bool {
        self.growth().is_none()
    }
}

impl Codec {
    /// Returns the codec that compresses as these filters do, in any framing, if there is one.
    pub(crate) fn of_filters<'f>(filters: impl Iterator<Item = &'f Filter>) -> Option<Self> {
        match filters.filter(|filter| filter.compresses()).collect::<Vec<_>>()[..] {
            [] => Some(Self::None),
            [Filter::Codec(codec)] => Some(*codec),
            [Filter::Gzip] => Some(Self::Deflate),
            [Filter::Lz4Block] => Some(Self::Lz4),
            _ => None,
        }
    }
}

impl ChunkFormat {
    /// Returns this format for an HDF5 dataset that has `filters`, if the encoders can apply them. They can
    /// apply deflate with or without the shuffle and Fletcher-32, in any order, and the predictor alone or
    /// followed by Fletcher-32. A shuffle must be for this format's element size.
    pub fn with_filters(self, filters: &[Filter]) -> Option<Self> {
        let steps = |filters: &[Filter]| {
            let mut steps = Steps::NONE;
            for (index, filter) in filters.iter().enumerate() {
                *steps.0.get_mut(index)? = Some(match *filter {
                    Filter::Shuffle(size) if size as usize == self.element_bytes => Step::Shuffle,
                    Filter::Fletcher32 => Step::Fletcher32,
                    _ => return None,
                });
            }
            Some(steps)
        };
        let place = filters.iter().position(Filter::compresses)?;
        let (before, after) = (steps(&filters[..place])?, steps(&filters[place + 1..])?);
        let (codec, usual) = match filters[place] {
            Filter::Codec(Codec::Deflate) => (Codec::Deflate, Steps::SHUFFLE),
            Filter::Codec(Codec::Predictor) if before == Steps::NONE && !after.has(Step::Shuffle) => {
                (Codec::Predictor, Steps::NONE)
            }
            _ => return None,
        };
        let has_repeats = (1..filters.len()).any(|index| filters[..index].contains(&filters[index]));
        let order = (before != usual || after != Steps::NONE).then_some(FilterOrder { before, after });
        (!has_repeats).then_some(Self { codec, order, ..self })
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Shuffle(_) => "shuffle",
            Self::Codec(codec) => codec.name(),
            Self::Gzip => "gzip",
            Self::Lz4Block => "lz4",
            Self::Blosc => "blosc",
            Self::Fletcher32 => "fletcher32",
            Self::Crc32c => "crc32c",
            Self::Lacking(name) => name,
        })
    }
}

/// The filters and the type of a dataset's chunks. Each chunk has a *mask*, whose bit i says that filter
/// i was skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilterPipeline {
    /// The filters, in the order in which the writer applied them.
    pub filters: Vec<Filter>,
    pub element_bytes: usize,
    /// The size of each number if the numbers are big-endian, and otherwise 0.
    pub swap: usize,
    /// Whether gpuwrite has made the dataset, so that more is known of its chunks than readers check.
    pub ours: bool,
}

impl FilterPipeline {
    /// Returns the pipeline of elements that are stored as they are.
    pub fn unfiltered(element_bytes: usize) -> Self {
        Self { element_bytes, ..Self::default() }
    }

    /// Returns the pipeline of the chunks that our encoders make, which is also their pipeline in HDF5.
    pub fn of_encoder(format: &ChunkFormat) -> Self {
        let element_bytes = format.element_bytes;
        let filter_of = |step| match step {
            Step::Shuffle => Filter::Shuffle(element_bytes as u32),
            Step::Fletcher32 => Filter::Fletcher32,
        };
        let filters = match format.order {
            Some(FilterOrder { before, after }) => {
                let codec = Filter::Codec(format.codec);
                before.iter().map(filter_of).chain([codec]).chain(after.iter().map(filter_of)).collect()
            }
            None => {
                let numbers = format.codec.hdf5_filters().into_iter().map(|filter| filter.number);
                numbers.filter_map(|number| Filter::from_hdf5(number, element_bytes as u32)).collect()
            }
        };
        Self { filters, element_bytes, swap: 0, ours: true }
    }

    /// Returns the filters that were applied to a chunk, each with its index in the pipeline.
    pub fn places(&self, mask: u32) -> impl DoubleEndedIterator<Item = (usize, &Filter)> {
        self.filters.iter().enumerate().filter(move |(place, _)| mask >> (place % 32) & 1 == 0)
    }

    pub fn applied(&self, mask: u32) -> impl DoubleEndedIterator<Item = &Filter> {
        self.places(mask).map(|(_, filter)| filter)
    }

    /// Returns the last filter that was applied to a chunk and that we cannot undo.
    pub fn lacking(&self, mask: u32) -> Option<(usize, &Filter)> {
        self.places(mask).rfind(|(_, filter)| matches!(filter, Filter::Lacking(_)))
    }

    /// Returns the size of a chunk of `bytes` after the first `count` filters, if that does not depend on the
    /// values.
    pub fn size_after(&self, mask: u32, count: usize, bytes: u64) -> Option<u64> {
        let mut earlier = self.places(mask).take_while(|&(place, _)| place < count);
        earlier.try_fold(bytes, |bytes, (_, filter)| Some(bytes.saturating_add(filter.growth()?)))
    }

    /// Returns the most that a chunk of `bytes` can take after any filter. No codec doubles its input.
    pub fn bound(bytes: u64) -> u64 {
        bytes.saturating_mul(2).saturating_add(1 << 16)
    }

    /// Checks a chunk's stored size before the chunk is read, so that a damaged size is never allocated.
    pub fn check_size(&self, mask: u32, size: u64, bytes: u64) -> Checked {
        match self.size_after(mask, self.filters.len(), bytes) {
            Some(expected) if size != expected => {
                Err(format!("it is stored in {size} bytes, not {expected}"))
            }
            None if size > Self::bound(bytes) => {
                Err(format!("it is stored in {size} bytes, far more than its values take"))
            }
            _ => Ok(()),
        }
    }

    /// Returns the index of the first applied filter, if it is a shuffle that leaves each byte of the
    /// elements in a plane of its own.
    pub(super) fn place_of_planes(&self, mask: u32) -> Option<usize> {
        let first = self.places(mask).next();
        first.filter(|first| *first.1 == Filter::Shuffle(self.element_bytes as u32)).map(|first| first.0)
    }
}
