"""Python's ranks on three hosts write to chunks and shards that other hosts have stored."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from history import read_stock, seeds
from hosts import HOSTS
from operations import play
from series import SHAPE, add_step, append, check, close, expected, field, read_steps
from trial.contents import same

import gpuwrite


def test_ranks_add_to_their_own_shards_across_flushes(processes, path):
    # Zarr gives each rank a shard only if the dataset has over 4 MiB.
    shape = (3, 6, 128, 1024)

    def values():
        return np.random.default_rng(0).integers(1, 9, shape).astype("f4")

    def write(rank):
        rank.open(path, "w")
        mine = values()[rank.number]
        slab = np.s_[rank.number : rank.number + 1]
        u = rank.file.create_dataset("u", shape, "f4", chunks=(1, 1, *shape[2:]), blocks=[slab])
        for level, plane in enumerate(mine):
            u[rank.number, level] = plane
            rank.file.flush()
        rank.file.close()

    processes.job([0, 1, 2]).call(write)
    assert same(read_stock(path)["u"], values())


@pytest.mark.parametrize("flushes", [False, True])
def test_hosts_take_turns_to_write_into_one_chunk(processes, path, flushes):
    values = np.random.default_rng(0).random((18, 700), "f4") + 1

    def write(rank):
        rank.open(path, "w")
        u = rank.file.create_dataset("u", values.shape, "f4", chunks=(9, 700))
        for row in range(len(values)):
            rank.file.write([(u, row, values[row])] if row % 3 == rank.number else [])
            if flushes:
                rank.file.flush()
        rank.file.close()

    processes.job([0, 1, 2]).call(write)
    assert same(read_stock(path)["u"], values)


def test_a_chunk_is_read_back_while_another_thread_writes(processes, folder):
    """A concurrent write, as in a commit, makes FUSE drop the reply that tells rank 0 the file has grown."""
    path, values = folder / "out.h5", np.random.default_rng(0).random((200, 700), "f4") + 1

    def write(rank):
        rank.open(path, "w")
        u = rank.file.create_dataset("u", values.shape, "f4", chunks=(2, 700))
        rank.file.flush()
        done = threading.Event()

        def repeat_the_signature():
            with open(path, "r+b") as file:
                while rank.number == 0 and not done.is_set():
                    os.pwrite(file.fileno(), b"\x89HDF", 0)

        with ThreadPoolExecutor() as pool:
            pool.submit(repeat_the_signature)
            try:
                for row in range(len(values)):
                    rank.file.write([(u, row, values[row])] if row % 2 != rank.number else [])
            finally:
                done.set()
        rank.file.close()

    processes.job([0, 1]).call(write)
    assert same(read_stock(path)["u"], values)


def test_hosts_take_turns_to_add_particles(processes, path):
    rows = np.random.default_rng(0).random((12, 25, 3)) + 1

    def write(rank):
        rank.open(path, "w")
        p = rank.file.create_dataset("p", (0, 3), "f8", kind="particles", chunks=(10, 3))
        for step in range(len(rows)):
            with rank.file.step(step):
                p.append(rows[step] if step % 3 == rank.number else rows[step, :0])
        rank.file.close()

    processes.job([0, 1, 2]).call(write)
    found = read_stock(path)
    assert same(found["p"], rows.reshape(-1, 3))
    assert found["p_count"].tolist() == [25] * 12


def test_jobs_on_any_hosts_continue_each_other(processes, path, fill_caches):
    for number, members in enumerate([[0, 1, 2], [1], [2, 0], [3, 2, 1, 0], [1, 2]], 1):
        fill_caches(path)
        job = processes.job(members)
        append(job, path, 2)
        job.call(close)
        check(path, 2 * number)
    assert list(path.parent.iterdir()) == [path]


def test_a_set_has_a_part_for_each_host_and_is_continued_on_any_hosts(processes, folder, fill_caches):
    path, job = folder / "out.h5", processes.job([0, 1, 2, 3])
    job.call(lambda rank: rank.open(path, "w", files="node"))
    job.call(add_step)
    job.call(close)
    for steps, members in enumerate([[1], [2, 0], [3, 2, 1, 0]], 2):
        fill_caches(path)
        job = processes.job(members)
        append(job, path, 1)
        assert same(processes.job([1]).call(lambda _: read_steps(path))[0], expected(steps)["u"])
        job.call(close)
        check(path, steps)
    [parts] = set(folder.iterdir()) - {path}
    assert sorted(part.name for part in parts.iterdir()) == ["0.h5", "1.h5", "2.h5"]


def test_every_rank_reads_the_new_values_after_a_flush(processes, path):
    job = processes.job([0, 1, 2])
    job.call(lambda rank: rank.open(path, "w"))
    job.call(lambda rank: rank.file.create_dataset("fixed", SHAPE, "f4", chunks=(5, 20)).name)
    for step in range(4):

        def write_and_read(rank, step=step):
            rank.file.write({"fixed": field(step)} if rank.number == step % 3 else {})
            add_step(rank)
            rank.file.flush()
            return [rank.file[name][...] for name in ("fixed", "u", "p")]

        wanted = expected(step + 1)
        for fixed, u, p in job.call(write_and_read):
            assert same(fixed, field(step))
            assert same(u, wanted["u"])
            assert same(p, wanted["p"])
    job.call(close)


def test_a_reader_on_another_host_finds_each_commit(processes, path):
    writer, reader = processes.job([0, 1]), processes.job([2])
    assert isinstance(reader.attempt(lambda _: read_steps(path))[0], OSError)
    writer.call(lambda rank: rank.open(path, "w"))
    for steps in range(1, 4):
        writer.call(add_step)
        writer.call(lambda rank: rank.file.flush())
        assert same(reader.call(lambda _: read_steps(path))[0], expected(steps)["u"])
    writer.call(close)


def test_hosts_save_in_turn_to_one_file(processes, path):
    for step, process in enumerate([0, 1, 2, 0, 1]):
        arrays = {f"field{step}": field(step), "last": field(step)}
        processes.job([process]).call(lambda _, arrays=arrays: gpuwrite.save(path, arrays, mode="a"))
    found = read_stock(path)
    assert all(same(found[f"field{step}"], field(step)) for step in range(5))
    assert same(found["last"], field(4))


def test_a_file_that_a_host_remembers_as_missing_is_not_replaced(processes, path, fill_caches):
    fill_caches(path)
    first = processes.job([0])
    append(first, path, 2)
    first.call(close)
    for error in processes.job([1, 2]).attempt(lambda rank: rank.open(path, "x")):
        assert isinstance(error, FileExistsError)
    check(path, 2)


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("mode", ["a", "w"])
@pytest.mark.parametrize("has_copies", [True, False])
def test_a_path_that_is_not_shared_is_refused_before_any_write(cluster, processes, path, mode, has_copies):
    alone = processes.job([0])
    append(alone, path, 2)
    alone.call(close)
    folders = [cluster.own_folder(host) / path.parent.name for host in HOSTS]
    for folder in folders:
        if has_copies:
            shutil.copytree(path.parent, folder)
        else:
            folder.mkdir()
    before = list(map(contents_of, folders))

    unshared = cluster.unshared / path.parent.name / path.name
    for error in processes.job([0, 1, 2]).attempt(lambda rank: rank.open(unshared, mode)):
        assert isinstance(error, OSError)
        assert "must be on a file system that all ranks share" in str(error)
    assert list(map(contents_of, folders)) == before


@pytest.mark.parametrize("seed", seeds(range(100, 103)))
def test_a_random_history_leaves_what_the_model_holds(processes, path, seed):
    play(processes, path, seed)
