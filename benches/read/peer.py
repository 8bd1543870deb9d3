"""Times h5py and `cupy.asarray` on the files that the `read` benchmark has left.

    python benches/read/peer.py FOLDER_OF_NPY_FILES SCRATCH_FOLDER

Only the first 64 MiB of each file are read, since h5py takes one chunk at a time however many there are.
"""

import statistics
import sys
import time
from pathlib import Path

import cupy
import h5py
import numpy as np

BYTES = 64 << 20
REPEATS = 3


def rate(path: Path, array: Path) -> float:
    """Returns the GB/s from opening the file until the array is on the device."""
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        with h5py.File(path) as file:
            found = cupy.asarray(file["array"][: BYTES // file["array"].dtype.itemsize])
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - started)
    assert found.get().tobytes() == np.resize(np.load(array), found.size).tobytes()
    return float(found.nbytes / statistics.median(seconds) / 1e9)


def main(data: Path, scratch: Path) -> None:
    rates = {path.stem: rate(scratch / f"{path.stem}.h5", path) for path in sorted(data.glob("*.npy"))}
    rates["geometric mean"] = statistics.geometric_mean(rates.values())
    print("| Array | h5py and cupy.asarray |\n| --- | --- |")
    for name, value in rates.items():
        print(f"| {name} | {value:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
