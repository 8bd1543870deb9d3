"""`gpuwrite.filter` and the Zarr codec give other packages the predictor."""

import json
import os
from unittest import mock

import h5py
import numpy as np
import pytest
import zarr

from gpuwrite._zarr_codec import PredictorCodec

CODEC = {"name": "gpuwrite.predictor", "configuration": {"version": 1}}
FIELD = np.sin(np.indices((20, 30, 40)) / 9).sum(axis=0) * 20 + 60


# pytest imports zarr before the package is on the path, so in this process zarr has missed the entry point.
zarr.registry.register_codec(CODEC["name"], PredictorCodec)


@pytest.fixture
def options():
    """Imports the module, and keeps its variable from the processes of later tests."""
    with mock.patch.dict(os.environ):
        import gpuwrite.filter

    return gpuwrite.filter.options


@pytest.mark.parametrize(
    "order",
    ["gpuwrite.filter netCDF4 h5py", "h5py gpuwrite.filter netCDF4", "netCDF4 h5netcdf gpuwrite.filter"],
)
def test_the_import_serves_each_package_in_any_order(tmp_path, run, options, order):
    with h5py.File(tmp_path / "predicted.nc", "w", track_order=True) as file:
        file.create_dataset("T", data=np.arange(1000), **options([1000], int)).make_scale()
    assert run("filtering.py", *order.split()).split() == ["499500", "499501", "499502"]


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", ">f4", "f8", "c16"])
def test_h5py_and_zarr_store_the_same_bytes(tmp_path, options, dtype):
    values = (FIELD > 60 if dtype == "?" else FIELD).astype(dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("T", data=values, **options(values.shape, dtype, fillvalue=values.flat[9]))
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["T"][:].tobytes() == values.tobytes()
        skipped, chunk = file["T"].id.read_direct_chunk((0, 0, 0))
    assert not skipped

    store = tmp_path / "a.zarr"
    settings = {"chunks": values.shape, "fill_value": values.flat[9], "compressors": None}
    zarr.create_array(store, data=values, serializer=CODEC, **settings)
    assert np.array_equal(zarr.open(store)[:], values)
    # Zarr's elements are always little-endian.
    assert ((store / "c/0/0/0").read_bytes() == chunk) == (dtype != ">f4")


@pytest.mark.parametrize(
    ("shape", "chunks"), [((512,) * 3, (64,) * 3), ((3, 1000, 1000), (3, 250, 250)), ((0, 3), (64, 3))]
)
def test_automatic_chunks_are_near_cubes(options, shape, chunks):
    assert options(shape, "f4")["chunks"] == chunks


@pytest.mark.parametrize("dtype", ["S17", object, "T"])
def test_a_type_that_the_format_cannot_hold_is_refused(options, dtype):
    with pytest.raises(TypeError, match="from 1 to 16 bytes"):
        options([9], dtype)


def test_zarr_rewrites_part_of_a_shard_and_keeps_the_hint(tmp_path):
    codec = {**CODEC, "configuration": {"version": 1, "lattice": -629}}
    values = (np.rint(FIELD / (75 / 1024)) * (75 / 1024)).astype("f4")
    settings = {"chunks": (16, 16, 16), "shards": (32, 32, 32), "compressors": None}
    zarr.create_array(tmp_path, data=values, serializer=codec, **settings)
    values[3:18, 5] = zarr.open(tmp_path)[3:18, 5] = np.pi
    assert np.array_equal(zarr.open(tmp_path)[1:, ::7], values[1:, ::7])
    [sharding] = json.loads((tmp_path / "zarr.json").read_text())["codecs"]
    assert sharding["configuration"]["codecs"] == [codec]
    assert sum(path.stat().st_size for path in tmp_path.glob("c/*/*/*")) < values.nbytes / 4


def test_zarr_finds_the_codec_by_itself(tmp_path, run):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(1000), serializer=CODEC, compressors=None)
    assert run("zarr_alone.py", "a.zarr").split() == ["499500"]


def test_zarr_reports_a_damaged_chunk_and_a_newer_version(tmp_path):
    zarr.create_array(tmp_path, data=FIELD, chunks=FIELD.shape, serializer=CODEC, compressors=None)
    chunk = bytearray((tmp_path / "c/0/0/0").read_bytes())
    chunk[-1] ^= 1
    (tmp_path / "c/0/0/0").write_bytes(chunk)
    with pytest.raises(ValueError, match="its checksum is wrong"):
        zarr.open(tmp_path)[:]

    metadata = tmp_path / "zarr.json"
    metadata.write_text(metadata.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match=r"reads version 1 of gpuwrite\.predictor, not 2"):
        zarr.open_array(tmp_path)
