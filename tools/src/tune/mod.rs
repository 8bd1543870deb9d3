//! Tries codecs and precisions on a sample of a job's data.
//!
//! This file chooses the samples and the settings, `sample` encodes and measures, and `results` holds what
//! the command reports.

mod results;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub use self::results::Tuning;
use self::results::{DatasetTrials, Trial, Unavailable};
use super::input::{JobDataset, Loader, Wanted, as_encoded};
use super::ranks::JobRanks;
use super::sample::Sample;
use gpuwrite_core::buffer::staging::BoxSlot;
use gpuwrite_core::codec::{ChunkFormat, Codec, Effort, Rounding, ValueRange};
use gpuwrite_core::error::Result;
use gpuwrite_core::layout::Grid;
use gpuwrite_core::model::definition::Definition;
use gpuwrite_core::storage::FileOptions;

const DOING: &str = "tuning";
const MOST_DATASETS: usize = 64;
/// The fewest chunks in a dataset's sample, unless the dataset or a batch has fewer.
const FEWEST_CHUNKS: u64 = 4;

/// Returns the bytes to sample from all datasets together, and the most from one dataset. A GPU needs a
/// larger sample to show its speed.
fn sample_limits(ranks: &JobRanks) -> (u64, u64) {
    if ranks.device_kind() == "cuda" { (1 << 30, 256 << 20) } else { (64 << 20, 16 << 20) }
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
fn choose(datasets: &[JobDataset], definitions: &[Definition], mut bytes: u64) -> Vec<usize> {
    let mut chosen: Vec<usize> = (0..definitions.len()).filter(|&i| definitions[i].is_chunked()).collect();
    let size = |i: usize| definitions[i].bytes() * datasets[i].steps.unwrap_or(1);
    chosen.sort_by_key(|&i| (Reverse(size(i)), scatter(i as u64)));
    let fits = |&i: &usize| {
        let least = definitions[i].bytes().min(FEWEST_CHUNKS * definitions[i].format.bytes());
        let has_space = bytes > 0;
        bytes = bytes.saturating_sub(least);
        has_space
    };
    BTreeSet::from_iter(chosen.into_iter().take(MOST_DATASETS).take_while(fits)).into_iter().collect()
}

/// Collective. Tries the settings on the largest of `datasets`. `file` has the job's options for its output.
pub(super) fn run(ranks: &JobRanks, datasets: &[JobDataset], file: &FileOptions) -> Result<Tuning> {
    let definitions =
        datasets.iter().map(|dataset| Ok(as_encoded(&dataset.definition(ranks.budget)?, ranks.budget)));
    let definitions: Vec<Definition> =
        ranks.with_comm(|comm| comm.all_succeed(DOING, definitions.collect()))?;
    let (in_all, most) = sample_limits(ranks);
    let chosen = choose(datasets, &definitions, in_all);
    let bytes = most.min(in_all / chosen.len().max(1) as u64);

    // One rank tries each dataset, so a dataset's sample does not depend on the number of ranks.
    let mut loader = Loader::new(ranks, datasets, file.io);
    let mine = chosen.iter().skip(ranks.rank).step_by(ranks.size).map(|&index| {
        let definition = &definitions[index];
        let tuner = Tuner { ranks, file, index, dataset: &datasets[index], definition };
        Ok((index, tuner.run(&mut loader, bytes).map_err(|error| error.in_dataset(&definition.name))?))
    });
    let mine: Result<Vec<(usize, DatasetTrials)>> = mine.collect();
    let tried = BTreeMap::from_iter(ranks.with_comm(|comm| comm.share(DOING, mine))?.into_iter().flatten());
    let chunked = definitions.iter().filter(|definition| definition.is_chunked()).count();
    Ok(Tuning::new(ranks.to_string(), tried.into_values().collect(), chunked - chosen.len()))
}

/// The trials of one dataset, which has `index` among the job's datasets.
struct Tuner<'j> {
    ranks: &'j JobRanks,
    file: &'j FileOptions,
    index: usize,
    dataset: &'j JobDataset,
    definition: &'j Definition,
}

impl Tuner<'_> {
    /// Returns the dataset's chunk format as a job with this codec and no rounding would have it. Fails if
    /// such chunks cannot be defined within the memory.
    fn format(&self, codec: Codec) -> Result<ChunkFormat> {
        let spec =
            self.dataset.spec.clone().predictor(false).codec(codec).effort(Effort::Normal).rounding(None);
        let mut format =
            as_encoded(&Definition::new(&spec, &[], self.ranks.budget)?, self.ranks.budget).format;
        format.statistics &= self.file.statistics;
        Ok(format)
    }

    /// Loads a sample of about `bytes`, which fits in one batch for each of `formats`. Also returns the
    /// dataset's own format with the shape of the sample's chunks.
    fn load<'l>(
        &self,
        loader: &'l mut Loader<'_>,
        formats: &[ChunkFormat],
        bytes: u64,
    ) -> Result<(Vec<BoxSlot<'l>>, ChunkFormat)> {
        let configured = &self.definition.format;
        // Codecs may choose different chunk shapes. The sample takes the largest, since smaller chunks would
        // be padded to that shape.
        let largest = formats.iter().max_by_key(|format| format.bytes()).unwrap_or(configured);
        let grid = Grid::new(self.definition.grid.shape, largest.shape);
        let batch = formats.iter().map(|format| self.ranks.budget.batch_chunks(format, 1));
        let count = (bytes / largest.bytes()).max(FEWEST_CHUNKS).min(batch.min().unwrap_or(1) as u64);
        let chunk = |number| Wanted { dataset: self.index, region: grid.chunk_region(&grid.coords(number)) };
        let boxes: Vec<Wanted> =
            spread(count.min(grid.chunk_count()), grid.chunk_count()).map(chunk).collect();
        let slots = loader.load(&boxes, self.dataset.steps.unwrap_or(0) / 2)?;
        Ok((slots, ChunkFormat { shape: largest.shape, ..*configured }))
    }

    /// Tries all settings on samples of about `bytes`.
    fn run(&self, loader: &mut Loader<'_>, bytes: u64) -> Result<DatasetTrials> {
        let Definition { name, grid, dtype, .. } = self.definition;
        let mut tried = DatasetTrials {
            name: name.clone(),
            dtype: *dtype,
            shape: grid.shape.to_vec(),
            bytes_in: self.definition.bytes() * self.dataset.steps.unwrap_or(1),
            sample_bytes: 0,
            trials: Vec::new(),
            unavailable: Vec::new(),
        };
        let mut precisions = None;
        // The predictor's chunks are near cubes where the others are slabs, so it gets a sample of its own.
        for codecs in [Codec::ALL, &[Codec::Predictor]] {
            let formats = Vec::from_iter(codecs.iter().map(|&codec| self.format(codec)));
            let possible = Vec::from_iter(formats.iter().flatten().copied());
            let (slots, sampled) = self.load(loader, &possible, bytes)?;
            let sample = Sample::new(self.ranks, self.definition, slots.iter().map(BoxSlot::block))?;
            let precisions = match &precisions {
                Some(precisions) => precisions,
                None => {
                    tried.sample_bytes = sample.bytes();
                    let roundings = sample.roundings(&sampled)?;
                    &*precisions.insert(Precisions { roundings, range: sample.range(&sampled)? })
                }
            };
            for (codec, format) in codecs.iter().zip(formats) {
                // This first run also allocates the buffers and loads the kernels, which must not count
                // towards the speed.
                match format.and_then(|format| sample.encode(format).map(|_| format)) {
                    Ok(format) => tried.trials.extend(self.try_codec(&sample, format, precisions)?),
                    Err(why) => {
                        tried
                            .unavailable
                            .push(Unavailable { codec: codec.name().into(), reason: why.to_string() });
                    }
                }
            }
        }
        Ok(tried)
    }

    /// Tries the codec of `format` at each precision.
    fn try_codec(
        &self,
        sample: &Sample<'_>,
        format: ChunkFormat,
        precisions: &Precisions,
    ) -> Result<Vec<Trial>> {
        let configured = &self.definition.format;
        let (codec, predictor) = format.codec.as_chosen();
        // High effort is slow, so it is tried at the config's precision only.
        let has_effort = format.codec.has_effort();
        let high = has_effort.then_some((Effort::High, configured.rounding));
        let normal = precisions.roundings.iter().map(|&rounding| (Effort::Normal, rounding));
        let mut trials = Vec::new();
        for (effort, rounding) in normal.chain(high) {
            let is_configured = (format.codec, rounding) == (configured.codec, configured.rounding)
                && (effort == configured.effort || !has_effort);
            // Rounding saves nothing where nothing is compressed.
            if !format.codec.compresses() && rounding.is_some() && !is_configured {
                continue;
            }
            let applied = rounding.and_then(|rounding| rounding.within(precisions.range, false));
            let outcome = sample.encode(ChunkFormat { effort, rounding: applied, ..format })?;
            let names_effort = has_effort && [effort, configured.effort].contains(&Effort::High);
            let is_float = Rounding::applies_to(format.dtype);
            trials.push(Trial {
                codec: codec.name().into(),
                predictor,
                effort,
                rounding,
                configured: is_configured,
                ratio: (outcome.bytes > 0).then(|| sample.bytes() as f64 / outcome.bytes as f64),
                bytes_per_second: sample.bytes() as f64 / outcome.seconds,
                max_error: outcome.error(),
                config: config_line(format.codec, names_effort.then_some(effort), rounding, is_float),
            });
        }
        Ok(trials)
    }
}

/// The roundings that each codec is tried with.
struct Precisions {
    roundings: Vec<Option<Rounding>>,
    /// The range of the first sample, which stands in for the dataset's in a relative bound.
    range: ValueRange,
}

/// Returns the config line for a setting. The line leaves nothing to `[compression]`, so its effect does not
/// depend on that table.
fn config_line(codec: Codec, effort: Option<Effort>, rounding: Option<Rounding>, is_float: bool) -> String {
    let codec = match codec.as_chosen() {
        (Codec::Deflate, true) => "predictor = true".into(),
        (Codec::Deflate, false) => "codec = \"deflate\", predictor = false".into(),
        (other, _) => format!("codec = \"{}\"", other.name()),
    };
    let precision = match rounding {
        Some(rounding) => format!(", {rounding}"),
        None if is_float => ", keep_bits = \"all\"".into(),
        None => String::new(),
    };
    let effort = match effort {
        Some(Effort::High) => ", effort = \"high\"",
        Some(_) => ", effort = \"normal\"",
        None => "",
    };
    format!("compression = {{ {codec}{effort}{precision} }}")
}
