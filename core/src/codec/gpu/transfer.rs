//! Brings encoded bytes to the host through two pinned buffers: one fills while the other is written.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::codec::Payload;
use crate::cuda::{Context, DeviceBuffer, Event, PinnedBuffer, Stream};
use crate::error::Result;
use crate::storage::{ByteSink, DevicePiece};
use crate::system::lock;
use crate::system::pool::Lease;

pub(super) struct Downloader {
    /// The stream for the copies. It is not the kernels' stream, so that copies overlap the next batch's
    /// encoding.
    stream: Stream,
    buffers: [PinnedBuffer; 2],
    buffer_bytes: usize,
}

/// A copy to one of the buffers that is under way.
struct Filling {
    bytes: usize,
    started: Event,
    ended: Event,
}

impl Downloader {
    pub fn new(context: &Arc<Context>, buffer_bytes: usize) -> Result<Self> {
        let buffers = [PinnedBuffer::new(context, buffer_bytes)?, PinnedBuffer::new(context, buffer_bytes)?];
        Ok(Self { stream: Stream::new(context)?, buffers, buffer_bytes })
    }

    /// Starts to fill one buffer from `ranges`, which are listed in reverse order, and removes what it has
    /// taken.
    fn fill(&mut self, turn: usize, output: &DeviceBuffer, ranges: &mut Vec<Range<u64>>) -> Result<Filling> {
        let started = self.stream.mark()?;
        let mut bytes = 0;
        while bytes < self.buffer_bytes
            && let Some(range) = ranges.pop()
        {
            let part = ((range.end - range.start) as usize).min(self.buffer_bytes - bytes);
            let to = &mut self.buffers[turn].bytes()[bytes..][..part];
            // SAFETY: `drain` waits for `ended` before it reads the buffer, and for the stream before it
            // returns.
            unsafe { self.stream.start_download(output, range.start, to) }?;
            ranges.extend(Some(range.start + part as u64..range.end).filter(|rest| !rest.is_empty()));
            bytes += part;
        }
        Ok(Filling { bytes, started, ended: self.stream.mark()? })
    }

    fn drain(
        &mut self,
        output: &DeviceBuffer,
        ranges: &[Range<u64>],
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Duration> {
        let mut ranges: Vec<Range<u64>> = ranges.iter().rev().cloned().collect();
        let mut copying = Duration::ZERO;
        let (mut turn, mut current) = (0, self.fill(0, output, &mut ranges)?);
        while current.bytes > 0 {
            let next = self.fill(1 - turn, output, &mut ranges)?;
            copying += current.ended.wait_since(&current.started)?;
            sink(&self.buffers[turn].bytes()[..current.bytes])?;
            (turn, current) = (1 - turn, next);
        }
        Ok(copying)
    }
}

/// A batch's encoded bytes on the device.
pub(super) struct DevicePayload {
    output: Lease<DeviceBuffer>,
    ranges: Vec<Range<u64>>,
    transfer: Arc<Mutex<Downloader>>,
}

impl DevicePayload {
    /// Makes a payload of chunks that start at their `places` in `output`. Without `places`, the chunks lie
    /// one after another.
    pub fn new(
        output: Lease<DeviceBuffer>,
        sizes: &[u32],
        places: Option<&[Range<u64>]>,
        transfer: Arc<Mutex<Downloader>>,
    ) -> Self {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (index, &size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
            let start = places.map(|places| places[index].start);
            match ranges.last_mut() {
                Some(last) if start.is_none_or(|start| start == last.end) => last.end += u64::from(size),
                _ => ranges.push(start.unwrap_or(0)..start.unwrap_or(0) + u64::from(size)),
            }
        }
        Self { output, ranges, transfer }
    }

    /// Finds on the device the ranges of the payload's bytes that `pieces` give, each with its file address.
    fn on_device(&self, pieces: &[(Range<u64>, u64)]) -> Vec<DevicePiece> {
        // Each place is a range's offset on the device, and its position among the payload's bytes.
        let mut places: Vec<(u64, Range<u64>)> = Vec::with_capacity(self.ranges.len());
        for range in &self.ranges {
            let start = places.last().map_or(0, |last| last.1.end);
            places.push((range.start, start..start + range.end - range.start));
        }
        let mut found = Vec::new();
        for (piece, address) in pieces {
            let first = places.partition_point(|place| place.1.end <= piece.start);
            for (offset, place) in places[first..].iter().take_while(|place| place.1.start < piece.end) {
                let shared = place.start.max(piece.start)..place.end.min(piece.end);
                let in_buffer = offset + shared.start - place.start..offset + shared.end - place.start;
                found.push(DevicePiece { in_buffer, address: address + shared.start - piece.start });
            }
        }
        found
    }
}

impl Payload for DevicePayload {
    fn hand_to_background(&mut self) {
        self.output.hand_to_background();
    }

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let mut transfer = lock(&self.transfer);
        let outcome = transfer.drain(&self.output, &self.ranges, sink);
        outcome.inspect_err(|_| drop(transfer.stream.synchronize()))
    }

    fn write_from_device(&self, file: &dyn ByteSink, pieces: &[(Range<u64>, u64)]) -> bool {
        file.write_from_device(&self.output, &self.on_device(pieces))
    }
}
