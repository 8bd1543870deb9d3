import json
import os
import pty
import re
import shutil
import subprocess

import pytest

from conftest import ADVICE, ENDLESS, PATIENCE, SCRIPTS, call

WRITERS = ["one-node", "64-gpus-srun", "64-gpus-mpirun"]
STOPPED = 75
# With this, mpirun starts the ranks through srun and a daemon, as it does on every node but its own.
AS_ON_OTHER_NODES = {"OMPI_MCA_ras_base_launch_orted_on_hn": "1"}
# This setting saves the time that mpirun waits after a rank has exited with 75.
NO_GRACE = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


def gpus(summary):
    return sorted(map(int, re.findall(r"emulator (\d+)", summary["device_detail"])))


@pytest.mark.parametrize(
    ("script", "ranks", "settings"),
    [
        ("one-node", None, {}),
        ("64-gpus-srun", 64, {}),
        ("64-gpus-mpirun", 64, {}),
        ("64-gpus-mpirun", 4, AS_ON_OTHER_NODES),
    ],
)
def test_each_rank_writes_from_its_own_gpu(batch, script, ranks, settings):
    job = batch(script)
    job.submit(ranks, **settings)
    job.finish()
    assert job.summary["ranks"] == (ranks or 4)
    assert gpus(job.summary) == list(range(ranks or 4))
    assert job.check_file() == 2


@pytest.mark.parametrize(
    ("script", "field", "count"),
    [("64-gpus-srun", "TresPerTask", 1), ("64-gpus-mpirun", "TresPerNode", 4), ("sweep", "TresPerTask", 1)],
)
def test_the_large_scripts_ask_for_64_gpus(batch, script, field, count):
    job = batch(script)
    job.submit(None, "--hold")
    assert (job.field("NumTasks"), job.field("NumNodes")) == ("64", "16-16")
    assert job.field(field).endswith(f"gpu:{count}")


def test_jobs_that_share_a_node_keep_to_their_own_gpus(batch):
    jobs = [batch(script) for script in WRITERS]
    for job in jobs:
        job.configure(ENDLESS)
        job.submit(2, **NO_GRACE)
        job.wait_for_steps()
    for job in jobs:
        job.signal("--full", "--signal=USR1")
    for job in jobs:
        job.finish(STOPPED)
    assert [gpus(job.summary) for job in jobs] == [[0, 1], [2, 3], [4, 5]]


def test_the_warning_of_the_time_limit_stops_a_job(batch):
    # The scripts ask for the signal five minutes ahead, and Slurm checks twice a minute. The signal therefore
    # comes after 30 to 60 seconds, and the jobs wait for it together.
    jobs = [batch(script) for script in [*WRITERS, "sweep"]]
    for job in jobs:
        job.configure(ENDLESS)
        job.submit(1, "--time=6", **NO_GRACE)
    for job in jobs:
        job.finish(STOPPED)
        assert ADVICE in job.log
    for job in jobs[:-1]:
        assert job.summary["stopped"]
        job.check_continues(ranks=2)


@pytest.mark.parametrize(
    ("script", "flags", "settings"),
    [
        ("64-gpus-srun", ["--signal=USR1"], {}),
        ("64-gpus-mpirun", ["--batch", "--signal=USR1"], NO_GRACE),
        ("64-gpus-mpirun", ["--full", "--signal=USR1"], NO_GRACE | AS_ON_OTHER_NODES),
    ],
)
def test_sigusr1_stops_a_job(batch, script, flags, settings):
    job = batch(script)
    job.configure(ENDLESS)
    job.submit(4, **settings)
    job.wait_for_steps()
    job.signal(*flags)
    job.finish(STOPPED)
    assert job.summary["stopped"]
    assert job.summary["steps"] == job.check_file()
    job.check_continues(ranks=3)


@pytest.mark.parametrize(("script", "status"), [("one-node", STOPPED), ("64-gpus-mpirun", None)])
def test_a_cancelled_job_closes_its_file(batch, script, status):
    """Slurm sends SIGTERM, as it does at the time limit."""
    job = batch(script)
    job.configure(ENDLESS)
    job.submit(4)
    job.wait_for_steps()
    job.signal()
    job.finish(status)
    job.check_continues(ranks=4)


def test_a_finished_job_can_be_submitted_again(batch):
    job = batch("one-node")
    for _ in range(2):
        job.submit(2)
        job.finish()
        assert job.check_file() == 2


@pytest.mark.parametrize("script", [*WRITERS, "sweep"])
def test_stripe_settings_reach_the_command(batch, script):
    job = batch(script)
    job.submit(1, STRIPE_COUNT="4", STRIPE_SIZE="1 MiB")
    job.finish()
    assert re.search("warning: .*Lustre", job.log)
    for setting, complaint in [("STRIPE_COUNT", "stripe.count"), ("STRIPE_SIZE", "stripe.size")]:
        job.submit(1, RESULTS=setting, **{setting: "plenty"}, **NO_GRACE)
        job.finish(None)
        assert re.search(f"error: .*{complaint}", job.log)
        assert ADVICE not in job.log


def test_the_example_config_is_valid(batch):
    job = batch("one-node")
    job.submit(None, arguments=[SCRIPTS / "example.toml", "--dry-run", "--output", "example.h5"])
    job.finish()
    assert "fields/velocity" in job.log


def test_the_wrong_mpi_type_writes_nothing(batch):
    job = batch("64-gpus-srun")
    job.submit(2, MPI_TYPE="none")
    job.finish(1)
    # Open MPI 4 refuses by itself. Other MPIs start each rank alone, which gpuwrite refuses.
    assert re.search("PMI support|MPI sees only one", job.log)
    assert ADVICE not in job.log
    assert not list(job.folder.glob("*.h5*"))


@pytest.mark.skipif(not shutil.which("mpirun.mpich"), reason="needs MPICH beside Open MPI")
def test_the_mpirun_of_another_mpi_writes_nothing(batch):
    job = batch("64-gpus-mpirun")
    job.submit(2, MPIRUN="mpirun.mpich")
    job.finish(None)
    assert re.search("PMI support|MPI sees only one", job.log)
    assert not list(job.folder.glob("*.h5*"))


def table(job):
    """Returns the rows of the sweep's table, which must agree with the sweep's summaries."""
    text = (job.folder / "sweep/table.txt").read_text()
    assert text == job.stream("out")
    titles, *lines = map(str.split, text.splitlines())
    rows = [dict(zip(titles, line, strict=True)) for line in lines]
    for row in rows:
        summary = json.loads((job.folder / f"sweep/ranks-{row['ranks']}.json").read_text())
        seconds = summary["seconds"]["total"]
        assert len(gpus(summary)) == summary["ranks"] == int(row["ranks"])
        assert float(row["seconds"]) == pytest.approx(seconds, abs=1e-3)
        assert float(row["GB/s"]) == pytest.approx(summary["bytes_in"] / seconds / 1e9, abs=1e-3)
    assert not list(job.folder.glob("**/*.h5*"))
    return [int(row["ranks"]) for row in rows]


def test_a_stopped_sweep_continues(batch):
    job = batch("sweep")
    job.configure(steps=20)
    job.submit(12)
    job.wait_until(lambda: "with 2 ranks" in job.log)
    job.signal("--full", "--signal=USR1")
    job.finish(STOPPED)
    assert ADVICE in job.log
    assert table(job) in ([1], [1, 2])
    first = (job.folder / "sweep/ranks-1.json").read_text()

    job.submit(12)
    job.finish()
    assert table(job) == [1, 2, 4, 8, 12]
    assert (job.folder / "sweep/ranks-1.json").read_text() == first

    job.configure(steps=1)
    job.submit(12)
    job.finish(1)
    assert "another config" in job.log


def srun(job, *arguments, **how):
    return call("srun", "--ntasks=2", "--gpus=2", *arguments, cwd=job.folder, env=job.environment, **how)


@pytest.mark.parametrize("ending", ["", "; exit $?"], ids=["last command", "inner command"])
def test_the_shells_of_a_task_farm_each_run_their_own_commands(batch, ending):
    job = batch("one-node")
    line = f'"$GPUWRITE" config.toml --output $SLURM_PROCID.h5 && "$GPUWRITE" verify $SLURM_PROCID.h5{ending}'
    srun(job, "--mpi=none", "bash", "-c", line)
    for task in range(2):
        (job.folder / f"{task}.h5").rename(job.output)
        assert job.check_file() == 2


def test_a_wrapper_script_still_starts_ranks(batch):
    job = batch("one-node")
    said = srun(job, "--mpi=pmix", "bash", "-c", '"$GPUWRITE" config.toml --json; exit $?')
    assert json.loads(said)["ranks"] == 2


@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_an_interactive_shell_runs_the_command_alone_or_under_a_launcher(batch, mpi):
    job = batch("one-node")
    lines = [
        '[ "$SLURM_PROCID" = 0 ] || exit 0',
        '"$GPUWRITE" config.toml --json > alone.json',
        '"$GPUWRITE" info out.h5',
        "srun --overlap --ntasks=2 --mpi=pmix "
        """bash -c '"$GPUWRITE" config.toml --json --output two.h5; exit $?' > two.json""",
    ]
    ours, theirs = pty.openpty()
    command = ["srun", "--ntasks=2", "--gpus=2", f"--mpi={mpi}", "--pty", "bash", "-ec", "\n".join(lines)]
    how = {"cwd": job.folder, "env": job.environment, "stdin": theirs, "stdout": theirs, "stderr": theirs}
    status = subprocess.run(command, timeout=PATIENCE, **how).returncode
    os.close(theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert status == 0, shown.decode()
    assert json.loads((job.folder / "alone.json").read_text())["ranks"] == 1
    assert json.loads((job.folder / "two.json").read_text())["ranks"] == 2
