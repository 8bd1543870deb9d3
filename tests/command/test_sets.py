"""Sets of files: their readers, their missing parts, their replacement, and their kills."""

import json
import os
import signal
import tarfile
import time

import h5py
import numpy as np
from trial import LONG
from trial.contents import FIXED, PARTICLES, STEPS, exactly, flaw, read
from trial.programs import Run, play
from trial.readers import check_scales, check_statistics, image_at, netcdf_dims
from trial.repair import recover
from trial.script import File, Script
from trial.sets import SetRecording, append_to_set_states, folder_of
from trial.trace import MAIN, has_journal

from launching import PATIENCE, ROOT


def sample(items, count):
    return items if LONG else items[:: max(1, -(-len(items) // count))]


def series(path, ranks, files, mode="create", seed=0):
    """Starts a set with a dataset of each kind, and writes two steps."""
    file = File(Script(ranks, seed), path, mode, files=files)
    file.define("g/T", STEPS, "f4", (12, 5), (2, 3), dims=("/y", "/x"), origin=(0, 0), spacing=(1, 1))
    file.define("p%b", PARTICLES, "f8", (0, 3), (4, 3))
    file.define("mesh", FIXED, "i4", (12, 5), (4, 5), False)
    file.define("x", FIXED, "f8", (5,), (5,))
    file.define("energy", STEPS, "f8", (), ())
    file.define("unwritten", STEPS, "i2", (6,), (2,))
    file.write("mesh", even=True)
    file.write("x")
    for _ in range(2):
        with file.step():
            file.write("g/T", even=True)
            file.add_particles("p%b", 26)
            file.write("energy")
    return file


def command(job, *arguments, ranks=None, status=0):
    result = job.start(arguments, ranks)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_every_reader_finds_a_set_that_has_been_moved_and_continued(cpu_job):
    (first := cpu_job.folder / "first").mkdir()
    file = series(first / "100%b.h5", 3, "rank")
    play(cpu_job, file.close().script)
    for number in range(3):
        with h5py.File(folder_of(file.path) / f"{number}.h5") as part:
            own = part["chunks/g/T"][()].any(axis=(0, 2))
            assert own.tolist() == [row // 4 == number for row in range(12)]
            assert part["chunks/p%b"].id.get_num_chunks() > 0

    path = first.rename(cpu_job.folder / "moved") / file.path.name
    for ranks in (2, 4):
        file = File(Script(ranks, ranks), path, "append", file.now)
        file.resume(file.now.steps - 1)
        file.append(2)
        file.write("mesh", 3, 9)
        play(cpu_job, file.close().script)
    found = read(path, file.now.datasets)
    exactly(found, [file.now])
    assert len(list(folder_of(path).iterdir())) == 3
    assert netcdf_dims(path, found)["g/T"] == ("time", "y", "x")
    check_scales(path)
    check_statistics(path, file.now.datasets, found)
    times, image = image_at(f"{path}.vtkhdf", found["time"][-1])
    assert len(times) == 4
    assert np.array_equal(np.asarray(image.GetPointData().GetArray("T")), found["g/T"][-1].ravel())
    info = json.loads(command(cpu_job, "info", "--json", path))
    assert (info["format"], info["parts"]) == (2, 3)
    assert info["file_bytes"] == sum(part.stat().st_size for part in [path, *folder_of(path).iterdir()])
    assert json.loads(command(cpu_job, "verify", "--json", path, ranks=2))["sound_chunks"] > 48


def test_convert_joins_a_set_and_writes_one_and_both_can_be_continued(cpu_job):
    file = series(cpu_job.output, 2, 2)
    file.define("large", STEPS, "f4", (40, 30), (10, 30))
    file.define("none", PARTICLES, "i4", (0,), (16,))
    with file.step():
        file.write("large")
        file.add_particles("p%b", 60)
    play(cpu_job, file.close().script)
    joined, again = cpu_job.folder / "joined.h5", cpu_job.folder / "again.h5"
    assert "virtual" not in command(cpu_job, "convert", file.path, joined)
    command(cpu_job, "convert", "--files", "rank", joined, again, ranks=3)
    with h5py.File(joined) as one, h5py.File(again) as main:
        assert (one["g/T"].chunks, one["none"].chunks) == ((1, 2, 3), (16,))
        assert main["large"].is_virtual
        assert main["p%b"].is_virtual
    script, continued = Script(2), []
    for path in (joined, again):
        continued.append(File(script, path, "append", file.now))
        continued[-1].append()
        continued[-1].close()
    play(cpu_job, script)
    for other in continued:
        exactly(read(other.path, other.now.datasets), [other.now])


def test_a_job_writes_large_and_predicted_chunks_to_a_set(job):
    job.tables["output"]["files"] = 2
    job.tables["run"]["memory"] = "16 MiB"
    job.add("large", (np.arange(2 << 21, dtype="f4") % 1000).reshape(2, -1), chunks=[1, 1 << 21])
    job.add("plain", np.arange(6000, dtype="f4").reshape(60, 100), chunks=[7, 30])
    job.add(
        "predicted", generate="turbulence", shape=[16, 16], chunks=[8, 8], compression={"predictor": True}
    )
    summary = job.write(3)
    assert [dataset["chunks_stored"] for dataset in summary["datasets"]] == [2, 36, 4]
    files = [job.output, *folder_of(job.output).iterdir()]
    assert summary["bytes_out"] == sum(path.stat().st_size for path in files)
    assert json.loads(command(job, "verify", "--json", job.output))["sound_chunks"] == 42
    job.check_with_h5dump()


def test_a_missing_foreign_or_stale_part_is_an_error_everywhere(cpu_job):
    file = series(cpu_job.output, 2, 2).close()
    other = File(file.script, cpu_job.folder / "other.h5", files=2).close()
    play(cpu_job, file.script)
    part = folder_of(file.path) / "1.h5"
    stale = {path: path.read_bytes() for path in (part, file.path)}
    later = File(Script(1), file.path, "append", file.now)
    later.append()
    play(cpu_job, later.close().script)
    right = part.read_bytes()

    foreign = (folder_of(other.path) / "1.h5").read_bytes()
    for content, cause in ((None, "is missing"), (foreign, "taken its place"), (stale[part], "is older")):
        part.write_bytes(content) if content else part.unlink()
        for arguments in (["info"], ["verify"], ["recover"], ["convert", file.path]):
            target = cpu_job.folder / "copy.h5" if "convert" in arguments else file.path
            result = cpu_job.start([*arguments, target], None)
            assert result.returncode != 0
            assert str(part) in result.stdout + result.stderr
            assert cause in result.stdout + result.stderr
    part.write_bytes(right)
    assert "is a part of a set" in command(cpu_job, "recover", part, status=1)
    file.path.write_bytes(stale[file.path])
    assert "newer than the main file" in command(cpu_job, "recover", file.path, status=1)
    assert part.read_bytes() == right


def test_only_the_parts_of_a_replaced_or_unfinished_set_are_removed(cpu_job):
    def names():
        return {path.name for path in cpu_job.folder.iterdir() if path.suffix != ".vtkhdf"}

    renamed = series(cpu_job.output, 2, 2).close()
    play(cpu_job, renamed.script)
    kept = cpu_job.output.rename(cpu_job.folder / "kept.h5")
    untouched = names()
    old = series(cpu_job.output, 1, "node", "overwrite", seed=1).close()
    play(cpu_job, old.script)
    cpu_job.output.chmod(0o600)

    killed = File(Script(2), cpu_job.output, "overwrite", files=2)
    killed.script.pause()
    with Run(cpu_job, killed.close().script) as run:
        run.await_pause()
        os.kill(run.pid(0), signal.SIGKILL)
        run.process.wait()
    assert len(list(cpu_job.folder.glob("*.parts"))) == 3
    exactly(read(cpu_job.output, old.now.datasets), [old.now])

    new = series(cpu_job.output, 2, 2, "overwrite", seed=2).close()
    play(cpu_job, new.script)
    [folder] = names() - untouched - {"out.h5"}
    assert {part.stat().st_mode & 0o777 for part in (cpu_job.folder / folder).iterdir()} == {0o600}
    play(cpu_job, File(Script(1), cpu_job.output, "overwrite").close().script)
    assert names() == untouched | {"out.h5"}
    exactly(read(kept, renamed.now.datasets), [renamed.now])


def test_a_step_of_a_set_is_committed_with_no_further_call(cpu_job):
    file = series(cpu_job.output, 3, 2)
    committed = file.now.copy()
    file.script.pause()
    with Run(cpu_job, file.close().script) as run, run.paused():
        deadline = time.monotonic() + PATIENCE
        while flaw(read(file.path, committed.datasets), [committed]):
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_a_zarr_store_ignores_files_with_a_warning(cpu_job):
    cpu_job.tables["output"].update(path="out.zarr", files="rank")
    cpu_job.add("a", np.arange(10))
    assert "has a file for each shard" in cpu_job.run(None).stderr
    assert not list(cpu_job.folder.glob("*.parts"))


def test_every_state_of_a_killed_set_opens_unrepaired_and_can_be_continued(cpu_job):
    file = File(Script(3), cpu_job.output, files="rank")
    file.define("u", STEPS, "f4", (6, 4), (2, 4))
    file.define("p", PARTICLES, "i4", (0,), (4,), False)
    file.define("late", STEPS, "i2", (6,), (2,))
    with file.step():
        file.write("u", even=True)
        file.add_particles("p", 13)
    file.flush()
    with file.step():
        file.write("u")
        file.write("late", even=True)
        file.add_particles("p", 10)
        file.define("mesh", FIXED, "i4", (6,), (2,))
        file.write("mesh", even=True)
    file.flush()
    file.resume(1)
    recording = SetRecording(cpu_job, file.close())
    states = list(recording.kills())
    for state in states:
        assert flaw(read(state.save(cpu_job.folder / "state"), file.now.datasets), state.window) is None, (
            state.place
        )
    power_cuts = list(recording.power_cuts(np.random.default_rng(0)))
    append_to_set_states(cpu_job, sample(states, 16) + sample(power_cuts, 8), 2)


def test_a_rewritten_checkpoint_is_old_or_new_in_all_parts_after_recovery(cpu_job):
    file = File(Script(3), cpu_job.output, files="rank")
    for name, compressed in (("deflate", True), ("raw", False)):
        file.define(name, FIXED, "i4", (6, 4), (2, 4), compressed)
    for version in range(2):
        file.write("deflate", even=True)
        file.write("raw", even=True)
        file.set("/", "version", version)
        file.flush()
    states = list(SetRecording(cpu_job, file.close()).kills())
    pending = [state for state in states if any(map(has_journal, state.images.values()))]
    mixed = [s for s in pending if flaw(read(s.save(cpu_job.folder / "state"), file.now.datasets), s.window)]
    assert mixed
    append_to_set_states(cpu_job, sample(pending, 10) + sample(mixed, 4), 1)

    path = mixed[0].save(cpu_job.folder / "state")
    assert has_journal(mixed[0].images[MAIN])
    if LONG:
        assert "gpuwrite recover" in command(cpu_job, "convert", path, cpu_job.folder / "copy.h5", status=1)
    found, said = recover(cpu_job, path, mixed[0].window)
    assert (found.values["/@version"], said["finished_commit"]) == (1, True)


def stored_job(path):
    """format-2-set.tar.gz is what a kill left of this job while the parts applied the last step's commit."""
    file = File(Script(2), path, files=2)
    file.define("g/T", STEPS, "f4", (12, 5), (2, 3), dims=("/y", "/x"))
    file.define("ids", PARTICLES, "i8", (0,), (4,), False)
    file.define("mesh", FIXED, "i4", (6,), (3,))
    file.define("unwritten", STEPS, "i2", (6,), (2,))
    file.write("mesh", value=7, even=True)
    for step in range(3):
        with file.step(time=step / 4):
            file.write("g/T", value=step + 1, even=True)
            file.add_particles("ids", np.arange(9) + 10 * step)
        file.flush()
    return file


def test_a_stored_format_2_set_is_recovered_and_continued(cpu_job):
    with tarfile.open(ROOT / "tests/data/format-2-set.tar.gz") as archive:
        archive.extractall(cpu_job.folder, filter="data")
    path, stored = cpu_job.output, stored_job(cpu_job.output)
    before = read(path, stored.now.datasets)
    assert (len(before["time"]), len(before["g/T"])) == (2, 2)
    assert has_journal(path.read_bytes())
    with h5py.File(folder_of(path) / "1.h5") as part:
        assert len(part["chunks/g/T"]) == 3
    recover(cpu_job, path, [stored.now])
    file = File(Script(3), path, "append", stored.now)
    file.append()
    play(cpu_job, file.close().script)
    exactly(read(path, file.now.datasets), [file.now])
    command(cpu_job, "verify", path)
