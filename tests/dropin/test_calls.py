"""Calls that are passed on, errors, streams, and the library's neighbours in a process."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from dropin.clients import LIBRARY, Place, check_slabs, output_of


def slabs(place, scenario, ranks, **how):
    mode = [] if ranks else ["serial"]
    run = place.run(place.hdf5.program("slabs.c"), scenario, *mode, ranks=ranks, **how)
    check_slabs(place, run, ranks)
    return run


def test_calls_that_are_passed_on_or_refused_act_as_without_the_library(place):
    program = place.hdf5.program("staged.c")
    theirs = place.run(program, "theirs.h5", preload=None)
    ours = place.run(program, "ours.h5")
    place.require_same("ours.h5", "theirs.h5")
    assert ours.output == theirs.output
    assert "H5Dwrite" in ours.output
    assert {Path(name).name for (_, name), count in ours.taken.items() if count} == {"direct"}
    assert '"/device/scaled": a write is left to HDF5, because' in ours.log


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_full_disk_is_an_error_on_every_rank_and_the_write_can_be_repeated(cpu_place, ranks):
    run = slabs(cpu_place, "full_disk", ranks)
    stacks = [re.findall(rf"^rank {rank}: (.*)", run.output, re.M) for rank in range(ranks or 1)]
    assert any("gpuwrite" in entry for entry in stacks[0]), run.output
    assert stacks == stacks[:1] * len(stacks)


def test_ranks_complete_and_read_the_chunks_of_each_other(cpu_place):
    slabs(cpu_place, "rotating", 3)


@pytest.mark.parametrize(
    ("device", "ranks"),
    [("emulated", None), *[pytest.param("gpu", ranks, marks=pytest.mark.gpu) for ranks in (None, 2)]],
)
def test_calls_come_after_the_devices_work_or_after_the_named_stream(tmp_path, hdf5, device, ranks):
    variables = {"TEST_REAL_GPU": 1} if device == "gpu" else {}
    slabs(Place(tmp_path, hdf5, device), "streams", ranks, **variables)


@pytest.mark.parametrize("flags", [(), ("-DBY_LOOKUP",)], ids=["pmpi", "lookup"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_another_profiling_library_still_sees_the_calls(cpu_place, flags, order):
    profiler = cpu_place.hdf5.program("profiler.c", "-shared", "-fPIC", *flags)
    preload = f"{profiler}:{LIBRARY}" if order == "before" else f"{LIBRARY}:{profiler}"
    counts = re.findall(
        r"opens 1, closes 1, writes (\d+)", slabs(cpu_place, "once", 2, preload=preload).output
    )
    assert len(counts) == 2
    assert min(map(int, counts)) > 0


def test_nothing_is_loaded_started_or_said_in_a_process_without_hdf5(serial_place):
    run = serial_place.run("cat", "/proc/self/maps", "/proc/self/status")
    assert LIBRARY.name in run.output
    assert not re.search("gpuwrite_dropin|libmpi|libcuda", run.output)
    assert re.search(r"Threads:\s+1\n", run.output)
    assert run.log == ""


def test_a_program_with_mpi_io_and_no_hdf5_is_left_alone(serial_place):
    code = (
        "from mpi4py import MPI; f = MPI.File.Open(MPI.COMM_WORLD, 'raw', MPI.MODE_CREATE | MPI.MODE_WRONLY)"
    )
    run = serial_place.run(sys.executable, "-c", f"{code}; f.Write_at(0, b'bytes'); f.Close()", ranks=1)
    assert (serial_place.folder / "raw").read_bytes() == b"bytes"
    assert "gpuwrite" not in run.log


def test_nothing_is_said_without_the_log(cpu_place):
    assert cpu_place.run(cpu_place.hdf5.program("slabs.c"), "once", "serial", GPUWRITE_LOG="").log == ""


def test_a_library_that_has_lost_its_other_half_says_so_and_passes_calls_on(cpu_place):
    alone = shutil.copy(LIBRARY, cpu_place.folder)
    run = cpu_place.run(cpu_place.hdf5.program("slabs.c"), "once", "serial", preload=alone)
    assert "libgpuwrite_dropin.so cannot be loaded" in run.log


def test_neither_half_needs_mpi_cuda_or_hdf5():
    for library in LIBRARY, LIBRARY.with_name("libgpuwrite_dropin.so"):
        assert not re.search(r"NEEDED +lib(mpi|cuda|hdf5)", output_of("objdump", "-p", library))
