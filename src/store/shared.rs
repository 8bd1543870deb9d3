//! A file as all ranks write it: when its checkpoints are sealed, and when they are committed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::payload::PayloadWriter;
use super::queue::Queue;
use super::writer::{ChunkWriter, Ranks, Seal};
use super::zarr::{ShardWriter, is_zarr};
use super::{Batch, Catalog, Checkpoint, FileOptions, Partial, Resume, Steps, Tally, stripes};
use crate::codec::Budget;
use crate::error::{Error, Result};
use crate::group::{Group, Node, first_error};
use crate::report::Seconds;
use crate::worker::Worker;

/// All ranks call each method together, unless it says that it is for one.
pub(crate) struct Store {
    pub path: PathBuf,
    pub writer: Box<dyn ChunkWriter>,
    /// On rank 0 only.
    pub catalog: Option<Catalog>,
    /// The number of the last checkpoint.
    sealed: u64,
    /// Those that have ended.
    steps: u64,
    node: Node,
    budget: Budget,
    /// As of when the ranks last met.
    pub committed: Checkpoint,
}

/// What a rank tells rank 0: the last checkpoint whose bytes it has written, and any failure.
#[derive(Serialize, Deserialize)]
pub(crate) struct Written(u64, Option<Error>);

/// What rank 0 answers: the last checkpoint that is committed, and any rank's failure.
#[derive(Serialize, Deserialize)]
pub(crate) struct Standing(Checkpoint, Option<Error>);

/// What a job has done to a file that is now closed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Totals {
    pub bytes: u64,
    /// Of each dataset.
    pub stored: Vec<Tally>,
    pub seconds: Seconds,
}

impl Store {
    pub fn open(
        group: &dyn Group,
        path: &Path,
        options: &FileOptions,
        background: Arc<Worker>,
        (node, budget): (Node, Budget),
    ) -> Result<(Self, Steps)> {
        let mut catalog = None;
        let arguments = stripes::check(options).map(|()| (path.as_os_str().as_encoded_bytes(), options));
        let opened = group.if_same("opening a file", arguments, || {
            let (found, opened) = Catalog::open(path, options)?;
            catalog = Some(found);
            Ok(opened)
        })?;
        let (queue, steps) = (
            Queue::new(opened.lock.and_then(|path| Lock::join(path.into())), background),
            opened.steps.count,
        );
        let (at, staging) = (Path::new(&opened.path), opened.staging.into());
        let writer: Box<dyn ChunkWriter> = match is_zarr(path) {
            true => Box::new(ShardWriter::open(group, at, staging, queue, steps, options)?),
            false => Box::new(PayloadWriter::open(group, at, staging, queue, options)?),
        };
        let committed = Checkpoint { number: 0, steps };
        Ok((
            Self { path: path.to_owned(), writer, catalog, sealed: 0, steps, node, budget, committed },
            opened.steps,
        ))
    }

    /// See [`ChunkWriter::place`].
    pub fn place(&mut self, group: &dyn Group, batches: Result<Vec<Batch>>) -> Result<()> {
        let ranks = Ranks { group, node: self.node, budget: self.budget, catalog: self.catalog.as_mut() };
        self.writer.place(ranks, batches)
    }

    /// See [`ChunkWriter::read_back`].
    pub fn read_back(
        &mut self,
        group: &dyn Group,
        wanted: &[Partial],
    ) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        let ranks = Ranks { group, node: self.node, budget: self.budget, catalog: self.catalog.as_mut() };
        self.writer.read_back(ranks, wanted)
    }

    /// See [`ChunkWriter::join_portions`].
    pub fn join_portions(&mut self, group: &dyn Group) -> Result<()> {
        let ranks = Ranks { group, node: self.node, budget: self.budget, catalog: self.catalog.as_mut() };
        self.writer.join_portions(ranks)
    }

    /// For rank 0.
    pub fn on_root(&mut self) -> Result<&mut Catalog> {
        self.catalog.as_mut().ok_or_else(|| Error::internal("only rank 0 has the catalog"))
    }

    /// How many checkpoints are not known to be committed.
    pub fn backlog(&self) -> u64 {
        self.sealed - self.committed.number
    }

    fn end_checkpoint(&mut self) {
        self.sealed += 1;
        self.writer.seal(Seal { number: self.sealed, committed: self.committed.number, steps: self.steps });
    }

    fn seal(&mut self, is_last: bool, on_root: impl FnOnce(&mut Catalog, u64)) {
        self.end_checkpoint();
        self.writer.mark(self.sealed, is_last);
        if let Some(catalog) = &mut self.catalog {
            on_root(catalog, self.sealed);
        }
    }

    pub fn seal_step(&mut self, time: f64) {
        self.steps += 1;
        self.seal(false, |catalog, number| catalog.seal_step(number, time));
    }

    pub fn seal_changes(&mut self) {
        self.seal(false, |catalog, number| catalog.seal_changes(number));
    }

    /// The same, but it is committed only with the next checkpoint, or after `release`. So a new file
    /// does not replace an old one before it has a step.
    pub fn seal_and_hold(&mut self) {
        self.end_checkpoint();
        self.catalog.iter().for_each(|catalog| catalog.seal_changes(self.sealed));
    }

    pub fn release(&mut self) {
        self.writer.mark(self.sealed, false);
    }

    /// A step that has not ended is dropped, and `commit_all` must then have come just before.
    pub fn seal_last(&mut self, in_step: bool) {
        self.seal(true, |catalog, number| catalog.seal_last(number, in_step));
    }

    /// For any one rank.
    pub fn written(&mut self) -> Written {
        // In this order: a failure is recorded after the last checkpoint that it leaves whole.
        let failure = self.writer.queue().check().and(self.catalog.as_ref().map_or(Ok(()), Catalog::check));
        Written(self.writer.queue().written(), failure.err())
    }

    /// For rank 0: starts to commit what all `ranks` have written, and with `wait` waits for that.
    pub fn advance(&mut self, ranks: Vec<Written>, wait: bool) -> Result<Standing> {
        let catalog = self.on_root()?;
        catalog.commit(ranks.iter().map(|rank| rank.0).min().unwrap_or(0));
        if wait {
            catalog.wait();
        }
        let mut failures: Vec<Option<Error>> = ranks.into_iter().map(|rank| rank.1).collect();
        failures[0] = failures[0].take().or(catalog.check().err());
        Ok(Standing(catalog.committed(), first_error(failures)))
    }

    pub fn accept(&mut self, Standing(committed, failure): Standing) -> Result<()> {
        self.committed = committed;
        failure.map_or(Ok(()), |error| Err(error.in_file(&self.path)))
    }

    /// Waits until every rank's bytes are in the file, and commits every checkpoint that it can.
    pub fn commit_all(&mut self, group: &dyn Group) -> Result<()> {
        self.writer.write_waiting();
        self.writer.queue().wait();
        let standing = group.decide("committing", Ok(self.written()), |ranks| self.advance(ranks, true))?;
        self.accept(standing)
    }

    /// Drops steps, and commits that. Returns what is left, with each dataset's rows of particles.
    pub fn resume(&mut self, group: &dyn Group, resume: Resume) -> Result<(Steps, Vec<u64>)> {
        self.seal_changes();
        self.commit_all(group)?;
        let number = self.sealed + 1;
        let left = group.if_same("resuming", Ok(resume), || self.on_root()?.resume(number, resume))?;
        self.steps = left.0.count;
        self.seal(false, |_, _| {});
        self.commit_all(group).map(|()| left)
    }

    /// Commits what it can and lets go of the file. On return another job can have it.
    pub fn finish(mut self, group: &dyn Group, seconds: Seconds) -> Result<Totals> {
        self.writer.close_collective();
        let committed = self.commit_all(group);
        let Self { mut writer, catalog, .. } = self;
        let mine = (seconds.max(writer.queue().seconds()), writer.changes());
        drop(writer);
        let totals = group.decide("closing the file", Ok(mine), |ranks| {
            let catalog = catalog.ok_or_else(|| Error::internal("rank 0 has no catalog"))?;
            let (bytes, on_root) = catalog.totals();
            Ok(Totals {
                bytes,
                stored: catalog.stored(ranks.iter().flat_map(|rank| rank.1.iter().copied())),
                seconds: ranks.iter().map(|rank| rank.0).fold(on_root, Seconds::max),
            })
        });
        committed.and(totals)
    }
}
