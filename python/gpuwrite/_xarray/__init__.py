"""Opening files in xarray, and saving its datasets."""
