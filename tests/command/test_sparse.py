"""Writing grids of millions of chunks, few of which are stored."""

import h5py
import numpy as np
import pytest
from trial.contents import FIXED, STEPS
from trial.programs import Run, play
from trial.script import DTYPES, File, Script

# This is the chunk grid of a float64 array of 62 TiB: (31, 262143, 1048575) in chunks of (1, 50, 10000).
GRID = (31, 5243, 105)


def reopen(path, ranks, kind, shape, chunks):
    file, skip = File(Script(ranks), path, "append", sync=False), kind == STEPS
    facts = [0, kind, DTYPES["f8"], 1, 3 - skip]
    file.script.add("define", "x", numbers=[*facts, *shape[skip:], *chunks[skip:], 0, 0])
    return file


def put(file, place, value):
    rank = int(file.random.integers(file.script.ranks))
    numbers = [0, 1, len(place), *place, *[1] * len(place)]
    file.script.add("write", numbers=[0, 0, 0], by_rank={rank: (numbers, np.float64(value).tobytes())})


def stored(dataset):
    chunks = []
    dataset.id.chunk_iter(chunks.append)
    return chunks


@pytest.mark.parametrize(("kind", "count"), [(FIXED, 4_000), (STEPS, 11_712)])
def test_a_file_takes_the_space_of_its_stored_chunks(cpu_job, kind, count):
    """The grid is that of the large array, with one element to a chunk. The index is three nodes deep."""
    random, values = np.random.default_rng(0), {}
    places = np.stack(np.unravel_index(random.choice(np.prod(GRID), count, replace=False), GRID), 1)
    groups = [places[places[:, 0] == n] for n in range(31)] if kind == STEPS else np.array_split(places, 31)
    for part in (groups[:20], groups[20:]):
        file = reopen(cpu_job.output, 1, kind, GRID, (1, 1, 1))
        for group in part:
            if kind == STEPS:
                file.script.add("begin", data=np.float64(len(values)).tobytes())
            for place in [*group, *(group if kind == STEPS else groups[0])[:5]]:
                values[tuple(place)] = 1 + random.random()
                put(file, place[int(kind == STEPS) :], values[tuple(place)])
            file.script.add("end" if kind == STEPS else "flush")
        if kind == FIXED:
            values[tuple(places[7])] = -1
            put(file, places[7], -1)
        play(cpu_job, file.close().script)
    with h5py.File(file.path) as found:
        dataset = found["x"]
        assert sorted(chunk.chunk_offset for chunk in stored(dataset)) == sorted(values)
        assert all(dataset[place] == value for place, value in values.items())
        assert file.path.stat().st_size < dataset.id.get_storage_size() + (4 << 20)


def test_62_tib_open_in_netcdf(cpu_job):
    import netCDF4

    shape, chunks, places = (31, 262143, 1048575), (1, 50, 10000), [(0, 0, 0), (30, 262142, 1048574)]
    for place in places:
        file = reopen(cpu_job.folder / "out.nc", 2, FIXED, shape, chunks)
        put(file, place, 7)
        play(cpu_job, file.close().script)
    assert file.path.stat().st_size < 1 << 16
    with netCDF4.Dataset(file.path) as found:
        assert found["x"].shape == shape
        assert [found["x"][place] for place in places] == [7, 7]


def test_a_reader_keeps_the_index_that_it_opened(cpu_job):
    """Later commits move chunks between nodes of the index that the reader has not read yet."""
    file = File(Script(1), cpu_job.output)
    file.define("x", STEPS, "i4", (2**18 + 1,), (1,), sparse=tuple(range(0, 2**18, 2**11)))
    file.append(2, flush=True)
    file.script.pause()
    file.append(2, flush=True)
    with Run(cpu_job, file.close().script) as run:
        run.await_pause()
        with h5py.File(file.path) as reader:
            dataset = reader["x"]
            assert dataset[0, 0] == file.now.values["x"][0, 0]
            run.go_on()
            run.finish()
            np.testing.assert_array_equal(dataset[:, :: 2**11][:, :-1], file.now.values["x"][:2])
