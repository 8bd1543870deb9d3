"""Tests of continuing an HDF5 file that h5py has changed."""

import h5py

import gpuwrite


def add_steps(path, times, resume=None):
    with gpuwrite.File(path, "a") as file:
        points = file.create_dataset("p", (0,), "f4", kind="particles")
        if resume is not None:
            file.resume(resume)
        for time in times:
            with file.step(time):
                points.append([time, time])


def test_copies_and_links_of_the_series_are_left_alone(tmp_path):
    path = tmp_path / "out.h5"
    add_steps(path, [1, 2, 3])
    with h5py.File(path, "a") as file:
        file.copy("time", "time_run1")
        file.copy("p_offset", "offsets_run1")
        file.copy("p_count", "run1_count")
        file["also_time"] = file["time"]
    add_steps(path, [5], resume=1)
    with h5py.File(path) as file:
        assert list(file["time"]) == list(file["also_time"]) == [1, 5]
        assert list(file["time_run1"]) == [1, 2, 3]
        assert list(file["offsets_run1"]) == [0, 2, 4]
        assert list(file["run1_count"]) == [2, 2, 2]


def test_new_particles_add_no_scales_to_a_file_with_steps_and_without_scales(tmp_path):
    path = tmp_path / "out.h5"
    with gpuwrite.File(path, "w") as file, file.step(1):
        pass
    with h5py.File(path, "a") as file:
        file["time"].attrs.clear()
    add_steps(path, [2])
    with h5py.File(path) as file:
        assert set(file) == {"time", "p", "p_offset", "p_count"}
        assert not file["time"].is_scale
        assert list(file["p_count"]) == [0, 2]
