"""Runs `store` and `to_dask` on two worker processes, over the loopback interface."""

import os
import signal
import time
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from distributed import Client, wait

import gpuwrite
from gpuwrite._dask import storing

# The array compresses well, so that one raw block would show among the bytes sent.
ARRAY = (np.arange(96 * 128 * 128, dtype="f4") // 5000).reshape(96, 128, 128)


def is_first(name):
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def unreliable(block, block_id=None):
    if block_id == (1, 0, 0) and is_first("raised"):
        raise ZeroDivisionError
    if block_id == (4, 1, 0) and is_first("died"):
        os._exit(1)
    return block


def bytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def lose_a_worker_with_unfetched_results(client, blocks):
    """The lost worker is not restarted, and the other one pauses until its own results are fetched."""
    accept, nannies = storing.Sink.accept, list(client.cluster.workers.values())

    def fatally(sink, pieces):
        storing.Sink.accept = accept
        while any(sum("gpuwrite" in str(key) for key in keys) < 2 for keys in client.has_what().values()):
            time.sleep(0.02)
        os.kill(nannies[0].pid, signal.SIGKILL)
        accept(sink, pieces)

    nannies[0].close_gracefully()
    storing.Sink.accept = fatally
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("store hangs"))
    signal.alarm(60)
    gpuwrite.store(blocks, "lost.h5", "a", chunks=(8, 32, 64))
    signal.alarm(0)
    assert (h5py.File("lost.h5")["a"][...] == ARRAY).all()


def main(client):
    rising = da.arange(ARRAY.size, dtype="f4", chunks=13 * 128 * 128) // 5000
    blocks = rising.reshape(ARRAY.shape).rechunk({1: 50})

    # One worker has all the blocks and the writer is slow, so the other worker would like to take some.
    busy = next(iter(client.scheduler_info()["workers"]))
    held = client.persist(blocks, workers=[busy])
    wait(held)
    accept, unfetched = storing.Sink.accept, []

    def slowly(sink, pieces):
        time.sleep(0.03)
        unfetched.append(sum("gpuwrite" in str(key) for key in client.has_what()[busy]))
        accept(sink, pieces)

    storing.Sink.accept = slowly
    gpuwrite.store(held, "out.h5", "held", chunks=(8, 32, 64))
    storing.Sink.accept = accept
    assert bytes_sent(client) < ARRAY.nbytes / held.npartitions, bytes_sent(client)
    assert max(unfetched) <= 4 < held.npartitions / 4, unfetched

    # Finding the range moves no raw block either, and gives the values of a write in one piece.
    gpuwrite.store(held, "lazy.h5", "a", chunks=(8, 32, 64), rel_error=0.01, predictor=True)
    assert bytes_sent(client) < ARRAY.nbytes / held.npartitions, bytes_sent(client)
    gpuwrite.save("eager.h5", {"a": ARRAY}, rel_error=0.01, predictor=True)
    lazy, eager = (gpuwrite.File(name)["a"][...] for name in ["lazy.h5", "eager.h5"])
    assert (lazy == eager).all() and (lazy != ARRAY).any()
    del held

    with pytest.raises(ZeroDivisionError):
        gpuwrite.store(blocks.map_blocks(unreliable, dtype="f4")[:30], "failed.h5", "a")
    assert not list(Path().glob("failed*"))
    Path("raised").unlink()
    gpuwrite.store(blocks.map_blocks(unreliable, dtype="f4"), "out.zarr", "a", chunks=(8, 32, 64), retries=1)
    assert Path("died").exists() and Path("raised").exists()

    assert (h5py.File("out.h5")["held"][...] == ARRAY).all()
    assert (zarr.open_array("out.zarr/a")[...] == ARRAY).all()
    stored = gpuwrite.File("out.zarr")["a"].to_dask(48)
    assert stored.sum(dtype="f8").compute() == ARRAY.sum(dtype="f8")
    assert ((stored[::7, 5] + 1).compute() == ARRAY[::7, 5] + 1).all()
    lose_a_worker_with_unfetched_results(client, da.from_array(ARRAY, (2, -1, -1)))


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        main(client)
