"""Tests of continuing an HDF5 file that h5py has changed."""

import h5py
import numpy as np
import pytest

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


def save_along_x(path, name, length=3):
    gpuwrite.save(path, {name: np.arange(length)}, mode="a", options={name: {"dims": ["x"]}}, sync=False)


def test_a_scale_keeps_its_users_whatever_the_form_of_their_headers(tmp_path):
    path = tmp_path / "out.h5"
    ours = ["plain", "several_parts", "long_part", "attributes_in_a_heap", "titled"]
    for name in ours:
        save_along_x(path, name)
    with h5py.File(path, "a") as file:
        for name, count in ("several_parts", 40), ("attributes_in_a_heap", 100):
            for number in range(count):
                file[name].attrs[f"a{number}"] = number
                file[f"{name}_spacer{number}"] = number
        file["long_part"].attrs["table"] = np.arange(5000)
        file["titled"].attrs["NAME"] = "a title"
        for name, is_ordered in ("foreign", False), ("ordered", True):
            file.create_dataset(name, data=np.arange(3), track_order=is_ordered).dims[0].attach_scale(
                file["x"]
            )

    for name in ours:
        with pytest.raises(ValueError, match="the file has this dataset with dims"):
            gpuwrite.save(path, {name: np.arange(3)}, mode="a", options={name: {"dims": ["y"]}})
    with pytest.raises(ValueError, match="has length 3 already"):
        save_along_x(path, "longer", 4)
    # The coordinate takes the place of the bare dimension, so every user must be pointed at it.
    save_along_x(path, "x")
    with h5py.File(path) as file:
        users = {file[user].name[1:] for user, _ in file["x"].attrs["REFERENCE_LIST"]}
        assert users == {*ours, "foreign", "ordered"}
        assert all(file[name].dims[0][0] == file["x"] for name in users)


@pytest.mark.parametrize("signature", [b"OHDR", b"OCHK"])
def test_a_damaged_header_of_another_dataset_stops_an_append(tmp_path, signature):
    path = tmp_path / "out.h5"
    save_along_x(path, "victim")
    with h5py.File(path) as file:
        address = h5py.h5o.get_info(file["victim"].id).addr
    content = bytearray(path.read_bytes())
    part = address if signature == b"OHDR" else content.rindex(signature, 0, content.index(b"DIMENSION_LIST"))
    assert content[part : part + 4] == signature
    content[part + 24] ^= 1
    path.write_bytes(content)
    with pytest.raises(OSError, match="checksum"):
        gpuwrite.save(path, {"new": np.arange(3)}, mode="a")
    assert path.read_bytes() == content


@pytest.mark.parametrize("attribute", ["coordinates", "axes"])
@pytest.mark.parametrize("owner", ["/", "group", "ours", "foreign"])
def test_a_file_wide_rounding_spares_what_any_earlier_object_names(tmp_path, owner, attribute):
    path, values = tmp_path / "out.h5", np.random.default_rng(0).random((4, 5))
    gpuwrite.save(path, {"ours": values}, sync=False)
    with h5py.File(path, "a") as file:
        file.create_group("group")
        file["foreign"] = values
        file[owner].attrs[attribute] = "named"
    gpuwrite.save(path, {"named": values, "field": values}, mode="a", keep_bits=4, sync=False)
    with h5py.File(path) as file:
        assert np.array_equal(file["named"], values)
        assert not np.array_equal(file["field"], values)
