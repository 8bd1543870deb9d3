"""The statistics that `gpuwrite info` shows, against NumPy's. test_numbers.py has the tests of the C API."""

import json
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from reference import REALS, check_chunks, check_figures, described, info, keep_bits, noise


def with_values(array, *values):
    for index, value in enumerate(values):
        array.flat[3 + index :: 211] = value
    return array


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_type_and_every_kind_of_value(job, ranks):
    arrays = {}
    for dtype in REALS:
        arrays[f"{dtype}/plain"] = with_values(noise((45, 70), dtype), 0), None
        arrays[f"{dtype}/filled"] = with_values(noise((45, 70), dtype), 0, 7), 7
        arrays[f"{dtype}/filled"][0][:20] = 7
    for dtype in ("f2", "f4", "f8"):
        for name, values in {"nan": [np.nan], "inf": [np.inf, np.nan], "both": [np.inf, -np.inf]}.items():
            arrays[f"{dtype}/{name}"] = with_values(noise((45, 70), dtype), *values), None
        arrays[f"{dtype}/nan fill"] = with_values(noise((45, 70), dtype), np.nan), np.nan
    arrays["only nan"] = np.full((45, 70), np.nan), None
    arrays["zeros"] = np.zeros((45, 70), "f4"), None
    arrays["huge mean"] = 1e9 + noise((45, 70), "f8") / 1e3, None
    arrays["huge mean in f4"] = 1e6 + noise((45, 70), "f4") / 100, None
    for index, (name, (array, fill)) in enumerate(arrays.items()):
        keys = {} if fill is None else {"fill_value": fill}
        job.add(
            name, array, chunks=[20, 64], compression={"codec": "deflate" if index % 3 else "none"}, **keys
        )
    job.add("complex", noise((9,), "c8"))
    job.add("scalar", np.array(2.5))
    job.add("large", noise((70001,), "f4"), chunks=[50000], compression={"keep_bits": 2})
    job.expected["large"] = keep_bits(job.expected["large"], 2)
    job.write(ranks)

    found = described(job.output, "--chunks")
    for name, (array, fill) in arrays.items():
        check_figures(found[name]["statistics"]["all"], array, fill)
        assert check_chunks(found[name], array, fill) == [(i, j) for i in (0, 20, 40) for j in (0, 64)]
    for name in ("scalar", "large"):
        check_figures(found[name]["statistics"]["all"], job.expected[name])
    assert found["complex"]["statistics"] is found["quantization_info"]["statistics"] is None
    assert [found["f4/both"]["statistics"]["all"][key] for key in ("min", "max", "std")] == [
        "-inf",
        "inf",
        "nan",
    ]


def test_the_text_has_the_figures_and_chunks_only_on_request(cpu_job):
    cpu_job.add("x", np.array([1, 3, np.nan, -9, -9, 1, 3]), fill_value=-9, chunks=[4])
    cpu_job.write(1)
    lines = [" ".join(line.split()) for line in info(cpu_job.output, "--chunks").splitlines()]
    titles = "statistics min max mean std dev NaN fill"
    assert lines[-4:] == [titles, "x 1 3 2 1 1 2", "chunk at [0] 1 3", "chunk at [4] 1 3"]
    assert "chunk at" not in info(cpu_job.output)


def test_steps_through_appending_resuming_and_a_job_without_statistics(job):
    output = job.tables["output"]
    output["mode"] = "append"
    job.add("u", generate="turbulence", shape=[30, 50], chunks=[16, 32], steps=3)

    def check(known):
        listed = described(job.output, "--chunks")["u"]
        with h5py.File(job.output) as file:
            array = file["u"][()]
        steps = listed["statistics"]["steps"]
        assert [step is not None for step in steps] == known
        for step in np.flatnonzero(known):
            check_figures(steps[step], array[step])
        assert len(check_chunks(listed, array)) == 4 * sum(known)
        if all(known):
            check_figures(listed["statistics"]["all"], array)
        else:
            assert listed["statistics"]["all"] is None

    job.run(1)
    job.run(3)
    check([True] * 6)
    output.update(resume_step=2, statistics=False)
    job.run(2)
    output.update(resume_step=4, statistics=True)
    job.run(1)
    check([True, True, False, False, True, True, True])


def test_other_readers_see_the_same_file_with_them_as_without(job):
    netcdf = pytest.importorskip("netCDF4")
    job.tables["output"]["mode"] = "overwrite"
    job.add("g/x", noise((30, 40), "f4"), chunks=[8, 40], attrs={"units": "K"})
    job.add("u", generate="turbulence", shape=[20], steps=2)
    seen = []
    for statistics in (True, False):
        job.tables["output"]["statistics"] = statistics
        job.write(2)
        found = described(job.output)
        assert [found[name]["statistics"] is not None for name in ("g/x", "u")] == [statistics] * 2
        names = ["/"]
        with h5py.File(job.output) as file:
            file.visit(names.append)
            in_h5py = {name: list(file[name].attrs) for name in names}
        with netcdf.Dataset(job.output) as file:
            in_netcdf = [str(item) for item in (file, file["g"], file["g/x"], file["u"])]
        dump = shutil.which("h5dump") and subprocess.check_output(["h5dump", job.output])
        # References are shown with their addresses.
        seen.append((in_h5py, in_netcdf, dump and re.sub(rb"DATASET \d+", b"", dump)))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("where", ["mark", "slot", "record"])
def test_a_damaged_log_stops_no_listing_and_verify_names_it(cpu_job, where):
    cpu_job.add("x", noise((100,), "f4"))
    cpu_job.write(1)
    content = bytearray(cpu_job.output.read_bytes())
    mark = content.index(b"GPUWSTA1")
    record = int.from_bytes(content[mark + 8 : mark + 16], "little")
    content[{"mark": mark, "slot": mark + 17, "record": record + 20}[where]] ^= 4
    cpu_job.output.write_bytes(content)
    assert described(cpu_job.output)["x"]["statistics"] is None
    assert "the log of statistics is damaged" in info(cpu_job.output)
    result = cpu_job.start(["verify", "--json", cpu_job.output], None)
    found = json.loads(result.stdout)
    assert (result.returncode, found["sound_chunks"]) == (1, 1)
    assert ["log of statistics" in fault["fault"] for fault in found["damaged_metadata"]] == [True]
