"""Loads shared libraries through ctypes, so that no peer has to be installed at build time."""

import ctypes
import functools
import importlib
import sys
from ctypes.util import find_library
from pathlib import Path
from typing import Any

# These folders are searched before the loader's own.
FOLDERS: list[Path] = []


class Missing(Exception):
    """A case cannot run on this machine. The tables show why."""


def load(*names: str) -> ctypes.CDLL:
    """Loads the first of the libraries that exists. The name "hdf5" means libhdf5.so, of any version."""
    paths = [str(path) for folder in FOLDERS for name in names for path in folder.glob(f"lib{name}.so*")]
    faults = []
    for path in paths or filter(None, map(find_library, names)):
        try:
            return ctypes.CDLL(path)
        except OSError as fault:
            faults.append(str(fault))
    raise Missing(faults[0] if faults else f"lib{names[0]}.so is not installed")


@functools.cache
def package() -> Any:
    """Imports the Python package gpuwrite, from the first of the folders that has it under `python`."""
    sys.path[:0] = [str(folder / "python") for folder in FOLDERS if (folder / "python/gpuwrite").is_dir()]
    try:
        return importlib.import_module("gpuwrite")
    except ImportError as why:
        raise Missing(str(why)) from None


def call(library: ctypes.CDLL, name: str, *arguments: Any, returns: Any = ctypes.c_int) -> Any:
    """Calls a C function. Integers go in 64 bits, which also suits pointers and `int` on 64-bit Linux."""
    if (function := getattr(library, name, None)) is None:
        raise Missing(f"{Path(library._name).name} has no {name}")
    function.restype = returns
    return function(*(ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments))


def lengths(values: tuple[int, ...]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)
