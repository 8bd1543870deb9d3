"""Builds and runs programs that know nothing of gpuwrite, with and without libgpuwrite_hdf5.so.

GPUWRITE_HDF5             the parallel builds of HDF5 to test under, separated by spaces (1.10-openmpi). Each
                          is Debian's 1.10-openmpi or 1.10-mpich, a folder in .tools/hdf5, or a prefix's path
GPUWRITE_DROPIN           the folder with libgpuwrite_hdf5.so (that of the other binaries)
GPUWRITE_REQUIRE_CLIENTS  if set, a missing client fails its tests, which are otherwise skipped
"""

import functools
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pytest

from launching import BIN, ENVIRONMENT, MPIRUN, PATIENCE, ROOT, emulated_driver

HERE = Path(__file__).parent
LIBRARY = Path(os.environ.get("GPUWRITE_DROPIN", BIN)).resolve() / "libgpuwrite_hdf5.so"
BUILDS = os.environ.get("GPUWRITE_HDF5", "1.10-openmpi").split()
C_FLAGS = ["-std=gnu11", "-O1", "-g", "-Wall", "-Wextra", "-Werror"]


def require(found, what):
    if not found:
        stop = pytest.fail if os.environ.get("GPUWRITE_REQUIRE_CLIENTS") else pytest.skip
        stop(f"needs {what}")
    return found


def output_of(*command, **how):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **how)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class Hdf5:
    """A parallel HDF5, with the MPI that it was built for."""

    def __init__(self, name, folder):
        self.name = name
        self.folder = folder
        self.program = functools.cache(self.program)
        self.prefix = ROOT / ".tools/hdf5" / name
        if name in ("1.10-openmpi", "1.10-mpich"):
            self.use_debian(name.removeprefix("1.10-"))
        else:
            self.use_prefix()

    def use_debian(self, mpi):
        require(Path("/usr/include/hdf5", mpi).exists(), f"Debian's libhdf5-{mpi}-dev")
        self.compiler = f"mpicc.{mpi}"
        self.mpirun = [f"mpirun.{mpi}"]
        self.flags = output_of("pkg-config", "--cflags", "--libs", f"hdf5-{mpi}").split()

    def use_prefix(self):
        require((self.prefix / "include/hdf5.h").exists(), f"HDF5 in {self.prefix}: run `make test-dropin`")
        lib = self.prefix / "lib"
        self.flags = [f"-I{self.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lhdf5"]
        if (self.prefix / "bin/mpiexec").exists():
            # The wrappers of conda-forge call a compiler that is not installed with them.
            self.compiler = os.environ.get("CC", "cc")
            self.flags += ["-lmpi", "-Wl,--allow-shlib-undefined"]
            self.mpirun = [self.prefix / "bin/mpiexec"]
        else:
            self.compiler = os.environ.get("MPICC", "mpicc")
            self.mpirun = MPIRUN

    def netcdf_flags(self):
        if self.name == "1.10-openmpi":
            require([*Path("/usr/lib").glob("*/libnetcdf_mpi.so")], "Debian's libnetcdf-mpi-dev")
            # Debian's pkg-config file names the serial library's headers.
            prefix = output_of("pkg-config", "--variable=prefix", "netcdf-mpi").strip()
            return f"-I{prefix}/include", "-lnetcdf_mpi"
        if not (self.prefix / "include/netcdf_par.h").exists():
            pytest.skip(f"there is no parallel netCDF for HDF5 {self.name}")
        return ("-lnetcdf",)

    def tool(self, name):
        """Returns a tool such as h5diff. Debian's tools are those of its serial HDF5."""
        own = self.prefix / "bin" / name
        return own if own.exists() else require(shutil.which(name), name)

    def program(self, source, *flags):
        """Builds a C file, which is in tests/dropin unless `source` is a whole path."""
        output = self.folder / f"{Path(source).stem}-{len([*self.folder.iterdir()])}"
        libraries = [*flags, *self.flags, "-ldl", "-lm", "-pthread"]
        output_of(self.compiler, *C_FLAGS, HERE / source, *libraries, "-o", output)
        return output


class Run:
    """A program that has ended, and what gpuwrite's log says of it."""

    def __init__(self, result):
        self.status = result.returncode
        self.output = result.stdout
        self.log = result.stderr
        # These count the writes of each dataset, by the file's base name and the dataset's path.
        self.taken = defaultdict(int)
        self.writes = defaultdict(int)
        closing = r'gpuwrite: (.*): "(.*)": closed; took (\d+) of (\d+) write'
        for file, dataset, taken, writes in re.findall(closing, self.log):
            self.taken[Path(file).name, dataset] += int(taken)
            self.writes[Path(file).name, dataset] += int(writes)

    def took_all(self, file, dataset):
        return 0 < self.taken[file, dataset] == self.writes[file, dataset]


class Place:
    """A folder in which programs run. `device` is cpu, emulated or gpu."""

    def __init__(self, folder, hdf5=None, device="cpu"):
        self.folder = folder
        self.hdf5 = hdf5
        self.device = device
        self.mpirun = hdf5.mpirun if hdf5 else MPIRUN
        # Open MPI 5 otherwise looks for a network.
        self.variables = {**ENVIRONMENT, "OMPI_MCA_btl": "^tcp,ofi,openib,uct"}
        self.variables.update(emulated_driver() if device == "emulated" else {})
        # The programs in C take their arrays from these kinds of memory; see harness.h.
        self.memory = "host" if device == "cpu" else "host,device,managed"

    def attempt(self, *command, ranks=None, preload=LIBRARY, **variables):
        """Runs a command, under mpirun if there are `ranks`. With `preload=None` it runs without gpuwrite."""
        own = {"GPUWRITE_LOG": "info", "TEST_MEMORY": self.memory if preload else "host", **variables}
        if preload:
            assert LIBRARY.exists(), "run `make dropin`"
            own["LD_PRELOAD"] = preload
        launcher = [*self.mpirun, "-n", ranks] if ranks else []
        line = [*launcher, "env", *(f"{name}={value}" for name, value in own.items()), *command]
        result = subprocess.run(
            list(map(str, line)),
            cwd=self.folder,
            env={**os.environ, **self.variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE,
        )
        return Run(result)

    def run(self, *command, **how):
        """Does what `attempt` does, and requires success."""
        run = self.attempt(*command, **how)
        assert run.status == 0, run.output[-2000:] + run.log[-4000:]
        return run

    def require_same(self, ours, theirs):
        """Requires that neither h5diff nor h5py finds a difference between two files."""
        h5diff = self.hdf5.tool("h5diff") if self.hdf5 else require(shutil.which("h5diff"), "h5diff")
        output_of(h5diff, ours, theirs, cwd=self.folder)
        found, expected = datasets(self.folder / ours), datasets(self.folder / theirs)
        assert found and found.keys() == expected.keys()
        assert [name for name in found if found[name] != expected[name]] == []


def datasets(path):
    """Returns the layout and the bytes of each dataset in a file."""
    found = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset):
            creation = item.id.get_create_plist()
            filters = [creation.get_filter(index)[:3] for index in range(creation.get_nfilters())]
            values = item[...]
            content = repr(values.tolist()) if values.dtype.hasobject else values.tobytes()
            found[name] = (item.dtype, item.shape, item.maxshape, item.chunks, filters, content)

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def play_random(place, ranks, seed, cases, compares=True):
    """Runs random.c, and checks its files and the log. Without `ranks` the files are serial."""
    program = place.hdf5.program("random.c")
    # Each number of ranks gets cases of its own.
    arguments = ["parallel" if ranks else "serial", seed, cases * (ranks or 0), cases]
    run = place.run(program, "ours", *arguments, ranks=ranks)
    files = {f"ours-{kind}.h5": datasets(place.folder / f"ours-{kind}.h5") for kind in range(4)}
    lines = [line.split() for line in run.output.splitlines()]
    assert len(lines) == sum(map(len, files.values())) >= cases
    with open(place.folder / "ours.model", "rb") as models:
        for file, name, writes, least, most in lines:
            content = files[file][name[1:]][-1]
            assert content == models.read(len(content)), f"{name} differs from its model"
            said = [line for line in run.log.splitlines() if f'"{name}"' in line]
            assert run.writes[file, name] == int(writes), said
            assert int(least) <= run.taken[file, name] <= int(most), said
    assert 0 < sum(run.taken.values()) < sum(run.writes.values())
    if place.device != "cpu":
        assert "writes are taken, on cuda" in run.log
        assert "reads are decoded by gpuwrite" in run.log
    if compares:
        place.run(program, "theirs", *arguments, ranks=ranks, preload=None, TEST_REFERENCE=1)
        for file in files:
            place.require_same(file, file.replace("ours", "theirs"))


def check_slabs(place, run, ranks):
    """Requires the values that slabs.c leaves, and that gpuwrite has written them."""
    positions = np.arange((ranks or 1) * 100003, dtype="u4")
    with h5py.File(place.folder / "out.h5") as file:
        np.testing.assert_array_equal(file["x"][()], (positions * positions + 3) * np.uint32(2654435761))
    assert run.took_all("out.h5", "/x"), run.log
