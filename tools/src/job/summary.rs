//! What a job reports when it has ended.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Serialize;

use crate::convert::Carried;
use crate::input::JobDataset;
use crate::ranks::JobRanks;
use gpuwrite_core::report::{DatasetReport, Report, Seconds, count};

/// What a job did. It displays as the command's closing summary, and serialises as its `--json`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    output: String,
    ranks: usize,
    /// The kind of device: `cuda`, `cpu`, or `mixed` where ranks differ.
    device: &'static str,
    device_detail: String,
    bytes_in: u64,
    bytes_out: u64,
    ratio: f64,
    /// The number of steps in the file, including those of earlier jobs.
    steps: u64,
    stopped: bool,
    /// If a signal stopped the job, a text that says how far it came and how to go on.
    advice: Option<String>,
    seconds: JobSeconds,
    datasets: Vec<WrittenDataset>,
    #[serde(flatten)]
    carried: Option<Carried>,
}

#[derive(Clone, Debug, Serialize)]
struct JobSeconds {
    total: f64,
    load: f64,
    #[serde(flatten)]
    writing: Seconds,
}

#[derive(Clone, Debug, Serialize)]
struct WrittenDataset {
    #[serde(flatten)]
    report: DatasetReport,
    /// The compression ratio, or `None` if no chunk is stored.
    ratio: Option<f64>,
    synthetic: bool,
}

/// What one rank knows of a job that has written all it was to write, or has been stopped.
#[derive(Default)]
pub(super) struct JobOutcome {
    pub loading: Duration,
    /// The fixed datasets that the file had already.
    pub kept: Vec<String>,
    /// The advice on how to go on, if a signal has stopped the job.
    pub stopped: Option<String>,
    /// What the job did besides its transfers, if it was a conversion.
    pub carried: Option<Carried>,
}

impl Summary {
    /// Returns how far the job came and how to go on, if a signal ended it early. The file is closed and
    /// whole.
    pub fn stopped(&self) -> Option<&str> {
        self.advice.as_deref()
    }

    /// Sums up a job. `times` has each rank's time in loading, and its total time.
    pub(super) fn new(
        output: &Path,
        datasets: &[JobDataset],
        ranks: &JobRanks,
        mut report: Report,
        outcome: JobOutcome,
        times: &[(Duration, Duration)],
    ) -> Self {
        let longest = |of: fn(&(Duration, Duration)) -> Duration| {
            times.iter().map(of).max().unwrap_or_default().as_secs_f64()
        };
        let kept = HashSet::<&String>::from_iter(&outcome.kept);
        report.datasets.retain(|dataset| !kept.contains(&dataset.name));
        let bytes_in = report.datasets.iter().map(|dataset| dataset.bytes_in).sum();
        let generated = datasets.iter().filter(|dataset| dataset.is_synthetic());
        let generated: HashSet<&str> =
            generated.map(|dataset| dataset.name.trim_start_matches('/')).collect();
        let datasets = report.datasets.into_iter().map(|report| WrittenDataset {
            ratio: (report.bytes_out > 0).then(|| report.bytes_in as f64 / report.bytes_out as f64),
            synthetic: generated.contains(&report.name[..]),
            report,
        });
        Self {
            output: output.display().to_string(),
            ranks: ranks.size,
            device: ranks.device_kind(),
            device_detail: ranks.describe_devices(),
            bytes_in,
            bytes_out: report.bytes_out,
            ratio: bytes_in as f64 / report.bytes_out as f64,
            steps: report.steps,
            stopped: outcome.stopped.is_some(),
            advice: outcome.stopped,
            seconds: JobSeconds {
                total: longest(|rank| rank.1),
                load: longest(|rank| rank.0),
                writing: report.seconds,
            },
            datasets: datasets.collect(),
            carried: outcome.carried,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let JobSeconds { total, load, writing: Seconds { compress, transfer, write, sync, .. } } =
            self.seconds;
        writeln!(f, "wrote     {}", self.output)?;
        writeln!(f, "device    {}, {}", self.device_detail, count(self.ranks as u64, "rank"))?;
        writeln!(
            f,
            "bytes     {} in, {} out, ratio {:.2}",
            ByteSize(self.bytes_in),
            ByteSize(self.bytes_out),
            self.ratio
        )?;
        write!(
            f,
            "time      {total:.2} s: load {load:.3}, compress {compress:.3}, transfer {transfer:.3}, write {write:.3}, sync {sync:.3} (these overlap)"
        )?;
        if self.steps > 0 {
            write!(f, "\nsteps     {} in the file", self.steps)?;
        }
        if let Some(carried) = &self.carried {
            write!(f, "\n{carried}")?;
        }
        let width = self
            .datasets
            .iter()
            .map(|dataset| dataset.report.name.chars().count())
            .max()
            .unwrap_or(0)
            .min(60);
        for WrittenDataset { report, ratio, synthetic } in &self.datasets {
            let ratio = ratio.map_or("no chunks stored".into(), |ratio| format!("ratio {ratio:.2}"));
            let error = report
                .rounding
                .map(|rounding| format!(", {rounding}, largest error {:.3e}", report.max_error));
            let error = error.unwrap_or_default();
            let predicted = if report.predictor { ", predicted" } else { "" };
            let label = if *synthetic { ", synthetic" } else { "" };
            write!(
                f,
                "\ndataset   {:width$}  {} {:?}, {ratio}{predicted}{error}{label}",
                report.name, report.dtype, report.shape
            )?;
        }
        Ok(())
    }
}
