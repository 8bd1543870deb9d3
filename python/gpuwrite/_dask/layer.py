"""A layer of a dask graph that costs in proportion to its stored blocks, not to its grid."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Alias, Task

from .. import _arrays

Chunks = tuple[tuple[int, ...], ...]


def helper_name(role: str, name: str) -> str:
    """Returns the name of the tasks from which the blocks of array `name` are made.

    When dask fuses such a task with a block's, it calls the result `{role}-{name}`, with the block's index.
    A helper under that very key would be overwritten.
    """
    return f"{role}-{name}-helper"


def _constant(value: Any, shape: tuple[int, ...], gpu: int | None) -> Any:
    with _arrays.computing_on(gpu) as xp:
        return xp.broadcast_to(xp.asarray(value), shape)


class SparseLayer(Layer):
    """A layer in which only some blocks have tasks. `make` returns those tasks, and the others' value.

    The other blocks share one constant for each shape, which takes no memory.
    """

    has_legacy_tasks = False

    def __init__(
        self, name: str, chunks: Chunks, gpu: int | None, make: Callable[[], tuple[dict[Any, Task], Any]]
    ) -> None:
        super().__init__()
        self.name, self._chunks, self._gpu, self._make = name, chunks, gpu, make

    def __reduce__(self) -> tuple[Any, ...]:
        # The pickle has the finished tasks, so that the scheduler of a cluster needs no access to the file.
        return SparseLayer, (self.name, self._chunks, self._gpu, functools.partial(tuple, self._contents))

    @functools.cached_property
    def _contents(self) -> tuple[dict[Any, Task], Any]:
        return self._make()

    def _is_block(self, key: Any) -> bool:
        return isinstance(key, tuple) and key[0] == self.name

    def _blocks(self) -> Iterator[Any]:
        return itertools.product([self.name], *(range(len(lengths)) for lengths in self._chunks))

    def _others(self) -> list[Any]:
        """Returns the keys of the tasks and constants that the blocks are made from."""
        constants = itertools.product([helper_name("fill", self.name)], *map(set, self._chunks))
        return [*constants, *itertools.filterfalse(self._is_block, self._contents[0])]

    def __getitem__(self, key: Any) -> Any:
        tasks, fill = self._contents
        if key in tasks:
            return tasks[key]
        if self._is_block(key):
            shape = (lengths[at] for lengths, at in zip(self._chunks, key[1:], strict=True))
            return Alias(key, (helper_name("fill", self.name), *shape))
        if isinstance(key, tuple) and key[0] == helper_name("fill", self.name):
            return Task(key, _constant, fill, key[1:], self._gpu)
        raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(self._blocks(), self._others())

    def __len__(self) -> int:
        return math.prod(map(len, self._chunks)) + len(self._others())

    def is_materialized(self) -> bool:
        return False

    def get_output_keys(self) -> set[Any]:
        return set(self._blocks())

    def cull(self, keys: set[Any], all_hlg_keys: Any) -> tuple[Layer, dict[Any, set[Any]]]:
        kept, wanted = {}, list(filter(self._is_block, keys))
        while wanted:
            if (key := wanted.pop()) not in kept:
                kept[key] = self[key]
                wanted += kept[key].dependencies
        layer = MaterializedLayer(kept, annotations=self.annotations)
        return layer, {key: set(node.dependencies) for key, node in kept.items()}
