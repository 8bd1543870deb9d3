"""One of the ranks that remote.py starts. It calls the functions that the test sends it."""

import os
import pickle
import sys
import traceback
from multiprocessing.connection import Client

import mpi4py

import gpuwrite

# This is the lowest level at which the library must commit in the background.
mpi4py.rc.thread_level = "funneled"
from mpi4py import MPI  # noqa: E402


class Rank:
    """The argument of each function. A function may add attributes, which last until the job ends."""

    def __init__(self, processes):
        self.comm = MPI.COMM_WORLD.Create_group(MPI.COMM_WORLD.group.Incl(processes))
        self.number = self.comm.rank
        self.size = self.comm.size
        self.file = None

    def open(self, path, mode, **options):
        self.file = gpuwrite.File(path, mode, comm=self.comm, device="cpu", **options)


def serve(test):
    test.send((MPI.COMM_WORLD.rank, os.getpid()))
    jobs = {}
    while message := test.recv():
        job, processes, functions = message
        if job not in jobs:
            jobs[job] = Rank(processes)
        for function in functions:
            try:
                test.send((pickle.loads(function)(jobs[job]), None))
            except Exception as error:
                error.add_note(f"On rank {jobs[job].number}:\n{traceback.format_exc()}")
                test.send((None, error))


if __name__ == "__main__":
    serve(Client(sys.argv[1]))
