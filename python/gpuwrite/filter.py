"""Importing this module lets h5py, netCDF4 and h5netcdf read and write datasets that use the predictor.

    import gpuwrite.filter

It may come before or after those packages. It also sets HDF5_PLUGIN_PATH, for child processes.
"""

import ctypes
import glob
import importlib.util
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _plugin

__all__ = ["ID", "PATH", "options"]

ID = 47873
"""The filter's number in HDF5."""
PATH = str(_plugin.FOLDER)
"""The folder of the plugin, for HDF5_PLUGIN_PATH."""

_CHUNK_ELEMENTS = 64**3


def options(
    shape: Sequence[int], dtype: DTypeLike, *, chunks: Sequence[int] | None = None, fillvalue: Any = None
) -> dict[str, Any]:
    """Returns the keywords that make h5py's `create_dataset` use the predictor, which then loses nothing.

        file.create_dataset("T", data=array, **gpuwrite.filter.options(array.shape, array.dtype))

    Without `chunks`, the chunks are near cubes of at most 64³ elements.
    """
    dtype = np.dtype(dtype)
    chunks = _cubic_chunks(shape) if chunks is None else tuple(map(int, chunks))
    fill = _plugin.fill_bits(fillvalue, dtype)
    element = (dtype.itemsize, _plugin.element_class(dtype))
    fill_values = (int(fillvalue is not None), fill % 2**32, fill >> 32)
    no_lattice = (0, 0)
    values = (_plugin.VERSION, *element, *fill_values, *no_lattice, len(chunks), *chunks)
    keywords = {"chunks": chunks, "compression": ID, "compression_opts": values}
    return keywords if fillvalue is None else {**keywords, "fillvalue": fillvalue}


def _cubic_chunks(shape: Sequence[int]) -> tuple[int, ...]:
    """Halves the longest side until the chunk is small enough. An empty axis is expected to grow."""
    sides = [int(length) or 64 for length in shape]
    while math.prod(sides) > _CHUNK_ELEMENTS:
        longest = sides.index(max(sides))
        sides[longest] = (sides[longest] + 1) // 2
    return tuple(sides)


def _default_folders() -> list[str]:
    """Lists the folders that HDF5 and netCDF4 search only as long as HDF5_PLUGIN_PATH is not set."""
    netcdf = getattr(sys.modules.get("netCDF4"), "__spec__", None) or importlib.util.find_spec("netCDF4")
    packages = (netcdf.submodule_search_locations or []) if netcdf else []
    folders = [
        *(f"{package}/plugins" for package in packages),
        f"{sys.prefix}/lib/hdf5/plugin",
        "/usr/local/hdf5/lib/plugin",
        *glob.glob("/usr/lib/*/hdf5/serial/plugins"),
    ]
    return list(filter(os.path.isdir, folders))


def _extend_search_path() -> None:
    """Serves each HDF5 that is loaded later, since it reads the variable when it starts."""
    given = os.environ.get("HDF5_PLUGIN_PATH")
    others = given.split(os.pathsep) if given else _default_folders()
    if PATH not in others:
        os.environ["HDF5_PLUGIN_PATH"] = os.pathsep.join([PATH, *others])


def _register_with_loaded_libraries() -> None:
    """Serves each HDF5 that is loaded already. Every wheel has its own copy, under a name of its own."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    for path in set(re.findall(r" (/.*/lib(?:vtk)?hdf5[^/\n]*\.so[.\d]*)$", maps, re.MULTILINE)):
        try:
            # The GIL stays held, since most builds of HDF5 are not thread-safe.
            hdf5 = ctypes.PyDLL(path, os.RTLD_NOLOAD)
        except OSError:
            continue
        register = getattr(hdf5, "H5Zregister", None) or getattr(hdf5, "vtkhdf5_H5Zregister", None)
        if register and register(ctypes.c_void_p(_plugin.library.H5PLget_plugin_info())) < 0:
            raise ImportError(f"{path} refused the predictor's filter")


_extend_search_path()
_register_with_loaded_libraries()
