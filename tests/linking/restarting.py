"""Kills a running job, and reads what a job has left with another library."""

import contextlib
import os
import signal
import subprocess
import time

import h5py
import pytest

from launching import ENVIRONMENT, PATIENCE

CONTAINERS = ["out.h5", "out.zarr"]


def arrays(path, *names):
    if path.suffix != ".zarr":
        with h5py.File(path, locking=False) as file:
            return [file[name][()] for name in names]
    tensorstore = pytest.importorskip("tensorstore")
    specs = [{"driver": "zarr3", "kvstore": f"file://{path}/{name}"} for name in names]
    return [tensorstore.open(spec).result().read().result() for spec in specs]


def steps_in(path):
    # The file is not there at first, and a read can coincide with a commit.
    with contextlib.suppress(OSError, KeyError, RuntimeError, ValueError):
        return len(arrays(path, "time")[0])
    return 0


def kill_after(steps, site, name, *command):
    """Sends SIGKILL to every rank once the file has that many steps. Returns the times that it has then."""
    path, variables = site.folder / name, {**os.environ, **ENVIRONMENT, **site.variables}
    command = site.command(*command, shell='echo $$ >$RANK.pid; exec "$@"')
    job = subprocess.Popen(command, cwd=site.folder, env=variables, stdin=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + PATIENCE
        while steps_in(path) < steps:
            assert job.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.005)
    finally:
        for file in site.folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(file.read_text()), signal.SIGKILL)
        job.wait(PATIENCE)
    assert job.returncode != 0
    (times,) = arrays(path, "time")
    assert len(times) >= steps
    return times
