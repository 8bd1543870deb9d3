//! Chooses what decodes each chunk.

use super::content::{Content, Form, HEAD_BYTES};
use super::stage::Limits;
use crate::codec::Plugin;
use crate::codec::decode::{Filter, Task};
use crate::cuda::abi::{GW_BY_SEGMENTS, GW_LZ4_BLOCK_BYTES};
use crate::cuda::{Decompressor, Gpu, Load};
use crate::storage::Stored;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    /// The chunk is not compressed.
    Plain,
    /// Deflate that comes from our GPU encoder, judging by a sample chunk. It is decoded segment by segment.
    Segments,
    /// Any other deflate, which is decoded as one stream.
    Stream,
    /// zstd, with the size of nvCOMP's scratch space for one chunk.
    Zstd(u64),
    Lz4,
    Cpu,
}

/// Roughly how many times as long as a CPU thread the GPU takes over one stream that it cannot divide. The
/// GPU makes up for that by decoding hundreds at once.
const SLOWER_PER_STREAM: u64 = 4;

pub(super) fn decompressor(plugin: Plugin) -> Option<Decompressor> {
    Decompressor::load(|library| match plugin {
        Plugin::Zstd => &library.zstd_decompressor,
        Plugin::Lz4 => &library.lz4_decompressor,
    })
}

/// Returns the first bytes of a chunk, with zeros after its end.
pub(super) fn read_head(stored: Stored<'_>) -> Option<[u8; HEAD_BYTES]> {
    let (mut head, size) = ([0; HEAD_BYTES], stored.size().min(HEAD_BYTES as u64));
    super::load::part_of(stored, 0, size).read(&mut head[..size as usize]).ok().map(|()| head)
}

impl Route {
    /// Chooses a route by the head of one chunk. Every chunk is examined again once it has been read.
    fn of(gpu: &Gpu, task: &Task<'_>) -> Option<Self> {
        let form = Form::of(task)?;
        let Some(filter) = form.compressor else { return Some(Self::Plain) };
        // nvCOMP may do anything on damaged input.
        let nvcomp = |plugin| form.checksum.and_then(|_| decompressor(plugin));
        if *filter == Filter::Lz4 {
            return nvcomp(Plugin::Lz4).map(|_| Self::Lz4);
        }
        Some(match form.content(task, &read_head(task.stored)?)?.0 {
            Content::Deflate { route: GW_BY_SEGMENTS, .. } => Self::Segments,
            Content::Deflate { .. } => Self::Stream,
            _ => {
                let bytes = task.bytes as usize;
                let load = Load { count: 1, largest: bytes, total: bytes };
                Self::Zstd(nvcomp(Plugin::Zstd)?.scratch_bytes(gpu, &gpu.stream, load).ok()?)
            }
        })
    }

    /// Returns the most streams that nvCOMP or `gw_inflate` gets for a chunk, and so decodes side by side.
    pub fn streams(self, task: &Task<'_>) -> u64 {
        if self == Self::Lz4 { task.bytes.div_ceil(GW_LZ4_BLOCK_BYTES.into()) } else { 1 }
    }

    pub fn is_serial(self) -> bool {
        matches!(self, Self::Stream | Self::Zstd(_) | Self::Lz4)
    }
}

pub(super) fn choose(gpu: &Gpu, limits: &Limits, tasks: &[Task<'_>]) -> Vec<Route> {
    let mut routes = Vec::with_capacity(tasks.len());
    for alike in
        tasks.chunk_by(|a, b| std::ptr::eq(a.coding, b.coding) && (a.mask, a.bytes) == (b.mask, b.bytes))
    {
        routes.extend(std::iter::repeat_n(Route::of(gpu, &alike[0]).unwrap_or(Route::Cpu), alike.len()));
    }
    let serial = || routes.iter().zip(tasks).filter(|(route, _)| route.is_serial());
    let streams: u64 = serial().map(|(route, task)| route.streams(task)).sum();
    for (route, task) in routes.iter_mut().zip(tasks).filter(|(route, _)| route.is_serial()) {
        let at_once = streams.min(limits.at_once(task, *route) * route.streams(task));
        if at_once < SLOWER_PER_STREAM * limits.threads {
            *route = Route::Cpu;
        }
    }
    routes
}
