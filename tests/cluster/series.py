"""A small series of steps that tests write from Python, call by call."""

import numpy as np
from history import read_stock
from trial.contents import same

import gpuwrite

SHAPE = (12, 50)


def field(step):
    return np.random.default_rng(step).random(SHAPE, "f4") + 1


def begin_step(rank):
    """Begins the next step and writes all of it. Each rank writes whole rows, which cut through chunks."""
    file = rank.file
    if "u" not in file:
        file.create_dataset("u", SHAPE, "f4", kind="steps", chunks=(5, 20))
        file.create_dataset("p", (0, SHAPE[1]), "f4", kind="particles", chunks=(16, SHAPE[1]))
    rows = slice(SHAPE[0] * rank.number // rank.size, SHAPE[0] * (rank.number + 1) // rank.size)
    step = file.begin_step(file.steps)
    file["u"][step, rows] = field(step)[rows]
    file["p"].append(-field(step)[rows])


def add_step(rank):
    begin_step(rank)
    rank.file.end_step()


def append(job, path, steps, mode="a"):
    """Opens the file and commits these further steps. The file stays open."""
    job.call(lambda rank: rank.open(path, mode))
    for _ in range(steps):
        job.call(add_step)
    job.call(lambda rank: rank.file.flush())


def close(rank):
    rank.file.close()


def read_steps(path):
    with gpuwrite.File(path) as file:
        return file["u"][...]


def expected(steps):
    fields = np.stack([field(step) for step in range(steps)])
    return {
        "time": np.arange(steps, dtype="f8"),
        "u": fields,
        "p": -fields.reshape(-1, SHAPE[1]),
        "p_offset": np.arange(steps) * SHAPE[0],
        "p_count": np.full(steps, SHAPE[0]),
    }


def check(path, *counts):
    """Checks that h5py or zarr-python finds exactly the series' first n steps, for some n in `counts`."""
    found = read_stock(path)
    assert isinstance(found, dict), f"{path.name} cannot be read: {found}"
    assert len(found["time"]) in counts
    for name, values in expected(len(found["time"])).items():
        assert same(values, found[name]), name
