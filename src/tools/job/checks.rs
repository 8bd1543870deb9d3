//! Finds every fault of a job that can be found before writing.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::input::Array;
use super::load::Source;
use crate::codec::Budget;
use crate::error::{Error, Result};
use crate::format::zarr;
use crate::model::definition::{DatasetSpec, Definition, Kind, MOST_CHUNKS};
use crate::model::names::Names;
use crate::storage::fresh;
use crate::storage::target::unfinished;
use crate::tools::config::{Axes, Config, DatasetConfig, Origin};

impl Definition {
    /// Returns the definition as the dataset is loaded and encoded: in sub-chunks, if its chunks are too
    /// large for the memory.
    pub(super) fn as_encoded(&self, budget: Budget) -> Self {
        if self.fits(budget) { self.clone() } else { self.in_sub_chunks(budget) }
    }
}

impl DatasetConfig {
    pub(super) fn spec(&self, array: &Array) -> DatasetSpec {
        let kind = if self.steps.is_some() { Kind::Steps } else { Kind::Fixed };
        let [common, own] = self.compression;
        let mut spec = common.apply(own, DatasetSpec::new(&self.name, &array.shape, array.dtype).kind(kind));
        if let Some(chunks) = &self.chunks {
            // The file shows a chunk shape with a leading 1 for the step axis, so a config may have that 1
            // too.
            let has_step_axis =
                kind == Kind::Steps && chunks.len() == array.shape.len() + 1 && chunks[0] == 1;
            spec = spec.chunks(&chunks[usize::from(has_step_axis)..]);
        }
        spec.rounding.verdict = self.verdict;
        let Axes { dims, origin, spacing } = &self.axes;
        spec = spec.dims(&Vec::from_iter(dims.iter().map(String::as_str)));
        spec = origin.iter().fold(spec, |spec, origin| spec.origin(origin));
        spec = spacing.iter().fold(spec, |spec, spacing| spec.spacing(spacing));
        self.fill_value.into_iter().fold(spec, DatasetSpec::fill_value)
    }

    pub(super) fn definition(&self, array: &Array, budget: Budget) -> Result<Definition> {
        Definition::new(&self.spec(array), &[], budget)
    }
}

/// Returns whether `inner`, which need not exist, is `outer` or lies inside it, through any links.
pub(crate) fn is_within(inner: &Path, outer: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let Some((outer, inner)) = identity(outer).zip(std::path::absolute(inner).ok()) else { return false };
    let real = inner.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    real.ancestors().any(|path| identity(path) == Some(outer))
}

/// Returns whether writing `output` may remove or change `input`.
pub(crate) fn is_replaced(input: &Path, output: &Path) -> bool {
    fresh::look_up(output);
    // Only a Zarr store is a directory. Any other directory is refused as an output.
    is_within(input, output) && (zarr::is_zarr(output) || !output.is_dir())
        || unfinished(output).is_ok_and(|unfinished| is_within(input, &unfinished))
}

/// Checks each dataset, and returns the array that its source holds. Also notes in `config` the fill value
/// and attributes that each dataset takes from its input. `path` is the path of the config.
///
/// Only rank 0 compares the inputs with the output: any other host would remember that the output is missing.
pub(super) fn check_datasets(config: &mut Config, path: Option<&Path>, is_root: bool) -> Result<Vec<Array>> {
    let is_zarr = zarr::is_zarr(&config.output);
    let not_the_output = |input: &Path| match is_root && is_replaced(input, &config.output) {
        true => {
            Err(Error::invalid("this is both an input and the output, or part of it; write to another path")
                .in_file(input))
        }
        false => Ok(()),
    };
    path.map_or(Ok(()), not_the_output)?;
    let (mut names, mut total) = (Names::default(), 0u64);
    names.set_file_name(&config.output);
    let mut check = |dataset: &mut DatasetConfig| {
        if let Origin::File(input) = &dataset.origin {
            not_the_output(&input.path)?;
        }
        let source = Source::open(&dataset.origin, 0)?;
        let definition = dataset.definition(&source.array(), config.context.budget()?)?;
        if is_zarr {
            zarr::check_definition(&definition)?;
        } else if definition.dims.is_empty() {
            names.drop_dimensions_if_in_the_way(&definition.name, None);
        }
        names.add_definition(&definition)?;
        for (attribute, value) in dataset.attributes.iter().filter(|_| !is_zarr) {
            names.check_attribute_value(attribute, value)?;
            names.drop_dimensions_if_in_the_way(&definition.name, Some(attribute));
            names.add_attribute(&definition.name, attribute)?;
        }
        let steps = dataset.steps.unwrap_or(1);
        total = total.saturating_add(definition.bytes().saturating_mul(steps));
        if total > 1 << 60 {
            return Err(Error::invalid("with this dataset the job is over the limit of 1 EiB"));
        }
        if definition.grid.chunk_count() * steps > MOST_CHUNKS {
            return Err(Error::invalid(format!(
                "its steps have over {MOST_CHUNKS} chunks; use larger chunks"
            )));
        }
        if let Source::File(input) = &source {
            dataset.of_input = input.decoding()?;
        }
        Ok(source.array())
    };
    let datasets = config.datasets.iter_mut();
    datasets.map(|dataset| check(dataset).map_err(|error| error.in_dataset(&dataset.name))).collect()
}
