"""An mpi4py communicator as the library's group of processes, so that the package links no MPI."""

import contextlib
import os
import pickle
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

_LAUNCHER_SIZES = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_NUM_TASKS",
]


def _refuse_foreign_launcher(world_size: int) -> None:
    """Under the launcher of another MPI, each process believes that it is alone."""
    name = next((name for name in _LAUNCHER_SIZES if os.environ.get(name, "").isdigit()), None)
    if name and int(os.environ[name]) > 1 and world_size == 1:
        raise RuntimeError(
            f"the launcher started {os.environ[name]} processes ({name}), but MPI sees only one. Start them "
            "with the mpirun of the MPI that mpi4py uses, or give srun its --mpi option"
        )


class Ranks:
    """A duplicate of the caller's communicator. Its methods are collective."""

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
        self._mpi = MPI
        self.check_thread()
        _refuse_foreign_launcher(MPI.COMM_WORLD.Get_size())
        self._comm = comm.Dup()
        # It sends messages of any length, where MPI counts in 32 bits.
        self._large = pkl5.Intracomm(self._comm)
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()

    def check_thread(self) -> None:
        """Not collective. MPI would abort the job, or worse."""
        mpi = self._mpi
        if not mpi.Is_initialized() or mpi.Is_finalized():
            raise RuntimeError("MPI is not running: use and close the file between MPI.Init and MPI.Finalize")
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED and not mpi.Is_thread_main():
            raise RuntimeError("at this MPI thread level, only the thread that started MPI may use the file")

    def gather(self, mine: bytes) -> list[bytes]:
        is_short = len(mine) <= 2**30 // self.size
        messages: list[Any] = self._comm.gather(mine if is_short else None) or []
        if self.rank != 0 and not is_short:
            self._large.send(mine, 0)
        for rank, message in enumerate(messages):
            if message is None:
                messages[rank] = self._large.recv(source=rank) if rank else mine
        return messages

    def broadcast(self, message: bytes) -> bytes:
        return bytes(self._large.bcast(message))

    def prefix_sum(self, mine: int) -> int:
        return int(self._comm.exscan(mine) or 0)

    def exchange(self, outgoing: list[bytes]) -> list[bytes]:
        senders = self._comm.alltoall([bool(message) for message in outgoing])
        sends = [self._large.isend(message, rank) for rank, message in enumerate(outgoing) if message]
        incoming = [self._large.recv(source=rank) if has else b"" for rank, has in enumerate(senders)]
        for send in sends:
            send.wait()
        return incoming

    def union(self, mine: set[str]) -> set[str]:
        return set(self._comm.allreduce(mine, self._mpi.BOR))

    def _meet(self, doing: str, failure: BaseException | None) -> tuple[BaseException | None, bool]:
        """This rank's failure or else the lowest rank's, and whether all are doing the same."""
        code = zlib.crc32(doing.encode())
        least = np.array([self.size if failure is None else self.rank, code, -code], np.int64)
        self._comm.Allreduce(self._mpi.IN_PLACE, least, self._mpi.MIN)
        if (rank := int(least[0])) < self.size:
            theirs = self._comm.bcast(None if failure is None else _pickled(failure), rank)
            if failure is None:
                failure = pickle.loads(theirs)
                failure.add_note(f"This happened on rank {rank}.")
        return failure, bool(least[1] == -least[2])

    @contextlib.contextmanager
    def together(self, doing: str) -> Iterator[None]:
        """Starts a collective call. If what it encloses fails on any rank, it fails on all."""
        self.check_thread()
        mine = None
        try:
            yield
        except Exception as error:
            mine = error
        failure, are_alike = self._meet(doing, mine)
        if failure is not None:
            raise failure
        if not are_alike:
            raise ValueError(f"not all ranks are {doing}; all must make the same calls in the same order")

    def leave(self, failure: BaseException | None) -> BaseException | None:
        """Makes the other ranks' calls fail until they too are closing. Returns any rank's failure."""
        while True:
            found, are_alike = self._meet("closing", failure)
            if are_alike:
                return found

    def free(self) -> None:
        self._comm.Free()


def _pickled(failure: BaseException) -> bytes:
    """An exception that other ranks can raise. They are not to exit because this one does."""
    with contextlib.suppress(Exception):
        if isinstance(failure, Exception) and isinstance(pickle.loads(pickle.dumps(failure)), Exception):
            return pickle.dumps(failure)
    return pickle.dumps(RuntimeError(repr(failure)))
