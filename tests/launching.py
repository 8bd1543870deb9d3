"""What all the Python tests need to start programs under a real mpirun.

GPUWRITE_BIN   the folder with the binaries (target/release)
MPIRUN         the launcher (mpirun)
"""

import functools
import os
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BIN = Path(os.environ.get("GPUWRITE_BIN", TARGET / "release"))
EMULATOR = TARGET / "emulator"
MPIRUN = shlex.split(os.environ.get("MPIRUN", "mpirun"))
# Only a hang takes this long.
PATIENCE = 300

ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Looking for networks would add 0.2 s to each start, and the tests run on one machine.
    "OMPI_MCA_pml": "ob1",
    # Open MPI otherwise waits a second or two before it ends a job that has failed.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def launcher(ranks, shell=None):
    """`shell` is a line of sh for each rank, in which "$@" is the program and $RANK the rank."""
    mpirun = [] if ranks is None else [*MPIRUN, "-n", str(ranks)]
    wrapper = ["sh", "-c", f"RANK=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {shell}", "sh"] if shell else []
    return [*mpirun, *wrapper]


@functools.cache
def doctor():
    return subprocess.run([BIN / "gpuwrite", "doctor"], capture_output=True, text=True, check=True).stdout


def emulated_driver():
    """Returns the environment variable that puts the emulator in the place of the CUDA driver."""
    if not (EMULATOR / "libcuda.so").exists() or "CPU-only" in doctor():
        pytest.skip("needs `make emulator` and a build with kernels")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, [str(EMULATOR), os.environ.get("LD_LIBRARY_PATH")]))}
