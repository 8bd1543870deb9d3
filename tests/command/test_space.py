"""The ratios and the sizes that `gpuwrite info` gives."""

import json

import h5py
import numpy as np
import pytest
from conversions import convert
from trial.contents import FIXED, STEPS
from trial.programs import play
from trial.script import File, Script


def info(job, path):
    """Returns the JSON, and the text with single spaces."""
    as_json, as_text = (job.start(["info", *flags, path], None) for flags in (["--json"], []))
    assert as_json.returncode == 0, as_json.stderr
    return json.loads(as_json.stdout), " ".join(as_text.stdout.split())


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


@pytest.mark.parametrize("name", ["out.h5", "out.zarr"])
def test_cells_that_were_never_written_are_no_part_of_a_ratio(cpu_job, name):
    file = File(Script(2), cpu_job.folder / name)
    file.define("sparse", FIXED, "f8", (1005, 100), [10, 100], compressed=False)
    file.write("sparse", 0, 20)
    file.write("sparse", 1000, 1005)
    file.define("skipped", STEPS, "f8", (1000,), [1000], compressed=False)
    for step in range(4):
        with file.step():
            if step == 2:
                file.write("skipped")
    play(cpu_job, file.close().script)
    found, text = info(cpu_job, file.path)
    datasets = {dataset["name"]: dataset for dataset in found["datasets"]}
    assert (datasets["sparse"]["bytes"], datasets["sparse"]["covered_bytes"]) == (804_000, 20_000)
    # The last chunk is stored whole, though half of it lies outside the dataset.
    assert datasets["sparse"]["ratio"] == pytest.approx(25 / 30, rel=0.01)
    assert datasets["skipped"]["ratio"] == pytest.approx(1, rel=0.01)
    assert " 2% 23.4 KiB 0.83 " in text and " 25% 7.8 KiB 1.00 " in text
    assert found["file_bytes"] == size_of(file.path)
    assert found["space"]["ratio"] == (20_000 + 8_000 + 4 * 8) / found["file_bytes"]

    summary = convert(cpu_job, file.path, "copy.h5", "--codec", "none")[1]
    [sparse] = (dataset for dataset in summary["datasets"] if dataset["name"] == "sparse")
    assert sparse["bytes_in"] == 20_000
    assert summary["ratio"] < 1


def test_rewritten_chunks_and_dropped_steps_are_dead_space(cpu_job):
    file = File(Script(1), cpu_job.output)
    file.define("fixed", FIXED, "f8", (50_000,), [10_000], compressed=False)
    file.define("u", STEPS, "f8", (50_000,), [10_000], compressed=False)
    for _ in range(3):
        file.write("fixed")
        file.flush()
    file.append(3)
    file.resume(1)
    play(cpu_job, file.close().script)
    found, text = info(cpu_job, file.path)
    space = found["space"]
    assert space["stored_bytes"] + space["metadata_bytes"] + space["dead_bytes"] == size_of(file.path)
    assert space["dead_bytes"] == pytest.approx(3 * 400_000, rel=0.03)
    assert space["ratio"] == pytest.approx(2 / 5, rel=0.05)
    assert "1.1 MiB dead; ratio 0." in text or "1.2 MiB dead; ratio 0." in text
    again = info(cpu_job, convert(cpu_job, file.path, "copy.h5", "--codec", "none")[0])[0]
    assert again["space"]["dead_bytes"] < 20_000


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_metadata_is_not_dead_space(cpu_job, libver):
    with h5py.File(cpu_job.output, "w", libver=libver, userblock_size=1 << 16) as file:
        for number in range(100):
            dataset = file.create_dataset(f"d{number}", data=np.arange(300), chunks=(10,))
            dataset.attrs["history"] = "long " * 500
        file["gone"] = np.ones(100_000)
        file["last"] = np.ones(1000)
        del file["gone"]
    space = info(cpu_job, cpu_job.output)[0]["space"]
    assert space["metadata_bytes"] > 350_000
    assert space["dead_bytes"] == pytest.approx(800_000, abs=10_000)


def test_strings_are_not_taken_for_dead_space(cpu_job):
    with h5py.File(cpu_job.output, "w") as file:
        file["words"] = ["word " * 100] * 100
    found, text = info(cpu_job, cpu_job.output)
    assert (found["space"]["dead_bytes"], found["space"]["ratio"]) == (None, None)
    assert "values of variable length" in text


def test_what_no_array_of_a_store_uses_is_dead_space(cpu_job):
    import zarr

    cpu_job.tables["output"]["path"], path = "out.zarr", cpu_job.folder / "out.zarr"
    cpu_job.add("ours", np.arange(4000), chunks=[10])
    cpu_job.run(2)
    assert info(cpu_job, path)[0]["space"]["dead_bytes"] == 0
    theirs = zarr.create_array(path / "theirs", data=np.ones(400), chunks=(100,), compressors=None)
    description = path / "theirs/zarr.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "shape": [100]}))
    assert info(cpu_job, path)[0]["space"]["dead_bytes"] == theirs.nbytes * 3 // 4
