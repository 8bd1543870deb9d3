"""One MPI job of the benchmark, which `run.py` starts. It adds a line of JSON for each measurement."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, product, starmap
from pathlib import Path
from typing import Any

import adios
import cliffs
import encoders
import filters
import held
import libraries
import ours
import parallel_hdf5
import predictor_cpu
import predictor_gpu
import progress
from files import Storage
from gpu import Gpu
from libraries import Missing
from mpi4py import MPI
from slab import WORLD
from writers import SECTIONS

import nvcomp
import samples
from samples import MIB, Array, Sample

# In each round, a writer that does not compress takes only one array in STRIDE, and others in the next round.
STRIDE = 5
# This section of writers takes the resolved fields, and the others take the real arrays.
BOUNDED = "predictor files"


def usable_arrays(folder: str | None) -> list[tuple[str, Array]]:
    arrays = list(samples.load(folder, is_quiet=WORLD.size > 1))
    if folder and not arrays:
        sys.exit(f"{folder} has no .npy file that can be used")
    return arrays


class Job:
    def __init__(self, settings: Namespace) -> None:
        self.settings, self.scratch = settings, Path(settings.scratch)
        self.log = progress.Log(Path(settings.results), settings.start, WORLD.size)
        # These tell what an earlier start of this job has done, if a failure has ended it.
        self.done, self.dropped = WORLD.bcast(self.log.read() if WORLD.rank == 0 else None)
        self.arrays = usable_arrays(settings.data)
        self.samples = [samples.in_chunks(*array) for array in self.arrays]
        self.resolved = [samples.whole(*array) for array in usable_arrays(self.find_resolved_fields())]
        node = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        self.cores = len(os.sched_getaffinity(0))
        self.threads = max(1, self.cores // node.size)
        self.gpu, self.why_no_gpu = None, ""
        try:
            self.gpu = Gpu(node.rank, head_start=2 * min(settings.mib, 1024) * MIB)
        except Missing as why:
            self.why_no_gpu = str(why)

    def find_resolved_fields(self) -> str | None:
        """Returns the folder of the resolved fields, if a case needs them. The first job simulates them."""
        sections: dict[str, dict[str, Any]] = {BOUNDED: SECTIONS[BOUNDED]}
        sections |= predictor_cpu.SECTIONS | predictor_gpu.SECTIONS
        if not any(self.wants(section, case) for section, cases in sections.items() for case in cases):
            return None
        folder: str = self.settings.resolved
        if WORLD.rank == 0 and not os.path.exists(folder):
            side = [str(self.settings.side)] if self.settings.side else []
            subprocess.run(
                [sys.executable, Path(__file__).with_name("turbulence.py"), folder, *side], check=True
            )
        WORLD.Barrier()
        return folder

    def note(self, **record: Any) -> None:
        if WORLD.rank == 0:
            self.log.add(record)

    def wants(self, section: str, case: str) -> bool:
        return (section, case) not in self.dropped and bool(
            re.search(self.settings.only, f"{section}: {case}")
        )

    def attempt(self, section: str, case: str, array: str | None, work: Callable[[], dict[str, Any]]) -> None:
        """Runs a case, or without an array only warms it up. A missing or failed case is not retried."""
        if not self.wants(section, case):
            return
        if array is not None and self.done[section, case] > 0:
            self.done[section, case] -= 1
            return
        if WORLD.rank == 0:
            self.log.begin(section, case)
        # The alarm has no handler, so it ends even a rank that is stuck in a library.
        signal.alarm(self.settings.patience)
        started = time.monotonic()
        try:
            result = work()
        except Missing as why:
            result = {"missing": str(why)}
        except Exception as fault:
            self.log.add({"section": section, "case": case, "failed": f"{array or 'warming up'}: {fault}"})
            raise
        # A rank may fail its check after the others have passed theirs.
        WORLD.Barrier()
        signal.alarm(0)
        if WORLD.rank == 0:
            self.log.end()
        if array is None:
            return
        if "missing" in result:
            self.dropped.add((section, case))
        self.note(section=section, case=case, array=array, **result, took=time.monotonic() - started)

    def describe(self) -> None:
        versions = {"MPI": MPI.Get_library_version().split(",")[0].strip("\0 ").splitlines()[0]}
        peers = {"nvCOMP": nvcomp, "HDF5": parallel_hdf5, "ADIOS2": adios, "hdf5plugin": filters}
        for name, peer in peers.items():
            with contextlib.suppress(Missing):
                versions[name] = peer.version()
        gpu = self.gpu and f"{self.gpu.count} x {self.gpu.name}"
        machine = {"gpu": gpu, "cores": self.cores, "storage": str(self.scratch.parent), **versions}
        self.note(machine=machine, resolved=[sample.name for sample in self.resolved])

    def measure_zlib(self) -> None:
        if not self.wants("encoders", "zlib"):
            return
        with ThreadPoolExecutor(self.cores) as threads:
            started = [(sample.name, encoders.zlib_ratios(sample, threads)) for sample in self.samples]
            for array, ratios in started:
                for case, ratio in ratios.items():
                    self.note(section="encoders", case=case, array=array, ratio=ratio())

    def measure_ratios(self) -> None:
        """Measures the predictor and its peers on whole arrays."""
        if not self.resolved:
            return
        path = self.scratch / "whole.h5"
        for sample in chain(self.resolved, starmap(samples.whole, self.arrays)):
            for section, cases in predictor_cpu.SECTIONS.items():
                for name, case in cases.items():
                    if case.takes(sample):
                        self.attempt(
                            section, name, sample.name, partial(case.measure, sample, path, self.gpu)
                        )

    def measure_on_gpu(self, section: str, cases: dict[str, encoders.Case], arrays: list[Sample]) -> None:
        def measure(case: encoders.Case, sample: Sample) -> dict[str, Any]:
            if not self.gpu:
                raise Missing(self.why_no_gpu)
            size, repeats = self.settings.mib * MIB, self.settings.repeats
            return case(encoders.Bench(self.gpu, self.scratch / "encoded.h5", size, repeats), sample)

        for sample in arrays:
            for name, case in cases.items():
                self.attempt(section, name, sample.name, partial(measure, case, sample))
        ours.stop()
        if self.gpu:
            self.gpu.free_buffers()

    def measure_defaults(self) -> None:
        """Measures the steps that hold a solver, and the cliffs, on the largest array of float32."""
        settings = self.settings
        fields = [
            (name, array) for name, array in self.arrays if array.dtype == "f4" and settings.field in name
        ]
        if not fields:
            if settings.field:
                sys.exit(f"no array of float32 has {settings.field} in its name")
            return
        name, array = max(fields, key=lambda field: field[1].size)
        field = samples.whole(name, array).values.ravel()
        sizes = settings.held_mib * MIB, settings.repeats, settings.checks
        solver = held.Solver(self.gpu, field, self.scratch / "held.h5", *sizes)
        for case, (row, language) in held.CASES.items():
            self.attempt("held", case, name, partial(solver.measure, row, language))
        held.stop()
        for case, cliff in cliffs.CASES.items():
            self.attempt("cliffs", case, name, partial(cliff.measure, solver, settings.cliff_scale))
        held.stop()
        if self.gpu:
            self.gpu.free_buffers()

    def measure_files(self) -> None:
        settings = self.settings
        if not any(self.wants(section, case) for section, cases in SECTIONS.items() for case in cases):
            return
        mib = {
            "limits": settings.limits_mib,
            "peers": settings.peers_mib,
            "deflate": min(settings.peers_mib, settings.deflate_mib * WORLD.size),
            BOUNDED: settings.peers_mib,
        }
        largest = max((sample.values.nbytes for sample in self.samples + self.resolved), default=0)
        room = max(largest, max(mib.values()) * MIB // WORLD.size)
        storage = Storage(self.scratch, self.gpu, room, self.threads)
        for section in SECTIONS:
            if arrays := self.resolved if section == BOUNDED else self.samples:
                self.measure_section(storage, section, mib[section] * MIB, arrays)
        held.stop()

    def measure_section(self, storage: Storage, section: str, size: int, arrays: list[Sample]) -> None:
        """Measures all arrays and writers in rounds, so that a drift of the storage affects all alike."""
        writers = {name: writer for name, writer in SECTIONS[section].items() if writer.takes(WORLD.size)}
        deadline, stride = time.monotonic() + self.settings.seconds, min(STRIDE, len(arrays))
        for name, writer in writers.items():
            self.attempt(section, name, None, partial(storage.warm_up, writer, arrays[0], size))
        for turn, (index, sample) in product(range(self.settings.rounds), enumerate(arrays)):
            if turn > 0 and WORLD.bcast(time.monotonic() > deadline):
                return
            checks = -(-self.settings.checks // WORLD.size) if turn == 0 else 0
            for name, writer in writers.items():
                if writer.compresses or index % stride == turn % stride:
                    for sync in (False, True) if writer.syncs_itself else (False,):
                        work = partial(storage.measure, writer, sample, size, sync=sync, checks=checks)
                        self.attempt(section, name, sample.name, work)


def main(settings: Namespace) -> None:
    libraries.FOLDERS += map(Path, settings.libraries)
    job = Job(settings)
    job.describe()
    if WORLD.size == 1:
        job.measure_defaults()
        job.measure_zlib()
        job.measure_on_gpu("encoders", encoders.CASES, job.samples)
        job.measure_ratios()
    job.measure_files()
    if WORLD.size == 1:
        for section, cases in predictor_gpu.SECTIONS.items():
            job.measure_on_gpu(section, cases, job.resolved)
    ours.stop()


if __name__ == "__main__":
    main(Namespace(**json.loads(sys.argv[1])))
