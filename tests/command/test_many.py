"""Hundreds of small datasets, which the command writes in batches."""

import numpy as np
import pytest

from reference import TYPES, check_figures, described, keep_bits, noise


@pytest.mark.parametrize(("ranks", "memory"), [(1, "2 GiB"), (3, "2 MiB"), (4, "2 GiB")])
def test_mixed_shapes_types_and_settings(job, ranks, memory):
    random = np.random.default_rng(ranks)
    job.tables["run"]["memory"] = memory
    for index in range(260):
        shape = random.integers(index % 50 > 0, 14, index % 4).tolist()
        array, name = noise(shape, TYPES[index % len(TYPES)], index), f"g{index % 7}/d{index}"
        compression = {"codec": "none" if index % 9 == 0 else "deflate"}
        if array.dtype.kind in "fc" and index % 3 == 0:
            compression["keep_bits"] = 4
        chunks = {"chunks": [5] * len(shape)} if shape and index % 5 == 1 else {}
        job.add(name, array, compression=compression, **chunks)
        if "keep_bits" in compression:
            job.expected[name] = keep_bits(array, 4)
    job.write(ranks)
    found = described(job.output)
    for name, array in job.expected.items():
        if array.size and array.dtype.kind != "c":
            check_figures(found[name]["statistics"]["all"], array)
