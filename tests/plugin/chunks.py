"""Encodes and decodes single chunks, with the plugin under h5py, and with the format page's decoder."""

import io
import re
import struct
import zlib

import h5py
import numpy as np

from launching import BIN, ROOT

PLUGIN = (BIN.parent / "plugin").resolve()
FILTER = 47873
PAGE = (ROOT / "docs/predictor-format.md").read_text()
SHUFFLED, AS_INTEGERS, AS_FLOATS, ON_LATTICE = range(4)

_page = {}
exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], _page)
decode_by_page = _page["decode"]


def filter_values(array, *, fill=None, lattice=None, shape=None):
    kind = {"i": 0, "u": 0, "f": 1}.get(array.dtype.kind, 2)
    fill_words = np.frombuffer(np.array(fill or 0, array.dtype).tobytes().ljust(8, b"\0"), "<u4", 2).tolist()
    hints = (int(fill is not None), *fill_words, int(lattice is not None), (lattice or 0) % 2**32)
    shape = shape or array.shape
    return (1, array.itemsize, kind, *hints, len(shape), *shape)


def _dataset(file, like, values):
    return file.create_dataset(
        "a", like.shape, like.dtype, chunks=like.shape, compression=FILTER, compression_opts=values
    )


def encode(array, values=None, **hints):
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        dataset = _dataset(file, array, filter_values(array, **hints) if values is None else values)
        dataset[...] = array
        skipped, chunk = dataset.id.read_direct_chunk((0,) * array.ndim)
    assert not skipped
    return chunk


def decode(chunk):
    """Returns the bytes of a chunk's elements."""
    width, count = struct.unpack_from("<BxI", chunk, 2)
    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        dataset = _dataset(file, np.empty(count * width, "u1"), ())
        dataset.id.write_direct_chunk((0,), chunk)
        return dataset[:].tobytes()


def sealed(header):
    """Puts the checksum into a header that has zeros in its place."""
    return header[:12] + struct.pack("<I", zlib.adler32(header)) + header[16:]


def shuffled_chunk(stream, count):
    """Makes a chunk of one-byte elements around a zlib stream."""
    return sealed(struct.pack("<4B3I", 1, SHUFFLED, 1, 0, count, 0, 0)) + stream


def predicted_chunk(zigzagged, method, bits, *, base=0, missing=0, parameter=0, differences=(), **wrong):
    """Makes a chunk of the given residuals, with settings that no encoder need choose, and zlib's streams."""
    top = 2**bits - 1
    symbols = np.minimum(zigzagged, top).astype("u1")
    packed = np.packbits(symbols[:, None] >> np.arange(bits, dtype="u1") & 1, bitorder="little")
    escapes = (zigzagged[symbols == top] - top)[: wrong.get("escapes")]
    planes = [packed, *escapes.view("u1").reshape(-1, zigzagged.itemsize).T]
    streams = [zlib.compress(plane.tobytes()) if plane.any() else b"" for plane in planes]
    head = (1, method, zigzagged.itemsize, bits, zigzagged.size, wrong.get("escapes", escapes.size), 0)
    axes = [number for pair in [*differences, (0, 0), (0, 0), (0, 0)][:3] for number in pair]
    sizes = [*map(len, streams), *[0] * (9 - len(streams))]
    header = struct.pack("<4B3I2Qi15I", *head, base, missing, parameter, *axes, *sizes)
    return sealed(header) + b"".join(streams)


def frozen_chunks():
    """Maps names to the chunks that version 1 was released with, each beside the bytes of its elements."""
    with np.load(ROOT / "tests/data/predictor-1-chunks.npz") as file:
        names = [name for name in file if not name.endswith(" elements")]
        return {name: (file[name].tobytes(), file[f"{name} elements"].tobytes()) for name in names}


def smooth(shape):
    """Returns a field between -3 and 3 that is no sum of functions of one axis each."""
    axes = np.indices(shape) / 11
    return np.sin(axes.sum(axis=0)) + 2 * np.cos(axes + 0.3).prod(axis=0)


def on_lattice(values, name):
    step = (64 + name % 64) * 2.0 ** (name // 64)
    return np.rint(values / step) * step + 0.0
