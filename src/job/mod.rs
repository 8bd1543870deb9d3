//! Runs a config file: each rank loads its slab of each dataset, and all write one file.

mod checks;
mod config;
mod field;
mod input;
mod load;
mod preview;
mod summary;
mod tune;
mod tune_result;
mod writer;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Serialize;

use self::config::Config;
pub use self::config::Settings;
use self::input::Array;
pub use self::preview::Preview;
pub use self::summary::Summary;
pub use self::tune_result::Tuning;
pub use self::writer::Progress;
use self::writer::Writer;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::file::File;
use crate::group::Group;
use crate::store::{FileOptions, Mode, check_stripes, check_target};

/// What the command's flags change about a config. Start from `default()`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct JobOptions {
    /// Whether to go on where the same config was stopped: append, keep the datasets that are there,
    /// and write until the file has the config's `steps`.
    pub continues: bool,
    /// In place of `output.path`.
    #[serde(skip)]
    pub output: Option<PathBuf>,
    /// In place of `output.stripe_count`.
    pub stripe_count: Option<i32>,
    /// In place of `output.stripe_size`, and written like it.
    pub stripe_size: Option<String>,
    /// Whether SIGUSR1 and SIGTERM stop the job early, with the file closed.
    pub catch_signals: bool,
}

impl JobOptions {
    fn apply(&self, mut config: Config) -> Result<Config> {
        if self.continues && config.resume.is_some() {
            return Err(Error::invalid(
                "continuing would drop the same steps again; remove `resume_step` or `resume_time` first",
            ));
        }
        if self.continues {
            config.file.mode = Mode::Append;
        }
        config.output = self.output.clone().unwrap_or(config.output);
        config.file.stripe_count = self.stripe_count.or(config.file.stripe_count);
        config.file.stripe_size = self.stripes()?.stripe_size.or(config.file.stripe_size);
        config.context.catch_signals = self.catch_signals;
        Ok(config)
    }

    fn stripes(&self) -> Result<FileOptions> {
        let size = |text: &String| {
            let fault = |what| Error::invalid(format!("the stripe size \"{text}\" must be {what}"));
            config::parse_size(text).map_err(fault)
        };
        let stripe_size = self.stripe_size.as_ref().map(size).transpose()?;
        let options = FileOptions { stripe_count: self.stripe_count, stripe_size, ..FileOptions::default() };
        check_stripes(&options).map(|()| options)
    }
}

/// A config that has been read and checked, with its inputs. Every method is collective.
pub struct Job {
    group: Box<dyn Group>,
    config: Config,
    continues: bool,
    /// What each dataset's source holds.
    arrays: Vec<Array>,
    started: Instant,
}

impl Job {
    /// Reads the config on rank 0, and checks it and its inputs on all ranks. Writes nothing.
    pub fn open(group: impl Group + 'static, config: impl AsRef<Path>, options: &JobOptions) -> Result<Self> {
        Self::read(Box::new(group), config.as_ref(), options, true)
    }

    /// Reads a config as [`open`](Self::open) does, and tries each codec and several precisions on a
    /// sample of its data, on its device. The output is neither written nor looked at.
    pub fn tune(group: impl Group + 'static, config: impl AsRef<Path>) -> Result<Tuning> {
        Self::read(Box::new(group), config.as_ref(), &JobOptions::default(), false)?.try_settings()
    }

    fn read(group: Box<dyn Group>, path: &Path, options: &JobOptions, will_write: bool) -> Result<Self> {
        const DOING: &str = "reading the config";
        let started = Instant::now();
        group.agree(DOING, options.stripes())?;
        let parse = |text: &str| options.apply(Config::parse(text, path.parent().unwrap_or(path))?);
        let mut config = group
            .if_same(DOING, Ok((path.as_os_str().as_encoded_bytes(), options)), || config::text::read(path))
            .and_then(|text: String| group.agree(DOING, parse(&text)))
            .map_err(|error| error.in_file(path))?;

        let arrays = group.agree(DOING, checks::check_datasets(&config, path, group.rank() == 0))?;
        checks::spare_coordinates(&mut config.datasets, &arrays);
        let shapes: Vec<_> = arrays.iter().map(|array| (array.shape, array.dtype)).collect();
        group.if_same("opening the inputs", Ok(shapes), || {
            if !will_write {
                return Ok(());
            }
            check_target(&config.output, config.file.mode)
                .map(drop)
                .map_err(|error| error.in_file(&config.output))
        })?;
        Ok(Self { group, config, continues: options.continues, arrays, started })
    }

    /// What [`run`](Self::run) would do. It needs no GPU.
    pub fn preview(&self) -> Result<Preview> {
        Preview::new(&self.config, &self.arrays, self.group.size())
    }

    /// Writes the file, calling `on_progress` after each batch.
    pub fn run(self, mut on_progress: impl FnMut(Progress<'_>)) -> Result<Summary> {
        let Self { group, config, continues, arrays, started } = self;
        let (rank, ranks) = (group.rank(), group.size());
        let context = Context::on(group, &config.context)?;
        let devices = {
            let engine = context.engine();
            let mine = (engine.processor.gpu().is_some(), engine.device.clone());
            BTreeSet::from_iter(engine.group.share("starting", Ok(mine))?)
        };
        if rank == 0 {
            log::info!(
                "writing {} with {}",
                config.output.display(),
                summary::describe_ranks(ranks, &devices)
            );
        }

        let mut file = File::create(&context, &config.output, &config.file)?;
        let writer = Writer::new(&context, &mut file, &config, &arrays, &mut on_progress);
        let outcome = match writer.run(continues) {
            Ok(outcome) => outcome,
            Err(error) => return Err(file.abandon(error.in_file(&config.output))),
        };
        let report = file.close()?;
        let times = context.engine().group.share("finishing", Ok((outcome.loading, started.elapsed())))?;
        Ok(Summary::new(&config, ranks, &devices, report, outcome, &times))
    }
}
