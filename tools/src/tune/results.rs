//! The results of trying codecs and precisions: what `gpuwrite tune` reports.

use std::collections::BTreeSet;
use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use gpuwrite_core::codec::{Effort, Rounding};
use gpuwrite_core::dtype::DType;
use gpuwrite_core::report::count;

const SPEED: &str = "of one rank, from the sample in the device's memory to compressed bytes on the host; \
                     without loading or writing";

/// The ratio, speed and error of each setting. It displays as `gpuwrite tune` does, and serialises as
/// its `--json`.
#[derive(Clone, Debug, Serialize)]
pub struct Tuning {
    device: String,
    speed: &'static str,
    datasets: Vec<DatasetTrials>,
    /// The number of chunked datasets that did not fit in the sample.
    datasets_left_out: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DatasetTrials {
    pub name: String,
    pub dtype: DType,
    /// The dataset's shape, or that of one step if it has steps.
    pub shape: Vec<u64>,
    pub bytes_in: u64,
    pub sample_bytes: u64,
    pub trials: Vec<Trial>,
    pub unavailable: Vec<Unavailable>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Trial {
    pub codec: String,
    pub predictor: bool,
    pub effort: Effort,
    pub rounding: Option<Rounding>,
    /// Whether the config has this setting now.
    pub configured: bool,
    /// The compression ratio, or `None` if no chunk would be stored.
    pub ratio: Option<f64>,
    pub bytes_per_second: f64,
    pub max_error: f64,
    /// The line that selects this setting in a `[[dataset]]`.
    pub config: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Unavailable {
    pub codec: String,
    pub reason: String,
}

impl Tuning {
    pub(super) fn new(device: String, datasets: Vec<DatasetTrials>, datasets_left_out: usize) -> Self {
        Self { device, speed: SPEED, datasets, datasets_left_out }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        write!(f, "device       {}", self.device)?;
        if self.datasets.is_empty() {
            return write!(f, "\ndatasets     none has chunks, so there is nothing to tune");
        }
        write!(f, "\nspeed        {SPEED}")?;
        write!(f, "\nfigures      are of the sample; * marks the config's own setting")?;
        if self.datasets_left_out > 0 {
            let tried = count(self.datasets.len() as u64, "dataset");
            write!(f, "\nleft out     {}, none larger than the {tried} tried", self.datasets_left_out)?;
        }
        let unavailable = BTreeSet::from_iter(self.datasets.iter().flat_map(|dataset| &dataset.unavailable));
        for Unavailable { codec, reason } in unavailable {
            write!(f, "\nunavailable  {codec}: {reason}")?;
        }
        self.datasets.iter().take(SHOWN).try_for_each(|dataset| write!(f, "\n\n{dataset}"))?;
        if self.datasets.len() > SHOWN {
            write!(f, "\n\n... and {} more, which --json lists", self.datasets.len() - SHOWN)?;
        }
        Ok(())
    }
}

impl fmt::Display for DatasetTrials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sample = ByteSize(self.sample_bytes);
        let all = ByteSize(self.bytes_in);
        writeln!(f, "{}: {} {:?}, a sample of {sample} of {all}", self.name, self.dtype, self.shape)?;
        write!(f, "     ratio        speed  largest error  to paste into its [[dataset]]")?;
        for trial in &self.trials {
            let mark = if trial.configured { '*' } else { ' ' };
            let ratio = trial.ratio.map_or("all fill".into(), |ratio| format!("{ratio:.2}"));
            let speed = format!("{}/s", ByteSize(trial.bytes_per_second as u64));
            let error = if trial.max_error > 0.0 { format!("{:.3e}", trial.max_error) } else { "0".into() };
            write!(f, "\n{mark} {ratio:>8} {speed:>12} {error:>14}  {}", trial.config)?;
        }
        Ok(())
    }
}
