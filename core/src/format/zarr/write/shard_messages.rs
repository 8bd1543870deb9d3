//! Compressed chunks on their way to the ranks that own their shards.

use std::collections::HashMap;

use super::appending::Arrival;
use crate::codec::Payload;
use crate::comm::{from_bytes, to_bytes};
use crate::error::Result;

/// The chunks that go to one rank in one exchange. The chunks' bytes come first in the message, so that they
/// need not be moved within the buffer.
#[derive(Clone, Default)]
pub(super) struct ShardMessage {
    pub arrivals: Vec<Arrival>,
    pub bytes: Vec<u8>,
}

impl ShardMessage {
    pub fn into_message(mut self) -> Result<Vec<u8>> {
        if !self.arrivals.is_empty() {
            let length = self.bytes.len();
            self.bytes.extend(to_bytes(&self.arrivals)?.into_iter().chain(length.to_le_bytes()));
        }
        Ok(self.bytes)
    }

    pub fn from_message(mut bytes: Vec<u8>) -> Result<Self> {
        let Some(length) = bytes.last_chunk().copied().map(usize::from_le_bytes) else {
            return Ok(Self::default());
        };
        let arrivals = from_bytes(&bytes.split_off(length))?;
        Ok(Self { arrivals, bytes })
    }
}

/// A batch whose chunks have owners.
pub(super) struct Outgoing {
    /// The batch's chunks, each with the rank that owns its shard.
    pub chunks: Vec<(usize, Arrival)>,
    pub payload: Box<dyn Payload>,
}

impl Outgoing {
    /// Copies the batch's bytes to the host, and sorts them into shard messages by exchange and owner.
    pub fn sort(
        self,
        exchanges: u64,
        shard_messages: &mut HashMap<(u64, usize), ShardMessage>,
    ) -> Result<()> {
        let mut shares = HashMap::<usize, (u64, u64)>::new();
        self.chunks
            .iter()
            .for_each(|(owner, chunk)| shares.entry(*owner).or_default().1 += u64::from(chunk.size));
        let mut places = Vec::new();
        for &(owner, chunk) in &self.chunks {
            let (sent, all) = shares.entry(owner).or_default();
            let place = (*sent * exchanges / (*all + 1), owner);
            *sent += u64::from(chunk.size);
            shard_messages.entry(place).or_default().arrivals.push(chunk);
            places.extend((chunk.size > 0).then_some((place, chunk.size as usize)));
        }
        for message in shard_messages.values_mut() {
            let bytes = message.arrivals.iter().map(|chunk| chunk.size as usize + 2 * size_of::<Arrival>());
            message.bytes.reserve_exact(bytes.sum());
        }
        places.reverse();
        let drained = self.payload.drain(&mut |mut bytes| {
            while let Some((place, left)) = places.last_mut().filter(|_| !bytes.is_empty()) {
                let part = bytes.split_off(..bytes.len().min(*left)).unwrap_or_default();
                shard_messages.entry(*place).or_default().bytes.extend_from_slice(part);
                *left -= part.len();
                places.pop_if(|place| place.1 == 0);
            }
            Ok(())
        });
        drained.map(drop)
    }
}
