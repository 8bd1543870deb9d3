"""Writing dask arrays, and reading datasets as dask arrays."""
