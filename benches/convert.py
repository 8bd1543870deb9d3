"""Converts a large uncompressed netCDF file, beside `nccopy -d4 -s`.

    python benches/convert.py GPUWRITE DATA_FOLDER SCRATCH_FOLDER [GB] [RANKS ...]

The file has GB (4) gigabytes: an equal share for each .npy array of DATA_FOLDER, repeated along its first
axis. Times are of whole processes, with the start of MPI and CUDA. The input is in the page cache. Our
times include a sync, and nccopy's does not. nccopy runs on one core while gpuwrite is timed on the others.
nccopy is given chunks that span one repeat, because the long and narrow chunks that it would choose bring
the next repeat within the reach of deflate.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

REPEATS = 3


def make_input(path: Path, arrays: list[Path], total: float) -> None:
    """Writes the input with dimension scales and creation order, which make an HDF5 file netCDF-4."""
    with h5py.File(path, "w", track_order=True) as file:
        for source in arrays:
            array = np.load(source)
            repeats = max(1, round(total / len(arrays) / array.nbytes))
            shape = (repeats * len(array), *array.shape[1:])
            variable = file.create_dataset(source.stem, shape, array.dtype, track_order=True)
            for start in range(0, shape[0], len(array)):
                variable[start : start + len(array)] = array
            for axis, length in enumerate(shape):
                scale = file.create_dataset(f"{source.stem}_{axis}", (length,), "f4", track_order=True)
                scale.make_scale(f"This is a netCDF dimension but not a netCDF variable.{length:10}")
                variable.dims[axis].attach_scale(scale)


def holds(path: Path, source: Path, shape: tuple[int, ...]) -> bool:
    array = np.load(source)
    with h5py.File(path, rdcc_nbytes=64 << 20) as file:
        variable = file[source.stem]
        parts = (variable[start : start + len(array)] for start in range(0, shape[0], len(array)))
        return variable.shape == shape and all(part.tobytes() == array.tobytes() for part in parts)


def timed(command: list[str | Path]) -> tuple[float, bytes]:
    started = time.perf_counter()
    result = subprocess.run(command, check=True, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL)
    return time.perf_counter() - started, result.stdout


def ours(gpuwrite: str, source: Path, arrays: list[Path], ranks: int) -> tuple[str, float, int]:
    """Returns the row's title, the median time and the file's size, and checks the last file's values."""
    target, runs = source.with_name("ours.nc"), []
    launcher = ["mpirun", "--bind-to", "none", "-n", str(ranks)] if ranks > 1 else []
    for _ in range(REPEATS):
        target.unlink(missing_ok=True)
        seconds, printed = timed([*launcher, gpuwrite, "convert", source, target, "--quiet", "--json"])
        summary = json.loads(printed)
        stages = ", ".join(f"{stage} {spent:.2f}" for stage, spent in summary["seconds"].items())
        print(f"{ranks} ranks: {seconds:.2f} s; {stages}", file=sys.stderr, flush=True)
        runs.append(seconds)
    with h5py.File(source) as file:
        shapes = [file[array.stem].shape for array in arrays]
    with ProcessPoolExecutor() as pool:
        if not all(pool.map(holds, [target] * len(arrays), arrays, shapes)):
            sys.exit(f"the values from {ranks} ranks are wrong")
    return (
        f"gpuwrite on {summary['device_detail']}, {ranks} ranks",
        statistics.median(runs),
        target.stat().st_size,
    )


def main(gpuwrite: str, data: str, scratch: str, gigabytes: str = "4", *ranks: str) -> None:
    arrays = sorted(Path(data).glob("*.npy"))
    if not arrays or not shutil.which("nccopy"):
        sys.exit("this needs .npy arrays in DATA_FOLDER, and nccopy")
    with tempfile.TemporaryDirectory(dir=scratch) as folder, ThreadPoolExecutor() as background:
        source, theirs = Path(folder, "input.nc"), Path(folder, "theirs.nc")
        make_input(source, arrays, float(gigabytes) * 1e9)
        chunks = ",".join(f"{array.stem}_0/{len(np.load(array))}" for array in arrays)
        peer = background.submit(timed, ["nccopy", "-d4", "-s", "-c", chunks, source, theirs])
        rows = [ours(gpuwrite, source, arrays, int(count)) for count in ranks or ("1", "2", "4")]
        peer_seconds, peer_bytes = peer.result()[0], theirs.stat().st_size
        print(f"The input has {source.stat().st_size / 1e9:.2f} GB.\n")
    print("| Program | Time | Times as fast | File | Times the size |\n| --- | --- | --- | --- | --- |")
    for title, seconds, size in [("`nccopy -d4 -s`", peer_seconds, peer_bytes), *rows]:
        figures = (
            f"{seconds:.2f} s | {peer_seconds / seconds:.1f} | {size / 1e9:.3f} GB | {size / peer_bytes:.3f}"
        )
        print(f"| {title} | {figures} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
