"""Calls that fail on one rank, each call of a job in turn. See trial/__init__.py."""

import errno
import os
import re

import pytest
from trial import LONG
from trial.contents import FIXED, PARTICLES, STEPS, flaw, read
from trial.programs import Run, play, returned, use_failing_gpu
from trial.repair import append_to_all
from trial.script import CUDA, File, Script

RANKS = 3
SHORT = -1
EXISTS, IO, DEVICE = 3, 4, 5
OUT_OF_MEMORY, ILLEGAL_ADDRESS = 2, 700


def work(script, path, mode="create", before=None, **options):
    """Covers every stage: a first commit and later ones, a chunk that is read back and one that is copied."""
    file = File(script, path, mode, before, **options)
    if not file.now.datasets:
        file.define("field", STEPS, "f4", (30, 4), (10, 4))
        file.define("particles", PARTICLES, "i4", (0,), (20,), False)
        file.define("mesh", FIXED, "i4", (30,), (10,))
    file.write("mesh")
    file.append(flush=True)
    with file.step():
        file.write("field")
        # Each rank owns most of one chunk, and must read that chunk back to keep the rest of it.
        for rank in range(script.ranks):
            file.write("mesh", 10 * rank, 10 * rank + 3, rank=rank)
        file.add_particles("particles", 25)
    return file.close()


def failure_of(file, logs):
    """Returns the first failure on a file, or None. Every call must have had the same result on all ranks."""
    lines = range(file.first_line, file.last_line + 1)
    told = [[(line, *log[line][::2]) for line in lines if line in log and log[line].status] for log in logs]
    assert all(rank == told[0] for rank in told), told
    return told[0][0] if told[0] else None


def check_files(job, files, logs):
    """Checks that what is committed is whole with no repair, and that the next job can continue it."""
    windows = {}
    for file in files:
        failure = failure_of(file, logs)
        last = failure[0] if failure else file.last_line
        done = {line: value for line, value in returned(logs[0]).items() if line <= last}
        window = windows[file.path] = file.window(done, last)
        assert flaw(read(file.path, file.now.datasets), window) is None, (file.path.name, failure)
    assert not list(job.folder.glob("*.gpuwrite-*"))
    append_to_all(job, windows if LONG else dict(list(windows.items())[::4]))


def count_calls(job, calls, work, device):
    """Returns how many calls of each kind each rank makes."""
    script, lines = Script(RANKS, device=device), {}
    for call in calls:
        script.fault(call=call)
        work(script, job.folder / f"count-{call}.h5")
        lines[call] = script.fault()
    logs = play(job, script)
    return {call: [log[line].value for log in logs] for call, line in lines.items()}


def sweep(job, faults, work, device=2, most=1000):
    """Has each call of each kind fail in turn, on rank 0 and on another.

    Returns the failure, if any, that each fault has led to, by its call, error, rank and number.
    """
    counts = count_calls(job, {fault[0] for fault in faults}, work, device)
    script, cases = Script(RANKS, device=device), []
    for call, error, lasts in faults:
        for rank in range(RANKS) if LONG else (0, 2):
            count = counts[call][rank]
            for nth in range(1, count + 1, 1 if LONG else -(-count // most) or 1):
                script.fault(rank, call, nth, error, lasts)
                file = work(script, job.folder / f"{call}-{error}-{rank}-{nth}.h5")
                cases.append(((call, error, rank, nth), file, script.fault()))
    logs = play(job, script, may_fail=True)
    check_files(job, [case[1] for case in cases], logs)
    # The number of calls varies from run to run, because commits are merged differently.
    met = {key: failure_of(file, logs) for key, file, end in cases if logs[key[2]][end].value >= key[3]}
    print(f"faults: {len(met)}")
    assert {key[0] for key in met} == {fault[0] for fault in faults}
    return met


def working(job, mode, io):
    """With "append", each file starts as one that a killed job has left."""
    if mode == "create":
        return lambda script, path: work(script, path, io=io)
    first = work(Script(RANKS), job.output)
    play(job, first.script)

    def append(script, path):
        path.write_bytes(job.output.read_bytes() + b"never committed")
        return work(script, path, mode, first.now, io=io)

    return append


@pytest.mark.parametrize(("mode", "io"), [("create", "pwrite"), ("append", "pwrite"), ("create", "mpi-io")])
def test_every_rank_hears_of_a_failed_call_with_its_cause_and_rank(cpu_job, mode, io):
    faults = [("open", errno.EMFILE, False), ("sync", errno.EIO, False), ("close", errno.EDQUOT, False)]
    faults += [("read", errno.EIO, False), ("write", errno.EIO, False)]
    faults += [("write", errno.ENOSPC, True)] * (LONG or mode == "create")
    faults += [("truncate", errno.EIO, False)] * (mode == "append")
    met = sweep(cpu_job, faults, working(cpu_job, mode, io), most=25)
    unheard = {key for key, failure in met.items() if not failure}
    # A descriptor that is only dropped has been closed once already, through a copy. What MPI-IO has
    # failed to write is written again.
    assert {key[:2] for key in unheard if key[0] != "close"} <= (
        {("write", errno.EIO)} if io == "mpi-io" else set()
    )
    assert {key[2] for key in met.keys() - unheard if key[0] == "close"} >= {0, 2}
    for (call, error, rank, nth), (_, status, message) in ((k, f) for k, f in met.items() if f):
        assert status == IO, message
        assert f"{call}-{error}-{rank}-{nth}.h5: cannot " in message
        # MPI-IO gives no cause.
        if "close the file with MPI-IO" not in message:
            assert message.startswith(f"rank {rank}: "), message
            assert os.strerror(error) in message


def test_short_and_interrupted_calls_are_carried_on(cpu_job):
    faults = [(call, errno.EINTR, False) for call in ("open", "write", "read", "sync", "truncate")]
    met = sweep(cpu_job, faults, working(cpu_job, "append", "pwrite"), most=6)
    assert not any(met.values())

    script = Script(RANKS)
    files = []
    for call in ("write", "read"):
        for rank in range(RANKS):
            script.fault(rank, call, 1, SHORT, lasts=True)
            files.append(work(script, cpu_job.folder / f"{call}{rank}.h5"))
    check_files(cpu_job, files, play(cpu_job, script))


def test_what_mpi_io_leaves_out_in_silence_is_written(cpu_job):
    met = sweep(cpu_job, [("write", SHORT, True)], working(cpu_job, "create", "mpi-io"), most=4)
    assert not any(met.values())


@pytest.mark.parametrize("io", ["pwrite", "mpi-io"])
def test_a_file_size_limit_is_an_error_and_no_signal(cpu_job, io):
    play(cpu_job, work(Script(RANKS), cpu_job.output, io=io).script)
    script, cases = Script(RANKS), []
    for rank in (0, 2):
        # Open MPI hangs if one rank cannot make its own small files.
        for size in range(1000, cpu_job.output.stat().st_size, 211 if LONG else 1500):
            script.limit_file_size(rank, size)
            cases.append((rank, work(script, cpu_job.folder / f"{rank}-{size}.h5", io=io)))
    script.limit_file_size()
    logs = play(cpu_job, script, may_fail=True)
    check_files(cpu_job, [file for _, file in cases], logs)
    failures = [(rank, failure[2]) for rank, file in cases if (failure := failure_of(file, logs))]
    # MPI-IO may have one rank write for all.
    assert {rank for rank, _ in failures} >= ({0, 2} if io == "pwrite" else {0})
    for rank, message in failures:
        assert re.fullmatch(f"rank {rank}: .*File too large.*", message)


@pytest.mark.parametrize("mode", ["create", "overwrite"])
def test_a_name_that_is_taken_meanwhile_is_an_error(cpu_job, mode):
    script = Script(RANKS)
    file = File(script, cpu_job.output, mode)
    script.pause()
    file.append(flush=True)
    file.close()
    theirs = cpu_job.output if mode == "create" else cpu_job.output / "file"
    with Run(cpu_job, script) as run:
        with run.paused():
            theirs.parent.mkdir(exist_ok=True)
            theirs.write_text("precious")
        _, status, message = failure_of(file, run.finish(may_fail=True))
    assert message.startswith("rank 0: ")
    expected = (EXISTS, "the file exists") if mode == "create" else (IO, "Is a directory")
    assert status == expected[0]
    assert expected[1] in message
    assert theirs.read_text() == "precious"
    assert list(cpu_job.folder.iterdir()) == [cpu_job.output]


def on_a_new_gpu_context(script, path):
    first = script.add("init", numbers=[CUDA])
    file = File(script, path)
    file.define("field", STEPS, "f4", (30, 4), (10, 4))
    for _ in range(2):
        with file.step():
            for rank in range(script.ranks):
                file.write("field", 10 * rank, 10 * rank + 10, rank=rank)
        file.flush()
    file.close().first_line = first
    script.add("finalize")
    return file


def test_every_rank_hears_of_a_cuda_error_or_a_full_gpu(cpu_job):
    use_failing_gpu(cpu_job)
    faults = [("cuda", ILLEGAL_ADDRESS, True), ("cuMemAlloc_v2", OUT_OF_MEMORY, True)]
    faults += [("cuMemHostAlloc", OUT_OF_MEMORY, True)]
    met = sweep(cpu_job, faults, on_a_new_gpu_context, device=None, most=25)
    for (call, error, rank, nth), failure in met.items():
        # The last calls only tidy up, after all has been committed.
        if failure or call != "cuda" or nth < max(key[3] for key in met if key[::2] == (call, rank)) * 0.8:
            _, status, message = failure
            assert status == DEVICE, message
            assert message.startswith(f"rank {rank}: ")
            assert ("lower `memory`" if error == OUT_OF_MEMORY else "ILLEGAL_ADDRESS") in message


@pytest.mark.skipif(not LONG, reason="needs GPUWRITE_LONG_TRIALS")
def test_a_cuda_error_that_passes_never_gives_wrong_values(cpu_job):
    use_failing_gpu(cpu_job)
    sweep(cpu_job, [("cuda", ILLEGAL_ADDRESS, False)], on_a_new_gpu_context, device=None)
