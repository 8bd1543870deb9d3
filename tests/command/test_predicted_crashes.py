"""Kills and power cuts of jobs that use the predictor and `rel_error`. See trial/__init__.py."""

from itertools import groupby

import pytest
import test_zarr_trials as zarr_trials
from test_crashes import survives_kills, survives_power_cuts
from trial.contents import FIXED, PARTICLES, STEPS, exactly, flaw, read
from trial.predicting import SHARE, register_plugins
from trial.programs import play
from trial.readers import check_statistics
from trial.script import CPU, CUDA, File, Script
from trial.trace import Recording

pytestmark = pytest.mark.usefixtures("plugins")


@pytest.fixture
def plugins():
    register_plugins()


def first_job(file):
    """Each write has a range of its own, so a chunk that is written in parts has several lattices."""
    file.define("field", STEPS, "f4", (9, 7), (4, 4), predictor=True, rel_error=SHARE)
    file.define("ions", PARTICLES, "f8", (0, 3), (20, 3), predictor=True, rel_error=SHARE)
    file.define("ids", PARTICLES, "i4", (0,), (16,), predictor=True)
    file.define("mesh", FIXED, "f8", (12, 5), (5, 5), predictor=True, rel_error=SHARE)
    file.define("plain", STEPS, "f4", (6,), (4,), rel_error=SHARE)
    file.write("mesh")
    file.append(flush=True)
    with file.step():
        file.write("field")
        file.write("field", 3, 5)
        file.write("field", 8, value=0)
        file.add_particles("ions", 5)
        file.add_particles("ids", 5)
    file.write("mesh", 3, 7)


def second_job(file):
    """Resuming cuts through a chunk of each dataset of particles."""
    file.write("mesh", 0, 5, value=0)
    file.write("mesh", 6, 8)
    file.flush()
    file.resume(1)
    file.append()


def test_every_state_of_a_predicted_file_opens_unrepaired_and_can_be_continued(cpu_job):
    contents = None
    for ranks, work in ((3, first_job), (2, second_job)):
        file = File(Script(ranks), cpu_job.output, "append", contents)
        work(file)
        recording, contents = Recording(cpu_job, file.close()), file.now
        survives_kills(recording, appends=4)
    survives_power_cuts(recording)


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_a_predicted_file_is_rewritten_in_parts_and_rolled_back(job, device, suffix):
    script, path = Script(3, 1, CPU if device == "cpu" else CUDA), job.folder / f"out.{suffix}"
    contents = None
    for work in first_job, second_job:
        file = File(script, path, "append", contents, sync=False)
        work(file)
        contents = file.close().now
    play(job, script)
    found = zarr_trials.read(path) if suffix == "zarr" else read(path, contents.datasets)
    exactly(found, [contents])
    gridded = {name: dataset for name, dataset in contents.datasets.items() if dataset.kind != PARTICLES}
    check_statistics(path, contents.datasets if suffix == "h5" else gridded, found, fixed=False)


def test_a_kill_at_any_change_of_a_predicted_store_loses_nothing(cpu_job, tmp_path_factory):
    script, copies = Script(1), tmp_path_factory.mktemp("copies")
    file = File(script, cpu_job.folder / "out.zarr")
    file.define("field", STEPS, "f4", (9, 7), (5, 7), predictor=True, rel_error=SHARE)
    file.define("ions", PARTICLES, "f8", (0,), (20,), predictor=True, rel_error=SHARE)
    for _ in range(2):
        with file.step():
            file.write("field")
            file.add_particles("ions", 13)
        file.flush()
    file.resume(1)
    file.close()
    play(cpu_job, script, **zarr_trials.with_folders(TRIAL_FOLDER=cpu_job.folder, TRIAL_COPIES=copies))

    def distinct(stores):
        return list({frozenset(zarr_trials.contents_of(store).items()): store for store in stores}.values())

    stores = distinct(sorted(copies.glob("*/out.zarr")))
    window, steps = [contents for _, contents in file.checkpoints], []
    for store in stores:
        found = zarr_trials.read(store)
        assert flaw(found, window) is None, store
        steps.append(len(found["time"]))
    assert [count for count, _ in groupby(steps)] == [1, 2, 1]
    zarr_trials.recovered(cpu_job, stores)
    for store in distinct(stores):
        exactly(zarr_trials.read(store), window)
