"""Finished steps are committed with no further call, and an unfinished file replaces no old one."""

import gc
import time

import numpy as np
import pytest

import gpuwrite
from comparing import opened
from launching import PATIENCE


def names(path):
    return sorted(name for name in opened(path) if not name.startswith("unnamed_"))


def add_step(file):
    with file.step(file.steps) as step:
        file["u"][step] = step + 1


def test_an_ended_step_commits_with_no_further_call(path):
    with gpuwrite.File(path, "w") as file:
        file.create_dataset("u", 1000, kind="steps")
        for steps in 1, 2:
            add_step(file)
            deadline = time.monotonic() + PATIENCE
            while not path.exists() or gpuwrite.File(path).steps < steps:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            assert opened(path)["u"][:, 0].tolist() == [*range(1, steps + 1)]


def test_an_exception_keeps_the_old_file(path):
    gpuwrite.save(path, {"old": [1]})
    with pytest.raises(ZeroDivisionError), gpuwrite.File(path, "w") as file:
        file["half"] = np.ones(3)
        raise ZeroDivisionError
    assert names(path) == ["old"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("step", [0, 5])
def test_resuming_a_new_file_keeps_the_old_one(path, step):
    gpuwrite.save(path, {"old": [1]})
    with pytest.raises(ValueError if step else KeyError), gpuwrite.File(path, "w") as file:
        file.resume(step)
        raise KeyError
    assert names(path) == ["old"]


@pytest.mark.parametrize("ending", ["discard", "close", "flush", "flush within a step"])
def test_reading_what_is_written_does_not_replace_the_old_file(path, ending):
    gpuwrite.save(path, {"old": [1]})
    with gpuwrite.File(path, "w") as file:
        file["u"] = np.arange(5000)
        for _ in range(3):
            file["u"][:2] += 10
        assert file["u"][:3].tolist() == [30, 31, 2]
        if ending == "flush within a step":
            file.begin_step(0)
        assert names(path) == ["old"]
        getattr(file, ending.split()[0])()
        if ending.startswith("flush"):
            assert file["u"][:3].tolist() == [30, 31, 2]
        file.discard()
    assert names(path) == ["old" if ending == "discard" else "u"]
    assert ending == "discard" or opened(path)["u"][:3].tolist() == [30, 31, 2]
    assert list(path.parent.iterdir()) == [path]


def test_discarding_keeps_ended_steps_and_flushes_and_nothing_else(path):
    with gpuwrite.File(path, "w") as file:
        file.create_dataset("u", 1000, kind="steps")
        file["flushed"] = [1]
        file.flush()
        add_step(file)
        file["flushed"][0] = 2
        file["lost"] = np.random.default_rng(0).random(100_000)
        file.begin_step(1)
        file.discard()
        file.discard()
    assert names(path) == ["flushed", "time", "u"]
    assert (opened(path)["flushed"][0], opened(path)["u"].shape) == (1, (1, 1000))
    assert list(path.parent.iterdir()) == [path]


def test_discarding_gives_the_space_back(tmp_path):
    gpuwrite.save(path := tmp_path / "out.h5", {"old": [1]})
    before = path.read_bytes()
    with gpuwrite.File(path, "a") as file:
        file["lost"] = np.random.default_rng(0).random(100_000)
        file.discard()
    assert path.read_bytes() == before


def test_a_file_that_is_never_closed_is_written_but_replaces_nothing(path):
    gpuwrite.File(path, "w")["old"] = [1]
    gc.collect()
    with pytest.warns(RuntimeWarning, match="never closed"):
        gpuwrite.File(path, "w")["new"] = [2]
        gc.collect()
    assert names(path) == ["old"]


def test_a_time_that_differs_by_rounding_keeps_its_step(path):
    with gpuwrite.File(path, "w") as file:
        for step in range(6):
            with file.step(step * 0.1):
                pass
        file.resume(after_time=0.3)
    assert opened(path)["time"][-1] == 3 * 0.1


@pytest.mark.parametrize("stray", [0, 2])
def test_ranks_that_make_different_calls_get_errors_and_replace_nothing(run, tmp_path, stray):
    for name in "a.h5", "b.zarr":
        gpuwrite.save(tmp_path / name, {"old": [1]})
    run("parting.py", stray, ranks=3)
    assert [names(tmp_path / name) for name in ("a.h5", "b.zarr")] == [["old"]] * 2
    assert [names(tmp_path / name) for name in ("late.h5", "late.zarr")] == [["new"]] * 2
    assert not list(tmp_path.glob("*.gpuwrite-*"))
