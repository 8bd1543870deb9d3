"""Rounding and statistics as NumPy works them out, in floating point and not on the bits."""

import json
import math
import os
import subprocess

import numpy as np
import pytest

from launching import BIN, ENVIRONMENT, PATIENCE

REALS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
TYPES = [*REALS, "c8", "c16"]


def noise(shape, dtype, seed=0):
    """Returns ordinary values, of both signs if the type has them."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return np.asarray(random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    values = random.normal(3, 20, shape)
    return np.asarray(values + 1j * random.normal(size=shape) if dtype.kind == "c" else values).astype(dtype)


def parts(array):
    """Returns the array's real numbers as a flat array, with two for each complex number."""
    return np.ravel(array).view(array.real.dtype)


def rounded(array, rule):
    values = parts(array)
    with np.errstate(all="ignore"):
        result = rule(values, values.astype(np.longdouble)).astype(values.dtype)
    return (
        np.where(np.isfinite(result) & (values != 0), result, values).view(array.dtype).reshape(array.shape)
    )


def keep_bits(array, bits):
    def rule(values, wide):
        fraction, exponent = np.frexp(wide)
        nearest = np.ldexp(np.rint(np.ldexp(fraction, bits + 1)), exponent - bits - 1)
        return np.where(abs(values) < np.finfo(values.dtype).smallest_normal, wide, nearest)

    return rounded(array, rule)


def abs_error(array, error):
    step = 2.0 ** math.frexp(error)[1]
    return rounded(array, lambda _, wide: np.rint(wide / step) * step + 0)


def spared(before, after, attributes):
    """Returns `after`, but `before` wherever rounding changed whether a value is missing, a flag or valid."""
    old, new = parts(before), parts(after)

    def listed(*names):
        return [number for name in names for number in np.ravel(attributes.get(name, []))]

    def in_both(numbers):
        """A reader compares in the dataset's type or in the attribute's."""
        return [*np.array(numbers, old.dtype), *np.array(numbers, "f8")]

    differs = np.zeros(old.shape, bool)
    for mark in in_both(listed("missing_value", "flag_values")):
        differs |= (old == mark) | (new == mark)
    for low in in_both(listed("valid_min") + listed("valid_range")[:1]):
        differs |= (old < low) != (new < low)
    for high in in_both(listed("valid_max") + listed("valid_range")[1:]):
        differs |= (old > high) != (new > high)
    return np.where(differs, old, new).view(before.dtype).reshape(before.shape)


def largest_error(before, after):
    finite = np.isfinite(parts(before))
    return abs(parts(before)[finite].astype("f8") - parts(after)[finite]).max(initial=0)


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def info(path, *flags):
    """Returns the text of `gpuwrite info`."""
    command, environment = [BIN / "gpuwrite", "info", *flags, path], {**os.environ, **ENVIRONMENT}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    return result.stdout


def described(path, *flags):
    """Returns what `gpuwrite info --json` says of each dataset."""
    found = json.loads(info(path, "--json", *flags), parse_constant=refuse_constant)
    return {dataset["name"]: dataset for dataset in found["datasets"]}


def counted(array, fill=None):
    """Returns the values that are neither the fill value nor NaN, and the counts of NaN and of fill
    values."""
    values, bits = np.ravel(array), f"u{array.itemsize}"
    if fill is not None:
        values = values[values.view(bits) != np.array(fill, array.dtype).view(bits)]
    nans = np.isnan(values)
    return values[~nans].astype(np.longdouble), nans.sum(), array.size - values.size


def check_range(found, values):
    expected = [float(values.min()), float(values.max())] if values.size else [math.nan] * 2
    np.testing.assert_array_equal([float(found["min"]), float(found["max"])], expected)


def check_figures(found, array, fill=None):
    values, nans, fills = counted(array, fill)
    assert (found["count"], found["nans"], found["fills"]) == (values.size, nans, fills)
    check_range(found, values)
    with np.errstate(invalid="ignore"):
        mean, std = (float(values.mean()), float(values.std())) if values.size else (math.nan, math.nan)
    slack = 1e-5 * std if math.isfinite(std) else 0
    assert float(found["mean"]) == pytest.approx(mean, rel=1e-14, abs=slack, nan_ok=True)
    assert float(found["std"]) == pytest.approx(std, rel=1e-5, abs=0, nan_ok=True)


def check_chunks(listed, array, fill=None):
    """Checks each chunk that `info --chunks` lists, and returns their origins."""
    for chunk in listed["statistics"]["chunks"]:
        box = tuple(slice(at, at + by) for at, by in zip(chunk["origin"], listed["chunks"], strict=True))
        values = counted(array[box], fill)[0]
        if chunk["bound"]:
            assert chunk["min"] <= values.min() <= values.max() <= chunk["max"]
        else:
            check_range(chunk, values)
    return [tuple(chunk["origin"]) for chunk in listed["statistics"]["chunks"]]
