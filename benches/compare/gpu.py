"""The few calls of the CUDA driver that the benchmark needs. All work is on the default stream."""

import contextlib
import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_float, c_int, c_uint64
from typing import Any

import numpy as np
from libraries import Missing, call

from samples import Array


def driver() -> ctypes.CDLL:
    for name in "libcuda.so", "libcuda.so.1":
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise Missing("there is no GPU")


class Gpu:
    def __init__(self, local_rank: int, head_start: int) -> None:
        """`head_start` is the number of bytes that are copied before anything is timed."""
        self._head_start = head_start
        self._driver = driver()
        if call(self._driver, "cuInit", 0):
            raise Missing("there is no GPU")
        count, device, name = c_int(), c_int(), ctypes.create_string_buffer(256)
        self._call("cuDeviceGetCount", byref(count))
        self._call("cuDeviceGet", byref(device), local_rank % count.value)
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuCtxSetCurrent", self._make("cuDevicePrimaryCtxRetain", device))
        self.name, self.count = name.value.decode(), count.value
        self._events = [self._make("cuEventCreate", 0) for _ in range(2)]
        self._buffers: dict[str, tuple[int, int]] = {}

    def _call(self, name: str, *arguments: Any) -> None:
        if status := call(self._driver, name, *arguments):
            text = c_char_p()
            call(self._driver, "cuGetErrorString", status, byref(text))
            raise RuntimeError(f"{name}: {(text.value or b'').decode()}")

    def _make(self, name: str, *arguments: Any) -> int:
        made = c_uint64()
        self._call(name, byref(made), *arguments)
        return made.value

    def buffer(self, purpose: str, size: int) -> int:
        """Returns the address of device memory, which lasts until the same purpose asks for more."""
        address, room = self._buffers.get(purpose, (0, -1))
        if size > room:
            if address:
                self._call("cuMemFree_v2", self._buffers.pop(purpose)[0])
            address = self._make("cuMemAlloc_v2", max(size, 1))
            self._buffers[purpose] = address, size
        return address

    def free_buffers(self) -> None:
        while self._buffers:
            self._call("cuMemFree_v2", self._buffers.popitem()[1][0])

    def pinned(self, size: int) -> Array:
        memory = (ctypes.c_uint8 * size).from_address(self._make("cuMemHostAlloc", size, 0))
        return np.frombuffer(memoryview(memory), "u1")

    def upload(self, purpose: str, values: Array, repeats: int = 1) -> int:
        done, total = values.nbytes, values.nbytes * repeats
        address = self.buffer(purpose, total)
        self._call("cuMemcpyHtoD_v2", address, values.ctypes.data, done)
        while done < total:
            self.copy(address + done, address, min(done, total - done))
            done *= 2
        self.wait()
        return address

    def wait(self) -> None:
        self._call("cuStreamSynchronize", 0)

    def wait_for_all_streams(self) -> None:
        self._call("cuCtxSynchronize")

    def download(self, address: int, values: Array) -> Array:
        self._call("cuMemcpyDtoH_v2", values.ctypes.data, address, values.nbytes)
        return values

    def copy(self, to: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync_v2", to, source, size, 0)

    def seconds(self, work: Callable[[], object]) -> float:
        """Returns how long the stream takes for the work that `work` queues.

        Some copies run first. They empty the cache, and put the host ahead of the stream, as in a
        simulation.
        """
        part = self._head_start // 4
        spare, milliseconds = self.buffer("head start", 2 * part), c_float()
        for _ in range(4):
            self.copy(spare, spare + part, part)
        self._call("cuEventRecord", self._events[0], 0)
        work()
        self._call("cuEventRecord", self._events[1], 0)
        self._call("cuEventSynchronize", self._events[1])
        self._call("cuEventElapsedTime", byref(milliseconds), *self._events)
        return milliseconds.value / 1e3
