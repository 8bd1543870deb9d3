"""Readers get the values that the caller has assigned, or else the assignment is refused."""

import itertools

import numpy as np
import pytest
import xarray as xr

import gpuwrite
from comparing import opened, same, values

CUBE = xr.DataArray(values((3, 3, 3)), dims=("z", "y", "x"))
PACKING = {"scale_factor": 0.01, "add_offset": 280.0}


@pytest.fixture
def file(tmp_path):
    with gpuwrite.File(tmp_path / "a.nc", "w", sync=False) as file:
        yield file


def test_labelled_axes_go_where_the_dataset_has_them(file):
    ways = {
        "assigned": lambda name, array: file[name].write(array),
        "variable": lambda name, array: file[name].write(array.variable),
        "lazy": lambda name, array: file[name].write(array.chunk(2)),
        "batched": lambda name, array: file.write({name: array}),
    }
    for number, (order, way) in enumerate(itertools.product(itertools.permutations(CUBE.dims), ways)):
        file.create_dataset(f"a{number}", CUBE.shape, dims=CUBE.dims)
        ways[way](f"a{number}", CUBE.transpose(*order))
        same(file[f"a{number}"][...], CUBE.values)
    same(file.create_dataset("made", data=CUBE.T, dims=CUBE.dims)[...], CUBE.values)
    same(file.create_dataset("lazily", data=CUBE.T.chunk(2), dims=CUBE.dims)[...], CUBE.values)


def test_a_selection_is_matched_and_broadcast_by_name(file):
    dataset = file.create_dataset("a", data=np.zeros_like(CUBE.values), dims=CUBE.dims)
    dataset[:, 1] = CUBE[:, 1].T
    same(dataset[:, 1], CUBE.values[:, 1])
    dataset[...] = CUBE[:, 0, 0]
    same(dataset[...], CUBE[:, 0, 0].broadcast_like(CUBE).values)
    # Names that the dataset does not know say nothing of the order.
    dataset[...] = CUBE.rename(z="level", x="column")
    with pytest.raises(ValueError, match="rename or transpose"):
        dataset[...] = CUBE.rename(z="level").T.transpose("x", "level", "y")
    same(dataset[...], CUBE.values)


def test_steps_and_particles_are_matched_by_name(file):
    field = file.create_dataset("u", (3, 3), kind="steps", dims=("y", "x"))
    rows = file.create_dataset("p", (0, 3), kind="particles", dims=("n", "x"))
    with file.step(0) as step:
        field[step] = CUBE[0].T
        rows.append(CUBE[0].rename(y="n").T)
    same(field[0], CUBE.values[0])
    same(rows[...], CUBE.values[0])


@pytest.mark.parametrize("stored", ["i2", "f4"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_decoded_values_are_packed(path, stored, is_lazy):
    kelvin = xr.DataArray([280.0, 291.5, np.nan], dims="x")
    with gpuwrite.File(path, "w", sync=False) as file:
        dataset = file.create_dataset("t", 3, stored, dims=["x"], fill_value=-999)
        dataset.attrs.update(PACKING)
        dataset[:] = kelvin.chunk(2) if is_lazy else kelvin
        with pytest.raises(ValueError, match="read as missing"):
            dataset[:1] = xr.DataArray([270.01], dims="x")
    assert opened(path)["t"][:].tolist() == [0, 1150, -999]
    xr.testing.assert_allclose(xr.load_dataset(path, engine="gpuwrite")["t"].astype("f8"), kelvin)


def test_values_of_doubtful_meaning_are_refused(file):
    packed = file.create_dataset("t", data=np.int16([1, 2]))
    packed.attrs.update(PACKING)
    plain = file.create_dataset("plain", data=np.int16([1, 2]))
    plain.attrs["units"] = "days since 1850-01-01"
    numbers = xr.DataArray(np.int16([280, 281]))
    for dataset, array, message in [
        (packed, 280.0, "is packed"),
        (packed, np.array([280.0, 281.0]), "is packed"),
        (packed, numbers, "is packed"),
        (packed, numbers * 3.0, "does not fit"),
        (packed, numbers * np.nan, "needs a _FillValue"),
        (packed, numbers.assign_attrs(PACKING, scale_factor=0.1), "scale_factor"),
        (plain, numbers.assign_attrs(PACKING), "scale_factor"),
        (plain, numbers.assign_attrs(_FillValue=280), "marks missing values"),
        (plain, numbers.assign_attrs(units="days since 2000-01-01"), "units"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataset[:] = array
        assert dataset[:].tolist() == [1, 2]
    for stored in [numbers.assign_attrs(PACKING), packed[:] + 1, [7, 8]]:
        packed[:] = stored
        assert packed[:].tolist() == np.asarray(stored).tolist()


def test_a_dataset_made_from_encoded_values_decodes_as_they_do(path):
    raw = xr.DataArray(np.int16([100, -1]), dims="x", attrs={**PACKING, "_FillValue": -1})
    with gpuwrite.File(path, "w", sync=False) as file:
        file["eager"], file["lazy"] = raw, raw.chunk(1)
    for variable in xr.load_dataset(path, engine="gpuwrite").values():
        same(variable.values, np.array([281, np.nan]))


def test_listed_masked_arrays_are_written_as_one_masked_array(file):
    class Lender:
        def __array__(self, dtype=None, copy=None):
            return whole

    whole = np.ma.masked_equal(np.arange(12).reshape(2, 2, 3) % 5, 4)
    nested = [[list(row) for row in plane] for plane in whole]
    mixed = [whole[0], (whole[1, 0].data.tolist(), whole[1, 1])]
    for number, given in enumerate([list(whole), tuple(map(list, whole)), nested, mixed, Lender()]):
        same(file.create_dataset(f"a{number}", data=given, fill_value=-1)[...], whole.filled(-1))
        floats = file.create_dataset(f"f{number}", whole.shape, "f4", fill_value=np.nan)
        floats[...] = given
        same(floats[...], whole.astype("f4").filled(np.nan))
        with pytest.raises(ValueError, match="fill_value"):
            file.create_dataset("unmarked", data=given)
    large = file.create_dataset("large", 2, "u8", fill_value=0)
    large[:] = [2**63 + 1, np.ma.masked]
    assert large[:].tolist() == [2**63 + 1, 0]


@pytest.mark.parametrize("stored", ["i2", "f4"])
def test_plain_numbers_reach_a_packed_dataset_only_as_stored_ones(file, stored):
    dataset = file.create_dataset("t", data=np.array([1, 2], stored))
    dataset.attrs.update(PACKING)
    lazy = xr.DataArray(np.float32([280, 281])).chunk(1).data
    for doubtful in [280, 280.0, np.float32([280, 281]), lazy]:
        with pytest.raises(ValueError, match=r"is packed.*Stored"):
            dataset[:] = doubtful
    assert dataset[:].tolist() == [1, 2]
    for numbers, expected in [(7, [7, 7]), (dataset[:] + 1, [2, 3]), (lazy, [280, 281])]:
        dataset[:] = gpuwrite.Stored(numbers)
        assert dataset[:].tolist() == expected
    dataset[:] = [xr.DataArray(280.0), xr.DataArray(281.0)]
    assert dataset[:].tolist() == [0, 100]


def test_packed_floats_are_saved_stored_and_made_into_datasets(path):
    raw = xr.DataArray(np.float32([0, 100]), dims="x", attrs=PACKING)
    arrays = {"a": raw, "b": raw.chunk(1), "scalar": raw.chunk(1)[1]}
    gpuwrite.save(path, arrays, keep_bits=3, sync=False)
    gpuwrite.store(raw.chunk(1).data, path, "c", attrs=PACKING, dims=["x"], sync=False)
    with gpuwrite.File(path, "a", sync=False) as file:
        file.create_dataset("d", data=raw.chunk(1), dims=["x"])
    found = xr.load_dataset(path, engine="gpuwrite")
    assert [found[name].values.tolist() for name in "abcd"] == [[280, 281]] * 4 and found["scalar"] == 281


def test_a_dataset_without_dims_keeps_the_order_of_its_data(file):
    for name, array in {"named": CUBE, "unnamed": xr.DataArray(CUBE.values)}.items():
        dataset = file.create_dataset(name, data=array)
        dataset[...] = array.T
        dataset[1] = array[1].T
        same(dataset[...], CUBE.values)
    # Other datasets may still use the names of the data's dimensions.
    file["x"] = xr.DataArray([[1, 2]], dims=("x", "y"))
    assert file["x"].shape == (1, 2)


def test_listed_arrays_are_matched_by_name(file):
    planes = [CUBE[0], CUBE[1].T, CUBE[2].values]
    for name, options in {"named": {"dims": CUBE.dims}, "unnamed": {}}.items():
        dataset = file.create_dataset(name, data=planes, **options)
        same(dataset[...], CUBE.values)
        dataset[:1] = [CUBE[0].T]
        dataset[1:] = (CUBE[1].T, CUBE[2])
        same(dataset[...], CUBE.values)


@pytest.mark.parametrize("name", ["valid_max", "valid_range", "flag_values", "MissingValue"])
def test_rounding_honours_the_attributes_of_the_data(file, name):
    attributes = {name: np.float32([0, 31.9] if name == "valid_range" else 31.9)}
    array = xr.DataArray(np.float32([31.9, 1.01]), attrs=attributes)
    same(file.create_dataset("a", data=array, keep_bits=3)[:], np.float32([31.9, 1]))


def test_dates_without_a_calendar_are_in_the_standard_one(file):
    days = xr.DataArray([59.0], attrs={"units": "days since 2000-01-01"})
    dataset = file.create_dataset("t", data=days)
    for same_calendar in ["gregorian", "proleptic_gregorian"]:
        dataset[:] = days.assign_attrs(calendar=same_calendar)
    with pytest.raises(ValueError, match="calendar"):
        dataset[:] = days.assign_attrs(calendar="360_day")
    dataset.attrs["calendar"] = "360_day"
    with pytest.raises(ValueError, match="calendar"):
        dataset[:] = days
