"""Runs tasks that save lazy arrays, on a worker whose only thread they occupy."""

import dask.array as da
import h5py
import xarray as xr
from distributed import Client, worker_client

import gpuwrite

RISING = da.arange(12.0, chunks=3)


def save(path):
    gpuwrite.save(path, xr.Dataset({"a": ("x", RISING), "total": RISING.sum()}), keep_bits=10)


def store(path):
    with worker_client() as client:
        gpuwrite.store(client.persist(RISING), path, "a")


def assign(path):
    with gpuwrite.File(path, "w") as file:
        file["a"] = RISING


LOOPBACK = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
with Client(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK) as client:
    tasks = {f"{task.__name__}.h5": task for task in [save, store, assign]}
    futures = {path: client.submit(task, path) for path, task in tasks.items()}
    for path, future in futures.items():
        # Only a hang takes this long.
        future.result(timeout=120)
        assert h5py.File(path)["a"][:].tolist() == list(range(12))
