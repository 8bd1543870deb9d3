"""The predictor's shared library, whose functions plugin/codec.h declares. Calls to it release the GIL."""

import ctypes
from ctypes import c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = 1
FOLDER = Path(__file__).parent / "_hdf5_plugin"

library = ctypes.CDLL(str(FOLDER / "libh5gpuwrite.so"))
library.H5PLget_plugin_info.restype = c_void_p
library.gw_predictor_bound.argtypes = [c_size_t]
library.gw_predictor_bound.restype = c_size_t
library.gw_predictor_encode.argtypes = [c_void_p, c_void_p, c_int, c_void_p]
library.gw_predictor_encode.restype = c_size_t
library.gw_predictor_decode.argtypes = [c_void_p, c_size_t, c_void_p, c_size_t]
library.gw_predictor_decode.restype = c_char_p


class ChunkDescription(ctypes.Structure):
    _fields_ = (
        ("shape", ctypes.POINTER(c_uint64)),
        ("ndim", c_uint32),
        ("element_bytes", c_uint32),
        ("element_class", c_uint32),
        ("has_fill", c_uint32),
        ("fill", c_uint64),
        ("has_lattice", c_uint32),
        ("lattice", c_int32),
    )


def element_class(dtype: np.dtype[Any]) -> int:
    """Returns the GwElementClass of a type, or raises a TypeError if the format cannot hold the type."""
    if dtype.hasobject or dtype.kind == "T" or not 1 <= dtype.itemsize <= 16:
        raise TypeError(f"the predictor takes elements of a fixed size from 1 to 16 bytes, not {dtype}")
    if dtype != dtype.newbyteorder("<") or dtype.kind not in "biumMf":
        return 2
    return 1 if dtype.kind == "f" else 0


def fill_bits(fill: Any, dtype: np.dtype[Any]) -> int:
    """Returns the first 64 bits of a fill value, or 0 if there is none."""
    return 0 if fill is None else int.from_bytes(np.array(fill, dtype).tobytes()[:8], "little")


def encode(array: NDArray[Any], fill: Any, lattice: int | None) -> bytes:
    array = np.ascontiguousarray(array)
    description = ChunkDescription(
        shape=(c_uint64 * array.ndim)(*array.shape),
        ndim=array.ndim,
        element_bytes=array.itemsize,
        element_class=element_class(array.dtype),
        has_fill=fill is not None,
        fill=fill_bits(fill, array.dtype),
        has_lattice=lattice is not None,
        lattice=lattice or 0,
    )
    chunk = np.empty(library.gw_predictor_bound(array.nbytes), np.uint8)
    size = library.gw_predictor_encode(ctypes.byref(description), array.ctypes.data, True, chunk.ctypes.data)
    if size == 0:
        raise MemoryError(f"a chunk of shape {array.shape} is too large for the predictor")
    return chunk[:size].tobytes()


def decode(chunk: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    chunk = np.ascontiguousarray(chunk)
    array = np.empty(shape, dtype)
    if error := library.gw_predictor_decode(chunk.ctypes.data, chunk.nbytes, array.ctypes.data, array.nbytes):
        raise ValueError(f"a predicted chunk cannot be decoded: {error.decode()}")
    return array
