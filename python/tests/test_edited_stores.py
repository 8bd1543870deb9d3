"""Tests of continuing a Zarr store that another program has changed."""

import json
import os
import shutil

import numpy as np
import pytest
import zarr

import gpuwrite

VALUES = np.random.default_rng(0).random((4, 5))


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "out.zarr"
    with gpuwrite.File(path, "w", sync=False) as file:
        for name in "a", "b", "group/c":
            file.create_dataset(name, data=VALUES, dims=("y", "x"))
    return path


def edit(node, **fields):
    file = node / "zarr.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields, indent=1))


def append(store, name="new", **settings):
    gpuwrite.save(store, {name: VALUES}, mode="a", sync=False, **settings)


def assert_consolidated(store):
    """Checks that the root has a true copy of each node's metadata, and of no other."""

    def load(file):
        node = json.loads(file.read_text(), parse_constant=lambda word: ("bare", word))
        return node, node.pop("consolidated_metadata", None)

    copies = load(store / "zarr.json")[1]["metadata"]
    for copy in copies.values():
        copy.pop("consolidated_metadata", None)
    nodes = {str(file.parent.relative_to(store)): load(file)[0] for file in store.glob("*/**/zarr.json")}
    assert copies == nodes


@pytest.mark.parametrize("value", [1, "1"])
def test_an_attribute_may_have_a_key_that_serde_can_give_a_meaning(store, value):
    notes = {"odd": {"$serde_json::private::RawValue": value}}
    edit(store, attributes=notes)
    edit(store / "a", attributes=notes)
    append(store)
    assert_consolidated(store)
    root = zarr.open_consolidated(store)
    assert dict(root.attrs) == dict(root["a"].attrs) == notes
    with gpuwrite.File(store) as file:
        assert np.array_equal(file["a"][...], VALUES)


def test_the_root_catches_up_with_arrays_that_were_edited_copied_or_removed(store):
    notes = {"bare": [float("nan"), -float("inf")], "text": 'a "NaN", é\\ \n', "numbers": [0.1, 2**63, -0.0]}
    edit(store / "a", attributes=notes)
    edit(store, attributes=notes)
    shutil.copytree(store / "a", store / "group/copy")
    shutil.rmtree(store / "b")
    zarr.create_array(store / "theirs", data=VALUES)
    gpuwrite.File(store, "a", sync=False).close()
    assert_consolidated(store)
    with gpuwrite.File(store, "a", sync=False) as file:
        file["a"].attrs["units"] = "m"
    append(store, "b")
    assert_consolidated(store)
    root = zarr.open_consolidated(store)
    np.testing.assert_equal(dict(root.attrs), notes)
    np.testing.assert_equal(dict(root["a"].attrs), notes | {"units": "m"})
    for name in "a", "b", "group/c", "group/copy", "theirs":
        assert np.array_equal(root[name], VALUES)


@pytest.mark.parametrize("is_reformatted", [False, True])
def test_a_root_that_is_up_to_date_is_not_written_again(store, is_reformatted):
    if is_reformatted:
        edit(store)
    before = (store / "zarr.json").stat()
    gpuwrite.File(store, "a", sync=False).close()
    after = (store / "zarr.json").stat()
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize(
    "fields",
    [
        {"dimension_names": ["z", "x"]},
        {"dimension_names": None, "attributes": {"_ARRAY_DIMENSIONS": ["z", "x"]}},
    ],
)
def test_a_dimension_that_only_an_array_itself_names_keeps_its_length(store, fields):
    edit(store / "a", **fields)
    with gpuwrite.File(store, "a", sync=False) as file, pytest.raises(ValueError, match='"z" has length 4'):
        file.create_dataset("new", data=np.arange(3), dims=("z",))


@pytest.mark.parametrize("ending", [b', "x": 1e999}', b', "x": "\xff"}', b', "x": 1 2}', b"} }", b""])
def test_metadata_that_is_not_json_stops_an_append(store, ending):
    file = store / "group/c/zarr.json"
    file.write_bytes(file.read_bytes().removesuffix(b"}") + ending)
    with pytest.raises((OSError, ValueError), match=r'"group/c/zarr\.json" is not JSON'):
        append(store)
    assert not (store / "new").exists()


def test_an_array_of_a_later_format_stops_an_append(store):
    (store / "b/gpuwrite.json").write_text('{"format": 99, "writer": "gpuwrite 9", "role": "fixed"}')
    with pytest.raises((OSError, ValueError), match="gpuwrite 9, format 99"):
        append(store)


def test_a_pipe_in_place_of_a_marker_does_not_hold_up_an_append(store):
    (store / "b/gpuwrite.json").unlink()
    os.mkfifo(store / "b/gpuwrite.json")
    append(store)
    assert_consolidated(store)


@pytest.mark.parametrize("owner", ["", "group", "a"])
def test_a_file_wide_rounding_spares_what_any_earlier_node_names(store, owner):
    edit(store / owner, attributes={"coordinates": "named"})
    for name in "named", "field":
        append(store, name, keep_bits=4)
    root = zarr.open_consolidated(store)
    assert np.array_equal(root["named"], VALUES)
    assert not np.array_equal(root["field"], VALUES)
