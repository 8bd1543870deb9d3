"""Files to read, and the arrays that they hold. Each function returns the arrays by dataset and step."""

import h5py
import numpy as np

from calls import CODEC_NONE, PARTICLES, STEPS, Calls
from reads import NO_STEP
from reference import TYPES, keep_bits, noise

SHAPE = (7, 9, 11)
TIMES = [0, 10, 20]
COUNTS = [12, 0, 7]
# This array is far larger than any memory, and no loop over its chunks would finish.
SPARSE = (2**17, 2**19)
SPARSE_CHUNKS = {(0, 8): 5, (2**16, 2**18): 150, (2**17 - 4, 0): 300}


def own_arrays():
    """Each step's layer k of u has values from 100 * (step + k) on."""
    z, y, x = np.indices(SHAPE)
    u = np.array([100 * (step + z) + y + x / 16 for step in range(3)], "f4")
    u[1, 4:] = -1
    rows = noise((sum(COUNTS), 3), "f8")
    arrays = {("fields/u", NO_STEP): u, ("p", NO_STEP): rows, ("scalar", NO_STEP): np.array(2.5)}
    arrays["rounded", NO_STEP] = keep_bits(noise(50, "f4"), 5)
    arrays |= {("fields/u", step): u[step] for step in range(3)}
    arrays |= {("p", step): part for step, part in enumerate(np.split(rows, np.cumsum(COUNTS)[:-1]))}
    return arrays | {(dtype, NO_STEP): noise((5, 13), dtype) for dtype in TYPES}


def write_own(site):
    """Writes the file through the C library, on three ranks."""
    arrays, job = own_arrays(), Calls(site, 3)
    job.define("fields/u", "f4", SHAPE, STEPS, chunks=(2, 9, 6), fill=-1, dims=["z", "y", "x"])
    job.define("p", "f8", (0, 3), PARTICLES, chunks=(5, 3))
    job.define("scalar", "f8", ())
    job.define("rounded", "f4", (50,), keep_bits=5)
    job.define("sparse", "i4", SPARSE, chunks=(4, 8))
    for dtype in TYPES:
        job.define(dtype, dtype, (5, 13), chunks=(3, 8), codec=CODEC_NONE if dtype == "i2" else 0)
    job.set_attribute("/", "title", "a sample")
    job.set_attribute("fields", "levels", np.array([-3, 500], "i2"))
    job.set_attribute("fields/u", "scale", np.array(0.25, "f4"))
    job.set_attribute("fields/u", "unknown", np.array(np.nan))
    job.write(
        [(rank, name, arrays[name, NO_STEP]) for rank, name in enumerate([*TYPES, "scalar", "rounded"])]
    )
    job.write([(1, "sparse", np.full((4, 8), value, "i4"), *at) for at, value in SPARSE_CHUNKS.items()])
    for step, time in enumerate(TIMES):
        with job.step(time):
            # Step 1 leaves out the last layers.
            layers = [(z, "fields/u", arrays["fields/u", step][z : z + 1], z, 0, 0) for z in range(7)]
            job.write(layers[:4] if step == 1 else layers)
            job.write([(rank, "p", part) for rank, part in enumerate(np.array_split(arrays["p", step], 3))])
    job.run()
    return arrays


def write_with_h5py(path):
    arrays = {
        "flat": noise((6, 7), "f8"),
        "g/packed": noise((20, 30), "f4"),
        "big": noise(9, "i4").astype(">i4"),
    }
    with h5py.File(path, "w") as file:
        file["flat"], file["big"], file["names"] = arrays["flat"], arrays["big"], [b"a", b"bc"]
        file.create_dataset(
            "g/packed", data=arrays["g/packed"], chunks=(8, 16), shuffle=True, compression="gzip"
        )
        file["g"].attrs.update(flag=True, texts=["a", "bc"])
    return {(name, NO_STEP): array for name, array in arrays.items()}


def write_with_zarr(zarr, path, version):
    arrays = {"plain": noise((20, 30), "f4"), "g/other": noise((9, 16), "i8")}
    root = zarr.create_group(path, zarr_format=version)
    root.create_array("plain", data=arrays["plain"], chunks=(8, 16))
    root.create_array(
        "g/other", data=arrays["g/other"], chunks=(2, 4), shards=(4, 8) if version == 3 else None
    )
    return {(name, NO_STEP): array for name, array in arrays.items()}
