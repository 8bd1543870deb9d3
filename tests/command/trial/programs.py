"""Builds the C programs in this folder, and plays scripts under mpirun."""

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from launching import BIN, EMULATOR, PATIENCE, ROOT, launcher

HERE = Path(__file__).resolve().parent
MPICC = os.environ.get("MPICC", "mpicc")


@functools.cache
def workshop():
    folder = Path(tempfile.mkdtemp(prefix="gpuwrite-trial-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def build(source, name, *flags):
    if not shutil.which(MPICC):
        pytest.skip(f"needs {MPICC}")
    made = workshop() / name
    made.parent.mkdir(exist_ok=True)
    warnings = ["-Wall", "-Wextra", "-Werror", "-U_FORTIFY_SOURCE"]
    subprocess.run([MPICC, "-O1", *warnings, HERE / source, "-o", made, *flags], check=True)
    return made


def library(source, name, *flags):
    return build(source, name, "-shared", "-fPIC", *flags, "-ldl")


def shim():
    return library("shim.c", "libshim.so")


def player():
    built, headers = BIN / "libgpuwrite_capi.so", ROOT / "include"
    if not built.exists() or not headers.exists():
        pytest.skip("needs the C library and its header")
    soname = workshop() / "libgpuwrite.so.0"
    if not soname.exists():
        soname.symlink_to(built.resolve())
    return build("player.c", "player", f"-I{headers}", shim(), soname, f"-Wl,-rpath,{workshop()}")


def load_first(job, found):
    paths = [str(found.parent), *filter(None, [job.environment.get("LD_LIBRARY_PATH")])]
    job.environment["LD_LIBRARY_PATH"] = ":".join(paths)


def use_failing_gpu(job):
    """Puts cuda.c over the emulated driver. Calls that only undo or describe something never fail."""
    job.emulate()
    emulator = EMULATOR / "libcuda.so"
    symbols = subprocess.run(["nm", "-D", "--defined-only", emulator], check=True, capture_output=True).stdout
    calls = [
        f"{'PASSING' if re.search('Error|Free|Destroy|Release|Unload|Pop', name) else 'FAILING'}({name})"
        for name in re.findall(r" (cu[A-Z]\w+)", symbols.decode())
    ]
    flags = [f'-DEMULATOR="{emulator}"', f"-DCALLS={' '.join(calls)}"]
    load_first(job, library("cuda.c", "cuda/libcuda.so", *flags))


def with_shim(**settings):
    """Returns a line of sh that loads the shim into a rank, and not into the launcher."""
    return (
        " ".join(f"{key}='{value}'" for key, value in {"LD_PRELOAD": shim(), **settings}.items())
        + ' exec "$@"'
    )


class Outcome(NamedTuple):
    status: int
    value: int
    message: str


class Run:
    """A script that is being played."""

    def __init__(self, job, script, **settings):
        self.folder, self.ranks = Path(tempfile.mkdtemp(dir=workshop())), script.ranks
        script.save(self.folder)
        shell = f'echo $$ > "{self.folder}/pid.$RANK"; {with_shim(**settings)}'
        with open(self.folder / "errors", "w") as errors:
            self.process = subprocess.Popen(
                ["timeout", str(PATIENCE), *launcher(self.ranks, shell), player(), self.folder],
                env=job.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()
        shutil.rmtree(self.folder)

    def errors(self):
        return (self.folder / "errors").read_text()

    @contextmanager
    def paused(self):
        self.await_pause()
        yield
        self.go_on()

    def await_pause(self):
        assert self.process.stdout.readline() == b"paused\n", self.errors()

    def go_on(self):
        self.process.stdin.write(b"\n")

    def pid(self, rank):
        return int((self.folder / f"pid.{rank}").read_text())

    def log(self, rank):
        lines = [line.split(" ", 3) for line in (self.folder / f"log.{rank}").read_text().split("\n")[:-1]]
        return {
            int(line): Outcome(int(status), int(value), message) for line, status, value, message in lines
        }

    def finish(self, may_fail=False):
        """Returns each rank's log."""
        assert self.process.wait() == 0, self.errors()
        logs = [self.log(rank) for rank in range(self.ranks)]
        assert may_fail or not [outcome for log in logs for outcome in log.values() if outcome.status]
        return logs


def play(job, script, may_fail=False, **settings):
    with Run(job, script, **settings) as run:
        return run.finish(may_fail)


def returned(log):
    """Returns the value of each line that has succeeded, as File.window takes them."""
    return {line: outcome.value for line, outcome in log.items() if outcome.status == 0}
