"""The C library on three hosts, through the player and the model of tests/command/trial."""

import time
from contextlib import suppress

import numpy as np
import pytest
from history import read_stock
from hosts import HOSTS
from test_kills import kill
from trial import LONG
from trial.contents import FIXED, PARTICLES, STEPS, exactly, flaw
from trial.programs import Run, play, returned
from trial.script import File, Script

from launching import PATIENCE

NAMES = ["out.h5", "out.zarr"]


def start(script, path, before=None, **options):
    file = File(script, path, "append", before, **options)
    if not file.now.datasets:
        file.define("fields/u", STEPS, "f4", (30, 40), (7, 30))
        file.define("energy", STEPS, "f8", (), ())
        file.define("particles", PARTICLES, "f8", (0, 3), (20, 3))
        file.define("ids", PARTICLES, "i8", (0,), (50,), False)
        file.define("mesh", FIXED, "i4", (90,), (40,))
    return file


def from_host(first):
    return HOSTS[first % 3 :] + HOSTS[: first % 3]


@pytest.mark.parametrize(("name", "io"), [("out.h5", "pwrite"), ("out.h5", "mpi-io"), ("out.zarr", "pwrite")])
def test_steps_particles_and_partial_chunks_over_several_jobs(job, place, fill_caches, name, io):
    path, before = job.folder / name, None
    for number, ranks in enumerate([3, 4, 2]):
        file = start(Script(ranks, seed=number), path, before, io=io)
        for turn in range(4):
            file.write("mesh", 10 * turn + number, 10 * turn + 35, rank=turn % ranks)
            with file.step():
                file.write("fields/u", 0, 17, rank=turn % ranks)
                file.write("fields/u", 12, 26, rank=(turn + 1) % ranks)
                file.add_particles("particles", 13)
            file.append(flush=turn % 2 == 0)
        file.set("fields/u", "job", str(number))
        file.resume(file.now.steps - 1)
        file.append()
        fill_caches(path)
        place(*from_host(number))
        play(job, file.close().script)
        before = exactly(read_stock(path), [file.now])
    assert list(job.folder.iterdir()) == [path]


@pytest.mark.parametrize("last_call", ["end", "close_async"])
def test_what_is_finished_commits_with_no_further_call(job, last_call):
    script = Script(3)
    files = [job.folder / name for name in NAMES]
    for number, path in enumerate(files):
        file = files[number] = start(script, path)
        file.append(2)
        # The model's steps end with a call of gpuwrite_poll, which a solver need not make.
        script.lines.pop()
        if last_call == "close_async":
            file.write("mesh")
            script.add("close_async")
    script.pause()

    with Run(job, script) as run:
        run.await_pause()
        deadline = time.monotonic() + PATIENCE / 5
        for file in files:
            while not holds(file) and time.monotonic() < deadline:
                time.sleep(0.1)
        run.process.terminate()
    for file in files:
        exactly(read_stock(file.path), [file.now])


def holds(file):
    """Returns whether the file matches the model. A read that coincides with a commit may fail."""
    with suppress(AssertionError, OSError, KeyError, ValueError):
        return exactly(read_stock(file.path), [file.now])


@pytest.mark.parametrize("name", NAMES)
def test_kills_at_random_moments_lose_nothing_that_was_committed(job, place, fill_caches, name):
    """After each kill, other hosts verify the file, and repair it with `recover` or by opening it."""
    random, path, contents = np.random.default_rng(6), job.folder / name, None
    for number in range(60 if LONG else 3):
        script = Script(3 + number % 2, seed=number)
        script.pause()
        file = start(script, path, contents, sync=number % 3 != 2)
        file.append(flush=True)
        first_line = len(script.lines)
        for step in range(8):
            if step % 4 == 1:
                file.write("mesh", 5 * step, 5 * step + 50)
            file.append(flush=random.random() < 0.5)
        script.pause()
        line, more = random.integers(first_line, len(script.lines) - 1), random.random() / 500
        victims = [range(script.ranks), [0], [random.integers(1, script.ranks)]][number % 3]

        place(*from_host(number))
        with Run(job, script) as run:

            def delay(run=run, line=line, more=more):
                while line not in run.log(0) and run.process.poll() is None:
                    assert not any(outcome.status for outcome in run.log(0).values()), run.log(0)
                    time.sleep(0.002)
                time.sleep(more)

            kill(run, victims, delay)
            furthest = max((returned(run.log(rank)) for rank in range(script.ranks)), key=len)
        window = file.window(furthest, max(furthest) + 1)
        assert flaw(read_stock(path), window) is None, f"kill {number}"

        fill_caches(path)
        place(*from_host(number + 2))
        verified = job.start(["verify", path], 3)
        assert verified.returncode == 0, verified.stdout + verified.stderr
        if number % 2:
            play(job, File(Script(3), path, "append").close().script)
        else:
            recovered = job.start(["recover", path], 1)
            assert recovered.returncode == 0, recovered.stderr
        contents = exactly(read_stock(path), window)
        assert list(job.folder.iterdir()) == [path]

    file = start(Script(3), path, contents)
    # What a step leaves out must not show what the dead job had written there.
    with file.step():
        pass
    file.append()
    place(*HOSTS)
    play(job, file.close().script)
    exactly(read_stock(path), [file.now])
