//! The config file. docs/config.md describes its keys.

mod table;
pub(super) mod text;
mod values;

use std::path::{Path, PathBuf};

use toml::de::DeTable;

use self::table::{Place, Schema, Table, Value};
use crate::attribute::Attribute;
use crate::codec::Codec;
use crate::context::{ContextOptions, Device};
use crate::dtype::{DType, Number};
use crate::error::{Error, Result};
use crate::file::FileOptions;
use crate::store::{Io, Mode};

static TOP: Schema = Schema { title: "the top level", keys: &["output", "run", "compression", "dataset"] };
static OUTPUT: Schema = Schema { title: "[output]", keys: &["path", "mode", "io"] };
static RUN: Schema = Schema { title: "[run]", keys: &["device", "memory"] };
static COMPRESSION: Schema = Schema { title: "[compression]", keys: &["codec"] };
static DATASET: Schema = Schema {
    title: "[[dataset]]",
    keys: &[
        "name",
        "input",
        "variable",
        "generate",
        "shape",
        "dtype",
        "chunks",
        "fill_value",
        "attrs",
        "compression",
    ],
};
static SCHEMAS: [&Schema; 5] = [&TOP, &OUTPUT, &RUN, &COMPRESSION, &DATASET];

const MODES: &[(&str, Mode)] = &[("create", Mode::Create), ("overwrite", Mode::Overwrite)];
const IOS: &[(&str, Io)] = &[("pwrite", Io::Pwrite), ("mpi-io", Io::MpiIo), ("mpiio", Io::MpiIo)];
const DEVICES: &[(&str, Device)] =
    &[("auto", Device::Auto), ("cuda", Device::Cuda), ("gpu", Device::Cuda), ("cpu", Device::Cpu)];
const CODECS: &[(&str, Codec)] =
    &[("deflate", Codec::Deflate), ("gzip", Codec::Deflate), ("zlib", Codec::Deflate), ("none", Codec::None)];

#[derive(Debug)]
pub(super) struct Config {
    pub output: PathBuf,
    pub file: FileOptions,
    pub context: ContextOptions,
    pub datasets: Vec<DatasetConfig>,
}

#[derive(Debug)]
pub(super) struct DatasetConfig {
    pub name: String,
    pub origin: Origin,
    pub chunks: Option<Vec<u64>>,
    pub fill_value: Option<Number>,
    pub attributes: Vec<(String, Attribute)>,
    pub codec: Codec,
}

/// Where a dataset's values come from.
#[derive(Debug)]
pub(super) enum Origin {
    File(InputConfig),
    Turbulence { shape: Vec<u64>, dtype: DType },
}

#[derive(Debug)]
pub(super) struct InputConfig {
    pub path: PathBuf,
    pub variable: Option<String>,
    pub shape: Option<Vec<u64>>,
    pub dtype: Option<DType>,
}

impl Config {
    /// `base` is the directory that relative paths count from.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let document = DeTable::parse(text).map_err(|error| {
            let quotes = if text.contains(['“', '”', '‘', '’']) {
                " (TOML needs straight quotes)"
            } else {
                ""
            };
            Place::new(text, error.span().unwrap_or(0..0)).error(format!("{}{quotes}", error.message()))
        })?;
        let top = Table::new(document.get_ref(), Place::new(text, 0..0), &TOP)?;
        let missing = |what: &str| Error::invalid(format!("the config needs {what}"));

        let output =
            top.get("output").ok_or_else(|| missing("an [output] table with a `path`"))?.table(&OUTPUT)?;
        let file = FileOptions {
            mode: output.optional("mode", |value| value.choice(MODES))?.unwrap_or_default(),
            io: output.optional("io", |value| value.choice(IOS))?.unwrap_or_default(),
        };
        let context = top.optional("run", run)?.unwrap_or_default();
        let codec = codec(&top)?.unwrap_or_default();
        let entries = top.optional("dataset", |value| {
            value.items().ok_or_else(|| value.must_be("written [[dataset]], with two brackets"))
        })?;
        let entries = entries
            .filter(|entries| !entries.is_empty())
            .ok_or_else(|| missing("at least one [[dataset]]"))?;
        Ok(Self {
            output: values::path(&output.required("path")?, base)?,
            file,
            context,
            datasets: entries
                .iter()
                .map(|entry| dataset(&entry.table(&DATASET)?, base, codec))
                .collect::<Result<_>>()?,
        })
    }
}

fn run(value: &Value<'_>) -> Result<ContextOptions> {
    let table = value.table(&RUN)?;
    let mut options = ContextOptions::default();
    options.device = table.optional("device", |value| value.choice(DEVICES))?.unwrap_or(options.device);
    if let Some(memory) = table.get("memory") {
        options.memory = values::size(&memory)?;
        options.budget().map_err(|error| memory.place.error(error))?;
    }
    Ok(options)
}

/// The codec in the `compression` of the top level or of a dataset.
fn codec(parent: &Table<'_>) -> Result<Option<Codec>> {
    let Some(value) = parent.get("compression") else { return Ok(None) };
    if value.raw.is_str() {
        return Err(value.must_be("a table, such as { codec = \"deflate\" }"));
    }
    value.table(&COMPRESSION)?.optional("codec", |value| value.choice(CODECS))
}

fn dataset(table: &Table<'_>, base: &Path, default_codec: Codec) -> Result<DatasetConfig> {
    Ok(DatasetConfig {
        name: table.required("name")?.text()?.to_owned(),
        origin: origin(table, base)?,
        chunks: table.optional("chunks", values::lengths)?,
        fill_value: table.optional("fill_value", values::number)?,
        attributes: table.optional("attrs", values::attributes)?.unwrap_or_default(),
        codec: codec(table)?.unwrap_or(default_codec),
    })
}

fn origin(table: &Table<'_>, base: &Path) -> Result<Origin> {
    let shape = table.optional("shape", values::lengths)?;
    let dtype = table.optional("dtype", values::dtype)?;
    match (table.get("input"), table.get("generate"), table.get("variable")) {
        (Some(input), None, variable) => Ok(Origin::File(InputConfig {
            path: values::path(&input, base)?,
            variable: variable.map(|value| value.text().map(str::to_owned)).transpose()?,
            shape,
            dtype,
        })),
        (None, Some(field), None) => {
            field.choice(&[("turbulence", ())])?;
            let shape = shape.ok_or_else(|| {
                field.place.error("a generated dataset needs a `shape`, such as [256, 256, 256]")
            })?;
            Ok(Origin::Turbulence { shape, dtype: dtype.unwrap_or(DType::Float32) })
        }
        (None, Some(_), Some(variable)) => {
            Err(variable.place.error("`variable` goes with `input`, not with `generate`"))
        }
        (Some(_), Some(field), _) => Err(field.place.error("a dataset has `input` or `generate`, not both")),
        (None, None, _) => {
            Err(table.place.error("[[dataset]] needs `input` (a file) or `generate` (a synthetic field)"))
        }
    }
}
