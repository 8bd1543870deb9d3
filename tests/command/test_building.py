"""How set-up and the build scripts treat a site's driver and MPI. Nothing is really fetched."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from launching import EMULATOR, ROOT

pytestmark = pytest.mark.skipif(not (ROOT / "Cargo.toml").exists(), reason="needs the source")

SITE_VARIABLES = (
    "NVCC",
    "CUDA_HOME",
    "CUDA_PATH",
    "GPUWRITE_CUDA",
    "MPICC",
    "CRAY_MPICH_DIR",
    "MPI_PKG_CONFIG",
)


class Machine:
    """A folder for a machine's programs, libraries and copy of the source."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if name not in SITE_VARIABLES}
        self.environment.update(
            PATH=f"{folder}/bin:{os.environ['PATH']}", CARGO_TARGET_DIR=f"{folder}/target"
        )

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, name, line):
        path = self.write(name, f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)
        return path

    def attempt(self, *command, **variables):
        environment = {**self.environment, **{name: str(value) for name, value in variables.items()}}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def run(self, *command, **variables):
        result = self.attempt(*command, **variables)
        assert result.returncode == 0, result.stderr
        return result

    def install_driver(self):
        if not (EMULATOR / "libcuda.so").exists():
            pytest.skip("needs `make emulator`")
        (self.folder / "libcuda.so.1").symlink_to(EMULATOR / "libcuda.so")
        self.environment["LD_LIBRARY_PATH"] = str(self.folder)

    def install_package_indexes(self):
        """Puts stand-ins for pip, PyPI's nvcc, py-rattler and maturin in their places."""
        if shutil.which("nvcc") or os.path.exists("/usr/local/cuda/bin/nvcc"):
            pytest.skip("needs a machine without a CUDA toolkit")
        wheel = "mkdir -p packages/nvidia/cu13/bin; printf 13 > packages/nvidia/cu13/bin/nvcc"
        self.script(".tools/bin/pip", f'echo "$@" >> installed; case "$*" in *cuda-nvcc*) {wheel}; esac')
        # Without -S, this Python would see the real packages.
        self.script(".tools/bin/python", f'exec "{sys.executable}" -S "$@"')
        self.write("packages/rattler.py", RATTLER)
        self.write("packages/maturin.py", MATURIN)
        self.environment["PYTHONPATH"] = f"{self.folder}/packages:{ROOT}/python"

    def set_up(self, **variables):
        """Returns what set-up said, and the variables that it has recorded for Cargo."""
        for name in ("scripts/setup.sh", "python/nvcc_fetching.py"):
            self.write(name, (ROOT / name).read_text())
        self.script("bin/cmake", "echo cmake version 3.30")
        said = self.run("bash", "scripts/setup.sh", LIBCLANG_PATH="/given", **variables).stderr
        return said, tomllib.loads((self.folder / ".cargo/config.toml").read_text())["env"]


RATTLER = """
class VirtualPackage:
    detect = list

async def solve(channels, specs, virtual_packages):
    return specs

async def install(records, folder, show_progress):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/nvcc").write_text(records[0].split()[1].removesuffix(".*"))
"""

MATURIN = """
import os
build_sdist = get_requires_for_build_sdist = prepare_metadata_for_build_wheel = None
get_requires_for_build_wheel = lambda settings: []
build_wheel = lambda: open(os.environ["NVCC"]).read() if "NVCC" in os.environ else None
"""


@pytest.fixture
def machine(tmp_path):
    if not shutil.which("cargo"):
        pytest.skip("needs Cargo")
    made = Machine(tmp_path)
    made.script("bin/mpicc", "echo cc -lm")
    return made


@pytest.mark.parametrize(
    ("variables", "major", "package"),
    [
        ({}, "13", "nvidia-cuda-nvcc==13"),
        ({"EMULATED_OLD_DRIVER": 12020}, "12", "py-rattler"),
        ({"EMULATED_CAPABILITY": 70}, "12", "py-rattler"),
        ({"GPUWRITE_CUDA": 12}, "12", "py-rattler"),
        ({"EMULATED_OLD_DRIVER": 11080}, None, None),
    ],
    ids=["driver 580", "driver 535", "Volta", "asked for", "driver 520"],
)
def test_set_up_and_pip_fetch_an_nvcc_that_the_machine_can_run(machine, variables, major, package):
    machine.install_driver()
    machine.install_package_indexes()
    said, recorded = machine.set_up(**variables)
    program = "import build_backend as b; print(b.get_requires_for_build_wheel(), b.build_wheel())"
    built = machine.run(".tools/bin/python", "-c", program, LIBCLANG_PATH="/given", **variables).stdout
    assert built.split()[-1] == str(major)
    if major:
        assert (machine.folder / recorded["NVCC"]).read_text() == major
        assert package in (machine.folder / "installed").read_text()
        assert package in built
        assert machine.set_up(**variables) == ("", recorded)
    else:
        assert "NVCC" not in recorded
        assert "driver is older than CUDA 12" in said
        assert "CPU-only" in said


@pytest.mark.parametrize(("driver", "warns"), [(12020, True), (13000, False)])
def test_set_up_warns_of_a_loaded_nvcc_that_is_too_new(machine, driver, warns):
    machine.install_driver()
    machine.script("bin/nvcc", "echo Cuda compilation tools, release 13.1, V13.1.80")
    said, recorded = machine.set_up(EMULATED_OLD_DRIVER=driver)
    assert "NVCC" not in recorded
    assert ("is of CUDA 13, but this machine's driver and GPUs need CUDA 12" in said) == warns


def make_probe(machine):
    """Makes a crate that links as ours do, and whose program prints the CRAY_MPICH_DIR that its build saw."""
    machine.write("Cargo.toml", '[package]\nname = "probe"\nedition = "2024"\n[workspace]\n')
    module = f'#[path = "{ROOT}/build/mpi_link.rs"] mod mpi_link;'
    machine.write("build.rs", module + "fn main() { mpi_link::link_as_the_wrapper_does() }")
    machine.write("src/main.rs", 'fn main() { print!("{}", option_env!("CRAY_MPICH_DIR").unwrap_or("")) }')


def linked(machine, **variables):
    """Builds the probe, and returns the lines of its program's dynamic section."""
    machine.run("cargo", "build", "--offline", **variables)
    lines = machine.run("objdump", "-p", "target/debug/probe").stdout.splitlines()
    return {" ".join(line.split()) for line in lines}


def test_the_wrappers_run_paths_are_kept(machine):
    make_probe(machine)
    spellings = {
        "-Wl,-rpath -Wl,/site/lib -Wl,--enable-new-dtags": "RUNPATH /site/lib",
        "-Wl,-z,now,-rpath,/one -Wl,-rpath=/two -Wl,--disable-new-dtags": "RPATH /one:/two",
        '-Xlinker --enable-new-dtags -Xlinker -rpath -Xlinker "/one api/lib"': "RUNPATH /one api/lib",
    }
    for number, (shown, entry) in enumerate(spellings.items()):
        wrapper = machine.script(f"mpi{number}/mpicc", f"echo 'gcc -I/site/include {shown} -lmpi'")
        assert entry in linked(machine, MPICC=wrapper)


def test_on_a_cray_the_gpu_transport_is_linked_and_mpicc_comes_first(machine):
    make_probe(machine)
    cray = machine.write("cray/lib/pkgconfig/mpich.pc", "").parents[2]
    machine.run("cc", "-shared", "-xc", "/dev/null", "-o", cray / "libmpi_gtl_cuda.so")
    compiler = shutil.which("cc")
    libraries = f"-L{cray} -Wl,--as-needed,-lsci,--no-as-needed -lmpi_gtl_cuda -lmpi_gnu"
    machine.script("bin/cc", f'[ "$1" = --cray-print-opts=libs ] && echo {libraries} || exec {compiler} "$@"')
    machine.environment.update(CRAY_MPICH_DIR=str(cray), NVCC="")
    assert "CRAY_MPICH_DIR" not in machine.set_up(MPICC="cc")[1]
    assert "NEEDED libmpi_gtl_cuda.so" in linked(machine)

    other = machine.script("other/mpicc", "echo gcc -Wl,-rpath,/other/lib,--enable-new-dtags -lmpi")
    assert "unset CRAY_MPICH_DIR" in machine.attempt("cargo", "build", "--offline", MPICC=other).stderr
    shutil.rmtree(machine.folder / "target")
    machine.set_up(MPICC=other)
    entries = linked(machine)
    assert "RUNPATH /other/lib" in entries
    assert "NEEDED libmpi_gtl_cuda.so" not in entries
    assert machine.run("target/debug/probe").stdout == ""


def test_the_manifest_pins_the_hdf5_whose_private_symbols_are_used():
    """A crate that depends on ours, and `cargo install` without --locked, never see the lock file."""
    dependencies = tomllib.loads((ROOT / "h5/Cargo.toml").read_text())["dependencies"]
    locked = re.search(r'name = "hdf5-metno-src"\nversion = "(.*)"', (ROOT / "Cargo.lock").read_text())[1]
    assert dependencies["hdf5-src"] == {"package": "hdf5-metno-src", "version": f"={locked}"}
