"""Times one writer on all ranks, and reads back what it has written."""

import ctypes
import mmap
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gpu import Gpu
from slab import WORLD, Slab
from writers import Writer

import samples
from samples import Sample


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Returns the seconds until the last rank is done, and the result of `work`."""
    WORLD.Barrier()
    started = time.perf_counter()
    result = work()
    WORLD.Barrier()
    return time.perf_counter() - started, result


class Storage:
    def __init__(self, folder: Path, gpu: Gpu | None, room: int, threads: int) -> None:
        """`room` is the size of the largest slab."""
        self.folder, self.gpu, self.threads = folder, gpu, threads
        self._host = gpu.pinned(room) if gpu else np.frombuffer(mmap.mmap(-1, room), "u1")
        self._held: Slab | None = None

    def _slab(self, sample: Sample, size: int) -> Slab:
        values, repeats = sample.values, sample.repeats(size / WORLD.size)
        if not self._held or self._held.sample is not sample or self._held.repeats != repeats:
            host = self._host[: values.nbytes * repeats].view(values.dtype).reshape(sample.shape(repeats))
            if self.gpu:
                self.gpu.download(address := self.gpu.upload("array", values, repeats), host)
            else:
                host.reshape(repeats, -1)[:], address = values.ravel(), host.ctypes.data
            self._held = Slab(sample, repeats, self.gpu, address, host, self.threads)
        return self._held

    def sync(self) -> None:
        folder = os.open(self.folder, os.O_RDONLY)
        if ctypes.CDLL(None).syncfs(folder):
            raise RuntimeError("syncfs failed")
        os.close(folder)

    def _stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def clear(self) -> None:
        """Empties the folder, so that the next writer has nothing old to sync."""
        WORLD.Barrier()
        if WORLD.rank == 0:
            for path in self.folder.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            self.sync()
        WORLD.Barrier()

    def warm_up(self, writer: Writer, sample: Sample, size: int) -> dict[str, Any]:
        """Runs a writer once: gpuwrite at full size, since it keeps its buffers, and the others on little."""
        writer.prepare(sample)
        self.clear()
        writer.write(self.folder / f"file{writer.suffix}", self._slab(sample, size * writer.syncs_itself))
        return {}

    def measure(
        self, writer: Writer, sample: Sample, size: int, *, sync: bool, checks: int
    ) -> dict[str, Any]:
        """Times all ranks writing about `size` bytes. Each rank reads back up to `checks` repeats."""
        writer.prepare(sample)
        slab = self._slab(sample, int(min(size, writer.most * WORLD.size)))
        path = self.folder / f"file{writer.suffix}"
        self.clear()
        seconds, stages = timed(lambda: writer.write(path, slab, **({"sync": True} if sync else {})))
        result: dict[str, Any] = {"synced" if sync else "unsynced": [seconds], "stages": stages}
        if not writer.syncs_itself:
            result["synced"] = [seconds + timed(self.sync)[0]]
        rows = len(sample.values)
        for repeat in (
            np.linspace(slab.repeats - 1, 0, min(checks, slab.repeats)).round().astype(int).tolist()
        ):
            first = slab.offset[0] + repeat * rows
            found = writer.read(path, slab, slice(first, first + rows))
            result["error"] = samples.check_bound(found, sample, sample.bound(writer.share))
        size = slab.host.nbytes * WORLD.size
        ratio = size / self._stored_bytes() if WORLD.rank == 0 else None
        return {"bytes": size, "ratio": ratio, "compresses": writer.compresses, **result}
