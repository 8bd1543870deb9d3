"""The ranks make different calls, for test_discarding.py. Every file has an old version, which must stay."""

import gc
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mpi4py import MPI

import gpuwrite

comm = MPI.COMM_WORLD
strays = comm.rank == int(sys.argv[1])


def replacing(path, comm=comm):
    file = gpuwrite.File(path, "w", comm=comm, sync=False)
    file["new"] = [2]
    return file


# One rank raises, and so closes the inner file, while the others call on the outer one.
with pytest.raises((KeyError, RuntimeError)), replacing("a.h5") as outer, replacing("b.zarr"):
    if strays:
        raise KeyError("one rank")
    outer.flush()
comm.Barrier()

# The same happens when only some ranks have the inner file.
pair = comm.Split(0 if comm.rank in (0, comm.size - 1) else MPI.UNDEFINED)
with pytest.raises((KeyError, RuntimeError)), replacing("a.h5") as outer:
    if pair:
        with replacing("b.zarr", pair):
            if strays:
                raise KeyError("one rank")
            outer.flush()
    outer.flush()
comm.Barrier()

# The ranks close two files in different orders.
files = [replacing("a.h5"), replacing("b.zarr")]
for file in reversed(files) if strays else files:
    with pytest.raises(RuntimeError, match="different files"):
        file.close()
comm.Barrier()

# One rank closes early, and the others hear of that in every later call.
file = replacing("a.h5")
for call in [file.close] if strays else [file.flush, file.flush, file.close]:
    with pytest.raises(ValueError, match="same calls"):
        call()
comm.Barrier()

# One rank forgets the file.
file = replacing("b.zarr")
if strays:
    with pytest.warns(RuntimeWarning, match="never closed"):
        del file
        gc.collect()
else:
    with pytest.raises(RuntimeError, match="never closed"), file:
        file.flush()
comm.Barrier()

# A signal interrupts one rank while it waits. It finishes the call that it has joined, and then raises.
signal.signal(signal.SIGALRM, lambda *_: sys.exit(75))
with pytest.raises(SystemExit if strays else RuntimeError), replacing("a.h5") as file:
    if strays:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
    else:
        time.sleep(0.6)
    file.attrs["first"] = 1
    file.attrs["second"] = 2
    time.sleep(0.6)
    file.attrs["third"] = 3
comm.Barrier()

# A signal handler that uses the file during a call gets an error, and does not wait for its own thread.
signal.signal(signal.SIGALRM, lambda *_: file.close())
with pytest.raises(ValueError, match="signal handler"), replacing("a.h5") as file:
    if strays:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
    else:
        time.sleep(0.6)
    file.attrs["first"] = 1
comm.Barrier()

# A rank that is only late is waited for, also by threads that use two files in opposite orders.
with replacing("late.h5") as first, replacing("late.zarr") as second, ThreadPoolExecutor(2) as threads:
    time.sleep(1.3 * strays)
    first.flush()

    def flush(file):
        time.sleep(1.3 * (strays == (file is first)))
        file.flush()

    list(threads.map(flush, [first, second]))
