"""The HDF5 reader, `info` and `verify` on a host that has cached an earlier state of the file."""

import json
import os
import shutil

import h5py
import numpy as np
import pytest
from hosts import HOSTS
from series import SHAPE, add_step, append, close, field
from trial.contents import same

import gpuwrite


def open_reader(job, path):
    job.call(lambda rank: setattr(rank, "reader", gpuwrite.File(path, device="cpu")))


def read(name):
    return lambda rank: rank.reader[name][...]


def stop_the_clock(path):
    """A server whose clock is coarse gives several commits the same time."""
    os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize("codec", ["none", "deflate"])
@pytest.mark.parametrize("reading_process", [2, 3], ids=["another host", "a host that writes"])
def test_an_open_reader_finds_each_flush_of_a_fixed_dataset(processes, folder, codec, reading_process):
    """Uncompressed chunks are written again in place, and have no checksum to give stale pages away."""
    path, wanted = folder / "out.h5", np.zeros(SHAPE, "f4")
    writer, reader = processes.job([1, 0]), processes.job([reading_process])
    writer.call(lambda rank: rank.open(path, "w"))
    writer.call(lambda rank: rank.file.create_dataset("a", SHAPE, "f4", chunks=(3, 50), codec=codec).name)
    writer.call(lambda rank: rank.file.flush())
    stop_the_clock(path)
    open_reader(reader, path)
    for turn, rows in enumerate([np.s_[:3], np.s_[3:9], np.s_[:], np.s_[3:6]]):
        assert same(reader.call(read("a"))[0], wanted)
        wanted[rows] = values = field(turn)[rows]
        blocks = [("a", rows, values)]
        writer.call(lambda rank, blocks=blocks: rank.file.write(blocks if rank.number == 0 else []))
        # The bytes may be in the file by now, but they are not committed.
        reader.call(read("a"))
        writer.call(lambda rank: rank.file.flush())
        stop_the_clock(path)
    assert same(reader.call(read("a"))[0], wanted)
    writer.call(close)


def test_a_commit_that_changes_neither_the_length_nor_the_time_is_found(processes, folder):
    """Such a commit happens when the bytes of a later step already lie beyond those of the commit."""
    path, length = folder / "out.h5", 1 << 20
    writer, reader = processes.job([0]), processes.job([1])
    writer.call(lambda rank: rank.open(path, "w"))
    writer.call(lambda rank: rank.file.create_dataset("a", SHAPE, "f4", codec="none").name)
    for turn in range(3):
        writer.call(lambda rank, turn=turn: rank.file.write({"a": field(turn)}))
        writer.call(lambda rank: rank.file.flush())
        os.truncate(path, length)
        stop_the_clock(path)
        if turn == 0:
            open_reader(reader, path)
        assert same(reader.call(read("a"))[0], field(turn))
    writer.call(close)


def test_steps_that_another_host_has_dropped_are_an_error(processes, folder):
    path, writer, reader = folder / "out.h5", processes.job([0]), processes.job([1])
    append(writer, path, 3)
    open_reader(reader, path)
    assert len(reader.call(read("u"))[0]) == 3
    writer.call(lambda rank: rank.file.resume(step=1))
    assert "steps have been dropped" in str(reader.attempt(read("u"))[0])
    writer.call(close)


def test_a_file_that_another_host_has_cut_short_is_an_error(processes, folder):
    path, reader = folder / "in.h5", processes.job([1])
    with h5py.File(path, "w") as file:
        file["a"] = np.ones(100_000)
    open_reader(reader, path)
    assert reader.call(read("a"))[0].all()
    os.truncate(path, 400_000)
    assert isinstance(reader.attempt(read("a"))[0], OSError)


def test_sources_and_links_that_a_host_remembers_as_missing_are_read(processes, folder, fill_caches):
    path, part, reader = folder / "in.h5", folder / "part.h5", processes.job([1])
    layout = h5py.VirtualLayout(SHAPE, "f4")
    layout[:] = h5py.VirtualSource(part.name, "a", SHAPE)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file["linked"] = h5py.ExternalLink(part.name, "a")
    fill_caches(part)
    with h5py.File(part, "w") as file:
        file["a"] = field(0)
    open_reader(reader, path)
    for name in "virtual", "linked":
        assert same(reader.call(read(name))[0], field(0))


def test_info_and_verify_find_each_commit(job, processes, fill_caches):
    writer = processes.job([2])
    fill_caches(job.output)
    append(writer, job.output, 1)
    for steps in 1, 2:
        described, checked = (job.start([command, "--json", job.output], 3) for command in ("info", "verify"))
        assert json.loads(described.stdout)["steps"] == steps
        assert checked.returncode == 0, checked.stdout + checked.stderr
        # Each step has nine chunks of `u`, and the particles have fewer chunks than steps.
        assert json.loads(checked.stdout)["sound_chunks"] > 9 * steps
        fill_caches(job.output)
        writer.call(add_step)
        writer.call(lambda rank: rank.file.flush())
    writer.call(close)


def test_verify_finds_the_shards_of_a_store_that_the_hosts_remember_otherwise(job, fill_caches):
    job.tables["output"] = {"path": "out.zarr", "mode": "overwrite"}
    for rows in 60, 70:
        fill_caches(job.folder / "out.zarr")
        job.datasets.clear()
        job.add("u", generate="turbulence", shape=[rows, 600], chunks=[10, 600])
        job.run(1)
        result = job.start(["verify", "--json", job.folder / "out.zarr"], 3)
        assert json.loads(result.stdout)["sound_chunks"] == rows // 10, result.stdout


def test_verify_does_not_judge_each_hosts_own_copy_by_one_index(cluster, job, processes):
    writer = processes.job([0])
    append(writer, job.output, 2)
    writer.call(close)
    name = f"{job.folder.name}.h5"
    for host in HOSTS:
        shutil.copyfile(job.output, cluster.own_folder(host) / name)
    stop_the_clock(cluster.own_folder(HOSTS[0]) / name)
    result = job.start(["verify", cluster.unshared / name], 3)
    assert result.returncode == 1
    assert "is not shared" in result.stderr
