"""A dask array of CuPy blocks to Zarr: `gpuwrite.store` against dask's `to_zarr` with its defaults.

    python benches/dask_store.py FOLDER_OF_NPY_FILES SCRATCH_FOLDER [GB] [GB_FOR_TO_ZARR]

The array has GB (46) gigabytes of float32, in blocks of 368 and 124 MB that tasks make on the GPU from
the real arrays. Both use dask's threads. The plain write is of as many bytes as our store has.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import dask.array as da
import numpy as np
import psutil
import zarr
from real_values import real_values

import gpuwrite

BLOCK, ROWS = (92, 1000, 1000), 1337


def make(data: str, gigabytes: float) -> Any:
    def block(block_info: Any = None) -> Any:
        at = block_info[None]["chunk-location"]
        return real_values(data, block_info[None]["chunk-shape"], 2 * at[0] + at[1])

    layers = max(round(gigabytes * 1e9 / (4 * BLOCK[0] * ROWS * BLOCK[2])), 1)
    chunks = (BLOCK[:1] * layers, (BLOCK[1], ROWS - BLOCK[1]), BLOCK[2:])
    return da.map_blocks(block, chunks=chunks, meta=cupy.empty((0, 0, 0), "f4"))


def measure(title: str, array: Any, path: Path, write: Callable[[Any, Path], object]) -> tuple[float, float]:
    """Prints one row of the table, and returns the rate and the ratio."""
    cupy.get_default_memory_pool().free_all_blocks()
    done, peaks = threading.Event(), np.zeros(2)

    def watch() -> None:
        while not done.wait(0.05):
            free, total = cupy.cuda.runtime.memGetInfo()
            np.maximum(peaks, [psutil.Process().memory_info().rss, total - free], out=peaks)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    write(array, path)
    seconds = time.perf_counter() - started
    done.set()
    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    if not np.array_equal(zarr.open_array(path / "a")[-1, 990:], array[-1, 990:].compute().get()):
        sys.exit("the end of the store is wrong")
    shutil.rmtree(path)
    rate, ratio = array.nbytes / seconds / 1e9, array.nbytes / size
    print(
        f"| {title} | {array.nbytes / 1e9:.1f} GB | {seconds:.1f} s | {rate:.2f} | {ratio:.2f} "
        f"| {peaks[0] / 1e9:.1f} GB | {peaks[1] / 1e9:.1f} GB |"
    )
    return rate, ratio


def plain_write(path: Path, size: float) -> tuple[float, float]:
    """Returns the GB/s of a plain write, before and after waiting for the disk."""
    piece, started = os.urandom(64 << 20), time.perf_counter()
    with path.open("wb", buffering=0) as file, contextlib.ExitStack() as stack:
        stack.callback(path.unlink)
        written = sum(file.write(piece) for _ in range(round(size / len(piece))))
        buffered = time.perf_counter() - started
        os.fsync(file.fileno())
        return written / buffered / 1e9, written / (time.perf_counter() - started) / 1e9


def main(data: str, scratch: str, gigabytes: str = "46", for_peer: str = "") -> None:
    array, part = make(data, float(gigabytes)), make(data, float(for_peer or gigabytes))
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "out.zarr")
        gpuwrite.store(make(data, 0), path.with_stem("warm"), "a", sync=False)
        print(
            "| Writer | Array | Time | GB/s | Ratio | Peak on the host | Peak on the GPU |"
            + "\n"
            + "| --- " * 7
            + "|"
        )
        ours, ratio = measure(
            "store, unsynced", array, path, lambda a, to: gpuwrite.store(a, to, "a", sync=False)
        )
        synced, _ = measure("store", array, path, lambda a, to: gpuwrite.store(a, to, "a"))
        peer, _ = measure(
            "to_zarr, unsynced", part, path, lambda a, to: a.map_blocks(cupy.asnumpy).to_zarr(to / "a")
        )
        print(f"Unsynced, store is {ours / peer:.2f} times as fast as to_zarr.")
        plain = plain_write(path, array.nbytes / ratio)
    for title, rate, limit in zip(["Unsynced", "Synced"], [ours, synced], plain, strict=True):
        print(
            f"{title}, a plain write does {limit:.2f} GB/s, store {rate / ratio / limit:.2f} x ratio x that."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
