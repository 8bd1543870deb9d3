"""Ranks on three hosts write to datasets whose chunks are chosen again at the first write."""

import numpy as np
import pytest
from history import read_stock
from trial.contents import same

import gpuwrite

SHAPE, SIDE, STEPS = (128, 128, 128), 16, 3
PLACES = [np.s_[z : z + SIDE, 32:48, 112 - z : 128 - z] for z in range(0, 128, SIDE)]


def level(step):
    """Returns an AMR level, which is zero outside its boxes."""
    values = np.zeros(SHAPE, "f4")
    boxes = np.random.default_rng(step).random((len(PLACES), SIDE, SIDE, SIDE), "f4") + 1
    for place, box in zip(PLACES, boxes, strict=True):
        values[place] = box
    return values


def particles(step):
    return np.random.default_rng(step).random((12, 3)) + 1


def boxes_of(rank, step):
    """Deals the boxes out to the ranks. Rank 0 has none in step 0, when the chunks are chosen."""
    writers = list(range(step == 0, rank.size))
    values = level(step)
    turns = enumerate(PLACES, step)
    return [(place, values[place]) for turn, place in turns if writers[turn % len(writers)] == rank.number]


def add_step(rank):
    file = rank.file
    with file.step(step := file.steps):
        file.write([("level", (step, *place), box) for place, box in boxes_of(rank, step)])
        file["p"].append(np.array_split(particles(step), rank.size)[rank.number])


def chunks_in(file):
    return {name: file[name].chunks for name in ("fixed", "level", "p")}


@pytest.mark.parametrize("is_committed", [False, True], ids=["new", "committed"])
@pytest.mark.parametrize(("name", "files"), [("out.h5", 1), ("out.h5", "node"), ("out.zarr", 1)])
def test_chunks_that_adapt_hold_the_right_values(processes, folder, fill_caches, name, files, is_committed):
    path, job = folder / name, processes.job([0, 1, 2, 3])

    def define(rank):
        rank.open(path, "w", files=files)
        rank.file.create_dataset("level", SHAPE, "f4", kind="steps", dims=("z", "y", "x"))
        rank.file.create_dataset("p", (0, 3), "f8", kind="particles")
        if is_committed:
            rank.file.flush()
        # A fixed dataset adapts only before its first commit.
        rank.file.create_dataset("fixed", SHAPE, "f4")
        return chunks_in(rank.file)

    def write(rank):
        rank.file.write([("fixed", place, box) for place, box in boxes_of(rank, 0)])
        for _ in range(STEPS - 1):
            add_step(rank)
        chunks = chunks_in(rank.file)
        rank.file.close()
        return chunks

    def go_on(rank):
        rank.open(path, "a")
        add_step(rank)
        rank.file.close()

    def read(_):
        with gpuwrite.File(path) as file:
            return chunks_in(file), file["level"][STEPS - 1]

    guessed = job.call(define)[0]
    fill_caches(path)
    adapted, *others = job.call(write)
    assert others == [adapted] * 3
    assert adapted["fixed"] == adapted["level"][1:] == (SIDE,) * 3
    assert all(adapted[name] != guessed[name] for name in adapted)

    processes.job([2, 1]).call(go_on)
    chunks, last = processes.job([3]).call(read)[0]
    assert chunks == adapted
    assert same(last, level(STEPS - 1))
    found = read_stock(path)
    assert same(found["fixed"], level(0))
    assert same(found["level"], np.stack([level(step) for step in range(STEPS)]))
    assert same(found["p"], np.concatenate([particles(step) for step in range(STEPS)]))
