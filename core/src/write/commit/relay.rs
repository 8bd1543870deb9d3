//! Carries the phases of a set's [`JointCommit`] through the lock file, while the program makes no call.
//!
//! Each rank has a second slot for this. A leader's slot has the phase that it has reached, and rank 0's has the
//! phase that it has ordered. A read that is stale or torn gives an earlier phase, which can only delay a commit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::slots::{Receipt, Slots};
use crate::format::writing::JointCommit;
use crate::system::lock;

pub(super) struct Relay {
    pub joint: Arc<JointCommit>,
    slots: Slots,
    rank: usize,
    /// Whether no call has carried the phases since the last tick.
    is_quiet: AtomicBool,
    state: Mutex<RelayState>,
}

#[derive(Default)]
struct RelayState {
    /// What this rank's slot holds.
    posted: Receipt,
    /// On rank 0, the phase that all ranks are known to have reached.
    reached: u64,
    /// Whether a rank that this one waits for has said that it will come no further.
    is_abandoned: bool,
}

impl Relay {
    pub fn new(joint: Arc<JointCommit>, slots: Slots, rank: usize) -> Self {
        Self { joint, slots, rank, is_quiet: AtomicBool::new(false), state: Mutex::default() }
    }

    /// Notes that a call has brought this rank the phase that rank 0 has ordered, and starts on that phase.
    pub fn hear(&self, order: u64) {
        self.is_quiet.store(false, Ordering::Relaxed);
        self.joint.obey(order);
    }

    fn post(&self, state: &mut RelayState, number: u64, has_failed: bool) {
        let receipt = Receipt { number, has_failed };
        if receipt != state.posted && self.slots.write(self.rank, receipt) {
            state.posted = receipt;
        }
    }

    /// Takes the commits a step further, unless calls are doing that. `written` is the last epoch that all ranks
    /// have written if this is rank 0, and otherwise the last that this rank has written.
    pub fn tick(&self, written: u64) {
        if self.is_quiet.swap(true, Ordering::Relaxed) && self.joint.leads_a_part() {
            let state = &mut *lock(&self.state);
            if self.rank == 0 { self.give_orders(state, written) } else { self.take_orders(state, written) }
        }
    }

    fn give_orders(&self, state: &mut RelayState, written: u64) {
        loop {
            let order = self.joint.order();
            if state.reached < order {
                self.joint.wait();
                self.slots.refresh();
                let mut receipts =
                    self.joint.other_leaders.iter().map(|&rank| self.slots.read(rank).unwrap_or_default());
                match receipts.find(|receipt| receipt.number < order) {
                    Some(behind) => state.is_abandoned |= behind.has_failed,
                    None => state.reached = self.joint.reached().min(order),
                }
            }
            self.joint.advance(written, state.reached);
            if !self.joint.other_leaders.is_empty() {
                self.post(state, self.joint.order(), false);
            }
            if self.joint.order() == order {
                return;
            }
        }
    }

    fn take_orders(&self, state: &mut RelayState, written: u64) {
        if self.joint.order() < JointCommit::applying(written) {
            self.slots.refresh();
            let order = self.slots.read(0).unwrap_or_default();
            state.is_abandoned |= order.has_failed;
            self.joint.obey(order.number);
        }
        self.joint.wait();
        self.post(state, self.joint.reached(), self.joint.check().is_err());
    }

    /// Returns whether this rank has nothing more to do for the commits up to epoch `number`, or can do no more.
    pub fn is_settled(&self, number: u64) -> bool {
        let state = lock(&self.state);
        let reached = if self.rank == 0 { state.reached } else { state.posted.number };
        !self.joint.leads_a_part()
            || reached >= JointCommit::applying(number)
            || state.is_abandoned
            || self.joint.check().is_err()
    }

    /// Tells the other ranks that this one will do no more.
    pub fn leave(&self) {
        if self.joint.leads_a_part() {
            let phase = if self.rank == 0 { self.joint.order() } else { self.joint.reached() };
            self.post(&mut lock(&self.state), phase, true);
        }
    }
}
