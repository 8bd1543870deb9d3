"""Python ranks that stay alive under one mpirun, and call functions that a test sends them.

Starting ranks takes seconds, and a call takes a millisecond. So a test can drive several jobs call by call,
on any of the processes, and look at the files between two calls:

    job = processes.job([2, 0])
    job.call(lambda rank: rank.open(path, "w"))

A function is sent by value with what it refers to, so it should refer to little. remote_rank.py has `Rank`.
"""

import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle

from launching import ENVIRONMENT, PATIENCE, ROOT
from staging import stage

SITE = str(stage())
sys.path.insert(0, SITE)


class Processes:
    """Processes that start when a job needs them, and again after a kill. `launcher` starts `count` ranks."""

    def __init__(self, launcher, count, environment=None):
        self.launcher = launcher
        self.count = count
        search = os.pathsep.join(filter(None, [SITE, os.environ.get("PYTHONPATH")]))
        self.environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": search, **(environment or {})}
        self.job_numbers = itertools.count()
        self.mpirun = None

    def start(self):
        # The ranks would take seconds to import the tests' modules, so they get only the functions they need.
        for module in list(sys.modules.values()):
            if str(vars(module).get("__file__")).startswith(f"{ROOT}/tests/"):
                cloudpickle.register_pickle_by_value(module)
        self.connections, self.handles = {}, {}
        with ExitStack() as temporary:
            address = f"{temporary.enter_context(tempfile.TemporaryDirectory())}/socket"
            listener = temporary.enter_context(socket.create_server(address, family=socket.AF_UNIX))
            program = [sys.executable, Path(__file__).with_name("remote_rank.py"), address]
            self.mpirun = subprocess.Popen(
                [*self.launcher, *program], env=self.environment, stdin=subprocess.DEVNULL
            )
            ended = os.pidfd_open(self.mpirun.pid)
            temporary.callback(os.close, ended)
            for _ in range(self.count):
                ready = select.select([listener, ended], [], [], PATIENCE)[0]
                assert listener in ready, "the ranks did not start"
                connection = Connection(listener.accept()[0].detach())
                number, pid = connection.recv()
                self.connections[number] = connection
                self.handles[number] = os.pidfd_open(pid)

    def job(self, processes):
        """Returns a job whose communicator has the processes with these numbers, in this order."""
        if not self.mpirun:
            self.start()
        return RemoteJob(self, list(map(int, processes)))

    def beside(self, process):
        """Returns the start of a command line that runs on the host of this process."""
        return []

    def send_signal(self, processes, number):
        for process in processes:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.handles[process], number)

    def kill(self, processes=None):
        """Kills these processes, or all. It returns when the launcher has ended the others."""
        if not self.mpirun:
            return
        self.send_signal(self.handles if processes is None else processes, signal.SIGKILL)
        if len(self.handles) < self.count:
            self.mpirun.terminate()
        self.mpirun.wait(PATIENCE)
        self.mpirun = None
        for handle in self.handles.values():
            assert select.select([handle], [], [], PATIENCE)[0], "a rank has outlived its launcher"
            os.close(handle)


class RemoteJob:
    def __init__(self, pool, processes):
        self.number = next(pool.job_numbers)
        self.processes = processes
        self.connections = [pool.connections[process] for process in processes]

    def start(self, *functions):
        """Has every rank call these functions in turn. Each function needs a `finish` or an `outcomes`."""
        message = (self.number, self.processes, [cloudpickle.dumps(function) for function in functions])
        for connection in self.connections:
            connection.send(message)

    def outcomes(self):
        """Waits for the next function, and returns each rank's result and exception."""
        outcomes = []
        for rank, connection in enumerate(self.connections):
            assert connection.poll(PATIENCE), f"rank {rank} hangs; the ranks before it gave {outcomes}"
            outcomes.append(connection.recv())
        return outcomes

    def finish(self):
        """Waits for the next function, which must succeed, and returns each rank's result."""
        outcomes = self.outcomes()
        for _, error in outcomes:
            if error:
                raise error
        return [result for result, _ in outcomes]

    def call(self, function):
        self.start(function)
        return self.finish()

    def attempt(self, function):
        """Returns each rank's exception, or None for a rank that has none."""
        self.start(function)
        return [error for _, error in self.outcomes()]

    def calls_that_returned(self):
        """After a kill, returns the most functions that any rank finished, among those not waited for."""
        counts = []
        for connection in self.connections:
            counts.append(0)
            with suppress(EOFError, ConnectionResetError):
                while True:
                    _, error = connection.recv()
                    if error:
                        break
                    counts[-1] += 1
        return max(counts)
