"""Clients that we did not write, each with and without the library."""

import os
import re
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from dropin.clients import HERE, LIBRARY, Place, datasets, require
from launching import ROOT

# `make test-dropin` sets this, for the tests that take too long for `make test`.
whole_matrix = pytest.mark.skipif(not os.environ.get("GPUWRITE_DROPIN_ALL"), reason="run `make test-dropin`")


def write_twice(place, python, function, **how):
    place.run(python, HERE / "writers.py", function, "theirs", preload=None, **how)
    return place.run(python, HERE / "writers.py", function, "ours", **how)


def test_parallel_netcdf(place):
    program = place.hdf5.program("climate.c", *place.hdf5.netcdf_flags())
    place.run(program, "theirs.nc", ranks=3, preload=None)
    run = place.run(program, "ours.nc", ranks=3)
    place.require_same("ours.nc", "theirs.nc")
    assert (run.taken["ours.nc", "/T"], run.taken["ours.nc", "/mask"]) == (3, 1), run.log


def test_h5py_with_mpi(tmp_path):
    require(
        Path("/usr/lib/python3/dist-packages/h5py/_debian_h5py_mpi").exists(), "Debian's python3-h5py-mpi"
    )
    place = Place(tmp_path)
    place.mpirun = ["mpirun.openmpi"]
    run = write_twice(place, "/usr/bin/python3", "h5py_with_mpi", ranks=2)
    place.require_same("ours.h5", "theirs.h5")
    assert run.taken["ours.h5", "/field"] == 2, run.log


def test_both_wheels_in_one_process_with_threads_and_a_fork(serial_place):
    run = write_twice(serial_place, sys.executable, "wheels")
    files = [path.name for path in serial_place.folder.glob("ours-*")]
    assert len(files) == 8
    for file in files:
        serial_place.require_same(file, file.replace("ours", "theirs"))
        assert run.took_all(file, "/field"), run.log
        if file.endswith(".h5"):
            assert [run.taken[file, name] for name in ("/narrow", "/growing", "/words", "/scaled")] == [
                1,
                3,
                0,
                0,
            ]


def test_the_wheel_of_openpmd_keeps_its_static_hdf5_to_itself(serial_place):
    run = write_twice(serial_place, sys.executable, "openpmd")
    serial_place.require_same("ours.h5", "theirs.h5")
    assert run.log == ""


@whole_matrix
def test_openpmd_with_a_shared_hdf5(serial_place):
    python = ROOT / ".tools/hdf5/openpmd/bin/python"
    require(python.exists(), "conda-forge's openpmd-api")
    run = write_twice(serial_place, python, "openpmd")
    serial_place.require_same("ours.h5", "theirs.h5")
    assert [run.taken["ours.h5", f"/data/{step}/meshes/E/x"] for step in range(2)] == [2, 2], run.log


def test_h5repack(cpu_place):
    with h5py.File(cpu_place.folder / "in.h5", "w") as file:
        file["group/x"] = np.sin(np.arange(300 * 400) / 99).reshape(300, 400)
        file["group/x"].attrs["units"] = "m"
    command = [cpu_place.hdf5.tool("h5repack"), "-l", "CHUNK=64x150", "-f", "SHUF", "-f", "GZIP=1", "in.h5"]
    cpu_place.run(*command, "theirs.h5", preload=None)
    run = cpu_place.run(*command, "ours.h5")
    cpu_place.require_same("ours.h5", "theirs.h5")
    assert run.took_all("ours.h5", "/group/x"), run.log
    assert (
        datasets(cpu_place.folder / "ours.h5")["group/x"][-1]
        == datasets(cpu_place.folder / "in.h5")["group/x"][-1]
    )


@whole_matrix
def test_the_suite_of_h5py_has_the_same_outcomes(serial_place):
    def outcomes(run):
        return dict(re.findall(r"^(\S*::.*?) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)", run.output, re.M))

    # Some of the tests start pytest again, with a path from the working folder.
    package = Path(h5py.__file__).parent
    for folder in package, package.with_name("h5py.libs"):
        shutil.copytree(folder, serial_place.folder / folder.name)
    command = [sys.executable, "-m", "pytest", "-v", "--capture=sys", "--rootdir=.", "h5py/tests"]
    # Some require silence, so the log is on only in a further run of a few.
    theirs, ours = (serial_place.attempt(*command, preload=one, GPUWRITE_LOG="") for one in (None, LIBRARY))
    assert list(outcomes(theirs).values()).count("PASSED") > 500, theirs.output[-3000:]
    assert outcomes(ours) == outcomes(theirs), ours.output[-3000:]
    assert sum(serial_place.attempt(*command, "-k", "gzip or filter or chunk").taken.values()) > 0
