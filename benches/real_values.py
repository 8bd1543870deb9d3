"""Large GPU arrays of real values, for the Python benchmarks."""

import functools
import math
from pathlib import Path
from typing import Any

import cupy
import numpy as np


@functools.cache
def period(data: str) -> Any:
    """Returns all float32 arrays of a folder, end to end, which is too long for any codec to see a repeat."""
    arrays = (np.load(path).ravel() for path in sorted(Path(data).glob("*.npy")))
    return cupy.asarray(np.concatenate([array for array in arrays if array.dtype == np.float32]))


def real_values(data: str, shape: tuple[int, ...], seed: int) -> Any:
    values, size = cupy.roll(period(data), 123_456 * seed), math.prod(shape)
    return cupy.tile(values, -(-size // values.size))[:size].reshape(shape)
