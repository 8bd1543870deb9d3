//! The config keys that convert a whole file, and the options that replace them when there is no config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::settings::{Common, Compression, DatasetSettings, flag, keys_of_contents};
use super::table::{ConfigValue, Table};
use super::{Config, INPUT, job_context, size_of_flag, values};
use gpuwrite_core::codec::{Codec, Effort, Rounding};
use gpuwrite_core::context::Device;
use gpuwrite_core::error::Result;
use gpuwrite_core::storage::{FileOptions, Mode};

/// The conversion that a config with an `[input]` asks for.
#[derive(Debug)]
pub(crate) struct Conversion {
    pub input: PathBuf,
    pub exclude: Vec<String>,
    pub skips_unsupported: bool,
    pub compression: Compression,
    /// The settings of each `[[dataset]]`, by its name without a leading slash.
    pub entries: BTreeMap<String, DatasetSettings>,
}

fn names(value: &ConfigValue<'_>) -> Result<Vec<String>> {
    let items = value.items();
    let items = items.as_deref().unwrap_or(std::slice::from_ref(value));
    items.iter().map(|item| item.text().map(str::to_owned)).collect()
}

impl Conversion {
    pub(super) fn parse(
        input: &ConfigValue<'_>,
        datasets: &[Table<'_>],
        base: &Path,
        common: &Common,
    ) -> Result<Self> {
        let input = input.table(&INPUT)?;
        let mut entries = BTreeMap::new();
        for table in datasets {
            if let Some(value) = keys_of_contents().find_map(|key| table.get(key)) {
                return Err(value.place.error(format!(
                    "with an [input], a [[dataset]] only sets `chunks` and `compression`; remove `{}`",
                    value.key
                )));
            }
            DatasetSettings::add(table, &mut entries)?;
        }
        Ok(Self {
            input: values::path(&input.required("path")?, base)?,
            exclude: input.optional("exclude", names)?.unwrap_or_default(),
            skips_unsupported: input.optional("skip_unsupported", flag)?.unwrap_or(false),
            compression: common.compression,
            entries,
        })
    }

    /// Returns whether the conversion may round any dataset.
    pub fn rounds(&self) -> bool {
        let mut all = self.entries.values().map(|entry| entry.compression).chain([self.compression]);
        all.any(|compression| compression.rounding.flatten().is_some())
    }
}

/// The settings of a conversion without a config. Start from `default()`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// The codec that compresses the output.
    pub codec: Codec,
    /// Whether the values are predicted from their neighbours before they are deflated.
    pub predictor: bool,
    /// How hard deflate tries.
    pub effort: Effort,
    /// Whether normal effort is kept even for an array that the input has compressed better.
    pub may_grow: bool,
    /// The error that is accepted in floats other than coordinates.
    pub rounding: Option<Rounding>,
    /// Whether an output that exists is replaced.
    pub overwrite: bool,
    /// The paths of groups, datasets and links to leave out; an attribute is `path@name`.
    pub exclude: Vec<String>,
    /// Whether what the output cannot hold is left out with a warning, instead of being an error.
    pub skip_unsupported: bool,
    /// The device that decodes and compresses the chunks.
    #[serde(skip)]
    pub device: Device,
    /// The memory limit of each rank, written as `run.memory` is in a config.
    pub memory: Option<String>,
    /// The further host memory of each rank, written as `run.host_memory` is in a config.
    pub host_memory: Option<String>,
}

impl ConvertOptions {
    pub(crate) fn config(&self, input: &Path, output: &Path) -> Result<Config> {
        let mut context = job_context();
        context.device = self.device;
        if let Some(text) = &self.memory {
            context.set_memory(size_of_flag("memory", text)?);
        }
        if let Some(text) = &self.host_memory {
            context.host_memory = Some(size_of_flag("host memory", text)?);
        }
        context.budget()?;
        self.codec.with_predictor(self.predictor)?;
        let conversion = Conversion {
            input: input.to_owned(),
            exclude: self.exclude.clone(),
            skips_unsupported: self.skip_unsupported,
            compression: Compression {
                codec: Some(self.codec),
                predictor: Some(self.predictor),
                effort: Some(self.effort).filter(|&effort| self.may_grow || effort != Effort::Normal),
                rounding: Some(self.rounding.map(Rounding::check).transpose()?),
            },
            entries: BTreeMap::new(),
        };
        let mut file = FileOptions::default();
        file.mode = if self.overwrite { Mode::Overwrite } else { Mode::Create };
        Ok(Config {
            output: output.to_owned(),
            file,
            context,
            resume: None,
            steps: 0,
            datasets: Vec::new(),
            conversion: Some(conversion),
        })
    }
}
