//! Batches on their way from the encoder to the file.

use std::collections::HashSet;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Load};
use crate::codec::{Budget, Encoding, Payload};
use crate::context::Engine;
use crate::error::Result;
use crate::layout::Region;
use crate::profile::Stage;
use crate::report::Seconds;
use crate::store::{ChunkList, Store};

/// A batch whose kernels are queued.
struct Queued {
    cells: Vec<(usize, Vec<Region>)>,
    finish: Encoding,
}

/// Rank 0's answer to the sizes of all ranks' batches.
#[derive(Serialize, Deserialize)]
struct Placement {
    base: u64,
    alignment: u64,
    /// The most pieces that any rank's bytes go to the file in.
    calls: u64,
}

pub(crate) struct Pipeline {
    queued: Vec<Queued>,
    queued_chunks: u64,
    /// The datasets of which any rank has a batch queued. All ranks agree on this.
    pub(super) unplaced: HashSet<usize>,
    pub store: Store,
    pub seconds: Seconds,
}

impl Pipeline {
    pub fn new(store: Store) -> Self {
        Self {
            queued: Vec::new(),
            queued_chunks: 0,
            unplaced: HashSet::new(),
            store,
            seconds: Seconds::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queued.is_empty()
    }

    /// Whether that much more can be queued within the budget, and within what rank 0 hears of at once.
    pub(super) fn has_room(&self, engine: &Engine, load: Load) -> bool {
        self.queued_chunks + load.chunks <= Budget::QUEUED * Budget::most_chunks(engine.group.size()) as u64
            && engine.encoder.has_room(load.footprint)
    }

    /// Starts to encode a batch, and does not wait for a GPU.
    pub(super) fn queue(&mut self, engine: &mut Engine, batch: Batch<'_>) -> Result<()> {
        if !batch.parts.is_empty() {
            let (started, _stage) = (Instant::now(), Stage::begin("encode"));
            let finish = engine.encoder.start(&batch.parts)?;
            self.seconds.compress += started.elapsed().as_secs_f64();
            self.queued_chunks += batch.load.chunks;
            self.queued.push(Queued { cells: batch.cells, finish });
        }
        Ok(())
    }

    /// Forgets the batches that are queued, once their kernels have left the caller's arrays.
    pub fn discard(&mut self) {
        (self.queued_chunks, self.unplaced) = (0, HashSet::new());
        self.queued.clear();
    }

    /// Collective. Waits for the queued batches, has rank 0 find room for them, and starts to write
    /// them.
    pub(super) fn place(&mut self, engine: &Engine) -> Result<()> {
        // The collective write of the round before runs beside this one's kernels.
        self.store.payload.write_waiting();
        let (started, waiting) = (Instant::now(), Stage::begin("wait for kernels"));
        let mut payloads = Vec::<(Box<dyn Payload>, u64)>::new();
        let lists = std::mem::take(&mut self.queued).into_iter().map(|Queued { cells, finish }| {
            let encoded = finish()?;
            self.seconds.kernels += encoded.kernel_time.as_secs_f64();
            let list = ChunkList { cells, sizes: encoded.sizes, summaries: encoded.summaries };
            payloads.push((encoded.payload, list.bytes()));
            Ok(list)
        });
        let lists: Result<Vec<ChunkList>> = lists.collect();
        self.discard();
        self.seconds.compress += started.elapsed().as_secs_f64();

        drop(waiting);

        let _stage = Stage::begin("place");
        let mine = self.store.payload.check().and(lists);
        let placement = engine.group.decide("placing chunks", mine, |ranks| {
            let pieces = |list: &ChunkList| list.bytes().div_ceil(engine.budget.transfer() as u64);
            let calls = ranks.iter().map(|lists| lists.iter().map(pieces).sum()).max().unwrap_or(0);
            let batches: Vec<ChunkList> = ranks.into_iter().flatten().collect();
            let (base, alignment) = self.store.on_root()?.place(&batches, engine.node.alignment)?;
            Ok(Placement { base, alignment, calls })
        })?;
        let range = |bytes: u64| bytes.next_multiple_of(placement.alignment);
        let mut address =
            placement.base + engine.group.prefix_sum(payloads.iter().map(|p| range(p.1)).sum())?;
        for (_, bytes) in &mut payloads {
            // From here on the number is the payload's address.
            address += range(std::mem::replace(bytes, address));
        }
        self.store.payload.submit(payloads, placement.calls);
        Ok(())
    }

    /// Collective. Sends on whatever stream-ordered writes have left queued.
    pub fn settle(&mut self, engine: &Engine) -> Result<()> {
        if !self.unplaced.is_empty() {
            self.place(engine)?;
        }
        self.store.payload.write_waiting();
        Ok(())
    }
}
