"""The arrays of a folder. Each becomes a sample, which is repeated to any size."""

import dataclasses
import functools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

KIB, MIB = 1 << 10, 1 << 20
SMALLEST, MOST_CHUNKS = 64 * KIB, 16
KEPT_BITS = 10
LARGEST_WHOLE = 64 * MIB
# A value of this magnitude or more marks a missing element, as CMIP's 1e20 does.
LEAST_MARKER = 1e19


@dataclasses.dataclass(frozen=True)
class Sample:
    """An array of whole chunks, so that no chunk holds a repeat when the array is repeated.

    `stored` has `ghosts` more cells on each side of every axis but the first. If `chunks` is empty, gpuwrite
    chooses them. `missing` is the value that marks missing elements.
    """

    name: str
    stored: Array
    chunks: tuple[int, ...]
    ghosts: int = 0
    missing: float | None = None

    @property
    def values(self) -> Array:
        inside = slice(self.ghosts, -self.ghosts or None)
        return self.stored[:, *[inside] * (self.stored.ndim - 1)]

    @functools.cached_property
    def is_valid(self) -> Array:
        """Tells for each element whether it is finite and not missing."""
        is_finite: Array = np.isfinite(self.values)
        return is_finite if self.missing is None else is_finite & (self.values != self.missing)

    @functools.cached_property
    def _range(self) -> float:
        valid = self.values[self.is_valid]
        return float(valid.max()) - float(valid.min()) if valid.size else 0

    def bound(self, share: float) -> float:
        """Returns a share of the valid values' range. It is 0 for the types that not every peer can round."""
        return share * self._range if share and self.values.dtype.name in ("float32", "float64") else 0

    def repeats(self, size: float) -> int:
        """Returns how many times the sample fits in `size` bytes, and at least 1."""
        return max(1, int(size) // self.values.nbytes)

    def shape(self, repeats: int) -> tuple[int, ...]:
        return (len(self.values) * repeats, *self.values.shape[1:])


def in_chunks(name: str, array: Array, chunk_bytes: int = MIB) -> Sample:
    """Makes a sample whose chunks have whole rows.

    The last chunk is filled up with the array's first rows. Of a large array, only some chunks are taken.
    """
    while array[0].nbytes > chunk_bytes:
        array = array.reshape(-1, *array.shape[2:])
    rows = min(len(array), chunk_bytes // array[0].nbytes)
    count = math.ceil(len(array) / rows)
    taken = np.linspace(0, count - 1, min(count, MOST_CHUNKS * MIB // chunk_bytes)).round().astype(int)
    indices = (taken[:, None] * rows + np.arange(rows)).ravel() % len(array)
    values = np.ascontiguousarray(array[indices], array.dtype.newbyteorder("="))
    return Sample(name, values, (rows, *array.shape[1:]))


def whole(name: str, array: Array) -> Sample:
    """Makes a sample in the array's own shape, for automatic chunks. Of a large array, a corner is taken."""
    shape = list(array.shape)
    while math.prod(shape) * array.itemsize > LARGEST_WHOLE:
        shape[shape.index(max(shape))] //= 2
    values = np.array(array[tuple(map(slice, shape))], array.dtype.newbyteorder("="), order="C")
    # SZ3 and zfp take up to four axes.
    values = values.reshape(-1, *shape[-3:]) if len(shape) > 4 else values
    huge = np.unique(values[np.isfinite(values) & (np.abs(values) >= np.float64(LEAST_MARKER))])
    return Sample(name, values, (), missing=float(huge[0]) if len(huge) == 1 else None)


def without_gaps(sample: Sample) -> Sample:
    """Puts the mean in place of missing and non-finite values, for the peers that have no notion of them."""
    if sample.is_valid.all():
        return sample
    mean = float(sample.values[sample.is_valid].mean(dtype="f8"))
    return Sample(sample.name, np.where(sample.is_valid, sample.values, mean), sample.chunks)


def load(folder: str | None, *, is_quiet: bool) -> Iterator[tuple[str, Array]]:
    """Gives the name and the values of each array in `folder` that can be used."""
    for path in sorted(Path(folder).glob("*.npy")) if folder else []:
        try:
            array = np.load(path, mmap_mode="r")
            if array.dtype.kind not in "biufc" or array.real.itemsize > 8 or array.nbytes < SMALLEST:
                raise ValueError(f"it does not have {SMALLEST // KIB} KiB of numbers")
        except (ValueError, EOFError) as fault:
            if not is_quiet:
                print(f"{path} is left out: {fault}", file=sys.stderr)
            continue
        # Not every peer has complex numbers and booleans.
        if array.dtype.kind == "c":
            array = np.stack([array.real, array.imag], -1)
        yield path.stem, array.view("u1") if array.dtype.kind == "b" else array


def flat(sample: Sample, chunk_bytes: int = MIB) -> Sample:
    return in_chunks(sample.name, sample.values.ravel(), chunk_bytes)


def two_bytes(sample: Sample) -> Sample:
    """Returns the sample in 2-byte elements: floats as bfloat16, and integers as their low half."""
    values = sample.values
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = values.astype("f4").view("u4") >> 16
    return flat(Sample(sample.name, values.astype("u2"), ()))


def with_ghosts(sample: Sample, side: int) -> Sample:
    """Returns a slab of 256 x 256 cells across, with one ghost cell, so that rows start at every alignment.

    Its chunks are `side` cells across, and each chunk holds consecutive values of the sample.
    """
    across, depth = 256 // side, MIB // sample.values.itemsize // side**2
    layers = math.ceil(sample.values.nbytes / (across**2 * MIB))
    bricks = np.resize(sample.values, (layers, across, across, depth, side, side))
    slab = bricks.transpose(0, 3, 1, 4, 2, 5).reshape(-1, 256, 256)
    return Sample(sample.name, np.pad(slab, [(0, 0), (1, 1), (1, 1)]), (depth, side, side), 1)


def rounded(values: Array) -> Array:
    """Rounds to the nearest float with KEPT_BITS of mantissa, with ties to even."""
    drop = np.finfo(values.dtype).nmant - KEPT_BITS if values.dtype.kind == "f" else 0
    if drop <= 0:
        return values
    bits = values.view(f"u{values.itemsize}")
    nearest = ((bits + (bits >> drop & 1) + ((1 << drop - 1) - 1)) >> drop << drop).view(values.dtype)
    return np.where(np.isfinite(values), nearest, values)


def shuffled(values: Array, chunk_elements: int) -> Array:
    """Returns the byte planes of each chunk."""
    elements = values.ravel().view("u1").reshape(-1, chunk_elements, values.itemsize)
    return np.ascontiguousarray(elements.transpose(0, 2, 1))


def check(found: Array, expected: Array, *, is_rounded: bool = False) -> None:
    if is_rounded and expected.dtype.kind == "f":
        tiny = float(np.finfo(expected.dtype).tiny)
        is_right = np.allclose(found, expected, 2.0 ** -(KEPT_BITS + 1), tiny, equal_nan=True)
    else:
        is_right = found.tobytes() == expected.tobytes()
    if not is_right:
        raise RuntimeError("what was read back differs from what was written")


def largest_error(found: Array, sample: Sample) -> float:
    """Returns the largest error of a valid value. The result is NaN if such a value has become NaN."""
    with np.errstate(invalid="ignore"):
        errors = np.subtract(found, sample.values, dtype="f8")
    return float(np.abs(errors, out=errors).max(where=sample.is_valid, initial=0))


def check_bound(found: Array, sample: Sample, bound: float) -> float | None:
    """Checks that valid values are within `bound`, and that the others are exact.

    Returns the largest error as a share of `bound`. If that is 0, all must be exact, and there is no result.
    """
    if not bound:
        check(found, sample.values)
        return None
    check(found[~sample.is_valid], sample.values[~sample.is_valid])
    if not (error := largest_error(found, sample)) <= bound:
        raise RuntimeError(f"what was read back is off by {error:g}, but the bound is {bound:g}")
    return error / bound
