"""Steps through the command: writing, appending, resuming, stopping and continuing."""

import json
import os
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest

from launching import BIN, ENVIRONMENT, PATIENCE

SHAPE = [2, 12, 10]


def add_steps(job, steps, **keys):
    job.add("fields/u", generate="turbulence", shape=SHAPE, chunks=[1, 8, 10], steps=steps, **keys)


def set_steps(job, steps):
    for dataset in job.datasets:
        dataset.update({"steps": steps} if "steps" in dataset else {})


def values(path, name="fields/u"):
    with h5py.File(path) as file:
        return file[name][()]


@pytest.fixture(scope="module")
def six_steps(tmp_path_factory):
    """Six steps as one rank writes them on the CPU, in a single job."""
    config = tmp_path_factory.mktemp("reference") / "config.toml"
    dataset = f'name = "fields/u", generate = "turbulence", shape = {SHAPE}, steps = 6'
    config.write_text(f'output.path = "out.h5"\nrun.device = "cpu"\ndataset = [{{ {dataset} }}]')
    command = [BIN / "gpuwrite", "-q", config]
    subprocess.run(command, env={**os.environ, **ENVIRONMENT}, check=True, timeout=PATIENCE)
    return values(config.with_name("out.h5"))


@pytest.mark.parametrize("io", ["pwrite", "mpi-io"])
def test_steps_are_the_same_on_any_back_end_and_however_they_are_appended(job, six_steps, io):
    job.tables["output"].update(mode="append", io=io)
    add_steps(job, 3)
    # A step has four chunks, so one of five ranks is empty.
    for ranks, total in ((5, 3), (2, 6)):
        summary = json.loads(job.run(ranks, "--json").stdout)
        assert (summary["steps"], summary["bytes_in"]) == (total, six_steps[:3].nbytes)
    assert values(job.output).tobytes() == six_steps.tobytes()
    assert values(job.output, "time").tolist() == list(range(6))
    assert len({step.tobytes() for step in six_steps}) == 6


def test_appending_adds_datasets_and_keeps_those_that_it_does_not_name(job, six_steps):
    job.tables["output"]["mode"] = "append"
    add_steps(job, 2, fill_value=-1)
    job.add("old", np.arange(5))
    job.write(2)
    job.datasets.clear()
    job.add("v", generate="turbulence", shape=SHAPE, steps=2, fill_value=-2)
    job.add("one_chunk", generate="turbulence", shape=[4], chunks=[4], steps=2)
    job.add("new", np.arange(7.0))
    said = job.run(3).stderr
    assert '"v" is new, so its first 2 steps are empty' in said
    assert '"fields/u" of the file has not been defined' in said
    u, v = values(job.output), values(job.output, "v")
    assert u.tobytes() == six_steps[:2].tobytes() + np.full_like(u[2:], -1).tobytes()
    assert (v[:2] == -2).all()
    assert (v[2:] != -2).all()
    assert values(job.output, "one_chunk").any(axis=1).tolist() == [False, False, True, True]
    assert all((values(job.output, name) == array).all() for name, array in job.expected.items())


@pytest.mark.parametrize("resume", [{"resume_step": 2}, {"resume_time": 1.5}], ids=str)
def test_resuming_drops_the_later_steps(cpu_job, six_steps, resume):
    add_steps(cpu_job, 5)
    cpu_job.run(2)
    cpu_job.tables["output"].update(mode="append", **resume)
    set_steps(cpu_job, 1)
    cpu_job.run(3)
    assert values(cpu_job.output).tobytes() == six_steps[:3].tobytes()
    assert values(cpu_job.output, "time").tolist() == [0, 1, 2]


def test_continuing_writes_only_what_is_missing_and_output_says_where(cpu_job, six_steps):
    elsewhere = cpu_job.folder / "elsewhere.h5"
    cpu_job.add("mesh", np.arange(5))
    add_steps(cpu_job, 2)
    cpu_job.run(2, "--continue", "--output", elsewhere)
    set_steps(cpu_job, 6)
    for written in (4, 0):
        summary = json.loads(cpu_job.run(3, "--continue", "--json", "--output", elsewhere).stdout)
        assert summary["bytes_in"] == six_steps[:written].nbytes
        assert values(elsewhere).tobytes() == six_steps.tobytes()
    assert values(elsewhere, "mesh").tolist() == list(range(5))
    assert not cpu_job.output.exists()


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_to_one_rank_stops_all_after_a_whole_step(cpu_job, number):
    job, pid = cpu_job, cpu_job.folder / "pid"
    add_steps(job, 10**8)
    job.save()
    shell = f'"$@" & [ "$RANK" != 1 ] || echo $! > "{pid}"; wait $!; echo "status $?"'
    command = ["timeout", str(PATIENCE), *job.command(["-q", job.config], 3, shell=shell)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=job.environment, text=True, **pipes) as process:
        while not job.output.exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.kill(int(pid.read_text()), number)
        shown, said = process.communicate()
    assert shown.count("status 75\n") == 3, shown + said
    steps = len(values(job.output, "time"))
    assert f"with {steps} of {10**8} steps; to go on, run the same command with --continue" in said

    set_steps(job, steps + 2)
    job.run(2, "--continue")
    job.run(1, "--output", job.folder / "unstopped.h5")
    assert values(job.output).tobytes() == values(job.folder / "unstopped.h5").tobytes()


def test_what_does_not_suit_the_file_is_refused_before_any_step_is_dropped(cpu_job):
    job = cpu_job
    add_steps(job, 2)
    job.add("mesh", np.arange(5))
    job.run(2)
    stepped, fixed = job.datasets
    for output, datasets, words in [
        ({"resume_step": 1}, [{**stepped, "shape": [2, 12, 11]}], "[2, 12, 10]"),
        ({"resume_step": 1}, [{**stepped, "dtype": "float64"}], "not float64"),
        ({}, [{**stepped, "name": "fields"}], "a group has this name"),
        ({"resume_step": 1}, [{**stepped, "name": "time"}], "time"),
        ({"resume_step": 3}, [stepped], "only 2 steps"),
        ({}, [{**stepped, "name": "mesh", "dtype": "float32"}], '"mesh"'),
        ({}, [fixed], "has this dataset already"),
    ]:
        job.tables["output"], job.datasets = {"path": "out.h5", "mode": "append", **output}, datasets
        assert words in job.fail(2)


@pytest.mark.parametrize(
    ("output", "other", "words"),
    [
        ({"resume_step": 1}, {}, "append"),
        ({"mode": "append", "resume_step": 1, "resume_time": 1.0}, {}, "resume_"),
        ({}, {"steps": 3}, "steps"),
        ({}, {"name": "time"}, "time coordinate"),
    ],
)
def test_a_config_whose_steps_make_no_sense_is_refused(cpu_job, output, other, words):
    add_steps(cpu_job, 2)
    cpu_job.datasets.append({**cpu_job.datasets[0], "name": "v", **other})
    cpu_job.tables["output"].update(output)
    assert words in cpu_job.fail(1)


def test_continuing_would_not_drop_steps_twice(cpu_job):
    add_steps(cpu_job, 2)
    cpu_job.tables["output"].update(mode="append", resume_step=0)
    cpu_job.save()
    result = cpu_job.start(["--continue", cpu_job.config], None)
    assert result.returncode == 1
    assert "would drop the same steps again" in result.stderr
