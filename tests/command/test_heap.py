"""Damage in HDF5's global heap, which holds all data of variable length and has no checksum."""

import json

import h5py
import numpy as np
import pytest
from conversions import convert, refusal
from trial.contents import STEPS
from trial.programs import play
from trial.script import File, Script

TEXT = "a history of many words " * 20


def text_attribute(file):
    file.create_group("victim").attrs["history"] = TEXT


def long_attribute(file):
    """The attribute's heap collection is larger than HDF5's first read of it."""
    file.create_group("victim").attrs["history"] = [TEXT * 20, TEXT]


def dimension_list(file):
    file["x"], file["victim"] = [1.0, 2.0], [3.0, 4.0]
    file["x"].make_scale()
    file["victim"].dims[0].attach_scale(file["x"])


def dimension_labels(file):
    file.create_dataset("victim", data=[3.0, 4.0]).dims[0].label = TEXT


def strings(file):
    file["victim"] = [[""] * 700, [""] * 699 + [TEXT]]


def chunked_strings(file):
    file.create_dataset("victim", data=[TEXT] * 7, chunks=(3,), compression="gzip")


def ragged_rows(file):
    file.create_dataset("victim", (2,), h5py.vlen_dtype("i4"))[1] = np.arange(1, 50)


def records(file):
    file["victim"] = np.array([(1, TEXT)], [("number", "i4"), ("text", h5py.string_dtype())])


def write(path, make, **options):
    with h5py.File(path, "w", **options) as file:
        make(file)


def zero(path, start, length):
    content = bytearray(path.read_bytes())
    content[start : start + length] = bytes(length)
    path.write_bytes(content)


def zero_heap(path, offset, length):
    zero(path, path.read_bytes().rindex(b"GCOL") + offset, length)


def damaged_objects(job, path):
    result = job.start(["verify", "--json", path], None)
    faults = json.loads(result.stdout)["damaged_metadata"]
    assert result.returncode == bool(faults)
    assert all("global heap" in fault["fault"] for fault in faults), faults
    return {fault["object"] for fault in faults}


OF_TEXT = [text_attribute, long_attribute, dimension_labels, strings, chunked_strings]


@pytest.mark.parametrize("make", [*OF_TEXT, dimension_list, ragged_rows, records])
def test_zeros_over_the_objects_are_named_and_stop_a_conversion(cpu_job, make):
    path = cpu_job.folder / "in.h5"
    write(path, make)
    assert damaged_objects(cpu_job, path) == set()
    zero_heap(path, 16, 512)
    assert damaged_objects(cpu_job, path) == {"victim"}
    assert "global heap" in refusal(cpu_job, path, "out.h5")
    # Zarr has no place for the other types, so they are never read.
    if make not in (ragged_rows, records):
        assert "global heap" in refusal(cpu_job, path, "out.zarr")


@pytest.mark.parametrize("make", OF_TEXT)
def test_zeros_within_a_string_do_not_pass_for_its_end(cpu_job, make):
    path = cpu_job.folder / "in.h5"
    write(path, make)
    zero(path, path.read_bytes().rindex(TEXT.encode()) + 100, 8)
    assert damaged_objects(cpu_job, path) == {"victim"}
    for target in "out.h5", "out.zarr":
        assert "global heap" in refusal(cpu_job, path, target)


def test_zeros_beyond_the_first_read_of_a_collection_are_named(cpu_job):
    path = cpu_job.folder / "in.h5"
    write(path, lambda file: file.attrs.create("names", [f"name {n}" for n in range(600)]))
    content = path.read_bytes()
    assert content.index(b"name 500") - content.rindex(b"GCOL", 0, content.index(b"name 500")) > 4096
    zero(path, content.index(b"name 500") - 16, 64)
    assert damaged_objects(cpu_job, path) == {"/"}


@pytest.mark.parametrize("length_bytes", [4, 8])
def test_a_sound_heap_passes_whatever_the_layout_of_the_file(cpu_job, length_bytes):
    path, properties = cpu_job.folder / "in.h5", h5py.h5p.create(h5py.h5p.FILE_CREATE)
    properties.set_sizes(8, length_bytes)
    properties.set_userblock(512)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=properties)) as file:
        for number in range(40):
            file.attrs[f"a{number % 7}"] = TEXT[: 11 * number]
        chunked_strings(file)
    assert damaged_objects(cpu_job, path) == set()


def test_the_rest_of_a_file_can_be_saved_by_leaving_the_damage_out(cpu_job):
    path = cpu_job.folder / "in.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=[1, 2]).attrs["history"] = TEXT
    zero_heap(path, 16, 512)
    with h5py.File(convert(cpu_job, path, "out.h5", "--exclude", "a@history")[0]) as file:
        assert file["a"][()].tolist() == [1, 2]


@pytest.mark.parametrize(("offset", "length"), [(16, 512), (0, 4096), (8, 8), (24, 8)])
def test_our_own_file_is_neither_described_nor_continued(cpu_job, offset, length):
    file = File(Script(1), cpu_job.output)
    file.define("u", STEPS, "f4", (5,), [5], dims=("x",))
    file.append()
    play(cpu_job, file.close().script)
    zero_heap(file.path, offset, length)
    before = file.path.read_bytes()
    assert damaged_objects(cpu_job, file.path) == {"u"}
    for command in "info", "recover":
        result = cpu_job.start([command, file.path], None)
        assert result.returncode == 1
        assert "global heap" in result.stderr
    again = File(Script(2), file.path, "append")
    for log in play(cpu_job, again.script, may_fail=True):
        assert "global heap" in log[again.first_line].message
    assert file.path.read_bytes() == before
