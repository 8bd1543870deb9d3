//! The `gpuwrite` command: parses its arguments, calls the library, and reports.

mod console;
mod convert;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use gpuwrite::job::{Job, JobOptions};
use gpuwrite::{Error, ErrorKind, Group, Result, inspect};
use serde::Serialize;

use self::console::Console;
use self::convert::Convert;

/// The exit status of a job that a signal has stopped: `EX_TEMPFAIL`, so "try again".
const STOPPED: u8 = 75;

/// Compresses arrays on the GPU into one ordinary HDF5 file or Zarr store.
///
/// Start it under MPI, as `mpirun -n 4 gpuwrite config.toml`, or by itself.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
#[command(after_long_help = concat!("A small config:\n\n", include_str!("../../../examples/demo.toml")))]
struct Arguments {
    /// The TOML file that names the output and the datasets
    #[arg(required = true)]
    config: Option<PathBuf>,

    /// Go on where this config was stopped: append until the file has all its datasets and steps
    #[arg(long = "continue")]
    continues: bool,

    /// Write here instead of to the config's output.path
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,

    #[command(flatten)]
    flags: Flags,

    /// Print the summary as JSON, for scripts
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

// These are the flags of all commands that write. A doc comment here would replace the description of those
// commands in the help.
#[derive(Args)]
struct Flags {
    /// Check everything and show slabs, chunks and memory, without writing
    #[arg(long)]
    dry_run: bool,

    /// Write this many HDF5 files behind one main file: node, rank or a number
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    files: Option<gpuwrite::Files>,

    /// Spread a new file over this many Lustre servers; -1 for all
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    stripe_count: Option<i32>,

    /// The size of its stripes, such as 4M
    #[arg(long, value_name = "SIZE")]
    stripe_size: Option<String>,

    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Recompress a whole HDF5, netCDF-4 or Zarr file into HDF5, netCDF-4 or Zarr (parallel under mpirun)
    Convert(Convert),
    /// List a file's datasets, shapes, chunks, codecs, ratios, steps and statistics
    Info {
        /// An HDF5 file or a Zarr store
        file: PathBuf,
        /// Also list the minimum and maximum of each chunk
        #[arg(long)]
        chunks: bool,
    },
    /// Try the codecs and several precisions on a sample of a config's data, and write nothing
    Tune {
        /// The TOML file that names the datasets
        config: PathBuf,
    },
    /// Decode and check every chunk of a file, and name the damaged ones (parallel under mpirun)
    Verify {
        /// An HDF5 file or a Zarr store
        file: PathBuf,
    },
    /// After a job has died: finish a commit that was cut short, and remove what was never committed
    Recover {
        /// A file or a store that gpuwrite wrote
        file: PathBuf,
    },
    /// Show facts about MPI, the GPUs and this build
    Doctor,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // With SIGXFSZ ignored, a file size limit fails a write, MPI's own too, instead of killing the process.
    // SIGUSR1 warns of the time limit: it is caught while the job writes, and must not kill the process
    // before or after that.
    gpuwrite::ignore_signal(libc::SIGXFSZ);
    gpuwrite::ignore_signal(libc::SIGUSR1);
    match arguments.command {
        Some(Command::Doctor) => conclude(doctor(&arguments).map(succeed), true),
        _ => launch(&arguments),
    }
}

#[cfg(feature = "mpi")]
fn launch(arguments: &Arguments) -> ExitCode {
    use gpuwrite::mpi::traits::Communicator;
    use gpuwrite::mpi::{self, Threading};

    if !gpuwrite::Mpi::should_start() {
        return conclude(run(gpuwrite::SingleProcess, arguments), true);
    }
    let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) else {
        return conclude(Err(Error::new(ErrorKind::Communication, "cannot start MPI")), true);
    };
    let world = universe.world();
    let job =
        || conclude(gpuwrite::Mpi::new(&world).and_then(|comm| run(comm, arguments)), world.rank() == 0);
    // A rank that panics must take the others with it, or they would wait for ever.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).unwrap_or_else(|_| world.abort(101))
}

#[cfg(not(feature = "mpi"))]
fn launch(arguments: &Arguments) -> ExitCode {
    conclude(run(gpuwrite::SingleProcess, arguments), true)
}

fn succeed((): ()) -> ExitCode {
    ExitCode::SUCCESS
}

fn run(comm: impl Group + 'static, arguments: &Arguments) -> Result<ExitCode> {
    match &arguments.command {
        Some(Command::Info { file, chunks }) => {
            let info = if *chunks { inspect::info_with_chunks } else { inspect::info };
            tell(&comm, &info(&comm, file)?, arguments).map(succeed)
        }
        Some(Command::Tune { config }) => tune(comm, config, arguments).map(succeed),
        Some(Command::Verify { file }) => verify(&comm, file, arguments).map(succeed),
        // Recovery is the work of rank 0 alone, and the launcher reports a failure of that rank.
        Some(Command::Recover { .. }) if comm.rank() > 0 => Ok(ExitCode::SUCCESS),
        Some(Command::Recover { file }) => {
            Console::install(false);
            tell(&comm, &gpuwrite::recover(file)?, arguments).map(succeed)
        }
        _ => write(comm, arguments),
    }
}

fn verify(comm: &dyn Group, file: &Path, arguments: &Arguments) -> Result<()> {
    let verification = inspect::verify(comm, file)?;
    tell(comm, &verification, arguments)?;
    match verification.is_damaged() {
        true => Err(Error::new(ErrorKind::Input, format!("{} is damaged", file.display()))),
        false => Ok(()),
    }
}

fn tune(comm: impl Group + 'static, config: &Path, arguments: &Arguments) -> Result<()> {
    let speaks = comm.rank() == 0;
    Console::install(false);
    let tuning = Job::tune(comm, config)?;
    if speaks { print(&render(&tuning, arguments)) } else { Ok(()) }
}

/// Prints, on rank 0 only, a result that all ranks have.
fn tell(comm: &dyn Group, result: &(impl Display + Serialize), arguments: &Arguments) -> Result<()> {
    if comm.rank() == 0 { print(&render(result, arguments)) } else { Ok(()) }
}

fn write(comm: impl Group + 'static, arguments: &Arguments) -> Result<ExitCode> {
    let speaks = comm.rank() == 0;
    let convert = if let Some(Command::Convert(convert)) = &arguments.command { Some(convert) } else { None };
    let flags = convert.map_or(&arguments.flags, |convert| &convert.flags);
    let console = Console::install(speaks && !flags.quiet);
    let mut options = JobOptions::default();
    options.continues = arguments.continues;
    options.output = arguments.output.clone();
    options.files = flags.files;
    options.stripe_count = flags.stripe_count;
    options.stripe_size = flags.stripe_size.clone();
    options.catch_signals = true;
    let job = match convert {
        Some(convert) => Job::convert(comm, &convert.input, &convert.output, &convert.settings(), &options)?,
        None => Job::open(comm, arguments.config.clone().unwrap_or_default(), &options)?,
    };
    let show = |text: String| if speaks { print(&text) } else { Ok(()) };
    if flags.dry_run {
        return show(render(&job.preview()?, arguments)).map(succeed);
    }
    let summary = job.run(|progress| console.show(progress));
    console.finish();
    let summary = summary?;
    show(render(&summary, arguments))?;
    let Some(advice) = summary.stopped() else { return Ok(ExitCode::SUCCESS) };
    if speaks {
        console::say(&format!("gpuwrite: stopped {advice}"));
    }
    Ok(ExitCode::from(STOPPED))
}

fn doctor(arguments: &Arguments) -> Result<()> {
    let facts = gpuwrite::environment();
    if arguments.json {
        let facts: Vec<_> =
            facts.iter().map(|(topic, text)| serde_json::json!({ "topic": topic, "text": text })).collect();
        return print(&format!("{:#}", serde_json::Value::from(facts)));
    }
    print(&facts.iter().map(|(topic, text)| format!("{topic:10}{text}")).collect::<Vec<_>>().join("\n"))
}

fn render(result: &(impl Display + Serialize), arguments: &Arguments) -> String {
    let json = arguments.json.then(|| serde_json::to_string(result).ok()).flatten();
    json.unwrap_or_else(|| result.to_string())
}

fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("cannot print the result: {error}")))
        }
        _ => Ok(()),
    }
}

/// Turns an outcome into the exit status. All ranks have the same outcome, so only the rank that `speaks`
/// prints an error.
fn conclude(outcome: Result<ExitCode>, speaks: bool) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        if speaks {
            console::say(&format!("gpuwrite: error: {error}"));
        }
        ExitCode::FAILURE
    })
}
