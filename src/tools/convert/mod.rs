//! Converts a whole file. docs/convert.md says what becomes of each thing in it.
//!
//! Rank 0 surveys the input, refuses what the output cannot hold, and tells all ranks the *transfers*: the
//! arrays that go through the read and write pipelines. Rank 0 alone puts everything else into the output.
//! Nothing is committed before the close, so the output gets its name only when it is whole.
//!
//! `survey` lists the input. `omissions` records what is left out, and `translation` and `netcdf` find what
//! the output cannot hold. `choices` plans the transfers, with the CF rules in `meaning`, and `moving` runs
//! them. `hdf5`, `from_zarr` and `to_zarr` create the rest of the output.

pub(crate) mod choices;
mod from_zarr;
mod meaning;
mod moving;
mod netcdf;
pub(crate) mod omissions;
pub(crate) mod survey;
mod to_zarr;
pub(crate) mod translation;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::moving::Mover;
use self::survey::Survey;
use super::config::{Compression, Config, Conversion, DatasetConfig, InputConfig, Origin};
use super::job::Progress;
use super::job::checks::{is_replaced, is_within};
use super::job::input::Array;
use crate::codec::{Codec, Effort, Guard, Rounding};
use crate::comm::Communicator;
use crate::context::Context;
use crate::dtype::{DType, Number};
use crate::error::{Error, ErrorKind, Result};
use crate::format::writing::Io;
use crate::format::zarr;
use crate::layout::{Order, Region, checked_shape, volume};
use crate::model::definition::{DatasetSpec, Definition, QUANTIZATION};
use crate::model::rounding::Verdict;
use crate::read::Reader;
use crate::report::{Report, count};
use crate::system::signals::Stop;
use crate::write::catalog::Container;
use crate::write::file::{Dataset, File};

const DOING: &str = "converting";

/// An array that the ranks read and write together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Transfer {
    /// The array's name in the output.
    pub(crate) name: String,
    /// The array's name in the input.
    source: String,
    pub(crate) shape: Vec<u64>,
    pub(crate) dtype: DType,
    /// The boxes for which the input stores values. All other elements are the fill value.
    stored: Vec<Region>,
    pub(crate) chunks: Option<Vec<u64>>,
    pub(crate) codec: Codec,
    effort: Effort,
    pub(crate) fill: Option<Vec<u8>>,
    rounding: Option<Rounding>,
    guard: Guard,
}

impl Transfer {
    fn fill_value(&self) -> Option<Number> {
        self.fill.as_ref().map(|fill| Number::from_bytes(self.dtype, fill))
    }

    fn verdict(&self) -> Verdict {
        Verdict { spared: None, guard: self.guard }
    }

    fn spec(&self) -> DatasetSpec {
        let mut spec = DatasetSpec::new(&self.name, &self.shape, self.dtype)
            .codec(self.codec)
            .effort(self.effort)
            .rounding(self.rounding);
        spec.rounding.verdict = Some(self.verdict());
        let spec = self.chunks.iter().fold(spec, |spec, chunks| spec.chunks(chunks));
        self.fill_value().into_iter().fold(spec, DatasetSpec::fill_value)
    }

    fn stored_elements(&self) -> u64 {
        self.stored.iter().map(Region::volume).sum()
    }

    fn is_sparse(&self) -> bool {
        self.stored_elements() < volume(&self.shape) / 2
    }

    /// Returns the number of chunks in the grid if the array is sparse, and otherwise 0. Only for a sparse
    /// array is it worth changing the kind of HDF5's chunk index.
    pub(crate) fn sparse_chunks(&self) -> u64 {
        let counts =
            self.shape.iter().zip(self.chunks.iter().flatten()).map(|(length, &part)| length.div_ceil(part));
        if self.is_sparse() { counts.product() } else { 0 }
    }

    /// Describes the transfer as a config would, for previews and tuning.
    fn describe(&self, input: &Path) -> Result<(DatasetConfig, Array)> {
        let variable = Some(self.source.clone());
        let origin = Origin::File(InputConfig { path: input.to_owned(), variable, shape: None, dtype: None });
        let dataset = DatasetConfig {
            chunks: self.chunks.clone(),
            fill_value: self.fill_value(),
            compression: [
                Compression::default(),
                Compression {
                    codec: Some(self.codec),
                    effort: Some(self.effort),
                    rounding: Some(self.rounding),
                },
            ],
            verdict: Some(self.verdict()),
            ..DatasetConfig::new(self.name.clone(), origin)
        };
        let shape = checked_shape(&self.shape, self.dtype.size())?;
        Ok((dataset, Array { shape, dtype: self.dtype, order: Order::C }))
    }
}

/// What a conversion does besides its transfers. Previews and summaries show it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Carried {
    input: String,
    /// The datasets that rank 0 copies, exactly.
    copied: Vec<String>,
    /// The datasets that the file-wide rounding leaves exact, each with the reason.
    not_rounded: BTreeMap<String, String>,
    left_out: Vec<String>,
}

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "input     {}", self.input)?;
        let not_rounded =
            Vec::from_iter(self.not_rounded.iter().map(|(name, why)| format!("{name} ({why})")));
        for (title, names) in [("unrounded", &not_rounded), ("left out", &self.left_out)] {
            if !names.is_empty() {
                let more = if names.len() > SHOWN { ", ... (--json lists all)" } else { "" };
                write!(f, "\n{title:10}{}{more}", names[..names.len().min(SHOWN)].join(", "))?;
            }
        }
        match self.copied.len() as u64 {
            0 => Ok(()),
            copied => {
                write!(f, "\ncopied    {} of few values or of other types, exactly", count(copied, "dataset"))
            }
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ConversionPlan {
    transfers: Vec<Transfer>,
    carried: Carried,
    /// Whether the dataset that names the method of rounding is to be added.
    adds_quantization: bool,
}

impl ConversionPlan {
    pub(crate) fn by_name(&self) -> HashMap<&str, &Transfer> {
        self.transfers.iter().map(|transfer| (&transfer.name[..], transfer)).collect()
    }
}

/// A conversion that has been planned and checked. Every method is collective.
pub(super) struct Converter {
    input: PathBuf,
    io: Io,
    plan: ConversionPlan,
    /// The survey of the input, which only rank 0 has.
    survey: Option<Survey>,
}

/// Fails if replacing the output would touch the input, or if the output would be written inside the input.
fn check_apart(input: &Path, output: &Path) -> Result<()> {
    match is_replaced(input, output) || is_within(output, input) {
        true => Err(Error::invalid(
            "the input and the output are the same, or one is inside the other; write to another path",
        )),
        false => Ok(()),
    }
}

impl Survey {
    /// Fails if the output would replace a file outside the input that the input leads to.
    fn check_other_files(&mut self, input: &Path, output: &Path) -> Result<()> {
        let others = match &self.links {
            Some(links) => links.other_files(input, &mut self.omissions)?,
            None => {
                self.objects.iter().map(|object| (&object.name[..], input.join(&object.source))).collect()
            }
        };
        match others.iter().find(|(_, file)| is_replaced(file, output)) {
            Some((name, _)) => Err(Error::invalid(format!(
                "its \"{name}\" lies in {}, which the output would replace; write to another path",
                output.display()
            ))),
            None => Ok(()),
        }
    }

    /// Plans the conversion, and finds everything that cannot be carried over.
    fn conclude(&mut self, conversion: &Conversion, config: &Config) -> Result<ConversionPlan> {
        self.check_other_files(&conversion.input, &config.output)?;
        let mut plan = self.plan(conversion, config.context.budget()?)?;
        if self.to_netcdf {
            self.survey_for_netcdf()?;
        }
        match &self.links {
            Some(links) if !self.to_zarr => {
                let transfers = plan.by_name();
                links.survey_contents(|name| !transfers.contains_key(name), &mut self.omissions)?;
            }
            _ => self.survey_translation(&plan),
        }
        if self.is_copy() {
            self.drop_dimension_numbers()?;
            self.check_heap()?;
        }
        plan.transfers.retain(|transfer| !self.omissions.omits(&transfer.source));
        for transfer in plan.transfers.iter().filter(|_| self.to_zarr) {
            let definition = Definition::new(&transfer.spec(), &[], config.context.budget()?);
            definition
                .and_then(|found| zarr::check_definition(&found))
                .map_err(|error| error.in_dataset(&transfer.name))?;
        }
        plan.carried
            .copied
            .retain(|name| self.object(name).is_some_and(|object| !self.omissions.omits(&object.source)));
        plan.carried.left_out = self.omissions.conclude()?;
        plan.carried.input = conversion.input.display().to_string();
        if plan.transfers.iter().any(|transfer| matches!(transfer.rounding, Some(Rounding::KeepBits(_)))) {
            let found = self.object(QUANTIZATION).filter(|_| !self.omissions.omits(QUANTIZATION));
            if found.is_some_and(|found| !found.names_bitround()) {
                return Err(Error::invalid(format!(
                    "keep_bits needs the name \"{QUANTIZATION}\", which the input has for something else; use abs_error"
                )));
            }
            plan.adds_quantization = found.is_none();
        }
        Ok(plan)
    }

    /// Creates the HDF5 objects that the transfers are written to. A Zarr array is created later, when it is
    /// adopted.
    fn prepare(&self, plan: &ConversionPlan, output: Container<'_>) -> Result<()> {
        let Container::Hdf5(file) = output else { return Ok(()) };
        match &self.links {
            Some(links) => links.copy(self, plan, file.id())?,
            None => self.make_in_hdf5(plan, file)?,
        }
        for transfer in &plan.transfers {
            transfer.rounding.map_or(Ok(()), |rounding| file.record_rounding(&transfer.name, rounding))?;
        }
        if plan.adds_quantization { file.create_quantization() } else { Ok(()) }
    }

    /// Adds the parts of the output that have to wait until the transfers are adopted.
    fn complete(&self, plan: &ConversionPlan, output: Container<'_>) -> Result<()> {
        match (output, &self.links) {
            (Container::Zarr(tree), _) => self.make_in_zarr(plan, tree),
            (Container::Hdf5(file), Some(links)) => links.copy_comments(self, file.id()),
            (Container::Hdf5(_), None) => Ok(()),
        }
    }
}

impl Converter {
    /// Plans the conversion. Also gives `config` a dataset for each transfer, and returns the array that each
    /// of those datasets holds.
    pub fn new(
        comm: &Communicator,
        conversion: &Conversion,
        config: &mut Config,
    ) -> Result<(Self, Vec<Array>)> {
        let (input, mut survey) = (conversion.input.clone(), None);
        let plan: ConversionPlan = comm
            .reduce_on_root(DOING, Ok(()), |_| {
                check_apart(&input, &config.output)?;
                survey.insert(Survey::new(conversion, &config.output)?).conclude(conversion, config)
            })
            .map_err(|error| error.in_file(&input))?;
        let described = plan.transfers.iter().map(|transfer| transfer.describe(&input));
        let arrays;
        (config.datasets, arrays) = described.collect::<Result<_>>()?;
        Ok((Self { input, io: config.file.io, plan, survey }, arrays))
    }

    pub fn carried(&self) -> Carried {
        self.plan.carried.clone()
    }

    /// Fills and closes `file`, and returns its report and the time spent in loading. After an error, any
    /// earlier output is as it was.
    pub fn run(
        &self,
        context: &Context,
        mut file: File,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<(Report, Duration)> {
        match self.fill(context, &mut file, on_progress) {
            Ok(loading) => {
                let mut report = file.close()?;
                // The elements that a sparse input never stored are not read, so they are no part of the
                // ratio.
                for (dataset, transfer) in report.datasets.iter_mut().zip(&self.plan.transfers) {
                    dataset.bytes_in = transfer.stored_elements() * transfer.dtype.size() as u64;
                }
                Ok((report, loading))
            }
            Err(error) => {
                // The first error is the one to report.
                let _ = file.discard();
                Err(error)
            }
        }
    }

    fn fill(
        &self,
        context: &Context,
        file: &mut File,
        on_progress: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Duration> {
        let Self { plan, survey, .. } = self;
        let on_root = || survey.as_ref().ok_or_else(|| Error::internal("only rank 0 has the survey"));
        file.amend(|output| on_root()?.prepare(plan, output))?;
        let handles: Vec<Dataset> =
            plan.transfers.iter().map(|transfer| file.adopt(&transfer.spec())).collect::<Result<_>>()?;
        file.amend(|output| on_root()?.complete(plan, output))?;
        for transfer in plan.transfers.iter().filter(|_| survey.is_some()) {
            if let Some(rounding) = transfer.rounding {
                rounding.log(&transfer.name);
            }
        }

        let reader = Reader::open(context, &self.input)?.with_io(self.io);
        let mover = Mover::new(context, reader, &plan.transfers, file, &handles);
        let mover = context.engine().comm.all_succeed(DOING, mover)?;
        let loading = mover.run(file, on_progress)?;

        // The ranks hear of a signal when a call on the file starts, so one more call follows the last bytes.
        file.wait_for_writes()?;
        file.poll()?;
        check_not_terminated(context).map(|()| loading)
    }
}

/// Fails on all ranks if any had caught SIGTERM by the start of the last call on the file.
fn check_not_terminated(context: &Context) -> Result<()> {
    match context.engine().stop {
        Stop::Now => {
            Err(Error::new(ErrorKind::Io, "SIGTERM came before it was whole, so nothing is written"))
        }
        _ => Ok(()),
    }
}
