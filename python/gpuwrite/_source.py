"""A dataset as dask and xarray read it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _arrays, _selection
from ._loading import load
from ._selection import Axis
from ._snapshot import Snapshot


@dataclasses.dataclass(frozen=True)
class Source:
    """A dataset that can be pickled, and that does not depend on a `File` staying open."""

    snapshot: Snapshot
    path: str
    # The type of the values after `decode`.
    dtype: np.dtype[Any]
    gpu: int | None = None
    # This function takes the module NumPy or CuPy, and that module's array of stored values.
    decode: Callable[[Any, Any], Any] | None = None

    def __post_init__(self) -> None:
        _arrays.namespace(self.gpu)

    def __dask_tokenize__(self) -> object:
        return self.snapshot.token, self.path, str(self.dtype), self.gpu, repr(self.decode)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.snapshot.info(self.path).shape)

    @property
    def chunks(self) -> list[int] | None:
        return self.snapshot.info(self.path).chunks

    def whole(self) -> list[int | range]:
        return [range(length) for length in self.shape]

    def read(self, axes: Sequence[Axis]) -> Any:
        with _arrays.computing_on(self.gpu) as xp:
            stored = load(self.snapshot, self.path, list(axes), self.gpu)
            return self.decode(xp, stored) if self.decode else stored

    def stored_boxes(self, axes: Sequence[Axis]) -> list[tuple[list[int], list[int]]]:
        """Returns the offsets and shapes of the stored chunks that meet the box around a selection."""
        if 0 in _selection.shape_of(axes):
            return []
        opening = self.snapshot.opening()
        info = opening.info(self.path)
        if info.dtype is None or not info.shape:
            return [([0] * len(info.shape), info.shape)]
        return [chunk[:2] for chunk in opening.reader.chunks_in(info, *_selection.bounding_box(axes))]

    def fill(self) -> Any:
        """Returns the value that the chunks which are not stored read as."""
        spec = self.snapshot.spec(self.path)
        stored = np.zeros(1, spec.dtype) if spec.fill_bytes is None else np.array([spec.fill_value])
        return (self.decode(np, stored) if self.decode else stored)[0]
