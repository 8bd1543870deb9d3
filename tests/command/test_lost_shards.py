"""Zarr reads a missing shard as the fill value. Our arrays list their shards, so a lost one is an error."""

import shutil

import pytest
from test_faults import failure_of
from test_zarr_trials import read, start
from trial.contents import FIXED, STEPS, exactly
from trial.programs import Run, play
from trial.script import File, Script


@pytest.fixture
def written(cpu_job):
    """A store whose steps fill more than one list of shards. Only some of the steps have a shard."""
    file = start(Script(2), cpu_job.folder / "out.zarr", sync=False)
    file.define("scalar", FIXED, "f8", (), ())
    file.write("scalar")
    file.write("mesh")
    for step in range(70):
        with file.step():
            file.write("field", value=step % 2)
            file.add_particles("ions/at", 3)
    play(cpu_job, file.close().script)
    return file


def verify(job, path):
    return job.start(["verify", path], None)


def test_verify_names_each_shard_that_is_lost_and_convert_fails(cpu_job, written):
    assert verify(cpu_job, written.path).returncode == 0
    lost = ["field/c.1.0.0", "field/c.69.0.0", "mesh/c.0", "ions/at/c.0.0", "time/c.0", "scalar/c"]
    for number, name in enumerate(lost):
        store = shutil.copytree(written.path, cpu_job.folder / f"{number}.zarr")
        (store / name).unlink()
        array, key = name.rsplit("/", 1)
        result = verify(cpu_job, store)
        assert result.returncode != 0, name
        assert f"its shard {key} is missing" in result.stdout and array in result.stdout, name
        result = cpu_job.start(["convert", store, cpu_job.output], None)
        assert f"its shard {key} is missing" in result.stderr, name
        assert not cpu_job.output.exists()


def test_shards_that_a_job_empties_or_drops_are_not_missed(cpu_job, written):
    file = start(Script(2), written.path, "append", written.now, sync=False)
    file.write("mesh", value=0)
    file.resume(10)
    for _ in range(60):
        with file.step():
            pass
    play(cpu_job, file.close().script)
    assert not list(written.path.glob("mesh/c.*"))
    assert verify(cpu_job, written.path).returncode == 0
    exactly(read(written.path), [file.now])


def test_a_job_does_not_build_on_a_shard_that_is_lost(cpu_job, written):
    (written.path / "mesh/c.0").unlink()
    file = File(Script(2), written.path, "append", written.now).close()
    assert "its shard c.0 is missing" in failure_of(file, play(cpu_job, file.script, may_fail=True))[2]
    (written.path / "mesh/gpuwrite.shards.0").unlink()
    assert verify(cpu_job, written.path).returncode == 0


@pytest.mark.parametrize("lost", ["mesh/c.0", "mesh", "late"])
@pytest.mark.parametrize("writer", ["this job", "an earlier job"])
def test_what_is_deleted_from_an_open_store_is_an_error(cpu_job, lost, writer):
    script, path = Script(2), cpu_job.folder / "out.zarr"
    file = start(script, path, sync=False)
    file.define("late", STEPS, "i4", (3,), (3,))
    file.write("mesh")
    file.flush()
    if writer == "an earlier job":
        file = File(script, path, "append", file.close().now, sync=False)
    script.pause()
    file.write("mesh", 3, 5)
    file.append()
    with Run(cpu_job, file.close().script) as run:
        with run.paused():
            shutil.rmtree(path / lost) if (path / lost).is_dir() else (path / lost).unlink()
        assert lost.split("/")[0] in failure_of(file, run.finish(may_fail=True))[2]
    assert not (path / lost).exists()
