"""A dataset as a dask array that knows which chunks are stored."""

import bisect
import collections
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.array.core import Array as GraphArray
from dask.array.core import normalize_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _arrays, _selection
from .._arrays import Shape
from .._source import Source
from .layer import Chunks, SparseLayer, helper_name

_ADDED_AT_ONCE = 16


def _within(positions: range, start: int, length: int) -> range:
    """Returns the indices of the `positions` that lie in `range(start, start + length)`."""
    ends = (start, start + length) if positions.step > 0 else (start + length - 1, start - 1)
    first, last = (len(range(positions.start, end, positions.step)) for end in ends)
    return range(first, min(last, len(positions)))


def _sliced_chunks(lengths: tuple[int, ...], taken: range) -> tuple[int, ...]:
    rising = taken if taken.step > 0 else taken[::-1]
    before = np.clip(-((rising.start - np.cumsum(lengths)) // rising.step), 0, len(taken))
    counts = np.diff(before, prepend=0)
    return tuple(counts[counts > 0][:: 1 if taken.step > 0 else -1].tolist()) or (0,)


@dataclasses.dataclass(frozen=True)
class Blocks:
    """A selection of a dataset, cut into dask's blocks."""

    source: Source
    axes: tuple[int | range, ...]
    chunks: Chunks

    def name(self, what: str, *more: object) -> str:
        parts = (self.source.__dask_tokenize__(), self.axes, self.chunks, more)
        return f"gpuwrite_{what}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}"

    def sliced(self, taken: list[int | range]) -> Self:
        """Returns a part of the selection. `taken` has an entry for each axis that the selection has left."""
        axes = _within_selection(self.axes, taken)
        chunks = (
            _sliced_chunks(n, at) for n, at in zip(self.chunks, taken, strict=True) if isinstance(at, range)
        )
        return dataclasses.replace(self, axes=axes, chunks=tuple(chunks))

    def stored(self) -> Iterator[tuple[Shape, list[int | range]]]:
        """Yields each block that has a stored element, as its index and its part of the dataset."""
        edges = [list(itertools.accumulate(lengths, initial=0)) for lengths in self.chunks]
        indices: set[Shape] = set()
        for offset, shape in self.source.stored_boxes(self.axes):
            along = zip(self.axes, offset, shape, strict=True)
            places = [
                _within(axis, start, length) for axis, start, length in along if isinstance(axis, range)
            ]
            if all(places):
                spans = (
                    range(bisect.bisect_right(cuts, at.start) - 1, bisect.bisect_left(cuts, at.stop))
                    for cuts, at in zip(edges, places, strict=True)
                )
                indices.update(itertools.product(*spans))
        for index in sorted(indices):
            parts = (slice(*cuts[at : at + 2]) for cuts, at in zip(edges, index, strict=True))
            yield index, [axis if isinstance(axis, int) else axis[next(parts)] for axis in self.axes]

    def reads(self, name: str) -> tuple[dict[Any, Task], Any]:
        tasks = [Task((name, *index), self.source.read, axes) for index, axes in self.stored()]
        return {task.key: task for task in tasks}, self.source.fill()


def _take(positions: range, taken: int | range) -> int | range:
    if isinstance(taken, int):
        return positions[taken]
    start, step = positions.start + taken.start * positions.step, taken.step * positions.step
    return range(start, start + len(taken) * step, step) if taken else range(0)


def _within_selection(axes: tuple[int | range, ...], taken: list[int | range]) -> tuple[int | range, ...]:
    """Returns the positions in the dataset that `taken` selects of the selection `axes`."""
    entries = iter(taken)
    return tuple(axis if isinstance(axis, int) else _take(axis, next(entries)) for axis in axes)


def _basic_selection(key: Any, shape: Shape) -> list[int | range]:
    """Returns the selection of a `key` that has only integers and slices."""
    return [axis for axis in _selection.select(key, shape) if not isinstance(axis, np.ndarray)]


@dataclasses.dataclass(frozen=True)
class Sum:
    """A sum over some axes, for which the blocks that are not stored are only counted."""

    blocks: Blocks
    over: Shape
    dtype: np.dtype[Any]
    keepdims: bool
    skips_nan: bool

    def left(self, of_each_axis: Any, summed: Any) -> tuple[Any, ...]:
        kept = (summed if axis in self.over else entry for axis, entry in enumerate(of_each_axis))
        return tuple(entry for axis, entry in enumerate(kept) if self.keepdims or axis not in self.over)

    def of_block(self, axes: list[int | range]) -> Any:
        with _arrays.computing_on(self.blocks.source.gpu) as xp:
            add = xp.nansum if self.skips_nan else xp.sum
            return add(self.blocks.source.read(axes), self.over, self.dtype, keepdims=self.keepdims)

    def of_fill(self, fill: Any, count: int) -> Any:
        if count == 0 or (self.skips_nan and fill != fill):
            return self.dtype.type(0)
        wide = self.dtype if self.dtype.kind in "biu" else np.result_type(self.dtype, "f8")
        return (np.array([fill]).astype(wide) * np.array([count]).astype(wide)).astype(self.dtype)[0]

    def tasks(self, name: str) -> tuple[dict[Any, Task], Any]:
        fill, lengths = self.blocks.source.fill(), _selection.shape_of(self.blocks.axes)
        terms = math.prod(lengths[axis] for axis in self.over)
        tasks, parts, covered = [], collections.defaultdict(list), collections.Counter[Shape]()
        # A task that held all of `self` would take the grid to its worker.
        lean = dataclasses.replace(self, blocks=dataclasses.replace(self.blocks, chunks=()))
        for index, axes in self.blocks.stored():
            tasks.append(Task((helper_name("part", name), *index), lean.of_block, axes))
            shape, result = _selection.shape_of(axes), self.left(index, 0)
            parts[result].append(TaskRef(tasks[-1].key))
            covered[result] += math.prod(shape[axis] for axis in self.over)
        for result, some in parts.items():
            while len(some) > _ADDED_AT_ONCE:
                groups, some = (
                    [some[at : at + _ADDED_AT_ONCE] for at in range(0, len(some), _ADDED_AT_ONCE)],
                    [],
                )
                for group in groups:
                    tasks.append(Task((helper_name("add", name), len(tasks)), _add, *group))
                    some.append(TaskRef(tasks[-1].key))
            tasks.append(Task((name, *result), _add, *some, self.of_fill(fill, terms - covered[result])))
        return {task.key: task for task in tasks}, self.of_fill(fill, terms)


def _add(*terms: Any) -> Any:
    return sum(terms[1:], terms[0])


def _arguments(
    name: str, chunks: Chunks, dtype: np.dtype[Any], gpu: int | None, make: Callable[[str], Any]
) -> tuple[Any, ...]:
    layer = SparseLayer(name, chunks, gpu, functools.partial(make, name))
    meta = _arrays.namespace(gpu).empty((0,) * len(chunks), dtype)
    return HighLevelGraph({name: layer}, {name: set()}), name, chunks, dtype, meta


class _CountsAsDask(type):
    """xarray refuses to compute arrays together whose types differ, even if one is the other's subclass."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is GraphArray

    def __hash__(cls) -> int:
        return hash(GraphArray)


class StoredArray(GraphArray, metaclass=_CountsAsDask):
    """A dask array whose slices and sums use the file's list of chunks. Other operations are dask's own."""

    _blocks: Blocks | None = None
    _first_name = ""

    @classmethod
    def _of_blocks(cls, blocks: Blocks) -> "StoredArray":
        source = blocks.source
        array = cls(*_arguments(blocks.name("read"), blocks.chunks, source.dtype, source.gpu, blocks.reads))
        array._blocks, array._first_name = blocks, array.name
        return array

    def _unchanged(self) -> Blocks | None:
        """Returns the blocks, unless an assignment has given the array a new graph and a new name."""
        return self._blocks if self.name == self._first_name else None

    def copy(self) -> da.Array:
        blocks = self._unchanged()
        return self._of_blocks(blocks) if blocks else super().copy()

    def __getitem__(self, key: Any) -> da.Array:
        blocks, entries = self._unchanged(), key if isinstance(key, tuple) else (key,)
        is_basic = all(type(at) in (int, slice, type(...)) or isinstance(at, np.integer) for at in entries)
        if not (blocks and is_basic):
            return super().__getitem__(key)
        return self._of_blocks(blocks.sliced(_basic_selection(key, self.shape)))

    def sum(
        self,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        split_every: Any = None,
        out: Any = None,
        *,
        skips_nan: bool = False,
    ) -> da.Array:
        blocks = self._unchanged()
        if not blocks or out is not None or self.dtype.kind not in "biufc":
            return (da.nansum if skips_nan else da.sum)(self, axis, dtype, keepdims, split_every, out)
        over = tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)
        total = Sum(blocks, over, np.zeros(1, self.dtype).sum(dtype=dtype).dtype, keepdims, skips_nan)
        name = blocks.name("sum", over, total.dtype, keepdims, skips_nan)
        return da.Array(
            *_arguments(name, total.left(self.chunks, (1,)), total.dtype, blocks.source.gpu, total.tasks)
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        is_plain = len(arguments) in (1, 2) and keywords.keys() <= {"axis", "dtype", "keepdims"}
        if function in (np.sum, np.nansum) and is_plain and arguments[0] is self:
            return self.sum(*arguments[1:], **keywords, skips_nan=function is np.nansum)
        return super().__array_function__(function, types, arguments, keywords)


def dask_array(source: Source, axes: list[int | range], chunks: Any) -> da.Array:
    """Returns a selection as a dask array. `chunks` is in any of dask's forms, or None for the file's."""
    shape, stored = _selection.shape_of(axes), None
    if source.chunks:
        stored = tuple(n for n, axis in zip(source.chunks, axes, strict=True) if isinstance(axis, range))
    if chunks is None:
        chunks = stored or (-1 if source.dtype.hasobject else "auto")
    chunks = normalize_chunks(chunks, shape, dtype=source.dtype, previous_chunks=stored)
    blocks = Blocks(source, tuple(axes), chunks)
    if da.Array is GraphArray:
        return StoredArray._of_blocks(blocks)
    # With `array.query-planning`, dask's arrays are expressions, which accept no custom graph.
    meta = _arrays.namespace(source.gpu).empty((0,) * len(shape), source.dtype)
    return da.from_array(_Indexable(blocks), chunks, asarray=False, fancy=False, meta=meta)


class _Indexable:
    """A selection as `dask.array.from_array` takes it."""

    def __init__(self, blocks: Blocks) -> None:
        self._name = blocks.name("read")
        self._source, self._axes = blocks.source, blocks.axes
        self.shape, self.dtype = _selection.shape_of(blocks.axes), blocks.source.dtype
        self.ndim = len(self.shape)

    def __dask_tokenize__(self) -> str:
        return self._name

    def __getitem__(self, key: Any) -> Any:
        return self._source.read(_within_selection(self._axes, _basic_selection(key, self.shape)))
