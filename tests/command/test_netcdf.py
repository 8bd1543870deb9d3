"""Our files in ncdump, netCDF4 and xarray. Jobs make the C interface's calls: see trial/script.py."""

import shutil
import subprocess
import warnings
from dataclasses import replace

import h5py
import numpy as np
import pytest
from trial.contents import FIXED, PARTICLES, STEPS, exactly, read
from trial.programs import play
from trial.readers import check_scales, netcdf_dims
from trial.script import File, Script

from launching import ROOT
from reference import REALS, noise

ENGINES = ["netcdf4", "h5netcdf"]


def open_groups(path, engine):
    import xarray

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        groups = xarray.open_groups(path, engine=engine)
    for group in groups.values():
        group.load().close()
    return groups


def dims_in_every_reader(file):
    """Checks all values, and that the readers agree."""
    found = read(file.path, {})
    exactly(found, [file.now])
    check_scales(file.path)
    dims = netcdf_dims(file.path, found)
    for engine in ENGINES:
        seen = {
            f"{place}/{name}".strip("/"): variable
            for place, group in open_groups(file.path, engine).items()
            for name, variable in group.variables.items()
        }
        assert {name: variable.dims for name, variable in seen.items()} == dims
        for name, variable in seen.items():
            np.testing.assert_array_equal(variable, found[name], name)
    return {name: " ".join(names) for name, names in dims.items()}


def ncdump(path, *flags):
    if not shutil.which("ncdump"):
        pytest.skip("needs ncdump")
    text = subprocess.run(["ncdump", *flags, path], check=True, capture_output=True, text=True).stdout
    return [line.strip() for line in text.splitlines()]


def add(file, name, kind, shape, dims="", **more):
    chunks = [4 if axis == 0 and kind == PARTICLES else 3 for axis in range(len(shape))]
    file.define(name, kind, "f4", shape, chunks, dims=tuple(dims.split()), **more)
    if kind == FIXED and 0 not in shape:
        file.write(name)


def test_dimensions_and_coordinates_in_any_order_over_three_jobs(cpu_job):
    file = File(Script(3), cpu_job.output)
    add(file, "z", FIXED, (2,), "z")
    add(file, "w", FIXED, (6,))
    add(file, "T", STEPS, (2, 5, 7), "z y x", keep_bits=4)
    add(file, "y", FIXED, (5,))
    add(file, "g/h/u", STEPS, (6, 7), "w x")
    add(file, "g/own", FIXED, (3,), "k")
    add(file, "other/own", FIXED, (4,), "k")
    add(file, "square", FIXED, (7, 7))
    add(file, "later", STEPS, (7,))
    add(file, "energy", STEPS, ())
    add(file, "scalar", FIXED, ())
    add(file, "empty", FIXED, (0, 2))
    add(file, "g/position", PARTICLES, (0, 3), "particle k")
    add(file, "ids", PARTICLES, (0,))
    file.append(3)
    add(file, "x", FIXED, (7,), "x")
    file.append()
    play(cpu_job, file.close().script)
    expected = {
        **{name: name for name in ("z", "w", "y", "x", "time")},
        **{name: "time" for name in ("energy", "ids_offset", "ids_count")},
        **{name: "time" for name in ("g/position_offset", "g/position_count")},
        **{"scalar": "", "quantization_info": "", "g/own": "k", "other/own": "k"},
        "T": "time z y x",
        "g/h/u": "time w x",
        "square": "unnamed_7 unnamed_7_2",
        "later": "time unnamed_7",
        "empty": "unnamed_0 unnamed_2",
        "g/position": "particle k",
        "ids": "unnamed_ids_rows",
    }
    assert dims_in_every_reader(file) == expected
    assert {"time = UNLIMITED ; // (4 currently)", "float T(time, z, y, x) ;"} <= set(ncdump(file.path))

    file.now.datasets["later"] = replace(file.now.datasets["later"], dims=("x",))
    file = File(Script(2), file.path, "append", file.now)
    add(file, "g/k", FIXED, (3,))
    add(file, "new", STEPS, (5, 7), "y extra")
    file.append(2)
    play(cpu_job, file.close().script)
    expected |= {"later": "time x", "g/k": "k", "new": "time y extra"}
    assert dims_in_every_reader(file) == expected

    file = File(Script(1), file.path, "append", file.now)
    file.resume(2)
    file.append()
    play(cpu_job, file.close().script)
    assert dims_in_every_reader(file) == expected
    for engine in ENGINES:
        root = open_groups(file.path, engine)["/"]
        assert set(root["T"].coords) == {"time", "z", "y", "x"}
        assert (root.sizes["time"], "time" in root.encoding["unlimited_dims"]) == (3, True)


def test_what_breaks_the_rules_is_refused_and_changes_nothing(cpu_job):
    refused = [
        ("bad", FIXED, (2, 8), "new x", 'dimension "x" has length 7 already, so it cannot have length 8'),
        ("g/bad", FIXED, (8,), "x", 'dimension "x" has length 7'),
        ("g/x", FIXED, (8,), "x", 'dimension "x" has length 7'),
        ("bad", FIXED, (8,), "k", 'dimension "g/k" has length 3'),
        ("bad", FIXED, (2, 3), "new new", 'dimension "new" has length 2'),
        ("bad", FIXED, (1,), "time", "the length of the steps"),
        ("bad", PARTICLES, (0,), "x", "the particles' rows"),
        ("bad", PARTICLES, (0,), "bad_count", "particles need the name"),
        ("x", FIXED, (7, 7), "", "must be its coordinate"),
        ("x", FIXED, (8,), "", "must be its coordinate"),
        ("x", STEPS, (7,), "x", "must be its coordinate"),
        ("x/bad", FIXED, (), "", '"x" is a dimension'),
        ("bad", FIXED, (7,), "T", "the name of another dataset"),
        ("bad", FIXED, (7,), "g", "the name of a group"),
        ("bad", FIXED, (3,), "/g/k", "lead into the dataset's group"),
        ("bad", FIXED, (3,), "-k", "start it with a letter"),
        ("bad", FIXED, (3,), "k" * 256, "at most 255 bytes"),
        ("T", STEPS, (7,), "y", 'with dims ["time", "x"], not ["time", "y"]'),
    ]
    first = File(Script(2), cpu_job.output)
    add(first, "T", STEPS, (7,), "x")
    add(first, "g/u", FIXED, (3,), "k")
    first.append()
    play(cpu_job, first.close().script)
    before, script, lines = cpu_job.output.read_bytes(), Script(2), {}
    for *request, message in refused:
        file = File(script, cpu_job.output, "append")
        add(file, *request)
        lines[file.first_line + 1] = message
        file.close()
    for owner, name, message in [
        ("x", "units", "define the coordinate first"),
        ("time", "NAME", "netCDF's own"),
        ("T", "DIMENSION_LIST", "set those instead"),
    ]:
        file = File(script, cpu_job.output, "append")
        file.set(owner, name, "text")
        lines[file.first_line + 1] = message
        file.close()
    for log in play(cpu_job, script, may_fail=True):
        assert {line for line, outcome in log.items() if outcome.status} == lines.keys()
        for line, message in lines.items():
            assert message in log[line].message
    assert cpu_job.output.read_bytes() == before


@pytest.mark.parametrize("name", ["out.h5", "out.nc"])
def test_types_fill_values_and_attributes_without_dims(cpu_job, name):
    """Only a name that asks for netCDF gives such a file scales, and texts that h5py reads as bytes."""
    cpu_job.output, cpu_job.tables["output"]["path"] = cpu_job.folder / name, name
    attributes = {"units": "K", "place": "Zürich", "none": "", "n": 3, "range": [1.5, 2.5]}
    for dtype in set(REALS) - {"f2"}:
        array = noise((4, 6), dtype)
        array[0, 0] = 7
        cpu_job.add(dtype, array, fill_value=7, attrs=attributes)
    cpu_job.write(2)
    is_netcdf = name.endswith(".nc")
    lines = ncdump(cpu_job.output)
    assert {"f4:_FillValue = 7.f ;", 'string f4:place = "Zürich" ;'} <= set(lines)
    assert ("" if is_netcdf else "string ") + 'f4:units = "K" ;' in lines
    with h5py.File(cpu_job.output) as file:
        assert set(file) - cpu_job.expected.keys() == ({"unnamed_4", "unnamed_6"} if is_netcdf else set())
    import xarray

    for engine in ENGINES:
        options = {"phony_dims": "sort"} if engine == "h5netcdf" and not is_netcdf else {}
        with xarray.open_dataset(cpu_job.output, engine=engine, **options) as found:
            for dtype, array in cpu_job.expected.items():
                np.testing.assert_allclose(found[dtype], np.where(array == 7, np.nan, array), rtol=1e-15)
                assert {k: np.asarray(v).tolist() for k, v in found[dtype].attrs.items()} == attributes


def test_the_axis_of_steps_may_be_given_but_only_as_time(cpu_job):
    cpu_job.add("u", generate="turbulence", shape=[6, 5], steps=2, dims=["t", "y", "x"])
    assert 'call it "time"' in cpu_job.fail(2)
    cpu_job.datasets[0]["dims"] = ["x"]
    assert "one name for each axis" in cpu_job.fail(2)
    cpu_job.datasets[0]["dims"] = ["time", "y", "x"]
    cpu_job.run(2)
    assert "float u(time, y, x) ;" in ncdump(cpu_job.output, "-h")


def test_thousands_of_datasets_share_dimensions_in_linear_space(cpu_job):
    """A scale's list of 4,096 users no longer fits in its header."""
    file = File(Script(1), cpu_job.output, sync=False)
    for number in range(4200):
        file.script.add("define", f"g{number // 60}/v{number}", "/x", [0, FIXED, 1, 1, 1, 5, 5, 0, 0])
        if number % 500 == 0 or number > 4180:
            file.script.add("flush")
    play(cpu_job, file.close().script)
    assert file.path.stat().st_size < 4200 * 900
    with h5py.File(file.path) as found:
        assert len(found["x"].attrs["REFERENCE_LIST"]) == 4200
        assert h5py.h5ds.is_attached(found["g69/v4199"].id, found["x"].id, 0)


@pytest.mark.parametrize("names_them", [False, True])
def test_a_file_from_before_dimensions_gets_scales_once_they_are_named(cpu_job, names_them):
    shutil.copyfile(ROOT / "tests/data/format-1-statistics.hdf5", cpu_job.output)
    with h5py.File(cpu_job.output) as file:
        names = set(file)
    before = read(cpu_job.output, {})
    file = File(Script(2), cpu_job.output, "append")
    add(file, "v", STEPS, (5, 6), "y x" if names_them else "")
    file.script.add("begin", data=np.float64(9).tobytes())
    file.script.add("end")
    play(cpu_job, file.close().script)
    found = read(cpu_job.output, {})
    np.testing.assert_array_equal(found["u"][:2], before["u"])
    dims = netcdf_dims(cpu_job.output, found)
    assert "UNLIMITED ; // (3 currently)" in "".join(ncdump(cpu_job.output))
    if names_them:
        check_scales(cpu_job.output)
        assert (dims["v"], dims["u"]) == (("time", "y", "x"), ("time", "unnamed_6", "unnamed_5"))
        assert set(open_groups(cpu_job.output, "h5netcdf")["/"]["v"].coords) == {"time", "x"}
    else:
        with h5py.File(cpu_job.output) as file:
            assert set(file) == names | {"v"}


def test_what_netcdf_adds_is_kept_and_can_be_used(cpu_job):
    import netCDF4

    file = File(Script(1), cpu_job.output)
    add(file, "T", STEPS, (7,), "x")
    file.append()
    play(cpu_job, file.close().script)
    with netCDF4.Dataset(file.path, "a") as theirs:
        theirs.createDimension("level", 2)
        theirs.createVariable("theirs", "f4", ("level", "x"))[:] = 1
    file.now.values["theirs"] = np.ones((2, 7), "f4")
    file = File(Script(1), file.path, "append", file.now)
    add(file, "ours", FIXED, (2, 3, 7), "level new x")
    play(cpu_job, file.close().script)
    expected = {"time": "time", "T": "time x", "theirs": "level x", "ours": "level new x"}
    assert dims_in_every_reader(file) == expected


def test_another_link_to_a_coordinate_is_no_other_dimension(cpu_job):
    file = File(Script(1), cpu_job.output)
    add(file, "T", STEPS, (7,), "x")
    add(file, "x", FIXED, (7,))
    play(cpu_job, file.close().script)
    with h5py.File(file.path, "r+") as theirs:
        theirs["a"], theirs["z"] = theirs["time"], theirs["x"]
    file = File(Script(1), file.path, "append", file.now)
    add(file, "u", STEPS, (7,), "x")
    play(cpu_job, file.close().script)
    check_scales(file.path)


CLAIMS = [
    lambda file: file.define("unnamed_7", FIXED, "f4", (2, 3), [2, 3]),
    lambda file: file.define("unnamed_7", STEPS, "f4", (7,), [7]),
    lambda file: file.define("unnamed_p_rows/inner", FIXED, "f4", (4,), [4]),
    lambda file: file.set("time", "NAME", "mine"),
    lambda file: file.set("T", "DIMENSION_LIST", "mine"),
]


def test_the_names_that_dimensions_need_are_refused_and_the_dimensions_stay(cpu_job):
    first = File(Script(2), cpu_job.output, sync=False)
    add(first, "T", STEPS, (7,))
    add(first, "p", PARTICLES, (0,))
    first.append()
    play(cpu_job, first.close().script)
    before, script, lines = first.path.read_bytes(), Script(2), set()
    for claim in CLAIMS:
        file = File(script, first.path, "append", sync=False)
        claim(file)
        lines.add(file.first_line + 1)
        file.close()
    for log in play(cpu_job, script, may_fail=True):
        assert {line for line, outcome in log.items() if outcome.status} == lines
    assert first.path.read_bytes() == before
    check_scales(first.path)


def test_a_config_with_an_attribute_of_dimensions_is_refused_before_any_write(cpu_job):
    cpu_job.add("u", generate="turbulence", shape=[6, 5], steps=2, attrs={"REFERENCE_LIST": "Smith 1999"})
    assert "set those instead" in cpu_job.fail(1)
    assert not cpu_job.output.exists()
