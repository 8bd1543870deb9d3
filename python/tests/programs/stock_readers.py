"""Reads predicted.nc and predicted.zarr with other packages, and saves each one's values of T in read.npz."""

import os

import h5py
import netCDF4
import numpy as np
import xarray as xr

os.environ.pop("HDF5_PLUGIN_PATH", None)
found = {"zarr": xr.open_zarr("predicted.zarr")["T"].values}

import gpuwrite.filter  # noqa: E402

with h5py.File("predicted.nc") as file:
    assert file["T"].id.get_create_plist().get_filter(0)[0] == gpuwrite.filter.ID
    found["h5py"] = file["T"][...]
with netCDF4.Dataset("predicted.nc") as file:
    found["netCDF4"] = file["T"][...].filled(np.nan)
for engine in ["netcdf4", "h5netcdf", "gpuwrite"]:
    with xr.open_dataset("predicted.nc", engine=engine) as dataset:
        found[f"xarray with {engine}"] = dataset["T"].values
        assert dataset["x"].values.tolist() == (np.arange(23) / 7).tolist()
np.savez("read.npz", **found)
