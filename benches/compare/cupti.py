"""Times the kernels within a call, through CUPTI, so that the library needs no timers of its own for them."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import libraries
import numpy as np
from libraries import Missing

from samples import MIB, Array

CONCURRENT_KERNEL, FORCED_FLUSH = 10, 1

library = functools.cache(functools.partial(libraries.load, "cupti"))


class Record(ctypes.Structure):
    """The start of `CUpti_ActivityKernel4`, which the later versions of that record share."""

    _fields_ = (
        ("kind", c_uint32),
        ("settings", c_uint32 * 3),
        ("start", c_uint64),
        ("end", c_uint64),
        ("launch", c_uint64 * 9),
        ("name", c_char_p),
    )


class Kernel(NamedTuple):
    """One launch. The times are in nanoseconds."""

    start: int
    end: int
    name: str


# These are the buffers that CUPTI is filling, by address, and the launches that it has reported.
lent: dict[int, Array] = {}
launches: list[Kernel] = []


def lend_buffer(address: Any, size: Any, most_records: Any) -> None:
    buffer = np.zeros(MIB, "u8")
    lent[buffer.ctypes.data] = buffer
    address[0], size[0], most_records[0] = buffer.ctypes.data, buffer.nbytes, 0


def take_buffer(context: int, stream: int, address: int, size: int, filled: int) -> None:
    cursor = POINTER(Record)()
    while not libraries.call(library(), "cuptiActivityGetNextRecord", address, filled, byref(cursor)):
        if (record := cursor.contents).kind == CONCURRENT_KERNEL:
            launches.append(Kernel(record.start, record.end, record.name.decode()))
    lent.pop(address, None)


CALLBACKS = (
    CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(lend_buffer),
    CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(take_buffer),
)


def do(name: str, *arguments: Any) -> None:
    if status := libraries.call(library(), f"cuptiActivity{name}", *arguments):
        raise Missing(f"cuptiActivity{name} failed with status {status}")


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    do("RegisterCallbacks", *CALLBACKS)
    do("Enable", CONCURRENT_KERNEL)
    try:
        yield
    finally:
        do("Disable", CONCURRENT_KERNEL)


def kernels_of(work: Callable[[], object]) -> list[Kernel]:
    """Returns the launches of `work`, which must wait for them. This is called within `tracing`."""
    launches.clear()
    work()
    do("FlushAll", FORCED_FLUSH)
    if not launches:
        raise Missing("CUPTI has seen no kernel")
    return launches.copy()


def busy_seconds(kernels: Iterable[Kernel]) -> float:
    """Returns the time during which at least one of the kernels was running."""
    busy = reached = 0
    for start, end, _ in sorted(kernels):
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy / 1e9
