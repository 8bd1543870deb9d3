//! Finds out whether a launcher has started this process as a rank, and whether it was the right launcher.

use std::env;
use std::fs::canonicalize;

use crate::error::{Error, ErrorKind, Result};

const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// The variables in which launchers say how many processes they started, the most specific first.
const LAUNCHER_SIZES: [&str; 5] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE", SLURM_SIZE];

/// Fails if a launcher started several processes, but `MPI_COMM_WORLD` has a `world_size` of one.
///
/// That happens under the launcher of another MPI, where each process believes that it is alone. A process
/// that merely runs inside a Slurm job step, as in an interactive shell or a task farm, passes.
/// `Mpi::new` makes this check, and a [`Group`](crate::Group) over other MPI bindings should make it too.
pub fn check_launcher(world_size: usize) -> Result<()> {
    let Some((name, count)) = launcher_size() else { return Ok(()) };
    if count <= 1 || world_size > 1 {
        return Ok(());
    }
    if is_command_in_job_step() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Communication,
        format!(
            "the launcher started {count} processes ({name}), but MPI sees only one. Start them with the mpirun \
             of the MPI that the program uses, or give srun its --mpi option. If each process is meant to work \
             alone, unset {name}"
        ),
    ))
}

/// Returns whether this process is a command of an interactive shell or a task farm, inside a Slurm job
/// step.
///
/// `MPI_Init` would take such a process for one of the step's ranks, and then abort or wait for the others.
#[cfg(feature = "mpi")]
pub(super) fn is_alone_in_job_step() -> bool {
    // If srun offers a process manager, the shell may be a wrapper script that starts one real rank.
    const PROCESS_MANAGERS: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PALS_APID", "I_MPI_PMI_LIBRARY"];
    let may_be_rank = PROCESS_MANAGERS.into_iter().any(is_set);
    // A step that is started from an interactive one inherits its variables, but not its terminal.
    let is_interactive = || is_set("SLURM_PTY_PORT") && std::fs::File::open("/dev/tty").is_ok();
    is_command_in_job_step() && (!may_be_rank || is_interactive())
}

/// Returns the most specific of the launchers' variables that is set, and its value.
fn launcher_size() -> Option<(&'static str, u32)> {
    LAUNCHER_SIZES.into_iter().find_map(|name| Some((name, number_in(name)?)))
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some()
}

fn number_in(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

/// Returns whether srun was the last launcher, and started a shell or a script that has started this
/// process.
fn is_command_in_job_step() -> bool {
    let Some((variable, count)) = launcher_size() else { return false };
    // Both `srun --mpi=pmi2` and MPICH's launcher set `PMI_SIZE`. Each adds one variable of its own.
    let is_slurms_pmi = variable == "PMI_SIZE" && is_set("PMI_JOBID") && !is_set("MPI_LOCALNRANKS");
    (variable == SLURM_SIZE || is_slurms_pmi)
        && number_in(SLURM_SIZE) == Some(count)
        && !was_started_by_srun()
}

/// Returns whether this program is the job step's task itself, and not a command of a shell that is the
/// task.
fn was_started_by_srun() -> bool {
    if number_in("SLURM_TASK_PID") != Some(std::process::id()) {
        return false;
    }
    // `bash -c` gives its own process to its last command, whose path it leaves in `_`.
    let shell_command = env::var_os("_").and_then(|path| canonicalize(path).ok());
    shell_command.is_none() || shell_command != env::current_exe().ok()
}
