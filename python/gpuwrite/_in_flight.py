"""The arrays of writes that have not waited for their kernels."""

import collections
import math

from . import _cuda
from ._arrays import View

# Beyond so many bytes, even a write with `wait=False` waits for earlier writes, to free their arrays.
MOST_BYTES_IN_FLIGHT = 4 << 30


class InFlight:
    """Keeps the GPU arrays that queued kernels may still be reading."""

    def __init__(self) -> None:
        self._writes: collections.deque[tuple[list[_cuda.Event], list[View], int]] = collections.deque()
        self._bytes = 0

    def add(self, views: list[View]) -> None:
        """Keeps the arrays of a write. The library has made their streams wait for its kernels."""
        views = [view for view in views if view.gpu is not None]
        streams = {(view.gpu or 0, view.stream) for view in views}
        events = [_cuda.Event(*stream) for stream in streams]
        size = sum(math.prod(view.shape) * view.dtype.itemsize for view in views)
        while self._writes and self._bytes + size > MOST_BYTES_IN_FLIGHT:
            for event in self._writes[0][0]:
                event.wait()
            self._bytes -= self._writes.popleft()[2]
        if views:
            self._writes.append((events, views, size))
            self._bytes += size
        # If an array's own stream is unknown, only waiting here keeps that stream from changing it too early.
        if not all(view.is_own_stream for view in views):
            for event in events:
                event.wait()

    def clear(self) -> None:
        self._writes.clear()
        self._bytes = 0
