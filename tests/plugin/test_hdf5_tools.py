"""HDF5's own programs use the plugin, and name it when they lack it."""

import os
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from chunks import FILTER, PAGE, PLUGIN, filter_values, on_lattice, smooth
from launching import PATIENCE, ROOT

ARRAY = on_lattice(smooth((32, 32, 32)), 64 * -13 + 11).astype("f4")
HINT = "import gpuwrite.filter, or put libh5gpuwrite.so from gpuwrite on HDF5_PLUGIN_PATH"


@pytest.fixture
def run(tmp_path):
    """Writes a.h5 with the plugin, and runs a program beside it."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        values = filter_values(ARRAY)
        file.create_dataset("T", data=ARRAY, chunks=ARRAY.shape, compression=FILTER, compression_opts=values)

    def run(program, *arguments, plugins=PLUGIN, check=True):
        command = [shutil.which(program) or pytest.skip(f"needs {program}"), *arguments]
        variables = {**os.environ, "HDF5_PLUGIN_PATH": str(plugins)}
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
        return subprocess.run(command, cwd=tmp_path, env=variables, check=check, **how).stdout

    return run


def stored(path):
    """Checks the values of a file, and returns the numbers of its filters and the size of its chunks."""
    with h5py.File(path) as file:
        assert np.array_equal(file["T"], ARRAY)
        settings = file["T"].id.get_create_plist()
        filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
        return filters, file["T"].id.get_storage_size()


def test_h5dump_reads_the_values(tmp_path, run):
    run("h5dump", "-d", "T", "-b", "LE", "-o", "values", "a.h5")
    assert (tmp_path / "values").read_bytes() == ARRAY.tobytes()


def test_h5repack_removes_the_filter_and_adds_it_again(tmp_path, run):
    run("h5repack", "-f", "NONE", "a.h5", "plain.h5")
    assert stored(tmp_path / "plain.h5") == ([], ARRAY.nbytes)
    values = filter_values(ARRAY)
    run("h5repack", "-f", f"UD={FILTER},0,{len(values)},{','.join(map(str, values))}", "plain.h5", "again.h5")
    assert stored(tmp_path / "again.h5") == stored(tmp_path / "a.h5")


def test_h5repack_changes_the_chunks(tmp_path, run):
    run("h5repack", "-l", "CHUNK=8x16x32", "a.h5", "other.h5")
    filters, size = stored(tmp_path / "other.h5")
    assert filters == [FILTER]
    assert size < ARRAY.nbytes / 5


def test_a_reader_without_the_plugin_is_told_what_it_lacks(tmp_path, run):
    without = {"plugins": tmp_path, "check": False}
    assert HINT in run("h5dump", "--enable-error-stack", "-d", "T", "a.h5", **without)
    assert HINT in run("h5dump", "-pH", "a.h5", **without)
    # h5py leaves the name out of its error with some versions of HDF5, but it can show it.
    script = "import h5py; T = h5py.File('a.h5')['T']; print(T.id.get_create_plist().get_filter(0)); T[:]"
    said = run(sys.executable, "-c", script, **without)
    assert HINT in said
    assert "OSError" in said


def test_the_plugin_needs_only_the_c_library_and_exports_little(run):
    library = PLUGIN / "libh5gpuwrite.so"
    assert set(re.findall(r"NEEDED +(\w+)", run("objdump", "-p", library))) <= {"libc", "libm"}
    exported = run("nm", "--dynamic", "--defined-only", library).split()[2::3]
    codec = ["gw_predictor_bound", "gw_predictor_decode", "gw_predictor_encode"]
    assert sorted(exported) == ["H5PLget_plugin_info", "H5PLget_plugin_type", *codec]


def test_the_documented_command_has_the_makefiles_flags():
    command = re.search(r"```sh\nc\+\+ (.*?) plugin/\*\.cpp", PAGE, re.S)[1]
    flags = re.search(r"FLAGS := (.*?)\n\n", (ROOT / "plugin/Makefile").read_text(), re.S)[1]
    assert command.replace("plugin/", "").split() == flags.split()
