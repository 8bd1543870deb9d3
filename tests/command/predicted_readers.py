"""Reads a file with netCDF4 and with VTK, which have private copies of HDF5. Usage: FILE OUTPUT.npz

It saves what each reader finds, and the error of a reader that fails.
"""

import sys
from pathlib import Path

import netCDF4
import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOHDF import vtkHDFReader

path, found = Path(sys.argv[1]), {}
with netCDF4.Dataset(path) as file:
    file.set_auto_maskandscale(False)
    for name, variable in file.variables.items():
        try:
            found[f"netCDF {name}"] = variable[...]
        except RuntimeError as error:
            found[f"netCDF {name}"] = str(error)

reader = vtkHDFReader()
reader.SetFileName(f"{path}.vtkhdf")
reader.UpdateInformation()
steps = []
for time in found["netCDF time"]:
    if reader.UpdateTimeStep(time):
        steps.append(vtk_to_numpy(reader.GetOutputDataObject(0).GetPointData().GetArray("flow")).copy())
np.savez(sys.argv[2], VTK=steps, **found)
