"""Seeded random calls, against a model and against HDF5's own filtered write. random.c plays them.

GPUWRITE_DROPIN_SEEDS   the seeds, separated by spaces (1)
GPUWRITE_DROPIN_CASES   the number of cases for each seed on the CPU (60)
"""

import os

import pytest

from dropin.clients import Place, play_random

SEEDS = os.environ.get("GPUWRITE_DROPIN_SEEDS", "1").split()
CASES = int(os.environ.get("GPUWRITE_DROPIN_CASES", 60))
pytestmark = pytest.mark.parametrize("seed", SEEDS)


@pytest.mark.parametrize(
    ("device", "ranks"),
    [
        *[("cpu", ranks) for ranks in (None, 1, 3, 4)],
        pytest.param("cpu", 2, marks=pytest.mark.every_mpi),
        *[("emulated", ranks) for ranks in (None, 3)],
        *[pytest.param("gpu", ranks, marks=pytest.mark.gpu) for ranks in (None, 1, 2, 4)],
    ],
)
def test_random_calls_give_the_files_that_hdf5_alone_gives(tmp_path, hdf5, device, ranks, seed):
    # The emulator is slow, and so are MPICH's ranks if they outnumber the cores.
    is_slow = device == "emulated" or ("mpich" in hdf5.name and (ranks or 1) > os.cpu_count())
    play_random(Place(tmp_path, hdf5, device), ranks, seed, CASES // 5 if is_slow else CASES)
