"""Submits the batch scripts, as they are, to the Slurm that `slurm/test/run` starts."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

SCRIPTS = Path(__file__).resolve().parents[1]
# Only a hang takes this long.
PATIENCE = 180
# This is more steps than a job can write before it is stopped.
ENDLESS = 1_000_000
ADVICE = "To continue, submit this script again"

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Open MPI would assume all the cores that Slurm claims, and spin on the few that really exist.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "^tcp,ofi,openib,uct",
}


def pytest_sessionstart():
    if "GPUWRITE_EMULATOR" not in os.environ:
        pytest.exit("start these tests with slurm/test/run, or they would submit to a real cluster")


def call(*command, **how):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **how)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Batch:
    """A script, a folder with a config, and the job that was last submitted from there."""

    def __init__(self, folder, script):
        folder.mkdir()
        self.folder = folder
        self.script = script
        self.output = folder / "out.h5"
        self.program = Path(os.environ["GPUWRITE_BIN"]) / "gpuwrite"
        paths = filter(None, [os.environ["GPUWRITE_EMULATOR"], os.environ.get("LD_LIBRARY_PATH")])
        self.environment = {
            **os.environ,
            **ENVIRONMENT,
            "GPUWRITE": str(self.program),
            "LD_LIBRARY_PATH": ":".join(paths),
        }
        self.id = None
        self.configure(steps=2)

    def configure(self, steps, device="cuda", name="config.toml"):
        (self.folder / name).write_text(
            f'[output]\npath = "out.h5"\n[run]\ndevice = "{device}"\n'
            '[[dataset]]\nname = "mesh"\ngenerate = "turbulence"\nshape = [64, 100]\n'
            f'[[dataset]]\nname = "u"\ngenerate = "turbulence"\nshape = [64, 24, 32]\nsteps = {steps}\n'
        )

    def submit(self, ranks, *flags, arguments=None, **settings):
        """`ranks` of None keeps the script's own size. `settings` go into the environment."""
        arguments = arguments or ["config.toml", *([] if self.script == "sweep" else ["--json"])]
        size = [] if ranks is None else ["--nodes=1", f"--ntasks-per-node={ranks}"]
        if ranks is not None and self.script in ("one-node", "64-gpus-mpirun"):
            size.append(f"--gpus-per-node={ranks}")
        self.id = call(
            *("sbatch", "--parsable", "--output=%j.out", "--error=%j.err", *size, *flags),
            *(SCRIPTS / f"{self.script}.sbatch", *arguments),
            cwd=self.folder,
            env={**self.environment, **settings},
        ).strip()

    def stream(self, suffix):
        path = self.folder / f"{self.id}.{suffix}"
        return path.read_text() if path.exists() else ""

    @property
    def log(self):
        return self.stream("out") + self.stream("err")

    @property
    def summary(self):
        return json.loads(self.stream("out"))

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", call("scontrol", "show", "job", self.id))[1]

    def has_ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            ended = self.has_ended()
            if condition():
                return
            assert not ended and time.monotonic() < deadline, self.log
            time.sleep(0.25)

    def wait_for_steps(self):
        """Waits until the file, under its partial or its final name, has grown by some steps."""

        def size():
            return sum(path.stat().st_size for path in self.folder.glob("*out.h5*"))

        start = size()
        self.wait_until(lambda: size() > start + 600_000)

    def signal(self, *flags):
        call("scancel", *flags, self.id)

    def finish(self, status=0):
        """Waits for the job. A `status` of None stands for any failure."""
        self.wait_until(self.has_ended)
        code = self.field("ExitCode")
        assert code != "0:0" if status is None else code == f"{status}:0", f"{code}\n{self.log}"

    def check_file(self):
        """Compares every value with what one rank writes on the CPU. Returns the number of steps."""
        with h5py.File(self.output) as file:
            steps = len(file["u"])
            self.configure(steps, device="cpu", name="reference.toml")
            reference = self.folder / "reference.h5"
            reference.unlink(missing_ok=True)
            call(self.program, self.folder / "reference.toml", "--output", reference, env=self.environment)
            with h5py.File(reference) as expected:
                for name in ("mesh", "u"):
                    np.testing.assert_array_equal(file[name], expected[name], strict=True)
            assert list(file["time"]) == list(range(steps))
            assert steps == 1 or not np.array_equal(file["u"][0], file["u"][-1])
        return steps

    def check_continues(self, ranks):
        """Checks that the stopped job has left whole steps and advice, and that the next job adds to its
        file."""
        assert ADVICE in self.log
        steps = self.check_file()
        # A job that began anew would write the same values, but would lose this attribute.
        with h5py.File(self.output, "r+") as file:
            file["u"].attrs["mark"] = steps
        self.configure(steps + 3)
        self.submit(ranks)
        self.finish()
        assert ADVICE not in self.log
        assert self.check_file() == steps + 3
        with h5py.File(self.output) as file:
            assert file["u"].attrs["mark"] == steps


@pytest.fixture
def batch(tmp_path):
    """Makes a `Batch` for a script. The space in its folder's name tests the script's quoting."""
    made = []

    def make(script):
        made.append(Batch(tmp_path / f"job {len(made)}", script))
        return made[-1]

    yield make
    for job in made:
        if job.id and not job.has_ended():
            job.signal("--full", "--signal=KILL")
            job.wait_until(job.has_ended)
