"""A file that is named .nc opens in netCDF's library, because anything that would not open is refused."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from conversions import convert, refusal
from trial.contents import FIXED, PARTICLES
from trial.programs import play
from trial.script import File, Script

from launching import PATIENCE

BAD_NAMES = ["a" * 256, "a" * 257, "é" * 128, "e\u0301", " a", "\ta"]
ODD_NAMES = ["a" * 255, "é", "-a", "a b", "a ", "1a"]
QUANTIZE = "_QuantizeBitGroomNumberOfSignificantDigits"

READ_ALL = """
import sys, netCDF4
def read(group):
    vars(group)
    for variable in group.variables.values():
        vars(variable), variable[...]
    for inner in group.groups.values():
        read(inner)
read(netCDF4.Dataset(sys.argv[1]))
"""


def check_opens(path):
    """Opens the file with each reader in a process of its own, since a reader may crash."""
    for command in ["ncdump"], [sys.executable, "-c", READ_ALL]:
        result = subprocess.run([*command, path], capture_output=True, timeout=PATIENCE)
        assert result.returncode == 0, result.stderr


def bad_calls():
    """Yields methods of `File` with their arguments. A script cannot hold names with white space."""
    for name in BAD_NAMES[1:4]:
        yield File.define, name, FIXED, "f4", (2,), [2]
        yield File.define, f"{name}g/inner", FIXED, "f4", (2,), [2]
        yield File.set, "u", name, 1.0
        yield File.set, f"{name}h", "title", 1.0
    yield File.define, "half", FIXED, "f2", (2,), [2]
    yield File.define, "p" * 250, PARTICLES, "f4", (0,), [2]
    yield File.set, "u", QUANTIZE, "three"
    yield File.set, "u", QUANTIZE, np.arange(40)
    yield File.set, "u", "CLASS", "DIMENSION_SCALE"
    yield File.set, "u", "_nc3_strict", "mine"


@pytest.mark.parametrize("name", ["out.nc", "out.nc4", "out.h5"])
def test_calls_are_refused_on_every_rank_in_a_netcdf_file_only(cpu_job, name):
    first = File(Script(1), cpu_job.folder / name)
    first.define("u", FIXED, "f4", (2,), [2])
    first.define("a" * 255, FIXED, "f4", (2,), [2])
    first.set("u", "é" * 127, 1.0)
    first.set("u", QUANTIZE, np.int32(3))
    play(cpu_job, first.close().script)
    before, script, lines = first.path.read_bytes(), Script(2), set()
    for call, *arguments in bad_calls():
        file = File(script, first.path, "append", sync=False)
        call(file, *arguments)
        lines.add(file.first_line + 1)
        file.close()
    for log in play(cpu_job, script, may_fail=True):
        refused = {line for line, outcome in log.items() if outcome.status}
        assert refused == (set() if name == "out.h5" else lines)
        assert all("netCDF's" in log[line].message or "dims" in log[line].message for line in refused)
    if name != "out.h5":
        assert first.path.read_bytes() == before
        check_opens(first.path)


def test_a_file_that_has_such_things_already_can_be_continued(cpu_job):
    first = File(Script(1), cpu_job.output)
    first.define("e\u0301/half", FIXED, "f2", (2,), [2])
    play(cpu_job, first.close().script)
    file = File(Script(1), first.path.rename(cpu_job.folder / "old.nc"), "append", first.now)
    file.write("e\u0301/half", value=3)
    file.set("e\u0301/half", "units", "K")
    play(cpu_job, file.close().script)
    with h5py.File(file.path) as found:
        assert found["e\u0301/half"][()].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("name", "dtype", "attributes", "words"),
    [("u", "f2", {}, "float32"), (" u", "f4", {}, "space"), ("u", "f4", {"a" * 257: 1}, "255 bytes")],
)
def test_a_config_is_refused_before_it_writes(cpu_job, name, dtype, attributes, words):
    cpu_job.tables["output"]["path"] = "out.nc"
    cpu_job.add(name, np.ones(3, dtype), attrs=attributes)
    assert words in cpu_job.fail(2)
    assert words in cpu_job.start(["--dry-run", cpu_job.config], None).stderr


def add_names(root, create, bad_names):
    """Returns the names, as `convert` gives them, of what netCDF cannot open."""
    for name in bad_names + ODD_NAMES:
        create(root.require_group("sets"), name, np.ones(2))
        root.require_group("groups").create_group(name)
        root["sets"].attrs[name] = 1
    create(root, "half", np.ones(2, "f2"))
    root.attrs["matrix"] = [[1, 2], [3, 4]]
    root["sets/é"].attrs[QUANTIZE] = [1, 2, 3]
    named = {f"{place}{name}" for place in ("sets/", "groups/", "sets@") for name in bad_names}
    return named | {"half", "@matrix", f"sets/é@{QUANTIZE}"}


def add_scales(file):
    file["g/x"], file["plane"], file["point"] = [1.0, 2.0], np.ones((2, 2)), 1.0
    for name in "g/x", "plane", "point":
        file[name].make_scale()
    users = {"g/right": 2, "g/h/right": 2, "g/partly": (2, 2), "g/short": 1, "beside/u": 2}
    for name, shape in users.items():
        file.create_dataset(name, data=np.ones(shape)).dims[0].attach_scale(file["g/x"])
    wrong = {f"{name}@DIMENSION_LIST" for name in users if not name.endswith("right")}
    return wrong | {"plane@CLASS", "point@CLASS"}


def add_what_only_hdf5_has(file):
    file["long"], file["null"], file["type"] = np.ones(2, "g"), h5py.Empty("f4"), np.dtype("f4")
    file["g/cycle"], file["nowhere"] = file["/"], h5py.SoftLink("/absent")
    file["outside"], file["soft"] = h5py.ExternalLink("absent.h5", "/"), h5py.SoftLink("/g/right")
    file["g/soft"] = h5py.SoftLink("/g/right")
    file[b"caf\xe9"] = [1]
    file["g"].attrs[b"\xb5m"] = 1
    file.create_dataset("mine", data=[1]).attrs["DIMENSION_LIST"] = "mine"
    objects = {"long", "null", "type", "g/cycle", "nowhere", "outside", "soft", "caf\ufffd"}
    return objects | {"g@\ufffdm", "mine@DIMENSION_LIST"}


def check_conversion(job, source, expected):
    assert "netCDF's library cannot open" in refusal(job, source, "out.nc", ranks=2)
    target, summary = convert(job, source, "out.nc", "--skip-unsupported")
    assert set(summary["left_out"]) == expected
    check_opens(target)
    assert convert(job, source, "out.h5")[1]["left_out"] == []


def test_convert_names_all_of_an_hdf5_file_that_netcdf_cannot_open(cpu_job):
    source = cpu_job.folder / "in.h5"
    with h5py.File(source, "w") as file:
        expected = add_names(file, lambda group, name, data: group.create_dataset(name, data=data), BAD_NAMES)
        expected |= add_scales(file) | add_what_only_hdf5_has(file)
    check_conversion(cpu_job, source, expected)


def test_convert_names_all_of_a_zarr_store_that_netcdf_cannot_open(cpu_job):
    import zarr

    source = cpu_job.folder / "in.zarr"
    root = zarr.create_group(source)
    # A folder's name has at most 255 bytes.
    expected = add_names(root, lambda group, name, data: group.create_array(name, data=data), BAD_NAMES[3:])
    root.create_array("u", data=np.ones(3), dimension_names=["x" * 256])
    check_conversion(cpu_job, source, expected | {"u"})


def test_a_variable_whose_coordinate_is_left_out_still_opens(cpu_job):
    cpu_job.add("x", np.arange(3.0), dims=["x"])
    cpu_job.add("u", np.ones(3), dims=["x"])
    cpu_job.write(1)
    check_opens(convert(cpu_job, cpu_job.output, "out.nc", "--exclude", "x", "--skip-unsupported")[0])
