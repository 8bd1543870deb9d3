"""A build backend that fetches CMake, libclang and nvcc if this machine lacks them, and then runs Maturin.

Otherwise a machine with no CUDA toolkit would get a CPU-only package, and pip would hide the warning.
"""

import contextlib
import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, get_requires_for_build_sdist, prepare_metadata_for_build_wheel

import nvcc_fetching

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def has_cmake() -> bool:
    """The bundled HDF5 needs CMake 3.26 or later."""
    if "CMAKE" in os.environ:
        return True
    cmake = shutil.which("cmake")
    said = subprocess.run([cmake, "--version"], capture_output=True, text=True).stdout if cmake else ""
    return [int(number) for number in re.findall(r"\d+", said)[:2]] >= [3, 26]


def has_libclang() -> bool:
    places = ["/usr/lib/libclang.so*", "/usr/lib64/libclang.so*", "/usr/lib/llvm-*/lib/libclang.so*"]
    return "LIBCLANG_PATH" in os.environ or any(map(glob.glob, places))


def has_nvcc() -> bool:
    """Looks for nvcc in the same places as build.rs does."""
    roots = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
    in_a_toolkit = any(Path(root, "bin/nvcc").exists() for root in roots)
    return "NVCC" in os.environ or bool(shutil.which("nvcc")) or in_a_toolkit


def fetched(name: str) -> str | None:
    return next((str(Path(place, name)) for place in sys.path if Path(place, name).exists()), None)


@contextlib.contextmanager
def fetched_tools() -> Iterator[None]:
    if not has_libclang() and (libclang := fetched("clang/native")):
        # The wheel has no stddef.h and the like, so it borrows the C compiler's.
        ask = [os.environ.get("CC", "cc"), "-print-file-name=include"]
        headers = subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
        os.environ["LIBCLANG_PATH"] = libclang
        os.environ.setdefault("BINDGEN_EXTRA_CLANG_ARGS", f"-isystem {headers}")
    with tempfile.TemporaryDirectory() as folder:
        if not has_nvcc() and (nvcc := nvcc_fetching.fetch(Path(folder))):
            os.environ["NVCC"] = str(nvcc)
        yield


def build_plugin() -> None:
    """Builds the HDF5 plugin into the package. Its source is beside this file only in an sdist."""
    here = Path(__file__).resolve().parent
    source = next(folder / "plugin" for folder in [here, here.parent] if (folder / "plugin").is_dir())
    # Make cannot take a path with spaces, which an absolute one may have.
    out = os.path.relpath(here / "gpuwrite/_hdf5_plugin", source)
    subprocess.run(["make", f"OUT={out}"], cwd=source, check=True)


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [
        *maturin.get_requires_for_build_wheel(config_settings),
        *([] if has_cmake() else ["cmake>=3.26"]),
        *([] if has_libclang() else ["libclang"]),
        *([] if has_nvcc() else nvcc_fetching.requirements()),
    ]


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(*arguments: Any, **keywords: Any) -> str:
    build_plugin()
    with fetched_tools():
        return str(maturin.build_wheel(*arguments, **keywords))


def build_editable(*arguments: Any, **keywords: Any) -> str:
    build_plugin()
    with fetched_tools():
        return str(maturin.build_editable(*arguments, **keywords))
