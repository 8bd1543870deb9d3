//! A file that the ranks write together: [`File`] and its calls.
//!
//! `datasets` defines and writes datasets, `compressed` writes blocks that other processes have compressed,
//! `steps` begins, ends and drops steps, and `closing` closes the file. `call_start` has the collective
//! that starts each of these calls.

mod call_start;
mod closing;
mod compressed;
mod datasets;
mod steps;

use std::path::Path;

pub(crate) use self::call_start::Partings;
pub(crate) use self::closing::Closing;
pub use self::datasets::Dataset;
pub use self::steps::State;
use super::commit::Store;
use super::engine::{Engine, SharedEngine};
pub use super::pipeline::{Compressed, Recipe};
use super::pipeline::{Pipeline, Target};
use super::root::Conventions;
use crate::error::{Error, ErrorKind, Result};
use crate::format::writing::FileOptions;
use crate::model::steps::Steps;
pub use crate::storage::fresh::look_up;

/// An HDF5 file being written, or a Zarr v3 store if its name ends in `.zarr`.
///
/// Every method that returns a `Result` is collective: all ranks of the context call it, in the same order,
/// and all get the same result. After an error of kind [`ErrorKind::Invalid`] the file is as it was. After
/// any other error the file can only be closed, which keeps what can be committed.
///
/// Readers see the file as of its last *commit*, and that is what is left if the job dies. A new file gets
/// its name at its first commit. A step that has ended is committed in the background, within seconds of
/// its bytes being written and with no further call. [`flush`](Self::flush) and [`close`](Self::close)
/// commit everything, and wait. [`discard`](Self::discard) gives up what is uncommitted, as does dropping
/// the file.
pub struct File {
    state: Open,
    context: SharedEngine,
}

struct Open {
    /// The file's number within its context, which is the same on all ranks.
    id: u64,
    pipeline: Pipeline,
    datasets: Vec<Target>,
    statistics: bool,
    /// Whether the program has asked for exact values in the whole file.
    exact: bool,
    steps: Steps,
    /// The time of the step that has begun and not ended, if there is one.
    step_time: Option<f64>,
    /// Whether anything has been done between steps that is not yet part of a sealed epoch.
    is_unsealed: bool,
    /// The error that has left the file unfit for anything but closing.
    failure: Option<Error>,
    /// The error of the first call since the last flush or step that was refused and left the file usable.
    refusal: Option<Error>,
}

impl File {
    /// Collective. Opens a file that follows these `conventions`. See [`File::create`].
    pub(crate) fn open(
        context: &SharedEngine,
        path: &Path,
        options: &FileOptions,
        conventions: Conventions,
    ) -> Result<Self> {
        let engine = &mut *context.engine();
        engine.start_call("opening a file", Ok(()), None)?;
        engine.make_way_for(path)?;
        let (store, steps) = Store::open(
            &*engine.comm,
            path,
            options,
            conventions,
            engine.background.clone(),
            (engine.node, engine.budget),
        )
        .map_err(|error| error.in_file(path))?;
        engine.files_opened += 1;
        let state = Open {
            id: engine.files_opened,
            pipeline: Pipeline::new(store),
            datasets: Vec::new(),
            statistics: options.statistics,
            exact: options.exact,
            steps,
            step_time: None,
            is_unsealed: true,
            failure: None,
            refusal: None,
        };
        Ok(Self { state, context: context.clone() })
    }

    /// Takes part in whatever call the other ranks are making on this file, and makes that call fail. A
    /// front end calls this when one rank's arguments are invalid. Returns the error that all ranks get.
    pub fn refuse(&mut self, error: Error) -> Error {
        let met = self.state.run(&mut self.context.engine(), "refusing", Err(error.clone()), |_, _| Ok(()));
        met.err().unwrap_or(error)
    }

    /// Runs a collective call, and then returns the error of any other file whose background close has
    /// failed.
    fn attempt(
        &mut self,
        doing: &str,
        call: impl FnOnce(&mut Open, &mut Engine) -> Result<()>,
    ) -> Result<()> {
        let engine = &mut *self.context.engine();
        self.state.run(engine, doing, Ok(()), call)?;
        engine.closing.take_failure()
    }
}

impl Open {
    /// Runs a collective call, unless an earlier call has left the file unusable. The collective that
    /// starts the call also starts any commit that is due, and reports failures of background work.
    fn run<T>(
        &mut self,
        engine: &mut Engine,
        doing: &str,
        arguments: Result<()>,
        call: impl FnOnce(&mut Self, &mut Engine) -> Result<T>,
    ) -> Result<T> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let outcome = engine
            .start_call(doing, arguments, Some((self.id, &mut self.pipeline.store)))
            .and_then(|()| call(self, engine))
            .map_err(|error| error.in_file(&self.pipeline.store.path));
        match &outcome {
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::Invalid => {
                _ = self.refusal.get_or_insert_with(|| error.clone())
            }
            // The error may be about another file that only some ranks have left. This file is then
            // unchanged.
            Err(error) if engine.partings.is_about_other_files(self.id, error) => {
                self.refusal.get_or_insert_with(|| error.clone());
            }
            Err(error) => {
                self.failure = Some(error.clone());
                self.pipeline.discard();
            }
        }
        outcome
    }
}
