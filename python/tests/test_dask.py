"""Tests of writing dask arrays, and of reading datasets as dask arrays."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpuwrite
import gpuwrite._source
from comparing import opened, same, values

ARRAY = values((41, 37, 23))
CHUNKS = (8, 10, 6)


@pytest.mark.parametrize("most_waiting", [1 << 30, 5000])
def test_blocks_of_any_size_lose_no_update_on_threads(path, most_waiting, monkeypatch):
    monkeypatch.setattr("gpuwrite._dask.storing.MOST_WAITING_BYTES", most_waiting)
    cuts = {
        "aligned": (16, 20, 12),
        "cut": (13, 21, 23),
        "small": (5, 7, 12),
        "uneven": ((1, 0, 40), (30, 7), -1),
    }
    with dask.config.set(num_workers=6):
        for name, blocks in cuts.items():
            gpuwrite.store(da.from_array(ARRAY, blocks), path, name, chunks=CHUNKS, sync=False)
        gpuwrite.store(da.from_array(ARRAY, 14), path, "automatic", sync=False)
        with gpuwrite.File(path, "a", sync=False) as file:
            file["cut"][3, 5:30] = da.from_array(-ARRAY[3, 5:30], 9)
            file["scalar"] = da.ones(5).sum()
    changed = ARRAY.copy()
    changed[3, 5:30] *= -1
    for name in [*cuts, "automatic"]:
        same(opened(path)[name][...], changed if name == "cut" else ARRAY)
    assert opened(path)["scalar"][()] == 5


def test_a_chunk_that_blocks_share_is_written_once(tmp_path):
    for name, blocks in {"whole": -1, "cut": (13, 7, 9)}.items():
        gpuwrite.store(da.from_array(ARRAY, blocks), tmp_path / f"{name}.h5", "a", chunks=CHUNKS, keep_bits=9)
    same(opened(tmp_path / "cut.h5")["a"][...], opened(tmp_path / "whole.h5")["a"][...])
    assert (tmp_path / "cut.h5").stat().st_size < 1.2 * (tmp_path / "whole.h5").stat().st_size


def test_a_second_store_replaces_every_value_and_a_data_array_gives_its_dims(path):
    holed = np.where(np.arange(41)[:, None, None] < 30, 0, ARRAY)
    for array in [ARRAY, holed]:
        labelled = xr.DataArray(da.from_array(array, (13, 21, 23)), dims=("z", "y", "x"))
        gpuwrite.store(labelled, path, "a", chunks=CHUNKS, sync=False)
    same(opened(path)["a"][...], holed)
    assert gpuwrite.File(path)["a"].dims == ("z", "y", "x")


def test_a_failed_store_leaves_the_file_as_it_was(path):
    def failing(block, block_id=None):
        if block_id == (2, 0, 0):
            raise ZeroDivisionError
        return -block

    blocks = da.from_array(ARRAY, (16, -1, -1))
    gpuwrite.store(blocks, path, "a", chunks=CHUNKS)
    with pytest.raises(ZeroDivisionError):
        gpuwrite.store(blocks.map_blocks(failing, dtype="f4"), path, "a")
    with pytest.raises(ValueError, match="dask said"):
        gpuwrite.store(blocks.map_blocks(lambda block: block[1:], dtype="f4"), path, "b")
    with pytest.raises(ValueError, match="unknown"):
        gpuwrite.store(blocks[blocks > 5], path, "c")
    assert list(opened(path)) == ["a"]
    same(opened(path)["a"][...], ARRAY)


@pytest.mark.parametrize("lengths", [(4, 4), (2, 1, 1, 4)])
def test_slow_blocks_of_a_failed_assignment_do_not_land_on_a_later_one(tmp_path, lengths):
    begun, overwritten = threading.Barrier(len(lengths)), threading.Event()

    def slow_or_failing(block, block_id=None):
        begun.wait(60)
        if block_id == (len(lengths) - 1,):
            raise ZeroDivisionError
        overwritten.wait(60)
        return block

    failing = da.ones(8, chunks=(lengths,)).map_blocks(slow_or_failing, meta=np.empty(0))
    with gpuwrite.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", 8, chunks=4)
        with ThreadPoolExecutor(len(lengths)) as pool, dask.config.set(pool=pool):
            with pytest.raises(ZeroDivisionError):
                dataset[:] = failing
            dataset[:] = 2
            overwritten.set()
        assert dataset[:].tolist() == [2] * 8


def test_a_cluster_sends_only_compressed_bytes_and_survives_retries(run):
    run("cluster.py")


@pytest.fixture
def reads(monkeypatch):
    """Returns a list that records the selections which tasks read."""
    found, read = [], gpuwrite._source.Source.read
    monkeypatch.setattr(
        "gpuwrite._source.Source.read", lambda self, axes: found.append(axes) or read(self, axes)
    )
    return found


@pytest.mark.parametrize(("dtype", "fill"), [("i2", 3), ("f8", np.nan), ("f4", None)])
def test_slices_and_sums_of_a_sparse_dataset_are_numpys(tmp_path, dtype, fill):
    random, expected = np.random.default_rng(1), np.full(ARRAY.shape, fill or 0, dtype)
    with gpuwrite.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", ARRAY.shape, dtype, chunks=CHUNKS, fill_value=fill)
        for key in [np.s_[:20, :25, :13], np.s_[40, 36], np.s_[30, 3, 20]]:
            dataset[key] = expected[key] = ARRAY[key].astype(dtype)
        arrays = [dataset.to_dask(), dataset.to_dask((15, 7, -1))]

    def index(length):
        if length and random.random() < 0.2:
            return random.integers(length)
        if random.random() < 0.5:
            return slice(*sorted(random.integers(length + 3, size=2)))
        return slice(None, None, random.choice([1, 2, 11, -1, -3]))

    with dask.config.set(scheduler="sync"):
        for array in arrays * 6:
            wanted = expected
            for _ in range(random.integers(3)):
                key = tuple(map(index, wanted.shape))
                array, wanted = array[key], wanted[key]
            same(np.asarray(array), wanted)
            axes = tuple(np.flatnonzero(random.random(wanted.ndim) < 0.6))
            for add, options in [
                (np.sum, {}),
                (np.nansum, {"axis": axes}),
                (np.sum, {"axis": axes, "keepdims": True}),
            ]:
                np.testing.assert_allclose(
                    add(array, **options).compute(), add(wanted, **options), 1e-5, strict=True
                )
        array = arrays[0].copy()
        same(np.concatenate([array, array + 1])[[50, 2]].compute(), np.stack([expected[9] + 1, expected[2]]))
        array[0] = expected[0] = 1
        same(array[:2].compute(), expected[:2])


def test_62_tib_make_tasks_only_for_what_is_touched_and_stored(path, reads):
    with gpuwrite.File(path, "w") as file:
        shape = (31, 262143, 1048575)
        dataset = file.create_dataset("a", shape, "f8", chunks=(1, 50, 10000), dims=("t", "y", "x"))
        file.write([(dataset, (t, 1000 * t, 20000), t + 1) for t in range(3)])
        direct = dataset.to_dask()
    labelled = xr.open_dataset(path, engine="gpuwrite", chunks={})["a"]
    for array in [direct, labelled]:
        part = array[1, 990:1200, 19_990:20_010]
        assert len(part.__dask_graph__()) < 25
        assert np.argwhere(np.asarray(part)).tolist() == [[10, 10]]
        assert reads == [[1, range(1000, 1050), range(20000, 20010)]]
        reads.clear()
        assert len(array.sum().__dask_graph__()) < 10
        assert array.sum().compute() == 6 and len(reads) == 3
        reads.clear()
    assert labelled.sum(["y", "x"]).values.tolist() == [1, 2, 3] + [0] * 28


def test_blocks_that_are_not_stored_keep_their_shapes_when_dask_fuses_them(tmp_path):
    """In this array, the index of one block equals the shape of another."""
    with gpuwrite.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", (5, 5), "i4", fill_value=7)
        for chunks in [2, (2, 1), ((2, 2, 1), (1, 1, 3)), ((1, 1, 3), (1, 4))]:
            for key in [np.s_[:5, :0], np.s_[:0], np.s_[:, :3], ...]:
                array, expected = dataset.to_dask(chunks)[key], np.full((5, 5), 7, "i4")[key]
                same(array.compute(), expected)
                same(array.sum(0).compute(), expected.sum(0))


def test_arrays_are_read_and_stored_with_query_planning(run):
    run("planning.py")
