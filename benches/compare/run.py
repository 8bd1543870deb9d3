"""Runs gpuwrite and its peers on the same bytes, from the same memory to the same storage.

It leaves results.jsonl, tables.md and ratio-speed.png in the output folder.
docs/performance.md has the method.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import report

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
# The first folder is that of a pack, and the others serve in a checkout.
LIBRARIES = [
    HERE / "lib",
    CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/examples",
    CHECKOUT / ".tools/peers/lib",
    Path(sysconfig.get_path("platlib")) / "nvidia/libnvcomp/lib64",
]


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("data", help="a folder of .npy files")
    add("--scratch", default=tempfile.gettempdir(), help="a folder on the storage to measure")
    add("--output", default="bench-results", help="the folder for the results")
    add("--append", action="store_true", help="add to the results that are there")
    add(
        "--only",
        default="",
        help='a regular expression for cases, such as "encoders: gpuwrite|limits: Plain"',
    )
    add("--ranks", type=count, nargs="+", default=sorted({1, cores}), help="the size of each MPI job")
    add("--mib", type=count, default=1024, help="the size of the encoders' array")
    add("--repeats", type=count, default=9, help="of each encoder on each array; slow ones get fewer")
    add(
        "--limits-mib", type=count, default=1024, help="the files' array over all ranks, against plain writes"
    )
    add("--peers-mib", type=count, default=1024, help="the same against other libraries")
    add("--deflate-mib", type=count, default=64, help="the most for each rank, against HDF5's deflate")
    add("--rounds", type=count, default=3, help="of every writer on every array")
    add("--checks", type=count, default=16, help="copies of the array that are read back, in round one")
    add("--seconds", type=float, default=600, help="a table of writers then ends, if it has had round one")
    add("--libraries", nargs="+", default=[], help="folders with parallel HDF5, ADIOS2 or nvCOMP")
    add("--mpirun", default="mpirun --bind-to none --oversubscribe", help="the launcher")
    settings = parser.parse_args()
    for folder in settings.data, settings.scratch:
        if not os.path.isdir(folder):
            parser.error(f"{folder} is not a folder")
    settings.libraries += map(str, LIBRARIES)
    if not any((Path(folder) / "libours.so").exists() for folder in settings.libraries):
        parser.error("libours.so has not been built; use `make bench`")
    return settings


def main() -> int:
    settings = parse()
    results = Path(settings.output) / "results.jsonl"
    results.parent.mkdir(parents=True, exist_ok=True)
    results.open("a" if settings.append else "w").close()
    environment = {
        # Open MPI otherwise refuses root, as in a container.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # With a rank on every core, a rank that spins in a collective holds up the others for a time slice.
        "OMPI_MCA_mpi_yield_when_idle": "1",
        **os.environ,
    }
    for folder in reversed(settings.libraries):
        if (Path(folder) / "libnvcomp.so.6").exists() and "GPUWRITE_NVCOMP" not in os.environ:
            environment["GPUWRITE_NVCOMP"] = folder
    failures = 0
    for ranks in settings.ranks:
        print(f"Measuring on {report.on(ranks)}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=settings.scratch) as scratch:
            job = json.dumps(vars(settings) | {"scratch": scratch, "results": str(results)})
            # With mpi4py's runner, an exception on one rank ends them all.
            program = [sys.executable, "-m", "mpi4py", str(HERE / "measure.py"), job]
            launcher = [*shlex.split(settings.mpirun), "-n", str(ranks)]
            failures += subprocess.run([*launcher, *program], env=environment).returncode != 0
    return int(not report.write(results) or failures > 0)


if __name__ == "__main__":
    sys.exit(main())
