"""Ranks write one file after another, each of which may take over the buffers of the one before it."""

import contextlib
import ctypes

import numpy as np
from mpi4py import MPI

import gpuwrite

WORLD = MPI.COMM_WORLD
HALF = WORLD.Split(WORLD.rank % 2)


def fill(file, comm):
    rows = file.create_dataset("rows", (comm.size, 3000), "i4", chunks=(1, 3000))
    rows[comm.rank] = np.arange(3000) + comm.rank


def write(name, comm=WORLD, **settings):
    with gpuwrite.File(f"{name}.h5", "x", comm=comm, sync=False, **settings) as file:
        fill(file, comm)
        return file.device


def gpu_bytes_in_use():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    with gpuwrite._cuda.selected(0):
        gpuwrite._cuda._call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


print(device := write("first"))
if "emulator" in device:
    # Files with and without a communicator leave one set of buffers, in any order.
    one_set = gpu_bytes_in_use()
    for comm in WORLD, None, WORLD:
        with gpuwrite.File("all.tmp" if comm else f"{WORLD.rank}.tmp", "w", comm=comm, sync=False) as file:
            fill(file, comm or MPI.COMM_SELF)
        assert 0 < gpu_bytes_in_use() < 1.5 * one_set
    gpuwrite.free_memory()
    assert gpu_bytes_in_use() == 0
write("second")
write(f"half{WORLD.rank % 2}", HALF)
write("after-halves")

# Only some ranks have buffers to take over.
if WORLD.rank == 1:
    gpuwrite.free_memory()
write("after-freeing")

# The ranks agree on less memory than the buffers of all but one were made for.
write("less-memory", memory=2**24 if WORLD.rank == 0 else None)
write("after-less-memory")

with contextlib.suppress(KeyError), gpuwrite.File("failed.h5", "x", comm=WORLD) as file:
    fill(file, WORLD)
    raise KeyError
write("after-failing")

with gpuwrite.File("outer.h5", "x", comm=WORLD, sync=False) as outer:
    write("inner")
    fill(outer, WORLD)
write("last")
