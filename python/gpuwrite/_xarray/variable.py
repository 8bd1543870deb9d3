"""Variables whose values stay in the file until they are used."""

from collections.abc import Mapping
from typing import Any

import xarray as xr
from xarray.backends import BackendArray
from xarray.core import duck_array_ops, indexing

from .. import _arrays, _selection
from .._source import Source


class LazyArray(BackendArray):
    def __init__(self, source: Source) -> None:
        self.source, self.shape, self.dtype = source, source.shape, source.dtype

    def __deepcopy__(self, memo: object) -> "LazyArray":
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        if isinstance(key, indexing.VectorizedIndexer):
            return indexing.explicit_indexing_adapter(
                key, self.shape, indexing.IndexingSupport.OUTER, self._read
            )
        return self._read(key.tuple)

    def _read(self, key: tuple[Any, ...]) -> Any:
        return self.source.read(_selection.select(key, self.shape, outer=True))


class StoredVariable(xr.Variable):
    """A variable that gives dask an array that knows which chunks are stored.

    xarray offers a backend no other way into `chunks=`. The dask array that xarray would make costs in
    proportion to the grid of chunks, and claims that its blocks are NumPy's.
    """

    __slots__ = ()

    def _selection_in_file(self) -> tuple[Source, list[int | range]] | None:
        data: Any = self._data
        while isinstance(data, indexing.MemoryCachedArray | indexing.CopyOnWriteArray):
            data = data.array
        if not isinstance(data, indexing.LazilyIndexedArray) or not isinstance(data.array, LazyArray):
            return None
        axes = _selection.select(data.key.tuple, data.array.shape, outer=True)
        basic = [axis for axis in axes if isinstance(axis, int | range)]
        return (data.array.source, basic) if len(basic) == len(axes) else None

    def chunk(self, chunks: Any = {}, *more: Any, **keywords: Any) -> Any:  # noqa: B006
        manager, found = keywords.get("chunked_array_type") or "dask", self._selection_in_file()
        is_dask = manager == "dask" or type(manager).__name__ == "DaskManager"
        if not (found and is_dask) or more or keywords.keys() - {"chunked_array_type", "from_array_kwargs"}:
            return super().chunk(chunks, *more, **keywords)
        from .._dask.reading import dask_array

        if isinstance(chunks, Mapping):
            chunks = tuple(chunks.get(dim) or -1 for dim in self.dims)
        return self._replace(data=dask_array(*found, chunks))

    def reduce(self, func: Any, *more: Any, **keywords: Any) -> Any:
        """Avoids xarray's own sum of floats, which first replaces NaN in every block of the grid."""
        is_ours = _arrays.is_dask(self._data) and hasattr(self._data, "_first_name")
        if func is duck_array_ops.sum and is_ours and keywords.get("min_count") is None:
            func = _sum
        return super().reduce(func, *more, **keywords)


def _sum(
    array: Any, axis: Any = None, skipna: bool | None = None, min_count: None = None, **more: Any
) -> Any:
    return array.sum(axis, skips_nan=array.dtype.kind in "fc" and skipna in (None, True), **more)
