"""Rewritten chunks reuse their file space, and readers with an old index get no wrong value."""

import h5py
import numpy as np
import pytest
from trial.contents import FIXED, PARTICLES, exactly, read
from trial.programs import Run, play
from trial.script import File, Script

ELEMENTS, CHUNK = 100_000, 25_000


def open_dumps(script, path, before=None, io="pwrite", **how):
    file = File(script, path, "append", before, io)
    for name in "ab" * (before is None):
        file.define(name, FIXED, "f4", (ELEMENTS,), (CHUNK,), **how)
    return file


def dump(file, names):
    for name in names:
        file.write(name)
        file.flush()


def check(file):
    exactly(read(file.path, file.now.datasets), [file.now])


def stored_bytes(path):
    with h5py.File(path) as file:
        return sum(file[name].id.get_storage_size() for name in file)


@pytest.mark.parametrize(("compressed", "io"), [(True, "pwrite"), (True, "mpi-io"), (False, "pwrite")])
def test_two_checkpoint_slots_stop_growing_also_across_jobs(cpu_job, compressed, io):
    file = open_dumps(Script(2), cpu_job.output, io=io, compressed=compressed)
    dump(file, "ab" * 8)
    play(cpu_job, file.close().script)
    check(file)
    settled, stored = file.path.stat().st_size, stored_bytes(file.path)
    assert settled < (3.4 if compressed else 2.1) * stored

    script = Script(3, seed=1)
    for name in "ab" * 3:
        file = open_dumps(script, file.path, file.now, io)
        file.write(name)
        file.close()
    play(cpu_job, script)
    check(file)
    # Each job adds its journal, and the statistics of its chunks.
    assert file.path.stat().st_size - settled < 6 * 2000


@pytest.mark.parametrize("compressed", [True, False])
def test_few_particles_in_each_step_leave_few_old_versions(cpu_job, compressed):
    file = File(Script(1), cpu_job.output)
    file.define("p", PARTICLES, "f8", (0, 3), (4096, 3), compressed)
    for _ in range(400):
        with file.step():
            file.add_particles("p", file.random.random((10, 3)))
    play(cpu_job, file.close().script, TRIAL_SYNCS=1)
    check(file)
    # All 400 versions of the chunk would take 200 times the values.
    assert file.path.stat().st_size < 25 * file.now.values["p"].nbytes


def test_a_reader_with_an_old_index_gets_the_old_values_or_an_error(cpu_job):
    """Every version has the same values in another order, so the versions often have the same size."""
    file = File(Script(1), cpu_job.output)
    file.define("x", FIXED, "i1", (4000,), (100,))
    versions = [np.resize(file.random.permutation(100), 4000).astype("i1") for _ in range(9)]
    for values in versions:
        file.send("x", 0, values)
        file.flush()
        file.script.pause()
    file.close()

    readers, errors = [], 0
    with Run(cpu_job, file.script) as run:
        for values in versions:
            with run.paused():
                # Each reader has a file object of its own, so that HDF5 shares no cache among them.
                reader = h5py.File(open(file.path, "rb", buffering=0), rdcc_nbytes=0)  # noqa: SIM115
                readers.append((reader["x"], values))
                assert np.array_equal(reader["x"][:], values)
                for dataset, old in readers:
                    for start in range(0, 4000, 100):
                        try:
                            assert np.array_equal(dataset[start : start + 100], old[:100])
                        except OSError:
                            errors += 1
        run.finish()
    assert errors > 0


def test_space_that_another_program_has_taken_is_not_reused(cpu_job):
    file = open_dumps(Script(1), cpu_job.output)
    dump(file, "ab" * 5)
    play(cpu_job, file.close().script)
    theirs = np.arange(3000, dtype="i4")
    with h5py.File(file.path, "r+") as other:
        other["a"][:] = file.now.values["a"] = np.ones(ELEMENTS, "f4")
        other["theirs"] = theirs

    file = open_dumps(Script(2, seed=1), file.path, file.now)
    dump(file, "ab" * 4)
    play(cpu_job, file.close().script)
    with h5py.File(file.path) as found:
        assert np.array_equal(found["theirs"][:], theirs)
        assert all(np.array_equal(found[name][:], file.now.values[name]) for name in "ab")
