"""What the figures of `benches/numbers.rs` are compared with, on one core.

    python benches/peers.py FOLDER_OF_NPY_FILES SCRATCH_FOLDER

For each array: the ratio of shuffle + zlib level 4 on 1 MiB chunks with 10 mantissa bits kept, and the
time for h5py to write 10,000 datasets of 64 KiB with the same filters, exact and unsynced. That time
is ten times the one for 1,000.
"""

import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

MIB = 1 << 20


def rounded(array: NDArray[Any], kept: int) -> NDArray[Any]:
    if array.dtype.kind != "f":
        return array
    bits, drop = array.view(f"u{array.itemsize}"), np.finfo(array.dtype).nmant - kept
    nearest = (bits + (bits >> drop & 1) + ((1 << drop - 1) - 1)) >> drop << drop
    return np.where(np.isfinite(array), nearest, bits)


def zlib_ratio(array: NDArray[Any]) -> float:
    chunks = np.resize(array, 32 * MIB // array.itemsize).view("u1").reshape(32, -1, array.itemsize)
    return 32 * MIB / sum(len(zlib.compress(chunk.T.tobytes(), 4)) for chunk in chunks)


def h5py_milliseconds(array: NDArray[Any], path: Path) -> float:
    parts = np.resize(array, (1000, (64 << 10) // array.itemsize))
    started = time.perf_counter()
    with h5py.File(path, "w") as file:
        for index, part in enumerate(parts):
            file.create_dataset(f"a{index}", data=part, chunks=part.shape, shuffle=True, compression="gzip")
    return (time.perf_counter() - started) * 1e4


def main(data: str, scratch: str) -> None:
    print("| Array | zlib 4, ratio at 10 bits | h5py to closed file, ms |\n| --- | --- | --- |")
    rows = []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        for path in sorted(Path(data).glob("*.npy")):
            array = np.load(path).ravel()
            rows.append((zlib_ratio(rounded(array, 10)), h5py_milliseconds(array, Path(folder) / "peer.h5")))
            print(f"| {path.stem} | {rows[-1][0]:.2f} | {rows[-1][1]:.0f} |")
    ratio, milliseconds = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"| geometric mean | {ratio:.2f} | {milliseconds:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
