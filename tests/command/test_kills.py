"""Real SIGKILLs at random moments, and a reader beside a running job."""

import os
import select
import signal
import time
from collections import Counter
from contextlib import suppress

import numpy as np
from trial import LONG
from trial.contents import FIXED, PARTICLES, STEPS, exactly, flaw, read, starts
from trial.programs import Run, play, returned
from trial.script import File, Script
from trial.trace import has_journal

from launching import PATIENCE


def open_run(script, path, before, **options):
    file = File(script, path, "append", before, **options)
    if not before:
        file.define("field", STEPS, "f4", (12, 600), (4, 300))
        file.define("large_index", STEPS, "i4", (9000,), (1,), sparse=(0, 8999))
        file.define("energy", STEPS, "f8", (), ())
        file.define("particles", PARTICLES, "f8", (0, 3), (100, 3))
        file.define("ids", PARTICLES, "i8", (0,), (700,), False)
    return file


def kill(run, ranks, delay):
    """Returns when all ranks have ended. The launcher ends those that are not killed."""
    run.await_pause()
    handles = [os.pidfd_open(run.pid(rank)) for rank in range(run.ranks)]
    run.go_on()
    delay()
    for rank in ranks:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handles[rank], signal.SIGKILL)
    assert run.process.wait() != 0
    for handle in handles:
        assert select.select([handle], [], [], PATIENCE)[0]
        os.close(handle)


def test_kills_at_random_moments_lose_nothing_that_was_committed(cpu_job):
    random, path, counts, contents = np.random.default_rng(4), cpu_job.output, Counter(), None
    for number in range(200 if LONG else 5):
        if number % 5 == 0:
            path.unlink(missing_ok=True)
            contents = None
        script = Script(1 + number % 4, seed=number)
        script.pause()
        io, sync = ["pwrite", "mpi-io"][number % 3 // 2], bool(random.integers(2))
        file = open_run(script, path, contents, io=io, sync=sync)
        for step in range(12):
            if step % 4 == 3:
                file.define(f"jobs/{number}-{step}", FIXED, "i4", (8,), (4,))
                file.write(f"jobs/{number}-{step}")
                file.set("/", "last", f"job {number}, step {step}")
            file.append(flush=random.random() < 0.5)
        script.pause()
        line, more = random.integers(len(script.lines) - 1), random.random() / 1000
        victims = range(script.ranks) if random.integers(2) else [random.integers(script.ranks)]

        with Run(cpu_job, script, TRIAL_SYNCS=1) as run:

            def delay(run=run, line=line, more=more):
                while line not in run.log(0) and run.process.poll() is None:
                    time.sleep(0.001)
                time.sleep(more)

            kill(run, victims, delay)
            logs = [returned(run.log(rank)) for rank in range(script.ranks)]

        furthest = max(logs, key=len)
        window = file.window(furthest, max(furthest) + 1)
        assert flaw(read(path, file.now.datasets), window) is None, f"kill {number}"
        counts.update(kills=1, of_all=len(victims) == script.ranks, before_the_first_commit=not path.exists())
        contents = None
        if path.exists():
            counts.update(within_a_commit=has_journal(path.read_bytes()))
            # The next job must find the file as the kill left it, so recovery is tried on a copy.
            copy = path.with_name("copy.h5")
            copy.write_bytes(path.read_bytes())
            play(cpu_job, File(Script(1), copy, "append").close().script)
            contents = exactly(read(copy, file.now.datasets), window)
            copy.unlink()
        if number % 5 == 4:
            file = open_run(Script(1 + (number + 1) % 4), path, contents)
            file.append()
            play(cpu_job, file.close().script)
            exactly(read(path, file.now.datasets), [file.now])
            assert list(cpu_job.folder.iterdir()) == [path]
    print(dict(counts))


def test_h5py_beside_a_running_job_never_gets_a_wrong_value(cpu_job):
    """A read that overlaps a commit may fail, and has to be made again."""
    script, rounds = Script(2), 100 if LONG else 8
    file = open_run(script, cpu_job.output, None)
    for _ in range(rounds):
        file.append(2, flush=True)
        script.pause()
        file.append(flush=True)
    file.close()

    def look():
        found = read(cpu_job.output, file.now.datasets)
        if isinstance(found, dict):
            assert all(starts(found[key], whole) for key, whole in file.now.values.items())
        counts.update([type(found).__name__])
        return found

    counts = Counter()
    with Run(cpu_job, script, TRIAL_SYNCS=1) as run:
        for number in range(rounds):
            while not select.select([run.process.stdout], [], [], 0 if number else 0.01)[0]:
                look()
            with run.paused():
                assert len(look()["time"]) == 3 * number + 2
        run.finish()
    print(dict(counts))
