"""Reads predicted datasets with stock h5py, netCDF4 and zarr-python, set up as the manual says."""

import sys

import numpy as np

from installation import python_path, succeed

# These programs never import gpuwrite. Their arguments are a path and the names of datasets.
HDF5_READER = """
import sys, h5py, netCDF4, numpy as np
path, *names = sys.argv[1:]
with h5py.File(path) as file:
    assert all(file[name].id.get_create_plist().get_filter(0)[0] == 47873 for name in names)
    arrays = [file[name][()] for name in names]
with netCDF4.Dataset(path) as file:
    file.set_auto_mask(False)
    assert all(file[name][...].tobytes() == array.tobytes() for name, array in zip(names, arrays))
np.savez("read.npz", *arrays)
"""
ZARR_READER = """
import sys, zarr, numpy as np
path, *names = sys.argv[1:]
arrays = [zarr.open_array(f"{path}/{name}", mode="r") for name in names]
assert all(array.serializer.to_dict()["name"] == "gpuwrite.predictor" for array in arrays)
np.savez("read.npz", *(array[...] for array in arrays))
"""


def predicted_arrays(site, path, *names):
    """Returns the values of datasets that must use the predictor."""
    if path.endswith(".zarr"):
        program, variables = ZARR_READER, {"PYTHONPATH": python_path()}
    else:
        program, variables = HDF5_READER, {"HDF5_PLUGIN_PATH": site.installation.lib / "hdf5/plugin"}
    succeed(sys.executable, "-c", program, path, *names, cwd=site.folder, **variables)
    with np.load(site.folder / "read.npz") as arrays:
        return list(arrays.values())


def check_relative_error(found, exact, share, slack=0):
    """Checks that the bound holds, and that rounding has made use of it."""
    bound = share * np.ptp(exact.astype("f8"))
    assert bound / 8 < abs(found - exact.astype("f8")).max() <= bound + slack
