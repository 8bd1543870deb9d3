"""Predicted files and stores, in other programs and in `info` and `verify`."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from trial.contents import FIXED
from trial.predicting import PLUGIN, lattice_step, register_plugins
from trial.programs import play
from trial.script import File, Script

from launching import PATIENCE, ROOT
from reference import check_figures, described, info, keep_bits, noise

FILTER = 47873
CODEC = {"name": "gpuwrite.predictor", "configuration": {"version": 1}}
AXES = np.indices((12, 20, 18)) / 7
FIELD = 30 * np.sin(AXES.sum(axis=0)) + 10 * np.cos(AXES).prod(axis=0) + 50
# The first chunks hold only the fill value.
MASKED = np.where(AXES[0] < 1, -999, np.where(AXES[1] == 1, np.nan, FIELD)).astype("f4")
FLOW = {"generate": "turbulence", "shape": [8, 10, 12], "steps": 2, "spacing": [1, 1, 1], "chunks": [8, 6, 8]}
ERROR, SHARE = 0.03, 1e-3

pytestmark = pytest.mark.usefixtures("plugins")


@pytest.fixture
def plugins():
    register_plugins()


def write_each_kind(job, suffix, ranks=2):
    """Writes predicted datasets of each kind of number and of bound."""
    job.output = job.folder / f"out.{suffix}"
    job.tables["output"].update(path=job.output.name, mode="append")
    job.tables["compression"] = {"predictor": True}
    chunks = [6, 16, 8]
    job.add("exact", FIELD.astype("f4"))
    job.add("counts", (100 * FIELD).astype("i2"), chunks=chunks)
    job.add("masked", MASKED, chunks=chunks, fill_value=-999, compression={"abs_error": ERROR})
    job.add("share", FIELD, chunks=chunks, compression={"rel_error": SHARE})
    job.add("bits", FIELD.astype("f4"), chunks=chunks, compression={"keep_bits": 7})
    job.add("scalar", np.array(2.5))
    job.add("flow", **FLOW, compression={"rel_error": SHARE})
    job.run(ranks)


def open_stock(path, mode="r"):
    return zarr.open_group(path, mode=mode) if path.suffix == ".zarr" else h5py.File(path, mode)


def values_in(path):
    """Returns every dataset as h5py or zarr-python reads it."""
    file = open_stock(path)
    return {name: np.asarray(file[name][...]) for name in file if not name.startswith("unnamed")}


def check_each_kind(found):
    np.testing.assert_array_equal(found["exact"], FIELD.astype("f4"))
    np.testing.assert_array_equal(found["counts"], (100 * FIELD).astype("i2"))
    np.testing.assert_array_equal(found["bits"], keep_bits(FIELD.astype("f4"), 7))
    np.testing.assert_allclose(found["masked"].astype("f8"), MASKED, rtol=0, atol=ERROR)
    np.testing.assert_array_equal(found["masked"] == -999, MASKED == -999)
    assert 0.9 < abs(found["share"] - FIELD).max() / (SHARE * np.ptp(FIELD)) <= 1
    assert found["scalar"] == 2.5


def command(job, *arguments, status=0):
    result = job.start(list(arguments), None)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def run(job, program, *arguments, plugins=PLUGIN, check=True):
    line = [shutil.which(program) or pytest.skip(f"needs {program}"), *map(str, arguments)]
    variables = {**os.environ, "HDF5_PLUGIN_PATH": str(plugins), "PYTHONPATH": ""}
    how = {"capture_output": True, "text": True, "timeout": PATIENCE}
    result = subprocess.run(line, cwd=job.folder, env=variables, **how)
    assert not check or result.returncode == 0, result.stderr
    return result


def filters_of(dataset):
    settings = dataset.id.get_create_plist()
    return {settings.get_filter(i)[0]: settings.get_filter(i)[2] for i in range(settings.get_nfilters())}


def step_of(lattice):
    return (64 + lattice % 64) * 2.0 ** (lattice // 64)


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_stock_readers_info_and_verify_agree_on_each_kind_of_bound(job, suffix):
    job.add("waves", noise((9, 8), "c8"))
    job.add("empty", np.zeros((0, 4), "f4"))
    write_each_kind(job, suffix)
    found, listed = values_in(job.output), described(job.output)
    check_each_kind(found)
    np.testing.assert_array_equal(found["waves"], job.expected["waves"])

    for name in "exact", "counts", "masked", "share", "bits":
        assert [listed[name][key] for key in ("codec", "predictor")] == ["deflate", True]
        check_figures(listed[name]["statistics"]["all"], found[name], -999 if name == "masked" else None)
    for figures, step in zip(listed["flow"]["statistics"]["steps"], found["flow"], strict=True):
        check_figures(figures, step)
    assert not listed["time"]["predictor"] and not listed["scalar"]["predictor"]
    assert listed["masked"]["chunks_stored"] == listed["share"]["chunks_stored"] // 2
    roundings = [listed[name]["rounding"] for name in ("exact", "masked", "share", "bits")]
    assert roundings == [None, {"abs_error": ERROR}, {"rel_error": SHARE}, {"keep_bits": 7}]
    text = info(job.output)
    assert "rel_error = 0.001" in text
    assert (
        f"predicted datasets, other programs need gpuwrite's {'HDF5' if suffix == 'h5' else 'Zarr'}" in text
    )

    verdict = json.loads(job.start(["verify", "--json", job.output], 2).stdout)
    assert verdict["sound_chunks"] == sum(d["chunks_stored"] for d in listed.values() if d["predictor"])


def test_the_file_describes_its_chunks_to_other_encoders(cpu_job):
    write_each_kind(cpu_job, "h5", None)
    with h5py.File(cpu_job.output) as file:
        [(number, values)] = filters_of(file["masked"]).items()
        assert filters_of(file["counts"])[FILTER][:8] == (1, 2, 0, 0, 0, 0, 0, 0)
    fill = int(np.float32(-999).view("u4"))
    assert (number, values[:7], values[8:]) == (FILTER, (1, 4, 1, 1, fill, 0, 1), (3, 6, 16, 8))
    assert step_of(values[7] - 2**32) == lattice_step(ERROR)

    store = cpu_job.folder / "copy.zarr"
    command(cpu_job, "convert", "--predictor", "--abs-error", 0.5, cpu_job.output, store)
    for name, hint in ("exact", {"lattice": -6 * 64}), ("counts", {}):
        [sharding] = json.loads((store / name / "zarr.json").read_text())["codecs"]
        assert sharding["configuration"]["codecs"] == [{**CODEC, "configuration": {"version": 1, **hint}}]


def test_hdf5_programs_read_the_file_with_the_plugin_and_fail_without_it(cpu_job):
    write_each_kind(cpu_job, "h5")
    found, folder = values_in(cpu_job.output), cpu_job.folder
    names = ["exact", "counts", "masked", "share", "bits", "flow"]
    for name in names:
        run(cpu_job, "h5dump", "-d", name, "-b", "LE", "-o", "values", "out.h5")
        assert (folder / "values").read_bytes() == found[name].tobytes(), name
    run(cpu_job, "h5repack", "-f", "NONE", "out.h5", "plain.h5")
    np.testing.assert_equal(values_in(folder / "plain.h5"), found)

    readers = [sys.executable, Path(__file__).with_name("predicted_readers.py"), "out.h5"]
    run(cpu_job, *readers, "with.npz")
    with np.load(folder / "with.npz") as theirs:
        np.testing.assert_equal(
            {name: theirs[f"netCDF {name}"] for name in names}, {n: found[n] for n in names}
        )
        np.testing.assert_array_equal(theirs["VTK"], found["flow"].reshape(2, -1))

    nothing = folder / "no plugins"
    nothing.mkdir()
    run(cpu_job, *readers, "without.npz", plugins=nothing)
    with np.load(folder / "without.npz") as theirs:
        assert all("filter" in str(theirs[f"netCDF {name}"]).lower() for name in names)
        assert theirs["VTK"].size == 0
    dump = run(
        cpu_job, "h5dump", "--enable-error-stack", "-d", "exact", "out.h5", plugins=nothing, check=False
    )
    assert dump.returncode != 0 and "libh5gpuwrite.so" in dump.stderr


def test_zarr_python_without_the_package_names_the_codec(cpu_job):
    write_each_kind(cpu_job, "zarr", None)
    result = run(cpu_job, sys.executable, "-c", "import zarr; zarr.open('out.zarr')['exact'][:]", check=False)
    assert result.returncode != 0 and CODEC["name"] in result.stderr


def test_predicted_datasets_of_other_writers_are_read_and_copied(job):
    values, folder = FIELD.astype("f4"), job.folder
    predicted = {"compression": FILTER, "compression_opts": (1, 4, 1, 0, 0, 0, 0, 0, 3, 8, 16, 8)}
    records = np.rec.fromarrays([np.arange(500, dtype="i2")] * 2, names="a,b")
    with h5py.File(folder / "h5py.h5", "w") as file:
        file.create_dataset("T", data=values, chunks=(8, 16, 8), **predicted)
        file.create_dataset("big", data=values.astype(">f4"), chunks=(8, 16, 8), **predicted)
        file.create_dataset("no_hints", data=values, chunks=(8, 16, 8), compression=FILTER)
        file.create_dataset(
            "more", data=values, chunks=(8, 16, 8), shuffle=True, fletcher32=True, **predicted
        )
        file.create_dataset("records", data=records, compression=FILTER)
    run(job, "h5repack", "-l", "T:CHUNK=5x20x18", "h5py.h5", "repacked.h5")
    group = zarr.create_group(folder / "theirs.zarr")
    settings = {"data": values, "chunks": (8, 16, 8), "serializer": CODEC}
    group.create_array("T", compressors=None, **settings)
    group.create_array("sharded", shards=(16, 16, 16), compressors=None, **settings)
    group.create_array("with_zstd", **settings)

    inputs = {"h5py.h5": ["T", "big", "no_hints", "more"], "repacked.h5": ["T"], "theirs.zarr": list(group)}
    for path, names in inputs.items():
        for name in names:
            job.add(f"{path}/{name}", values, input=path, variable=name)
        assert "result     sound" in command(job, "verify", folder / path)
    job.write(2)

    # What HDF5 itself copies needs no plugin afterwards.
    command(job, "convert", "--predictor", folder / "h5py.h5", folder / "copy.h5")
    with h5py.File(folder / "copy.h5") as file:
        assert [list(filters_of(file[name])) for name in ("big", "records")] == [[FILTER], [2, 1]]
        assert file["records"][:].tobytes() == records.tobytes()
        np.testing.assert_array_equal(file["big"], values)


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_a_chunk_that_another_program_has_written_can_be_written_in_part(cpu_job, suffix):
    path = cpu_job.folder / f"out.{suffix}"
    file = File(Script(1), path)
    file.define("x", FIXED, "f8", FIELD.shape, (6, 16, 8), predictor=True)
    play(cpu_job, file.close().script)
    open_stock(path, "r+")["x"][...] = file.now.values["x"] = FIELD
    file = File(Script(2), path, "append", file.now)
    file.write("x", 4, 9)
    play(cpu_job, file.close().script)
    np.testing.assert_array_equal(open_stock(path)["x"][...], file.now.values["x"])


def test_verify_finds_a_changed_bit_in_any_part_of_a_chunk(job):
    job.add("T", np.tile(FIELD.astype("f4"), (5, 1, 1)), chunks=FIELD.shape)
    job.tables["compression"] = {"predictor": True, "abs_error": ERROR}
    job.run(None)
    with h5py.File(job.output) as file:
        chunks = [file["T"].id.get_chunk_info(index) for index in range(5)]
    image = bytearray(job.output.read_bytes())
    for chunk, place in zip(chunks, [0, 16, chunks[2].size // 2, chunks[3].size - 1], strict=False):
        image[chunk.byte_offset + place] ^= 4
    job.output.write_bytes(image)
    verdict = json.loads(job.start(["verify", "--json", job.output], None).stdout)
    assert [tuple(bad["origin"]) for bad in verdict["damaged_chunks"]] == [c.chunk_offset for c in chunks[:4]]
    assert verdict["sound_chunks"] == 1


def test_another_version_of_the_zarr_codec_is_listed_but_neither_read_nor_continued(cpu_job):
    cpu_job.tables = {**cpu_job.tables, "output": {"path": "out.zarr", "mode": "append"}}
    cpu_job.add("flow", **FLOW, compression={"predictor": True})
    cpu_job.run(None)
    store = cpu_job.folder / "out.zarr"
    for path in store / "zarr.json", store / "flow/zarr.json":
        path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    assert "gpuwrite.predictor of version 2" in info(store)
    said = command(cpu_job, "convert", store, cpu_job.folder / "copy.h5", status=1)
    assert "gpuwrite.predictor of version 2 (it has version 1)" in said
    assert "flow" in command(cpu_job, cpu_job.config, status=1)
    assert described(store)["flow"]["steps"] == 2


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_automatic_chunks_fit_the_least_memory_and_larger_ones_are_refused(cpu_job, suffix):
    cpu_job.tables["output"]["path"] = f"out.{suffix}"
    cpu_job.tables["run"]["memory"] = "1 MiB"
    cpu_job.tables["compression"] = {"predictor": True}
    for dtype in "u1", "f2", "f4", "f8", "c16":
        cpu_job.add(dtype, np.tile(FIELD, (4, 2, 3)).astype(dtype))
    cpu_job.datasets[2]["chunks"] = [48, 40, 54]
    said = cpu_job.fail(2)
    assert "too much for 1.0 MiB of working memory" in said and "use smaller chunks" in said
    del cpu_job.datasets[2]["chunks"]
    cpu_job.run(2)
    np.testing.assert_equal(values_in(cpu_job.folder / f"out.{suffix}"), cpu_job.expected)


def test_automatic_chunks_are_cubes_only_with_the_predictor(cpu_job):
    for name, predictor in ("predicted", True), ("plain", False):
        cpu_job.add(name, generate="turbulence", shape=[512] * 3, compression={"predictor": predictor})
    plan = json.loads(cpu_job.run(None, "--dry-run", "--json").stdout)
    assert [dataset["chunks"] for dataset in plan["datasets"]] == [[64, 64, 64], [1, 512, 512]]


# `write_each_kind` made the stored files with the GPU's encoder, and then appended two more steps of `flow`
# with the CPU's. Never replace these files: add others.
STORED_FLOW_CRC32 = 1320632524


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_the_stored_predicted_files_are_read_and_continued(job, suffix):
    path = job.folder / f"out.{suffix}"
    if suffix == "zarr":
        shutil.unpack_archive(ROOT / "tests/data/zarr-format-1-predictor.tar.gz", job.folder, filter="data")
    else:
        shutil.copyfile(ROOT / "tests/data/format-1-predictor.hdf5", path)
    before = values_in(path)
    check_each_kind(before)
    assert zlib.crc32(before["flow"]) == STORED_FLOW_CRC32
    command(job, "convert", path, job.folder / "plain.h5")
    np.testing.assert_equal(values_in(job.folder / "plain.h5"), before)

    write_each_kind(job, suffix)
    after = values_in(path)
    assert len(after["flow"]) == 6
    np.testing.assert_array_equal(after["flow"][:4], before["flow"])
    assert described(path)["flow"]["predictor"]
    command(job, "verify", path)
