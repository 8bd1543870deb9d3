"""A sparse array of 62 TiB: the time to open it and read a small slice, and the space that it takes.

    python benches/sparse_slices.py GPUWRITE SCRATCH_FOLDER [STORED_CHUNKS]

Of its 17 million chunks, STORED_CHUNKS (11712) hold data. gpuwrite, zarr-python and h5py each write it.
A slice's time runs from opening to NumPy's values, and is the median of 21 slices in different chunks. The
other times are of one run, and those of `info` and `verify` include starting the command.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

import gpuwrite

SHAPE, CHUNKS, RUNS, MIB = (31, 262143, 1048575), (1, 50, 10000), 21, 1 << 20


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - started)


def write_all(folder: Path, corners: list[list[int]], chunk: Any) -> None:
    boxes = [np.s_[t, y : y + CHUNKS[1], x : x + CHUNKS[2]] for t, y, x in corners]
    for name in ("ours.h5", "ours.zarr"):
        with gpuwrite.File(folder / name, "w", sync=False) as file:
            dataset = file.create_dataset("a", SHAPE, "f8", chunks=CHUNKS)
            for first in range(0, len(boxes), 64):
                file.write([(dataset, box, chunk) for box in boxes[first : first + 64]])

    # zarr-python and h5py are slow to compress, so they compress the chunk only once.
    array = zarr.open_group(folder / "zarr-python.zarr").create_array(
        "a", shape=SHAPE, chunks=CHUNKS, dtype="f8"
    )
    array[boxes[0]] = chunk
    files = [
        folder.joinpath("zarr-python.zarr/a/c", *map(str, np.floor_divide(at, CHUNKS))) for at in corners
    ]
    for path in files[1:]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files[0].read_bytes())
    with h5py.File(folder / "h5py.h5", "w") as other:
        theirs = other.create_dataset("a", SHAPE, "f8", chunks=CHUNKS, shuffle=True, compression=1)
        theirs[boxes[0]] = chunk
        _, stored = theirs.id.read_direct_chunk(corners[0])
        for corner in corners[1:]:
            theirs.id.write_direct_chunk(corner, stored)


def main(command: str, scratch: str, count: str = "11712") -> None:
    random = np.random.default_rng(0)
    chunk = np.where(random.random(CHUNKS[1:]) < 0.01, random.random(CHUNKS[1:]), 0)
    grid = np.floor_divide(SHAPE, CHUNKS)
    cells = np.unravel_index(random.choice(grid.prod(), int(count), replace=False), grid)
    corners = (np.stack(cells, 1) * CHUNKS).tolist()

    def slice_time(open_array: Callable[[], Any]) -> float:
        def read(t: int, y: int, x: int) -> None:
            if not np.array_equal(open_array()[t, y + 10 : y + 20, x + 100 : x + 200], chunk[10:20, 100:200]):
                sys.exit("a slice is wrong")

        return statistics.median(milliseconds(partial(read, *corner)) for corner in corners[:RUNS])

    def row(path: Path) -> str:
        ours = slice_time(lambda: gpuwrite.File(path)["a"])
        peer = slice_time(
            lambda: zarr.open_array(path / "a", mode="r") if path.is_dir() else h5py.File(path)["a"]
        )
        chunks: list[Any] = []
        listing = milliseconds(lambda: chunks.extend(gpuwrite.File(path)["a"].stored_chunks()))
        if sorted(list(found.offset) for found in chunks) != sorted(corners):
            sys.exit("the list of chunks is wrong")
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        info, verify = (milliseconds(partial(run, [command, name, path])) for name in ("info", "verify"))
        stored = sum(found.stored_bytes for found in chunks)
        on_disk = sum(512 * part.stat().st_blocks for part in [path, *path.rglob("*")])
        cells = [
            f"{ours:.1f}",
            f"{peer:.1f}",
            f"{ours / baseline:.2f}",
            f"{listing:.0f}",
            f"{info:.0f}",
            f"{verify:.0f}",
        ]
        cells += [f"{size / MIB:.1f}" for size in (stored, on_disk, 1.05 * stored + 16 * MIB)]
        return f"| {path.name} | {' | '.join(cells)} |"

    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        write_all(folder, corners, chunk)
        baseline = slice_time(lambda: zarr.open_array(folder / "zarr-python.zarr/a", mode="r"))
        print(f"zarr-python opens its own store and reads a slice in {baseline:.1f} ms.\n")
        print(
            "| File | Slice, ms | by zarr-python or h5py | Times the above | List, ms "
            "| `info`, ms | `verify`, ms | Chunks, MiB | On disk | Target |\n" + "| --- " * 10 + "|"
        )
        for path in sorted(folder.iterdir()):
            print(row(path), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
