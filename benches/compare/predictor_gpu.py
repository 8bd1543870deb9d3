"""Times the write call and the GPU's decoder, with and without the predictor, at the default settings."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupti
import filters
import numpy as np
import ours
import parallel_hdf5
from encoders import Bench, Case
from results import MAIN_SHARE

import samples
from samples import Sample


class Repeated:
    """A sample that is repeated on the device, with the settings of its file.

    `rounding` is "abs_error", "rel_error", or None for no loss.
    """

    def __init__(self, bench: Bench, sample: Sample, rounding: str | None, predictor: bool) -> None:
        self.bench, self.sample, self.repeats = bench, sample, sample.repeats(bench.size)
        self.address = bench.gpu.upload("array", sample.values, self.repeats)
        self.bound = sample.bound(MAIN_SHARE) if rounding else 0
        self.settings = {"predictor": predictor, **ours.rounding(rounding, sample, MAIN_SHARE)}

    def seconds(self, work: Callable[[], object]) -> float:
        """Returns the host's time from an idle stream until `work` has returned and the stream is idle."""
        self.bench.gpu.wait()
        started = time.perf_counter()
        work()
        self.bench.gpu.wait()
        return time.perf_counter() - started

    def write(self, ending: str) -> float:
        """Returns the seconds of the write call. `ending` is "close", or "discard" to drop the file."""
        path = self.bench.path
        path.unlink(missing_ok=True)
        ours.create(path, self.sample, self.repeats, on_gpu=True, sync=True, statistics=True, **self.settings)
        seconds = self.seconds(lambda: ours.write(self.sample, self.address, self.repeats))
        ours.ask(ending)
        return seconds

    def describe_file(self) -> dict[str, Any]:
        size = self.sample.values.nbytes * self.repeats
        return {"bytes": size, "ratio": size / filters.stored_bytes(self.bench.path)}


def write_call(bench: Bench, sample: Sample, *, rounding: str | None, predictor: bool) -> dict[str, Any]:
    """Only the first file is closed, and h5py reads its last repeat. The other files are timed."""
    filters.load_our_plugin()
    array = Repeated(bench, sample, rounding, predictor)
    array.write("close")
    found = parallel_hdf5.read(bench.path, slice(-len(sample.values), None))
    result = {**array.describe_file(), "error": samples.check_bound(found, sample, array.bound)}
    return {**result, "seconds": bench.repeat(lambda: array.write("discard"))}


def read(
    bench: Bench, sample: Sample, *, rounding: str | None, predictor: bool, kernels_alone: bool
) -> dict[str, Any]:
    """Reads a file from the page cache to the device, and checks every repeat."""
    array = Repeated(bench, sample, rounding, predictor)
    array.write("close")
    result = array.describe_file()
    output = bench.gpu.upload("array", np.full_like(sample.values, np.nan), array.repeats)
    work = partial(ours.ask, "read", path=str(bench.path), address=output, on_gpu=True)
    if kernels_alone:
        with cupti.tracing():
            result["seconds"] = bench.repeat(lambda: cupti.busy_seconds(cupti.kernels_of(work)))
            kernels = cupti.kernels_of(work)
        names = dict.fromkeys(kernel.name for kernel in kernels)
        result["stages"] = {name: cupti.busy_seconds(k for k in kernels if k.name == name) for name in names}
    else:
        result["seconds"] = bench.repeat(lambda: array.seconds(work))

    first, later = bench.gpu.download(output, np.empty_like(sample.values)), np.empty_like(sample.values)
    for repeat in range(1, array.repeats):
        if not np.array_equal(bench.gpu.download(output + repeat * first.nbytes, later), first):
            raise RuntimeError("the repeats that were read back differ from each other")
    return {**result, "error": samples.check_bound(first, sample, array.bound)}


CHOICES: dict[str, dict[str, Any]] = {
    f"{name}, {rounding or 'lossless'}": {"rounding": rounding, "predictor": predictor}
    for rounding in ("abs_error", "rel_error", None)
    for name, predictor in (("gpuwrite, predictor", True), ("gpuwrite", False))
}
# A reader cannot tell `rel_error` from `abs_error`.
READ_CHOICES = {name: choices for name, choices in CHOICES.items() if choices["rounding"] != "rel_error"}

# CUPTI slows launches down, so the section that uses it comes last.
SECTIONS: dict[str, dict[str, Case]] = {
    "predictor call": {name: partial(write_call, **choices) for name, choices in CHOICES.items()},
    "predictor read": {name: partial(read, **c, kernels_alone=False) for name, c in READ_CHOICES.items()},
    "predictor decoder": {name: partial(read, **c, kernels_alone=True) for name, c in READ_CHOICES.items()},
}
