"""ADIOS2's BP5 engine, through its C interface, since the wheel has neither MPI nor Blosc."""

import contextlib
import functools
from collections.abc import Iterator
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import libraries
import numpy as np
from libraries import lengths
from slab import COMMUNICATOR, WORLD, Slab

from samples import MIB, Array

WRITE, READ_ANYWHERE, DEFERRED, AT_ONCE, APPEND = 1, 6, 4, 5, 0
# These are ADIOS2's codes for the types, by size. Any type but a float is written as unsigned.
FLOATS, UNSIGNED = {4: 1, 8: 2}, {1: 9, 2: 10, 4: 11, 8: 12}
# A compressed block is read whole, so a single block for a whole slab would be of little use.
BLOCK = 16 * MIB

library = functools.cache(functools.partial(libraries.load, "adios2_c"))
mpi_library = functools.cache(functools.partial(libraries.load, "adios2_c_mpi"))


def do(name: str, *arguments: Any) -> None:
    if libraries.call(library(), f"adios2_{name}", *arguments):
        raise RuntimeError(f"adios2_{name} failed")


def make(name: str, *arguments: Any) -> int:
    owner = mpi_library() if name.endswith("_mpi") else library()
    if not (handle := libraries.call(owner, f"adios2_{name}", *arguments, returns=c_void_p)):
        raise RuntimeError(f"adios2_{name} failed")
    return int(handle)


def version() -> str:
    numbers = (c_int.in_dll(library(), f"adios2_version_{part}") for part in ("major", "minor", "patch"))
    return ".".join(str(number.value) for number in numbers)


@contextlib.contextmanager
def opened(path: Path, mode: int, parameters: str) -> Iterator[tuple[int, int, int]]:
    adios = make("init_mpi", COMMUNICATOR)
    io = make("declare_io", adios, b"bench")
    do("set_engine", io, b"BP5")
    do("set_parameters", io, parameters.encode())
    engine = make("open", io, bytes(path), mode)
    yield adios, io, engine
    do("close", engine)
    do("finalize", adios)


def add_operation(adios: int, variable: int, kind: str, parameters: dict[str, object]) -> None:
    operator, index = make("define_operator", adios, kind.encode(), kind.encode()), c_size_t()
    first, *others = ((key.encode(), str(value).encode()) for key, value in parameters.items())
    do("add_operation", byref(index), variable, operator, *first)
    for pair in others:
        do("set_operation_parameter", variable, index, *pair)


def write(path: Path, slab: Slab, *, compressor: str | None = None, zfp_tolerance: float = 0) -> None:
    """Writes the slab, with Blosc's `compressor`, with zfp, or with neither.

    Each rank has a data file of its own, and no statistics are kept.
    """
    # ADIOS2 2.10 reaches zfp's own ratio on a cube, but under half of it on a block of 64 x 256 x 256.
    # The simulated fields are cubes, so each repeat is a block.
    rows = len(slab.sample.values) * (1 if zfp_tolerance else slab.sample.repeats(BLOCK))
    host = slab.to_host()
    parameters = f"AggregationType=EveryoneWrites,NumAggregators={WORLD.size},StatsLevel=0,Profile=Off"
    with opened(path, WRITE, parameters) as (adios, io, engine):
        kind = (FLOATS if host.dtype.kind == "f" and host.itemsize > 2 else UNSIGNED)[host.itemsize]
        box = map(lengths, (slab.whole_shape, slab.offset, host.shape))
        variable = make("define_variable", io, b"array", kind, host.ndim, *box, 0)
        if compressor:
            blosc = {"compressor": compressor, "clevel": 1, "doshuffle": "BLOSC_SHUFFLE"}
            add_operation(adios, variable, "blosc", {**blosc, "nthreads": slab.threads})
        if zfp_tolerance:
            add_operation(adios, variable, "zfp", {"accuracy": zfp_tolerance})
        do("begin_step", engine, APPEND, c_float(-1), byref(c_int()))
        for first in range(0, len(host), rows):
            block, start = host[first : first + rows], (slab.offset[0] + first, *slab.offset[1:])
            do("set_selection", variable, host.ndim, lengths(start), lengths(block.shape))
            do("put", engine, variable, block.ctypes.data, DEFERRED)
        do("end_step", engine)


def read(path: Path, slab: Slab, rows: slice) -> Array:
    """Reads some rows of the whole array. This call is collective."""
    found = np.empty((rows.stop - rows.start, *slab.host.shape[1:]), slab.host.dtype)
    with opened(path, READ_ANYWHERE, "Threads=1") as (_, io, engine):
        variable, start = make("inquire_variable", io, b"array"), (rows.start, *slab.offset[1:])
        do("set_selection", variable, found.ndim, lengths(start), lengths(found.shape))
        do("get", engine, variable, found.ctypes.data, AT_ONCE)
    return found
