//! Tries codecs and precisions on a sample of a job's data.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use super::Job;
use super::input::Array;
use super::load::{Loader, Wanted};
use super::summary::{Devices, describe_ranks};
use super::tune_result::{DatasetTrials, Trial, Tuning, Unavailable};
use crate::buffer::Streams;
use crate::codec::{
    Budget, ChunkFormat, Codec, Effort, Encoder, Part, Rounding, Source, Statistics, Summary,
};
use crate::context::{Context, Engine};
use crate::dtype::Class;
use crate::error::Result;
use crate::layout::{Grid, View};
use crate::model::definition::Definition;
use crate::tools::config::{CODECS, Config};

const DOING: &str = "tuning";
const MOST_DATASETS: usize = 64;
/// The fewest chunks in a dataset's sample, unless the dataset or a batch has fewer.
const FEWEST_CHUNKS: u64 = 4;
const KEEP_BITS: [u32; 7] = [32, 23, 16, 12, 10, 7, 4];
/// The absolute errors to try, as powers of ten below the values' standard deviation.
const DIGITS: [i32; 3] = [3, 2, 1];

/// Returns the bytes to sample from all datasets together, and the most from one dataset. A GPU needs a
/// larger sample to show its speed.
fn sample_limits(devices: &Devices) -> (u64, u64) {
    if devices.iter().all(|device| device.0) { (1 << 30, 256 << 20) } else { (64 << 20, 16 << 20) }
}

/// Scatters consecutive numbers evenly over the range of `u64`, by the golden ratio.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Picks one number from each of `count` equal stretches of `0..total`. A fixed stride could pick all its
/// chunks from one edge of the grid.
fn spread(count: u64, total: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |i| {
        let (first, end) = (i * total / count, (i + 1) * total / count);
        first + (((scatter(i + 1) >> 32) * (end - first)) >> 32)
    })
}

/// Returns the indices of the largest datasets that have chunks, as many as can share a sample of `bytes`.
fn choose(config: &Config, definitions: &[Definition], mut bytes: u64) -> Vec<usize> {
    let mut chosen: Vec<usize> = (0..definitions.len()).filter(|&i| definitions[i].is_chunked()).collect();
    let size = |i: usize| definitions[i].bytes() * config.datasets[i].steps.unwrap_or(1);
    chosen.sort_by_key(|&i| (Reverse(size(i)), scatter(i as u64)));
    let fits = |&i: &usize| {
        let least = definitions[i].bytes().min(FEWEST_CHUNKS * definitions[i].format.bytes());
        let has_room = bytes > 0;
        bytes = bytes.saturating_sub(least);
        has_room
    };
    BTreeSet::from_iter(chosen.into_iter().take(MOST_DATASETS).take_while(fits)).into_iter().collect()
}

/// Returns each codec once, under the first of its names.
fn codecs() -> impl Iterator<Item = (&'static str, Codec)> {
    let mut seen = BTreeSet::new();
    CODECS.iter().copied().filter(move |&(_, codec)| seen.insert(codec))
}

impl Job {
    pub(super) fn try_settings(self) -> Result<Tuning> {
        let Self { comm, config, arrays, .. } = self;
        let (rank, ranks) = (comm.rank(), comm.size());
        let context = Context::on(comm, &config.context)?;
        let mut loader = Loader::new(&context, &config.datasets, &arrays).with_io(config.file.io);
        let engine = &mut *context.engine();
        let device = (engine.processor.gpu().is_some(), engine.device.clone());
        let devices = Devices::from_iter(engine.comm.share(DOING, Ok(device))?);

        let definitions = config.datasets.iter().zip(&arrays).map(|(dataset, array)| {
            dataset
                .definition(array, engine.budget)
                .map(|found| found.as_encoded(engine.budget))
                .map_err(|error| error.in_dataset(&dataset.name))
        });
        let definitions: Vec<Definition> = engine.comm.all_succeed(DOING, definitions.collect())?;
        let (in_all, most) = sample_limits(&devices);
        let chosen = choose(&config, &definitions, in_all);
        let bytes = most.min(in_all / chosen.len().max(1) as u64);

        // One rank tries each dataset, so a dataset's sample does not depend on the number of ranks.
        let mine = chosen.iter().skip(rank).step_by(ranks).map(|&index| {
            let (array, definition) = (&arrays[index], &definitions[index]);
            let trials =
                Subject { config: &config, index, array, definition }.run(engine, &mut loader, bytes);
            Ok((index, trials.map_err(|error| error.in_dataset(&definition.name))?))
        });
        let mine: Result<Vec<(usize, DatasetTrials)>> = mine.collect();
        let mut datasets: Vec<_> = engine.comm.share(DOING, mine)?.into_iter().flatten().collect();
        datasets.sort_by_key(|dataset| dataset.0);
        let chunked = definitions.iter().filter(|definition| definition.is_chunked()).count();
        let datasets = datasets.into_iter().map(|dataset| dataset.1).collect();
        Ok(Tuning::new(describe_ranks(ranks, &devices), datasets, chunked - chosen.len()))
    }
}

/// A dataset to try settings on.
struct Subject<'j> {
    config: &'j Config,
    index: usize,
    array: &'j Array,
    definition: &'j Definition,
}

impl Subject<'_> {
    /// Returns the dataset's chunk format as a job with this codec and no rounding would have it. Fails if
    /// such chunks cannot be defined within `budget`.
    fn format(&self, codec: Codec, budget: Budget) -> Result<ChunkFormat> {
        let spec = self.config.datasets[self.index]
            .spec(self.array)
            .codec(codec)
            .effort(Effort::Normal)
            .rounding(None);
        let mut format = Definition::new(&spec, &[], budget)?.as_encoded(budget).format;
        format.statistics &= self.config.file.statistics;
        Ok(format)
    }

    /// Tries all settings on a sample of about `bytes`. The sample fits in one batch for every codec.
    fn run(&self, engine: &mut Engine, loader: &mut Loader<'_>, bytes: u64) -> Result<DatasetTrials> {
        let Definition { name, grid, format: configured, dtype, .. } = self.definition;
        let formats: Vec<_> =
            codecs().map(|(name, codec)| (name, self.format(codec, engine.budget))).collect();
        // Codecs may choose different chunk shapes. The sample takes the largest, since smaller chunks would
        // be padded to that shape.
        let largest = formats
            .iter()
            .flat_map(|tried| &tried.1)
            .max_by_key(|format| format.bytes())
            .unwrap_or(configured);
        let grid = Grid::new(grid.shape, largest.shape);
        let batch =
            formats.iter().flat_map(|tried| &tried.1).map(|format| engine.budget.batch_chunks(format, 1));
        let count = (bytes / largest.bytes()).max(FEWEST_CHUNKS).min(batch.min().unwrap_or(1) as u64);
        let chunk = |number| {
            // `cell` is the chunk coordinates of the chunk with this number.
            let cell: Vec<u64> = grid.origin(number).iter().zip(grid.chunk).map(|(at, by)| at / by).collect();
            (self.index, grid.chunk_region(&cell))
        };
        let boxes: Vec<Wanted> =
            spread(count.min(grid.chunk_count()), grid.chunk_count()).map(chunk).collect();
        let steps = self.config.datasets[self.index].steps;
        // The loader has waited for its own work, so there is no stream to follow.
        let (blocks, gpu) = (loader.load(&boxes, steps.unwrap_or(0) / 2)?, engine.processor.gpu());
        let views =
            blocks.iter().map(|block| Ok(block.resolve(self.definition, gpu, &mut Streams::default())?.1));
        let sample = Sample(views.collect::<Result<_>>()?);

        let encoder = &mut *engine.encoder;
        let roundings = sample.roundings(encoder, configured)?;
        let (mut trials, mut unavailable) = (Vec::new(), Vec::new());
        for (name, format) in formats {
            // This first run also allocates the buffers and loads the kernels, which must not count towards
            // the speed.
            let format = match format.and_then(|format| sample.encode(encoder, format).map(|_| format)) {
                Ok(format) => format,
                Err(why) => {
                    unavailable.push(Unavailable { codec: name.into(), reason: why.to_string() });
                    continue;
                }
            };
            // High effort is slow, so it is tried at the config's precision only.
            let is_deflate = format.codec == Codec::Deflate;
            let high = is_deflate.then_some((Effort::High, configured.rounding));
            for (effort, rounding) in roundings.iter().map(|&rounding| (Effort::Normal, rounding)).chain(high)
            {
                let is_configured = (format.codec, rounding) == (configured.codec, configured.rounding)
                    && (effort == configured.effort || !is_deflate);
                // Rounding saves nothing where nothing is compressed.
                if format.codec == Codec::None && rounding.is_some() && !is_configured {
                    continue;
                }
                let outcome = sample.encode(encoder, ChunkFormat { effort, rounding, ..format })?;
                let names_effort = is_deflate && [effort, configured.effort].contains(&Effort::High);
                trials.push(Trial {
                    codec: name.into(),
                    effort,
                    rounding,
                    configured: is_configured,
                    ratio: (outcome.bytes > 0).then(|| sample.bytes() as f64 / outcome.bytes as f64),
                    bytes_per_second: sample.bytes() as f64 / outcome.seconds,
                    max_error: outcome.error(),
                    config: config_line(
                        name,
                        names_effort.then_some(effort),
                        rounding,
                        Rounding::applies_to(*dtype),
                    ),
                });
            }
        }
        Ok(DatasetTrials {
            name: name.clone(),
            dtype: *dtype,
            shape: grid.shape.to_vec(),
            bytes_in: self.definition.bytes() * steps.unwrap_or(1),
            sample_bytes: sample.bytes(),
            trials,
            unavailable,
        })
    }
}

/// Returns the config line for a setting. The line leaves nothing to `[compression]`, so its effect does not
/// depend on that table.
fn config_line(codec: &str, effort: Option<Effort>, rounding: Option<Rounding>, is_float: bool) -> String {
    let precision = match rounding {
        Some(rounding) => format!(", {rounding}"),
        None if is_float => ", keep_bits = \"all\"".into(),
        None => String::new(),
    };
    let effort = match effort {
        Some(Effort::High) => ", effort = \"high\"",
        Some(Effort::Normal) => ", effort = \"normal\"",
        None => "",
    };
    format!("compression = {{ codec = \"{codec}\"{effort}{precision} }}")
}

/// Some chunks of a dataset, in the memory of the device that compresses them.
struct Sample<'a>(Vec<View<'a>>);

struct Measurement {
    bytes: u64,
    seconds: f64,
    summaries: Vec<Summary>,
}

impl Measurement {
    fn error(&self) -> f64 {
        self.summaries.iter().map(|summary| summary.error).fold(0.0, f64::max)
    }
}

impl Sample<'_> {
    fn bytes(&self) -> u64 {
        self.0.iter().map(|view| view.bytes() as u64).sum()
    }

    /// Encodes the sample and brings the result to the host, as a write does, but writes no file.
    fn encode(&self, encoder: &mut dyn Encoder, format: ChunkFormat) -> Result<Measurement> {
        let part = Part { format, sources: self.0.iter().copied().map(Source::Direct).collect() };
        encoder.prepare(&format)?;
        let started = Instant::now();
        let encoded = encoder.start(&[part])?()?;
        encoded.payload.drain(&mut |_| Ok(()))?;
        let seconds = started.elapsed().as_secs_f64();
        Ok(Measurement {
            bytes: encoded.sizes.into_iter().map(u64::from).sum(),
            seconds,
            summaries: encoded.summaries,
        })
    }

    /// Returns a measure of how much the sample's values vary, or 0 if that cannot be told.
    fn scale(&self, encoder: &mut dyn Encoder, format: &ChunkFormat) -> Result<f64> {
        let statistics = format.dtype.class() != Class::Complex;
        let plain = ChunkFormat { codec: Codec::Deflate, rounding: None, statistics, ..*format };
        let chunks = self.encode(encoder, plain)?.summaries.into_iter().map(|summary| summary.statistics);
        let all =
            chunks.filter(|chunk| chunk.spread.is_finite()).fold(Statistics::default(), Statistics::and);
        let deviation = (all.spread / all.count as f64).sqrt();
        if deviation.is_normal() {
            return Ok(deviation);
        }
        // Complex numbers and chunks with an infinity have no standard deviation. The error of keeping one
        // bit stands in for it, and is up to a quarter of the largest finite value.
        Ok(self.encode(encoder, ChunkFormat { rounding: Some(Rounding::KeepBits(1)), ..plain })?.error())
    }

    /// Returns the roundings to try, which include the configured one.
    fn roundings(&self, encoder: &mut dyn Encoder, format: &ChunkFormat) -> Result<Vec<Option<Rounding>>> {
        let mut roundings = vec![None];
        if Rounding::applies_to(format.dtype) {
            let scale = Some(self.scale(encoder, format)?).filter(|scale| scale.is_normal());
            // The number is parsed from text, since `powi` may miss the double that prints as a power of ten.
            let below = |digits: i32| format!("1e{}", scale?.log10().floor() as i32 - digits).parse().ok();
            let errors = DIGITS.into_iter().filter_map(below).map(Rounding::AbsError);
            let ladder = KEEP_BITS.into_iter().map(Rounding::KeepBits).chain(errors);
            roundings.extend(ladder.filter_map(|rounding| rounding.for_type(format.dtype).ok()?).map(Some));
        }
        if !roundings.contains(&format.rounding) {
            roundings.push(format.rounding);
        }
        Ok(roundings)
    }
}
