"""Runs the built command under a real mpirun.

GPUWRITE_DATA  a folder of real .npy arrays, and of HDF5 files under files/ (optional)
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from launching import BIN, ENVIRONMENT, PATIENCE, emulated_driver, launcher


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


class Job:
    """A folder with inputs, a config and an output."""

    def __init__(self, folder, device="cpu"):
        self.folder = folder
        self.output = folder / "out.h5"
        self.config = folder / "config.toml"
        self.tables = {"output": {"path": "out.h5"}, "run": {"device": "cpu" if device == "cpu" else "cuda"}}
        self.datasets = []
        self.expected = {}
        self.environment = {**os.environ, **ENVIRONMENT}
        if device == "emulated":
            self.emulate()

    def emulate(self, **settings):
        # This variable is meant for the real GPUs, but would also choose among the emulated ones.
        self.environment.pop("CUDA_VISIBLE_DEVICES", None)
        self.environment.update(settings, **emulated_driver())

    def add(self, name, array=None, **keys):
        """Adds a dataset that should hold `array`, from a .npy file unless `keys` name a source."""
        if "input" not in keys and "generate" not in keys:
            keys["input"] = f"input{len(self.datasets)}.npy"
            np.save(self.folder / keys["input"], array)
        if array is not None:
            self.expected[name] = array
        self.datasets.append({"name": name, **keys})

    def save(self):
        tables = [(f"[{name}]", keys) for name, keys in self.tables.items()]
        tables += [("[[dataset]]", keys) for keys in self.datasets]
        lines = [
            line for title, keys in tables for line in (title, *(f"{k} = {toml(v)}" for k, v in keys.items()))
        ]
        self.config.write_text("\n".join(lines) + "\n", encoding="utf-8")

    def command(self, arguments, ranks, program="gpuwrite", shell=None):
        return [*launcher(ranks, shell), str(BIN / program), *map(str, arguments)]

    def start(self, arguments, ranks, **how):
        return subprocess.run(
            self.command(arguments, ranks, **how),
            env=self.environment,
            cwd=self.folder.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def run(self, ranks, *flags, save=True, **how):
        if save:
            self.save()
        result = self.start([*flags, self.config], ranks, **how)
        assert result.returncode == 0, result.stderr
        return result

    def write(self, ranks, **how):
        """Runs the job, checks every value in h5py, and returns the summary."""
        summary = json.loads(self.run(ranks, "--json", **how).stdout)
        with h5py.File(self.output) as file:
            for name, array in self.expected.items():
                assert (file[name].shape, file[name].dtype) == (array.shape, array.dtype.newbyteorder("<")), (
                    name
                )
                assert file[name][()].tobytes() == little_endian(array), name
        return summary

    def fail(self, ranks=3, save=True, before=":"):
        """Runs a job that must fail on every rank and leave nothing behind. Returns its one message."""
        if save:
            self.save()
        files = {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}
        result = self.start([self.config], ranks, shell=f'{before}; "$@"; echo "status $?"')
        assert result.stdout.split("\n") == ["status 1"] * ranks + [""], result.stdout + result.stderr
        assert {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()} == files
        _, *messages = result.stderr.split("gpuwrite: error: ")
        assert len(messages) == 1, result.stderr
        return messages[0]

    def check_with_h5dump(self):
        if not shutil.which("h5dump"):
            pytest.skip("h5py read every value, but h5dump is not installed")
        dump = self.folder / "dump.bin"
        for name, array in self.expected.items():
            command = ["h5dump", "-d", f"/{name}", "-b", "FILE", "-o", dump, self.output]
            subprocess.run(
                command, check=True, capture_output=True, env={**os.environ, "HDF5_PLUGIN_PRELOAD": "::"}
            )
            assert dump.read_bytes() == little_endian(array), name


def little_endian(array):
    return (array.byteswap() if array.dtype.byteorder == ">" else array).tobytes()


@pytest.fixture
def job(tmp_path, device):
    """A job on each back end in turn."""
    return Job(tmp_path, device)


@pytest.fixture
def cpu_job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def real_data():
    if not os.environ.get("GPUWRITE_DATA"):
        pytest.skip("GPUWRITE_DATA is not set")
    return Path(os.environ["GPUWRITE_DATA"]).resolve()


@pytest.fixture
def real_files(real_data):
    paths = sorted(real_data.glob("files/*"))
    if not paths:
        pytest.skip("GPUWRITE_DATA has no files/")
    return paths
