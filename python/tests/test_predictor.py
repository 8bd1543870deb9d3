"""The keywords `rel_error` and `predictor`, in every call that takes them."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpuwrite
from comparing import same

SHARE = 1e-3
BOTH = {"rel_error": SHARE, "predictor": True}
DIMS = ("z", "y", "x")
# The amplitude grows along the first axis, so no block has the range of the whole field.
FIELD = (np.sin(np.indices((41, 37, 23)) / 9).sum(axis=0) * np.arange(1, 42)[:, None, None]).astype("f4")


def read(path, name):
    with gpuwrite.File(path) as file:
        return file[name][...]


def check_bound(found, exact):
    """Checks that the bound holds, and that rounding has made use of it."""
    bound = SHARE * (np.nanmax(exact).astype("f8") - np.nanmin(exact))
    same(np.isnan(found), np.isnan(exact))
    assert bound / 8 < np.nanmax(abs(found - exact.astype("f8"))) <= bound


def stored_bytes(dataset):
    return sum(chunk.stored_bytes for chunk in dataset.stored_chunks())


def test_fixed_datasets_steps_and_particles(path):
    rows = FIELD.reshape(-1, 23)
    with gpuwrite.File(path, "w", sync=False) as file:
        file.create_dataset("plain", data=FIELD, rel_error=SHARE)
        file.create_dataset("predicted", data=FIELD, **BOTH)
        file.create_dataset("lossless", data=FIELD, predictor=True)
        file.create_dataset("flags", data=FIELD > 0, predictor=True)
        file.create_dataset("u", FIELD.shape, kind="steps", **BOTH)
        file.create_dataset("p", (0, 23), kind="particles", **BOTH)
        with file.step(0):
            file.write({"u": FIELD, "p": rows})
    # A later job has another range, and need not define the datasets again.
    with gpuwrite.File(path, "a", sync=False) as file, file.step(1):
        file.write({"u": FIELD / 300, "p": rows / 300})

    with gpuwrite.File(path) as file:
        check_bound(file["plain"][...], FIELD)
        check_bound(file["predicted"][...], FIELD)
        assert stored_bytes(file["predicted"]) < stored_bytes(file["plain"]) / 1.5
        same(file["lossless"][...], FIELD)
        same(file["flags"][...], FIELD > 0)
        for step, divisor in enumerate([1, 300]):
            check_bound(file["u"][step], FIELD / divisor)
            check_bound(file["p"][file["p"].rows(step)], rows / divisor)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rel_error": SHARE, "abs_error": 1}, "abs_error or rel_error, not both"),
        ({"rel_error": SHARE, "keep_bits": 5}, "keep_bits or rel_error, not both"),
        ({"rel_error": 0}, "rel_error"),
        ({"rel_error": 1}, "rel_error"),
        ({"predictor": True, "codec": "zstd"}, "deflate"),
    ],
)
def test_what_cannot_hold_is_refused(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        gpuwrite.save(tmp_path / "a.h5", {"a": FIELD}, **options)
    with pytest.raises(ValueError, match=words):
        gpuwrite.store(da.from_array(FIELD), tmp_path / "a.h5", "a", **options)
    assert not list(tmp_path.iterdir())


def test_an_arrays_own_codec_or_predictor_overrides_the_files(tmp_path):
    arrays, sizes = {"a": FIELD, "b": FIELD}, []
    for shared, own in [({"predictor": True}, {"codec": "none"}), ({"codec": "none"}, {"predictor": True})]:
        gpuwrite.save(tmp_path / "a.h5", arrays, options={"b": own}, sync=False, **shared)
        with gpuwrite.File(tmp_path / "a.h5") as file:
            sizes.append([stored_bytes(file[name]) for name in arrays])
    assert sizes[0] == sizes[1][::-1]
    assert sizes[0][0] < FIELD.nbytes <= sizes[0][1]


@pytest.mark.parametrize("predictor", [False, True])
def test_values_depend_neither_on_dasks_blocks_nor_on_its_scheduler(path, predictor):
    # The first block has no value that counts, and neither the fill value nor infinity widens the range.
    field = FIELD.copy()
    field[:13], field[20, 5], field[30, 1, 1] = np.nan, 1e30, np.inf
    options = {"rel_error": SHARE, "predictor": predictor, "fill_value": 1e30, "chunks": (8, 10, 6)}
    gpuwrite.save(path, {"eager": field}, options={"eager": options}, sync=False)
    eager, counts = read(path, "eager"), field < 1e30
    check_bound(eager[counts], field[counts])
    same(eager[~counts], field[~counts])

    cuts = [("sync", (16, 20, 12)), ("threads", (13, 21, 23)), ("threads", ((1, 0, 40), (30, 7), -1))]
    for index, (scheduler, blocks) in enumerate(cuts):
        with dask.config.set(scheduler=scheduler):
            gpuwrite.store(da.from_array(field, blocks), path, f"lazy{index}", sync=False, **options)
        same(read(path, f"lazy{index}"), eager)


def test_a_lazy_array_is_computed_twice_only_for_a_relative_bound(tmp_path):
    calls = []
    blocks = da.from_array(FIELD, (16, -1, -1))
    counted = blocks.map_blocks(lambda block: calls.append(1) or block, meta=blocks._meta)
    for name, options, passes in [("a", {"abs_error": 0.1, "predictor": True}, 1), ("b", BOTH, 2)]:
        calls.clear()
        gpuwrite.store(counted, tmp_path / "a.h5", name, sync=False, **options)
        assert len(calls) == passes * blocks.npartitions


def test_the_range_of_a_lazy_array_does_not_outlast_its_assignment(path):
    def failing_when_stored(block):
        if next(calls, None) is None:
            raise ZeroDivisionError
        return block

    lazy = da.from_array(FIELD, 13)
    calls = iter(range(lazy.npartitions))
    with gpuwrite.File(path, "w", sync=False) as file:
        a = file.create_dataset("a", data=lazy, **BOTH)
        a[...] = FIELD / 100
        check_bound(a[...], FIELD / 100)
        with pytest.raises(ZeroDivisionError):
            a[...] = lazy.map_blocks(failing_when_stored, meta=lazy._meta)
        a[...] = lazy / 5000
        check_bound(a[...], FIELD / 5000)

        u = file.create_dataset("u", FIELD.shape, kind="steps", **BOTH)
        for time, divisor in enumerate([1, 5000]):
            with file.step(time) as step:
                u[step] = lazy / divisor
        same(u[1], a[...])

    gpuwrite.store(lazy / 70, path, "a", sync=False, **BOTH)
    check_bound(read(path, "a"), FIELD / 70)


def test_a_lazy_dataset_is_saved_as_one_in_memory_is(path):
    # The series is longer than the sample by which an axis is recognised, and its range lies beyond that.
    series = np.sin(np.arange(90000) / 50) * np.linspace(1, 30, 90000) ** 2
    limited = np.where(FIELD > 100, 1e6, FIELD)
    variables = {
        "T": (DIMS, FIELD),
        "limited": (DIMS, limited, {"valid_max": np.float32(100)}),
        "constant": (DIMS, np.full_like(FIELD, np.pi)),
        "empty": (DIMS, np.full_like(FIELD, np.nan)),
        "series": ("n", series),
        "rising": ("n", np.arange(90000) / 7),
    }
    dataset = xr.Dataset(variables, {"x": np.arange(23) / 7})
    gpuwrite.save(path, dataset, sync=False, **BOTH)
    eager = {name: read(path, name) for name in dataset.variables}
    check_bound(eager["T"], FIELD)
    check_bound(eager["series"], series)
    check_bound(eager["limited"][FIELD <= 100], FIELD[FIELD <= 100])
    for name in ["constant", "empty", "rising", "x"]:
        same(eager[name], dataset[name].values)

    gpuwrite.save(path, dataset.chunk(z=13, y=21, n=25000), sync=False, **BOTH)
    for name, values in eager.items():
        same(read(path, name), values)


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("again", [{}, {"rel_error": SHARE}, BOTH])
def test_saving_what_xarray_has_opened_records_a_bound_that_holds(tmp_path, chunks, again):
    gpuwrite.save(tmp_path / "a.h5", xr.Dataset({"T": (DIMS, FIELD)}), sync=False, **BOTH)
    with xr.open_dataset(tmp_path / "a.h5", engine="gpuwrite", chunks=chunks) as dataset:
        gpuwrite.save(tmp_path / "b.h5", dataset, sync=False, **again)
    with gpuwrite.File(tmp_path / "b.h5") as file:
        found, recorded = file["T"][...], file["T"].attrs["quantization_maximum_error_of_range"]
    assert abs(found - FIELD.astype("f8")).max() <= recorded * np.ptp(FIELD.astype("f8"))
    assert recorded == pytest.approx(2 * SHARE if again else SHARE, rel=0.01)
    if not again:
        same(found, read(tmp_path / "a.h5", "T"))


def test_a_relative_bound_unpacks_a_data_array(tmp_path):
    array = xr.DataArray(da.from_array(FIELD, 20), dims=DIMS)
    array.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    gpuwrite.store(array, tmp_path / "a.h5", "a", sync=False, rel_error=SHARE)
    check_bound(read(tmp_path / "a.h5", "a"), FIELD)


def test_other_packages_read_what_save_has_written(tmp_path, run):
    field = np.where(FIELD > 100, np.nan, FIELD)
    dataset = xr.Dataset({"T": (DIMS, field)}, {"x": np.arange(23) / 7})
    for name in ["predicted.nc", "predicted.zarr"]:
        gpuwrite.save(tmp_path / name, dataset, sync=False, **BOTH)
    own = read(tmp_path / "predicted.nc", "T")
    check_bound(own, field)
    run("stock_readers.py")
    with np.load(tmp_path / "read.npz") as found:
        assert len(found) == 6
        for values in found.values():
            same(values, own)
