"""Files that earlier releases wrote must open in this release. Never replace such a file: add another."""

import json
import shutil

import h5py
import numpy as np
import pytest
from trial.contents import FIXED, PARTICLES, STEPS, exactly, flaw, read
from trial.programs import play
from trial.readers import check_scales, image_at, netcdf_dims
from trial.script import File, Script
from trial.trace import has_journal

from launching import ROOT

STORED = ROOT / "tests/data/format-1-mid-commit.hdf5"


def format_1_job(path):
    """The stored file is what a kill left of this job, within the commit of its last step.

    The journal has every kind of change, and a block of the large index is torn during its copy-on-write.
    """
    file = File(Script(2), path)
    file.set("/", "title", "format 1")
    file.define("mesh", FIXED, "i4", (5,), (2,))
    file.write("mesh", value=7)
    file.define("fields/u", STEPS, "f4", (5, 3), (2, 3))
    file.define("large_index", STEPS, "i2", (4500,), (1,), sparse=(0, 4499))
    file.define("energy", STEPS, "f8", (), ())
    file.define("ids", PARTICLES, "i8", (0,), (8,), False)
    for step in range(3):
        with file.step(time=step / 4):
            for name in file.of_kind(STEPS):
                file.write(name, value=step + 1)
            file.add_particles("ids", np.arange(3) + 10 * step)
            file.set("fields/u", "comment", f"up to step {step}")
        file.flush()
    return file


@pytest.mark.parametrize("recovers_first", [True, False])
def test_a_format_1_file_with_a_pending_journal_is_recovered_and_continued(cpu_job, recovers_first):
    path = cpu_job.output
    stored = format_1_job(path)
    shutil.copyfile(STORED, path)
    found = read(path, stored.now.datasets)
    assert has_journal(path.read_bytes())
    assert len(found["time"]) == 2
    assert flaw(found, [contents for _, contents in stored.checkpoints[3:]]) is None

    if recovers_first:
        said = json.loads(cpu_job.start(["recover", "--json", path], None).stdout)
        assert (said["finished_commit"], said["steps"]) == (True, 3)
        exactly(read(path, stored.now.datasets), [stored.now])
        assert cpu_job.start(["verify", path], 2).returncode == 0

    file = File(Script(3), path, "append", stored.now)
    file.append(2)
    play(cpu_job, file.close().script)
    exactly(read(path, file.now.datasets), [file.now])
    assert cpu_job.start(["verify", path], None).returncode == 0


# This job wrote format-1-statistics.hdf5, with "x.npy" holding `np.arange(1, 7, dtype="f4") + 0.01`.
ROUNDED_JOB = [
    {"name": "x", "input": "x.npy", "chunks": [4], "compression": {"keep_bits": 4}},
    {"name": "u", "generate": "turbulence", "shape": [6, 5], "steps": 2, "compression": {"abs_error": 0.1}},
]


def test_a_format_1_file_keeps_its_statistics_and_rounding_when_continued(cpu_job):
    shutil.copyfile(ROOT / "tests/data/format-1-statistics.hdf5", cpu_job.output)
    np.save(cpu_job.folder / "x.npy", np.zeros(6, "f4"))
    cpu_job.datasets = ROUNDED_JOB
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.run(2)
    info = json.loads(cpu_job.start(["info", "--json", cpu_job.output], None).stdout)
    found = {dataset["name"]: dataset["statistics"] for dataset in info["datasets"]}
    assert [found["x"]["all"][key] for key in ("min", "max", "mean")] == [1, 6, 3.5]
    with h5py.File(cpu_job.output) as file:
        assert list(file["x"]) == [1, 2, 3, 4, 5, 6]
        assert [step["max"] for step in found["u"]["steps"]] == list(file["u"][()].max(axis=(1, 2)))
        assert len(file["u"]) == 4
        assert not (file["u"][()] % 0.125).any()


def job_with_dimensions(path):
    """This job wrote format-1-dimensions.hdf5. The sparse dataset's index has nodes that a commit moved."""
    file = File(Script(1), path)
    grid = {"origin": (1, 2), "spacing": (0.5, 0.25)}
    file.define("fields/T", STEPS, "f4", (2, 3), (2, 3), dims=("/y", "/x"), **grid)
    file.define("x", FIXED, "f8", (3,), (3,))
    file.define("ids", PARTICLES, "i8", (0,), (8,))
    file.define("sparse", STEPS, "i1", (2**18 + 1,), (1,), sparse=tuple(range(0, 2**18, 2**13)))
    file.write("x", value=4)
    for step in range(3):
        with file.step(time=step / 4):
            for name in file.of_kind(STEPS):
                file.write(name, value=step + 1)
            file.add_particles("ids", np.arange(3) + 10 * step)
        file.flush()
    return file.close()


def test_a_format_1_file_keeps_its_dimensions_grid_and_sparse_index_when_continued(cpu_job):
    path = cpu_job.output
    shutil.copyfile(ROOT / "tests/data/format-1-dimensions.hdf5", path)
    file = File(Script(2), path, "append", job_with_dimensions(path).now)
    file.define("y", FIXED, "f8", (2,), (2,))
    file.append()
    play(cpu_job, file.close().script)
    exactly(read(path, file.now.datasets), [file.now])
    check_scales(path)
    dims = netcdf_dims(path, read(path, file.now.datasets), unread=["sparse"])
    assert (dims["fields/T"], dims["y"], dims["ids"]) == (("time", "y", "x"), ("y",), ("unnamed_ids_rows",))
    times, image = image_at(path.with_name("out.h5.vtkhdf"))
    assert (len(times), image.GetOrigin(), image.GetSpacing()) == (4, (2, 1, 0), (0.25, 0.5, 1))


def test_a_file_that_has_an_attribute_of_dimensions_as_its_own_is_continued(cpu_job):
    """The stored file has two steps of `u`, and no dimensions, because of that attribute."""
    shutil.copy(ROOT / "tests/data/format-1-without-dimensions.hdf5", cpu_job.output)
    with h5py.File(cpu_job.output) as file:
        before = file["u"][...]
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.add("u", generate="turbulence", shape=[6, 5], steps=2)
    cpu_job.write(2)
    with h5py.File(cpu_job.output) as file:
        assert set(file) == {"u", "time"}
        assert file["u"].attrs["REFERENCE_LIST"] == "Smith 1999"
        assert "DIMENSION_LIST" not in file["u"].attrs
        assert file["u"].shape == (4, 6, 5)
        np.testing.assert_array_equal(file["u"][:2], before)
