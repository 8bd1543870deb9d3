//! Closing a file: at once, in the background, or by discarding what is uncommitted.

use std::collections::VecDeque;
use std::path::Path;

use super::call_start::Ends;
use super::{File, Open};
use crate::context::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::report::{Report, Seconds};
use crate::write::commit::Store;

/// The most files that may be closing in the background. One more close waits for the oldest. Each such
/// file holds descriptors and threads, and the working memory is no limit on small files.
const MOST_CLOSING: usize = 16;

/// A context's files whose close is finishing in the background. All ranks have the same list.
#[derive(Default)]
pub(crate) struct Closing {
    pub(super) stores: Vec<Store>,
    /// The errors of closes that have finished, until the caller has been told.
    failures: VecDeque<Error>,
}

impl Closing {
    pub fn remaining(&self) -> usize {
        self.stores.len()
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failures.pop_front().map_or(Ok(()), Err)
    }
}

impl File {
    /// Commits everything, waits for the commit, and closes the file. A step that has begun and not ended
    /// is dropped, and that is an error. In that case a file that has had no commit replaces no old file.
    pub fn close(self) -> Result<Report> {
        let (mut file, engine) = (self.state, &mut *self.context.engine());
        let sealed = file.start_close(engine, "closing the file")?.and_then(|()| file.seal_last(engine));
        let Open { pipeline, datasets, steps, .. } = file;
        let totals = pipeline.store.finish(&*engine.comm, pipeline.seconds);
        let totals = match (sealed, totals) {
            (Err(unfinished), Ok(_)) => return Err(unfinished),
            (Err(first), Err(_)) if first.kind() != ErrorKind::Invalid => return Err(first),
            (_, totals) => totals?,
        };
        engine.closing.take_failure()?;
        let datasets: Vec<_> = datasets
            .iter()
            .zip(totals.stored)
            .map(|(dataset, stored)| dataset.report(steps.count, stored))
            .collect();
        Ok(Report {
            steps: steps.count,
            bytes_in: datasets.iter().fold(0, |sum, dataset| sum.saturating_add(dataset.bytes_in)),
            bytes_out: totals.bytes,
            datasets,
            seconds: totals.seconds,
        })
    }

    /// Works like [`close`](Self::close), but returns once the arrays are compressed. The file is committed
    /// with no further call, seconds after its bytes are written. A later call on the context or its other
    /// files then releases the file for other jobs. [`Context::wait_closing`](crate::Context::wait_closing)
    /// waits for that, as does dropping the context.
    ///
    /// If the close fails, one of those calls returns the error, which names this file. A call on another
    /// file has then still done its own work, and that file is usable.
    pub fn close_async(self) -> Result<()> {
        let (mut file, engine) = (self.state, &mut *self.context.engine());
        let met = file.start_close(engine, "closing the file in the background")?;
        if let Err(error) = met.and_then(|()| file.seal_last(engine)) {
            let _ = file.pipeline.store.finish(&*engine.comm, Seconds::default());
            return Err(error);
        }
        engine.closing.stores.push(file.pipeline.store);
        let mut is_over = engine.closing.remaining() > MOST_CLOSING;
        engine.finish_closing(|_| std::mem::take(&mut is_over));
        engine.closing.take_failure()
    }

    /// Closes the file, and drops what was done since the last flush or the last step that has ended. If
    /// there was neither, a file that was to be replaced stays as it is. Fails if a step that has ended
    /// cannot be committed.
    pub fn discard(self) -> Result<()> {
        let (mut file, engine) = (self.state, &mut *self.context.engine());
        // The inner error can be ignored, since finishing the store reports any background failure again.
        let _ = file.start_close(engine, "discarding the file")?;
        file.pipeline.discard();
        let is_all_committed = file.pipeline.store.is_all_wanted_committed();
        let finished = file.pipeline.store.finish(&*engine.comm, Seconds::default());
        if is_all_committed { Ok(()) } else { finished.map(drop) }
    }

    /// Closes a file that the program has left open at its end. If a call has failed since the last flush
    /// or step, the uncommitted data may be incomplete, so this discards that data and returns an error.
    pub fn close_unless_failed(self) -> Result<()> {
        let Open { refusal, is_unsealed, step_time, .. } = &self.state;
        // If only some ranks have left any file, the program has not run as it was meant to.
        let refusal = refusal.clone().or_else(|| self.context.engine().partings.any());
        let is_unfinished = *is_unsealed || step_time.is_some() || self.would_replace();
        let Some(refusal) = refusal.filter(|_| is_unfinished) else {
            return self.close().map(drop);
        };
        let message = format!(
            "the file was left open after a call had failed ({}), so what was not committed is given up; \
             to keep that, close the file",
            refusal.message()
        );
        let error = Error::invalid(message).in_file(&self.state.pipeline.store.path);
        self.discard().and(Err(error))
    }

    /// Returns whether the next commit would replace a file that was there before. Not collective.
    pub fn would_replace(&self) -> bool {
        self.state.pipeline.store.would_replace()
    }

    /// Returns whether the file existed already, and is being appended to. Not collective.
    pub fn is_continued(&self) -> bool {
        self.state.pipeline.store.is_continued
    }
}

impl Open {
    /// Runs the collective that starts a close. The outer error means that only some ranks have left the
    /// file or the context, so each rank must drop the file without communicating. The inner error means
    /// that the file has failed.
    fn start_close(&mut self, engine: &mut Engine, doing: &str) -> Result<Result<()>> {
        let met =
            engine.start_last_call(Ends::File, doing, Ok(()), Some((self.id, &mut self.pipeline.store)));
        let met = self.failure.clone().map_or(met, Err);
        if met.is_err() {
            self.pipeline.discard();
        }
        engine.partings.check(Some(self.id))?;
        Ok(met.map_err(|error| error.in_file(&self.pipeline.store.path)))
    }

    fn seal_last(&mut self, engine: &mut Engine) -> Result<()> {
        let mut seal = || {
            self.pipeline.complete(engine)?;
            let store = &mut self.pipeline.store;
            if self.step_time.is_none() {
                store.seal_last(false);
                return Ok(());
            }
            if store.would_replace() {
                return Err(Error::invalid(
                    "step 0 had not ended, so the file that was to be replaced is kept",
                ));
            }
            store.commit_all(&*engine.comm)?;
            store.seal_last(true);
            Err(Error::invalid(format!(
                "step {} had not ended, so the file is closed without it",
                self.steps.count
            )))
        };
        let sealed = seal();
        self.pipeline.discard();
        sealed.map_err(|error| error.in_file(&self.pipeline.store.path))
    }
}

impl Engine {
    /// Collective. Finishes the closes that `chosen` picks, which must be the same on all ranks.
    pub(crate) fn finish_closing(&mut self, mut chosen: impl FnMut(&Store) -> bool) {
        for store in self.closing.stores.extract_if(.., |store| chosen(store)) {
            self.closing.failures.extend(store.finish(&*self.comm, Seconds::default()).err());
        }
    }

    /// Collective. Finishes any background close of `path`, and returns the error of any close that has
    /// failed.
    pub(crate) fn make_way_for(&mut self, path: &Path) -> Result<()> {
        if self.closing.remaining() > 0 {
            let same: Vec<bool> = self.closing.stores.iter().map(|store| store.path == path).collect();
            let mut same = self.comm.reduce_on_root("opening a file", Ok(()), |_| Ok(same))?.into_iter();
            self.finish_closing(|_| same.next().unwrap_or(false));
        }
        self.closing.take_failure()
    }

    /// Collective. Finishes all closes, as the last call on the context.
    pub(crate) fn leave(&mut self) -> Result<()> {
        let met = self.start_last_call(Ends::Context, "leaving gpuwrite", Ok(()), None);
        if met.is_ok() {
            self.finish_closing(|_| true);
        }
        self.partings.end_context(Error::invalid("the ranks have left this context"));
        met
    }
}

/// The closes of a program that has not waited for them are finished here.
impl Drop for Engine {
    fn drop(&mut self) {
        if self.closing.remaining() > 0 && !std::thread::panicking() {
            let left = self.leave();
            self.closing.failures.extend(left.err());
        }
        self.closing.failures.iter().for_each(|error| log::error!("{error}"));
    }
}
