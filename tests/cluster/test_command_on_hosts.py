"""The command on three hosts: the main job, convert and verify. test_c_on_hosts.py has recover."""

import h5py
import numpy as np
import pytest
from history import read_stock
from series import append, close, read_steps
from trial.contents import same

from command.conftest import Job
from reference import noise


def succeed(job, arguments, ranks):
    result = job.start(arguments, ranks)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def describe(job, path, steps, **output):
    """Gives a job a fixed dataset and a series, whose chunks both cut across the ranks' slabs."""
    job.tables["output"].update(path=path, **output)
    job.add("fixed", noise((40, 30, 20), "f4"), chunks=[7, 30, 20])
    job.add("fields/u", generate="turbulence", shape=[20, 16, 16], chunks=[6, 16, 8], steps=steps)


@pytest.fixture(scope="module")
def four_steps(tmp_path_factory):
    """The file that one rank writes on a local disk, for comparison."""
    alone = Job(tmp_path_factory.mktemp("alone"))
    describe(alone, alone.output, 4)
    alone.run(None)
    return read_stock(alone.output)


@pytest.mark.parametrize(("name", "io"), [("out.h5", "pwrite"), ("out.h5", "mpi-io"), ("out.zarr", "pwrite")])
def test_a_config_job_creates_and_continues_its_output(job, place, fill_caches, four_steps, name, io):
    path = job.folder / name
    describe(job, path, 2, mode="append", io=io)
    fill_caches(path)
    job.run(3)
    assert same(read_stock(path)["fields/u"], four_steps["fields/u"][:2])

    fill_caches(path)
    place("host3", "host1", "host2")
    job.run(4, save=False)
    found = read_stock(path)
    assert same(found["fixed"], job.expected["fixed"])
    assert same(found["fields/u"], four_steps["fields/u"])
    assert same(found["time"], four_steps["time"])
    place("host2", "host3", "host1")
    assert "DAMAGED" not in succeed(job, ["verify", path], 3)
    assert sorted(job.folder.iterdir()) == sorted([job.config, job.folder / "input0.npy", path])


def test_a_config_job_replaces_an_output_that_every_host_has_read(
    job, path, processes, fill_caches, four_steps
):
    old = processes.job([1])
    append(old, path, 1)
    old.call(close)
    fill_caches(path)
    describe(job, path, 4, mode="overwrite")
    job.run(3)
    found = read_stock(path)
    assert found.keys() == four_steps.keys()
    for name, values in four_steps.items():
        # Zarr keeps no types of attributes.
        assert np.array_equal(found[name], values) if "@" in name else same(found[name], values), name


def test_convert_reads_what_other_hosts_have_just_written(job, place, fill_caches):
    arrays = {"large": noise((48, 128, 256), "f4"), "group/small": noise((9, 5), "i2")}
    first, store, last = (job.folder / name for name in ("first.h5", "store.zarr", "last.h5"))
    with h5py.File(first, "w") as file:
        file.update(arrays)
    last.write_bytes(first.read_bytes()[:1000])
    fill_caches(store)
    fill_caches(last)
    succeed(job, ["convert", first, store], 3)
    place("host2", "host3", "host1")
    succeed(job, ["convert", "--overwrite", store, last], 4)
    for output in store, last:
        found = read_stock(output)
        assert all(same(found[name], values) for name, values in arrays.items()), output.name


def test_verify_names_a_damaged_chunk(job, processes):
    writer = processes.job([0, 1, 2])
    append(writer, job.output, 2)
    writer.call(close)
    with h5py.File(job.output) as file:
        chunk = file["u"].id.get_chunk_info_by_coord((1, 5, 20))
    with open(job.output, "r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(np.arange(16, dtype="u1"))
    result = job.start(["verify", job.output], 3)
    assert result.returncode == 1
    assert '"u", chunk at [1, 5, 20]' in result.stdout


def test_a_missing_shard_is_named_by_verify_and_refused_by_the_reader(job, processes, fill_caches):
    path, writer = job.folder / "out.zarr", processes.job([0, 1, 2])
    append(writer, path, 3)
    writer.call(close)
    fill_caches(path)
    [shard] = path.glob("u/c.1.*")
    shard.unlink()

    result = job.start(["verify", path], 3)
    assert result.returncode == 1, result.stdout + result.stderr
    assert shard.name in result.stdout
    for error in processes.job([0, 1, 2]).attempt(lambda _: read_steps(path)):
        assert isinstance(error, OSError)
        assert shard.name in str(error)
