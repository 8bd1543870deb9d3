//! Applies the filters that follow the codec to the GPU's chunks, as they arrive on the host.

use std::time::{Duration, Instant};

use crate::codec::filter_order::Steps;
use crate::codec::{Part, Payload};
use crate::error::Result;

/// The filters that a batch's chunks still need.
pub(super) struct LaterFilters {
    steps: Steps,
    /// The element size of each chunk.
    element_bytes: Vec<usize>,
    transfer_bytes: usize,
}

struct FilteredPayload {
    filters: LaterFilters,
    streams: Box<dyn Payload>,
    /// The size of each chunk in `streams`.
    sizes: Vec<u32>,
}

impl LaterFilters {
    /// Returns the filters for a batch, unless it needs none.
    pub fn of(parts: &[Part<'_>], transfer_bytes: usize) -> Option<Self> {
        let steps = Some(parts[0].format.later_steps()).filter(|&steps| steps != Steps::NONE)?;
        let of_part = |part: &Part<'_>| std::iter::repeat_n(part.format.element_bytes, part.chunk_count());
        Some(Self { steps, element_bytes: parts.iter().flat_map(of_part).collect(), transfer_bytes })
    }

    /// Returns the filtered form of `streams`, and changes `sizes` to those of that form.
    pub fn around(self, streams: Box<dyn Payload>, sizes: &mut [u32]) -> Box<dyn Payload> {
        let growth = self.steps.growth() as u32;
        let payload = FilteredPayload { filters: self, streams, sizes: sizes.to_vec() };
        sizes.iter_mut().filter(|size| **size > 0).for_each(|size| *size += growth);
        Box::new(payload)
    }
}

impl Payload for FilteredPayload {
    fn hand_to_background(&mut self) {
        self.streams.hand_to_background();
    }

    fn drain(&self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Duration> {
        let LaterFilters { steps, ref element_bytes, transfer_bytes } = self.filters;
        let sizes = self.sizes.iter().map(|&size| size as usize);
        let mut chunks = sizes.zip(element_bytes).filter(|chunk| chunk.0 > 0).peekable();
        // The buffer holds `finished` bytes that are filtered, and then what has arrived of the next chunk.
        let mut buffer = Vec::new();
        let mut finished = 0;
        let mut spare = Vec::new();
        let mut filtering = Duration::ZERO;
        let copying = self.streams.drain(&mut |mut arrived| {
            let started = Instant::now();
            while let Some(&(size, &element_bytes)) = chunks.peek() {
                let missing = finished + size - buffer.len();
                let Some(rest_of_chunk) = arrived.split_off(..missing) else { break };
                buffer.extend_from_slice(rest_of_chunk);
                buffer.resize(buffer.len() + steps.growth(), 0);
                finished += steps.apply(element_bytes, &mut buffer[finished..], size, &mut spare);
                chunks.next();
            }
            buffer.extend_from_slice(arrived);
            filtering += started.elapsed();
            let ready = finished - finished % transfer_bytes;
            buffer[..ready].chunks(transfer_bytes).try_for_each(&mut *sink)?;
            buffer.drain(..ready);
            finished -= ready;
            Ok(())
        })?;
        if !buffer.is_empty() {
            sink(&buffer)?;
        }
        Ok(copying + filtering)
    }
}
