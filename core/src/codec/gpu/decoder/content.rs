//! Finds the compressed streams in a stored chunk. Whatever looks unusual is left to the CPU.

use crate::codec::decode::{Filter, Task, read_blosc_head};
use crate::codec::gpu::StoredContent;
use crate::codec::{Checksum, Codec};
use crate::cuda::abi::GW_AS_GZIP;

/// The size of a chunk's head, which is enough for Blosc's or the predictor's header and then a stream's header.
pub(super) const HEAD_BYTES: usize = 112;

/// A stored chunk that the GPU can decode.
pub(super) struct Recognised {
    pub content: StoredContent,
    pub codec: Codec,
    /// Whether the content decodes to byte planes.
    pub in_planes: bool,
}

/// A chunk's filters, in the one order that the GPU undoes: shuffle, compressor, checksum. Each is optional.
#[derive(Clone, Copy)]
pub(super) struct Form<'a> {
    is_shuffled: bool,
    pub compressor: Option<&'a Filter>,
    pub checksum: Option<Checksum>,
}

impl<'a> Form<'a> {
    pub fn of(task: &Task<'a>) -> Option<Self> {
        let mut filters = task.pipeline.applied(task.mask).peekable();
        let is_shuffled = filters.next_if_eq(&&Filter::Shuffle(task.pipeline.element_bytes as u32)).is_some();
        let compressor =
            filters.next_if(|filter| matches!(filter, Filter::Codec(_) | Filter::Gzip | Filter::Blosc));
        let checksum = filters.next_if(|filter| filter.checksum().is_some()).and_then(Filter::checksum);
        let is_known = filters.next().is_none() && !(is_shuffled && compressor == Some(&Filter::Blosc));
        is_known.then_some(Self { is_shuffled, compressor, checksum })
    }

    /// Looks into a chunk. `head` is the chunk's first bytes; for a codec with blocks it must be the whole
    /// chunk.
    pub fn recognise(self, task: &Task<'_>, head: &[u8]) -> Option<Recognised> {
        const GZIP_WITHOUT_OPTIONS: [u8; 4] = [0x1f, 0x8b, 8, 0];
        let size = task.stored.size().checked_sub(self.checksum.map_or(0, |_| Checksum::BYTES as u64))?;
        let head = &head[..head.len().min(size as usize)];
        let in_planes = self.is_shuffled;
        let of_codec = |codec: Codec, start: usize, in_planes| {
            let content =
                codec.implementation().gpu().content(&head[start..], start as u64..size, task.bytes)?;
            Some(Recognised { content, codec, in_planes })
        };
        match self.compressor {
            None if size == task.bytes => {
                Some(Recognised { content: StoredContent::Plain, codec: Codec::None, in_planes })
            }
            Some(Filter::Codec(codec)) => of_codec(*codec, 0, in_planes),
            Some(Filter::Gzip) if head.starts_with(&GZIP_WITHOUT_OPTIONS) => {
                let content = StoredContent::Deflate { stream: 0..size, route: GW_AS_GZIP };
                Some(Recognised { content, codec: Codec::Deflate, in_planes })
            }
            Some(Filter::Blosc) => {
                let one = read_blosc_head(head, size, task.bytes, task.pipeline).ok()??;
                of_codec(one.codec, one.start, one.in_planes)
            }
            _ => None,
        }
    }
}
