//! Seals and commits epochs in the same order for every format, and calls the hooks round each commit.

use std::any::Any;

use super::{Epoch, Metadata};
use crate::error::{Error, Result};
use crate::model::steps::{Resume, Steps, Timeline};

/// Work that goes with each commit, on rank 0's metadata thread. No value may depend on it, so it cannot
/// fail the commit.
pub trait CommitHook: Send {
    /// Runs before a commit, after which the output may have as few as `steps` steps.
    fn before_commit(&mut self, output: &dyn Metadata, steps: u64);

    /// Runs once readers can see `epoch`. `is_new` says whether the output has only now got its name.
    fn after_commit(&mut self, output: &dyn Metadata, epoch: Epoch, is_new: bool);
}

/// All that rank 0's metadata thread holds of one output.
pub struct Committer {
    pub metadata: Box<dyn Metadata>,
    pub timeline: Timeline,
    pub hooks: Vec<Box<dyn CommitHook>>,
}

impl Committer {
    /// Returns the metadata as its format's own type, for that format's chunk writer.
    pub fn metadata_as<M: Metadata>(&mut self) -> Result<&mut M> {
        let metadata: &mut dyn Any = &mut *self.metadata;
        metadata.downcast_mut().ok_or_else(|| Error::internal("the metadata is of another format"))
    }

    fn seal(&mut self, number: u64, shrinks: bool) {
        self.metadata.seal(Epoch { number, steps: self.timeline.steps().count }, shrinks);
    }

    /// Seals the changes made between steps as epoch `number`.
    pub fn seal_changes(&mut self, number: u64) -> Result<()> {
        self.metadata.flush()?;
        self.seal(number, false);
        Ok(())
    }

    /// Ends the open step, and seals it as epoch `number`.
    pub fn seal_step(&mut self, number: u64) -> Result<()> {
        self.metadata.flush()?;
        self.timeline.end_step(&mut *self.metadata)?;
        self.seal(number, false);
        Ok(())
    }

    /// Seals epoch `number` as the job's last. An open step is dropped.
    pub fn seal_last(&mut self, number: u64) -> Result<()> {
        if self.timeline.steps().is_in_step() {
            self.timeline.drop_unfinished(&mut *self.metadata)?;
        }
        self.metadata.close()?;
        self.seal(number, false);
        Ok(())
    }

    /// Drops the steps that `resume` does not keep, and seals that change as epoch `number`. Returns the
    /// steps that are left.
    pub fn resume(&mut self, number: u64, resume: Resume) -> Result<Steps> {
        self.timeline.resume(&mut *self.metadata, resume)?;
        self.seal(number, true);
        Ok(self.timeline.steps())
    }

    /// Commits the epochs up to `number`, and returns what [`Metadata::commit`] does. If `may_publish` is set,
    /// a new output also gets its final name.
    pub fn commit(&mut self, number: u64, may_publish: bool) -> Result<Option<(Epoch, u64)>> {
        self.metadata.check_output()?;
        for hook in &mut self.hooks {
            hook.before_commit(&*self.metadata, self.timeline.steps().count);
        }
        let Some((epoch, size)) = self.metadata.commit(number)? else { return Ok(None) };
        self.metadata.check_output()?;
        if may_publish {
            self.publish(epoch)?;
        }
        Ok(Some((epoch, size)))
    }

    /// Lets readers see the `committed` epoch, by giving a new output its final name.
    pub fn publish(&mut self, committed: Epoch) -> Result<()> {
        let is_new = self.metadata.publish()?;
        for hook in &mut self.hooks {
            hook.after_commit(&*self.metadata, committed, is_new);
        }
        Ok(())
    }
}
