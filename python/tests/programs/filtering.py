"""Imports the modules that the arguments name, in that order, and reads and rewrites predicted.nc."""

import importlib
import os
import subprocess
import sys

os.environ.pop("HDF5_PLUGIN_PATH", None)
for name in sys.argv[1:]:
    importlib.import_module(name)

# A child that knows nothing of gpuwrite can read the file.
subprocess.run(
    [sys.executable, "-c", "import h5py; assert h5py.File('predicted.nc')['T'][7] == 7"], check=True
)
for name, opener in [("h5py", "File"), ("netCDF4", "Dataset"), ("h5netcdf", "File")]:
    with getattr(importlib.import_module(name), opener)("predicted.nc", "r+") as file:
        print(file["T"][:].sum())
        file["T"][0] = file["T"][0] + 1

# netCDF4's own plugins are still found.
with sys.modules["netCDF4"].Dataset("other.nc", "w") as file:
    file.createDimension("x", 1000)
    file.createVariable("T", "f4", "x", compression="zstd")[:] = 1
