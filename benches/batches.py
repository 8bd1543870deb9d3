"""Batches from Zarr through xarray and xbatcher into GPU tensors: our backend against zarr-python's.

    python benches/batches.py FOLDER_OF_NPY_FILES SCRATCH_FOLDER [STEPS]

The data are STEPS (2048) frames of 512 x 512 float32, a chunk each, in the page cache. A batch is 32
frames, and batches come in random order. zarr-python reads our store, and one with its own defaults.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import xbatcher
from real_values import real_values

import gpuwrite

FRAME, BATCH, THREADS = (512, 512), 32, (1, 4, 8)


def rate(field: xr.DataArray, threads: int, expected: torch.Tensor) -> float:
    """Returns the GB/s of the better of two passes over the data."""
    batches = xbatcher.BatchGenerator(field, {**field.sizes, "time": BATCH})
    order = np.random.default_rng(0).permutation(len(batches)).tolist()

    def fetch(index: int) -> bool:
        tensor = torch.from_dlpack(batches[index].data).cuda()
        return index != order[-1] or bool(torch.equal(tensor, expected[index * BATCH :][:BATCH]))

    def epoch() -> float:
        started = time.perf_counter()
        if not all(list(pool.map(fetch, order))):
            sys.exit("a batch is wrong")
        torch.cuda.synchronize()
        return time.perf_counter() - started

    with ThreadPoolExecutor(threads) as pool:
        return int(field.nbytes) / min(epoch(), epoch()) / 1e9


def main(data: str, scratch: str, steps: str = "2048") -> None:
    values = real_values(data, (int(steps), *FRAME), 0)
    dataset = xr.Dataset({"u": (("time", "y", "x"), values)})
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        ours, theirs = Path(folder, "ours.zarr"), Path(folder, "theirs.zarr")
        gpuwrite.save(ours, dataset, options={"u": {"chunks": (1, *FRAME)}}, sync=False)
        dataset.as_numpy().to_zarr(theirs, encoding={"u": {"chunks": (1, *FRAME)}})
        readers = {
            "gpuwrite, our store": xr.open_dataset(ours, engine="gpuwrite", device="cuda"),
            "gpuwrite, its store": xr.open_dataset(theirs, engine="gpuwrite", device="cuda"),
            "zarr-python, its store": xr.open_dataset(theirs, engine="zarr"),
            "zarr-python, our store": xr.open_dataset(ours, engine="zarr"),
        }
        print(
            "| GB/s on threads: |", " | ".join(map(str, THREADS)), "|\n" + "| --- " * (len(THREADS) + 1) + "|"
        )
        for title, opened in readers.items():
            rates = (rate(opened["u"], threads, torch.from_dlpack(values)) for threads in THREADS)
            print(f"| {title} |", " | ".join(f"{one:.2f}" for one in rates), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
