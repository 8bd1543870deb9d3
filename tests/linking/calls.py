"""Records calls of the C API, for calls.c to make."""

import contextlib
import struct

import numpy as np

from reference import TYPES

OPEN, DEFINE, WRITE, BEGIN_STEP, END_STEP, RESUME, CLOSE, STOP, ATTRIBUTE = range(9)
FIXED, STEPS, PARTICLES = range(3)
CODEC_NONE = 2


def type_number(dtype):
    return TYPES.index(np.dtype(dtype).str[1:]) + 1


def encoded(item):
    if isinstance(item, str):
        return encoded(item.encode())
    if isinstance(item, bytes):
        return encoded(len(item)) + item
    if isinstance(item, list | tuple):
        return b"".join(map(encoded, [len(item), *item]))
    return struct.pack("d" if isinstance(item, float) else "q", item)


class Calls:
    """A job that appends to the site's output."""

    def __init__(self, site, ranks, statistics=True, io=0):
        self.site = site
        self.scripts = [bytearray() for _ in range(ranks)]
        self.names = {}
        self.add(OPEN, site.output.name, not statistics, io)

    def add(self, *items):
        for script in self.scripts:
            script += b"".join(map(encoded, items))

    def define(
        self,
        name,
        dtype,
        shape,
        kind=FIXED,
        chunks=(),
        fill=None,
        codec=0,
        keep_bits=0,
        abs_error=0,
        dims=(),
        rel_error=0,
        predictor=False,
    ):
        index, number = self.names.setdefault(name, len(self.names)), type_number(dtype)
        fill = b"" if fill is None else np.array(fill, dtype).tobytes()
        compression = codec, keep_bits, 1.0 * abs_error, 1.0 * rel_error, predictor
        self.add(DEFINE, index, kind, number, shape, name, chunks, fill, *compression, dims)

    def set_attribute(self, target, name, value):
        if isinstance(value, str):
            self.add(ATTRIBUTE, target, name, value, 0, 0)
        else:
            count = value.size if value.ndim else -1
            self.add(ATTRIBUTE, target, name, value.tobytes(), type_number(value.dtype), count)

    def write(self, blocks, is_async=False):
        """Each block is a rank, a dataset's name, an array, and its offset unless that is all 0."""
        for rank, script in enumerate(self.scripts):
            mine = [block[1:] for block in blocks if block[0] % len(self.scripts) == rank]
            items = [WRITE, is_async, len(mine)]
            for name, array, *offset in mine:
                items += [self.names[name], offset or [0] * array.ndim, array.shape, array.tobytes()]
            script += b"".join(map(encoded, items))

    @contextlib.contextmanager
    def step(self, time):
        self.add(BEGIN_STEP, time)
        yield
        self.add(END_STEP)

    def resume(self, step):
        self.add(RESUME, step)

    def attempt(self):
        """Returns the status and message of each call that failed."""
        self.add(CLOSE, STOP)
        for rank, script in enumerate(self.scripts):
            (self.site.folder / f"{rank}.calls").write_bytes(script)
        return self.site.run("calls.c", len(self.scripts)).splitlines()

    def run(self):
        failures = self.attempt()
        assert failures == [], failures
