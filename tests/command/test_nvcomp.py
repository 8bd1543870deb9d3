"""Finding nvCOMP, and doing without it. On the emulator, nvCOMP is a stand-in that can be told to fail."""

import importlib.metadata
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
ADVICE = "pip install 'nvidia-libnvcomp-cu13==6.*'"


@pytest.fixture
def wheel():
    try:
        return importlib.metadata.distribution("nvidia-libnvcomp-cu13")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs the package nvidia-libnvcomp-cu13")


@pytest.fixture
def job(cpu_job):
    cpu_job.emulate()
    cpu_job.tables["run"]["device"] = "cuda"
    cpu_job.tables["compression"] = {"codec": "zstd"}
    cpu_job.add("x", np.arange(1000, dtype="i4"), chunks=[250])
    return cpu_job


def doctor(job):
    (line,) = [line for line in job.start(["doctor"], None).stdout.splitlines() if line.startswith("nvCOMP")]
    return line


def test_our_declarations_match_nvidias_headers(wheel):
    folders = [ROOT / "nvcomp-sys", wheel.locate_file("nvidia/libnvcomp/include")]
    command = [
        os.environ.get("CXX", "c++"),
        "-std=c++17",
        "-fsyntax-only",
        *(f"-I{path}" for path in folders),
    ]
    subprocess.run([*command, ROOT / "tests/nvcomp/declarations.cpp"], check=True)


@pytest.mark.parametrize("variable", ["PYTHONPATH", "VIRTUAL_ENV", "PATH", "GPUWRITE_NVCOMP"])
def test_the_wheel_is_found(cpu_job, wheel, variable):
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "GPUWRITE_NVCOMP"):
        cpu_job.environment.pop(name, None)
    packages = cpu_job.folder / "lib/python3.12/site-packages"
    packages.mkdir(parents=True)
    (packages / "nvidia").symlink_to(wheel.locate_file("nvidia"))
    folder = packages / "nvidia/libnvcomp/lib64"
    places = {"PYTHONPATH": packages, "VIRTUAL_ENV": cpu_job.folder, "PATH": cpu_job.folder / "bin"}
    cpu_job.environment[variable] = str(places.get(variable, folder))
    version = wheel.version.rsplit(".", 1)[0]
    assert doctor(cpu_job).endswith(f"{version}, from {folder}/libnvcomp.so.6")


def test_one_rank_without_it_fails_all_and_says_how_to_get_it(job):
    message = job.fail(before='[ "$RANK" != 1 ] || export GPUWRITE_NVCOMP=/nowhere')
    assert all(part in message for part in ("rank 1", 'dataset "x"', "/nowhere", ADVICE)), message


def test_only_a_gpu_that_writes_these_codecs_needs_it(job):
    job.environment["GPUWRITE_NVCOMP"] = "/nowhere"
    assert ADVICE in doctor(job)
    assert "shuffle + zstd + fletcher32" in job.run(2, "--dry-run").stdout
    job.tables["output"]["mode"] = "overwrite"
    job.tables["run"]["device"] = "cpu"
    job.run(2)
    job.tables["run"]["device"] = "cuda"
    job.tables["compression"] = {"codec": "deflate"}
    job.write(2)


@pytest.mark.parametrize("first", ["zstd", "deflate"])
def test_in_appending_the_files_codec_decides(job, first):
    job.datasets.clear()
    job.add("u", generate="turbulence", shape=[20, 30], dtype="float32", steps=1)
    job.tables["output"]["mode"] = "append"
    job.tables["compression"] = {"codec": first}
    job.run(2)
    job.environment["GPUWRITE_NVCOMP"] = "/nowhere"
    job.tables["compression"] = {"codec": "deflate" if first == "zstd" else "zstd"}
    job.save()
    result = job.start([job.config], 2)
    assert (result.returncode != 0, ADVICE in result.stderr) == (first == "zstd",) * 2, result.stderr


def test_another_major_version_is_refused(job):
    job.environment["STAND_IN_VERSION"] = "5100"
    job.environment["GPUWRITE_NVCOMP"] = job.environment["LD_LIBRARY_PATH"].split(":")[0]
    assert "is version 5.1.0, not 6" in job.fail()


def test_a_chunk_that_it_fails_on_fails_the_job(job):
    job.add("y", np.arange(3, dtype="u1"))
    job.environment["STAND_IN_FAILS"] = "3"
    assert "nvCOMP failed on 1 of" in job.fail()


def test_its_scratch_space_counts_against_memory(job):
    job.add("large", np.arange(2 << 20, dtype="i4"))
    job.environment["STAND_IN_SCRATCH"] = str(10 << 20)
    job.tables["run"]["memory"] = "12 MiB"
    assert 'set memory = "17 MiB"' in job.fail()

    # The device has no more than this to give.
    job.tables["run"]["memory"] = "17 MiB"
    job.environment["EMULATED_FREE_BYTES"] = str(23 << 20)
    assert json.loads(job.run(1, "--json").stdout)["datasets"][1]["chunks_stored"] == 128


def test_tune_tries_its_codecs_or_says_why_not(job):
    job.datasets.clear()
    job.add("x", np.arange(1 << 18, dtype="i4"))
    (dataset,) = json.loads(job.run(1, "tune", "--json").stdout)["datasets"]
    ratios = {trial["codec"]: trial["ratio"] for trial in dataset["trials"]}
    assert ratios["none"] == 1 and min(ratios["zstd"], ratios["lz4"]) > 10

    job.environment["GPUWRITE_NVCOMP"] = "/nowhere"
    (dataset,) = json.loads(job.run(1, "tune", "--json").stdout)["datasets"]
    assert [entry["codec"] for entry in dataset["unavailable"] if ADVICE in entry["reason"]] == [
        "zstd",
        "lz4",
    ]
