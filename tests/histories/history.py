"""Plays a seeded, random history of jobs on one file, and checks the file against a NumPy model.

operations.py has what a history is made of. The seed fixes the calls, but not the moment of a kill, nor
therefore what the next job finds.

GPUWRITE_SEEDS        the seeds to play in place of the usual ones, as in "7,12"
GPUWRITE_LONG_TRIALS  if set, a hundred seeds are played
"""

import os
import time

import numpy as np
from test_zarr_trials import read as read_zarr
from trial import LONG
from trial.contents import Contents, exactly, flaw
from trial.contents import read as read_hdf5

import gpuwrite


def seeds(usual):
    if chosen := os.environ.get("GPUWRITE_SEEDS"):
        return list(map(int, chosen.split(",")))
    return range(100) if LONG else usual


def read_stock(path):
    """Returns what h5py or zarr-python finds, in the form of `Contents.values`, or None without a file."""
    found = read_zarr(path) if path.suffix == ".zarr" else read_hdf5(path, {})
    if not isinstance(found, dict):
        return found
    # Zarr encodes this attribute. What unwritten elements read as is checked in any case.
    return {key: value for key, value in found.items() if not key.endswith("@_FillValue")}


def read_ours(file):
    """Does what `read_stock` does, through gpuwrite's reader. This function runs on a rank."""
    values = {}

    def visit(name, member):
        for key, value in member.attrs.items():
            if key != "_FillValue":
                values[f"{name}@{key}"] = np.asarray(value)
        if isinstance(member, gpuwrite.Dataset):
            values[name] = np.asarray(member[...])

    visit("/", file)
    file.visititems(visit)
    return values


def read_path(path):
    with gpuwrite.File(path) as file:
        return read_ours(file)


def steps_in(values):
    """Leaves out attributes and fixed datasets, which operations.py names after their kind."""
    return {key: value for key, value in values.items() if "@" not in key and "fixed" not in key}


class History:
    """An operation changes `now`, and gives `call` the function that does the same to the file."""

    def __init__(self, processes, path, seed, files=1):
        self.processes = processes
        self.path = path
        self.seed = seed
        self.files = files
        self.random = np.random.default_rng(seed)
        self.log = []
        # What the closed file holds. It is None while there is no file.
        self.stored = None
        # What the open file would hold if it were committed.
        self.now = None
        # What the file may hold, from the last commit that is known to be complete. Each entry has the
        # number of the queued call that makes that commit.
        self.commits = []
        # The calls that have not been sent yet, and the numbers of those that wait for their commit.
        self.queue = []
        self.waiting = set()
        self.in_step = False
        self.job = None

    def pick(self, choices):
        choices = list(choices)
        return choices[self.random.integers(len(choices))]

    def open(self, mode):
        count = self.processes.count
        self.job = self.processes.job(self.random.permutation(count)[: self.random.integers(1, count + 1)])
        self.now = self.stored.copy() if self.stored and mode == "a" else Contents()
        self.commits = [(-1, self.stored)]
        path, files, sync = self.path, self.files, self.random.random() < 0.3
        text = f"open {mode!r} with sync={sync} and files={files!r} on the processes {self.job.processes}"
        self.call(text, lambda rank: rank.open(path, mode, sync=sync, files=files))
        self.run_queue()

    def call(self, text, function):
        self.log.append(text)
        self.queue.append(function)

    def commit(self, waits):
        """Notes that the last call commits `now`, and whether that is complete when the call returns."""
        self.commits.append((len(self.queue) - 1, self.now.copy()))
        if waits:
            self.waiting.add(len(self.queue) - 1)

    def window(self, returned):
        """Returns what the file may hold when `returned` queued calls have returned, and the next has
        begun."""
        first = 0
        for place, (call, _) in enumerate(self.commits):
            if call in self.waiting and call < returned:
                first = place
        return [contents for call, contents in self.commits[first:] if call <= returned]

    def run_queue(self):
        """Makes the queued calls, and returns each rank's result of the last."""
        results = None
        self.job.start(*self.queue)
        for _ in self.queue:
            results = self.job.finish()
        self.commits = [(-1, contents) for contents in self.window(len(self.queue))]
        self.queue, self.waiting = [], set()
        return results

    def kill(self):
        """Kills one rank or all, at some point in the queued calls, and checks what stock readers find."""
        returned = int(self.random.integers(len(self.queue) + 1))
        victims = self.pick([self.job.processes, [self.pick(self.job.processes)]])
        delay = self.random.random() / 200
        self.job.start(*self.queue)
        for _ in range(returned):
            self.job.finish()
        time.sleep(delay)
        self.processes.kill(victims)
        returned += self.job.calls_that_returned()
        self.log.append(f"kill the processes {victims}; {len(self.queue) - returned} calls had not returned")
        window = self.window(returned)
        self.commits = [(-1, contents) for contents in window]
        self.queue, self.waiting = [], set()
        # The manual promises the steps without a repair, but not a store whose replacement was cut short.
        if (found := read_stock(self.path)) is not None:
            assert isinstance(found, dict), found
            steps = [commit and Contents(commit.datasets, steps_in(commit.values)) for commit in window]
            assert flaw(steps_in(found), steps) is None

    def check_closed_file(self):
        """Checks that the file is at one of the possible commits, and continues the history from that one."""
        found, window = read_stock(self.path), [contents for _, contents in self.commits]
        if found is None:
            assert window[0] is None, "the file is lost"
            self.stored = None
            return
        self.stored = exactly(found, window)
        path, process = self.path, self.pick(range(self.processes.count))
        self.log.append(f"read on process {process}")
        [ours] = self.processes.job([process]).call(lambda _: read_path(path))
        exactly(ours, [self.stored])

    def report(self):
        return "\n    ".join(
            [f"GPUWRITE_SEEDS={self.seed} plays this history of {self.path.name}:", *self.log]
        )
