"""Times the same binaries with and without libgpuwrite_hdf5.so. It needs a GPU and Open MPI.

    python benches/dropin/dropin.py PREFIX --flags "$(pkg-config --cflags --libs hdf5 netcdf)"

PREFIX is an installation of gpuwrite, and the flags are those of a parallel HDF5 and netCDF.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
REPEATS = 6


def make_cube(side: int, sample: Path | None) -> NDArray[np.float32]:
    """Repeats the sample's values, or else makes waves with a little noise."""
    if sample:
        return np.resize(np.load(sample).astype(np.float32), (side,) * 3)
    wave = np.sin(np.arange(side, dtype=np.float32) / 23)
    cube = np.random.default_rng(1).random((side,) * 3, dtype=np.float32) / 1000
    cube += 280 + 10 * wave[:, None, None] * wave[:, None] + wave
    return cube.astype(np.float32, copy=False)


@dataclass
class Bench:
    prefix: Path
    flags: list[str]
    folder: Path
    cube: NDArray[np.float32]

    def launch(self, name: str, ranks: int, arguments: list[object], preloads: bool) -> str:
        program, lib = self.folder / name, self.prefix / "lib"
        if not program.exists():
            own = [f"-I{self.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lgpuwrite"]
            flags = own if name == "own" else self.flags
            subprocess.run(
                ["mpicc", "-O2", str(HERE / f"{name}.c"), *flags, "-ldl", "-o", str(program)], check=True
            )
        variable = f"LD_PRELOAD={lib}/libgpuwrite_hdf5.so" if preloads else "THROUGH_HOST=1"
        command = ["mpirun", "-n", ranks, "--bind-to", "none", "-x", variable, program, *arguments]
        return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout

    def write(self, title: str, name: str, ranks: int, preloads: bool, repeats: int = REPEATS) -> float:
        """Prints a row, and returns the median seconds. The first of several repeats does not count."""
        output = self.folder / "out.h5"
        printed = self.launch(name, ranks, [self.folder / "in.raw", output, repeats], preloads)
        times = [float(word) for word in printed.split()]
        seconds = statistics.median(times[1:] or times)
        with h5py.File(output) as file:
            for corner in np.s_[:40, :50, :60], np.s_[-40:, -50:, -60:]:
                np.testing.assert_array_equal(file["u"][corner], self.cube[corner])
        rate, ratio = self.cube.nbytes / seconds / 1e9, self.cube.nbytes / output.stat().st_size
        print(
            f"| {title} | {ranks} | {times[0]:.3f} | {seconds:.3f} | {rate:.3f} | {ratio:.2f} |", flush=True
        )
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--flags", required=True, type=shlex.split)
    parser.add_argument("--folder", default="/tmp", help="where the files go")
    parser.add_argument("--sample", type=Path, help="a .npy file whose values fill the cube")
    parser.add_argument("--side", type=int, default=512, help="the cube's side, a multiple of 16")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 16])
    options = parser.parse_args()
    os.environ.pop("GPUWRITE_LOG", None)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        cube = make_cube(options.side, options.sample)
        bench = Bench(options.prefix.resolve(), options.flags, Path(folder), cube)
        cube.tofile(bench.folder / "in.raw")
        print(
            "| Writer | Ranks | First, s | Later, s | GB/s | Ratio |\n| --- | --- | --- | --- | --- | --- |"
        )
        gains = {}
        for ranks in options.ranks:
            alone = bench.write("HDF5 alone, through the host", "hdf5", ranks, False, 1 if ranks < 4 else 3)
            ours = bench.write("HDF5 with gpuwrite", "hdf5", ranks, True)
            own = bench.write("gpuwrite's own API", "own", ranks, False)
            gains[f"against HDF5 alone, on {ranks}"] = alone / ours
            gains[f"against gpuwrite's own API, on {ranks}"] = own / ours
        alone = bench.write("netCDF alone", "netcdf", 1, False, 1)
        gains["against netCDF alone, on 1"] = alone / bench.write("netCDF with gpuwrite", "netcdf", 1, True)
        print("", *(f"Speed {what}: {gain:.2f} times" for what, gain in gains.items()), sep="\n")

        print("\n| Call that is passed on | Uses CUDA | Alone, µs | With gpuwrite, µs | Slower by |")
        print("| --- | --- | --- | --- | --- |")
        for cuda in [], ["cuda"]:
            for line in bench.launch("passed", 1, [bench.folder / "out.h5", *cuda], True).splitlines():
                title, *pair = line.split("\t")
                alone, ours = map(float, pair)
                uses = "yes" if cuda else "no"
                print(f"| {title} | {uses} | {alone:.2f} | {ours:.2f} | {ours / alone - 1:.1%} |")


if __name__ == "__main__":
    main()
