"""Prints the sum of a Zarr array, without importing gpuwrite."""

import sys

import zarr

print(zarr.open_array(sys.argv[1])[:].sum())
