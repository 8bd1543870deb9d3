"""The writers that are timed from a device array to a closed file: gpuwrite, the peers, and plain writes."""

import dataclasses
import importlib
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import adios
import filters
import held
import libraries
import numpy as np
import ours
import parallel_hdf5
from libraries import Missing, lengths
from results import MAIN_SHARE
from slab import WORLD, Slab

from samples import MIB, Array, Sample

PIECE = 8 * MIB
# These are the types in the order of gpuwrite_dtype, which counts from 1.
C_TYPES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")


@dataclasses.dataclass(frozen=True)
class Writer:
    """`write` may return its stages' times. `read` gives rows of the whole array."""

    write: Callable[..., Any]
    read: Callable[[Path, Slab, slice], Array]
    suffix: str
    # Whether `write` takes `sync`. If not, the time to sync the file system afterwards is added.
    syncs_itself: bool = False
    # Whether the writer's speed depends on the values. If not, a few of the arrays will do.
    compresses: bool = True
    # Whether the writer can be measured on this many ranks.
    takes: Callable[[int], bool] = lambda ranks: True
    # The error that is allowed, as a share of the array's range.
    share: float = 0
    # The most bytes for each rank, if the writer is too slow for its section's size.
    most: float = float("inf")
    # What has to be done for each array before the time starts.
    prepare: Callable[[Sample], object] = lambda sample: None


def write_ours(path: Path, slab: Slab, *, on_cpu: bool = False, sync: bool = False, **choices: Any) -> Any:
    on_gpu = bool(slab.gpu) and not on_cpu
    address, repeats = slab.address if on_gpu else slab.to_host().ctypes.data, slab.repeats
    ours.create(path, slab.sample, repeats * WORLD.size, on_gpu=on_gpu, sync=sync, statistics=True, **choices)
    ours.write(slab.sample, address, repeats, rank=WORLD.rank)
    return ours.ask("close")["seconds"]


def write_from_c(path: Path, slab: Slab, *, is_set: bool, sync: bool = False) -> None:
    dtype, box = 1 + C_TYPES.index(slab.host.dtype.str[1:]), (slab.whole_shape, slab.offset, slab.host.shape)
    held.call_c(
        "write_file", bytes(path), is_set, sync, dtype, slab.host.ndim, *map(lengths, box), slab.address
    )


def write_from_python(path: Path, slab: Slab, *, is_set: bool, sync: bool = False) -> None:
    host, rows = slab.host, slice(slab.offset[0], slab.offset[0] + len(slab.host))
    array = held.view(slab.address, host.shape, host.strides, host.dtype.str, is_on_gpu=bool(slab.gpu))
    files = {"files": "rank"} if is_set else {}
    with libraries.package().File(path, "x", comm=WORLD, sync=sync, **files) as file:
        file.create_dataset("array", slab.whole_shape, host.dtype, blocks=[rows])[rows] = array


def read_hdf5(path: Path, slab: Slab, rows: slice) -> Array:
    return parallel_hdf5.read(path, rows)


def open_zarr(path: Path, spec: dict[str, Any], **how: Any) -> Any:
    try:
        tensorstore = importlib.import_module("tensorstore")
    except ImportError:
        raise Missing("TensorStore is not installed") from None
    store = {"driver": "file", "path": str(path / "array")}
    return tensorstore.open({"driver": "zarr3", "kvstore": store, **spec}, **how).result()


def write_tensorstore(path: Path, slab: Slab, *, compressor: str) -> None:
    host = slab.to_host()
    blosc = {"cname": compressor, "clevel": 1, "shuffle": "shuffle", "typesize": host.itemsize}
    metadata = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": slab.sample.chunks}},
        "codecs": [{"name": "blosc", "configuration": blosc}],
    }
    spec = {"metadata": metadata, "context": {"file_io_sync": False}}
    array = open_zarr(path, spec, create=True, shape=host.shape, dtype=host.dtype)
    array.write(host, can_reference_source_data_indefinitely=True).result()


def read_zarr(path: Path, slab: Slab, rows: slice) -> Array:
    return np.asarray(open_zarr(path, {}, read=True)[rows].read().result())


def plain_place(path: Path, slab: Slab, is_shared: bool) -> tuple[Path, int]:
    pitch = -(-slab.host.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    return (path / "all", WORLD.rank * pitch) if is_shared else (path / str(WORLD.rank), 0)


def write_plain(path: Path, slab: Slab, *, is_shared: bool, is_direct: bool, reserves: bool) -> None:
    """Writes the uncompressed bytes, which are on the host already."""
    path.mkdir(exist_ok=True)
    (path, start), data = plain_place(path, slab, is_shared), slab.host.ravel().view("u1")
    aligned = len(data) // mmap.PAGESIZE * mmap.PAGESIZE if is_direct else 0
    for flags, first, end in (os.O_DIRECT, 0, aligned), (0, aligned, len(data)):
        if first == end:
            continue
        try:
            file = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o666)
        except OSError as fault:
            raise Missing(f"this storage refuses it: {fault.strerror}") from None
        if reserves:
            os.posix_fallocate(file, start + first, end - first)
        while first < end:
            first += os.pwrite(file, data[first : min(first + PIECE, end)].data, start + first)
        os.close(file)


def read_plain(path: Path, slab: Slab, rows: slice, *, is_shared: bool) -> Array:
    (path, start), row = plain_place(path, slab, is_shared), slab.host[0].nbytes
    offset = start + (rows.start - slab.offset[0]) * row
    return np.fromfile(path, "u1", (rows.stop - rows.start) * row, offset=offset)


def plain(*, is_shared: bool = True, is_direct: bool = False, reserves: bool = False) -> Writer:
    write = partial(write_plain, is_shared=is_shared, is_direct=is_direct, reserves=reserves)
    read = partial(read_plain, is_shared=is_shared)
    return Writer(write, read, "", compresses=False, takes=lambda ranks: is_shared or ranks > 1)


def hdf5(level: int | None, **how: Any) -> Writer:
    return Writer(partial(parallel_hdf5.write, level=level), read_hdf5, ".h5", **how)


def bp5(compressor: str | None, **how: Any) -> Writer:
    return Writer(partial(adios.write, compressor=compressor), adios.read, ".bp", **how)


def tensorstore(compressor: str) -> Writer:
    """Returns a writer that runs in one process, with a thread for each core."""
    write = partial(write_tensorstore, compressor=compressor)
    return Writer(write, read_zarr, ".zarr", takes=lambda ranks: ranks == 1)


def our_writer(suffix: str = ".h5", **choices: Any) -> Writer:
    read = read_zarr if suffix == ".zarr" else read_hdf5
    return Writer(partial(write_ours, **choices), read, suffix, syncs_itself=True)


def our_default_writers() -> Iterator[tuple[str, Writer]]:
    """Gives the writers that call the public interfaces, and leave the choice of chunks to the library."""
    for language, write in {"C": write_from_c, "Python": write_from_python}.items():
        one_file = Writer(partial(write, is_set=False), read_hdf5, ".h5", syncs_itself=True)
        yield f"gpuwrite, one file, from {language}", one_file
        files = dataclasses.replace(
            one_file, write=partial(write, is_set=True), takes=lambda ranks: ranks > 1
        )
        yield f"gpuwrite, a file for each rank, from {language}", files


def our_bounded_writer(rounding: str, *, predictor: bool) -> Writer:
    def write(path: Path, slab: Slab, *, sync: bool = False) -> Any:
        choices: dict[str, Any] = ours.rounding(rounding, slab.sample, MAIN_SHARE)
        return write_ours(path, slab, sync=sync, predictor=predictor, **choices)

    def prepare(sample: Sample) -> None:
        filters.load_our_plugin()
        # The sample keeps its range, which would otherwise be found while the time runs.
        sample.bound(MAIN_SHARE)

    return Writer(write, read_hdf5, ".h5", syncs_itself=True, share=MAIN_SHARE, prepare=prepare)


def bp5_with_zfp() -> Writer:
    tolerances: dict[str, float] = {}

    def prepare(sample: Sample) -> None:
        adios.library()
        if sample.name not in tolerances:
            with tempfile.TemporaryDirectory() as folder:
                path, bound = Path(folder) / "zfp.h5", sample.bound(MAIN_SHARE)
                tolerances[sample.name] = filters.zfp_tolerance(path, sample, sample.values.shape, bound)

    def write(path: Path, slab: Slab) -> None:
        adios.write(path, slab, zfp_tolerance=tolerances[slab.sample.name])

    return Writer(write, adios.read, ".bp", share=MAIN_SHARE, most=64 * MIB, prepare=prepare)


# Each section has a size of its own, since the slower writers would take too long on the largest.
SECTIONS = {
    "limits": {
        "gpuwrite": our_writer(),
        "Parallel HDF5": hdf5(None, compresses=False),
        "Plain write": plain(),
        "Plain write, fallocate": plain(reserves=True),
        "Plain write, fallocate, O_DIRECT": plain(is_direct=True, reserves=True),
        "Plain write, a file for each rank": plain(is_shared=False, reserves=True),
    },
    "peers": {
        "gpuwrite": our_writer(),
        "gpuwrite, high effort": our_writer(effort="high"),
        **dict(our_default_writers()),
        "gpuwrite, Zarr": our_writer(".zarr"),
        "Parallel HDF5": hdf5(None, compresses=False),
        "ADIOS2 BP5": bp5(None, compresses=False),
        "ADIOS2 BP5, Blosc LZ4": bp5("lz4"),
        "ADIOS2 BP5, Blosc zstd": bp5("zstd"),
        "TensorStore, Blosc LZ4": tensorstore("lz4"),
        "TensorStore, Blosc zstd": tensorstore("zstd"),
    },
    "deflate": {
        "gpuwrite": our_writer(),
        "gpuwrite, CPU": our_writer(on_cpu=True),
        "Parallel HDF5, deflate 1": hdf5(1),
    },
    "predictor files": {
        "gpuwrite, predictor, abs_error": our_bounded_writer("abs_error", predictor=True),
        "gpuwrite, predictor, rel_error": our_bounded_writer("rel_error", predictor=True),
        "gpuwrite, abs_error": our_bounded_writer("abs_error", predictor=False),
        "ADIOS2 BP5, zfp": bp5_with_zfp(),
    },
}
