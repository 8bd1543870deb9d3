"""Records reads for reads.c to make, and checks what they leave in memory."""

import dataclasses
import io
import struct

import numpy as np

from calls import encoded, type_number

OPEN, READ, STOP = range(3)
COLLECTIVE, LOCAL = range(2)
NO_STEP = -1
OK, INVALID, INPUT = range(3)


@dataclasses.dataclass
class Read:
    """A block of a dataset, with its array's bytes before and after."""

    name: str
    step: int
    dtype: int
    offset: list
    shape: list
    ghosts_before: list
    ghosts_after: list
    strides: list
    before: bytes
    start: int
    after: bytes

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


def block(random, name, step, values, corners=None):
    """Returns a box of `values`, in an array with ghost cells and with axes in any order and direction."""
    corners = corners or [sorted(random.integers(0, length + 1, 2).tolist()) for length in values.shape]
    shape = [high - low for low, high in corners]
    below, above = random.integers(0, 3, (2, values.ndim)).tolist()
    extents = np.add(shape, below, dtype=int, casting="unsafe") + np.array(above, int)
    is_packed = random.random() < 0.5 or values.ndim == 0
    order = np.arange(values.ndim) if is_packed else random.permutation(values.ndim)
    dtype = values.dtype.newbyteorder("<")
    before = random.bytes(extents.prod() * dtype.itemsize)
    memory = np.frombuffer(before, dtype).copy().reshape(extents[order])
    view = memory.transpose(np.argsort(order))
    if not is_packed:
        view = np.flip(view, random.integers(values.ndim))
    view[tuple(slice(low, low + length) for low, length in zip(below, shape, strict=True))] = values[
        tuple(slice(*pair) for pair in corners)
    ]
    strides = [] if is_packed else [stride // dtype.itemsize for stride in view.strides]
    start = view.ctypes.data - memory.ctypes.data if memory.size else 0
    offset = [low for low, _ in corners]
    return Read(
        name, step, type_number(dtype), offset, shape, below, above, strides, before, start, memory.tobytes()
    )


class Reads:
    """A job of reads. Each call gives the status that it must return, and words that its message must
    have."""

    def __init__(self, site, ranks):
        self.site = site
        self.scripts = [bytearray() for _ in range(ranks)]
        self.expected = [[] for _ in range(ranks)]

    def open(self, paths, access=COLLECTIVE, io=0, status=OK, words=()):
        """`paths` is one path for all ranks, or a dict by rank."""
        for rank, path in (paths if isinstance(paths, dict) else self.everywhere(paths)).items():
            self.scripts[rank] += b"".join(map(encoded, [OPEN, str(path), access, io]))
            self.expected[rank].append((status, words, []))

    def everywhere(self, item):
        return dict.fromkeys(range(len(self.scripts)), item)

    def read(self, blocks, status=OK, words=()):
        """`blocks` has a list for each rank that takes part."""
        for rank, mine in blocks.items():
            fields = [field for read in mine for field in dataclasses.astuple(read)[:-1]]
            self.scripts[rank] += b"".join(map(encoded, [READ, len(mine), *fields]))
            self.expected[rank].append((status, words, mine))

    def run(self):
        for rank, script in enumerate(self.scripts):
            (self.site.folder / f"{rank}.calls").write_bytes(script + encoded(STOP))
        self.site.run("reads.c", len(self.scripts))
        for rank, calls in enumerate(self.expected):
            check(io.BytesIO((self.site.folder / f"{rank}.results").read_bytes()), calls)


def check(results, calls):
    def take():
        return results.read(*struct.unpack("q", results.read(8)))

    for status, words, blocks in calls:
        said = take().decode()
        assert said.startswith(f"{status} "), (said, words)
        assert all(word in said for word in words), (said, words)
        for read in blocks:
            found = take()
            if status != INPUT:
                is_right = found == (read.after if status == OK else read.before)
                assert is_right, (said, read.but(before=b"", after=b""))
    assert not results.read()
