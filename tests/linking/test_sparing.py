"""Every front end spares the same values and datasets from a file-wide rounding."""

import json
import pickle
import sys

import h5py
import numpy as np
import pytest

from calls import Calls
from installation import python_path, succeed
from launching import BIN
from reference import abs_error, keep_bits, noise, spared

RANKS = 3
RULES = {"keep_bits": keep_bits, "abs_error": abs_error}
FIELD = noise((12, 40), "f8")
FIELD[0, :6] = [-999.9, 31.9, 30.95, 1.1, 1.01, -0.1]
SERIES = noise((600,), "f8")
RAMP = 1000 + np.arange(600) / 7

# Each name has its values and attributes. An attribute that names a dataset comes after that dataset.
EXACT = {
    "time": (1.7e9 + np.arange(600) / 1000, {}),
    "lonCell": (SERIES, {}),
    "nav_lat": (FIELD, {}),
    "level_bnds": (FIELD, {}),
    "rising": (RAMP, {}),
    "falling": (-RAMP[:, None], {}),
    "northing": (FIELD, {"units": "degrees_north"}),
    "born": (FIELD, {"units": "days since 2000-01-01"}),
    "height": (FIELD, {"axis": "Z", "bounds": "walls"}),
    "walls": (FIELD, {}),
    "aux": (FIELD, {}),
    "packed": (FIELD, {"scale_factor": [0.01]}),
    "classes": (FIELD, {"flag_values": list(np.arange(40.0))}),
}
ROUNDED = {
    "series": (SERIES, {}),
    # Each rank's share is in order, but the whole is not.
    "sawtooth": (np.tile(RAMP[:200], RANKS), {}),
    "late_dip": (np.append(RAMP[:-1], 0.3), {}),
    "missing": (FIELD, {"missing_value": [-999.9]}),
    "flagged": (FIELD, {"flag_values": [1.0, 1.1, 32.0]}),
    "limited": (FIELD, {"valid_range": [0.0, 30.99]}),
    "floored": (FIELD, {"valid_min": [1.005], "valid_max": [31.95]}),
    "latent_heat": (FIELD, {"coordinates": "aux", "units": "W m-2"}),
}
DATASETS = EXACT | ROUNDED

SAVING = """
import json, pickle, sys
import gpuwrite, xarray
datasets, (setting, device) = pickle.load(open("datasets.pickle", "rb")), sys.argv[1:]
variables = {
    name: ([f"n{length}" for length in values.shape], values, attributes)
    for name, (values, attributes) in datasets.items()
}
gpuwrite.save("python.h5", xarray.Dataset(variables), device=device, sync=False, **json.loads(setting))
"""


def by_config(site, table):
    lines = ['output.path = "config.h5"', f'run.device = "{site.variables["TEST_DEVICE"]}"', table]
    for name, (values, attributes) in DATASETS.items():
        np.save(site.folder / f"{name}.npy", values)
        lines += ["[[dataset]]", f'name = "{name}"', f'input = "{name}.npy"']
        lines += [f"attrs.{key} = {json.dumps(value)}" for key, value in attributes.items()]
    (site.folder / "job.toml").write_text("\n".join(lines))
    site.run(BIN / "gpuwrite", RANKS, "job.toml")
    return "config.h5"


def by_convert(site, key, bound):
    with h5py.File(site.folder / "in.h5", "w") as file:
        for name, (values, attributes) in DATASETS.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
    flags = [f"--{key.replace('_', '-')}={bound}", f"--device={site.variables['TEST_DEVICE']}"]
    site.run(BIN / "gpuwrite", RANKS, "convert", "in.h5", "convert.h5", *flags)
    return "convert.h5"


def by_c(site):
    calls, blocks = Calls(site, RANKS), []
    for name, (values, attributes) in DATASETS.items():
        calls.define(name, "f8", values.shape)
        for key, value in attributes.items():
            calls.set_attribute(name, key, value if isinstance(value, str) else np.array(value))
        for rank, share in enumerate(np.split(values, RANKS)):
            # The ranks hold the shares in reverse.
            blocks.append((RANKS - 1 - rank, name, share, rank * len(share), *[0] * (values.ndim - 1)))
    calls.write(blocks, is_async=True)
    calls.run()
    return site.output.name


def by_fortran(site):
    lines = [len(DATASETS)]
    for name, (values, attributes) in DATASETS.items():
        values.tofile(site.folder / f"{name}.raw")
        lines.append(" ".join(map(str, [name, len(attributes), values.ndim, *values.shape[::-1]])))
        for key, value in attributes.items():
            words = [f'"{value}"', 0] if isinstance(value, str) else ['""', len(value), *value]
            lines.append(" ".join(map(str, [key, *words])))
    (site.folder / "sparing.txt").write_text("".join(f"{line}\n" for line in lines))
    site.run("sparing.f90", RANKS)
    return "fortran.h5"


def by_python(site, setting):
    (site.folder / "datasets.pickle").write_bytes(pickle.dumps(DATASETS))
    arguments = [json.dumps(setting), site.variables["TEST_DEVICE"]]
    succeed(
        sys.executable, "-c", SAVING, *arguments, cwd=site.folder, PYTHONPATH=python_path(), **site.variables
    )
    return "python.h5"


def record(dataset):
    return {name: np.ravel(value).tolist() for name, value in dataset.attrs.items() if "uantiz" in name}


@pytest.mark.parametrize(("key", "bound"), [("keep_bits", 4), ("abs_error", 0.5)])
def test_every_front_end_spares_the_same(site, key, bound):
    table = f"compression.{key} = {bound}"
    (site.folder / "settings.toml").write_text(table)
    paths = [by_config(site, table), by_convert(site, key, bound), by_python(site, {key: bound})]
    site.variables["GPUWRITE_CONFIG"] = "settings.toml"
    paths += [by_c(site), by_fortran(site)]

    expected = {name: values for name, (values, _) in EXACT.items()}
    for name, (values, attributes) in ROUNDED.items():
        plain = RULES[key](values, bound)
        expected[name] = spared(values, plain, attributes)
        has_guard = not attributes.keys() <= {"coordinates", "units"}
        assert (expected[name] != values).any() and (expected[name] != plain).any() == has_guard, name
    records = []
    for path in paths:
        with h5py.File(site.folder / path) as file:
            for name, values in expected.items():
                assert file[name][()].tobytes() == values.tobytes(), (path, name)
            records.append({name: record(file[name]) for name in DATASETS if record(file[name])})
            assert ("quantization_info" in file) == (key == "keep_bits"), path
    assert records[0].keys() == ROUNDED.keys()
    assert records == [records[0]] * len(paths)

    with h5py.File(site.folder / "fortran.h5") as rounded, h5py.File(site.folder / "exact.h5") as exact:
        assert np.array_equal(rounded["restart"], FIELD) and not record(rounded["restart"])
        for name, (values, _) in DATASETS.items():
            assert np.array_equal(exact[name], values) and not record(exact[name]), name


def test_an_attribute_that_comes_too_late_is_an_error_on_all_ranks_of_a_c_program(cpu_site):
    (cpu_site.folder / "settings.toml").write_text("compression.keep_bits = 4")
    cpu_site.variables["GPUWRITE_CONFIG"] = "settings.toml"
    calls = Calls(cpu_site, 2)
    calls.define("a", "f8", FIELD.shape)
    calls.write([(1, "a", FIELD)])
    calls.set_attribute("a", "missing_value", np.array(-999.9))
    calls.set_attribute("a", "units", "K")
    [failure] = calls.attempt()
    assert failure.startswith("1 ") and "set it before the first write" in failure
    with h5py.File(cpu_site.output) as file:
        assert "missing_value" not in file["a"].attrs and "units" in file["a"].attrs
