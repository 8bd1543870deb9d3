"""Writes a generated field and one ten times its size, and compares their time and peak memory.

    python benches/large.py GPUWRITE SCRATCH_FOLDER [GB]

The larger field has GB (46) gigabytes. One rank writes it, with the default 2 GiB of working memory. A
run on a tiny field gives the fixed overhead. GPU memory is sampled, so the GPU must be otherwise idle.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py

MIB = 1 << 20
PLANE = (1024, 1024)


def gpu_monitor() -> subprocess.Popen[str]:
    query = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=memory.used",
        "--format=csv,noheader,nounits",
        "--loop-ms=50",
    ]
    return subprocess.Popen(query, stdout=subprocess.PIPE, text=True)


def measure(gpuwrite: str, folder: Path, planes: int) -> float:
    """Prints one row of the table, and returns the job's seconds."""
    config, output = folder / "large.toml", folder / "large.h5"
    config.write_text(
        f'[output]\npath = "{output.name}"\n[run]\ndevice = "cuda"\n'
        f'[[dataset]]\nname = "field"\ngenerate = "turbulence"\nshape = {[planes, *PLANE]}\n'
    )
    monitor = gpu_monitor()
    job = subprocess.Popen([gpuwrite, "--quiet", "--json", config], stdout=subprocess.PIPE)
    _, status, usage = os.wait4(job.pid, 0)
    monitor.terminate()
    gpu_peak = max(map(int, monitor.communicate()[0].split()))
    if status != 0 or job.stdout is None:
        sys.exit("the job failed")
    summary = json.load(job.stdout)

    # HDF5 checks each chunk's checksum, and neighbouring planes of the field are alike.
    with h5py.File(output) as file:
        before, last = file["field"][-2:]
    if planes > 100 and not 0 < abs(last - before).max() < last.std():
        sys.exit("the end of the file is wrong")
    output.unlink()
    seconds = float(summary["seconds"]["total"])
    print(
        f"| {summary['bytes_in'] / 1e9:.2f} GB | {summary['bytes_out'] / 1e9:.2f} GB | {seconds:.2f} s "
        f"| {summary['seconds']['write']:.2f} s | {usage.ru_maxrss >> 10} MiB | {gpu_peak} MiB |"
    )
    return seconds


def main(gpuwrite: str, scratch: str, gigabytes: str = "46") -> None:
    tenth = round(float(gigabytes) * 1e8 / (4 * MIB))
    print("| Input | File | Whole job | In pwrite | Peak on the host | Peak on the GPU |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        _, small, large = (measure(gpuwrite, Path(folder), planes) for planes in (2, tenth, 10 * tenth))
    print(f"Ten times the input took {large / small:.1f} times as long.")


if __name__ == "__main__":
    main(*sys.argv[1:])
