"""Times encoders from a device array to compressed bytes on the device, and finds zlib's ratios."""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import ours
import parallel_hdf5
from gpu import Gpu

import nvcomp
import samples
from samples import KEPT_BITS, KIB, MIB, Array, Sample

# A case runs at least FEWEST times on each array, and is not repeated further after PATIENCE seconds.
FEWEST, PATIENCE = 3, 0.1
SMALL = 64 * MIB


@dataclasses.dataclass(frozen=True)
class Bench:
    gpu: Gpu
    path: Path
    size: int
    repeats: int

    def repeat(self, run: Callable[[], float]) -> list[float]:
        """Returns the times of several runs. The first run is dropped, unless too few would be left."""
        seconds, fewest = [run()], min(FEWEST, self.repeats)
        while len(seconds) < fewest or (len(seconds) <= self.repeats and sum(seconds) < PATIENCE):
            seconds.append(run())
        return seconds[len(seconds) > fewest :]

    def time(self, work: Callable[[], object]) -> list[float]:
        return self.repeat(lambda: self.gpu.seconds(work))


Case = Callable[[Bench, Sample], dict[str, Any]]


def gpuwrite(
    arrange: Callable[[Sample], Sample] = lambda sample: sample,
    *,
    most: float = float("inf"),
    is_kept: bool = False,
    **choices: Any,
) -> Case:
    """Makes a case for gpuwrite's encoder.

    The sample is written and read back once. The timed files are dropped when their kernels have run, since
    storage would take hundreds of times as long. With `is_kept` the files are closed instead, and the time is
    the one that the library reports, from its first kernel to its last.
    """
    has_plugin = "codec" in choices

    def measure(bench: Bench, sample: Sample) -> dict[str, Any]:
        if has_plugin:
            nvcomp.version()
        sample = arrange(sample)
        repeats = sample.repeats(min(bench.size, most))
        address = bench.gpu.upload("array", sample.stored, repeats)
        # This is enough memory to encode the array as one batch, as nvCOMP does.
        memory = 12 * bench.size + 4096 * MIB
        settings = {"on_gpu": True, "memory": memory, "sync": False, "statistics": False, **choices}
        if sample.values.dtype.kind != "f":
            settings.pop("keep_bits", None)

        def write_file(repeats: int) -> Any:
            bench.path.unlink(missing_ok=True)
            ours.create(bench.path, sample, repeats, **settings)
            ours.write(sample, address, repeats)
            return ours.ask("close")

        def encode() -> float:
            bench.path.unlink(missing_ok=True)
            ours.create(bench.path, sample, repeats, **settings)
            seconds = bench.gpu.seconds(lambda: ours.write(sample, address, repeats, wait=False))
            ours.ask("discard")
            return seconds

        stored = write_file(1)["datasets"][0]["bytes_out"]
        found = ours.read(bench.path, sample) if has_plugin else parallel_hdf5.read(bench.path, slice(None))
        samples.check(found, sample.values, is_rounded="keep_bits" in choices)
        seconds = bench.repeat((lambda: write_file(repeats)["seconds"]["kernels"]) if is_kept else encode)
        size = sample.values.nbytes
        return {"bytes": size * repeats, "seconds": seconds, "ratio": size / max(stored, 1)}

    return measure


def nvidia(
    codec: str,
    settings: dict[int, int],
    *,
    piece: int = 64 * KIB,
    most: float = float("inf"),
    shuffle: bool = True,
) -> Case:
    """Makes a case for nvCOMP. Neither shuffling the input nor packing the scattered output is timed."""

    def measure(bench: Bench, sample: Sample) -> dict[str, Any]:
        flat = samples.flat(sample)
        values, length = flat.values, min(piece, flat.chunks[0] // 16 * 16)
        values = values[: values.size // length * length]
        pieces = (samples.shuffled(values, length) if shuffle else values.view("u1")).reshape(-1, length)
        repeats = max(1, int(min(bench.size, most)) // pieces.nbytes)
        batch = nvcomp.Batch(bench.gpu, codec, settings, pieces, repeats)
        return {"bytes": batch.size, "seconds": bench.time(batch.compress), "ratio": batch.checked_ratio()}

    return measure


def device_copy(bench: Bench, sample: Sample) -> dict[str, Any]:
    repeats = sample.repeats(bench.size)
    size = sample.values.nbytes * repeats
    source, to = bench.gpu.upload("array", sample.values, repeats), bench.gpu.buffer("output", size)
    return {"bytes": size, "seconds": bench.time(lambda: bench.gpu.copy(to, source, size))}


pinned = functools.cache(Gpu.pinned)


def pinned_copy(bench: Bench, sample: Sample) -> dict[str, Any]:
    host = pinned(bench.gpu, min(bench.size, 128 * MIB))
    source = bench.gpu.upload("array", sample.values, sample.repeats(host.nbytes) + 1)
    return {"bytes": host.nbytes, "seconds": bench.time(lambda: bench.gpu.download(source, host))}


CASES: dict[str, Case] = {
    "gpuwrite": gpuwrite(),
    "gpuwrite, flat": gpuwrite(samples.flat),
    "gpuwrite, with statistics": gpuwrite(statistics=True),
    "gpuwrite, with statistics, default memory": gpuwrite(statistics=True, memory=None),
    "gpuwrite, 10 bits": gpuwrite(keep_bits=KEPT_BITS),
    "gpuwrite, high effort": gpuwrite(effort="high"),
    "gpuwrite, high effort, 10 bits": gpuwrite(effort="high", keep_bits=KEPT_BITS),
    "gpuwrite, 2-byte types": gpuwrite(samples.two_bytes),
    "gpuwrite, ghost cells, whole planes": gpuwrite(lambda sample: samples.with_ghosts(sample, 256)),
    "gpuwrite, ghost cells, 3-D chunks": gpuwrite(lambda sample: samples.with_ghosts(sample, 64)),
    "gpuwrite, small slab": gpuwrite(samples.flat, most=SMALL),
    "gpuwrite, small slab, kernels alone": gpuwrite(samples.flat, most=SMALL, is_kept=True),
    "gpuwrite, zstd": gpuwrite(lambda sample: samples.flat(sample, 64 * KIB), codec="zstd"),
    "gpuwrite, LZ4": gpuwrite(samples.flat, codec="lz4"),
    "nvCOMP ANS": nvidia("ANS", {}),
    "nvCOMP ANS, sampled": nvidia("ANS", {nvcomp.ANS_SAMPLING: 3}, piece=256 * KIB),
    "nvCOMP ANS, float mode": nvidia(
        "ANS", {nvcomp.ANS_TYPE: nvcomp.FLOAT32}, piece=256 * KIB, shuffle=False
    ),
    "nvCOMP LZ4": nvidia("LZ4", {}),
    "nvCOMP zstd": nvidia("Zstd", {}),
    # Level 3 is the same as 2.
    **{f"nvCOMP deflate {level}": nvidia("Deflate", {nvcomp.LEVEL: level}) for level in (0, 1, 2)},
    **{f"nvCOMP deflate {level}": nvidia("Deflate", {nvcomp.LEVEL: level}, most=SMALL) for level in (4, 5)},
    "Copy on the device": device_copy,
    "Copy to pinned memory": pinned_copy,
}


def zlib_ratios(sample: Sample, threads: Executor) -> dict[str, Callable[[], float]]:
    """Starts shuffle + zlib on threads, in the same chunks that gpuwrite gets."""

    def start(values: Array, level: int) -> Callable[[], float]:
        chunks = samples.shuffled(values, values[: sample.chunks[0]].size)
        streams = [threads.submit(zlib.compress, chunk.data, level) for chunk in chunks]
        return lambda: values.nbytes / sum(len(stream.result()) for stream in streams)

    kinds = {"": sample.values, ", 10 bits": samples.rounded(sample.values)}
    return {f"zlib {level}{kind}": start(values, level) for kind, values in kinds.items() for level in (4, 9)}
