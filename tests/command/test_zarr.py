"""Zarr stores from the command, as zarr-python, xarray and TensorStore read them."""

import json
import os
import warnings

import numpy as np
import pytest
import tensorstore
import xarray
import zarr

from reference import TYPES, keep_bits, noise

pytestmark = pytest.mark.filterwarnings("error")


def to_zarr(job, path="out.zarr", **keys):
    job.tables["output"] = {"path": path, **keys}
    job.output = job.folder / path
    return job


def by_tensorstore(path):
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path}/"}}
    return tensorstore.open(spec, read=True).result().read().result()


def write(job, ranks):
    """Checks every value in both readers, and returns the summary."""
    summary = json.loads(job.run(ranks, "--json").stdout)
    root = zarr.open_consolidated(job.output, mode="r")
    for name, array in job.expected.items():
        for found in np.asarray(root[name][...]), by_tensorstore(job.output / name):
            assert (found.shape, found.dtype) == (array.shape, array.dtype), name
            assert found.tobytes() == array.tobytes(), name
    assert not list(job.folder.glob("*.gpuwrite-*"))
    return summary


def shards(folder):
    return sorted(path for path in folder.iterdir() if path.name.startswith("c."))


def test_every_type_and_shape_comes_back(job):
    for dtype in TYPES:
        job.add(f"types/{dtype}", noise((23, 41), dtype), chunks=[5, 16])
    job.add("a/b/scalar", np.array(2.5))
    job.add("a-b/one", noise(1, "u1"))
    job.add("empty", np.zeros((4, 0, 3), "i2"))
    job.add("zeros", np.zeros((9, 9), "f4"), chunks=[3, 3])
    job.add("eight_axes", noise((2, 3) * 4, "i4"), chunks=[1, 2] * 4)
    job.add("größe", np.arange(70_000, dtype="f8"))
    summary = write(to_zarr(job, "out.zarr/"), 3)
    assert shards(job.output / "zeros") == []
    files = [path for path in job.output.rglob("*") if path.is_file()]
    assert summary["bytes_out"] == sum(path.stat().st_size for path in files)
    listed = zarr.open_group(job.output, mode="r", use_consolidated=False).members(max_depth=None)
    assert {name for name, node in listed if isinstance(node, zarr.Array)} == set(job.expected)


def test_the_other_codecs_are_read_with_core_codecs_or_refused_by_name(job, device):
    if device == "gpu" and "pip install" in job.start(["doctor"], None).stdout:
        pytest.skip("needs nvCOMP")
    job.add("smooth", np.arange(50_000, dtype="f4"), chunks=[9000])
    job.add("noise", noise((30, 50), "u2"), chunks=[7, 50])
    for codec in "zstd", "none":
        job.tables["compression"] = {"codec": codec}
        write(to_zarr(job, f"{codec}.zarr"), 2)
    job.tables["compression"] = {"codec": "lz4"}
    assert 'codec "lz4" is not written to Zarr' in to_zarr(job, "other.zarr").fail(2)
    assert not job.output.exists()


def test_a_stream_exactly_as_long_as_its_chunk_is_still_decoded(job):
    """Blosc would take such a stream for raw data. Each row is a little more compressible than the next."""
    rows = np.where(np.arange(1024) < np.arange(1025)[:, None], noise(1024, "u1"), 7).astype("u1")
    job.add("rows", rows[700:], chunks=[1, 1024])
    write(to_zarr(job), 1)
    assert b"\x78\x01\x00\x00\x00\xff\xff" in shards(job.output / "rows")[0].read_bytes()


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_ranks_share_out_few_files_within_a_small_memory(cpu_job, ranks):
    cpu_job.tables["run"]["memory"] = "1 MiB"
    cpu_job.add("large", noise((37, 300, 301), "f4"), chunks=[2, 64, 100])
    cpu_job.add("small", noise((700, 1000), "u1"), chunks=[10, 1000])
    summary = write(to_zarr(cpu_job), ranks)
    large, small = (shards(cpu_job.output / name) for name in cpu_job.expected)
    assert (ranks - 1 <= len(large) <= ranks + 1, len(small)) == (True, 1)
    report = summary["datasets"][0]
    assert report["chunks_stored"] == 19 * 5 * 4
    assert 0.99 < report["bytes_out"] / sum(path.stat().st_size for path in large) < 1


def test_xarray_shows_dimensions_steps_fill_values_attributes_and_rounding(cpu_job):
    field = noise((6, 8), "f4")
    field[2, 3] = -999
    attrs = {"units": "K", "range": [0.5, 2.0], "level": 3, "valid": True}
    cpu_job.add("T", field, dims=["y", "x"], fill_value=-999, attrs=attrs)
    cpu_job.add("x", np.arange(8.0), dims=["x"])
    cpu_job.add("count", np.arange(6, dtype="i2"), dims=["y"], fill_value=4)
    cpu_job.add("wave", np.array([1j, 2 - 1j], "c8"), fill_value=[2, -1])
    cpu_job.add("gaps", np.array([1, np.nan, np.inf]), fill_value=float("nan"), chunks=[1])
    cpu_job.add("rounded", field, compression={"keep_bits": 7})
    cpu_job.expected["rounded"] = keep_bits(field, 7)
    cpu_job.add("u", generate="turbulence", shape=[4, 6, 8], dtype="float32", steps=3, dims=["z", "y", "x"])
    write(to_zarr(cpu_job), 2)
    with xarray.open_zarr(cpu_job.output, chunks=None) as found:
        assert (found.u.dims, list(found.time.values)) == (("time", "z", "y", "x"), [0, 1, 2])
        assert set(found.coords) == {"time", "x"}
        assert (found["T"].attrs, found.attrs) == (attrs, {})
        np.testing.assert_array_equal(found["T"], np.where(field == -999, np.nan, field))
        np.testing.assert_array_equal(found["count"], [0, 1, 2, 3, np.nan, 5])
        assert np.isnan(found.wave.values).tolist() == [False, True]
        assert found.rounded.attrs["quantization_nsb"] == 7
        assert found[found.rounded.attrs["quantization"]].attrs["algorithm"] == "bitround"


def test_steps_are_appended_and_resumed_as_in_one_run(cpu_job):
    def run(path, steps, ranks, **keys):
        cpu_job.datasets = []
        cpu_job.add("u", generate="turbulence", shape=[9, 10, 11], dtype="f4", steps=steps, chunks=[2, 5, 11])
        to_zarr(cpu_job, path, **keys).run(ranks)
        return xarray.load_dataset(cpu_job.output, engine="zarr")

    whole = run("whole.zarr", 4, 1)
    assert run("out.zarr", 2, 3, mode="append").identical(whole.isel(time=slice(2)))
    assert run("out.zarr", 2, 2, mode="append").identical(whole)
    assert run("out.zarr", 1, 1, mode="append", resume_step=1).identical(whole.isel(time=slice(2)))
    assert len(shards(cpu_job.output / "u")) == 2


def test_only_a_store_is_overwritten_and_only_when_asked(cpu_job):
    cpu_job.add("old", np.arange(5))
    write(to_zarr(cpu_job), 1)
    assert "exists" in cpu_job.fail(1)
    cpu_job.datasets, cpu_job.expected = [], {}
    cpu_job.add("new", np.arange(7))
    write(to_zarr(cpu_job, mode="overwrite"), 2)
    assert sorted(os.listdir(cpu_job.output)) == ["new", "zarr.json"]

    (cpu_job.folder / "papers.zarr").mkdir()
    (cpu_job.folder / "papers.zarr/thesis").write_text("years of work")
    assert "is not a Zarr store" in to_zarr(cpu_job, "papers.zarr", mode="overwrite").fail(1)
    assert os.listdir(cpu_job.output) == ["thesis"]


@pytest.mark.parametrize("name", ["g/__mine", "zarr.json", "a\\b"])
def test_a_name_that_zarr_cannot_have_is_refused(cpu_job, name):
    cpu_job.add(name, np.arange(5))
    assert "cannot be a name here" in to_zarr(cpu_job).fail(1)
    assert not cpu_job.output.exists()


def test_appending_keeps_what_other_programs_have_written(cpu_job):
    theirs = xarray.Dataset({"p": ("x", np.arange(5.0), {"missing": float("nan"), "say": 'a "NaN"'})})
    with warnings.catch_warnings(action="ignore"):
        theirs.to_zarr(to_zarr(cpu_job, mode="append").output, zarr_format=3)
    cpu_job.add("q", np.arange(5), dims=["x"])
    write(cpu_job, 1)
    zarr.open_array(cpu_job.output / "q").attrs["units"] = "m"
    cpu_job.datasets = []
    cpu_job.add("r", np.arange(6), dims=["x"])
    assert 'dimension "x" has length 5' in cpu_job.fail(1)
    del cpu_job.datasets[0]["dims"]
    write(cpu_job, 1)
    found = xarray.load_dataset(cpu_job.output, engine="zarr")
    assert found.p.identical(theirs.p)
    assert found.q.attrs == {"units": "m"}


@pytest.mark.parametrize("path", ["out.zarr", "out.h5"])
def test_chunks_larger_than_the_memory_are_written(job, path):
    job.tables["run"]["memory"] = "1 MiB"
    job.add("x", noise((3, 101, 257), "c8").round(), chunks=[2, 101, 257])
    if path == "out.zarr":
        write(to_zarr(job), 2)
        assert zarr.open_array(job.output / "x").shards == (2, 105, 257), "rounded up to whole portions"
    else:
        assert job.write(2)["datasets"][0]["chunks"] == [2, 101, 257]
        assert job.start(["verify", job.output], None).returncode == 0


def test_a_link_in_place_of_the_unfinished_store_is_not_followed(cpu_job):
    (cpu_job.folder / "papers").mkdir()
    (cpu_job.folder / "papers/thesis").write_text("years of work")
    (cpu_job.folder / "out.zarr.gpuwrite-partial").symlink_to("papers")
    cpu_job.add("a", np.arange(5))
    write(to_zarr(cpu_job), 1)
    assert os.listdir(cpu_job.folder / "papers") == ["thesis"]
