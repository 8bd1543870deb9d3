"""Opens a sparse array of 62 TiB and reads a small slice: through xarray, against zarr-python directly.

    python benches/sparse_xarray.py SCRATCH_FOLDER [STORED_CHUNKS]

Of its 17 million chunks, STORED_CHUNKS (11712) hold data. Each time is the median of 21, from opening
to NumPy's values, and each slice is in another chunk. zarr-python also reads a store of its own making.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

import gpuwrite

SHAPE, CHUNKS, RUNS = (31, 262143, 1048575), (1, 50, 10000), 21


def main(scratch: str, stored: str = "11712") -> None:
    random = np.random.default_rng(0)
    chunk = np.where(random.random(CHUNKS[1:]) < 0.01, random.random(CHUNKS[1:]), 0)
    grid = np.floor_divide(SHAPE, CHUNKS)
    corners = np.stack(np.unravel_index(random.choice(grid.prod(), int(stored), False), grid), 1) * CHUNKS
    boxes = [np.s_[t, y : y + 50, x : x + 10000] for t, y, x in corners.tolist()]

    def milliseconds(read: Callable[[Any], Any]) -> float:
        times = []
        for t, y, x in corners[:RUNS].tolist():
            started = time.perf_counter()
            found = np.asarray(read(np.s_[t, y + 10 : y + 20, x + 100 : x + 200]))
            times.append(time.perf_counter() - started)
            if not np.array_equal(found, chunk[10:20, 100:200]):
                sys.exit("a slice is wrong")
        return 1e3 * statistics.median(times)

    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        theirs = zarr.create_array(f"{folder}/theirs.zarr", shape=SHAPE, chunks=CHUNKS, dtype="f8")
        for box in boxes[:RUNS]:
            theirs[box] = chunk
        paths = [Path(folder, name) for name in ("sparse.zarr", "sparse.h5")]
        for path in paths:
            with gpuwrite.File(path, "w", sync=False) as file:
                dataset = file.create_dataset("a", SHAPE, "f8", chunks=CHUNKS, dims=("t", "y", "x"))
                for first in range(0, len(boxes), 64):
                    file.write([(dataset, box, chunk) for box in boxes[first : first + 64]])

        readers: dict[str, Callable[[Any], Any]] = {
            "zarr-python, its store": lambda key: zarr.open_array(f"{folder}/theirs.zarr", mode="r")[key],
            "zarr-python, our store": lambda key: zarr.open_array(paths[0] / "a", mode="r")[key],
        }
        for path in paths:
            readers |= through_gpuwrite(path)
        times = {title: milliseconds(read) for title, read in readers.items()}
        print("| Reader | ms | Times zarr-python on its store | on ours |\n| --- | --- | --- | --- |")
        its, ours = times["zarr-python, its store"], times["zarr-python, our store"]
        for title, taken in times.items():
            print(f"| {title} | {taken:.1f} | {taken / its:.2f} | {taken / ours:.2f} |")


def through_gpuwrite(path: Path) -> dict[str, Callable[[Any], Any]]:
    return {
        f"File, {path.name}": lambda key: gpuwrite.File(path)["a"][key],
        f"xarray, {path.name}": lambda key: xr.open_dataset(path, engine="gpuwrite")["a"][key],
        f"xarray and dask, {path.name}": lambda key: xr.open_dataset(path, engine="gpuwrite", chunks={})["a"][
            key
        ],
    }


if __name__ == "__main__":
    main(*sys.argv[1:])
