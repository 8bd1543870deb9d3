"""Uses in which a library's time or file size may grow faster than the data. All have default settings.

Each case runs at a size and at ten times that size, and checks its values. Some have a reference, such as
h5py, which runs at the larger size.
"""

import contextlib
import dataclasses
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import held
import libraries
import numpy as np
from held import Language, Row, Shape
from libraries import Missing

from samples import Array, check

ROW, SIDE = 1024, 128


def cpu_time() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


@dataclasses.dataclass
class Trial:
    """One run of a case, which leaves its output at `path`."""

    solver: held.Solver
    path: Path
    seconds: float = 0
    cpu_seconds: float = 0
    # The size of the values that the output holds, if the output's size is of interest.
    raw_bytes: int = 0

    def values(self, *shape: int) -> Array:
        return np.resize(self.solver.field, shape)

    def open(self, mode: str) -> Any:
        return libraries.package().File(self.path, mode)

    def open_with_h5py(self, mode: str) -> Any:
        return h5py.File(self.path, mode)

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        started, cpu = time.perf_counter(), cpu_time()
        yield
        self.seconds, self.cpu_seconds = time.perf_counter() - started, cpu_time() - cpu

    def expect(self, name: str, values: Array, place: Any = ...) -> None:
        with self.open("r") if self.path.is_dir() else self.open_with_h5py("r") as file:
            check(file[name][place], values)


Run = Callable[[Trial, int], None]
Opener = Callable[[Trial, str], Any]


@dataclasses.dataclass(frozen=True)
class Case:
    run: Run
    size: int
    reference: tuple[str, Run] | None = None
    suffix: str = ".h5"

    def _figures(self, solver: held.Solver, run: Run, size: int) -> dict[str, float]:
        folder = solver.path.with_name("cliff")
        folder.mkdir()
        try:
            run(trial := Trial(solver, folder / f"file{self.suffix}"), size)
            files = trial.path.rglob("*") if trial.path.is_dir() else [trial.path]
            stored = sum(path.stat().st_size for path in files if path.is_file())
        finally:
            shutil.rmtree(folder)
        sizes = {"over raw": stored / trial.raw_bytes} if trial.raw_bytes else {}
        return {"size": size, "seconds": trial.seconds, "CPU seconds": trial.cpu_seconds, **sizes}

    def measure(self, solver: held.Solver, scale: float) -> dict[str, Any]:
        size = max(1, round(self.size * scale))
        runs = {"first": (self.run, 1), "small": (self.run, size), "large": (self.run, 10 * size)}
        if self.reference:
            runs["reference"] = self.reference[1], 10 * size
        # The first run only starts the library.
        _, *measured = ((name, self._figures(solver, *run)) for name, run in runs.items())
        figures = {f"{name} {key}": value for name, found in measured for key, value in found.items()}
        return {"figures": figures, "reference": self.reference and self.reference[0]}


def in_pieces(trial: Trial, count: int, *, language: Language, others: Shape, axis: int, calls: bool) -> None:
    """Writes `count` slices of an array in the solver's memory, with a call for each or with one for all."""
    shape, piece = ((*others[:axis], length, *others[axis:]) for length in (count, 1))
    row, solver = Row(shape, piece if calls else shape, kind="fixed"), trial.solver
    values = trial.values(*shape)
    address = solver.gpu.upload("array", values) if solver.gpu else values.ctypes.data
    writer = language(trial.path, row, address, solver.gpu)
    with trial.timed():
        writer.write_each()
        writer.close()
    trial.raw_bytes = values.nbytes
    trial.expect("u", values)


def pieces(language: Language, count: int, others: Shape, axis: int) -> Case:
    run = partial(in_pieces, language=language, others=others, axis=axis)
    return Case(partial(run, calls=True), count, ("one call", partial(run, calls=False)))


def few_particles(trial: Trial, steps: int) -> None:
    values = trial.values(steps, 10, 3)
    with trial.timed(), trial.open("w") as file:
        particles = file.create_dataset("p", (0, 3), "f4", kind="particles")
        for step, rows in enumerate(values):
            with file.step(step):
                particles.append(rows)
    trial.raw_bytes = values.nbytes
    trial.expect("p", values.reshape(-1, 3))


def checkpoint_slots(trial: Trial, checkpoints: int) -> None:
    values = trial.values(64 + checkpoints, 64, 64)
    with trial.timed(), trial.open("w") as file:
        slots = [file.create_dataset(name, (64, 64, 64), "f4") for name in "ab"]
        for turn in range(checkpoints):
            slots[turn % 2][...] = values[turn : turn + 64]
            file.flush()
    trial.raw_bytes = 2 * values[:64].nbytes
    trial.expect("ab"[turn % 2], values[turn : turn + 64])


def tiny_blocks(trial: Trial, count: int, *, declares: bool) -> None:
    values = trial.values(2 * count)
    blocks = [slice(first, first + 2) for first in range(0, len(values), 2)] if declares else []
    with trial.timed(), trial.open("w") as file:
        file.create_dataset("u", values.shape, "f4", blocks=blocks)[...] = values
    trial.raw_bytes = values.nbytes
    trial.expect("u", values)


def late_boxes(trial: Trial, count: int, *, declares: bool) -> None:
    """Writes scattered boxes of an AMR level that may have had none when it was defined."""
    values, cells = trial.values(count, 16, 16, 16), (128, 128, 128)
    chosen = np.random.default_rng(0).choice(np.prod(cells), count, replace=False)
    corners = 16 * np.stack(np.unravel_index(chosen, cells), -1)
    places = [tuple(slice(first, first + 16) for first in corner) for corner in corners.tolist()]
    with trial.timed(), trial.open("w") as file:
        level = file.create_dataset("u", (2048,) * 3, "f4", kind="steps", blocks=places if declares else [])
        with file.step(0):
            file.write([(level, (0, *place), box) for place, box in zip(places, values, strict=True)])
    trial.raw_bytes = values.nbytes
    trial.expect("u", values[-1], (0, *places[-1]))


def saves(trial: Trial, count: int) -> None:
    values = trial.values(count, ROW)
    with trial.timed():
        for index, array in enumerate(values):
            libraries.package().save(trial.path, {f"u{index}": array}, mode="a")
    trial.raw_bytes = values.nbytes
    trial.expect(f"u{count - 1}", values[-1])


def flushed_groups(trial: Trial, count: int) -> None:
    values = trial.values(count, ROW)
    with trial.timed(), trial.open("w") as file:
        for index, array in enumerate(values):
            file.create_dataset(f"g{index}/u", data=array)
            file.flush()
    trial.expect(f"g{count - 1}/u", values[-1])


def write_steps(trial: Trial, values: Array) -> None:
    with trial.open("w") as file:
        dataset = file.create_dataset("u", values.shape[1:], "f4", kind="steps", chunks=(ROW // 8,))
        for step, array in enumerate(values):
            with file.step(step):
                dataset[step] = array


def shards(trial: Trial, steps: int) -> None:
    values = trial.values(steps, ROW)
    with trial.timed():
        write_steps(trial, values)
    trial.expect("u", values)


def chunks_of_a_step(trial: Trial, steps: int) -> None:
    """Lists the chunks of one step, the same number of times however many steps there are."""
    write_steps(trial, trial.values(steps, ROW))
    with trial.open("r") as file, trial.timed():
        dataset = file["u"]
        found = [dataset.stored_chunks(turn % steps, between=(-np.inf, np.inf)) for turn in range(50)]
    check(np.array([len(chunks) for chunks in found]), np.full(50, 8))


def conversion(trial: Trial, planes: int) -> None:
    """Converts h5py's file of quantised values, which deflate best unshuffled. That file counts as raw."""
    command = next((path for folder in libraries.FOLDERS if (path := folder / "gpuwrite").is_file()), None)
    if command is None:
        raise Missing("the command gpuwrite is not here")
    source, values = trial.path.with_name("source.h5"), trial.values(planes, SIDE, SIDE)
    step = (np.nanmax(values) - np.nanmin(values)) / 200
    values = np.round(values / step) * step
    with h5py.File(source, "w") as file:
        file.create_dataset("u", data=values, compression="gzip")
    # The command must not take itself for a rank of the benchmark's job.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("OMPI_", "PMI"))}
    with trial.timed():
        subprocess.run(
            [command, "convert", source, trial.path], env=environment, check=True, capture_output=True
        )
    trial.raw_bytes = source.stat().st_size
    trial.expect("u", values)


def one_string(opener: Opener, trial: Trial, count: int) -> None:
    with trial.open_with_h5py("w") as file:
        file.create_dataset("s", data=[f"name {index}" for index in range(count)], dtype=h5py.string_dtype())
    with trial.timed():
        for _ in range(10):
            with opener(trial, "r") as file:
                found = file["s"][count // 2]
    check(np.array(found, "S"), np.array(f"name {count // 2}", "S"))


def reopening(opener: Opener, trial: Trial, count: int) -> None:
    values = trial.values(count, ROW)
    libraries.package().save(trial.path, {f"u{index}": array for index, array in enumerate(values)})
    with trial.timed():
        for _ in range(10):
            with opener(trial, "r") as file:
                found = file[f"u{count // 2}"][...]
    check(found, values[count // 2])


def scalar_reads(opener: Opener, trial: Trial, count: int) -> None:
    values = trial.values(-(-count // ROW), ROW)
    libraries.package().save(trial.path, {"u": values})
    with trial.timed(), opener(trial, "r") as file:
        dataset = file["u"]
        found = [dataset[divmod(index, ROW)] for index in range(count)]
    check(np.array(found), values.ravel()[:count])


def row_reads(opener: Opener, trial: Trial, count: int) -> None:
    values = trial.values(count, ROW)
    libraries.package().save(trial.path, {"u": values})
    with trial.timed(), opener(trial, "r") as file:
        dataset = file["u"]
        found = [dataset[index] for index in range(count)]
    check(np.array(found), values)


def row_writes(opener: Opener, trial: Trial, count: int) -> None:
    values = trial.values(count, ROW)
    filters = {"compression": "gzip", "shuffle": True} if opener is Trial.open_with_h5py else {}
    with trial.timed(), opener(trial, "w") as file:
        dataset = file.create_dataset("u", values.shape, "f4", **filters)
        for index, row in enumerate(values):
            dataset[index] = row
    trial.raw_bytes = values.nbytes
    trial.expect("u", values)


def against_h5py(run: Callable[[Opener, Trial, int], None], size: int) -> Case:
    return Case(partial(run, Trial.open), size, ("h5py", partial(run, Trial.open_with_h5py)))


PIECES = {
    "a row a call": (300, (ROW,), 0),
    "a plane a call": (30, (SIDE, SIDE), 0),
    "a plane a call, along the last axis": (10, (SIDE, SIDE), 2),
}
CASES = {
    **{
        f"{name}, from {key}": pieces(language, *how)
        for name, how in PIECES.items()
        for key, language in held.LANGUAGES.items()
    },
    "steps of ten particles": Case(few_particles, 3000),
    "checkpoints in two slots": Case(checkpoint_slots, 10),
    "declared blocks of two elements": Case(
        partial(tiny_blocks, declares=True), 160_000, ("no blocks", partial(tiny_blocks, declares=False))
    ),
    "AMR boxes that were not declared": Case(
        partial(late_boxes, declares=False), 100, ("declared boxes", partial(late_boxes, declares=True))
    ),
    "arrays appended by save": Case(saves, 50),
    "Zarr arrays appended by save": Case(saves, 50, suffix=".zarr"),
    "Zarr groups with a flush each": Case(flushed_groups, 100, suffix=".zarr"),
    "Zarr steps with a shard each": Case(shards, 100, suffix=".zarr"),
    "stored chunks of one of many steps": Case(chunks_of_a_step, 300),
    "planes in a lossless convert": Case(conversion, 10),
    "one of many strings": against_h5py(one_string, 200_000),
    "one of many datasets": against_h5py(reopening, 500),
    "scalar reads": against_h5py(scalar_reads, 2000),
    "row reads": against_h5py(row_reads, 300),
    "row writes": against_h5py(row_writes, 300),
}
