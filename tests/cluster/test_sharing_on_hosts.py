"""A second job on another host, and an output that is moved, linked or deleted while it is open."""

import shutil
import subprocess

import pytest
from series import add_step, append, begin_step, check, close, field

from launching import BIN, PATIENCE

with_any_locks = pytest.mark.parametrize("folder", ["shared", "local_locks"], indirect=True)


def recover(cluster, host, path):
    command = [*cluster.on(host), BIN / "gpuwrite", "recover", path]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def check_busy(job, path, mode):
    for error in job.attempt(lambda rank: rank.open(path, mode)):
        assert isinstance(error, BlockingIOError), f"mode {mode} on the processes {job.processes}: {error!r}"


@with_any_locks
def test_a_second_job_is_refused_on_every_host(cluster, processes, path, fill_caches):
    fill_caches(path)
    first = processes.job([0, 1])
    first.call(lambda rank: rank.open(path, "w"))
    # The file has no name yet.
    check_busy(processes.job([2]), path, "a")
    first.call(add_step)
    first.call(lambda rank: rank.file.flush())
    # These bytes are written and not committed, so recovery would remove them.
    first.call(begin_step)

    # Process 3 shares a host with the first job's rank 0, and process 2 with none of its ranks.
    check_busy(processes.job([3, 2]), path, "a")
    check_busy(processes.job([2, 3]), path, "w")
    for host in "host2", "host3":
        result = recover(cluster, host, path)
        assert result.returncode == 1, host
        assert "another job is writing" in result.stderr

    first.call(lambda rank: rank.file.end_step())
    first.call(close)
    check(path, 2)
    second = processes.job([2, 3])
    append(second, path, 1)
    second.call(close)
    check(path, 3)
    assert list(path.parent.iterdir()) == [path]


@with_any_locks
def test_of_jobs_that_start_at_once_only_one_gets_the_file(processes, path, fill_caches):
    fill_caches(path)
    jobs = [processes.job([process]) for process in range(3)]
    for job in jobs:
        job.start(lambda rank: rank.open(path, "a"))
    errors = [job.outcomes()[0][1] for job in jobs]
    assert sorted(type(error).__name__ for error in errors) == ["BlockingIOError"] * 2 + ["NoneType"], errors
    winner = jobs[errors.index(None)]
    winner.call(add_step)
    winner.call(close)
    check(path, 1)


@with_any_locks
def test_a_dead_job_on_other_hosts_does_not_keep_the_next_ones_out(processes, folder):
    """The next jobs start side by side, since each may have to wait for the dead job's lease to run out."""
    paths = [folder / "out.h5", folder / "out.zarr"]
    for path in paths:
        dead = processes.job([0, 1])
        append(dead, path, 2)
        dead.call(begin_step)
    processes.kill([1])

    jobs = [processes.job([2, 3]), processes.job([1, 0])]
    for job, path in zip(jobs, paths, strict=True):
        job.start(lambda rank, path=path: rank.open(path, "a"))
    for job, path in zip(jobs, paths, strict=True):
        job.finish()
        job.call(add_step)
        job.call(close)
        check(path, 3)
    assert sorted(folder.iterdir()) == paths


def check_that_going_on_fails(job):
    """Checks that all ranks get the same kind of error, from the next step or at the latest from closing."""
    errors = job.attempt(add_step)
    closing = job.attempt(close)
    for error in errors if any(errors) else closing:
        assert isinstance(error, OSError), repr(error)


def test_a_job_whose_output_is_moved_fails_and_loses_no_commit(processes, path):
    job, moved = processes.job([0, 1]), path.with_stem("moved")
    append(job, path, 2)
    processes.job([2]).call(lambda _: path.rename(moved))
    check_that_going_on_fails(job)
    assert not path.exists()
    check(moved, 2, 3)


def test_two_jobs_never_both_write_an_output_that_is_moved(processes, path):
    first, second, moved = processes.job([0, 1]), processes.job([2]), path.with_stem("moved")
    append(first, path, 2)
    path.rename(moved)
    [refusal] = second.attempt(lambda rank: rank.open(moved, "a"))
    if refusal:
        assert isinstance(refusal, BlockingIOError)
    else:
        second.call(lambda rank: rank.file.create_dataset("second", data=field(9)).name)
        second.call(add_step)
        second.call(add_step)
        second.call(close)
    check_that_going_on_fails(first)
    check(moved, *([2, 3] if refusal else [4]))


def test_a_job_whose_output_is_deleted_fails_and_rebuilds_nothing(processes, path):
    job = processes.job([0, 1, 2])
    append(job, path, 2)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    check_that_going_on_fails(job)
    assert not path.exists()


def test_a_job_leaves_alone_what_has_taken_the_name_of_its_output(processes, path):
    job, other = processes.job([0, 1]), processes.job([2])
    replacement, moved = path.with_stem("replacement"), path.with_stem("moved")
    append(other, replacement, 1)
    other.call(close)
    append(job, path, 2)
    path.rename(moved)
    replacement.rename(path)
    check_that_going_on_fails(job)
    check(path, 1)
    check(moved, 2, 3)


@with_any_locks
@pytest.mark.parametrize(
    ("name", "link"), [("out.h5", "hardlink"), ("out.h5", "symlink"), ("out.zarr", "symlink")]
)
def test_a_link_lets_no_second_job_in(processes, folder, name, link):
    job, path = processes.job([0, 1]), folder / name
    append(job, path, 2)
    other_name = path.with_stem("link")
    getattr(other_name, f"{link}_to")(path)
    job.call(begin_step)
    check_busy(processes.job([2]), other_name, "a")
    job.call(lambda rank: rank.file.end_step())
    job.call(close)
    check(path, 3)
