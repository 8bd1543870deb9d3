"""`backend`, `variable` and `decoding` open files in xarray. `encoding` and `packing` save its datasets."""
