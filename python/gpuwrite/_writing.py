"""A file that is open for writing: the library's calls, and a record of what the file holds."""

import contextlib
import dataclasses
import io
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _assigning, _attribute_values, _devices, _selection
from ._arrays import Shape, View
from ._gpuwrite import Context, Handle, Writer
from ._in_flight import InFlight
from ._ranks import Ranks
from ._reading import Reading, join
from ._selection import Axis, Box
from ._snapshot import Snapshot
from ._spec import Spec

# A selection with a step or a list is written as separate blocks, and every rank hears of each.
_MOST_BLOCKS = 4096


class Settings(NamedTuple):
    device: object
    memory: int | None
    sync: bool
    statistics: bool
    exact: bool
    stripe_count: int | None
    stripe_size: int | None


class Prepared(NamedTuple):
    """Values for a dataset. The view keeps their memory."""

    path: str
    view: View
    boxes: list[Box]


def _close_forgotten(writer: Writer, path: str, process: int, ranks: Ranks | None) -> None:
    """The program may have been cut short, so such a file never replaces another."""
    if process != os.getpid():
        return
    if ranks and ranks.size > 1:
        message = f"{path} was never closed, which needs all ranks, so it is left as of its last commit"
        ranks.desert(message)
    elif writer.would_replace():
        message = f"{path} was never closed, so the file that it was to replace is kept"
    else:
        writer.close_unless_failed()
        return
    writer.let_go()
    warnings.warn(message, RuntimeWarning, stacklevel=1)


class Writing(Reading):
    """With `comm`, whatever changes the file is collective."""

    def __init__(self, path: str, mode: str, comm: Any, settings: Settings) -> None:
        super().__init__(path, None)
        self._process = os.getpid()
        self._ranks = None if comm is None else Ranks(comm)
        self._lock: contextlib.AbstractContextManager[object] = (
            self._ranks.call_lock if self._ranks else threading.RLock()
        )
        self.is_alone = self._ranks is None or self._ranks.size == 1
        self.rank = self._ranks.rank if self._ranks else 0
        # Groups have no spec.
        self._objects: dict[str, Spec | None] = {"": None}
        self._attributes: dict[str, dict[str, Any]] = {}
        self._handles: dict[str, Handle] = {}
        # An earlier job's datasets that have been used before any `create_dataset` asked for them.
        self._found: set[str] = set()
        # An earlier job's datasets that go with the steps. They grow only once they are found.
        self._stepped: list[str] = []
        # The library's own datasets, which have an element for each step that has ended.
        self._per_step_arrays: set[str] = set()
        self._is_flushed = False
        # The datasets that the step has changed, if one has begun.
        self._in_step: set[str] | None = None
        self._in_flight = InFlight()
        with contextlib.ExitStack() as undo:
            if self._ranks:
                undo.callback(self._ranks.free)
            self._open(mode, settings, undo)
            undo.pop_all()
        self._forgotten = weakref.finalize(
            self, _close_forgotten, self.writer, path, self._process, self._ranks
        )

    def _open(self, mode: str, settings: Settings, undo: contextlib.ExitStack) -> None:
        with self._together("opening"):
            # Another host may have cached the name, so only rank 0's view counts.
            if self.rank == 0:
                Context.look_up(self.path)
                os.stat(self.path if mode == "r+" else os.path.dirname(self.path))
            self.memory = _devices.bytes_of(settings.memory)
            _devices.check(settings.device)
        if self._ranks:
            self.context = _devices.start(settings.device, self.memory, self._ranks)
        else:
            self.context = _devices.shared(settings.device, self.memory)
        self.writer = Writer(self.context, self.path, mode, settings)
        undo.callback(self.writer.let_go)
        with self._together("opening"):
            # All at once, since commits in the background would disturb a later look.
            if self.writer.is_continued():
                self._inherit(Snapshot(self.path, self.memory), "")

    def _inherit(self, snapshot: Snapshot, group: str) -> None:
        self._attributes[group] = dict(snapshot.attributes(group))
        for name, is_dataset in snapshot.reader.members(group):
            path = join(group, name)
            self._objects[path] = snapshot.spec(path) if is_dataset else None
            if is_dataset:
                self._attributes[path] = dict(snapshot.attributes(path))
                if (info := snapshot.info(path)).is_bookkeeping and info.shape:
                    self._per_step_arrays.add(path)
                elif info.kind != "fixed":
                    self._stepped.append(path)
            else:
                self._inherit(snapshot, path)

    def __reduce__(self) -> Any:
        raise TypeError(f"{self.path} is open for writing, so it cannot be pickled; see gpuwrite.store")

    def _together(self, doing: str) -> contextlib.AbstractContextManager[None]:
        """Encloses the checks that this rank makes by itself before a collective call."""
        self.check_open()
        return self._ranks.together(doing) if self._ranks else contextlib.nullcontext()

    def check_open(self) -> None:
        # A thread of the parent may have held the lock at the fork, so this comes before taking that.
        if self._process != os.getpid():
            raise ValueError("a forked process cannot write its parent's file")
        super().check_open()

    def undisturbed(self) -> contextlib.AbstractContextManager[object]:
        self.check_open()
        return self._lock

    def is_dataset(self, path: str) -> bool | None:
        self.check_open()
        return self._objects[path] is not None if path in self._objects else None

    def members(self, group: str) -> list[str]:
        parts = (path.rpartition("/") for path in self.paths())
        return [name for parent, _, name in parts if parent == group]

    def paths(self) -> list[str]:
        self.check_open()
        return [path for path in list(self._objects) if path]

    def spec(self, path: str) -> Spec:
        self.check_open()
        if (spec := self._objects.get(path)) is None:
            raise KeyError(f'{self.path} has no dataset "{path}"')
        return spec

    def shape(self, path: str) -> Shape:
        spec = self.spec(path)
        if path in self._per_step_arrays:
            return (self.steps(),)
        if spec.kind == "steps":
            return (self.steps() + (self._in_step is not None), *spec.shape)
        return super().shape(path) if spec.kind == "particles" else spec.shape

    def attributes(self, path: str) -> dict[str, Any]:
        self.check_open()
        return self._attributes.setdefault(path, {})

    def steps(self) -> int:
        return self.writer.steps()

    def snapshot(self, dataset: str | None = None) -> Snapshot:
        with self.undisturbed():
            self.check_open()
            if dataset in (self._in_step or ()):
                raise ValueError(f'this step has changed "{dataset}", which can be read when it has ended')
            if not self._is_flushed:
                if not self.is_alone:
                    raise ValueError("all ranks must call flush() before any reads what they have written")
                self._snapshot = Snapshot(self.writer.flush_for_reading(), self.memory)
                self._is_flushed = True
                self._in_flight.clear()
            self._snapshot = self._snapshot or Snapshot(self.path, self.memory)
            return self._snapshot

    def note_change(self, paths: Iterable[str] = ()) -> None:
        with self._lock:
            self._is_flushed, self._snapshot = False, None
            if self._in_step is not None:
                self._in_step.update(paths)

    def _add_groups(self, path: str) -> None:
        parts = path.split("/")
        for depth in range(1, len(parts) + 1):
            self._objects.setdefault("/".join(parts[:depth]), None)

    def _add_per_step_array(self, path: str, dtype: str) -> None:
        if path not in self._objects:
            self._objects[path] = Spec(path, (0,), np.dtype(dtype), dtype, dims=("time",))
            self._per_step_arrays.add(path)

    def add_group(self, path: str) -> None:
        with self._lock:
            with self._together("adding a group"):
                if path in self._objects:
                    raise ValueError(f'{self.path} has "{path}" already')
            self.writer.create_group(path)
            self._add_groups(path)
            self.note_change()

    def define(self, make: Callable[[], Spec]) -> str:
        with self._lock:
            with self._together("defining a dataset"):
                spec = make()
                Writer.check(spec)
                is_unclaimed = spec.name in self._found or spec.name not in self._handles
                if (
                    is_unclaimed
                    and spec.name not in self._per_step_arrays
                    and (old := self._objects.get(spec.name))
                ):
                    spec.check_continues(old)
            if spec.name in self._found:
                self._found.remove(spec.name)
                return spec.name
            self._handles[spec.name], chunks = self.writer.define(spec)
            self._add_groups(spec.name)
            if self._objects[spec.name] is None:
                has_chunks = spec.kind != "fixed" or (spec.shape and 0 not in spec.shape)
                chosen = tuple(chunks) if has_chunks else None
                self._objects[spec.name] = dataclasses.replace(spec, chunks=chosen, blocks=())
                if spec.fill_bytes is not None:
                    self.attributes(spec.name)[_attribute_values.FILL_VALUE] = spec.fill_value
            if spec.kind == "particles":
                self._add_per_step_array(f"{spec.name}_offset", "int64")
                self._add_per_step_array(f"{spec.name}_count", "int64")
            if spec.kind != "fixed":
                self._add_per_step_array("time", "float64")
            self.note_change([spec.name])
            if spec.known_dtype().kind == "b":
                self.set_attribute(spec.name, "dtype", "bool")
            return spec.name

    def handle(self, path: str) -> Handle:
        with self._lock:
            if path not in self._handles:
                self._handles[path], _ = self.writer.define(self.spec(path).continuing())
                self._found.add(path)
            return self._handles[path]

    def set_attribute(self, path: str, name: str, value: Any) -> None:
        with self._lock:
            with self._together("setting an attribute"):
                values, shape = _attribute_values.encode(name, value)
            self.writer.set_attribute(f"/{path}", name, values, bool(shape))
            self.attributes(path)[name] = _attribute_values.decode(name, values, shape)
            self.note_change()

    def select(self, path: str, key: Any) -> list[Axis]:
        """What an index selects for writing, without the axis of steps."""
        spec = self.spec(path)
        if key is None or spec.kind == "particles":
            raise ValueError("particles are written with append(), and other datasets with an index")
        if spec.kind == "fixed":
            return _selection.select(key, spec.shape)
        if self._in_step is None:
            raise ValueError(f'dataset "{path}" is written within a step: use `with file.step(time)`')
        step, *axes = _selection.select(key, self.shape(path))
        if step != self.steps():
            raise IndexError(
                f"only the step that has begun can be written: its index is {self.steps()} or -1"
            )
        return axes

    def prepare(self, path: str, key: Any, array: Any) -> Prepared:
        """With a `key` of None, `array` has rows to add to particles."""
        spec, attributes = self.spec(path), self.attributes(path)
        axes = None if key is None and spec.kind == "particles" else self.select(path, key)
        array = _assigning.as_stored(array, spec, attributes, axes)
        view = _arrays.source(array, spec.known_dtype(), attributes.get(_attribute_values.FILL_VALUE))
        if axes is None:
            if not view.shape or view.shape[1:] != spec.shape[1:]:
                raise ValueError(
                    f'dataset "{path}" has rows of shape {spec.shape[1:]}; these are {view.shape}'
                )
            axes = _selection.select(..., view.shape)
        view = view.broadcast_to(_selection.shape_of(axes))
        return Prepared(path, view, _selection.boxes(axes, view, with_steps=False, most=_MOST_BLOCKS))

    def write(self, preparing: Iterator[Prepared], wait: bool = True) -> None:
        """`preparing` is lazy, so that its faults are raised on all ranks."""
        with self._lock:
            with self._together("writing"):
                parts = list(preparing)
            paths = {part.path for part in parts}
            # Each rank lists only what it holds, but all must find an earlier job's datasets together.
            paths = self._ranks.union(paths) if self._ranks else paths
            handles = {path: self.handle(path) for path in sorted(paths)}
            self.writer.write([(handles[part.path], box) for part in parts for box in part.boxes], wait)
            self.note_change(paths)
            if wait:
                self._in_flight.clear()
            else:
                self._in_flight.add([part.view for part in parts])

    def begin_step(self, time: float) -> int:
        with self._lock:
            with self._together("beginning a step"):
                time = float(time)
            while self._stepped:
                self.handle(self._stepped.pop())
            self.writer.begin_step(time)
            self._in_step = set()
            self._add_per_step_array("time", "float64")
            return self.steps()

    def end_step(self) -> None:
        with self._lock:
            with self._together("ending a step"):
                pass
            self.writer.end_step()
            self._in_step = None
            self._in_flight.clear()
            self.note_change()

    def resume(self, step: int | None, after_time: float | None) -> None:
        with self._lock:
            with self._together("resuming"):
                if (step is None) == (after_time is None) or (step or 0) < 0:
                    raise ValueError("give either a step, counted from 0, or after_time")
            if step is not None:
                self.writer.resume_at_step(step)
            elif after_time is not None:
                self.writer.resume_after_time(after_time)
            self.note_change()

    def flush(self) -> None:
        with self._lock:
            with self._together("flushing"):
                pass
            self.writer.flush()
            self._is_flushed, self._snapshot = True, None
            self._in_flight.clear()

    def close(self, failure: BaseException | None = None, *, keep: bool = True) -> None:
        """With the `failure` that this rank is leaving with, or without `keep`, the file is discarded."""
        if self._process != os.getpid():
            return
        with self._lock:
            if self._ranks and not self.is_closed:
                self._ranks.check_thread()
            if not self._forgotten.detach():
                return
            super().close()
            keep = keep and failure is None
            doing = "closing" if keep else "discarding"
            anyones = self._ranks.meet(doing, failure, closes=True) if self._ranks else failure
            try:
                if self._ranks and self._ranks.parting:
                    self.writer.let_go()
                else:
                    (self.writer.close if keep else self.writer.discard)()
            except Exception as error:
                if anyones is None:
                    raise
                anyones.add_note(f"On closing: {error}")
            finally:
                self._in_flight.clear()
                del self.context
                if self._ranks:
                    self._ranks.free()
            if anyones is not None and failure is None:
                raise anyones


def writable(access: Reading) -> Writing:
    """Returns `access`, or fails if its file is not open for writing."""
    if not isinstance(access, Writing):
        raise io.UnsupportedOperation(f'{access.path} is open for reading; open it with mode "a" to write')
    access.check_open()
    return access
