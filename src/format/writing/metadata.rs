//! Rank 0's operations on a file's metadata, each of which is passed on to the HDF5 or the Zarr code.

use std::path::Path;
use std::sync::Arc;

use super::entry::Entry;
use super::{Epoch, FileOptions, Steps};
use crate::codec::Budget;
use crate::error::Result;
use crate::format::hdf5::write::index::Index;
use crate::format::hdf5::write::placing::Allocator;
use crate::format::zarr::is_zarr;
use crate::format::zarr::write::Tree;
use crate::layout::Dims;
use crate::model::attribute::Attribute;
use crate::model::definition::Definition;
use crate::model::names::{Axes, Names};
use crate::model::resume::Resume;
use crate::storage::lock::Lock;
use crate::storage::target::Paths;
use crate::system::fork::ForkDelay;

#[allow(clippy::large_enum_variant, reason = "a file has one")]
pub(crate) enum Metadata {
    Hdf5(Index),
    Zarr(Tree),
}

/// The state in which [`Metadata::open`] has found the output.
pub(crate) struct Found {
    pub names: Names,
    pub paths: Paths,
    pub lock: Arc<Lock>,
    /// Whether the file is new, and takes the place of an old one.
    pub replaces: bool,
    pub steps: Steps,
    /// The datasets that grow with the steps.
    pub growing: Vec<String>,
    /// The size from which `commit` counts, or None if the file is new. An existing Zarr store counts from 0.
    pub size: Option<u64>,
    pub allocator: Option<Allocator>,
}

impl Metadata {
    pub fn open(path: &Path, options: &FileOptions) -> Result<(Self, Found)> {
        if is_zarr(path) {
            let (tree, names) = Tree::open(path, options)?;
            let (paths, lock, replaces) = tree.placement();
            let found = Found {
                names,
                paths,
                lock,
                replaces,
                steps: tree.summary(),
                growing: tree.growing(),
                size: tree.is_seen().then_some(0),
                allocator: None,
            };
            return Ok((Self::Zarr(tree), found));
        }
        let _delay = ForkDelay::begin();
        let (index, names, stripe) = Index::open(path, options)?;
        let found = Found {
            names,
            paths: index.output.paths(),
            lock: index.output.lock.clone(),
            replaces: index.output.replaces,
            steps: index.backing_store.blame(index.summary())?,
            growing: index.open_datasets().cloned().collect(),
            size: index.output.is_seen().then(|| index.backing_store.space.end()),
            allocator: Some(Allocator { backing_store: index.backing_store.clone(), io: options.io, stripe }),
        };
        Ok((Self::Hdf5(index), found))
    }

    /// Runs `job`. If the VFD's backing store has failed, returns that failure, which is the root cause of
    /// any other.
    pub fn run<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = job(self);
        match self {
            Self::Hdf5(index) => index.backing_store.blame(outcome),
            Self::Zarr(_) => outcome,
        }
    }

    pub fn load(&mut self, wanted: &Definition, budget: Budget) -> Result<Entry> {
        match self {
            Self::Hdf5(index) => Entry::load(index, wanted, budget),
            Self::Zarr(tree) => tree.load(wanted, budget),
        }
    }

    pub fn define(&mut self, definition: &Definition, shard: Dims, needs_quantization: bool) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.define(definition)?,
            Self::Zarr(tree) => tree.define(definition, shard)?,
        }
        match self {
            _ if !needs_quantization => Ok(()),
            Self::Hdf5(index) => index.file()?.create_quantization(),
            Self::Zarr(tree) => tree.create_quantization(),
        }
    }

    pub fn set_axes(&mut self, axes: Vec<Axes>) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.set_axes(axes),
            Self::Zarr(tree) => tree.set_axes(axes),
        }
        Ok(())
    }

    pub fn set_geometry(&mut self, definition: &Definition) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.set_geometry(definition)?,
            Self::Zarr(tree) => tree.set_geometry(definition),
        }
        Ok(())
    }

    pub fn create_group(&mut self, path: &str) -> Result<()> {
        match self {
            Self::Hdf5(index) => drop(index.file()?.open_or_create(path)?),
            Self::Zarr(tree) => _ = tree.node(path),
        }
        Ok(())
    }

    pub fn set_attribute(&mut self, object: &str, name: &str, value: &Attribute) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.file()?.set_attribute(object, name, value)?,
            Self::Zarr(tree) => tree.set_attribute(object, name, value),
        }
        Ok(())
    }

    pub fn begin_step(&mut self) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.begin_step(),
            Self::Zarr(tree) => tree.need_time(),
        }
    }

    /// Seals epoch `number`. If `time` is given, first ends the current step with that time.
    pub fn seal(&mut self, number: u64, time: Option<f64>) -> Result<()> {
        match self {
            Self::Hdf5(index) => {
                match time {
                    Some(time) => index.end_step(time)?,
                    None => index.flush()?,
                }
                index.backing_store.seal(Epoch { number, steps: index.steps }, false);
            }
            Self::Zarr(tree) => {
                time.into_iter().for_each(|time| tree.end_step(time));
                tree.seal(number);
            }
        }
        Ok(())
    }

    /// Seals epoch `number` as the job's last. A step that has not ended is dropped.
    pub fn seal_last(&mut self, number: u64, in_step: bool) -> Result<()> {
        match self {
            Self::Hdf5(index) => {
                if in_step {
                    index.keep_steps(index.steps)?;
                }
                index.close()?;
                index.backing_store.seal(Epoch { number, steps: index.steps }, false);
            }
            Self::Zarr(tree) => {
                if in_step {
                    tree.keep_steps(tree.steps);
                }
                tree.seal(number);
            }
        }
        Ok(())
    }

    /// Drops the steps that `resume` does not keep, and seals that change as epoch `number`. Returns the
    /// steps that are left.
    pub fn resume(&mut self, number: u64, resume: Resume) -> Result<Steps> {
        match self {
            Self::Hdf5(index) => {
                let keep = index.kept_by(resume)?;
                index.keep_steps(keep)?;
                index.backing_store.seal(Epoch { number, steps: keep }, true);
                index.summary()
            }
            Self::Zarr(tree) => {
                tree.keep_steps(resume.kept(tree.steps, || Ok(tree.times()))?);
                tree.seal(number);
                Ok(tree.summary())
            }
        }
    }

    /// Fails unless the output and its lock still belong to this job, and are still at their paths.
    pub fn check_output(&self) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.output.check(),
            Self::Zarr(tree) => tree.check_output(),
        }
    }

    /// Shows other jobs that this one is alive. A Zarr store needs no such heartbeat, because a directory can
    /// have no hard link.
    pub fn beat(&self) {
        if let Self::Hdf5(index) = self {
            index.output.beat();
        }
    }

    /// Removes what was never committed, provided that the file `is_sound`, which means that no commit has
    /// failed. No rank may be writing any more. A Zarr store does its own removal when it is dropped.
    pub fn wind_up(&mut self, is_sound: bool) -> Result<()> {
        match self {
            Self::Hdf5(index) if is_sound && index.file().is_ok() && index.output.is_seen() => {
                index.output.check().and_then(|()| index.backing_store.trim())
            }
            _ => Ok(()),
        }
    }

    /// Commits the epochs up to `number`. Returns the last epoch that this call has committed, if any, and
    /// the file's size. If `may_publish` is set, a new file also gets its final name.
    pub fn commit(&mut self, number: u64, may_publish: bool) -> Result<Option<(Epoch, u64)>> {
        match self {
            Self::Hdf5(index) => index.commit(number, may_publish),
            Self::Zarr(tree) => tree.commit(number, may_publish),
        }
    }

    /// Gives a new file its final name, after the `committed` epoch was committed without publishing the
    /// file.
    pub fn publish(&mut self, committed: Epoch) -> Result<()> {
        match self {
            Self::Hdf5(index) => index.publish(committed),
            Self::Zarr(tree) => tree.publish(),
        }
    }
}
