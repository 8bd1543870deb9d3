//! Applies [the rule of rounding](crate::model::rounding) to a whole config before anything is written.
//!
//! A job defines a dataset only when it is about to write it, so the file would learn too late that a later
//! dataset names an earlier one as a coordinate. A dry run needs the answer too.

use std::collections::HashSet;

use super::input::{Array, Input};
use super::load::Loader;
use crate::buffer::Streams;
use crate::comm::SingleProcess;
use crate::context::{Context, ContextOptions, Device};
use crate::error::Result;
use crate::layout::Region;
use crate::model::definition::{Definition, object_path};
use crate::model::rounding::{Labels, References, Spared, Subject, Trend, Verdict, group_of};
use crate::tools::config::{Config, DatasetConfig, Origin};

/// Returns each dataset's verdict. A vector that falls under a file-wide rounding is read for as long as its
/// values are monotonic.
pub(super) fn verdicts(config: &Config, arrays: &[Array]) -> Result<Vec<Verdict>> {
    let datasets = &config.datasets;
    let paths: Vec<String> =
        datasets.iter().map(|dataset| object_path(&dataset.name)).collect::<Result<_>>()?;
    let mut references = References::default();
    for (dataset, path) in datasets.iter().zip(&paths) {
        let labels: Labels = dataset.attributes.iter().map(|(name, value)| (&name[..], value)).collect();
        let group = group_of(path, false);
        for name in labels.named().chain(dataset.axes.dims.iter().map(String::as_str)) {
            references.add(&group, name);
        }
    }

    let existing: HashSet<&str> = paths.iter().map(String::as_str).collect();
    let options =
        ContextOptions { device: Device::Cpu, memory: config.context.memory, ..ContextOptions::default() };
    let mut loader = None;
    let mut verdicts = Vec::new();
    for (index, (dataset, array)) in datasets.iter().zip(arrays).enumerate() {
        let choice = dataset.spec(array).rounding.choice(array.dtype)?;
        // `tune` tries roundings on every dataset, so each gets a guard.
        let (path, labels) = (&paths[index], &labels_of_values(dataset, choice.given(None).is_some())?);
        let definition = dataset.definition(array, options.budget()?)?;
        let mut spared = None;
        if choice.file_wide.is_some() {
            let is_named = references.lead_to(path, |other| existing.contains(other));
            spared = Subject { path, shape: &array.shape, dtype: array.dtype, labels, is_named }.spared();
            if let (None, Some(axis)) = (spared, definition.long_axis()) {
                let loader = match &mut loader {
                    Some(loader) => loader,
                    None => {
                        loader.insert(Loader::new(&Context::new(SingleProcess, &options)?, datasets, arrays))
                    }
                };
                spared = trend(loader, index, &definition, axis)?.is_monotonic().then_some(Spared::Monotonic);
            }
        }
        let guard = labels.guard(array.dtype, definition.fill_value()).unwrap_or_default();
        verdicts.push(Verdict { spared, guard });
    }
    Ok(verdicts)
}

/// Returns the labels among the attributes that the config gives a dataset. If the dataset `is_rounded`, all
/// attributes of its input count too.
fn labels_of_values(dataset: &DatasetConfig, is_rounded: bool) -> Result<Labels> {
    let mut labels = Labels::default();
    if let (Origin::File(input), true) = (&dataset.origin, is_rounded)
        && let Some(variable) = Input::open(input)?.variable()
    {
        labels = variable.labels()?;
    }
    for (name, value) in &dataset.attributes {
        labels.set(name, value);
    }
    Ok(labels)
}

/// Returns the trend of a dataset along `axis`, or that of its first step.
fn trend(loader: &mut Loader<'_>, index: usize, definition: &Definition, axis: usize) -> Result<Trend> {
    let whole = Region::whole(definition.grid.shape);
    Trend::scan(definition.dtype, whole.shape[axis], |range| {
        let mut bytes = Vec::new();
        for block in loader.load(&[(index, whole.along(axis, range))], 0)? {
            block.resolve(definition, None, &mut Streams::default())?.1.append_to(&mut bytes);
        }
        Ok(bytes)
    })
}
