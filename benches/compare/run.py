"""Runs gpuwrite and its peers on the same bytes, from the same memory to the same storage.

It leaves results.jsonl, tables.md, ratio-speed.png and ratio-bound.svg in the output folder.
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

import progress
import report
from cells import on

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
BUILT = Path(
    os.environ.get("GPUWRITE_BIN", CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release")
)
WHEELS = Path(sysconfig.get_path("platlib")) / "nvidia"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
LIBRARIES = [
    # These folders are those of a pack.
    HERE / "lib",
    HERE / "lib/plugin",
    # These serve in a checkout.
    BUILT,
    BUILT / "examples",
    BUILT.parent / "plugin",
    CHECKOUT / ".tools/peers/lib",
    WHEELS / "libnvcomp/lib64",
    # CUPTI may be in any of these.
    WHEELS / "cu13/lib",
    WHEELS / "cuda_cupti/lib",
    CUDA / "extras/CUPTI/lib64",
    CUDA / "lib64",
]
# These cases are those of the figures that have a target, with their peers.
TARGETS = (
    "^(held|cliffs):"
    "|^encoders: (gpuwrite, with statistics, default memory|nvCOMP ANS)$"
    "|^peers: (gpuwrite, .*from |ADIOS2)"
)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("data", nargs="?", help="a folder of .npy files; without it, only the resolved fields are measured")
    add(
        "--resolved",
        help="a folder of resolved fields; if it does not exist, they are simulated and kept there",
    )
    add("--side", type=count, help="of the simulated fields, if not 256 with CuPy and 64 without it")
    add("--scratch", default=tempfile.gettempdir(), help="a folder on the storage to measure")
    add("--output", default="bench-results", help="the folder for the results")
    add("--append", action="store_true", help="add to the results that are there")
    add(
        "--only",
        default="",
        help='a regular expression for cases, such as "^held: boxes.*C|limits: Plain" or "^predictor"',
    )
    add(
        "--targets",
        dest="only",
        action="store_const",
        const=TARGETS,
        help="only the cases that have a target",
    )
    add("--ranks", type=count, nargs="+", default=sorted({1, cores}), help="the size of each MPI job")
    add(
        "--mib",
        type=count,
        default=1024,
        help="the size of the array for the encoders and the predictor's calls",
    )
    add("--field", default="", help="a part of the name of the array for the held steps and the cliffs")
    add("--held-mib", type=count, default=512, help="of a timed step; the large step is 16 times as large")
    add("--cliff-scale", type=float, default=1, help="a factor for the counts in the table of cliffs")
    add("--repeats", type=count, default=9, help="of each encoder on each array; slow ones get fewer")
    add(
        "--limits-mib", type=count, default=1024, help="the files' array over all ranks, against plain writes"
    )
    add(
        "--peers-mib",
        type=count,
        default=1024,
        help="the same against other libraries, and for the predictor",
    )
    add("--deflate-mib", type=count, default=64, help="the most for each rank, against HDF5's deflate")
    add("--rounds", type=count, default=3, help="of every writer on every array")
    add("--checks", type=count, default=16, help="copies of the array that are read back, in round one")
    add("--seconds", type=float, default=600, help="a table of writers then ends, if it has had round one")
    add("--patience", type=count, default=300, help="the seconds after which a case counts as failed")
    add("--libraries", nargs="+", default=[], help="folders to search first for gpuwrite and its peers")
    add("--mpirun", default="mpirun --bind-to none --oversubscribe", help="the launcher")
    settings = parser.parse_args()
    for folder in settings.data, settings.scratch:
        if folder and not os.path.isdir(folder):
            parser.error(f"{folder} is not a folder")
    settings.libraries = [os.path.abspath(folder) for folder in [*settings.libraries, *LIBRARIES]]
    if not any(any(Path(folder).glob("libgpuwrite*.so")) for folder in settings.libraries):
        parser.error("gpuwrite has not been built; use `make bench`")
    return settings


def run_job(settings: argparse.Namespace, ranks: int, results: Path, environment: dict[str, str]) -> bool:
    """Runs one MPI job, and returns whether it has reached its end.

    A case that fails, crashes or hangs ends the job, because it may have left MPI or CUDA unusable. The job
    then starts again, and goes on with the other cases.
    """
    print(f"Measuring on {on(ranks)}", file=sys.stderr)
    log = progress.Log(results, start=results.stat().st_size, ranks=ranks)
    while True:
        with tempfile.TemporaryDirectory(dir=settings.scratch) as scratch:
            job = vars(settings) | {"scratch": scratch, "results": str(results), "start": log.start}
            # With mpi4py's runner, an exception on one rank ends them all.
            program = [sys.executable, "-m", "mpi4py", str(HERE / "measure.py"), json.dumps(job)]
            launcher = [*shlex.split(settings.mpirun), "-n", str(ranks)]
            status = subprocess.run([*launcher, *program], env=environment).returncode
        if status == 0 or not log.fail_running_case(f"the job ended with status {status}"):
            return status == 0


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
    if (BUILT / "lib_gpuwrite.so").exists():
        subprocess.run(
            [sys.executable, CHECKOUT / "python/tests/staging.py"], check=True, capture_output=True
        )
    with tempfile.TemporaryDirectory(dir=settings.scratch) as shared:
        settings.resolved = settings.resolved or f"{shared}/resolved"
        has_worked = [run_job(settings, ranks, results, environment) for ranks in settings.ranks]
    return int(not report.write(results) or not all(has_worked))


if __name__ == "__main__":
    sys.exit(main())
