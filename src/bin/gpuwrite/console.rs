//! Progress and log lines on standard error: a bar on a terminal, plain lines in a batch log.

use std::fs;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use gpuwrite::job::Progress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};

/// The interval of progress lines in a log. A line also comes with each tenth of the job.
const LINE_INTERVAL: Duration = Duration::from_secs(30);

const LAUNCHERS: [&str; 6] = ["mpirun", "mpiexec", "orterun", "prterun", "hydra_pmi_proxy", "srun"];

pub struct Console {
    bar: Option<ProgressBar>,
    /// When the last plain line was printed, and in which tenth of the job.
    last_line: Option<Mutex<(Instant, u64)>>,
}

/// Prints `line` to standard error in one write, so that the lines of different ranks do not mix.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Returns whether standard error reaches a terminal. An MPI launcher gives its ranks a pipe, so under a
/// launcher this looks at the launcher's own standard error.
fn is_watched() -> bool {
    let parent_of = |process: u32| -> Option<u32> {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let is_launcher = |process: &u32| {
        fs::read_to_string(format!("/proc/{process}/comm"))
            .is_ok_and(|name| LAUNCHERS.iter().any(|known| name.starts_with(known)))
    };
    let stream_of = |process: &str| fs::read_link(format!("/proc/{process}/fd/2")).unwrap_or_default();
    let ancestors =
        std::iter::successors(Some(std::os::unix::process::parent_id()), |&process| parent_of(process));
    let watched = match ancestors.take_while(is_launcher).last() {
        Some(launcher) => ["/dev/pts/", "/dev/tty"]
            .iter()
            .any(|terminal| stream_of(&launcher.to_string()).to_string_lossy().starts_with(terminal)),
        None => std::io::stderr().is_terminal(),
    };
    watched && std::env::var("TERM").is_ok_and(|terminal| terminal != "dumb")
}

impl Console {
    /// Creates the console and installs it as the logger. Without `progress` it shows only warnings.
    pub fn install(progress: bool) -> &'static Self {
        let bar = (progress && is_watched()).then(|| {
            let terminal =
                ProgressDrawTarget::term_like_with_hz(Box::new(console::Term::buffered_stderr()), 10);
            let style = ProgressStyle::with_template(
                "{bar:24} {percent:>3}% {binary_bytes_per_sec:>12} {eta:>4} {wide_msg}",
            );
            ProgressBar::with_draw_target(None, terminal)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        let last_line = (progress && bar.is_none()).then(|| Mutex::new((Instant::now(), 0)));
        let console = Box::leak(Box::new(Self { bar, last_line }));
        if log::set_logger(console).is_ok() {
            log::set_max_level(if progress { LevelFilter::Info } else { LevelFilter::Warn });
        }
        console
    }

    pub fn show(&self, progress: Progress<'_>) {
        if let Some(bar) = &self.bar {
            bar.set_length(progress.total);
            bar.set_position(progress.done);
            bar.set_message(progress.dataset.to_owned());
        }
        let percent = (progress.done as f64 / progress.total as f64 * 100.0) as u64;
        if let Some(Ok(mut last)) = self.last_line.as_ref().map(Mutex::lock)
            && (percent / 10 > last.1 || last.0.elapsed() > LINE_INTERVAL)
        {
            *last = (Instant::now(), percent / 10);
            say(&format!(
                "gpuwrite: {percent:3}%  {} of {}  {}",
                ByteSize(progress.done),
                ByteSize(progress.total),
                progress.dataset
            ));
        }
    }

    pub fn finish(&self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

impl Log for Console {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        let label = if record.level() <= Level::Warn { "warning: " } else { "" };
        let print = || say(&format!("gpuwrite: {label}{}", record.args()));
        match &self.bar {
            Some(bar) if bar.length().is_some() => bar.suspend(print),
            _ => print(),
        }
    }

    fn flush(&self) {}
}
