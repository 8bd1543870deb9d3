"""The model of `rel_error`, and the plugins with which stock readers open predicted datasets."""

import functools
import math
import sys

import h5py
import numpy as np

from launching import BIN
from reference import abs_error

from .contents import PARTICLES

PLUGIN = (BIN.parent / "plugin").resolve()
RECORD = "quantization_maximum_error_of_range"
# This share of a small whole number is never exactly half the step of a lattice.
SHARE = 0.0131


@functools.cache
def register_plugins():
    """Gives the predictor to h5py and to zarr-python, in this process only."""
    import zarr

    from staging import stage

    h5py.h5pl.prepend(bytes(PLUGIN))
    sys.path.insert(0, str(stage()))
    from gpuwrite._zarr_codec import NAME, PredictorCodec

    # zarr was imported before the package was on the path, so it has missed the entry point.
    zarr.registry.register_codec(NAME, PredictorCodec)


def lattice_step(error):
    """Returns the largest number of seven significant bits that is at most twice the error."""
    fraction, exponent = math.frexp(2 * error)
    return math.ldexp(math.floor(128 * fraction), exponent - 7)


def on_lattice(values, error):
    """Rounds values that are small compared with the step. A tie goes where the reciprocal takes it."""
    step = values.dtype.type(lattice_step(error))
    return np.rint(values * (1 / step)) * step + 0


def within_share(dataset, values, fill=None):
    """Returns what the dataset stores of the finite `values`, which all ranks together write in one call."""
    counted = values[values != fill] if fill else values
    if not dataset.rel_error or counted.size == 0 or counted.min() == counted.max():
        return values
    error = dataset.rel_error * (float(counted.max()) - float(counted.min()))
    is_whole = dataset.kind != PARTICLES and values.shape == dataset.shape
    rounded = (on_lattice if dataset.predictor and is_whole else abs_error)(values, error)
    return np.where((values == fill) | (rounded == fill), values, rounded) if fill else rounded
