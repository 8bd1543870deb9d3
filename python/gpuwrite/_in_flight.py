"""The arrays of writes that have not waited for their kernels."""

import collections
import math

from . import _cuda
from ._gpuwrite import Batch

# Beyond so many bytes, even a write with `wait=False` waits for earlier writes, to free their arrays.
MOST_BYTES_IN_FLIGHT = 4 << 30


class InFlight:
    """Keeps the GPU arrays that queued kernels may still be reading."""

    def __init__(self) -> None:
        self._writes: collections.deque[tuple[list[_cuda.Event], object, int]] = collections.deque()
        self._bytes = 0
        # These events are kept for reuse, by their GPU, since making one takes longer than a small write.
        self._spare: dict[int, list[_cuda.Event]] = collections.defaultdict(list)

    def add(self, batch: Batch) -> None:
        """Keeps the arrays of a write. The library has made their streams wait for its kernels."""
        streams, size = set(batch.cupy_streams), batch.cupy_bytes
        views, has_unknown_stream = [], False
        for view in batch.views:
            if view.gpu is not None:
                views.append(view)
                streams.add((view.gpu, view.stream))
                size += math.prod(view.shape) * view.dtype.itemsize
                has_unknown_stream |= not view.is_own_stream
        if not streams:
            return
        events = [self._record(gpu, stream) for gpu, stream in streams]
        while self._writes and self._bytes + size > MOST_BYTES_IN_FLIGHT:
            for event in self._writes[0][0]:
                event.wait()
            self._forget_first()
        self._writes.append((events, (batch.cupy_arrays, views), size))
        self._bytes += size
        # If an array's own stream is unknown, only waiting here keeps that stream from changing it too early.
        if has_unknown_stream:
            for event in events:
                event.wait()

    def _record(self, gpu: int, stream: int) -> _cuda.Event:
        event = spare.pop() if (spare := self._spare[gpu]) else _cuda.Event(gpu)
        event.record(stream)
        return event

    def _forget_first(self) -> None:
        events, _, size = self._writes.popleft()
        self._bytes -= size
        for event in events:
            self._spare[event.gpu].append(event)

    def clear(self) -> None:
        while self._writes:
            self._forget_first()
