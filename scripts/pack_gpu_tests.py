"""Builds the tests and benchmarks, and packs them for a machine that has a GPU but no Rust.

The pack is also an installation of gpuwrite, without the Fortran module.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Cargo's name for each program, and its place in the pack.
PROGRAMS = {
    ("example", "slabs"): "bin/examples/slabs",
    ("test", "library"): "bin/library-tests",
    ("bench", "read"): "bin/bench-read",
    ("bench", "steps"): "bin/bench-steps",
    ("bench", "scale"): "bin/bench-scale",
}


def build() -> dict[tuple[str, str], str]:
    """Returns the path of each program."""
    selection = [f"--{kind}={name}" for kind, name in PROGRAMS]
    command = [
        "cargo",
        "build",
        "--release",
        "--locked",
        "--workspace",
        "--message-format=json-render-diagnostics",
        *selection,
    ]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = [message for message in map(json.loads, output.splitlines()) if message.get("executable")]
    return {
        (message["target"]["kind"][0], message["target"]["name"]): message["executable"] for message in built
    }


def main(pack: Path) -> None:
    built = build()
    for folder in ("bin", "include", "lib", "share", "tests", "benches", "examples", "python"):
        shutil.rmtree(pack / folder, ignore_errors=True)
    settings = [f"PREFIX={pack.resolve()}", "DESTDIR=", "LIB=lib", "MPIFORT="]
    subprocess.run(["make", "install", *settings], cwd=ROOT, check=True)
    libraries = [(pack / f"lib/libgpuwrite{suffix}.so").resolve() for suffix in ("", "_dropin")]
    subprocess.run(["strip", pack / "bin/gpuwrite", *libraries], check=True)
    # The tests look for the library under Cargo's name.
    (pack / "bin/libgpuwrite_capi.so").symlink_to("../lib/libgpuwrite.so")
    # They look for the HDF5 plugin beside that folder.
    shutil.copytree(pack / "lib/hdf5/plugin", pack / "plugin", dirs_exist_ok=True)
    for program, place in PROGRAMS.items():
        (pack / place).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "-o", pack / place, built[program]], check=True)
    ignored = shutil.ignore_patterns("__pycache__", "*.rs", "*.h5", "library", "emulator")
    for folder in ("tests", "benches", "examples", "python/gpuwrite", "python/tests"):
        shutil.copytree(ROOT / folder, pack / folder, ignore=ignored)
    for file in ("pyproject.toml", "python/pyproject.toml"):
        shutil.copy(ROOT / file, pack / file)
    # `make install` has built the Python module, beside the folder of the examples.
    module = Path(built["example", "slabs"]).parents[1] / "lib_gpuwrite.so"
    subprocess.run(["strip", "-o", pack / "bin" / module.name, module], check=True)
    shutil.copy(ROOT / "scripts/run_gpu_tests.sh", pack / "run")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
