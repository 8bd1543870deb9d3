"""Trials of what a file survives: kills, power cuts and failing calls.

script.py      writes the calls of a job, and keeps a model of what its file should hold
contents.py    that model, and how a file is compared with it
predicting.py  the model of rel_error, and what stock readers need for predicted datasets
readers.py     what netCDF, VTK and `gpuwrite info` must find in a file, given what h5py has
programs.py    builds and runs the C programs: player.c makes the calls, beneath which shim.c records
trace.py       rebuilds from a record every state that a kill or a power cut can leave
repair.py      recovers such states, and appends to them
sets.py        does the work of trace.py and repair.py for a set of files

A feature that writes gets a method in script.File and a call in player.c, and is then used in one of
the jobs of test_crashes.py.

GPUWRITE_LONG_TRIALS  if set, the trials take many minutes, and leave out nothing
"""

import os

import pytest

pytest.register_assert_rewrite("trial.programs", "trial.repair")

LONG = bool(os.environ.get("GPUWRITE_LONG_TRIALS"))
