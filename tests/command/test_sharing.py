"""A file among other jobs and programs: locks, foreign files, users' additions, readers and Lustre."""

import errno
import os
import shutil
import signal
import subprocess

import h5py
import numpy as np
import pytest
from trial.contents import FIXED, PARTICLES, STEPS, exactly, read, same
from trial.programs import Run, library, load_first, play, with_shim
from trial.script import File, Script

INPUT, BUSY = 2, 8


def stepped(script, path, mode="create", before=None, steps=2):
    file = File(script, path, mode, before)
    if not file.now.datasets:
        file.define("fields/u", STEPS, "f4", (6, 5), (4, 4))
        file.define("energy", STEPS, "f8", (), ())
        file.define("particles", PARTICLES, "f8", (0, 3), (10, 3))
        file.define("mesh", FIXED, "i4", (6,), (6,))
        file.write("mesh")
        file.set("fields/u", "units", "m/s")
    file.append(steps)
    return file


def check(file):
    exactly(read(file.path, file.now.datasets), [file.now])


@pytest.fixture
def written(cpu_job):
    file = stepped(Script(2), cpu_job.output).close()
    play(cpu_job, file.script)
    return file


def refusals(job, attempts):
    """Opens each path in its mode, which must fail on all ranks and change nothing."""

    def contents():
        # A running job renews the lease in its lock file.
        return {path: path.suffix == ".gpuwrite-lock" or path.read_bytes() for path in job.folder.iterdir()}

    before = contents()
    script = Script(2)
    files = [File(script, path, mode).close() for path, mode in attempts]
    logs = play(job, script, may_fail=True)
    assert logs[0] == logs[1]
    assert contents() == before
    return [logs[0][file.first_line] for file in files]


def test_a_second_writer_is_refused_and_overwriting_waits_for_the_first_commit(cpu_job, written):
    script = Script(2, seed=1)
    file = stepped(script, cpu_job.output, "overwrite", steps=0)
    script.pause()
    file.append(flush=True)
    script.pause()
    file.append()
    link = cpu_job.folder / "link.h5"
    link.symlink_to(cpu_job.output)
    attempts = [(cpu_job.output, mode) for mode in ("create", "overwrite", "append")] + [(link, "append")]
    with Run(cpu_job, file.close().script) as run:
        with run.paused():
            check(written)
            assert [outcome.status for outcome in refusals(cpu_job, attempts)] == [BUSY] * 4
        with run.paused():
            assert len(read(cpu_job.output, {})["time"]) == 1
            assert [outcome.status for outcome in refusals(cpu_job, attempts)] == [BUSY] * 4
            assert "another job is writing" in cpu_job.start(["recover", cpu_job.output], None).stderr
            with pytest.raises(OSError, match="lock"):
                h5py.File(cpu_job.output, "r+")
        run.finish()
    check(file)


@pytest.mark.parametrize("locking", [True, False])
def test_a_file_that_h5py_is_changing_is_refused(cpu_job, written, locking):
    """Without h5py's lock, only a flag in the file shows that it is open, and overwriting ignores the
    flag."""
    modes = ["append", "overwrite"] if locking else ["append"]
    with h5py.File(cpu_job.output, "r+", locking=locking):
        for outcome in refusals(cpu_job, [(cpu_job.output, mode) for mode in modes]):
            assert outcome.status == BUSY
            assert "another program has the file open for writing" in outcome.message


def test_a_reader_keeps_no_writer_out(cpu_job, written):
    file = stepped(Script(3), cpu_job.output, "append", written.now).close()
    with h5py.File(cpu_job.output) as reader:
        play(cpu_job, file.script)
        assert same(reader["mesh"][()], file.now.values["mesh"])
    check(file)


def test_what_a_dead_writer_leaves_neither_blocks_nor_lingers(cpu_job, written):
    script = Script(1, seed=1)
    stepped(script, cpu_job.output, "overwrite", steps=0)
    script.pause()
    with Run(cpu_job, script) as run:
        run.await_pause()
        os.kill(run.pid(0), signal.SIGKILL)
        run.process.wait()
    assert sorted(path.suffix for path in cpu_job.folder.iterdir()) == [
        ".gpuwrite-lock",
        ".gpuwrite-partial",
        ".h5",
    ]
    file = stepped(Script(3), cpu_job.output, "append", written.now).close()
    play(cpu_job, file.script)
    check(file)
    assert list(cpu_job.folder.iterdir()) == [cpu_job.output]


@pytest.mark.parametrize(("error", "setting"), [(errno.ENOLCK, "FALSE"), (errno.ENOSYS, "TRUE")])
def test_a_file_system_without_locks_takes_one_job_after_another(cpu_job, error, setting):
    cpu_job.environment["HDF5_USE_FILE_LOCKING"] = setting
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.add("u", generate="turbulence", shape=[8, 8], steps=2)
    for ranks in (2, 3):
        cpu_job.run(ranks, shell=with_shim(TRIAL_FAULT=f"lock 1 {error} 1"))
    assert len(read(cpu_job.output, {})["u"]) == 4
    assert sorted(cpu_job.folder.iterdir()) == [cpu_job.config, cpu_job.output]


def test_a_job_without_locks_is_refused_by_the_lease(cpu_job, written):
    script = Script(1)
    file = stepped(script, cpu_job.output, "append", written.now, steps=0)
    script.pause()
    with Run(cpu_job, file.close().script) as run, run.paused():
        without_locks = with_shim(TRIAL_FAULT=f"lock 1 {errno.ENOLCK} 1")
        result = cpu_job.start(["recover", cpu_job.output], None, shell=without_locks)
        assert "another job is writing" in result.stderr
        assert refusals(cpu_job, [(cpu_job.output, "append")])[0].status == BUSY


def test_appending_to_what_is_not_ours_to_continue_changes_nothing(cpu_job, written):
    folder, ours = cpu_job.folder, cpu_job.output.read_bytes()
    foreign = "not written by gpuwrite"
    expected = {"text": foreign, "empty": "is empty", "cut": "cut short", "start": "damaged"}
    for name, data in zip(expected, (b"precious" * 100, b"", ours[:-1], ours[:30]), strict=True):
        (folder / name).write_bytes(data)
    for version in ("earliest", "latest"):
        with h5py.File(folder / version, "w", libver=version) as file:
            file["x"] = 1
        expected[version] = foreign
    with open(folder / "latest", "ab") as file:
        file.write(b"what lies past the end is not ours to remove")
    for name in ("later", "timeless"):
        (folder / name).write_bytes(ours)
    with h5py.File(folder / "later", "r+") as file:
        h5py.h5o.set_comment(file.id, b"gpuwrite 9.0.0, format 2")
    with h5py.File(folder / "timeless", "r+") as file:
        del file["time"]
    expected.update(later="from gpuwrite 9.0.0, format 2", timeless='without its dataset "time"')
    if shutil.which("h5repack"):
        for name, flags in (("repacked", []), ("repacked-latest", ["--latest"])):
            subprocess.run(["h5repack", *flags, cpu_job.output, folder / name], check=True)
            expected[name] = foreign
    outcomes = refusals(cpu_job, [(folder / name, "append") for name in expected])
    for (name, words), outcome in zip(expected.items(), outcomes, strict=True):
        assert outcome.status == INPUT, name
        assert words in outcome.message


def test_particles_outlast_a_step_that_another_program_has_added(cpu_job, written):
    with h5py.File(cpu_job.output, "r+") as file:
        for name in "time", "particles_offset", "particles_count":
            file[name].resize((3,))
        file["time"][2] = 9
    play(cpu_job, File(Script(1), cpu_job.output, "append").close().script)
    with h5py.File(cpu_job.output) as file:
        assert len(file["particles"]) > 0
        np.testing.assert_array_equal(file["particles"][()], written.now.values["particles"])


def test_appending_keeps_what_a_user_has_added(cpu_job, written):
    before = written.now.copy()
    with h5py.File(cpu_job.output, "r+") as file:
        for number in range(20):
            file["fields/u"].attrs[f"a{number}"] = before.values[f"fields/u@a{number}"] = np.arange(
                number + 1
            )
        file.attrs["note"] = "mine"
        file["mine/x"] = np.arange(6.0)
        file["alias"] = h5py.SoftLink("/fields/u")
        file["elsewhere"] = h5py.ExternalLink("absent.h5", "/x")
        file["type"] = np.dtype("f4")
        file["time"].make_scale("time")
        file["mine/x"].make_scale("x")
        file["fields/u"].dims[0].attach_scale(file["time"])
        file["fields/u"].dims[1].attach_scale(file["mine/x"])
        file["also_energy"] = file["energy"]
        file["also_time"] = file["time"]

    ours = stepped(Script(3), cpu_job.output, "append", before)
    ours.define("mine/new", STEPS, "i4", (3,), (3,))
    ours.set("mine/x", "units", "m")
    ours.append(flush=True)
    ours.resume(3)
    ours.append()
    play(cpu_job, ours.close().script)
    with h5py.File(cpu_job.output) as file:
        for key, value in ours.now.values.items():
            name, _, attribute = key.partition("@")
            assert same(np.asarray(file[name].attrs[attribute] if attribute else file[name][()]), value), key
        assert file.attrs["note"] == "mine"
        assert file["alias"].dims[0][0][()].tolist() == ours.now.values["time"].tolist()
        assert file["alias"].dims[1][-1][()].tolist() == list(range(6))
        assert same(file["also_energy"][()], ours.now.values["energy"])


def test_other_readers_get_every_step(cpu_job, written):
    netcdf = pytest.importorskip("netCDF4")
    file = stepped(Script(3), cpu_job.output, "append", written.now).close()
    play(cpu_job, file.script)
    cpu_job.expected = {key: value for key, value in file.now.values.items() if "@" not in key}
    with netcdf.Dataset(cpu_job.output) as found:
        for name, value in cpu_job.expected.items():
            assert same(np.asarray(found[name][:]), value), name
        assert found["fields/u"].units == "m/s"
    if shutil.which("ncdump"):
        shown = subprocess.run(["ncdump", "-v", "time", cpu_job.output], check=True, capture_output=True)
        assert b"(4 currently)" in shown.stdout
    cpu_job.check_with_h5dump()


@pytest.mark.parametrize("status", [0, -errno.ENOTTY])
def test_lustre_gets_the_stripes_and_large_writes_start_on_them(cpu_job, status):
    log, stripe = cpu_job.folder / "lustre.log", 64 << 10
    load_first(cpu_job, library("lustre.c", "lustre/liblustreapi.so.1"))
    cpu_job.environment.update(LUSTRE_LOG=str(log), LUSTRE_STATUS=str(status))
    cpu_job.tables["output"].update(stripe_count=2, stripe_size="1M")
    noise = np.random.default_rng(0).integers(0, 2**32, (3, 200_001), dtype="u4")
    cpu_job.add("x", noise, chunks=[1, 200_001])
    result = cpu_job.run(3, "--stripe-count", "-1", "--stripe-size", "64K")
    assert log.read_text() == f"size {stripe}, first -1, count -1, pattern 0\n"
    assert ("keeps its directory's striping" in result.stderr) == bool(status)
    with h5py.File(cpu_job.output) as file:
        assert same(file["x"][()], noise)
        assert [file["x"].id.get_chunk_info(rank).byte_offset % stripe for rank in range(3)] == [0] * 3
