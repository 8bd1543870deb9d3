"""The VTKHDF files beside the output, in VTK's own reader."""

import shutil

import numpy as np
import pytest
from trial.contents import FIXED, PARTICLES, STEPS
from trial.programs import Run, play
from trial.readers import image_at
from trial.script import File, Script

SOLID = {"origin": (30, 20, 10), "spacing": (0.5, 0.25, 2)}
FLAT = {"origin": (-2, 1), "spacing": (3, 0.5)}


def add(file, name, kind, shape, grid, dtype="f4"):
    file.define(name, kind, dtype, shape, [2] * len(shape), **grid)
    if kind == FIXED:
        file.write(name)


def description(file, number=1):
    return file.path.with_name(f"{file.path.name}{f'.{number}' * (number > 1)}.vtkhdf")


def check(file, arrays, number=1, path=None):
    """Finds each element by its place in space. `arrays` has the dataset behind each of VTK's names."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    datasets = {array: file.now.datasets[name] for array, name in arrays.items()}
    has_steps = any(dataset.kind == STEPS for dataset in datasets.values())
    times = list(file.now.values["time"]) if has_steps and file.now.steps > 1 else []
    for step, time in enumerate(times or [None]):
        offered, image = image_at(path or description(file, number), time)
        assert offered == times
        assert image.GetPointData().GetNumberOfArrays() == len(arrays)
        for array, dataset in datasets.items():
            expected, axes = file.now.values[arrays[array]], len(dataset.origin)
            expected = expected[step] if dataset.kind == STEPS else expected
            found = vtk_to_numpy(image.GetPointData().GetArray(array))
            assert found.size == expected.size
            for index in np.ndindex(expected.shape[:axes]):
                place = [*(dataset.origin + np.multiply(index, dataset.spacing))[::-1], 0][:3]
                point = image.FindPoint(place)
                assert image.GetPoint(point) == pytest.approx(place)
                np.testing.assert_array_equal(found[point], expected[index])


def test_a_time_series_follows_commits_appends_and_resumes(cpu_job):
    file = File(Script(3), cpu_job.folder / "run 100%: ü.h5")
    add(file, "fields/T", STEPS, (3, 4, 5), SOLID)
    add(file, "fields/velocity", STEPS, (3, 4, 5, 3), SOLID, "f8")
    add(file, "100%/T", FIXED, (3, 4, 5), SOLID, "i2")
    add(file, "surface", STEPS, (4, 6), FLAT)
    add(file, "half", STEPS, (4, 6, 2), FLAT, "f2")
    add(file, "no_grid", STEPS, (4, 6), {})
    solid = {"T": "fields/T", "velocity": "fields/velocity", "100%_T": "100%/T"}
    flat = {"surface": "surface", "half": "half"}
    file.flush()
    file.script.pause()
    for _ in range(3):
        file.append(flush=True)
        file.script.pause()
    with Run(cpu_job, file.close().script) as run:
        for _, contents in file.checkpoints[1:-1:2]:
            file.now = contents
            with run.paused():
                check(file, solid if file.now.steps else {"T": "100%/T"})
        run.finish()
    check(file, flat, 2)
    size = description(file).stat().st_size

    file = File(Script(2), file.path, "append", file.now)
    file.resume(2)
    file.script.pause()
    resumed = file.now.copy()
    file.append(3)
    with Run(cpu_job, file.close().script) as run:
        with run.paused():
            assert image_at(description(file))[0] == list(resumed.values["time"])
        run.finish()
    assert description(file).stat().st_size == size

    description(file, 2).unlink()
    assert cpu_job.start(["recover", file.path], None).returncode == 0
    moved = shutil.move(cpu_job.folder, cpu_job.folder.with_name(cpu_job.folder.name + "-moved"))
    check(file, solid, path=moved / description(file).name)
    check(file, flat, path=moved / description(file, 2).name)


def test_flat_grids_lie_the_right_way_and_go_with_their_file(cpu_job):
    shapes = [(1, 4, 5), (3, 1, 5), (3, 4, 1), (1, 1, 5), (3, 1, 1), (1, 5), (4, 1), (4, 5)]
    file = File(Script(1), cpu_job.output)
    for number, shape in enumerate(shapes):
        add(file, f"a{number}", STEPS if number < 7 else FIXED, shape, SOLID if len(shape) == 3 else FLAT)
    file.append(2)
    play(cpu_job, file.close().script)
    for number in range(len(shapes)):
        check(file, {f"a{number}": f"a{number}"}, number + 1)
    play(cpu_job, File(Script(1), cpu_job.output, "overwrite").close().script)
    assert [path.name for path in cpu_job.folder.iterdir()] == ["out.h5"]


def test_a_grid_that_does_not_suit_its_dataset_is_refused(cpu_job):
    script, lines = Script(2), {}
    for kind, shape, grid, message in [
        (FIXED, (4, 5), SOLID, "do not suit shape [4, 5]"),
        (FIXED, (2, 3, 4, 5), FLAT, "do not suit shape"),
        (FIXED, (0, 5), FLAT, "has no points"),
        (STEPS, (4, 5), {**FLAT, "spacing": (1, -1)}, "the spacing above 0"),
        (STEPS, (4, 5), {**FLAT, "origin": (np.nan, 0)}, "must be finite"),
        (PARTICLES, (4, 3), FLAT, "not for particles"),
    ]:
        file = File(script, cpu_job.output, "overwrite")
        file.define("x", kind, "f4", shape, [2] * len(shape), **grid)
        lines[file.first_line + 1] = message
        file.close()
    for log in play(cpu_job, script, may_fail=True):
        for line, message in lines.items():
            assert message in log[line].message


def test_a_description_that_cannot_be_written_costs_no_data(cpu_job):
    file = File(Script(1), cpu_job.output)
    description(file).mkdir()
    add(file, "T", STEPS, (4, 6), FLAT)
    file.append(2, flush=True)
    play(cpu_job, file.close().script)
    assert sorted(path.name for path in cpu_job.folder.iterdir()) == ["out.h5", "out.h5.vtkhdf"]
    result = cpu_job.start(["recover", file.path], None)
    assert (result.returncode, "the file for ParaView" in result.stderr) == (0, True)
