"""Puts the package that Cargo has built on the path, here and in the processes that tests start."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from launching import ENVIRONMENT, PATIENCE, launcher
from staging import stage

HERE = Path(__file__).parent
SITE = str(stage())
sys.path.insert(0, SITE)


@pytest.fixture(scope="session")
def has_gpu(tmp_path_factory):
    """Asks the package whether there is a GPU, since asking the command would need MPI."""
    import gpuwrite

    with gpuwrite.File(tmp_path_factory.mktemp("probe") / "a.h5", "w", sync=False) as file:
        return file.device.startswith("cuda")


@pytest.fixture(autouse=True)
def skip_without_gpu(request):
    if request.node.get_closest_marker("gpu") and not request.getfixturevalue("has_gpu"):
        pytest.skip("needs a GPU")


@pytest.fixture(params=["h5", "zarr"])
def path(request, tmp_path):
    return tmp_path / f"out.{request.param}"


@pytest.fixture
def run(tmp_path):
    """Runs a script of programs/ in the test's folder, and returns what it printed."""

    def run(script, *arguments, ranks=None, python=sys.executable, **variables):
        search = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))
        # With mpi4py in front, an exception on one rank ends them all.
        program = [python, *(["-m", "mpi4py"] if ranks else []), HERE / "programs" / script]
        done = subprocess.run(
            [*launcher(ranks), *map(str, [*program, *arguments])],
            cwd=tmp_path,
            env={**os.environ, **ENVIRONMENT, "PYTHONPATH": search, **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
