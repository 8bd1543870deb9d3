//! The arguments of `gpuwrite convert`.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use gpuwrite::job::ConvertOptions;
use gpuwrite::{Codec, Device, Effort, Rounding};

#[derive(Args)]
pub struct Convert {
    /// An HDF5 or netCDF-4 file, or a Zarr store
    #[arg(value_name = "IN")]
    pub input: PathBuf,

    /// A Zarr store if it ends in .zarr, otherwise HDF5 or netCDF-4
    #[arg(value_name = "OUT")]
    pub output: PathBuf,

    /// Round floats, but no coordinates, to this many bits of mantissa
    #[arg(long, value_name = "N", conflicts_with_all = ["abs_error", "rel_error"], allow_negative_numbers = true)]
    keep_bits: Option<u32>,

    /// Or round them to within this much
    #[arg(long, value_name = "E", conflicts_with = "rel_error", allow_negative_numbers = true)]
    abs_error: Option<f64>,

    /// Or round them to within this share of their range, such as 1e-3
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    rel_error: Option<f64>,

    /// Predict values from their neighbours; OUT is smaller, but other readers need gpuwrite's plugin
    #[arg(long)]
    predictor: bool,

    /// The compression
    #[arg(long, value_parser = codec_parser(), ignore_case = true, default_value = "deflate")]
    codec: Codec,

    /// How hard deflate tries; high makes smaller files, several times more slowly. The default is normal,
    /// except for an array that would then grow
    #[arg(long, value_enum, ignore_case = true)]
    effort: Option<EffortName>,

    /// Replace OUT if it exists
    #[arg(long)]
    overwrite: bool,

    /// Leave out a group, dataset or link, or with PATH@NAME an attribute; may be repeated
    #[arg(long, value_name = "PATH")]
    exclude: Vec<String>,

    /// Leave out, with a warning, what OUT cannot hold
    #[arg(long)]
    skip_unsupported: bool,

    /// Where to decode and compress
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    device: DeviceName,

    /// Working memory per rank, such as 4G
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,

    /// Further host memory per rank, in which compressed chunks may wait for storage
    #[arg(long, value_name = "SIZE")]
    host_memory: Option<String>,

    #[command(flatten)]
    pub(super) flags: super::Flags,
}

fn codec_parser() -> impl TypedValueParser<Value = Codec> {
    let names = Codec::ALL.iter().map(|codec| PossibleValue::new(codec.name()).aliases(codec.aliases()));
    PossibleValuesParser::new(names)
        .try_map(|name| Codec::from_name(&name.to_lowercase()).ok_or("it is not a codec"))
}

#[derive(Clone, Copy, ValueEnum)]
enum EffortName {
    Normal,
    High,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeviceName {
    Auto,
    #[value(alias = "gpu")]
    Cuda,
    Cpu,
}

impl Convert {
    pub fn settings(&self) -> ConvertOptions {
        let mut settings = ConvertOptions::default();
        let error = self.abs_error.map(Rounding::AbsError).or(self.rel_error.map(Rounding::RelError));
        settings.rounding = self.keep_bits.map(Rounding::KeepBits).or(error);
        settings.predictor = self.predictor;
        settings.codec = self.codec;
        settings.may_grow = matches!(self.effort, Some(EffortName::Normal));
        settings.effort = match self.effort.unwrap_or(EffortName::Normal) {
            EffortName::Normal => Effort::Normal,
            EffortName::High => Effort::High,
        };
        settings.device = match self.device {
            DeviceName::Auto => Device::Auto,
            DeviceName::Cuda => Device::Cuda,
            DeviceName::Cpu => Device::Cpu,
        };
        settings.overwrite = self.overwrite;
        settings.skip_unsupported = self.skip_unsupported;
        settings.exclude = self.exclude.clone();
        settings.memory = self.memory.clone();
        settings.host_memory = self.host_memory.clone();
        settings
    }
}
