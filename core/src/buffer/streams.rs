//! Orders our work on a caller's memory with the work on the caller's CUDA streams.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use crate::cuda;
use crate::cuda::{Event, Gpu, Memory, Stream};
use crate::error::Result;

/// The distinct streams of one call's blocks or destinations. The caller of `Block::stream` or
/// `Destination::stream` guarantees that they are live during that call.
#[derive(Default)]
pub struct Streams {
    all: Vec<*mut c_void>,
    /// Whether the host will read a block, which may be pinned memory that a stream is still filling.
    host_reads: bool,
    /// Our stream, if its kernels read a host array in place.
    pub(super) reading_host_array: Option<Arc<Stream>>,
    /// The end of each known range of device memory, by its start, and the range that was found last.
    device_ranges: (BTreeMap<u64, u64>, Range<u64>),
    /// The number of pointers that the driver has been asked about.
    located: usize,
}

/// A host array is free for reuse when its write returns, even from an asynchronous write or a failed one.
impl Drop for Streams {
    fn drop(&mut self) {
        if let Some(stream) = &self.reading_host_array {
            // The write's own wait for its kernels reports any failure.
            let _ = stream.synchronize();
        }
    }
}

impl Streams {
    /// Returns the kind of memory that a block's pointer points to. Asking the driver takes longer than all else
    /// that is done for a small block, so a call with many blocks asks once for each of the driver's mappings.
    #[inline]
    pub(super) fn locate(&mut self, address: u64, gpu: Option<&Gpu>) -> Result<Memory> {
        if self.device_ranges.1.contains(&address) { Ok(Memory::Device) } else { self.look_up(address, gpu) }
    }

    fn look_up(&mut self, address: u64, gpu: Option<&Gpu>) -> Result<Memory> {
        const FEW_BLOCKS: usize = 4;
        let (known, last) = &mut self.device_ranges;
        *last = known.range(..=address).next_back().map_or(0..0, |(&start, &end)| start..end);
        if last.contains(&address) {
            return Ok(Memory::Device);
        }
        let memory = cuda::locate(address, gpu)?;
        self.located += 1;
        if let Some(gpu) = gpu.filter(|_| memory == Memory::Device && self.located > FEW_BLOCKS) {
            known.extend(cuda::mapping_of(address, gpu).map(|mapping| (mapping.start, mapping.end)));
        }
        Ok(memory)
    }

    #[inline]
    pub(super) fn note(&mut self, stream: *mut c_void, memory: Memory) {
        if self.all.last() != Some(&stream) && !self.all.contains(&stream) {
            self.all.push(stream);
        }
        self.host_reads |= memory == Memory::Host;
    }

    /// Returns an event on each stream, which happens after the work that is queued there now.
    pub fn mark(&self, gpu: &Gpu) -> Result<Vec<Event>> {
        // SAFETY: the streams are live during the call.
        self.all.iter().map(|&stream| unsafe { Event::on(&gpu.context, stream.cast()) }).collect()
    }

    /// Orders our work after the work that is queued on these streams.
    pub fn follow(&self, gpu: Option<&Gpu>) -> Result<()> {
        // SAFETY: the streams are live during the call.
        let follow =
            |&stream| unsafe { gpu.map_or_else(|| cuda::wait_for(stream), |gpu| gpu.stream.follow(stream)) };
        self.all.iter().try_for_each(follow)?;
        gpu.filter(|_| self.host_reads).map_or(Ok(()), |gpu| gpu.stream.synchronize())
    }

    /// Orders later work on these streams after our work.
    pub fn release(&self, gpu: Option<&Gpu>) -> Result<()> {
        // SAFETY: the streams are live during the call.
        gpu.map_or(Ok(()), |gpu| self.all.iter().try_for_each(|&stream| unsafe { gpu.stream.lead(stream) }))
    }
}
