"""After `save` and `store`, readers get the values that were given, and the file's others as before."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import gpuwrite
from comparing import opened, same, values

DAYS = np.datetime64("2000-01-01", "ns") + np.arange(4) * np.timedelta64(1, "D")
PACKED = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 260.0, "_FillValue": -32767}


def loaded(path, **options):
    return xr.load_dataset(path, engine="gpuwrite", **options)


def save(path, arrays, **options):
    gpuwrite.save(path, arrays, sync=False, **options)


def test_joined_files_are_not_wrapped_into_the_packing_of_the_first(tmp_path):
    for month, kelvin in enumerate([255.0, 300.0]):
        variable = xr.Variable("t", [kelvin], encoding={**PACKED, "add_offset": kelvin})
        save(tmp_path / f"{month}.nc", xr.Dataset({"T": variable}, {"t": [month]}))
    with xr.open_mfdataset(sorted(tmp_path.glob("?.nc")), engine="gpuwrite") as joined:
        with pytest.raises(ValueError, match=r'"T" .* 300.0 does not fit.*drop_encoding'):
            save(tmp_path / "out.nc", joined)
        assert not (tmp_path / "out.nc").exists()
        save(tmp_path / "out.nc", joined.drop_encoding())
    assert loaded(tmp_path / "out.nc")["T"].values.tolist() == [255, 300]


@pytest.mark.filterwarnings("ignore:saving variable")
@pytest.mark.parametrize(
    ("held", "unheld", "encoding", "message"),
    [
        (292.767, 292.768, PACKED, "does not fit"),
        (227.232, 227.231, PACKED, "does not fit"),
        (227.234, 227.233, PACKED, "read as missing"),
        (np.nan, np.inf, PACKED, "does not fit"),
        (3.0, 2.0, {"dtype": "i1", "scale_factor": 0.5, "missing_value": 4}, "read as missing"),
        (np.nan, 0.0, {"dtype": "i2", "_FillValue": 0}, "read as missing"),
        (np.nan, -2.0, {"dtype": "f8", "_FillValue": -1, "scale_factor": 2.0}, "read as missing"),
        (DAYS[1], DAYS[0], {"dtype": "i8", "units": "days since 2000-01-01", "_FillValue": 0}, "as missing"),
        (1.0, np.nan, {"dtype": "i2", "scale_factor": 0.5}, "needs a _FillValue"),
        (255.0, 256.0, {"dtype": "i1", "_Unsigned": "true", "_FillValue": 0}, "does not fit"),
        (200, -1, {"dtype": "i1", "_Unsigned": "true"}, "does not fit"),
        (32767, 32768, {"dtype": "i2"}, "does not fit"),
        (0, -1, {"dtype": "u8"}, "does not fit"),
        (2.0, 2.4, {"dtype": "i4", "_FillValue": -1}, "does not fit"),
        (np.float32(2**31 - 128), np.float32(2**31), {"dtype": "i4", "_FillValue": -1}, "does not fit"),
        (2.0**100, 1e39, {"dtype": "f4"}, "does not fit"),
        (np.nan, 1e20 + 1e5, {"dtype": "f4", "_FillValue": 1e20}, "read as missing"),
        (DAYS[0], DAYS[1], {"dtype": "i2", "units": "seconds since 2000-01-01"}, "does not fit"),
        (DAYS[0], DAYS[0] + 10**9, {"dtype": "f4", "units": "seconds since 1970-01-01"}, "does not fit"),
        (DAYS[1], DAYS[0] + np.timedelta64("NaT"), {"dtype": "i4", "units": "days since 2000-01-01"}, "NaT"),
    ],
)
def test_an_encoding_holds_a_value_or_is_refused(tmp_path, held, unheld, encoding, message):
    path = tmp_path / "a.nc"
    for prepare in [xr.Dataset.copy, xr.Dataset.chunk]:
        good = xr.Dataset({"a": xr.Variable("x", [held], encoding=encoding)})
        save(path, prepare(good))
        with pytest.raises(ValueError, match=message):
            save(path, prepare(xr.Dataset({"a": xr.Variable("x", [held, unheld], encoding=encoding)})))
        xr.testing.assert_allclose(loaded(path), good, rtol=1e-12)
        assert opened(path)["a"].dtype == encoding["dtype"] and good["a"].encoding == encoding


@pytest.mark.parametrize(
    "encoding", [{}, {"dtype": "i8"}, {"dtype": "f8"}, {"dtype": "i4", "_FillValue": -1}]
)
def test_missing_times_stay_missing(path, encoding):
    dates = np.array(["2000-01-01", "NaT", "2000-03-01T06"], "M8[ns]")
    spans = dates - dates[0]
    dataset = xr.Dataset({name: ("n", it, {}, encoding) for name, it in {"at": dates, "for": spans}.items()})
    save(path, dataset)
    xr.testing.assert_equal(loaded(path), dataset)


def test_a_mark_among_integers_or_encoded_floats_is_meant_as_missing(path):
    variables = {
        "integers": xr.Variable("x", [1, -1], encoding={"dtype": "i2", "_FillValue": -1}),
        "floats": xr.Variable("x", [1.0, -1.0], {"_FillValue": -1}, {"dtype": "f4"}),
    }
    save(path, variables)
    for variable in loaded(path).values():
        same(variable.values, np.float32([1, np.nan]))


def test_options_do_not_contradict_an_encoding(path):
    dataset = xr.Dataset({"a": (("y", "x"), values((2, 2)), {}, {"_FillValue": -1})})
    for options, message in [({"fill_value": 0}, "marks missing"), ({"dims": ("x", "y")}, "transpose")]:
        with pytest.raises(ValueError, match=message):
            save(path, dataset, options={"a": options})


def climate():
    coords = {
        "time": ("time", DAYS[:3], {"bounds": "time_bnds"}, {"units": "days since 1850-01-01"}),
        "x": ("x", [0.1, 0.2], {"units": "m"}, {"dtype": "f4"}),
        "lat": ("x", [40.0, 41.0]),
        "height": 2.0,
    }
    variables = {
        "time_bnds": (("time", "nv"), np.stack([DAYS[:3], DAYS[1:]], 1)),
        "T": (("time", "x"), values((3, 2)), {"grid_mapping": "crs"}),
        "crs": ((), 0, {"earth_radius": 6371e3}),
    }
    return xr.Dataset(variables, coords)


@pytest.mark.filterwarnings("ignore:Variable.*has datetime type and a bounds variable")
def test_a_variable_is_added_on_the_same_coordinates_however_they_are_encoded(path):
    save(path, climate())
    before, raw = loaded(path), loaded(path, decode_cf=False)
    hourly = climate().rename(T="c")
    hourly["time"].encoding = {"units": "hours since 1999-01-01", "dtype": "f8", "calendar": "standard"}
    for added in [
        xr.Dataset({"a": ("time", [4.0, 5, 6])}, {"time": DAYS[:3]}),
        climate().rename(T="b").drop_encoding().chunk(),
        hourly,
        {"x": np.array([0.1, 0.2]), "d": [1]},
    ]:
        save(path, added, mode="a")
    gpuwrite.store(climate()["T"].drop_encoding().chunk(), path, "e", sync=False)
    after = loaded(path, decode_cf=False)
    for name, variable in raw.variables.items():
        xr.testing.assert_identical(after.variables[name], variable)
    for name in "bce":
        xr.testing.assert_equal(loaded(path)[name], before["T"])


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.assign_coords(time=DAYS[1:]),
        lambda data: data.assign_coords(time=[54786, 54787, 54788]).assign_coords(x=[0.2, 0.1]),
        lambda data: data.assign_coords(
            time=("time", [54786, 54787, 54788], {"units": "days since 1900-1-1"})
        ),
        lambda data: data.assign_coords(x=data["x"].assign_attrs(units="km")),
        lambda data: data.assign_coords(lat=data["lat"] + 1),
        lambda data: data.assign_coords(height=10.0),
        lambda data: data.assign(crs=data["crs"].assign_attrs(earth_radius=1.0)),
        lambda data: data.assign(time_bnds=data["time_bnds"] + np.timedelta64(1, "D")),
        lambda data: {"time": [1, 2, 3]},
    ],
)
def test_no_coordinate_changes_under_the_variables_that_remain(path, change):
    save(path, climate())
    before = loaded(path, decode_cf=False)
    with pytest.raises(ValueError, match="depends on that"):
        save(path, change(climate().rename(T="rain")), mode="a")
    xr.testing.assert_identical(loaded(path, decode_cf=False), before)


def test_coordinates_are_replaced_with_all_their_variables(path):
    save(path, climate())
    later = climate().assign_coords(height=10.0, lat=("x", [1.0, 2.0]))
    later["time"].encoding["units"] = "hours since 2000-01-01"
    save(path, later, mode="a")
    xr.testing.assert_allclose(loaded(path), later)


@pytest.mark.parametrize(
    "old",
    [xr.Variable("x", DAYS[:2], encoding={"dtype": "f8"}), xr.Variable("x", [1.0, 2], {}, {"_FillValue": 0})],
)
def test_plain_numbers_are_not_left_to_be_read_as_dates_or_as_missing(path, old):
    save(path, {"a": old})
    new = xr.DataArray([0.0, 6], dims="x")
    with pytest.raises(ValueError, match=r"units|fill value"):
        save(path, {"a": new}, mode="a")
    with pytest.raises(ValueError, match=r"units|_FillValue"):
        gpuwrite.store(new.chunk(), path, "a")
    same(loaded(path)["a"].values, old.values)


def test_bounds_that_are_added_take_the_units_of_the_files_time(path):
    save(path, climate().drop_vars("time_bnds").drop_attrs())
    added = climate()[["time_bnds"]]
    added["time"].encoding["units"] = "hours since 2000-01-01"
    save(path, added, mode="a")
    xr.testing.assert_equal(loaded(path)["time_bnds"], added["time_bnds"])
    assert opened(path)["time_bnds"][0].tolist() == [54786, 54787]


def test_coordinates_that_no_variable_names_stay_coordinates(path):
    save(path, xr.Dataset(coords={"a": ("x", [1])}))
    save(path, xr.Dataset(coords={"b": ("y", [2])}), mode="a")
    assert set(loaded(path).coords) == {"a", "b"}


@pytest.mark.parametrize("name", ["T", "group/T"])
def test_a_stored_data_array_comes_back_whole(path, name):
    array = climate()["T"].assign_coords(x=[1.5, 2.5])
    array.attrs, array.encoding = {"units": "K"}, {**PACKED, "add_offset": 50.0, "scale_factor": 0.01}
    group = name.rpartition("/")[0]
    gpuwrite.store(array.chunk(time=2), path, name, attrs={"run": 7})
    found = loaded(path, group=group)["T"]
    xr.testing.assert_allclose(found, array, atol=0.005)
    assert found.attrs == {"units": "K", "run": 7} and opened(path)[name].dtype == "i2"

    raw = loaded(path, group=group, decode_cf=False)["T"]
    gpuwrite.store(raw.chunk(), path, f"{name}_raw")
    gpuwrite.store(found.T.chunk(), path, f"{name}_rounded", dims=array.dims, keep_bits=20)
    gpuwrite.store(array.chunk(), path, "below/T")
    gpuwrite.store(array.drop_vars("lat").chunk(), path, "renamed", dims=("t", "column"))
    xr.testing.assert_equal(loaded(path, group=group)["T_raw"], found)
    xr.testing.assert_allclose(loaded(path, group=group)["T_rounded"], found)
    xr.testing.assert_equal(loaded(path, group="below")["T"], found)
    xr.testing.assert_equal(
        loaded(path)["renamed"].drop_vars("lat", errors="ignore"),
        found.drop_vars("lat").rename(time="t", x="column"),
    )
    with pytest.raises(ValueError, match="depends on that"):
        gpuwrite.store(array.assign_coords(x=[2.5, 1.5]).chunk(), path, f"{name}_flipped")


def test_a_file_wide_bound_spares_a_lazy_axis_but_not_a_lazy_signal(path):
    axis, signal = 1.7e9 + np.arange(2000) / 1000, values(2000, "f8")
    save(path, {"a": da.from_array(axis, 300), "b": da.from_array(signal, 300)}, keep_bits=4)
    same(opened(path)["a"][:], axis)
    assert 2**-7 < abs(opened(path)["b"][:] / signal - 1).max() <= 2**-5


def test_an_exact_file_is_not_rounded(path):
    array = values((9, 9))
    with pytest.raises(ValueError, match="exact"):
        save(path, {"a": array}, options={"a": {"keep_bits": 4}}, exact=True)
    save(path, {"a": array, "b": array}, keep_bits=4, options={"a": {"exact": True}})
    assert [(opened(path)[name][...] == array).all() for name in "ab"] == [True, False]


@pytest.mark.parametrize("name", ["s.zarr/group", "s.zarr/old/group", "s.zarr.zip"])
def test_a_name_that_promises_zarr_never_gets_hdf5(tmp_path, name):
    save(tmp_path / "s.zarr", {"old/a": [1]})
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ValueError, match=r"[Zz]arr store|no zip"):
        save(tmp_path / name, {"b": [2]})
    with pytest.raises(ValueError, match=r"[Zz]arr store|no zip"):
        gpuwrite.store(da.ones(2), tmp_path / name, "b")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("given", "stored"), [("f8", "f8"), ("f4", "f4"), ("f8", "f4")])
def test_floats_may_hold_their_fill_value(path, given, stored):
    array = xr.DataArray(np.array([1, np.nan], given), dims="x").fillna(-999.9)
    array.encoding = {"_FillValue": -999.9, "dtype": stored}
    save(path, {"eager": array, "lazy": array.chunk(1)})
    for variable in loaded(path).values():
        same(variable.values, np.array([1, np.nan], stored))


@pytest.mark.parametrize("earlier", [{"keep_bits": 3}, {"abs_error": 0.1}])
@pytest.mark.parametrize("later", [{"exact": True}, {"keep_bits": 20}])
def test_a_copied_record_of_rounding_rounds_nothing(path, earlier, later):
    save(path, {"T": xr.DataArray(values((4, 4)), dims=("y", "x"))}, **earlier)
    copy = loaded(path)
    copy["T"].values = np.full((4, 4), 0.123456, "f4")
    save(path, copy, **later)
    before = opened(path)["T"][...]
    assert abs(before - 0.123456).max() < 1e-6
    with gpuwrite.File(path, "a", sync=False) as file:
        # The library ignores a record of rounding that a later job sets, as it ignores a copied one.
        file["T"].attrs["quantization_nsb"] = 2
        file["T"][0, 0] = 1
    same(opened(path)["T"][1:], before[1:])
    save(path, copy, mode="a", **later)
    same(opened(path)["T"][...], before)


@pytest.mark.parametrize(
    "naming",
    [
        {"formula_terms": "ps: other"},
        {"cell_measures": "area: /other"},
        {"node_coordinates": "other"},
        {"grid_mapping": "other: x"},
    ],
)
def test_no_variable_changes_that_another_one_names(path, naming):
    save(path, {"T": xr.Variable("x", [1.0, 2], naming), "other": xr.Variable("x", [3.0, 4])})
    with pytest.raises(ValueError, match="depends on that"):
        save(path, {"other": xr.Variable("x", [5.0, 6])}, mode="a")
    assert opened(path)["other"][:].tolist() == [3, 4]


def test_a_kept_coordinate_gains_no_other_meaning(path):
    def on(name, **attributes):
        return xr.Dataset({name: ("x", [1.0, 2])}, {"x": ("x", [3.0, 4], attributes)})

    save(path, on("a"))
    with pytest.raises(ValueError, match="no units attribute"):
        save(path, on("b", units="km"), mode="a")
    save(path, on("b", valid_max=3.5, long_name="distance"), mode="a")
    assert loaded(path)["x"].attrs == {"long_name": "distance"}


def test_an_old_valid_range_is_not_left_over_new_values(path):
    save(path, {"a": xr.Variable("x", [1.0, 2], {"valid_max": 3.0})})
    for new in [xr.Variable("x", [5.0, 6]), np.array([5.0, 6])]:
        with pytest.raises(ValueError, match="valid_max"):
            save(path, {"a": new}, mode="a")
    save(path, {"a": xr.Variable("x", [5.0, 6], {"valid_max": 7.0})}, mode="a")
    assert loaded(path)["a"].attrs == {"valid_max": 7}
