"""Calls gpuwrite through `ours.rs`."""

import ctypes
import functools
import json
from pathlib import Path
from typing import Any

import libraries
import numpy as np

from samples import Array, Sample

library = functools.cache(functools.partial(libraries.load, "ours"))


def ask(request: str, **arguments: Any) -> Any:
    text = json.dumps({request: arguments}).encode()
    answer = json.loads(libraries.call(library(), "ask", text, returns=ctypes.c_char_p))
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return answer["result"]


def stop() -> None:
    """Frees the library's buffers, which must happen before MPI ends."""
    if library.cache_info().currsize:
        ask("stop")


def create(path: Path, sample: Sample, repeats: int, **settings: Any) -> None:
    shape, dtype = sample.shape(repeats), sample.values.dtype.name
    layout = {"shape": shape, "dtype": dtype, "chunks": sample.chunks or None, "fill_value": sample.missing}
    ask("create", path=str(path), **layout, **settings)


def rounding(kind: str | None, sample: Sample, share: float) -> dict[str, float]:
    """Returns the setting, "abs_error" or "rel_error", that bounds the error by a share of the range."""
    return {kind: share if kind == "rel_error" else sample.bound(share)} if kind else {}


def write(sample: Sample, address: int, repeats: int, *, rank: int = 0, wait: bool = True) -> None:
    """Writes the repeated sample, which lies at `address` with any ghost cells."""
    values, shape = sample.values, sample.shape(repeats)
    first = address + values.ctypes.data - sample.stored.ctypes.data
    strides = [stride // values.itemsize for stride in values.strides] if sample.ghosts else None
    offset = [rank * shape[0], *[0] * (len(shape) - 1)]
    ask("write", address=first, offset=offset, shape=shape, strides=strides, wait=wait)


def read(path: Path, sample: Sample) -> Array:
    """Reads a file of one sample on the CPU. This serves for the codecs that h5py lacks."""
    found = np.empty_like(sample.values)
    ask("read", path=str(path), address=found.ctypes.data, on_gpu=False)
    return found
