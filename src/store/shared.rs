//! A file as all ranks write it: when its checkpoints are sealed, and when they are committed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::{Catalog, Checkpoint, FileOptions, PayloadWriter, Resume, Steps, Tally, stripes};
use crate::error::{Error, Result};
use crate::group::{Group, first_error};
use crate::report::Seconds;
use crate::worker::Worker;

/// All ranks call each method together, unless it says that it is for one.
pub(crate) struct Store {
    pub path: PathBuf,
    pub payload: PayloadWriter,
    /// On rank 0 only.
    pub catalog: Option<Catalog>,
    /// The number of the last checkpoint.
    sealed: u64,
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
    ) -> Result<(Self, Steps)> {
        let mut catalog = None;
        let arguments = stripes::check(options).map(|()| (path.as_os_str().as_encoded_bytes(), options));
        let opened = group.if_same("opening a file", arguments, || {
            let (found, opened) = Catalog::open(path, options)?;
            catalog = Some(found);
            Ok(opened)
        })?;
        let lock = opened.lock().and_then(Lock::join);
        let payload = PayloadWriter::open(group, &opened.path(), lock, options, background)?;
        let committed = Checkpoint { number: 0, steps: opened.steps.count };
        Ok((Self { path: path.to_owned(), payload, catalog, sealed: 0, committed }, opened.steps))
    }

    /// For rank 0.
    pub fn on_root(&mut self) -> Result<&mut Catalog> {
        self.catalog.as_mut().ok_or_else(|| Error::internal("only rank 0 has the catalog"))
    }

    /// How many checkpoints are not known to be committed.
    pub fn backlog(&self) -> u64 {
        self.sealed - self.committed.number
    }

    fn seal(&mut self, is_last: bool, on_root: impl FnOnce(&mut Catalog, u64)) {
        self.sealed += 1;
        self.payload.mark(self.sealed, is_last);
        if let Some(catalog) = &mut self.catalog {
            on_root(catalog, self.sealed);
        }
    }

    pub fn seal_step(&mut self, time: f64) {
        self.seal(false, |catalog, number| catalog.seal_step(number, time));
    }

    pub fn seal_changes(&mut self) {
        self.seal(false, |catalog, number| catalog.seal_changes(number));
    }

    /// The same, but it is committed only with the next checkpoint, or after `release`. So a new file
    /// does not replace an old one before it has a step.
    pub fn seal_and_hold(&mut self) {
        self.sealed += 1;
        self.catalog.iter().for_each(|catalog| catalog.seal_changes(self.sealed));
    }

    pub fn release(&mut self) {
        self.payload.mark(self.sealed, false);
    }

    /// A step that has not ended is dropped, and `commit_all` must then have come just before.
    pub fn seal_last(&mut self, in_step: bool) {
        self.seal(true, |catalog, number| catalog.seal_last(number, in_step));
    }

    /// For any one rank.
    pub fn written(&self) -> Written {
        // In this order: a failure is recorded after the last checkpoint that it leaves whole.
        let failure = self.payload.check().and(self.catalog.as_ref().map_or(Ok(()), Catalog::check));
        Written(self.payload.written(), failure.err())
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
        self.payload.wait();
        let standing = group.decide("committing", Ok(self.written()), |ranks| self.advance(ranks, true))?;
        self.accept(standing)
    }

    /// Drops steps, and commits that. Returns what is left, with each dataset's rows of particles.
    pub fn resume(&mut self, group: &dyn Group, resume: Resume) -> Result<(Steps, Vec<u64>)> {
        self.seal_changes();
        self.commit_all(group)?;
        let number = self.sealed + 1;
        let left = group.if_same("resuming", Ok(resume), || self.on_root()?.resume(number, resume))?;
        self.seal(false, |_, _| {});
        self.commit_all(group).map(|()| left)
    }

    /// Commits what it can and lets go of the file. On return another job can have it.
    pub fn finish(mut self, group: &dyn Group, seconds: Seconds) -> Result<Totals> {
        self.payload.close_collective();
        let committed = self.commit_all(group);
        let Self { payload, catalog, .. } = self;
        let seconds = seconds.max(payload.seconds());
        drop(payload);
        let totals = group.decide("closing the file", Ok(seconds), |ranks| {
            let catalog = catalog.ok_or_else(|| Error::internal("rank 0 has no catalog"))?;
            let (bytes, on_root) = catalog.totals();
            Ok(Totals {
                bytes,
                stored: catalog.stored(),
                seconds: ranks.into_iter().fold(on_root, Seconds::max),
            })
        });
        committed.and(totals)
    }
}
