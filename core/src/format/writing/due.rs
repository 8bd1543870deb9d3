//! Decides which epoch the next commit goes up to.
//!
//! When commits fall behind, each takes in several epochs. The allocator can make sure in advance that an epoch
//! will be one of those, and then reuse the space of chunk versions that only this epoch has.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub(super) struct DueEpochs {
    /// The last epoch whose bytes all ranks have written.
    pub written: u64,
    /// The epoch of the last commit that has started.
    started: u64,
    /// The later epochs that the program has asked to commit. Each has a flag that says whether a commit may
    /// end with it.
    wanted: BTreeMap<u64, bool>,
}

impl DueEpochs {
    pub fn want(&mut self, number: u64) {
        if number > self.started {
            self.wanted.entry(number).or_insert(true);
        }
    }

    /// Returns the epoch with which a commit of the epochs up to `number` ends, if it starts now. Those epochs
    /// must have been sealed, so that the commit does end there.
    pub fn start_commit(&mut self, number: u64) -> u64 {
        self.started = match self.wanted.get(&number) {
            Some(false) => {
                self.wanted.range(..number).rfind(|epoch| *epoch.1).map_or(self.started, |epoch| *epoch.0)
            }
            _ => number,
        };
        self.wanted = self.wanted.split_off(&(self.started + 1));
        self.started
    }

    /// Tries to ensure that no commit ends with any of `epochs`, and returns whether that is so. A later epoch
    /// must be wanted, so that these epochs are still committed without a further call. An earlier one must be
    /// left, so that commits go on however far the writing lags.
    pub fn pass_over(&mut self, epochs: Range<u64>) -> bool {
        let is_allowed = epochs.start > self.started
            && self.wanted.range(epochs.end..).any(|epoch| *epoch.1)
            && (self.wanted.range(..epochs.start).any(|epoch| *epoch.1)
                || self.wanted.range(epochs.clone()).all(|epoch| !epoch.1));
        if is_allowed {
            self.wanted.range_mut(epochs).for_each(|epoch| *epoch.1 = false);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_avoid_the_epochs_that_are_passed_over_and_still_advance() {
        let mut due = DueEpochs::default();
        let mut passed_over = Vec::new();
        let mut commits = Vec::new();
        for sealed in 1..200u64 {
            due.want(sealed);
            assert!(!due.pass_over(sealed..sealed + 1));
            if due.pass_over(sealed - 1..sealed) {
                passed_over.push(sealed - 1);
            }
            commits.push(due.start_commit(sealed.saturating_sub(5)));
        }
        assert!(passed_over.len() > 100);
        assert!(commits.iter().all(|epoch| !passed_over.contains(epoch)));
        assert!(commits.windows(12).all(|some| some[0] < some[11]));
        assert_eq!(due.start_commit(199), 199);
    }
}
