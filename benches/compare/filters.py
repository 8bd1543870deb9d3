"""The HDF5 filters that h5py runs: gpuwrite's plugin, plain deflate, and SZ3 and zfp from hdf5plugin."""

import functools
import importlib
import logging
import math
from pathlib import Path
from typing import Any

import h5py
import libraries
import numpy as np
from libraries import Missing

import samples
from samples import Array, Sample

PLUGIN = "libh5gpuwrite.so"
# These are the tolerances that zfp is tried with, as multiples of the power of two below the bound.
ZFP_FACTORS, ZFP_FIRST_FACTOR = [2.0**power for power in range(-4, 9)], 4.0


@functools.cache
def load_our_plugin() -> None:
    folder = next((folder for folder in libraries.FOLDERS if (folder / PLUGIN).exists()), None)
    if folder is None:
        raise Missing(f"{PLUGIN} has not been built")
    h5py.h5pl.prepend(bytes(folder))


def hdf5plugin() -> Any:
    # A pack has only two of the package's filters, and each rank would complain of all the others.
    logging.getLogger("hdf5plugin").setLevel(logging.CRITICAL)
    try:
        return importlib.import_module("hdf5plugin")
    except ImportError:
        raise Missing("hdf5plugin is not installed") from None


def version() -> str:
    return str(hdf5plugin().version)


def write(path: Path, values: Array, chunks: tuple[int, ...], settings: Any) -> None:
    """Writes the values, and repeats their edges to fill the last chunks. HDF5 would fill those with zeros,
    and a lossy filter would pay for the jump."""
    padding = [(0, -length % side) for length, side in zip(values.shape, chunks, strict=True)]
    with h5py.File(path, "w", locking=False) as file:
        file.create_dataset("array", data=np.pad(values, padding, "edge"), chunks=chunks, **settings)


def read(path: Path, found: Array) -> Array:
    """Fills `found` from the first corner of the file's array."""
    with h5py.File(path, "r", locking=False) as file:
        file["array"].read_direct(found, tuple(map(slice, found.shape)))
    return found


def stored_bytes(path: Path) -> int:
    with h5py.File(path, "r", locking=False) as file:
        return max(1, int(file["array"].id.get_storage_size()))


def zfp_tolerance(path: Path, sample: Sample, chunks: tuple[int, ...], bound: float) -> float:
    """Returns the loosest tolerance with which zfp's largest error is within `bound`, and leaves that file.

    zfp rounds its tolerance down to a power of two, and then errs by several times less. With `bound` itself
    as its tolerance, it would be compared at a much smaller error than the others.
    """
    unit, trial = 2.0 ** math.floor(math.log2(bound)), path.with_suffix(".trial")

    def holds(factor: float) -> bool:
        write(trial, sample.values, chunks, hdf5plugin().Zfp(accuracy=factor * unit))
        is_within = samples.largest_error(read(trial, np.empty_like(sample.values)), sample) <= bound
        trial.replace(path) if is_within else trial.unlink()
        return is_within

    factor = ZFP_FIRST_FACTOR
    if holds(factor):
        while 2 * factor in ZFP_FACTORS and holds(2 * factor):
            factor *= 2
        return float(factor * unit)
    while (factor := factor / 2) in ZFP_FACTORS:
        if holds(factor):
            return float(factor * unit)
    raise RuntimeError("zfp exceeds the bound with every tolerance")
