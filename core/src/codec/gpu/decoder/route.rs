//! The ways in which a chunk can be decoded, and which of them suits a chunk.

use super::content::{Form, HEAD_BYTES};
use crate::codec::Codec;
use crate::codec::decode::{Filter, Task};
use crate::codec::gpu::StoredContent;
use crate::cuda::abi::GW_BY_SEGMENTS;
use crate::cuda::{Gpu, ItemSizes};
use crate::storage::Stored;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DecodeRoute {
    /// The chunk is not compressed.
    Plain,
    /// Deflate that comes from our GPU encoder, judging by a sample chunk. It is decoded segment by segment.
    Segments,
    /// Any other deflate, which is decoded as one stream.
    Stream,
    /// The predictor's chunks. Their streams are decoded whole if a sample chunk is not from our GPU encoder.
    Predicted {
        by_segments: bool,
    },
    /// One frame for nvCOMP, which takes this much scratch space for a chunk.
    Frame {
        codec: Codec,
        scratch: u64,
    },
    /// Blocks for nvCOMP, of about this decoded size.
    Blocks {
        codec: Codec,
        block_bytes: u64,
    },
    Cpu,
}

/// Returns the first bytes of a chunk, with zeros after its end.
pub(super) fn read_head(stored: Stored<'_>) -> Option<[u8; HEAD_BYTES]> {
    let (mut head, size) = ([0; HEAD_BYTES], stored.size().min(HEAD_BYTES as u64));
    stored.part(0, size).read(&mut head[..size as usize]).ok().map(|()| head)
}

impl DecodeRoute {
    /// Chooses a route by the head of one chunk. Every chunk is examined again once it has been read.
    pub fn of(gpu: &Gpu, task: &Task<'_>) -> Option<Self> {
        let form = Form::of(task)?;
        let Some(filter) = form.compressor else { return Some(Self::Plain) };
        // nvCOMP may do anything on damaged input.
        let nvcomp = |codec: Codec| form.checksum.and_then(|_| codec.implementation().gpu().decompressor());
        if let Filter::Codec(codec) = *filter
            && let Some(block_bytes) = codec.implementation().gpu().block_bytes()
        {
            return nvcomp(codec).map(|_| Self::Blocks { codec, block_bytes });
        }
        let found = form.recognise(task, &read_head(task.stored)?)?;
        match found.content {
            StoredContent::Deflate { route: GW_BY_SEGMENTS, .. } => Some(Self::Segments),
            StoredContent::Deflate { .. } => Some(Self::Stream),
            StoredContent::Predicted { route, .. } => {
                Some(Self::Predicted { by_segments: route == GW_BY_SEGMENTS })
            }
            StoredContent::Frame(_) => {
                let bytes = task.bytes as usize;
                let sizes = ItemSizes { count: 1, largest: bytes, total: bytes };
                let scratch = nvcomp(found.codec)?.scratch_bytes(gpu, &gpu.stream, sizes).ok()?;
                Some(Self::Frame { codec: found.codec, scratch })
            }
            StoredContent::Plain | StoredContent::Blocks(_) => None,
        }
    }

    /// Returns the codec that nvCOMP decodes on this route.
    pub fn nvcomp_codec(self) -> Option<Codec> {
        match self {
            Self::Frame { codec, .. } | Self::Blocks { codec, .. } => Some(codec),
            Self::Plain | Self::Segments | Self::Stream | Self::Predicted { .. } | Self::Cpu => None,
        }
    }

    /// Returns the most streams that nvCOMP or `gw_inflate` gets for a chunk, and so decodes side by side.
    pub fn streams(self, task: &Task<'_>) -> u64 {
        if let Self::Blocks { block_bytes, .. } = self { task.bytes.div_ceil(block_bytes) } else { 1 }
    }

    pub fn is_serial(self) -> bool {
        matches!(self, Self::Stream | Self::Predicted { by_segments: false }) || self.nvcomp_codec().is_some()
    }

    /// Returns whether the chunks seem to come from our GPU encoder.
    pub fn is_by_segments(self) -> bool {
        matches!(self, Self::Segments | Self::Predicted { by_segments: true })
    }
}
