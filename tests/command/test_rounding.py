"""`keep_bits` and `abs_error` in a config. `Job.write` compares bits, so all back ends must agree exactly."""

import json

import h5py
import numpy as np
import pytest

from reference import abs_error, described, info, keep_bits, largest_error, noise, parts, spared

FLOATS = ["f2", "f4", "f8", "c8", "c16"]
RULES = {"keep_bits": keep_bits, "abs_error": abs_error}


def add(job, name, array, compression, **keys):
    job.add(name, array, compression=compression, **keys)
    [key] = RULES.keys() & compression
    job.expected[name] = RULES[key](array, compression[key])


def awkward(dtype):
    """Returns ordinary values, mixed with every special value that needs care."""
    array, limits = noise((37, 41), dtype), np.finfo(dtype)
    special = [
        np.nan,
        np.inf,
        0,
        limits.max,
        limits.smallest_normal,
        limits.smallest_subnormal * 77,
        1 + 2**-4,
    ]
    parts(array)[5:705:50] = [*special, *(-value for value in special)]
    parts(array).view(f"u{limits.bits // 8}")[5] |= 1
    return array


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_float_is_rounded_as_numpy_does_and_the_summary_has_the_real_error(job, ranks):
    originals = {}
    for dtype in FLOATS:
        for name, array, compression, keys in [
            ("bits", awkward(dtype), {"keep_bits": 3}, {"chunks": [10, 16]}),
            ("near", awkward(dtype), {"abs_error": 0.3}, {"chunks": [10, 16]}),
            ("raw", noise((999,), dtype), {"keep_bits": 9, "codec": "none"}, {"chunks": [100]}),
            ("turned", noise((30, 20), dtype).T, {"abs_error": 1}, {}),
            ("scalar", noise((), dtype), {"keep_bits": 2}, {}),
        ]:
            add(job, f"{dtype}/{name}", array, compression, **keys)
            originals[f"{dtype}/{name}"] = array
    errors = {dataset["name"]: dataset["max_error"] for dataset in job.write(ranks)["datasets"]}
    assert errors == {name: largest_error(array, job.expected[name]) for name, array in originals.items()}
    assert all(0 < errors[f"{dtype}/near"] <= 0.3 for dtype in FLOATS)


def test_the_fill_value_is_kept_and_nothing_becomes_it(job):
    cases = {
        "inexact": (-999.9, {"keep_bits": 3}, [-999.9, -999.8], [-999.9, -1024]),
        "attractive": (1024, {"keep_bits": 3}, [1024, 1023, 1025, 1100], [1024, 1023, 1025, 1152]),
        "zero": (0, {"abs_error": 0.5}, [0, 0.1, -0.1, 0.9], [0, 0.1, -0.1, 1]),
    }
    for name, (fill, compression, before, after) in cases.items():
        job.add(name, np.array(before, "f4"), fill_value=fill, compression=compression)
        job.expected[name] = np.array(after, "f4")
    job.add("known", np.array([0.9167441575549085]), compression={"keep_bits": 5})
    job.expected["known"] = np.array([0.921875])
    job.write(1)


@pytest.mark.parametrize("compression", [{"keep_bits": 3}, {"abs_error": 0.5}])
def test_marks_and_limits_are_spared_in_every_type_and_by_every_kernel(job, compression):
    attributes = {"missing_value": [-999.9, 16], "flag_values": [2.2], "valid_range": [-20.1, 30.3]}
    [(key, bound)] = compression.items()
    originals = {}
    for dtype in FLOATS:
        array = awkward(dtype)
        edges = np.array([-999.9, 16, 2.2, -20.1, 30.3], array.real.dtype)
        parts(array)[800:815] = [*edges, *np.nextafter(edges, -np.inf), *np.nextafter(edges, np.inf)]
        # High effort looks only at planes that repeat.
        array = np.tile(array[18:22], (8, 1)) if array.dtype.kind == "f" else np.tile(array[8:12], (8, 1))
        plain = RULES[key](array, bound)
        for name, keys in {"normal": {}, "high": {"effort": "high"}, "raw": {"codec": "none"}}.items():
            for path, own in {f"{dtype}/{name}": attributes, f"{dtype}/{name}_plain": {}}.items():
                job.add(path, array, compression=compression | keys, attrs=own, chunks=[20, 41])
                job.expected[path], originals[path] = spared(array, plain, own), array
        assert np.count_nonzero(parts(job.expected[f"{dtype}/raw"]) != parts(plain)) > 50
    errors = {dataset["name"]: dataset["max_error"] for dataset in job.write(2)["datasets"]}
    assert errors == {name: largest_error(array, job.expected[name]) for name, array in originals.items()}


def test_a_dry_run_and_the_log_say_what_a_file_wide_setting_spares(cpu_job):
    job, ramp = cpu_job, np.arange(100_000, dtype="f8") / 7
    job.tables["compression"] = {"keep_bits": 4}
    # These arrays take several batches, of which all but the last are in order.
    job.tables["run"]["memory"] = "1 MiB"
    job.add("aux", noise((300, 300), "f4"))
    job.add("ramp", ramp)
    job.add("dip", np.append(ramp, 0.3), attrs={"coordinates": "aux"})
    job.expected["dip"] = keep_bits(job.expected["dip"], 4)
    datasets = json.loads(job.run(1, "--dry-run", "--json").stdout)["datasets"]
    assert [(dataset["rounding"], dataset["not_rounded"]) for dataset in datasets] == [
        (None, "a coordinate"),
        (None, "strictly monotonic"),
        ({"keep_bits": 4}, None),
    ]
    job.write(1)
    job.output.unlink()
    log = job.run(2).stderr
    assert log.count('"dip" is rounded with keep_bits = 4') == 1
    assert log.count('"ramp" is not rounded: it is strictly monotonic') == 1


def test_the_attributes_of_an_input_count_for_rounding(cpu_job):
    job, array = cpu_job, noise((30, 20), "f4")
    array[::4] = -999.9
    with h5py.File(job.folder / "in.h5", "w") as file:
        file.create_dataset("a", data=array).attrs["_FillValue"] = np.float32(-999.9)
        file.create_dataset("b", data=array).attrs["units"] = "degrees_east"
    job.tables["compression"] = {"keep_bits": 4}
    job.add("a", spared(array, keep_bits(array, 4), {"missing_value": -999.9}), input="in.h5", variable="a")
    job.add("b", array, input="in.h5", variable="b")
    job.write(2)


def test_a_global_setting_skips_integers_and_gives_way_to_a_datasets_own(cpu_job):
    job, array = cpu_job, noise((500,), "f4")
    job.tables["compression"] = {"keep_bits": 12}
    job.add("global", array, compression={"codec": "none"})
    job.expected["global"] = keep_bits(array, 12)
    add(job, "own", array, {"abs_error": 0.01})
    job.add("all", array, compression={"keep_bits": "all"})
    job.add("integers", noise((500,), "i4"))
    job.add("short", noise((500,), "f2"))
    job.write(2)
    roundings = {name: dataset["rounding"] for name, dataset in described(job.output).items()}
    assert {name: found for name, found in roundings.items() if found} == {
        "global": {"keep_bits": 12},
        "own": {"abs_error": 0.01},
    }
    text = info(job.output)
    assert (text.count("keep_bits = 12"), text.count("abs_error = 0.01")) == (1, 1)
    assert "quantization_info" not in text
    assert "quantization_info" not in job.start(["verify", job.output], None).stdout


@pytest.mark.parametrize(
    ("dtype", "compression", "words"),
    [
        ("i4", {"keep_bits": 5}, "int32 is always stored exactly"),
        ("u1", {"abs_error": 2}, "uint8 is always stored exactly"),
        ("f4", {"keep_bits": 0}, "from 1 to 52"),
        ("f8", {"keep_bits": 53}, "from 1 to 52"),
        ("f4", {"keep_bits": -1}, "from 1 to 52"),
        ("f4", {"keep_bits": 2.5}, "a whole number"),
        ("f4", {"abs_error": 0.0}, "above 0"),
        ("f4", {"abs_error": -1e-3}, "above 0"),
        ("f4", {"abs_error": float("nan")}, "finite"),
        ("f4", {"abs_error": float("inf")}, "finite"),
        ("f4", {"abs_error": "small"}, "a number"),
        ("f4", {"abs_error": 1.0, "keep_bits": 3}, "not both"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(cpu_job, dtype, compression, words):
    cpu_job.add("x", np.ones(3, dtype), compression=compression)
    assert words in cpu_job.fail(ranks=1)


def test_netcdf_rounds_alike_and_sees_the_attributes(cpu_job):
    netcdf = pytest.importorskip("netCDF4")
    for dtype in ("f4", "f8"):
        array = noise((5000,), dtype)
        with netcdf.Dataset(cpu_job.folder / "theirs.nc", "w") as file:
            file.createDimension("n", array.size)
            variable = file.createVariable("x", dtype, "n", significant_digits=7, quantize_mode="BitRound")
            variable[:] = array
        with h5py.File(cpu_job.folder / "theirs.nc") as file:
            cpu_job.add(dtype, array, compression={"keep_bits": 7})
            cpu_job.expected[dtype] = file["x"][()]
    add(cpu_job, "near", noise((9,), "f4"), {"abs_error": 0.25})
    cpu_job.write(1)
    with netcdf.Dataset(cpu_job.output) as file:
        for name in ("f4", "f8"):
            assert file[name].quantization() == (7, "BitRound")
            assert file[name].quantization_nsb == 7
            container = file[file[name].getncattr("quantization")]
            assert container.algorithm == "bitround"
            assert container.implementation.startswith("gpuwrite version ")
        assert file["near"].__dict__ == {"quantization_maximum_absolute_error": 0.25}


@pytest.mark.parametrize("first", [{"keep_bits": 6}, {"abs_error": 0.1}])
def test_appending_needs_the_same_rounding(cpu_job, first):
    cpu_job.tables["output"]["mode"] = "append"
    cpu_job.tables["compression"] = first
    for name, compression in {"u": {}, "exact": {"keep_bits": "all"}}.items():
        cpu_job.add(name, generate="turbulence", shape=[20, 30], steps=2, compression=compression)
    cpu_job.run(1)
    for other in ({"keep_bits": 7}, {"abs_error": 0.11}, {}):
        cpu_job.tables["compression"] = other
        assert "the file has this dataset with rounding" in cpu_job.fail(ranks=1)
    cpu_job.tables["compression"] = first
    # The file must keep the step that this job would drop.
    cpu_job.tables["output"]["resume_step"], cpu_job.datasets[0]["attrs"] = 1, {"valid_max": 0.77}
    assert "comes too late" in cpu_job.fail(ranks=1)
    del cpu_job.tables["output"]["resume_step"], cpu_job.datasets[0]["attrs"]
    cpu_job.run(2)
    [(key, value)] = first.items()
    with h5py.File(cpu_job.output) as file:
        assert len(file["u"]) == 4
        assert file["u"][()].tobytes() == RULES[key](file["exact"][()], value).tobytes()
