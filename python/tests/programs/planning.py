"""Reads and stores with dask's `array.query-planning`, which is fixed when `dask.array` is imported."""

import dask
import numpy as np

import gpuwrite

dask.config.set({"array.query-planning": True})
ARRAY = np.arange(48.0).reshape(8, 6)

gpuwrite.save("in.h5", {"a": ARRAY}, options={"a": {"chunks": (3, 2)}})
lazy = gpuwrite.File("in.h5")["a"].to_dask()
assert hasattr(lazy, "expr") and lazy.chunks == ((3, 3, 2), (2, 2, 2))
assert (lazy[1:7:2, 3].compute() == ARRAY[1:7:2, 3]).all()
assert lazy.sum().compute() == ARRAY.sum()
gpuwrite.store(lazy + 1, "out.zarr", "a")
assert (gpuwrite.File("out.zarr")["a"][...] == ARRAY + 1).all()
gpuwrite.store(lazy / 7, "out.zarr", "lazy", rel_error=0.01, predictor=True)
gpuwrite.save("out.zarr", {"eager": ARRAY / 7}, mode="a", rel_error=0.01, predictor=True)
with gpuwrite.File("out.zarr") as file:
    assert (file["lazy"][...] == file["eager"][...]).all() and (file["lazy"][...] != ARRAY / 7).any()
