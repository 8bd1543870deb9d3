"""Python programs that know nothing of gpuwrite: writers.py FUNCTION NAME writes files that start with NAME.

Each function imports its own clients, because no one Python has them all.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

FIELD = np.sin(np.arange(120 * 250) / 99).reshape(120, 250)
GZIP = {"compression": "gzip", "shuffle": True}


def with_h5py(path):
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("field", data=FIELD, chunks=(32, 100), fletcher32=True, **GZIP)
        narrow = file.create_dataset("narrow", FIELD.shape, "f4", chunks=(16, 64), fillvalue=-1, **GZIP)
        narrow[5:100:2] = FIELD[5:100:2]
        growing = file.create_dataset("growing", (0, 250), "c8", maxshape=(None, 250), chunks=(7, 90), **GZIP)
        for rows in (10, 20, 30):
            growing.resize(rows, 0)
            growing[-10:] = (FIELD[:10] * rows * 1j).astype("c8")
        file.create_dataset("words", data=["one", "three"], **GZIP)
        file.create_dataset("scaled", data=FIELD, scaleoffset=3, **GZIP)
        file["link"] = h5py.SoftLink("/field")
        assert (file["field"][()] == FIELD).all()


def with_netcdf4(path):
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        for name, length in ("time", None), ("y", 120), ("x", 250):
            file.createDimension(name, length)
        field = file.createVariable("field", "f4", ("time", "y", "x"), zlib=True, chunksizes=(2, 50, 100))
        for step in range(3):
            field[step] = np.ma.masked_less(FIELD * step, -0.5)
        assert field[2].max() == np.float32(2 * FIELD.max())


def wheels(name):
    """Each wheel has its own HDF5. They take turns, run at once, and are used again after a fork."""
    with_netcdf4(f"{name}-first.nc")
    with_h5py(f"{name}-first.h5")
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(with_h5py, f"{name}-thread{number}.h5") for number in range(2)]
        jobs.append(pool.submit(with_netcdf4, f"{name}-thread.nc"))
        for job in jobs:
            job.result()
    if os.fork() == 0:
        with_h5py(f"{name}-child.h5")
        with_netcdf4(f"{name}-child.nc")
        os._exit(0)
    assert os.wait()[1] == 0
    with_h5py(f"{name}-last.h5")


def h5py_with_mpi(name):
    from mpi4py import MPI

    # Debian's h5py chooses its parallel build only if mpirun has started it.
    import h5py  # isort: skip

    comm = MPI.COMM_WORLD
    rows = slice(comm.rank * 120 // comm.size, (comm.rank + 1) * 120 // comm.size)
    with h5py.File(f"{name}.h5", "w", driver="mpio", comm=comm) as file:
        field = file.create_dataset("field", FIELD.shape, "f8", chunks=(32, 100), **GZIP)
        with field.collective:
            field[rows] = FIELD[rows]
            field[rows, 90:110] = -FIELD[rows, 90:110]
        file.create_dataset("ranks", (comm.size,), "i4")[comm.rank] = comm.rank


def openpmd(name):
    import openpmd_api as io

    filters = (
        '{"hdf5": {"dataset": {"chunks": [32, 100], "permanent_filters": {"type": "zlib", "aggression": 1}}}}'
    )
    series = io.Series(f"{name}.h5", io.Access.create)
    series.date = "2000-01-01 00:00:00 +0000"
    for step in range(2):
        component = series.iterations[step].meshes["E"]["x"]
        component.reset_dataset(io.Dataset(FIELD.dtype, FIELD.shape, filters))
        for start in (0, 60):
            component.store_chunk(FIELD[start : start + 60] + step, [start, 0], [60, 250])
        series.iterations[step].close()
    series.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
