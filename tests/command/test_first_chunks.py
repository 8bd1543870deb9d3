"""Kills of a commit that gives committed datasets other chunks, at their first write."""

import h5py
import numpy as np
from test_crashes import start, survives_kills, survives_power_cuts
from trial.contents import FIXED, PARTICLES, STEPS, flaw, read
from trial.readers import check_scales, netcdf_dims
from trial.sets import SetRecording, folder_of
from trial.trace import Recording

BOX = (64, 64)


def refine_late(file):
    file.define("level", STEPS, "f4", (1024, 1024), (0, 0), dims=("y", "x"))
    file.define("tracers", PARTICLES, "i4", (0,), (0,))
    file.define("after", FIXED, "i2", (6,), (2,))
    file.set("level", "units", "K")
    with file.step():
        file.write("after")
    file.flush()
    with file.step():
        for corner in ((128, 192), (960, 0)):
            file.write_box("level", corner, BOX)
        file.add_particles("tracers", 10)
    return file.close()


def test_a_kill_finds_the_old_dataset_or_the_new_one(cpu_job):
    file = refine_late(start(cpu_job, 2))
    recording = Recording(cpu_job, file)
    with h5py.File(file.path) as found:
        assert found["level"].chunks[2] < 1024
        assert found["tracers"].chunks[0] < 1 << 17
        assert [name for name in found if name in file.now.datasets] == list(file.now.datasets)
    check_scales(file.path)
    assert netcdf_dims(file.path, read(file.path, file.now.datasets))["level"] == ("time", "y", "x")
    survives_kills(recording, appends=2)
    survives_power_cuts(recording)


def test_so_does_a_kill_in_a_set(cpu_job):
    file = refine_late(start(cpu_job, 2, files="rank"))
    for state in SetRecording(cpu_job, file).kills():
        found = read(state.save(cpu_job.folder / "state"), file.now.datasets)
        assert flaw(found, state.window) is None, state.place
    with h5py.File(folder_of(file.path) / "0.h5") as part:
        assert np.prod(part["chunks/level"].chunks) <= 16 * np.prod(BOX)
