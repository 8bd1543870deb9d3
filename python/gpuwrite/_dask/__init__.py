"""`storing` writes dask arrays. `reading` reads datasets as dask arrays, whose graphs `layer` makes."""
