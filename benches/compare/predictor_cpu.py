"""The predictor's ratios, and its plugin's speed, beside their peers. These cases need no GPU.

Each case stores one whole array, which h5py then reads back on one core. If there is a GPU, gpuwrite encodes
on it, since its streams differ a little from the CPU's.
"""

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import filters
import numpy as np
import ours
from gpu import Gpu
from results import MAIN_SHARE, SHARES, at

import samples
from samples import Sample

READS = 3


@dataclasses.dataclass(frozen=True)
class Trial:
    """An array, and its bound as a share of its range. A share of 0 allows no loss."""

    sample: Sample
    share: float
    path: Path
    gpu: Gpu | None

    @property
    def bound(self) -> float:
        return self.sample.bound(self.share)

    def create(self, **choices: Any) -> tuple[int, ...]:
        """Creates gpuwrite's file, and returns its automatic chunks."""
        self.path.unlink(missing_ok=True)
        settings = {"on_gpu": bool(self.gpu), "sync": False, "statistics": True, **choices}
        ours.create(self.path, self.sample, 1, abs_error=self.bound or None, **settings)
        return tuple(ours.ask("chunks"))

    def predictors_chunks(self) -> tuple[int, ...]:
        chunks = self.create(predictor=True)
        ours.ask("discard")
        return chunks

    def read_back(self, expected: Sample, times: int) -> dict[str, Any]:
        filters.load_our_plugin()
        found, seconds = np.ones_like(expected.values), []
        for _ in range(times):
            started = time.perf_counter()
            filters.read(self.path, found)
            seconds.append(time.perf_counter() - started)
        error = samples.check_bound(found, expected, self.bound)
        ratio = found.nbytes / filters.stored_bytes(self.path)
        return {"bytes": found.nbytes, "seconds": seconds, "ratio": ratio, "error": error}


# A writer leaves a file at the trial's path, and returns the array that the file must be near.
Writer = Callable[[Trial], Sample]


def gpuwrite(trial: Trial, *, predictor: bool) -> Sample:
    values = trial.sample.values
    trial.create(predictor=predictor)
    ours.write(trial.sample, trial.gpu.upload("array", values) if trial.gpu else values.ctypes.data, 1)
    ours.ask("close")
    return trial.sample


def same_values_in_deflate(trial: Trial) -> Sample:
    """Stores the values that the predictor's file has, as `gpuwrite convert` would for a plain reader."""
    filters.load_our_plugin()
    gpuwrite(trial, predictor=True)
    rounded = dataclasses.replace(trial.sample, stored=filters.read(trial.path, trial.sample.values.copy()))
    gpuwrite(dataclasses.replace(trial, sample=rounded, share=0), predictor=False)
    return trial.sample


def sz3(trial: Trial, *, is_one_chunk: bool = False) -> Sample:
    filled = samples.without_gaps(trial.sample)
    settings = filters.hdf5plugin().SZ3(absolute=trial.bound)
    chunks = filled.values.shape if is_one_chunk else trial.predictors_chunks()
    filters.write(trial.path, filled.values, chunks, settings)
    return filled


def zfp(trial: Trial) -> Sample:
    filled = samples.without_gaps(trial.sample)
    filters.zfp_tolerance(trial.path, filled, trial.predictors_chunks(), trial.bound)
    return filled


@dataclasses.dataclass(frozen=True)
class Case:
    write: Writer
    share: float
    reads: int = 1

    def takes(self, sample: Sample) -> bool:
        return not self.share or sample.bound(self.share) > 0

    def measure(self, sample: Sample, path: Path, gpu: Gpu | None) -> dict[str, Any]:
        trial = Trial(sample, self.share, path, gpu)
        return trial.read_back(self.write(trial), self.reads)


OURS: dict[str, Writer] = {
    "gpuwrite, predictor": partial(gpuwrite, predictor=True),
    "gpuwrite": partial(gpuwrite, predictor=False),
}
LOSSY: dict[str, Writer] = {**OURS, "SZ3": sz3, "SZ3, one chunk": partial(sz3, is_one_chunk=True), "zfp": zfp}

SECTIONS: dict[str, dict[str, Case]] = {
    "predictor ratios": {
        at(name, share): Case(write, share) for share in SHARES for name, write in LOSSY.items()
    },
    "predictor lossless": {name: Case(write, 0) for name, write in OURS.items()},
    "predictor plugin": {
        "The plugin": Case(OURS["gpuwrite, predictor"], MAIN_SHARE, READS),
        "Deflate, the same values": Case(same_values_in_deflate, MAIN_SHARE, READS),
        "Deflate, the same bound": Case(OURS["gpuwrite"], MAIN_SHARE, READS),
    },
}
