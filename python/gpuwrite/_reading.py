"""An open file's contents, beneath `File`, `Group` and `Dataset`. Paths have no leading slash."""

import contextlib
import errno
import functools
import io
import os
import pathlib
import re
import uuid
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from . import _attributes, _devices, _selection
from ._arrays import Shape, View
from ._gpuwrite import Info, Reader
from ._selection import Axis
from ._spec import Spec

if TYPE_CHECKING:
    from ._writing import Writing


def absolute(path: Any) -> str:
    """The working directory may change, and is not that of a dask worker."""
    if re.match(r"[a-z][a-z0-9+]+://", name := os.fsdecode(path)):
        raise ValueError(f"{name} is a URL, and only local files can be opened; copy or mount it")
    return str(pathlib.Path(os.path.expanduser(name)).absolute())


def join(group: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, not {name!r}")
    parts = (name if name.startswith("/") else f"{group}/{name}").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


class Snapshot:
    """A file as of one commit. It can be pickled, and used after a fork."""

    def __init__(
        self, path: str, memory: int | None, token: str | None = None, inode: int | None = None
    ) -> None:
        # While this is open, no other file gets the inode's number. That, unlike the device's, is the
        # same on all machines that share a file system.
        held = os.open(path, os.O_PATH)
        weakref.finalize(self, os.close, held)
        self._inode = os.fstat(held).st_ino if inode is None else inode
        self.path, self.memory, self.token = path, _devices.bytes_of(memory), token or uuid.uuid4().hex
        self._reader, self._process = Reader(_devices.shared("cpu", self.memory), path), os.getpid()
        self._infos: dict[str, Info] = {}
        self._specs: dict[str, Spec] = {}
        self._attributes: dict[str, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.memory, self.token, self._inode)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def check_not_replaced(self) -> None:
        if os.stat(self.path).st_ino != self._inode:
            raise OSError(errno.ESTALE, "the file has been replaced since it was opened", self.path)

    @property
    def reader(self) -> Reader:
        """With the threads of this process, for a forked one has none of its parent's."""
        if self._process != os.getpid():
            self._reader, self._process = (
                self._reader.within(_devices.shared("cpu", self.memory)),
                os.getpid(),
            )
        return self._reader

    def info(self, path: str) -> Info:
        if path not in self._infos:
            self._infos[path] = self.reader.dataset(path)
        return self._infos[path]

    def spec(self, path: str) -> Spec:
        if path not in self._specs:
            info = self.info(path)
            is_bool = info.dtype == "int8" and str(self.attributes(path).get("dtype")) == "bool"
            self._specs[path] = Spec.found(path, info, is_bool)
        return self._specs[path]

    def attributes(self, path: str) -> dict[str, Any]:
        if path not in self._attributes:
            found = self.reader.attributes(path)
            self._attributes[path] = {stored[0]: _attributes.decode(*stored) for stored in found}
        return self._attributes[path]

    def read(self, parts: Iterable[tuple[str, list[Axis], View]]) -> None:
        """One call for each device, however many parts there are."""
        parts = list(parts)
        for gpu in {view.gpu for _, _, view in parts}:
            blocks = [
                (self.info(path), box)
                for path, axes, view in parts
                if view.gpu == gpu
                for box in _selection.boxes(axes, view, with_steps=True)
            ]
            self.reader.within(_devices.shared(_devices.name_of(gpu), self.memory)).read(blocks)


@functools.lru_cache(maxsize=16)
def _reopen(path: str, memory: int | None, token: str, inode: int) -> Snapshot:
    """A dask worker is sent the same file with each task."""
    snapshot = Snapshot(path, memory, token, inode)
    snapshot.check_not_replaced()
    return snapshot


class Reading:
    """A file that is open for reading. `Writing` answers the same questions."""

    def __init__(self, path: str, snapshot: Snapshot | None) -> None:
        self.path, self._snapshot = path, snapshot
        self.is_closed = False

    def check_open(self) -> None:
        if self.is_closed:
            raise ValueError(f"{self.path} is closed")

    def snapshot(self, dataset: str | None = None) -> Snapshot:
        """One that has all that was written to `dataset`."""
        snapshot = self._snapshot
        self.check_open()
        assert snapshot is not None
        return snapshot

    def writing(self) -> "Writing":
        raise io.UnsupportedOperation(f'{self.path} is open for reading; open it with mode "a" to write')

    def undisturbed(self) -> contextlib.AbstractContextManager[object]:
        """Keeps other threads from changing the file. A commit could make a read fail."""
        return contextlib.nullcontext()

    def is_dataset(self, path: str) -> bool | None:
        """None if there is no such object."""
        return self.snapshot().reader.is_dataset(path)

    def members(self, group: str) -> list[str]:
        return [name for name, _ in self.snapshot().reader.members(group)]

    def paths(self) -> list[str]:
        """Of all groups but the root, and all datasets."""
        reader = self.snapshot().reader
        return reader.groups() + reader.datasets()

    def spec(self, path: str) -> Spec:
        return self.snapshot().spec(path)

    def shape(self, path: str) -> Shape:
        return tuple(self.snapshot(path).info(path).shape)

    def attributes(self, path: str) -> dict[str, Any]:
        return self.snapshot().attributes(path)

    def steps(self) -> int:
        return self.snapshot().reader.steps

    def close(self, failure: BaseException | None = None) -> None:
        self.is_closed = True
        self._snapshot = None
