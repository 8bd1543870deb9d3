"""Which processes in a Slurm job step are taken for ranks that the wrong launcher has started."""

import numpy as np
import pytest

# Each constant is a line of sh that acts as a Slurm task. `$$` is the task's process, and "$@" the command.
DIRECT = 'SLURM_TASK_PID=$$ _=/usr/bin/srun exec "$@"'
FROM_A_SHELL = 'SLURM_TASK_PID=$$ "$@"; exit $?'
LAST_IN_A_SHELL = 'SLURM_TASK_PID=$$ exec bash -c \'"$@"\' bash "$@"'
STEP = {"SLURM_STEP_NUM_TASKS": "4"}
STEP_WITH_PMI2 = {**STEP, "PMI_SIZE": "4", "PMI_RANK": "0", "PMI_JOBID": "7.0"}


@pytest.mark.parametrize(
    ("variables", "task", "refusal"),
    [
        (STEP, DIRECT, "SLURM_STEP_NUM_TASKS"),
        (STEP_WITH_PMI2, DIRECT, "PMI_SIZE"),
        ({**STEP, "PMI_SIZE": "4"}, FROM_A_SHELL, "PMI_SIZE"),
        ({**STEP_WITH_PMI2, "MPI_LOCALNRANKS": "4"}, FROM_A_SHELL, "PMI_SIZE"),
        (STEP, FROM_A_SHELL, None),
        (STEP, LAST_IN_A_SHELL, None),
        (STEP_WITH_PMI2, FROM_A_SHELL, None),
    ],
    ids=[
        "srun",
        "srun pmi2",
        "mpiexec in a step",
        "mpiexec in a pmi2 step",
        "shell",
        "bash -c",
        "shell pmi2",
    ],
)
def test_only_a_job_steps_own_tasks_are_taken_for_ranks(cpu_job, variables, task, refusal):
    if "PMI_SIZE" in variables and "Open MPI" not in cpu_job.start(["doctor"], None).stdout:
        pytest.skip("MPICH would look for a real launcher")
    cpu_job.add("x", np.ones(10))
    cpu_job.environment.update(variables)
    if refusal is None:
        cpu_job.write(None, shell=task)
        assert cpu_job.start(["info", cpu_job.output], None, shell=task).returncode == 0
    else:
        cpu_job.save()
        result = cpu_job.start([cpu_job.config], None, shell=task)
        assert result.returncode == 1
        assert f"the launcher started 4 processes ({refusal})" in result.stderr
        assert not cpu_job.output.exists()
