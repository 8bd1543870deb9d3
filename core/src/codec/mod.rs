//! Encodes chunks to bytes and decodes them again, on the GPU or on the CPU. This module opens no files, and
//! knows nothing of ranks.
//!
//! A chunk is rounded and summed, rearranged by a `stage` that sees its shape and type, compressed by a byte
//! codec, and perhaps followed by a `checksum`.
//!
//! - This file lists the codecs. `byte_codec` has the trait that `deflate`, `predictor`, `zstd`, `lz4`
//!   and `none` implement, and `properties` answers what the rest of the library asks about a codec.
//! - `chunk_format` describes a dataset's chunks, and `filter_order` the pipelines that other programs choose.
//!   `budget` divides the working memory.
//! - `rounding`, `guard` and `statistics` say what is done to the numbers, and `numbers` has the kernels do
//!   it. `range` finds the range of the values, and `bounds` the bound that is a share of it.
//! - `encoder` has the interface of the two encoders, which are `cpu` and `gpu`.
//! - `decode` undoes filters on the CPU, and `gpu::decoder` on the GPU. `decoders` holds both for reads, and
//!   `verifier` uses both to check chunks.
//! - `processor` is the GPU or the threads that all this runs on, and `zlib` wraps the C library.

mod bounds;
mod budget;
mod byte_codec;
mod checksum;
mod chunk_format;
pub(crate) mod cpu;
pub mod decode;
mod decoders;
mod deflate;
mod encoder;
mod filter_order;
mod gpu;
mod guard;
mod lz4;
mod none;
#[allow(unsafe_code)]
mod numbers;
mod predictor;
mod processor;
mod properties;
#[allow(unsafe_code)]
mod range;
mod rounding;
mod stage;
mod statistics;
mod verifier;
#[allow(unsafe_code)]
mod zlib;
mod zstd;

use serde::{Deserialize, Serialize};

pub use self::budget::Budget;
use self::byte_codec::ByteCodec;
pub(crate) use self::byte_codec::Joiner;
pub(crate) use self::checksum::{Adler, Checksum};
pub use self::chunk_format::ChunkFormat;
pub use self::cpu::encode_fill;
pub(crate) use self::cpu::{CpuEncoder, decode};
pub(crate) use self::decoders::{Decoders, Delivery};
pub use self::encoder::ChunkSource;
pub use self::encoder::Encoder;
pub(crate) use self::encoder::Encoding;
pub use self::encoder::{Part, Payload};
pub use self::filter_order::FilterOrder;
pub(crate) use self::gpu::GpuEncoder;
pub use self::guard::Guard;
pub use self::processor::Processor;
pub use self::processor::start_threads;
pub use self::range::{NETCDF_DEFAULT_FILL, ValueRange};
pub use self::rounding::Rounding;
pub(crate) use self::rounding::real_numbers;
pub use self::statistics::Statistics;
pub use self::statistics::Summary;
pub use self::verifier::ChunkToVerify;
pub use self::verifier::Verifier;
pub use crate::buffer::{PackPiece, PackedArray};

/// A result whose error says what is wrong with a chunk, in a clause such as "its checksum is wrong".
pub type Checked<T = ()> = Result<T, String>;

/// How chunks are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Codec {
    /// HDF5's shuffle and deflate filters, which every reader has.
    #[default]
    Deflate,
    /// No compression.
    None,
    /// Shuffle, Zstandard (HDF5 filter 32015) and Fletcher-32. Readers need a plugin, such as `hdf5plugin`.
    /// Encoding on a GPU needs nvCOMP, which takes over 1 GiB of the working memory on a large GPU.
    Zstd,
    /// Shuffle, LZ4 (HDF5 filter 32004) and Fletcher-32. Readers need a plugin, and encoding on a GPU needs
    /// nvCOMP.
    Lz4,
    /// Deflate behind the predictor. Users choose it with a setting of its own, and not as a codec.
    #[doc(hidden)]
    Predictor,
}

impl Codec {
    /// Every codec, in the order in which to list them for a user.
    pub const ALL: &[Self] = &[Self::Deflate, Self::Zstd, Self::Lz4, Self::None];

    /// Every codec that a stored dataset can have.
    pub(crate) const STORED: &[Self] = &[Self::Deflate, Self::Zstd, Self::Lz4, Self::None, Self::Predictor];

    fn implementation(self) -> &'static dyn ByteCodec {
        match self {
            Self::Deflate => &deflate::Deflate,
            Self::None => &none::Uncompressed,
            Self::Zstd => &zstd::Zstd,
            Self::Lz4 => &lz4::Lz4,
            Self::Predictor => &predictor::Predictor,
        }
    }
}

/// How hard [`Codec::Deflate`] tries. Any reader opens the result of either effort, and the file does not
/// record which was used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effort {
    /// Files of about the size that zlib's level 4 makes. A GPU finds runs, but no other repeats.
    #[default]
    Normal,
    /// Files of about the size that zlib's level 9 makes. Encoding takes several times as long, and so
    /// does decoding on a GPU.
    High,
}
