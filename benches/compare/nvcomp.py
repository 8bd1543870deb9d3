"""nvCOMP's batched compressors, each on an array that is cut into equal pieces."""

import ctypes
import functools
from ctypes import byref, c_size_t
from typing import Any

import libraries
import numpy as np
from gpu import Gpu
from libraries import Missing

from samples import Array, check

library = functools.cache(functools.partial(libraries.load, "nvcomp"))

# These are the byte offsets of the fields within the options, in the headers of version 6.
LEVEL, ANS_TYPE, ANS_SAMPLING, ANS_DECODING_TYPE = 0, 4, 10, 4
FLOAT32, ANY_TYPE = 11, 255


class Options(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint8 * 64),)


def options(settings: dict[int, int]) -> Options:
    return Options(tuple(settings.get(place, 0) for place in range(64)))


def version() -> str:
    properties = (ctypes.c_uint32 * 2)()
    libraries.call(library(), "nvcompGetProperties", properties)
    major, rest = divmod(properties[0], 1000)
    if major != 6:
        raise Missing(f"nvCOMP is version {major}, not 6")
    return f"{major}.{rest // 100}.{rest % 100}"


class Batch:
    """The rows of `pieces`, repeated on the device, and space for their compressed form."""

    def __init__(self, gpu: Gpu, codec: str, settings: dict[int, int], pieces: Array, repeats: int) -> None:
        version()
        self.gpu, self.codec, self.options, self.pieces = gpu, codec, options(settings), pieces
        self.piece, self.count = pieces[0].nbytes, len(pieces) * repeats
        self.size, bound = self.piece * self.count, c_size_t()
        self._call("CompressGetMaxOutputChunkSize", self.piece, self.options, byref(bound))
        pitch = -(-bound.value // 256) * 256
        self.scratch = self._scratch("Compress", self.count, self.options)
        self.inputs = self._series("inputs", gpu.upload("array", pieces, repeats), self.piece)
        self.outputs = self._series("outputs", gpu.buffer("output", pitch * self.count), pitch)
        self.input_sizes = self._series("input sizes", self.piece, 0)
        self.output_sizes = self._series("output sizes", 0, 0)
        self.statuses = self._series("statuses", 0, 0)

    def _call(self, function: str, *arguments: Any) -> None:
        name = f"nvcompBatched{self.codec}{function}"
        if status := libraries.call(library(), name, *arguments):
            raise RuntimeError(f"{name} gave status {status}")

    def _series(self, purpose: str, first: int, step: int) -> int:
        return self.gpu.upload(purpose, first + step * np.arange(self.count, dtype="u8"))

    def _scratch(self, way: str, count: int, options: Options) -> tuple[int, int]:
        size = c_size_t()
        self._call(f"{way}GetTempSize", count, self.piece, options, byref(size), count * self.piece, 0)
        return self.gpu.buffer(f"scratch to {way}", size.value), size.value

    def compress(self) -> None:
        inputs = self.inputs, self.input_sizes, self.piece, self.count
        outputs = self.outputs, self.output_sizes
        self._call("CompressAsync", *inputs, *self.scratch, *outputs, self.options, self.statuses, 0)

    def checked_ratio(self) -> float:
        """Checks the last repeat by decompressing it, and returns the compression ratio."""
        sizes = self.gpu.download(self.output_sizes, np.empty(self.count, "u8"))
        if self.gpu.download(self.statuses, np.empty(self.count, "u4")).any() or not sizes.all():
            raise RuntimeError("nvCOMP has not compressed every piece")
        count, decoding = (
            len(self.pieces),
            options({ANS_DECODING_TYPE: ANY_TYPE} if self.codec == "ANS" else {}),
        )
        inputs = [array + 8 * (self.count - count) for array in (self.outputs, self.output_sizes)]
        found = self.gpu.upload("found", ~self.pieces.view("u1"))
        places, found_sizes = self._series("places", found, self.piece), self._series("found sizes", 0, 0)
        scratch = self._scratch("Decompress", count, decoding)
        rest = count, *scratch, places, decoding, self.statuses, 0
        self._call("DecompressAsync", *inputs, self.input_sizes, found_sizes, *rest)
        check(self.gpu.download(found, np.empty_like(self.pieces)), self.pieces)
        return float(self.size / sizes.sum())
