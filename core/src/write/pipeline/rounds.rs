//! Keeps the ranks in step while they queue and place the batches of a write.
//!
//! If every rank can queue all its batches, the ranks do not communicate until they place them. Otherwise they go
//! through rounds: each queues what its budget holds, rank 0 allocates file space for all, and each rank writes its
//! bytes while it encodes the next round.

use super::batch::{Batch, Load};
use super::planning::Plan;
use super::{ChunkStore, DOING, Pipeline, Target, Write};
use crate::codec::Budget;
use crate::error::Result;
use crate::write::engine::Engine;

/// How much of a write a rank's budget holds. The votes are these numbers, and 0 is a vote against the plan.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    Part = 1,
    /// The batches can all be queued, but must then be placed at once.
    All = 2,
    /// The batches can stay queued until a later call.
    Ample = 3,
}

/// The way in which all ranks go through a write.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    room: Room,
    /// Whether the pieces of chunks that the write leaves incomplete are kept for later.
    pub keeps: bool,
}

impl Pace {
    /// Returns the pace for the minima of all ranks' [votes](Pipeline::pace_vote), unless a rank is against the plan.
    pub fn elected([room, keeps]: [i64; 2]) -> Option<Self> {
        let room = [Room::Part, Room::All, Room::Ample].into_iter().find(|&known| known as i64 == room)?;
        Some(Self { room, keeps: keeps == 1 })
    }
}

impl<S: ChunkStore + ?Sized> Pipeline<S> {
    /// Returns this rank's vote for the [`Pace`] of a plan. A write that `is_steady` takes as few rounds as it can.
    /// Any other may be a job's only one, so its first bytes should reach the file early.
    pub(super) fn pace_vote(
        &self,
        engine: &Engine,
        targets: &[Target],
        plan: &Plan,
        is_steady: bool,
    ) -> [i64; 2] {
        let mut load = Load::default();
        let mut partial_bytes = 0;
        let mut limit = engine.budget.batch();
        for (dataset, plan) in &plan.arrays {
            let format = &targets[*dataset].definition.format;
            // A partial chunk is encoded only if kept pieces complete it. Assembling takes memory too.
            let postponed = plan.partial_chunks.saturating_sub(targets[*dataset].kept.0.len());
            let assembled = (plan.borders.len() - postponed) as u64;
            load.add(format, plan.whole_chunks + assembled);
            load.footprint += assembled * format.bytes();
            partial_bytes += plan.partial_elements * format.element_bytes as u64;
            if !is_steady {
                limit = limit.min(engine.encoder.ample_batch(format));
            }
        }
        let keeps = partial_bytes == 0 || (self.keeps_pieces && engine.keeper.can_keep(partial_bytes));
        let most_chunks = Budget::QUEUED * Budget::most_chunks(engine.comm.size()) as u64;
        let room = match () {
            // Chunks that are not kept may have to be read back, which is collective.
            () if !keeps => Room::Part,
            () if self.has_capacity(engine, load) => Room::Ample,
            () if self.is_idle() && load.footprint <= limit && load.chunks <= most_chunks => Room::All,
            () => Room::Part,
        };
        [room as i64, keeps.into()]
    }
}

/// The progress of a rank through one write.
pub(super) struct Rounds {
    room: Room,
    /// This rank's first failure, which the next collective gives to all ranks.
    outcome: Result<()>,
}

impl Rounds {
    /// Starts a write, at an agreed pace or else in rounds.
    pub fn new(pace: Option<Pace>) -> Self {
        Self { room: pace.map_or(Room::Part, |pace| pace.room), outcome: Ok(()) }
    }

    /// Returns the value of a result, or records its error.
    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.outcome = self.outcome.clone().and(Err(error))).ok()
    }

    pub fn outcome(&self) -> Result<()> {
        self.outcome.clone()
    }
}

impl Write<'_> {
    /// Queues a batch, after a round of placing if the budget is full. Every rank must call
    /// [`end_stage`](Self::end_stage) before it makes any other collective.
    pub(super) fn queue(&mut self, rounds: &mut Rounds, batch: Batch<'_>) -> Result<()> {
        if batch.parts.is_empty() {
            return Ok(());
        }
        if rounds.room == Room::Part
            && !self.pipeline.is_idle()
            && !self.pipeline.has_capacity(self.engine, batch.load)
        {
            self.end_round(rounds, true, false)?;
        }
        if rounds.outcome.is_ok() {
            rounds.outcome = self.pipeline.queue(self.engine, batch);
        }
        Ok(())
    }

    /// Collective. Places the queued batches if any rank `is_blocked` or has a full budget. Returns whether any rank
    /// was blocked, and whether any `has_more`.
    fn end_round(&mut self, rounds: &Rounds, is_blocked: bool, has_more: bool) -> Result<[bool; 2]> {
        let is_full = !self.pipeline.is_idle() && !self.pipeline.has_capacity(self.engine, Load::default());
        let mine = rounds.outcome().map(|()| [is_blocked, is_full, has_more]);
        let [is_blocked, is_full, has_more] = self.engine.comm.any(DOING, mine)?;
        if is_blocked || is_full {
            self.pipeline.place(self.engine, Ok(()))?;
        }
        Ok([is_blocked, has_more])
    }

    /// Takes part in the other ranks' rounds until they too have queued their batches. Returns whether the stage is
    /// to be repeated, because a rank `has_more` for it. A write without rounds does not communicate here.
    pub(super) fn end_stage(&mut self, rounds: &Rounds, has_more: bool) -> Result<bool> {
        if rounds.room != Room::Part {
            return Ok(has_more);
        }
        loop {
            if let [false, has_more] = self.end_round(rounds, false, has_more)? {
                return Ok(has_more);
            }
        }
    }

    /// Collective. Ends a write to `datasets`, and gives all ranks any failure. A stream-ordered write leaves its
    /// batches queued if it can, for a later call to place.
    pub(super) fn end_write(&mut self, rounds: Rounds, datasets: &[usize]) -> Result<()> {
        if self.blocking || rounds.room == Room::All {
            self.pipeline.place(self.engine, rounds.outcome)?;
        } else {
            self.engine.comm.all_succeed(DOING, rounds.outcome)?;
            self.pipeline.unplaced.extend(datasets);
        }
        if self.blocking { self.pipeline.settle(self.engine) } else { Ok(()) }
    }
}
